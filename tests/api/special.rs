//! The special functions, and the trait and tables that scalar code shares them through.

mod bounds;
mod generic;
mod incomplete;

use std::f64::consts::PI;

use wengert::prelude::*;
use wengert::{ErrorKind, special};

use crate::common::{assert_close, both_ways, failure, slopes, value, values};

type Function = fn(&[Tensor]) -> Tensor;
type Method = fn(&Tensor) -> Tensor;

macro_rules! functions {
    ($($unary:ident)*; $($gamma:ident)*; $($beta:ident)*) => {
        /// Each function that is not exact, with its number of operands.
        const FUNCTIONS: &[(&str, usize, Function)] = &[
            $((stringify!($unary), 1, |x| x[0].$unary()),)*
            ("polygamma1", 1, |x| x[0].polygamma(1)),
            ("polygamma2", 1, |x| x[0].polygamma(2)),
            ("polygamma7", 1, |x| x[0].polygamma(7)),
            ("betaln", 2, |x| x[0].betaln(&x[1])),
            $((stringify!($gamma), 2, |x| special::$gamma(&x[0], &x[1])),)*
            $((stringify!($beta), 3, |x| special::$beta(&x[0], &x[1], &x[2])),)*
        ];
    };
}

functions! {
    cbrt exp2 log2 log10 asinh acosh atanh logit log_sigmoid log1mexp sinc erfcx erfinv ndtr log_ndtr ndtri i0e i1e j0 j1
    digamma;
    gammainc gammaincc log_gammainc log_gammaincc;
    betainc betaincc log_betainc log_betaincc
}

/// The derivative of an elementwise function in each of the operands `by`, in turn.
fn partial(f: Function, by: &[usize], x: &[Tensor]) -> Tensor {
    let Some((&k, rest)) = by.split_last() else { return f(x) };
    grad(|moved: &Tensor| {
        partial(f, rest, &[&x[..k], std::slice::from_ref(moved), &x[k + 1..]].concat()).sum()
    })(&x[k])
}

/// Asserts that the elements agree to this relative error, or are the same infinity, or are both NaN.
#[track_caller]
fn assert_within(got: &Tensor, want: &[f64], tolerance: f64) {
    let got = values(got);
    let agree = |(&got, &want): (&f64, &f64)| {
        got == want
            || got.is_nan() && want.is_nan()
            || want.is_finite() && (got - want).abs() <= tolerance * want.abs()
    };
    assert!(got.len() == want.len() && got.iter().zip(want).all(agree), "got {got:?}, but wanted {want:?}");
}

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

#[test]
fn the_ends_of_each_domain_are_scipys() {
    let x = tensor([-INF, -1.0, 0.0, 1.0, INF]);
    // The values at −∞, 0 and ∞, and whether −1 and 1 give finite ones.
    let ends: [(Method, [f64; 3], [bool; 2]); 19] = [
        (Tensor::cbrt, [-INF, 0.0, INF], [true, true]),
        (Tensor::exp2, [0.0, 1.0, INF], [true, true]),
        (Tensor::log2, [NAN, -INF, INF], [false, true]),
        (Tensor::log10, [NAN, -INF, INF], [false, true]),
        (Tensor::asinh, [-INF, 0.0, INF], [true, true]),
        (Tensor::acosh, [NAN, NAN, INF], [false, true]),
        (Tensor::atanh, [NAN, 0.0, NAN], [false, false]),
        (Tensor::logit, [NAN, -INF, NAN], [false, false]),
        (Tensor::log1mexp, [NAN, -INF, 0.0], [false, true]),
        (Tensor::sinc, [NAN, 1.0, NAN], [true, true]),
        (Tensor::erfcx, [INF, 1.0, 0.0], [true, true]),
        (Tensor::erfinv, [NAN, 0.0, NAN], [false, false]),
        (Tensor::ndtr, [0.0, 0.5, 1.0], [true, true]),
        (Tensor::ndtri, [NAN, -INF, NAN], [false, false]),
        (Tensor::i0e, [0.0, 1.0, 0.0], [true, true]),
        (Tensor::i1e, [0.0, 0.0, 0.0], [true, true]),
        (Tensor::j0, [NAN, 1.0, NAN], [true, true]),
        (Tensor::j1, [NAN, 0.0, NAN], [true, true]),
        (|x| x.polygamma(3), [INF, INF, 0.0], [false, true]),
    ];
    for (f, want, is_finite) in ends {
        for dtype in [DType::F32, DType::F64] {
            let y = f(&x.cast(dtype));
            assert_within(&y.take(tensor([0, 2, 4]), 0), &want, 0.0);
            assert_eq!(y.take(tensor([1, 3]), 0).is_finite().to_vec::<bool>().unwrap(), is_finite, "{y}");
        }
    }
    let (a, b) = (tensor([0.0, -0.5, INF, 2.0, 1e308]), tensor([2.0, 2.0, 2.0, 1e-320, 1e308]));
    assert_within(&a.betaln(b), &[INF, NAN, -INF, -1e-320_f64.ln(), -4_f64.ln() * 1e308], 1e-15);
}

