//! Scalar code that calls tensor functions.

use std::sync::{Arc, Mutex};

use num_traits::ToPrimitive;
use wengert::prelude::*;
use wengert::scalar::{self, Real, call_tensor_fn};
use wengert::{ErrorKind, Foreign, Result, Variable, custom_vjp, ensure, implicit_root};

use super::ramp;
use crate::common::{assert_near, check, value, values};

/// Holds every mode of the scalar closure `f` to the tensor closure `twin`, and returns the compilations.
#[track_caller]
fn assert_like(
    f: impl Fn(&[Real]) -> Result<Vec<Real>> + Send + Sync,
    twin: impl Fn(&Tensor) -> Tensor,
    points: &[&[f64]],
) -> usize {
    let total = |x: &[Real]| Ok(f(x)?.into_iter().map(|y| y * y).sum::<Real>());
    let twin_total = |x: &Tensor| twin(x).square().sum();
    let (mut all, mut sum) = (scalar::compile(&f), scalar::compile(total));
    for &x in points {
        let (want, slopes) = (values(&twin(&tensor(x))), values(&jacobian(&twin)(&tensor(x))));
        let (mut got, mut matrix) = (vec![0.0; want.len()], vec![0.0; slopes.len()]);
        scalar::jacobian(&f, x, &mut got, &mut matrix).unwrap();
        assert_near(&[&got[..], &matrix].concat(), &[&want[..], &slopes].concat());
        all.jacobian(x, &mut got, &mut matrix).unwrap();
        assert_near(&[&got[..], &matrix].concat(), &[&want[..], &slopes].concat());

        let (want, mut gradient) = (values(&grad(twin_total)(&tensor(x))), vec![0.0; x.len()]);
        scalar::gradient(total, x, &mut gradient).unwrap();
        assert_near(&gradient, &want);
        sum.gradient(x, &mut gradient).unwrap();
        assert_near(&gradient, &want);
        let mut curvature = vec![0.0; x.len() * x.len()];
        sum.hessian(x, &mut curvature).unwrap();
        assert_near(&curvature, &values(&hessian(twin_total)(&tensor(x))));
        assert_near(&values(&scalar::call(&f, &tensor(x))), &got);
    }
    assert_eq!(all.eager_calls() + sum.eager_calls(), 0);
    all.compilations()
}

#[test]
fn a_solve_takes_a_matrix_and_a_vector() {
    let f = |x: &[Real]| {
        let matrix = [[x[0] + 3.0, x[1]], [Real::new(0.5), x[2] * x[2] + 2.0]];
        let solution = call_tensor_fn(|(a, b)| a.solve(b), (matrix, &x[1..]))?;
        Ok(vec![solution[0].sin(), solution[1] * x[0]])
    };
    let twin = |x: &Tensor| {
        let [a, b, c] = [0, 1, 2].map(|k| x.slice(k));
        let matrix = stack([&a + 3.0, b, tensor(0.5), c.square() + 2.0], 0).reshape([2, 2]);
        let solution = matrix.solve(&x.slice(1..));
        stack([solution.slice(0).sin(), solution.slice(1) * a], 0)
    };
    assert_eq!(assert_like(f, twin, &[&[1.0, 2.0, 3.0], &[-3.0, 4.0, 0.5]]), 1);
}

#[test]
fn a_function_that_branches_leaves_no_guard() {
    let root = |a: &Tensor| {
        let a = a.square().sum() + 1.0;
        let found = while_loop(&a, |x| (x * x - &a).abs().greater(1e-13), |x| (x + &a / x) / 2.0);
        implicit_root(&found, |x| x * x - &a)
    };
    let cube = custom_vjp(|x: &Tensor| x.powi(3), |x, _, dy| 3.0 * x.square() * dy);
    let functions: [&(dyn Fn(&Tensor) -> Tensor + Sync); 5] = [
        &|x| x.sort(0).cumsum(0),
        &|x| while_loop(x, |x| x.abs().sum().less(20.0), |x| x * 2.0 + x.sin()),
        &|x| cond(&x.sum().greater(0.0), || x.exp(), || x.square()),
        &root,
        &cube,
    ];
    for function in functions {
        let f = |x: &[Real]| call_tensor_fn(function, x.iter().map(|x| x.tanh()).collect::<Vec<_>>());
        let points: [&[f64]; 3] = [&[0.3, 0.1, 0.2], &[-2.0, 0.5, -1.0], &[3.0, 4.0, 5.0]];
        assert_eq!(assert_like(f, |x| function(&x.tanh()).flatten(), &points), 1);
    }
}

