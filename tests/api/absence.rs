//! What no path reaches adds nothing to a derivative.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wengert::prelude::*;
use wengert::{
    Conv, ErrorKind, Function, Result, Triangle, custom_jvp, custom_vjp, implicit_root, implicit_root_with,
    jacobian_forward, jacobian_reverse,
};

use crate::common::{assert_close, both_ways, failure, slopes, value, values};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

type Map<'a> = &'a (dyn Fn(&Tensor) -> Tensor + Sync);

/// The Jacobian of `f` at `x` by both modes: eagerly, compiled, through a compiled call, and for each of two lanes.
fn jacobians(f: Map, x: &Tensor) -> Vec<(String, Vec<f64>)> {
    let (fast, mut found) = (jit(f), Vec::new());
    let called = |x: &Tensor| fast.call(x).unwrap();
    let modes: [(&str, Map); 4] = [
        ("forward", &jacobian_forward(f)),
        ("reverse", &jacobian_reverse(f)),
        ("forward of jit", &jacobian_forward(called)),
        ("reverse of jit", &jacobian_reverse(called)),
    ];
    for (mode, slope) in modes {
        found.push((mode.to_owned(), values(&slope(x))));
    }
    for (mode, slope) in &modes[..2] {
        found.push((format!("jit of {mode}"), values(&jit(slope).call(x).unwrap())));
        found.push((format!("vmap of {mode}"), values(&vmap(slope)(&stack([x, x], 0)).slice(1))));
    }
    if f(x).rank().unwrap() == 0 {
        found.push(("grad".to_owned(), values(&grad(f)(x))));
        found.push(("grad of jit".to_owned(), values(&grad(called)(x))));
    }
    found
}

#[track_caller]
fn assert_jacobian(f: impl Fn(&Tensor) -> Tensor + Sync, x: Tensor, want: &[f64]) {
    // An absent element must come out as +0, and not as its mark.
    let agree = |(got, want): (&f64, &f64)| {
        got.to_bits() == want.to_bits() || *want != 0.0 && (got / want - 1.0).abs() < 1e-6
    };
    for (mode, got) in jacobians(&f, &x) {
        assert!(
            got.len() == want.len() && got.iter().zip(want).all(agree),
            "{mode}: got {got:?}, but wanted {want:?}"
        );
    }
}

#[test]
fn a_computed_zero_is_never_taken_for_an_absent_one() {
    let cases: [(Map, f64); 5] = [
        (&|x| (x.sqrt().square() + 1.0).relu(), 1.0),
        (&|x| (-x.sqrt().square()).maximum(-1.0), -1.0),
        (&|x| x.sqrt().cos() + (x.sqrt() - 5.0).relu(), -0.5),
        (&|x| x.broadcast_to(3).sqrt().cos().slice(1), -0.5),
        (&|x| (x.sqrt().cast(DType::F32).cast(DType::F64).square() + 1.0).relu(), 1.0),
    ];
    for (k, (f, right)) in cases.into_iter().enumerate() {
        for (mode, got) in jacobians(f, &tensor(0.0)) {
            assert!(got[0].is_nan() || got[0] == right, "case {k}, {mode}: {got:?}");
        }
    }
}

#[test]
fn a_zero_that_underflowed_is_present() {
    let product = |x: &Tensor| ((x.sqrt() * -1e-300) * 1e-300 + 1.0).relu();
    let narrowed = |x: &Tensor| (x.cast(DType::F32).sqrt().cast(DType::F64) * -1e-300 + 1.0).relu();
    let weights = full([16, 16], -1e-300);
    let multiplied =
        |x: &Tensor| (x.sqrt().broadcast_to([16, 16]).matmul(&weights) * 1e-300 + 1.0).relu().sum();
    for f in [&product as Map, &narrowed, &multiplied] {
        both_ways(|x| grad(f)(x).is_finite(), &tensor(0.0), &[0.0]);
    }
}

