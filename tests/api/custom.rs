//! Derivative rules of the user's, and the derivatives of roots.

use std::sync::{Arc, Mutex};

use wengert::prelude::*;
use wengert::{
    Error, ErrorKind, Result, custom_jvp, custom_rules, custom_vjp, custom_vjp_sparse, implicit_fixed_point,
    implicit_root, implicit_root_with,
};

use crate::common::{assert_close, both_ways, check, failure, slopes, value, values};

/// Checks a derivative of `f` in every mix of modes: eagerly, compiled, and of `f` compiled or mapped.
#[track_caller]
fn assert_survives(f: impl Fn(&Tensor) -> Tensor + Sync, order: usize, x: f64, wanted: f64) {
    let (fast, x) = (jit(&f), tensor(x));
    slopes(&f, order, &mut |slope| both_ways(slope, &x, &[wanted]));
    slopes(&|x| fast.call(x).unwrap(), order, &mut |slope| assert_close(&slope(&x), &[wanted]));
    slopes(&|x| vmap(&f)(&x.broadcast_to(2)).mean(), order, &mut |slope| both_ways(slope, &x, &[wanted]));
}

#[test]
fn a_reverse_rule_replaces_the_derivative() -> Result<()> {
    let square = custom_vjp(Tensor::square, |x, _, g| 2.0 * g * x + 1.0);
    both_ways(grad(&square), &tensor(3.0), &[7.0]);
    assert_eq!(value(&grad(jit(&square).as_fn())(&tensor(3.0))?), 7.0);
    both_ways(vmap(grad(&square)), &tensor([3.0, 4.0]), &[7.0, 9.0]);
    both_ways(grad(|x| vmap(&square)(x).sum()), &tensor([3.0, 4.0]), &[7.0, 9.0]);
    Ok(())
}

#[test]
fn both_modes_agree_on_a_linear_rule() {
    let doubling = custom_vjp(|x: &Tensor| x * 1.0, |_, _, g| g * 2.0);
    assert_survives(|x| doubling(x) + x, 1, 3.0, 3.0);
    let doubling = custom_jvp(|x: &Tensor| x * 1.0, |_, _, t| t * 2.0);
    assert_survives(|x| doubling(x) + x, 1, 3.0, 3.0);
}

#[test]
fn the_other_mode_refuses_a_rule_that_is_not_linear() {
    let (x, clip) = (tensor(3.0), |_: &Tensor, _: &Tensor, d: &Tensor| d.clamp(-1.0, 1.0));
    let affine = custom_vjp(Tensor::square, |x, _, g| 2.0 * g * x + 1.0);
    assert_eq!(failure(&jvp(&affine, &x, &x).1), ErrorKind::Derivative);
    assert_eq!(jvp(jit(&affine).as_fn(), &x, &x).unwrap_err().kind(), ErrorKind::Derivative);
    assert_eq!(failure(&grad(custom_jvp(Tensor::clone, clip))(&x)), ErrorKind::Derivative);
    assert_survives(|x| custom_rules(Tensor::clone, clip, clip)(&(x * 0.5)), 1, 3.0, 0.5);
}

fn sine(x: &Tensor) -> Tensor {
    custom_jvp(|x: &Tensor| x.stop_gradient().sin(), |x, _, t| cosine(x) * t)(x)
}

fn cosine(x: &Tensor) -> Tensor {
    custom_jvp(|x: &Tensor| x.stop_gradient().cos(), |x, _, t| -sine(x) * t)(x)
}

#[test]
fn rules_are_differentiated_in_turn() {
    assert_survives(custom_vjp(|x: &Tensor| x.stop_gradient().exp(), |_, y, g| y * g), 3, 1.0, 1f64.exp());
    assert_survives(sine, 3, 1.0, -1f64.cos());
}

#[test]
fn an_unpicked_rule_contributes_nothing() {
    let root = custom_vjp(Tensor::sqrt, |_, y, g| g * 0.5 / y);
    assert_survives(|x| x.greater(0.0).select(root(x), x), 1, -1.0, 1.0);
}