#[test]
fn results_keep_their_tree_and_integers_become_numbers() {
    let f = |x: &[Real]| {
        let parts = |(x, scale, none): &(Tensor, Tensor, Tensor)| {
            (x.argsort(0), [x * scale, none.clone()], vec![x.sum().cast(DType::F32)])
        };
        let (order, [scaled, none], sums) = call_tensor_fn(parts, (x, x[0], &x[..0]))?;
        assert_eq!((order.len(), scaled.len(), none.len(), sums.len()), (3, 3, 0, 1));
        Ok(scaled[order[2].to_usize().unwrap()] + sums[0][0] + order[0].value())
    };
    let (mut fast, mut slopes) = (scalar::compile(f), [0.0; 3]);
    for (x, want) in [([2.0, 5.0, 1.0], (20.0, [6.0, 3.0, 1.0])), ([2.0, 1.0, 4.0], (16.0, [5.0, 1.0, 3.0]))]
    {
        assert_eq!((scalar::gradient(f, &x, &mut slopes).unwrap(), slopes), want);
        assert_eq!((fast.gradient(&x, &mut slopes).unwrap(), slopes), want);
    }
    assert_eq!((fast.compilations(), fast.eager_calls()), (2, 0));
    assert_eq!(call_tensor_fn(|x| x * 2.0, Real::new(4.0)).unwrap()[0].value(), 8.0);
}

#[test]
fn an_element_that_is_not_used_adds_nothing_and_a_computed_zero_is_ordinary() {
    let roots = |x: &[Real]| call_tensor_fn(|x| x.sqrt(), x);
    let (x, mut slopes) = ([4.0, -1.0, 0.0], [0.0; 3]);
    let f = |x: &[Real]| roots(x).map(|roots| roots[0] + roots[2] * roots[2]);
    scalar::gradient(f, &x, &mut slopes).unwrap();
    assert!(slopes[..2] == [0.25, 0.0] && slopes[2].is_nan(), "{slopes:?}");
    scalar::compile(f).gradient(&x, &mut slopes).unwrap();
    assert!(slopes[..2] == [0.25, 0.0] && slopes[2].is_nan(), "{slopes:?}");

    // With more outputs than inputs, the tape is swept forwards.
    let (twice, mut matrix) = (|x: &[Real]| roots(x).map(|roots| roots.repeat(2)), [0.0; 8]);
    scalar::jacobian(twice, &[4.0, 0.0], &mut [0.0; 4], &mut matrix).unwrap();
    assert_eq!(matrix[..], [0.25, 0.0, 0.0, f64::INFINITY].repeat(2));
}

#[test]
fn an_error_comes_out_even_if_the_closure_drops_it() {
    let mismatched = |x: &[Real]| call_tensor_fn(|(a, b)| a + b, (x, &x[1..])).map_or(x[0], |sum| sum[0]);
    let line = line!() - 1;
    let errors = [
        scalar::gradient(mismatched, &[1.0; 3], &mut [0.0; 3]).unwrap_err(),
        scalar::compile(mismatched).value(&[1.0; 3]).unwrap_err(),
    ];
    for error in errors {
        assert_eq!((error.kind(), error.location().unwrap().line()), (ErrorKind::Shape, line));
    }

    let mut fast = scalar::compile(|x| call_tensor_fn(checked_root, x[0]));
    assert_eq!(fast.value(&[4.0]).unwrap(), 2.0);
    assert_eq!(fast.value(&[-4.0]).unwrap_err().kind(), ErrorKind::Assertion);

    let mut kept = Real::new(0.0);
    let keep = |x: &[Real]| {
        kept = x[0];
        kept
    };
    scalar::gradient(keep, &[1.0], &mut [0.0]).unwrap();
    assert_eq!(call_tensor_fn(|x| x.exp(), kept).unwrap_err().kind(), ErrorKind::Derivative);
}

