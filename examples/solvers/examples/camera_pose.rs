//! Recovers a camera's pose and focal length from where known points appear, with levenberg-marquardt.
//!
//! The model is ordinary nalgebra code. On `f64` it makes the observations, and on `Real` the Jacobian.

use std::cell::RefCell;

use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt};
use nalgebra::{Const, DVector, Dyn, Isometry3, OMatrix, Owned, Point2, Point3, RealField, SVector, Vector3};
use nalgebra_0_34 as nalgebra;
use wengert::scalar::{self, Compiled, Real};

/// A translation, a rotation vector and a focal length.
const UNKNOWNS: usize = 7;
const TRUTH: [f64; UNKNOWNS] = [0.3, -0.2, 6.0, 0.4, -0.5, 0.2, 800.0];
const POINTS: usize = 64;

type Camera = SVector<f64, UNKNOWNS>;

/// The points of a 4 × 4 × 4 lattice.
fn landmark(k: usize) -> Point3<f64> {
    Point3::from([k % 4, k / 4 % 4, k / 16].map(|step| step as f64 * 0.5 - 0.75))
}

/// Where each landmark appears.
fn project<T: RealField + Copy>(camera: &[T]) -> Vec<Point2<T>> {
    let pose = Isometry3::new(Vector3::from_row_slice(&camera[..3]), Vector3::from_row_slice(&camera[3..6]));
    let seen = (0..POINTS).map(|k| pose * landmark(k).cast::<T>());
    seen.map(|point| point.xy() * (camera[6] / point.z)).collect()
}

struct Fit<'a> {
    camera: Camera,
    errors: RefCell<Compiled<'a>>,
}

impl LeastSquaresProblem<f64, Dyn, Const<UNKNOWNS>> for Fit<'_> {
    type ParameterStorage = Owned<f64, Const<UNKNOWNS>>;
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, Const<UNKNOWNS>>;

    fn set_params(&mut self, camera: &Camera) {
        self.camera = *camera;
    }

    fn params(&self) -> Camera {
        self.camera
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        let mut errors = DVector::zeros(2 * POINTS);
        self.errors.borrow_mut().values(self.camera.as_slice(), errors.as_mut_slice()).ok()?;
        Some(errors)
    }

    fn jacobian(&self) -> Option<OMatrix<f64, Dyn, Const<UNKNOWNS>>> {
        let (mut errors, mut rows) = ([0.0; 2 * POINTS], [0.0; 2 * POINTS * UNKNOWNS]);
        self.errors.borrow_mut().jacobian(self.camera.as_slice(), &mut errors, &mut rows).ok()?;
        Some(OMatrix::<f64, Dyn, Const<UNKNOWNS>>::from_row_slice(&rows))
    }
}

fn main() {
    let observed = project(&TRUTH);
    let errors = scalar::compile(|camera| {
        let misses =
            project(camera).into_iter().zip(&observed).map(|(point, seen)| point - seen.cast::<Real>());
        misses.flat_map(|miss| [miss.x, miss.y]).collect::<Vec<_>>()
    });
    // nalgebra takes a rotation vector of zero for a constant, so the search must start beside it.
    let start = Camera::from([0.0, 0.0, 4.0, 0.01, 0.01, 0.01, 500.0]);
    let (fit, report) =
        LevenbergMarquardt::new().minimize(Fit { camera: start, errors: RefCell::new(errors) });

    println!("found {:.6?}", fit.camera.as_slice());
    println!("truth {TRUTH:.6?}");
    println!(
        "{} evaluations and {} compilations",
        report.number_of_evaluations,
        fit.errors.borrow().compilations()
    );
    assert!(report.termination.was_successful() && (fit.camera - Camera::from(TRUTH)).norm() < 1e-7);
}
