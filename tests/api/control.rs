//! Branches and loops, and their derivatives, eagerly and compiled.

use wengert::prelude::*;
use wengert::{ErrorKind, Result, bounded_while_loop, ensure};

use crate::bound::warm_allocations;
use crate::common::{assert_close, both_ways, check, failure, on_small_stack, slopes, value, values};

pub fn root_or_negation(x: &Tensor) -> Tensor {
    cond(&x.greater(0.0), || x.sqrt(), || -x)
}

pub fn doubled_to_ten(x: &Tensor) -> Tensor {
    while_loop(x, |x| x.less(10.0), |x| x * 2.0)
}

pub fn late_carry(x: &Tensor) -> Tensor {
    let one = tensor(1.0);
    let step = |(_, b, c): &(Tensor, Tensor, Tensor), (): &()| ((b.clone(), c.clone(), c * x), ());
    Scan::new().steps(3).run((&one, &one, &one), (), step).0.0
}

/// Checks a scalar function's value and first derivatives, in every mix of modes, eagerly and compiled.
#[track_caller]
fn assert_derivatives(f: impl Fn(&Tensor) -> Tensor + Sync, x: f64, wanted: &[f64]) {
    for (order, &wanted) in wanted.iter().enumerate() {
        slopes(&f, order, &mut |derivative| both_ways(derivative, &tensor(x), &[wanted]));
    }
}

#[test]
fn an_untaken_branch_has_no_derivative_and_no_error() {
    assert_derivatives(root_or_negation, -4.0, &[4.0, -1.0, 0.0]);
    assert_derivatives(root_or_negation, 0.0, &[0.0, -1.0, 0.0]);
    assert_derivatives(root_or_negation, 4.0, &[2.0, 0.25, -1.0 / 32.0]);
    let divide = |d: &Tensor| cond(&d.not_equal(0), || tensor(6).floor_div(d), || tensor(0));
    both_ways(divide, &tensor(0), &[0.0]);
    both_ways(divide, &tensor(3), &[2.0]);
}

#[test]
fn a_value_that_only_the_untaken_branch_uses_has_no_derivative() {
    let f = |x: &Tensor| {
        let root = x.sqrt();
        cond(&x.greater(0.0), || root.clone(), || -x)
    };
    assert_derivatives(f, -4.0, &[4.0, -1.0, 0.0]);
    assert_derivatives(|x| cond(&x.greater(0.0), || x.clone(), || tensor(0.0)).sqrt(), -4.0, &[0.0, 0.0]);
}

#[test]
fn a_branch_that_no_step_takes_has_no_derivative() {
    let f = |x: &Tensor| {
        let root = x.sqrt();
        for_loop(2, x, |_, y| cond(&y.greater(0.0), || y * &root, || y * 2.0))
    };
    assert_derivatives(f, -4.0, &[-16.0, 4.0, 0.0]);
}

#[test]
fn a_recursion_through_a_branch_is_an_error() {
    fn fibonacci(n: &Tensor) -> Tensor {
        cond(&n.less(2), || n.clone(), || fibonacci(&(n - 1)) + fibonacci(&(n - 2)))
    }
    on_small_stack(|| {
        assert_eq!(failure(&fibonacci(&tensor(5))), ErrorKind::Unsupported);
        assert_eq!(jit(fibonacci).call(tensor(5)).unwrap_err().kind(), ErrorKind::Unsupported);
        both_ways(root_or_negation, &tensor(4.0), &[2.0]);
    });
}

#[test]
fn loops_nest_deeply() {
    fn nest(depth: usize, x: &Tensor, y: &Tensor) -> Tensor {
        if depth == 0 {
            x * y
        } else {
            for_loop(1, y, |_, y| cond(&y.greater(0.0), || nest(depth - 1, x, y), || -y))
        }
    }
    on_small_stack(|| both_ways(grad(|x| nest(20, x, x)), &tensor(3.0), &[6.0]));
}