fn checked_root(x: &Tensor) -> Result<Tensor> {
    ensure(&x.greater(0.0), "the root needs a positive number").map(|()| x.sqrt())
}

#[test]
fn a_call_behind_a_branch_is_not_made_where_the_branch_goes_the_other_way() {
    // The loop never ends for a negative number.
    let doubled = |x: &Tensor| while_loop(x, |x| x.less(10.0), |x| x * 2.0);
    for len in [1, 40] {
        let f = |x: &[Real]| -> Result<Real> {
            let mut total = Real::new(0.0);
            for &x in x {
                total += match x > 0.0 {
                    true => call_tensor_fn(checked_root, x)?[0] + call_tensor_fn(doubled, x)?[0],
                    false => x,
                };
            }
            Ok(total)
        };
        let (mut fast, mut x, mut slopes) = (scalar::compile(f), vec![4.0; len], vec![0.0; len]);
        let traced = scalar::trace("f", f, &x).unwrap();
        assert_eq!((fast.gradient(&x, &mut slopes).unwrap(), slopes[0]), (18.0 * len as f64, 4.25));
        x[len - 1] = -1.0;
        let want = (18.0 * (len - 1) as f64 - 1.0, 1.0);
        assert_eq!((fast.gradient(&x, &mut slopes).unwrap(), slopes[len - 1]), want);
        assert_eq!(traced.call(tensor(&x)).unwrap_err().kind(), ErrorKind::Guard);
    }
}

#[test]
fn scalar_code_may_branch_on_a_result() {
    let f = |x: &[Real]| {
        let mut y = x[0];
        while y > 2.0 {
            y = call_tensor_fn(checked_root, y)?[0];
        }
        Ok(y)
    };
    let (mut fast, mut slope) = (scalar::compile(f), [0.0]);
    for (x, power) in [(81.0, 0.125), (100.0, 0.125), (3.0, 0.5), (-1.0, 1.0), (90.0, 0.125)] {
        let got = [fast.gradient(&[x], &mut slope).unwrap(), slope[0]];
        assert_near(&got, &[f64::powf(x, power), power * f64::powf(x, power - 1.0)]);
    }
    assert_eq!(fast.compilations(), 3);
}

#[test]
fn captured_tensors_are_differentiated_and_variables_are_read_on_each_call() {
    let weighted = |w: &Tensor, x: &Tensor| scalar::call(|x| call_tensor_fn(|x| (x * w).sum(), x), x).sum();
    let (w, x) = (tensor([1.0, 2.0]), tensor([3.0, 4.0]));
    assert_eq!(values(&grad(|w: &Tensor| weighted(w, &x))(&w)), [3.0, 4.0]);
    assert_eq!(values(&jit(grad(|w: &Tensor| weighted(w, &x))).call(&w).unwrap()), [3.0, 4.0]);
    assert_eq!(values(&jit(grad(|x: &Tensor| weighted(&w, x))).call(&x).unwrap()), [1.0, 2.0]);

    let rate = Variable::new(&tensor(2.0)).unwrap();
    let (mut fast, mut curvature) =
        (scalar::compile(|x| call_tensor_fn(|x| x * x * rate.read(), x[0])), [0.0]);
    for now in [2.0, 5.0] {
        rate.assign(tensor(now)).unwrap();
        fast.hessian(&[3.0], &mut curvature).unwrap();
        assert_eq!((fast.value(&[3.0]).unwrap(), curvature), (9.0 * now, [2.0 * now]));
    }
}