#[test]
fn what_a_read_leaves_out_is_absent() {
    let (x, first) = (tensor([0.25, 0.0, -1.0]), tensor([0_i64]));
    assert_jacobian(|x| x.sqrt().slice(0), x.clone(), &[1.0, 0.0, 0.0]);
    assert_jacobian(|x| -x.sqrt().take(&first, 0).sum(), x.clone(), &[-1.0, 0.0, 0.0]);
    assert_jacobian(|x| x.sqrt().dynamic_slice(tensor(0_i64), 1, 0).sum(), x.clone(), &[1.0, 0.0, 0.0]);
    assert_jacobian(|x| x.sqrt().cumsum(0).slice(0), x.clone(), &[1.0, 0.0, 0.0]);
    assert_jacobian(|x| x.sqrt().cumprod(0).slice(0), x.clone(), &[1.0, 0.0, 0.0]);
    assert_jacobian(
        |x| x.sqrt().dynamic_update(tensor(1_i64), &tensor([1.0, 1.0]), 0).sum(),
        x,
        &[1.0, 0.0, 0.0],
    );
    // A long axis is added to in place.
    let mut want = vec![0.0; 5000];
    want[7] = 1.0;
    both_ways(grad(|x: &Tensor| x.sqrt().slice(7)), &(tensor(want.clone()) * 0.25), &want);
}

#[test]
fn a_constant_beside_a_tangent_is_absent() {
    let joined = |x: &Tensor| concat([x.clone(), tensor([0.0])], 0).sqrt();
    assert_jacobian(joined, tensor([0.25]), &[1.0, 0.0]);
    assert_jacobian(|x| x.cholesky().sqrt().sum(), tensor([[1.0, 0.0], [1.0, 2.0]]), &[0.25, 0.0, 0.0, 0.25]);
}

#[test]
fn the_other_seeds_of_a_jacobian_are_absent() -> Result<()> {
    let x = tensor([0.0, 4.0]);
    assert_jacobian(Tensor::sqrt, x.clone(), &[INF, 0.0, 0.0, 0.25]);
    assert_jacobian(|x| grad(|x: &Tensor| x.powf(1.5).sum())(x), x.clone(), &[INF, 0.0, 0.0, 0.375]);
    assert_jacobian(
        |x| tensor([[1.0, INF], [2.0, 3.0]]).matmul(x),
        tensor([1.0, 1.0]),
        &[1.0, INF, 2.0, 3.0],
    );
    assert_eq!(wengert::sparse::jacobian(Tensor::sqrt, &x)?.evaluate(&[0.0, 4.0])?.values(), [INF, 0.25]);
    Ok(())
}

#[test]
fn a_guard_changes_no_quotient() {
    let entropy = |p: &Tensor| p.greater(0.0).select(p * p.ln(), 0.0).sum();
    both_ways(grad(entropy), &tensor([1e-310, 0.0]), &[1e-310_f64.ln() + 1.0, 0.0]);
    both_ways(grad(|x: &Tensor| (x / 1e-310).sum() * 1e-10), &tensor([1e-300; 2]), &[1e300; 2]);
}

#[test]
fn a_row_of_nans_that_is_not_picked_spoils_no_product() {
    // The sizes reach the generated loops, the vector kernels, single tiles, many tiles and the deep kernel.
    for (rows, width, outputs) in [(2, 3, 2), (40, 30, 1), (40, 30, 20), (300, 70, 290), (9000, 9, 9)] {
        for dtype in [DType::F32, DType::F64] {
            let noise = |seed, shape: [usize; 2]| random::normal(&random::key(seed), shape, dtype);
            let is_kept = arange(rows, DType::I64).remainder(3).not_equal(1).expand_dims(1);
            let clean = noise(0, [rows, width]);
            let (dirty, w) = (is_kept.select(&clean, NAN), noise(1, [width, outputs]));
            let loss = |x: &Tensor, w: &Tensor| is_kept.select(x.matmul(&w.sin()).tanh(), 0.0).mean();
            let slope = |x: &Tensor| grad(|w| loss(x, w))(&w);
            let curvature = |x: &Tensor| hvp(|w| loss(x, w), &w, &w);
            for f in [&slope as Map, &curvature] {
                for got in [f(&dirty), jit(f).call(&dirty).unwrap()] {
                    assert!(value(&(got - f(&clean)).abs().max()) < 1e-4, "{rows} × {width} × {outputs}");
                }
            }
        }
    }
}