#[test]
fn a_switch_takes_one_of_many_branches() {
    let power = |(k, x): &(Tensor, Tensor)| switch(k, 4, |k| x.powi(k as i32));
    for (k, slope) in [0.0, 1.0, 6.0, 27.0].into_iter().enumerate() {
        both_ways(|x| grad(power)(x).1, &(tensor(k as i64), tensor(3.0)), &[slope]);
    }
    for k in [-1, 4] {
        let x = (tensor(k), tensor(3.0));
        assert_eq!(
            (failure(&power(&x)), jit(power).call(&x).unwrap_err().kind()),
            (ErrorKind::Index, ErrorKind::Index)
        );
    }
}

#[test]
fn a_scan_stacks_its_outputs_in_the_places_of_their_rows() {
    let step = |sum: &Tensor, x: &Tensor| (sum + x, sum * x);
    let xs = tensor([1.0, 2.0, 3.0]);
    both_ways(|xs| scan(tensor(1.0), xs, step).1, &xs, &[1.0, 4.0, 12.0]);
    both_ways(|xs| Scan::new().reverse().run(tensor(1.0), xs, step).1, &xs, &[6.0, 8.0, 3.0]);
    both_ways(grad(|xs| scan(tensor(1.0), xs, step).1.sum()), &xs, &[6.0, 5.0, 4.0]);
    both_ways(
        grad(|xs| Scan::new().reverse().run(tensor(1.0), xs, step).1.take(1, 0)),
        &xs,
        &[0.0, 4.0, 2.0],
    );
}

#[test]
fn every_loop_has_derivatives_of_any_order() {
    let fifth = [32.0, 80.0, 160.0, 240.0];
    let from_one = || (tensor(0), tensor(1.0));
    assert_derivatives(|x| for_loop(5, tensor(1.0), |_, p| p * x), 2.0, &fifth);
    assert_derivatives(|x| for_loop(tensor(5), tensor(1.0), |_, p| p * x), 2.0, &fifth);
    assert_derivatives(|x| while_loop(tensor(1.0), |p| p.less(20.0), |p| p * x), 2.0, &fifth);
    assert_derivatives(
        |x| bounded_while_loop(9, from_one(), |(i, _)| i.less(5), |(i, p)| (i + 1, p * x)).1,
        2.0,
        &fifth,
    );
    assert_derivatives(
        |x| Scan::new().checkpoint().run(tensor(1.0), x.broadcast_to(5), |p, x| (p * x, ())).0,
        2.0,
        &fifth,
    );
}

#[test]
fn loops_nest() {
    // The inner loops make 0, 1 and 2 trips.
    let f = |x: &Tensor| {
        for_loop(tensor(3), x, |i, p| for_loop(i, p, |_, p| cond(&p.less(5.0), || p * x, || p + x)))
    };
    assert_derivatives(f, 2.0, &[10.0, 13.0, 12.0]);
}

#[test]
fn a_carry_that_the_body_never_uses_has_no_gradient() -> Result<()> {
    let f = |(x, w): &(Tensor, Tensor)| {
        Scan::new().steps(2).run((tensor([1.0, 1.0]), w), (), |(v, w), ()| ((v * x, w.clone()), ())).0.0.sum()
    };
    let at = (tensor([1.0, 2.0]), tensor(2.0));
    both_ways(|at| grad(f)(at).0, &at, &[2.0, 4.0]);
    both_ways(|at| grad(f)(at).1, &at, &[0.0]);
    let tape = Tape::new();
    let watched = tape.watch(&at);
    assert!(tape.into_query(f(&watched)).connected(&watched.1)?[0].is_none());
    Ok(())
}

#[test]
fn a_carry_may_come_to_depend_on_a_source_late() {
    assert_derivatives(late_carry, 2.0, &[2.0, 1.0, 0.0]);
}

