//! Scalar code at singular points: what no path reaches, and branches that spoil a derivative.

use wengert::ErrorKind;
use wengert::scalar::{self, Real};

use super::{compiled, eagerly};
use crate::common::assert_near;

#[test]
fn items_that_a_packed_loop_skips_add_nothing() {
    let repulsion = |x: &[Real]| {
        let distances = x.iter().flat_map(|a| x.iter().map(move |b| (a - b).powi(2).sqrt()));
        distances.filter(|&r| r > 0.0).map(Real::recip).sum::<Real>()
    };
    for len in [3, 4, 9] {
        let x: Vec<f64> = (0..len).map(|k| k as f64).collect();
        let (mut fast, mut matrix) = (scalar::compile(repulsion), vec![0.0; len * len]);
        assert_near(&compiled(&mut fast, &x).unwrap(), &eagerly(repulsion, &x).unwrap());
        fast.hessian(&x, &mut matrix).unwrap();
        assert_near(&matrix[1..len], &x[1..].iter().map(|r| -4.0 / r.powi(3)).collect::<Vec<_>>());
    }
}

#[test]
fn a_computed_zero_times_infinity_is_nan() {
    let smooth: [fn(&[Real]) -> Real; 4] = [
        |x| x[0].sqrt().cos(),
        |x| x[0].powi(3).cbrt(),
        |x| (x[0].sqrt().powi(2) + 1.0).max(0.0),
        |x| (x[0] * x[0]).powf(0.25).powi(2),
    ];
    for (k, f) in smooth.into_iter().enumerate() {
        let (mut fast, mut slopes) = (scalar::compile(f), [0.0; 3]);
        fast.jacobian(&[0.0], &mut [0.0], &mut slopes[..1]).unwrap();
        scalar::jacobian(|x| [f(x); 2], &[0.0], &mut [0.0; 2], &mut slopes[1..]).unwrap();
        let gradients = [eagerly(f, &[0.0]).unwrap()[1], compiled(&mut fast, &[0.0]).unwrap()[1]];
        assert!(
            slopes.iter().chain(&gradients).all(|slope| slope.is_nan()),
            "{k}: {slopes:?}, {gradients:?}"
        );
    }
}

#[test]
fn an_infinite_curvature_stays_in_its_own_entry() {
    let mut matrix = [0.0; 4];
    scalar::compile(|x| x[0].powf(1.5) + x[1].powf(1.5)).hessian(&[0.0, 4.0], &mut matrix).unwrap();
    assert_eq!(matrix, [f64::INFINITY, 0.0, 0.0, 0.375]);
}

#[test]
fn a_constant_zero_is_a_computed_zero_in_every_entry_and_spoils_no_other() {
    let (f, x) = (|x: &[Real]| 0.0 * x[0].sqrt() + 2.0 * x[1], [0.0, 1.0]);
    let mut row = [0.0; 2];
    scalar::compile(f).jacobian(&x, &mut [0.0], &mut row).unwrap();
    for row in [&row, &eagerly(f, &x).unwrap()[1..]] {
        assert!(row[0].is_nan() && row[1] == 2.0, "{row:?}");
    }
}

#[test]
fn the_curvature_of_hypot_at_infinity_is_a_computed_zero() {
    let mut matrix = [0.0; 4];
    let mut plain = scalar::compile(|x| x[0].hypot(x[1]));
    assert_eq!(compiled(&mut plain, &[f64::NEG_INFINITY, 4.0]).unwrap()[1..], [-1.0, 0.0]);
    plain.hessian(&[f64::NEG_INFINITY, 4.0], &mut matrix).unwrap();
    assert_eq!(matrix, [0.0; 4]);
    // The mixed derivative grows without bound as x[0] falls to 0.
    scalar::compile(|x| x[0].ln().hypot(x[1])).hessian(&[0.0, 4.0], &mut matrix).unwrap();
    assert!(matrix[1].is_nan() && matrix[2].is_nan(), "{matrix:?}");
}

#[test]
fn a_root_rises_from_either_zero() {
    let (f, mut curvature) = (|x: &[Real]| (-x[0]).sqrt(), [0.0]);
    let mut fast = scalar::compile(f);
    for x in [[0.0], [-0.0]] {
        fast.hessian(&x, &mut curvature).unwrap();
        let slopes = [eagerly(f, &x).unwrap()[1], compiled(&mut fast, &x).unwrap()[1], curvature[0]];
        assert_eq!(slopes, [f64::NEG_INFINITY; 3]);
    }
}

/// 3 + 2x, with a short cut that is right only in value, after a branch that is harmless.
fn blend(x: &[Real]) -> Real {
    let spread = if x[0] < x[1] { x[1] - x[0] } else { x[0] - x[1] };
    spread * spread + if x[0] == 1.0 { Real::new(5.0) } else { 3.0 + 2.0 * x[0] }
}
const SHORT_CUT: u32 = line!() - 2;

#[test]
fn the_check_names_the_branch_that_spoils_a_slope() {
    let error = scalar::check_branches(blend, &[1.0, 1.0]).unwrap_err();
    assert_eq!((error.kind(), error.location().unwrap().line()), (ErrorKind::Derivative, SHORT_CUT));
    assert!(
        error.to_string().contains("slope 0.0000e0 in input 0 on the path taken, but 2.0000e0"),
        "{error}"
    );
    for x in [[0.5, 0.5], [1.001, 3.0], [1e9, -1e9], [f64::NAN, 0.0]] {
        scalar::check_hessian_branches(blend, &x).unwrap();
    }
}

#[test]
fn the_check_sees_masks_kinks_and_late_inputs() {
    let spoilt: [fn(&[Real]) -> Real; 4] = [
        |x| x[0].equal(0.0).select(1.0, x[0].exp_m1() / x[0]),
        |x| if x[1] > 0.0 { x[1] } else { Real::new(0.0) },
        |x| if x[49] == 0.0 { x[0] } else { x[0] + x[49] },
        |x| if x[0] * x[1] == 0.0 { Real::new(0.0) } else { x[0] - x[1] },
    ];
    for (k, f) in spoilt.into_iter().enumerate() {
        assert!(scalar::check_branches(f, &[0.0; 50]).is_err(), "{k}");
    }
}

#[test]
fn the_check_passes_branches_that_keep_the_slope() {
    let sound: [fn(&[Real]) -> Real; 4] = [
        |x| if x[0] == 0.0 { 1.0 + x[0] / 2.0 } else { x[0].exp_m1() / x[0] },
        |x| if x[0] > 0.0 { 1e6 * x[0] * x[0] } else { Real::new(0.0) },
        |x| if x[0] < 0.0 { x[0] - 7.0 } else { x[0] },
        |x| x[0].asinh() + x[0].copysign(x[0]),
    ];
    for f in sound {
        scalar::check_branches(f, &[0.0]).unwrap();
    }
    scalar::check_branches(|_| Vec::new(), &[]).unwrap();
    assert!(scalar::check_hessian_branches(sound[1], &[0.0]).is_err());
}
