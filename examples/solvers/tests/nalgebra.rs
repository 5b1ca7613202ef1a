//! nalgebra's own code, run on `Real`: rotations, LU and Cholesky.

use nalgebra::{
    Complex, ComplexField, DMatrix, DVector, Matrix2, Matrix3, RealField, Rotation3, UnitQuaternion, Vector3,
};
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

fn vector(x: &[Real]) -> Vector3<Real> {
    Vector3::from_column_slice(&x[..3])
}

fn rotation(x: &[Real]) -> UnitQuaternion<Real> {
    UnitQuaternion::from_euler_angles(x[0], x[1], x[2])
}

fn symmetric(x: &[Real]) -> Matrix3<Real> {
    Matrix3::new(x[0], x[3], x[4], x[3], x[1], x[5], x[4], x[5], x[2])
}

const DIAGONAL: &[f64] = &[3.0, 2.0, 1.0, 0.0, 0.0, 0.0];

type Special = (&'static str, fn(&[Real]) -> Vec<Real>, &'static [f64]);

/// Code that treats a common starting point apart, and that point.
const SPECIAL_POINTS: [Special; 11] = [
    ("lerp", |x| Vector3::x().lerp(&vector(&x[1..]), x[0]).as_slice().to_vec(), &[1.0, 2.0, 3.0, 4.0]),
    (
        "slerp",
        |x| UnitQuaternion::identity().slerp(&rotation(x), 0.3.into()).coords.as_slice().to_vec(),
        &[0.0; 3],
    ),
    ("scaled_axis", |x| rotation(x).scaled_axis().as_slice().to_vec(), &[0.0; 3]),
    ("from_scaled_axis", |x| Rotation3::new(vector(x)).matrix().as_slice().to_vec(), &[0.0; 3]),
    ("eigenvalues", |x| symmetric(x).symmetric_eigenvalues().as_slice().to_vec(), DIAGONAL),
    ("eigenvectors", |x| symmetric(x).symmetric_eigen().recompose().as_slice().to_vec(), DIAGONAL),
    ("singular vectors", |x| symmetric(x).svd(true, true).recompose().unwrap().as_slice().to_vec(), DIAGONAL),
    (
        "equal eigenvalues",
        |x| vec![symmetric(x).symmetric_eigenvalues().max()],
        &[1.0, 1.0, 0.5, 0.0, 0.0, 0.0],
    ),
    (
        "equal singular values",
        |x| symmetric(x).singular_values().as_slice().to_vec(),
        &[1.0, 1.0, 0.5, 0.0, 0.0, 0.0],
    ),
    ("root", |x| vec![Complex::new(x[0], x[1]).sqrt().im], &[4.0, 0.0]),
    ("root of a negative", |x| vec![Complex::new(x[0], x[1]).sqrt().re], &[-4.0, 0.0]),
];

#[test]
fn the_check_finds_the_branch_at_each_special_point_and_none_beside_it() {
    for (name, f, x) in SPECIAL_POINTS {
        let error = scalar::check_branches(f, x).expect_err(name);
        let file = error.location().unwrap().file();
        let is_theirs = ["nalgebra-", "simba-", "num-complex-"].iter().any(|name| file.contains(name));
        assert!(error.kind() == ErrorKind::Derivative && is_theirs, "{name}: {error}");
        let beside: Vec<f64> = x.iter().zip(1..).map(|(x, k)| x + 0.01 * f64::from(k)).collect();
        scalar::check_branches(f, &beside).expect(name);
    }
}

#[test]
fn the_largest_eigenvalue_of_a_diagonal_matrix_has_the_right_slope_and_the_wrong_curvature() {
    let largest = |x: &[Real]| Matrix2::new(x[0], x[2], x[2], x[1]).symmetric_eigenvalues().max();
    scalar::check_branches(largest, &[3.0, 1.0, 0.0]).unwrap();
    let error = scalar::check_hessian_branches(largest, &[3.0, 1.0, 0.0]).unwrap_err();
    assert!(error.location().unwrap().file().contains("nalgebra-"), "{error}");
    scalar::check_hessian_branches(largest, &[3.0, 1.0, 0.1]).unwrap();
}

#[test]
fn the_curvature_of_a_squared_norm_at_zero_is_right_or_nan() {
    let mut matrix = [0.0; 9];
    scalar::compile(|x| vector(x).norm_squared()).hessian(&[0.0; 3], &mut matrix).unwrap();
    assert_eq!(Matrix3::from_row_slice(&matrix), 2.0 * Matrix3::identity());
    let squares: [fn(&[Real]) -> Real; 2] =
        [|x| vector(x).norm().powi(2), |x| x[0].hypot(x[1]).hypot(x[2]).powi(2)];
    for f in squares {
        scalar::compile(f).hessian(&[0.0; 3], &mut matrix).unwrap();
        let is_allowed = |(k, got): (usize, &f64)| got.is_nan() || *got == if k % 4 == 0 { 2.0 } else { 0.0 };
        assert!(matrix.iter().enumerate().all(is_allowed), "{matrix:?}");
    }
}

/// nalgebra's own decompositions stop at once on a diagonal matrix, and so lose the slopes off the diagonal.
#[test]
fn tensor_decompositions_have_every_slope_at_a_diagonal_matrix() {
    use wengert::linalg::{eigh, svd};

    fn through_tensors(x: &[Real]) -> Real {
        let a = Matrix3::from_row_slice(x);
        let decompose = |a: &wengert::Tensor| {
            let (u, s, vh) = svd(a).into_parts();
            (eigh(&(a + a.t())).vectors().slice((.., 2)), u.matmul(&vh), s)
        };
        let (axis, rotation, stretches) = scalar::call_tensor_fn(decompose, a).unwrap();
        let turned = Matrix3::from_row_slice(&rotation) * Vector3::from([1.0, 2.0, 3.0].map(Real::new));
        axis[0] * axis[2] + turned.x + stretches.into_iter().sum::<Real>()
    }
    fn plain(x: &[f64]) -> f64 {
        let a = Matrix3::from_row_slice(x);
        let eigen = (a + a.transpose()).symmetric_eigen();
        let axis = eigen.eigenvectors.column(eigen.eigenvalues.imax());
        // Newton's iteration for the rotation.
        let rotation = (0..12).fold(a, |q, _| (q + q.try_inverse().unwrap().transpose()) / 2.0);
        axis[0] * axis[2] + (rotation * Vector3::new(1.0, 2.0, 3.0)).x + (rotation.transpose() * a).trace()
    }
    let diagonal = |a, b, c| [a, 0.0, 0.0, 0.0, b, 0.0, 0.0, 0.0, c];
    check(through_tensors, plain, &[&diagonal(1.0, 2.0, 4.0), &diagonal(1.0, 1.0, 3.0)]);
}
