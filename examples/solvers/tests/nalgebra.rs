//! nalgebra's own code, run on `Real`: rotations, LU and Cholesky.

use nalgebra::{ComplexField, DMatrix, DVector, Matrix3, RealField, Rotation3, UnitQuaternion, Vector3};
use nalgebra_0_35 as nalgebra;
use wengert::ErrorKind;
use wengert::scalar::{self, Compiled, Real};

/// Checks the value against `f64`'s and the gradient against differences, eagerly and compiled.
fn check(real: fn(&[Real]) -> Real, plain: fn(&[f64]) -> f64, points: &[&[f64]]) -> Compiled<'static> {
    let mut compiled = scalar::compile(real);
    for &x in points {
        let moved = |k: usize, step: f64| {
            plain(&x.iter().enumerate().map(|(j, x)| if j == k { x + step } else { *x }).collect::<Vec<_>>())
        };
        let (mut eager, mut fast) = (x.to_vec(), x.to_vec());
        for value in [scalar::gradient(real, x, &mut eager), compiled.gradient(x, &mut fast)] {
            assert!((value.unwrap() - plain(x)).abs() < 1e-12);
        }
        for k in 0..x.len() {
            let want = (moved(k, 1e-6) - moved(k, -1e-6)) / 2e-6;
            assert!(
                (eager[k] - want).abs() < 1e-6 && (fast[k] - eager[k]).abs() < 1e-11,
                "{eager:?} at {x:?}"
            );
        }
    }
    compiled
}

#[test]
fn rotations() {
    fn turned<T: RealField + Copy>(x: &[T]) -> T {
        let first = UnitQuaternion::from_euler_angles(x[0], x[1], x[2]);
        let second = UnitQuaternion::from_rotation_matrix(&Rotation3::new(Vector3::new(x[2], x[0], x[1])));
        let between = first.slerp(&second, nalgebra::convert(0.3));
        (between * Vector3::x()).angle(&Vector3::z()) + between.euler_angles().2
    }
    check(turned, turned, &[&[0.1, 0.2, 0.3], &[2.0, -1.0, 1.5], &[-0.4, 0.9, 3.0]]);
}

#[test]
fn lu_takes_a_version_for_each_order_of_pivots() {
    fn solved<T: RealField + Copy>(x: &[T]) -> T {
        let lu = DMatrix::from_row_slice(3, 3, x).lu();
        lu.solve(&DVector::repeat(3, T::one())).unwrap().norm() + lu.determinant()
    }
    let (diagonal, crossed) =
        ([4.0, 1.0, 0.5, 1.0, 3.0, 0.2, 0.3, 1.0, 5.0], [0.1, 2.0, 1.0, 0.4, 0.3, 3.0, 5.0, 1.0, 0.2]);
    let compiled = check(solved, solved, &[&diagonal, &crossed, &diagonal.map(|x| x + 0.1)]);
    assert_eq!(compiled.compilations(), 2);
}

#[test]
fn cholesky_and_inverses_with_their_failures() {
    fn ln_likelihood<T: RealField + Copy>(x: &[T]) -> T {
        let covariance = Matrix3::new(x[0], x[1], x[2], x[1], x[3], x[4], x[2], x[4], x[5]);
        match covariance.cholesky() {
            Some(factor) => factor.ln_determinant() + factor.solve(&Vector3::y()).sum(),
            None => covariance.try_inverse().unwrap().trace(),
        }
    }
    check(ln_likelihood, ln_likelihood, &[&[4.0, 1.0, 0.5, 3.0, 0.2, 5.0], &[1.0, 2.0, 0.5, 1.0, 0.2, 5.0]]);
}

#[test]
fn the_defaults_that_branch_needlessly_leave_no_guard() {
    fn smooth<T: RealField + Copy>(x: &[T]) -> T {
        x[0].sinc()
            + x[0].sinhc() * x[1].signum()
            + x[0].clamp(-T::one(), T::one())
            + x[0].copysign(x[1]).powi(2)
    }
    let mut compiled = check(smooth, smooth, &[&[0.0, 1.0], &[0.01, -1.0], &[2.0, 1.0], &[-3.0, -1.0]]);
    assert_eq!(compiled.compilations(), 1);
    let mut matrix = [0.0; 4];
    compiled = scalar::compile(|x| x[0].sinc());
    compiled.hessian(&[0.0, 0.0], &mut matrix).unwrap();
    assert!((matrix[0] + 1.0 / 3.0).abs() < 1e-15);
}

#[test]
fn converting_an_active_value_to_f64_is_an_error() {
    let leak = |x: &[Real]| Real::new(nalgebra::try_convert(x[0]).unwrap());
    assert_eq!(scalar::gradient(leak, &[1.0], &mut [0.0]).unwrap_err().kind(), ErrorKind::Derivative);
}