#[test]
fn effects_happen_once_and_in_order_in_every_mode() {
    // Each call appends a digit.
    let digits = Variable::new(&tensor(0.0)).unwrap();
    let append = |digit: Real| call_tensor_fn(|digit| digits.assign(digits.read() * 10.0 + digit), digit);
    let f = |x: &[Real]| {
        append(Real::new(1.0))?;
        append(x[0])?;
        let seen = call_tensor_fn(|x| x * x * digits.read(), x[1])?[0];
        append(Real::new(if x[1] > 0.0 { 3.0 } else { 4.0 }))?;
        Ok(seen)
    };
    let (mut fast, mut slopes, mut matrix) = (scalar::compile(f), [0.0; 2], [0.0; 4]);
    for (y, want) in [(1.0, 123.0), (-1.0, 124.0), (2.0, 123.0)] {
        let x = [2.0, y];
        let check_digits = || {
            assert_eq!(value(&digits.read()), want);
            digits.assign(tensor(0.0)).unwrap();
        };
        assert_eq!((scalar::gradient(f, &x, &mut slopes).unwrap(), slopes), (12.0 * y * y, [0.0, 24.0 * y]));
        check_digits();
        assert_eq!((fast.gradient(&x, &mut slopes).unwrap(), slopes), (12.0 * y * y, [0.0, 24.0 * y]));
        check_digits();
        fast.jacobian(&x, &mut [0.0], &mut slopes).unwrap();
        assert_eq!(slopes, [0.0, 24.0 * y]);
        check_digits();
        fast.hessian(&x, &mut matrix).unwrap();
        assert_eq!(matrix, [0.0, 0.0, 0.0, 24.0]);
        check_digits();
        assert_eq!(value(&scalar::call(f, &tensor(x))), 12.0 * y * y);
        check_digits();
        assert_eq!(value(&scalar::trace("f", f, &x).unwrap().call(tensor(x)).unwrap()), 12.0 * y * y);
        check_digits();
    }

    let branches_on_it = |x: &[Real]| f(x).map(|seen| if seen > 0.0 { seen } else { x[0] });
    assert_eq!(scalar::compile(branches_on_it).value(&[2.0, 1.0]).unwrap_err().kind(), ErrorKind::Trace);
    assert_eq!(value(&digits.read()), 0.0);
}

/// A model with a call for each of `len` data.
fn residuals(x: &[Real], len: usize) -> Result<Vec<Real>> {
    let shifted = |(x, t): &(Tensor, Tensor)| (x * t).sin().sort(0);
    let residual =
        |k| call_tensor_fn(shifted, (x, Real::new(k as f64 * 0.37 + 0.1))).map(|y| y[0] - y[1] * 0.5);
    (0..len).map(residual).collect()
}

fn stepped(x: &[Real], steps: usize) -> Result<Vec<Real>> {
    (0..steps).try_fold(x.to_vec(), |y, _| {
        let sorted = call_tensor_fn(|y| y.sort(0).sin(), &y)?;
        Ok(vec![y[0] + 0.01 * sorted[1], y[1] - 0.01 * sorted[0]])
    })
}

#[test]
fn independent_calls_become_one_scan() {
    check("scalar_calls", scalar::trace("residuals", |x| residuals(x, 16), &[1.0, 2.0]).unwrap());
    let twin = |x: &Tensor| {
        let times = arange(50, DType::F64).reshape([50, 1]) * 0.37 + 0.1;
        (times * x).sin().sort(1).matmul(&tensor([1.0, -0.5]))
    };
    assert_like(|x| residuals(x, 50), twin, &[&[1.0, 2.0], &[-0.3, 0.7]]);
}

#[test]
fn the_function_does_not_grow_with_the_number_of_calls() {
    let twin = |x: &Tensor| for_loop(300, x, |_, y| y + y.sort(0).sin().flip(0) * tensor([0.01, -0.01]));
    assert_like(|x| stepped(x, 300), twin, &[&[1.0, 2.0]]);
    for model in [residuals, stepped] {
        let lines =
            |len| scalar::trace("f", |x| model(x, len), &[1.0, 2.0]).unwrap().to_string().lines().count();
        assert_eq!(lines(5000), lines(500));
    }
}

