//! One model for `f64`, `Real` and `Tensor`, and tables of `Real`s.

use wengert::prelude::*;
use wengert::scalar::{self, Real, Table};
use wengert::{Elementwise, ErrorKind};

use super::{INF, NAN, assert_within};
use crate::common::{assert_close, assert_near};

/// Every function of the trait, at an `x` from 0 to 1 and a positive `y`.
fn every_function<T: Elementwise>(x: &T, y: &T) -> Vec<T> {
    macro_rules! each {
        ($($unary:ident)*; $($binary:ident)*; $($ternary:ident)*) => {
            vec![$(x.$unary(),)* $(x.$binary(y), y.$binary(0.75),)* $(y.$ternary(y + 1.0, x),)*]
        };
    }
    let mut all = each! {
        abs sign signum floor ceil trunc fract round_ties_even recip square sqrt rsqrt cbrt exp exp2 exp_m1 ln ln_1p log2
        log10 to_degrees to_radians sin cos tan asin acos atan sinh cosh tanh asinh atanh sigmoid log_sigmoid logit
        softplus log1mexp relu gelu erf erfc erfcx erfinv ndtr log_ndtr ndtri ln_gamma digamma i0e i1e j0 j1 sinc
        stop_gradient;
        powf log atan2 hypot copysign maximum minimum floor_div remainder logaddexp xlogy xlog1py betaln gammainc
        gammaincc log_gammainc log_gammaincc;
        clamp mul_add betainc betaincc log_betainc log_betaincc
    };
    let mut mixed = (1.0 + y).acosh() * x.polygamma(2) - 2.0 / x.powi(3) + &-x * (x - y) / 4.0;
    mixed += (x.less(y) & !y.equal(2.0) | x.greater_equal(0.9)).select(x * y, x.constant(7.0));
    all.push(mixed);
    all
}

#[test]
fn all_three_types_agree_in_values_and_derivatives() {
    let of_tensor = |x: &Tensor| stack(every_function(&x.slice(0), &x.slice(1)), 0);
    let of_reals = |x: &[Real]| every_function(&x[0], &x[1]);
    let mut compiled = scalar::compile(of_reals);
    for x in [[0.3, 2.6], [0.8, 0.45]] {
        let plain = every_function(&x[0], &x[1]);
        assert_within(&of_tensor(&tensor(x)), &plain, 1e-14);
        assert_within(&of_tensor(&tensor(x).cast(DType::F32)), &plain, 2e-5);

        let (want, mut found) = (jacobian(of_tensor)(&tensor(x)), vec![0.0; plain.len()]);
        let mut matrix = vec![0.0; 2 * plain.len()];
        scalar::jacobian(of_reals, &x, &mut found, &mut matrix).unwrap();
        assert_near(&found, &plain);
        assert_close(&want, &matrix);
        compiled.jacobian(&x, &mut found, &mut matrix).unwrap();
        assert_near(&found, &plain);
        assert_close(&want, &matrix);
    }
    assert_eq!((compiled.compilations(), compiled.eager_calls()), (1, 0));
}

#[test]
fn tensors_have_the_tests_of_f64() {
    let x = [-INF, -2.5, -0.0, 0.0, 1e-320, INF];
    let holds = |mask: Tensor| mask.to_vec::<bool>().unwrap();
    assert_eq!(holds(tensor(x).is_sign_negative()), x.map(f64::is_sign_negative));
    assert_eq!(holds(tensor(x).is_sign_positive()), x.map(f64::is_sign_positive));
    assert_eq!(holds(tensor(x).is_infinite()), x.map(f64::is_infinite));
    assert_within(&tensor([-0.0, 3.0, NAN]).signum(), &[-1.0, 1.0, NAN], 0.0);
}

#[test]
fn one_compilation_serves_every_interval_of_a_table() {
    let knots: Vec<f64> = (0..11).map(|k| f64::from(k * k)).collect();
    let table = Table::with_knots(&knots, (0..11).map(f64::from)).unwrap();
    let f = |x: &[Real]| [table.interp(x[0]), table.get(x[0])];
    let mut compiled = scalar::compile(f);
    let cases = [
        (-INF, [0.0, 0.0], 0.0),
        (0.0, [0.0, 0.0], 1.0),
        (4.0, [2.0, 2.0], 0.2),
        (6.5, [2.5, 2.0], 0.2),
        (90.5, [9.5, 9.0], 1.0 / 19.0),
        (100.0, [10.0, 10.0], 1.0 / 19.0),
        (INF, [10.0, 10.0], 0.0),
    ];
    let (mut found, mut slopes) = ([0.0; 2], [0.0; 2]);
    for (x, want, slope) in cases {
        scalar::jacobian(f, &[x], &mut found, &mut slopes).unwrap();
        assert_near(&[found, slopes].concat(), &[want, [slope, 0.0]].concat());
        compiled.jacobian(&[x], &mut found, &mut slopes).unwrap();
        assert_near(&[found, slopes].concat(), &[want, [slope, 0.0]].concat());
    }
    compiled.jacobian(&[NAN], &mut found, &mut slopes).unwrap();
    assert!(found.iter().all(|y| y.is_nan()) && table.get(NAN).value().is_nan());
    assert_eq!((compiled.compilations(), compiled.eager_calls()), (1, 0));
}

#[test]
fn derivatives_reach_the_knots_and_values_of_a_table() {
    // Enough look-ups to be compiled as a loop.
    let f = |x: &[Real]| -> wengert::Result<Real> {
        let (curve, rates) = (Table::with_knots(&x[1..4], &x[4..7])?, Table::new(&x[4..7])?);
        Ok((0..20).map(|k| x[0] * f64::from(k)).map(|t| curve.interp(t).square() * rates.get(t)).sum())
    };
    let mut compiled = scalar::compile(f);
    for step in [0.07, 0.23, -0.3] {
        let x = [step, 0.1, 0.9, 3.0, 2.0, -1.0, 4.0];
        let (mut eager, mut fast) = ([0.0; 7], [0.0; 7]);
        let total = scalar::gradient(f, &x, &mut eager).unwrap();
        assert_near(&[compiled.gradient(&x, &mut fast).unwrap()], &[total]);
        assert_near(&fast, &eager);
        let traced = scalar::trace("f", f, &x).unwrap();
        wengert::check_grad(traced.as_fn(), tensor(x)).unwrap();
    }
    assert_eq!((compiled.compilations(), compiled.eager_calls()), (1, 0));
}

#[test]
fn a_table_needs_a_value_at_each_of_its_increasing_knots() {
    assert_eq!(Table::new([1.0]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Table::with_knots([0.0, 1.0], [1.0; 3]).unwrap_err().kind(), ErrorKind::Shape);
    for knots in [[0.0, 1.0, 1.0], [0.0, NAN, 2.0]] {
        assert_eq!(Table::with_knots(knots, [1.0; 3]).unwrap_err().kind(), ErrorKind::Attribute);
    }
}