#[test]
fn a_carry_without_a_derivative_is_not_multiplied_by_an_infinite_slope() {
    let step = |(a, b): &(Tensor, Tensor), (): &()| ((a + b.sqrt(), a.clone()), ());
    assert_derivatives(|x| Scan::new().steps(1).run((x, tensor(0.0)), (), step).0.0, 2.0, &[2.0, 1.0]);
    let step = |(a, b): &(Tensor, Tensor), (): &()| ((a + b, b.sqrt()), ());
    assert_derivatives(|x| Scan::new().steps(1).run((x, x), (), step).0.0, 0.0, &[0.0, 2.0]);
}

#[test]
fn a_loop_may_make_no_trip() {
    let empty = |x: &Tensor| scan(x, zeros([0, 2], DType::F64), |c, row| (c * row.sum(), row * c));
    assert_derivatives(|x| empty(x).0, 3.0, &[3.0, 1.0, 0.0]);
    assert_eq!(empty(&tensor(3.0)).1.shape().unwrap(), [0, 2]);
    assert_eq!(jit(empty).call(tensor(3.0)).unwrap().1.shape().unwrap(), [0, 2]);
    assert_derivatives(doubled_to_ten, 20.0, &[20.0, 1.0, 0.0]);
    assert_derivatives(|x| bounded_while_loop(0, x, |x| x.less(10.0), |x| x * 2.0), 1.0, &[1.0, 1.0]);
    let unused_root = |x: &Tensor| {
        let root = x.sqrt();
        while_loop(x, |x| x.greater(0.0), |x| x - &root)
    };
    assert_derivatives(unused_root, -1.0, &[-1.0, 1.0]);
}

#[test]
fn a_bounded_loop_stops_at_its_test_or_its_limit() {
    for (limit, trips) in [(1, 1), (64, 64), (65, 65), (199, 199), (200, 200), (5000, 200), (usize::MAX, 200)]
    {
        let f = |x: &Tensor| {
            bounded_while_loop(limit, (tensor(0), x), |(i, _)| i.less(200), |(i, y)| (i + 1, y * x)).1
        };
        both_ways(grad(f), &tensor(1.0), &[f64::from(trips + 1)]);
    }
}

#[test]
fn a_checkpointed_scan_has_the_same_derivatives() {
    for (len, reverse) in [(128, false), (129, false), (300, true), (17_000, false)] {
        let loss = |options: Scan| {
            move |(rate, xs): &(Tensor, Tensor)| {
                let options = if reverse { options.clone().reverse() } else { options.clone() };
                let (last, ys) = options.run(rate, xs, |c, x| ((c * rate + x).sin(), c * x));
                last + (ys * xs).sum()
            }
        };
        let at = (tensor(0.7), linspace(0.0, 1.0, len, DType::F64));
        let flat = |(a, b): (Tensor, Tensor)| concat([a.flatten(), b], 0);
        let wanted = values(&flat(jit(grad(loss(Scan::new()))).call(&at).unwrap()));
        assert_close(&flat(jit(grad(loss(Scan::new().checkpoint()))).call(&at).unwrap()), &wanted);
    }
}

#[test]
fn a_checkpoint_changes_no_derivative() {
    assert_derivatives(checkpoint(|x: &Tensor| x * x.exp()), 0.0, &[0.0, 1.0, 2.0, 3.0]);
    assert_derivatives(|a| checkpoint(|x: &Tensor| x * a * a)(a), 2.0, &[8.0, 12.0, 12.0]);
}

/// Each element becomes the sine of the one before it, times itself.
pub fn chained(x: &Tensor, guarded: bool) -> Tensor {
    for_loop(x.dim(0) - 1, x, |i, x| {
        let step =
            || x.dynamic_update(i + 1, &(x.dynamic_slice(i, 1, 0).sin() * x.dynamic_slice(i + 1, 1, 0)), 0);
        if guarded { cond(&i.not_equal(-1), step, || x.clone()) } else { step() }
    })
}

#[test]
fn a_loop_updates_a_carried_array() {
    let x = linspace(1.0, 2.0, 40, DType::F64);
    let unrolled = |x: &Tensor| {
        let next = |y: &mut Tensor, i| Some(std::mem::replace(y, y.sin() * x.take(i, 0)));
        stack((1..41).map(|i| i % 40).scan(x.take(0, 0), next), 0).square().sum()
    };
    for guarded in [false, true] {
        both_ways(grad(|x| chained(x, guarded).square().sum()), &x, &values(&grad(unrolled)(&x)));
    }
}