#[test]
fn a_product_is_absent_where_all_its_terms_are() {
    let is_kept = arange(20, DType::I64).less(10).expand_dims(1);
    let (x, w) = (is_kept.select(full([20, 20], 0.25), -1.0), ones([20, 20], DType::F64));
    let want = values(&is_kept.select(full([20, 20], 20.0), 0.0));
    both_ways(grad(|x: &Tensor| is_kept.select(x.sqrt().matmul(&w), 0.0).sum()), &x, &want);
    both_ways(grad(|x: &Tensor| is_kept.t().select(w.matmul(&x.sqrt().t()), 0.0).sum()), &x, &want);
}

#[test]
fn a_nan_that_is_picked_still_shows() {
    let x = arange(400, DType::F64).reshape([20, 20]).equal(0.0).select(NAN, ones([20, 20], DType::F64));
    let slope = |w: &Tensor| grad(|w| (x.matmul(w) + 1.0).relu().sum())(w).is_nan().cast(DType::F64).sum();
    both_ways(slope, &ones([20, 20], DType::F64), &[20.0]);
}

#[test]
fn convolutions_sums_and_attention_leave_out_what_is_not_picked() {
    let (is_kept, rows) = (tensor([true, false]), tensor([[1.0, 2.0], [NAN, INF]]));
    assert_jacobian(
        |w| is_kept.select(einsum("ij,j->i", [&rows, w]), 0.0).sum(),
        tensor([1.0, 1.0]),
        &[1.0, 2.0],
    );
    let image = tensor([[[[0.25, 0.25, -1.0]]]]);
    let first = |image: &Tensor, w: &Tensor| image.sqrt().conv2d(w, Conv::default()).flatten().slice(0);
    assert_jacobian(|w| first(&image, w), tensor([[[[1.0, 1.0]]]]), &[0.5, 0.5]);
    assert_jacobian(|x| first(x, &tensor([[[[2.0, 3.0]]]])), image.clone(), &[2.0, 3.0, 0.0]);
    let attend = |v: &Tensor| {
        let scores = is_kept.expand_dims(1).select(v.broadcast_to([2, 2]) * 0.0, -INF);
        is_kept.select(scores.softmax(1).matmul(v), 0.0).sum()
    };
    assert_jacobian(attend, tensor([1.0, 2.0]), &[0.5, 0.5]);
}

#[test]
fn a_failed_matrix_that_is_not_picked_adds_nothing() {
    let b = tensor([[1.0]]);
    let cases: [(Map, f64); 6] = [
        (&Tensor::cholesky, 0.25),
        (&Tensor::inv, -0.0625),
        (&|a| a.solve(&b), -0.0625),
        (&|a| a.solve_triangular(&b, Triangle::Lower), -0.0625),
        (&|a| a.slogdet().1, 0.25),
        (&|a| grad(|a: &Tensor| a.slogdet().1.sum())(a), -0.0625),
    ];
    for (f, slope) in cases {
        let with_fallback = |a: &Tensor| {
            let first = f(a).flatten();
            first.is_finite().select(first, a.flatten()).sum()
        };
        assert_jacobian(with_fallback, tensor([[[4.0]], [[0.0]]]), &[slope, 1.0]);
    }
}

#[test]
fn branches_and_loops_carry_absence() {
    let (x, want) = (tensor([0.25, -1.0]), [1.0, 0.0]);
    let yes = |x: &Tensor| x.slice(0).greater(0.0);
    assert_jacobian(
        |x| {
            let r = x.sqrt();
            cond(&yes(x), || r.slice(0), || r.sum())
        },
        x.clone(),
        &want,
    );
    assert_jacobian(
        |x| {
            let r = x.slice(1).sqrt();
            cond(&yes(x), || x.slice(0), || r.clone())
        },
        x.clone(),
        &want,
    );
    assert_jacobian(|x| checkpoint(|r: &Tensor| r.slice(0))(&x.sqrt()), x.clone(), &want);
    assert_jacobian(
        |x| {
            let r = x.sqrt();
            for_loop(1, tensor(0.0), |i, sum| sum + r.take(i, 0))
        },
        x.clone(),
        &want,
    );
    assert_jacobian(|x| for_loop(3, x.sqrt(), |_, r| r * 1.0).slice(0), x.clone(), &want);
    let never_runs = |x: &Tensor| {
        let r = x.sqrt();
        while_loop(x.slice(0), |y| y.less(0.0), |y| y + r.sum())
    };
    assert_jacobian(never_runs, x, &want);
}