#[test]
fn unused_results_have_zeros_or_on_request_nothing() {
    let (seen, pair) = (Arc::new(Mutex::new(Vec::new())), |x: &Tensor| (x * 2.0, x * 3.0));
    let log = seen.clone();
    let dense = custom_vjp(pair, move |_, _, (a, b)| {
        log.lock().unwrap().push([Some(value(a)), Some(value(b))]);
        a * 2.0 + b * 3.0
    });
    let log = seen.clone();
    let sparse = custom_vjp_sparse(pair, move |x, _, given| {
        log.lock().unwrap().push([0, 1].map(|k| given[k].as_ref().map(value)));
        x.ones_like()
    });
    grad(|x| dense(x).1 + sparse(x).1)(&tensor(1.0)).check().unwrap();
    assert_eq!(value(&grad(|x| (dense(x), x.square()).1)(&tensor(1.0))), 2.0);
    assert_eq!(*seen.lock().unwrap(), [[None, Some(1.0)], [Some(0.0), Some(1.0)]]);
}

#[test]
fn a_missing_rule_fails_only_when_it_is_reached() -> Result<()> {
    let (x, opaque) = (tensor(3.0), custom_vjp(Tensor::floor, |_, _, _| Err(Error::other("no rule"))));
    both_ways(grad(|x| opaque(x).stop_gradient() * x), &x, &[3.0]);
    assert_eq!(value(&jit(&opaque).call(&x)?), 3.0);
    assert_eq!(failure(&grad(&opaque)(&x)), ErrorKind::Other);
    assert_eq!(grad(jit(&opaque).as_fn())(&x).unwrap_err().kind(), ErrorKind::Other);
    Ok(())
}

#[test]
fn an_eager_function_may_compute_on_the_host() {
    let cube_root = custom_vjp(|x: &Tensor| tensor(value(x).cbrt()), |_, y, g| g / (3.0 * value(y).powi(2)));
    assert_close(&grad(cube_root)(&tensor(8.0)), &[1.0 / 12.0]);
}

#[test]
fn a_shared_input_of_a_mapped_rule_gets_the_sum() {
    let product = custom_vjp(|(a, b): &(Tensor, Tensor)| a * b, |(a, b), _, g| (g * b * 10.0, g * a));
    let loss = |a: &Tensor| vmap(|b: &Tensor| product(&(a.clone(), b.clone())))(&tensor([1.0, 2.0])).sum();
    both_ways(grad(loss), &tensor(5.0), &[30.0]);
}

#[test]
fn a_capture_gets_its_ordinary_derivative_or_an_error() {
    let scaled = |k: &Tensor, x: &Tensor| custom_vjp(|x: &Tensor| x * k, |_, _, g| g * 100.0)(x);
    both_ways(grad(|k| scaled(k, &tensor(3.0))), &tensor(2.0), &[3.0]);
    assert_eq!(failure(&grad(|k| scaled(k, k))(&tensor(2.0))), ErrorKind::Derivative);
}

#[test]
fn a_rule_that_does_not_fit_names_the_cause() {
    let x = tensor([1.0, 2.0]);
    let list = vec![x.clone(), x.clone()];
    let failures = [
        grad(custom_vjp(Tensor::sum, |_, _, g| g.clone()))(&x),
        grad(custom_vjp(|x: &Vec<Tensor>| x[0].sum(), |x, _, _| vec![x[0].clone()]))(&list).swap_remove(0),
        jvp(custom_vjp(Tensor::exp, |_, _, g| g.abs()), &x, &x).1,
        implicit_root(&x, Tensor::sum),
    ];
    check("errors_of_custom_rules", failures.map(|x| x.check().unwrap_err().to_string()).join("\n\n"));
}

#[test]
fn a_root_has_derivatives_of_any_order() {
    let root = |a: &Tensor| implicit_root(for_loop(20, a, |_, x| (x + a / x) / 2.0), |x| x * x - a);
    for (order, wanted) in [2.0, 0.25, -1.0 / 32.0].into_iter().enumerate() {
        assert_survives(root, order, 4.0, wanted);
    }
    let on_the_host = |a: &Tensor| implicit_root(tensor(value(a).sqrt()), |x| x * x - a);
    assert_close(&grad(grad(grad(on_the_host)))(&tensor(4.0)), &[3.0 / 256.0]);
}

#[test]
fn a_fixed_point_may_be_a_tree() {
    // u = a·v + 1 and v = u / 2 meet at u = 2 / (2 − a).
    let f = |a: &Tensor| {
        let step = |(u, v): &(Tensor, Tensor)| (a * v.sum() + 1.0, u.flatten() / 2.0);
        implicit_fixed_point(for_loop(200, (tensor(0.0), tensor([0.0])), |_, x| step(x)), step).0
    };
    assert_survives(f, 1, 1.0, 2.0);
}