#[test]
fn a_bounded_loop_seldom_copies_an_array_that_it_updates() {
    let f = |x: &Tensor| {
        let step = |(i, x): &(Tensor, Tensor)| {
            (i + 1, x.dynamic_update(i + 1, &(x.dynamic_slice(i, 1, 0) * -1.0), 0))
        };
        bounded_while_loop(900, (tensor(0), x), |(i, _)| i.less(298), step).1.sum()
    };
    let x = zeros(300, DType::F64);
    both_ways(grad(f), &x, &[&[1.0][..], &[0.0; 298], &[1.0]].concat());
    let slope = trace("slope", grad(f), &x).unwrap().to_string();
    assert!(
        slope.contains("len=3 ") && slope.contains("len=300 ") && !slope.contains("[300, 300]"),
        "{slope}"
    );
}

#[test]
fn the_gradient_of_a_loop_stacks_neither_a_carried_array_nor_an_invariant() {
    for guarded in [false, true] {
        let slope = trace("slope", grad(|x| chained(x, guarded).sum()), zeros(100, DType::F64)).unwrap();
        assert!(!slope.to_string().contains("[99, 100]"), "{slope}");
    }
    let rnn = |(w, h): &(Tensor, Tensor)| for_loop(7, h, |_, h| w.exp().t().matmul(h).tanh()).sum();
    let slope = trace("slope", grad(rnn), (eye(3, DType::F64), ones(3, DType::F64))).unwrap();
    assert!(!slope.to_string().contains("[7, 3, 3]"), "{slope}");
}

#[test]
fn loops_and_branches_assign_variables() -> Result<()> {
    let (total, evens) = (Variable::new(&tensor(0_i64))?, Variable::new(&tensor(0_i64))?);
    let f = |n: &Tensor| -> Result<_> {
        for_loop(4, (), |i, ()| cond(&i.remainder(2).equal(0), || evens.assign_add(1), || Ok(())))?;
        let last = while_loop(
            n,
            |_| total.read().less(n),
            |_| total.assign_add(evens.read()).map(|()| total.read()),
        )?;
        Ok(stack([last, total.read(), evens.read()], 0))
    };
    assert_eq!(values(&f(&tensor(5_i64))?), [6.0, 6.0, 2.0]);
    assert_eq!(values(&jit(f).call(tensor(11_i64))?), [14.0, 14.0, 4.0]);
    assert_eq!((value(&total.read()), value(&evens.read())), (14.0, 4.0));
    Ok(())
}

#[test]
fn a_differentiated_loop_has_its_effects_once() -> Result<()> {
    let trips = Variable::frozen(&tensor(0))?;
    let f = |x: &Tensor| while_loop(x, |y| y.less(10.0), |y| trips.assign_add(1).map(|()| y * x));
    assert_eq!(value(&grad(grad(f))(&tensor(2.0))?), 48.0);
    assert_eq!(value(&jit(grad(grad(f))).call(tensor(2.0))?), 48.0);
    assert_eq!(value(&trips.read()), 6.0);
    Ok(())
}

#[test]
fn a_failure_in_a_loop_reaches_its_gradient() {
    let slope = grad(|x: &Tensor| for_loop(3, x, |i, x| ensure(&i.less(2), "few steps").map(|()| x * 2.0)));
    assert_eq!(slope(&tensor(1.0)).unwrap_err().kind(), ErrorKind::Assertion);
    assert_eq!(jit(slope).call(tensor(1.0)).unwrap_err().kind(), ErrorKind::Assertion);
}