#[test]
fn a_rejected_step_adds_nothing_to_any_order() {
    // The second step is too long, and its square root is NaN.
    let integrate = |rate: &Tensor| {
        let step = |y: &Tensor, h: &Tensor| {
            let trial = (y.square() - h * rate).sqrt();
            (trial.is_nan().select(y, trial), ())
        };
        scan(tensor(2.0), tensor([1.0, 100.0, 2.0]), step).0
    };
    for (order, want) in [1.0, -1.5, -2.25].into_iter().enumerate() {
        slopes(&integrate, order, &mut |slope| both_ways(slope, &tensor(1.0), &[want]));
    }
}

#[test]
fn a_root_that_is_not_picked_adds_nothing() {
    let root = |a: &Tensor| implicit_root(a.sqrt(), |x| x * x - a);
    let by_solver = |a: &Tensor| {
        implicit_root_with(
            a.sqrt(),
            |x| x * x - a,
            |product, b| for_loop(1, b, |_, b| b / product(&b.ones_like())),
        )
    };
    for root in [&root as Map, &by_solver] {
        let guarded = |a: &Tensor| a.greater(0.0).select(root(a), a);
        assert_jacobian(guarded, tensor(-1.0), &[1.0]);
        assert_jacobian(|a| vmap(guarded)(a).sum(), tensor([4.0, -1.0]), &[0.25, 1.0]);
    }
}

#[test]
fn a_linear_rule_knows_each_absent_element() {
    let reverse = custom_vjp(Tensor::sqrt, |_, y, g| g * 0.5 / y);
    let forward = custom_jvp(Tensor::sqrt, |_, y, t| t * 0.5 / y);
    for root in [&reverse as Map, &forward] {
        assert_jacobian(|x| x.greater(0.0).select(root(x), x).sum(), tensor([4.0, -1.0]), &[0.25, 1.0]);
    }
}

#[test]
fn any_other_rule_is_absent_if_all_that_it_is_given_is() {
    let clipped = custom_vjp(Tensor::sqrt, |_, y, g| (g * 0.5 / y).clamp(-1.0, 1.0));
    let guarded = |x: &Tensor| x.greater(0.0).select(clipped(x), x);
    both_ways(grad(guarded), &tensor(-1.0), &[1.0]);
    both_ways(grad(|x| vmap(guarded)(x).sum()), &tensor([4.0, -1.0]), &[0.25, 1.0]);
    both_ways(vmap(grad(guarded)), &tensor([4.0, -1.0]), &[0.25, 1.0]);
}

#[test]
fn an_eager_rule_runs_once_on_data_whatever_follows() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let normalised = custom_vjp(Tensor::clone, move |_, _, g: &Tensor| {
        counter.fetch_add(1, Ordering::Relaxed);
        assert_eq!(values(g).into_iter().map(f64::to_bits).collect::<Vec<_>>(), [5f64.to_bits(), 0]);
        g / value(&g.sum()) + 1.0
    });
    assert_close(&grad(|x| (normalised(x).relu() * 5.0).sum())(&tensor([1.0, -1.0])), &[2.0, 1.0]);
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

fn halving_slope(x: &Tensor) -> Tensor {
    custom_vjp(Tensor::clone, |_, _, g| g * 0.5)(x)
}

fn self_adjoint(x: &Tensor) -> Tensor {
    custom_vjp(|x: &Tensor| x.flip(0) * 3.0, |_, _, g| self_adjoint(g))(x)
}

#[test]
fn a_rule_gets_the_value_of_a_custom_function_that_it_calls() {
    let square = custom_vjp(Tensor::square, |x, _, g| halving_slope(g) * x * 2.0);
    assert_jacobian(|x| square(x).relu().sum(), tensor([1.0, 2.0]), &[2.0, 4.0]);
    assert_jacobian(|x| self_adjoint(x).relu().sum(), tensor([1.0, -2.0]), &[3.0, 0.0]);
}