#[test]
fn a_root_may_use_a_linear_solver_of_the_users() {
    let (matrix, b) = (tensor([[1.0, 0.3], [-0.2, 0.9]]), tensor([1.0, 2.0]));
    let richardson =
        |product: &dyn Fn(&Tensor) -> Tensor, b: &Tensor| for_loop(60, b, |_, v| v + b - product(v));
    let f = |m: &Tensor| implicit_root_with(m.solve(&b), |x| m.matmul(x) - &b, richardson);
    let wanted = values(&jacobian(|m: &Tensor| m.solve(&b))(&matrix));
    both_ways(wengert::jacobian_forward(f), &matrix, &wanted);
    both_ways(wengert::jacobian_reverse(f), &matrix, &wanted);
}

/// Conjugate gradients, whose own derivative is wrong wherever they end early.
fn conjugate_gradients(product: &dyn Fn(&Tensor) -> Tensor, b: &Tensor) -> Tensor {
    let unsolved = |(_, r, _): &(Tensor, Tensor, Tensor)| r.square().sum().greater(1e-28);
    let step = |(x, r, p): &(Tensor, Tensor, Tensor)| {
        let (q, size) = (product(p), r.square().sum());
        let rate = &size / (p * &q).sum();
        let r = r - &rate * q;
        (x + rate * p, r.clone(), &r + r.square().sum() / size * p)
    };
    while_loop((b.zeros_like(), b, b), unsolved, step).0
}

#[test]
fn no_order_of_derivative_looks_into_a_solver() -> Result<()> {
    let root = |a: &Tensor| implicit_root_with(a.sqrt(), |x| x * x - a, conjugate_gradients);
    let misfit = |a: &Tensor| (root(a) - tensor([2.0, 3.0])).square().sum();
    both_ways(hessian(misfit), &tensor([4.0, 9.0]), &[0.125, 0.0, 0.0, 1.0 / 18.0]);
    both_ways(hessian(|a| root(a).sum()), &tensor([4.0, 4.0]), &[-0.03125, 0.0, 0.0, -0.03125]);
    let first = |a: &Tensor| root(&(a * tensor([1.0, 0.0]) + tensor([0.0, 4.0]))).sum();
    assert_survives(first, 2, 4.0, -0.03125);
    slopes(&first, 3, &mut |slope| assert_close(&slope(&tensor(4.0)), &[3.0 / 256.0]));
    let saved = trace("slope", grad(first), tensor(4.0))?.to_bytes()?;
    let loaded = wengert::Function::<Tensor, Tensor>::from_bytes(&saved)?;
    assert_close(&grad(loaded.as_fn())(&tensor(4.0))?, &[-0.03125]);
    Ok(())
}

#[test]
fn second_derivatives_solve_with_the_right_transpose() {
    let matrix = |a: &Tensor| tensor([[3.0, 1.0], [-0.5, 2.0]]) + a * tensor([[1.0, 2.0], [0.0, -1.0]]);
    let direct = |a: &Tensor| matrix(a).solve(&(a * tensor([1.0, 0.0]) + 1.0));
    let columns = |product: &dyn Fn(&Tensor) -> Tensor, b: &Tensor| {
        stack([[1.0, 0.0], [0.0, 1.0]].map(|unit| product(&tensor(unit))), 1).solve(b)
    };
    let residual = |a: &Tensor, x: &Tensor| matrix(a).matmul(x) - (a * tensor([1.0, 0.0]) + 1.0);
    let implicit = |a: &Tensor| implicit_root_with(direct(a), |x| residual(a, x), columns).sin().sum();
    let wanted = value(&grad(grad(|a| direct(a).sin().sum()))(&tensor(0.3)));
    assert_survives(implicit, 2, 0.3, wanted);
}

#[test]
fn a_rule_that_reads_on_another_thread_has_no_derivative() {
    let read = |x: &Tensor| std::thread::scope(|scope| scope.spawn(|| value(x)).join().unwrap());
    let square = custom_vjp(Tensor::square, move |x, _, dy| dy * (2.0 * read(x)));
    assert_eq!(value(&grad(&square)(&tensor(3.0))), 6.0);
    assert_eq!(failure(&grad(grad(&square))(&tensor(3.0))), ErrorKind::Derivative);
}