#[test]
fn misused_control_flow_names_the_cause() {
    let (x, yes, row) = (tensor(1.0), tensor(true), tensor([1.0, 2.0]));
    let add = |c: &Tensor, x: &Tensor| (c + x, ());
    let failures = [
        cond(&x, || x.clone(), || x.clone()),
        cond(&row.greater(0.0), || x.clone(), || x.clone()),
        cond(&yes, || x.clone(), || row.clone()),
        cond(&yes, || vec![x.clone()], || vec![x.clone(); 2]).swap_remove(0),
        switch(&x, 2, |_| x.clone()),
        switch(&tensor(0), 0, |_| x.clone()),
        scan(&x, &x, add).0,
        scan(&x, (&row, tensor([1.0])), |c, _| (c.clone(), ())).0,
        scan(&x, &row, |c, _| (c * &row, ())).0,
        scan(&x, &row + tensor([1, 2]), add).0,
        while_loop(&x, Tensor::clone, Tensor::clone),
        while_loop(&x, |x| x.less(1.0), |x| x.cast(DType::F32)),
        for_loop(-1, &x, |_, x| x.clone()),
        for_loop(&x, &x, |_, x| x.clone()),
    ];
    check("errors_of_control_flow", failures.map(|x| x.check().unwrap_err().to_string()).join("\n\n"));
}

#[test]
fn the_gradient_of_a_while_loop_is_a_scan_of_its_trips() {
    let f = |x: &Tensor| while_loop(x, |y| y.less(10.0), |y| y.exp() * x);
    check("trace_of_the_slope_of_a_while_loop", trace("slope", grad(f), tensor(1.0)).unwrap());
}

/// A ring of scalar carries, of which only the first starts from `x`, and only the last is used.
fn ring(carries: usize, is_bounded: bool, x: &Tensor) -> Tensor {
    let first: Vec<Tensor> = (0..carries).map(|k| if k == 0 { x.clone() } else { tensor(1.0) }).collect();
    let step = |c: &Vec<Tensor>| Vec::from_iter((0..carries).map(|k| &c[k] * &c[(k + 1) % carries]));
    let mut last = match is_bounded {
        true => wengert::bounded_while_loop(6, &first, |_| tensor(true), step),
        false => for_loop(6, &first, |_, c| step(c)),
    };
    last.swap_remove(carries - 1)
}

#[test]
fn a_delta_that_moves_along_a_chain_of_carries_arrives() {
    // After six steps, a carry holds the power C(6, d) of the one that was d places after it.
    for (carries, power) in [(12, 6), (4, 6 + 6)] {
        slopes(&|x| ring(carries, false, x), 1, &mut |slope| {
            both_ways(slope, &tensor(-1.0), &[-f64::from(power)])
        });
    }
}

#[test]
fn tracing_a_loop_takes_work_in_proportion_to_its_carries() {
    for is_bounded in [false, true] {
        let allocations = [20, 100].map(|carries| {
            let f = |x: &Tensor| ring(carries, is_bounded, x);
            let both_modes = |x: &Tensor| grad(f)(x) + jvp(f, x, x).1;
            warm_allocations(|| drop(trace("ring", both_modes, tensor(1.0)).unwrap().optimised().unwrap()))
        });
        assert!(allocations[1] < 6 * allocations[0], "{allocations:?}");
    }
}

#[test]
fn a_small_result_may_be_a_reshape_of_a_longer_axis() {
    let x = arange(16, DType::F64).reshape((4, 4));
    let summed = |x: &Tensor| x.flatten().cumsum(0).reshape((4, 4));
    let wanted = values(&summed(&x));
    for flag in [true, false] {
        let chosen = |x: &Tensor| cond(&x.sum().greater(0.0).equal(tensor(flag)), || summed(x), || x + 1.0);
        both_ways(chosen, &x, &if flag { wanted.clone() } else { values(&(&x + 1.0)) });
    }
    both_ways(|x| for_loop(2, x, |_, x| summed(x)), &x, &values(&summed(&summed(&x))));
    let flattened = |x: &Tensor| x.t().cumsum(0).flatten();
    let twice = |x: &Tensor| flattened(&x.reshape((4, 4)));
    both_ways(|x| for_loop(2, flattened(x), |_, x| twice(x)), &x, &values(&twice(&twice(&flattened(&x)))));
}