#[test]
fn a_rule_that_reads_has_no_derivative_of_its_own() {
    let sine = custom_vjp(|x: &Tensor| tensor(value(x).sin()), |x, _, g| g * value(x).cos());
    let x = tensor(1.0);
    assert_close(&grad(&sine)(&x), &[1f64.cos()]);
    assert_eq!(failure(&grad(grad(&sine))(&x)), ErrorKind::Derivative);
    assert_eq!(failure(&jvp(grad(&sine), &x, &x).1), ErrorKind::Derivative);
    assert_eq!(failure(&grad(|x| jvp(&sine, x, tensor(1.0)).1)(&x)), ErrorKind::Derivative);
    // These need not see through it.
    assert_close(&grad(|k| grad(|x| sine(x) * k)(&x))(&tensor(2.0)), &[1f64.cos()]);
    assert_close(&grad(|x| grad(&sine)(x).stop_gradient() * x)(&x), &[1f64.cos()]);
    assert_close(&grad(|x| x * value(x))(&tensor(3.0)), &[3.0]);
}

#[test]
fn a_solver_that_misses_gives_nans() {
    let (a, b) = (tensor([[3.0, 1.0], [0.0, 2.0]]), tensor([1.0, 2.0]));
    let untransposed = |b: &Tensor| implicit_root_with(a.solve(b), |x| a.matmul(x) - b, |_, r| a.solve(r));
    let idle = |b: &Tensor| implicit_root_with(a.solve(b), |x| a.matmul(x) - b, |_, r| r.clone());
    both_ways(jacobian_forward(untransposed), &b, &values(&a.inv()));
    both_ways(|b| grad(|b| untransposed(b).sum())(b).is_nan(), &b, &[1.0; 2]);
    both_ways(|b| jvp(idle, b, b).1.is_nan(), &b, &[1.0; 2]);
}

#[test]
fn a_stored_masked_product_keeps_its_meaning() -> Result<()> {
    let f = Function::<(Tensor, Tensor), Tensor>::from_bytes(STORED.as_bytes())?;
    let masked = |x: &Tensor| f.call(&(tensor(0.0), x.sqrt().ln())).unwrap();
    for order in 0..3 {
        slopes(&masked, order, &mut |slope| both_ways(slope, &tensor(0.0), &[0.0]));
    }
    // A zero factor still has its own slope.
    slopes(&|x| f.call(&(x.clone(), x * 3.0)).unwrap(), 2, &mut |slope| {
        both_ways(slope, &tensor(0.0), &[6.0])
    });
    Ok(())
}

const STORED: &str =
    "wir 1\n\nfn masked(%x: f64, %y: f64) -> f64 {\n  %0 = mul_masked %x, %y : f64\n  return %0\n}\n";

#[test]
fn a_read_through_views_in_a_loop_touches_only_what_it_reads() -> Result<()> {
    let reads: [fn(&Tensor, &Tensor) -> Tensor; 7] = [
        |x, i| x.flatten().take(i, 0),
        |x, i| x.t().flatten().take(i, 0),
        |x, i| x.slice(1).flip(0).take(i, 0),
        |x, i| x.expand_dims(0).broadcast_to([3, 2, 100]).flatten().take(i * 7, 0),
        // The first read of each of these makes a copy, in the function as in its gradient.
        |x, i| x.take(i.remainder(2), 0).dynamic_slice(i, 2, 0).sum(),
        |x, i| x.take(tensor([[99, -3], [0, 99]]), 1).flatten().take(i.remainder(8), 0),
        |x, i| x.dynamic_slice(-i - 40, 40, 1).t().take(i - 30, 0).sum(),
    ];
    let x = arange(200, DType::F64).reshape([2, 100]);
    for (k, read) in reads.into_iter().enumerate() {
        let looped = grad(|x: &Tensor| for_loop(60, tensor(0.0), |i, sum| sum + read(x, i).sin()));
        let unrolled = grad(|x: &Tensor| (0..60_i64).map(|i| read(x, &tensor(i)).sin()).sum::<Tensor>());
        both_ways(&looped, &x, &values(&unrolled(&x)));
        let text = trace("slope", &looped, &x)?.to_string();
        let is_dense =
            |line: &&str| (line.contains("= add") || line.contains("= pad")) && line.contains("f64[");
        assert_eq!(text.lines().find(is_dense), None, "{text}");
        // A loop of the plan within a `do` is work for each element in each step.
        let plan = trace("slope", &looped, &x)?.emit(wengert::Stage::Fused, wengert::Target::X86_64V3)?;
        let is_long = |line: &&str| line.strip_prefix("    for ").is_some_and(|len| len.len() > 2);
        assert!(plan.lines().filter(is_long).count() <= usize::from(k >= 4), "{plan}");
    }
    Ok(())
}