#[test]
fn a_sparse_pattern_sees_through_calls() {
    let energy = |x: &[Real]| {
        let spread = |pair: &[Real]| call_tensor_fn(|x| x.sort(0).powi(2).prod(), pair).map(|y| y[0]);
        x.windows(2).map(spread).sum::<Result<Real>>()
    };
    let (mut fast, x) = (scalar::compile(energy), ramp(100));
    let matrix = fast.sparse_hessian(&x).unwrap();
    assert_eq!(matrix.values().len(), 298);
    assert_near(&matrix.values()[2..5], &[0.0, 2.0 * x[2] * x[2], 4.0 * x[1] * x[2]]);
}

/// The square root of a scalar, in plain Rust. It fails below 0.
fn foreign_root() -> Foreign {
    let root = Foreign::new("root", Tensor::clone, |x, y| {
        let x = x[0].as_slice::<f64>()?[0];
        y[0].as_mut_slice()?[0] = if x < 0.0 { return Err("it is negative".into()) } else { x.sqrt() };
        Ok(())
    });
    root.with_jvp(|_, y, dx| dx / (y * 2.0))
}

#[test]
fn a_foreign_function_has_its_derivatives_and_its_errors() {
    let root = foreign_root();
    let of = |x: Real| call_tensor_fn(root.as_fn(), x).map(|y| y[0]);
    let all = |x: &[Real]| x.iter().map(|&y| of(y * y + x[0].exp())).collect();
    let twin = |x: &Tensor| (x * x + x.slice(0).exp()).sqrt();
    for len in [2, 20] {
        assert_eq!(assert_like(all, twin, &[&ramp(len), &vec![-3.0; len]]), 1);
    }

    let mut guarded = scalar::compile(|x| if x[0] > 0.0 { of(x[0]) } else { Ok(x[0]) });
    assert_eq!([4.0, -4.0].map(|x| guarded.value(&[x]).unwrap()), [2.0, -4.0]);
    let mut bare = scalar::compile(|x| of(x[0]));
    bare.value(&[4.0]).unwrap();
    for error in [bare.value(&[-4.0]), scalar::gradient(|x| of(x[0]), &[-4.0], &mut [0.0])] {
        assert!(error.unwrap_err().to_string().contains("it is negative"));
    }
}

#[test]
fn a_foreign_effect_runs_once_for_each_call_in_order() {
    let seen = Arc::new(Mutex::new(Vec::<f64>::new()));
    let list = seen.clone();
    // It notes its argument, and gives how many it has seen.
    let count = Foreign::new("count", Tensor::clone, move |x, y| {
        let mut list = list.lock().unwrap();
        list.extend(x[0].as_slice::<f64>()?);
        y[0].as_mut_slice()?[0] = list.len() as f64;
        Ok(())
    });
    let count = count.effect();
    for steps in [3, 1000] {
        let f = |x: &[Real]| {
            let mut total = if x[0] > 0.0 { x[0] } else { -x[0] };
            for step in 0..steps {
                total += x[0] * call_tensor_fn(count.as_fn(), x[0].stop_gradient() + f64::from(step))?[0];
            }
            Ok(total)
        };
        let (mut fast, mut slope) = (scalar::compile(f), [0.0]);
        for x in [1.0, -1.0, 2.0] {
            let check_run = |slope: f64| {
                let noted: Vec<f64> = (0..steps).map(|step| x + f64::from(step)).collect();
                assert_eq!(std::mem::take(&mut *seen.lock().unwrap()), noted);
                assert_eq!(slope, f64::signum(x) + f64::from(steps * (steps + 1) / 2));
            };
            scalar::gradient(f, &[x], &mut slope).unwrap();
            check_run(slope[0]);
            fast.gradient(&[x], &mut slope).unwrap();
            check_run(slope[0]);
        }
        assert_eq!(fast.hessian(&[1.0], &mut slope).unwrap_err().kind(), ErrorKind::Derivative);
        assert!(seen.lock().unwrap().is_empty());
    }
}