#[test]
fn a_nan_in_any_operand_gives_nan_and_other_dtypes_are_refused() {
    for &(name, count, f) in FUNCTIONS {
        for (k, others) in (0..count).flat_map(|k| [0.0, 0.5, 1.0, INF].map(|others| (k, others))) {
            let x: Vec<Tensor> = (0..count).map(|own| tensor(if own == k { NAN } else { others })).collect();
            assert!(value(&f(&x)).is_nan(), "{name} of {x:?}");
        }
        assert_eq!(failure(&f(&vec![tensor([1, 2]); count])), ErrorKind::DType, "{name}");
        assert!(f(&vec![zeros([2, 0], DType::F32); count]).to_vec::<f32>().unwrap().is_empty());
    }
    assert_eq!(failure(&tensor(1.0).polygamma(171)), ErrorKind::Attribute);
}

#[test]
fn exact_results_are_exact() {
    let whole = |range: std::ops::Range<i32>| range.map(f64::from).collect::<Vec<_>>();
    for (dtype, binades, decades) in [(DType::F32, -149..128, -37..39), (DType::F64, -1074..1024, -307..309)]
    {
        let powers = tensor(whole(binades.clone())).cast(dtype).exp2();
        assert_eq!(values(&powers), whole(binades.clone()).into_iter().map(f64::exp2).collect::<Vec<_>>());
        assert_eq!(values(&powers.log2()), whole(binades));
        let powers: Vec<f64> = decades.clone().map(|k| format!("1e{k}").parse().unwrap()).collect();
        assert_eq!(values(&tensor(powers).cast(dtype).log10()), whole(decades));
        assert_eq!(values(&tensor(whole(-255..256)).cast(dtype).powi(3).cbrt()), whole(-255..256));
    }
    assert_within(&tensor([5e-324, 1e-310]).logit(), &[5e-324_f64.ln(), 1e-310_f64.ln()], 1e-15);
}

#[test]
fn higher_derivatives_pass_through_removable_singularities() {
    let cases: [(Method, usize, f64); 5] = [
        (Tensor::sinc, 4, PI.powi(4) / 5.0),
        (Tensor::j0, 4, 0.375),
        (Tensor::j1, 3, -0.375),
        (Tensor::atanh, 3, 2.0),
        (Tensor::asinh, 3, -1.0),
    ];
    for (f, order, want) in cases {
        for x in [0.0, 1e-9] {
            slopes(&f, order, &mut |slope| assert_close(&slope(&tensor(x)), &[want]));
        }
    }
}

/// Far out, each is a power of x to the last bit, while its textbook slope has cancelled altogether.
#[test]
fn higher_derivatives_keep_their_digits_in_the_tails() {
    let x: f64 = 1e20;
    let cases: [(Method, f64); 5] = [
        (Tensor::erfcx, -6.0 / PI.sqrt() / x.powi(4)),
        (|x| (-x).log_ndtr(), -2.0 / x.powi(3)),
        (Tensor::i0e, -1.875 / (2.0 * PI).sqrt() / x.powf(3.5)),
        (Tensor::i1e, -1.875 / (2.0 * PI).sqrt() / x.powf(3.5)),
        (|x| x.betaln(2.5), -5.0 / x.powi(3)),
    ];
    for (f, want) in cases {
        slopes(&f, 3, &mut |slope| assert_within(&slope(&tensor(x)), &[want], 1e-13));
    }
}

#[test]
fn an_entropy_has_a_gradient_at_empty_cells() {
    let counts = tensor([0.0, 0.0, 3.0]);
    let likelihood = |p: &Tensor| (counts.xlogy(p) + counts.xlog1py(p - 1.0)).sum();
    both_ways(grad(likelihood), &tensor([0.0, 0.5, 0.5]), &[0.0, 0.0, 12.0]);
    both_ways(|p| hessian(likelihood)(p).sum_over(0), &tensor([0.0, 0.5, 0.5]), &[0.0, 0.0, -24.0]);
}

#[test]
fn a_side_that_is_not_picked_adds_nothing() {
    for &(name, count, f) in FUNCTIONS {
        let guarded = |x: &Tensor| x.less(0.0).select(x, f(&vec![x.sqrt(); count])).sum();
        slopes(&guarded, 1, &mut |slope| assert_eq!(value(&slope(&tensor(-2.0))), 1.0, "{name}"));
    }
}
