//! Explicit Runge–Kutta methods.

use wengert_tape::{Result, Tensor};

use super::control::Controller;
use super::step::{Step, Stepper, Trial, combination, constants, hermite};
use crate::traced::Traced;

/// A method whose last stage is the rate at the end of the step. Further stages may serve its dense output.
pub(super) struct Tableau {
    /// For each stage but the first, its fraction of the step and its weights of the stages before it.
    pub stages: &'static [(f64, &'static [f64])],
    /// The stage that is taken at the new state.
    pub last: usize,
    /// The weights of the estimate of the error, and how the steps follow it.
    pub estimate: Option<(&'static [f64], Controller)>,
    /// The weights of an estimate of a lower order, which sharpens the first.
    pub coarse_estimate: Option<&'static [f64]>,
    /// The weights of each term of the dense output after those of the cubic.
    pub dense: &'static [&'static [f64]],
}

pub(super) struct RungeKutta<'a> {
    pub tableau: &'static Tableau,
    pub rate: &'a Traced,
}

impl Stepper for RungeKutta<'_> {
    fn step(&self, trial: &Trial) -> Result<Step> {
        let (&Trial { y, h, time, .. }, tableau) = (trial, self.tableau);
        let mut slopes = vec![trial.slope.cloned().map_or_else(|| self.rate.call(&[&time(0.0), y]), Ok)?];
        let mut changes = Vec::new();
        for &(fraction, weights) in tableau.stages {
            let change = h * combination(weights, &slopes);
            slopes.push(self.rate.call(&[&time(fraction), &(y + &change)])?);
            changes.push(change);
        }
        let (change, last) = (changes.swap_remove(tableau.last - 1), &slopes[tableau.last]);
        let error = trial.tolerances.zip(tableau.estimate).map(|(tolerances, (weights, _))| {
            let (scale, slopes) = (tolerances.scale(y, &change), constants(&slopes));
            let measured = |weights| scale.mean_square(&(h.stop_gradient() * combination(weights, &slopes)));
            tableau
                .coarse_estimate
                .map_or_else(|| measured(weights), |coarse| sharpened(measured(weights), measured(coarse)))
        });
        let mut terms = hermite(change, h, &slopes[0], last);
        terms.extend(tableau.dense.iter().map(|weights| h * combination(weights, &slopes)));
        Ok(Step { terms, slope: Some(last.clone()), error, is_singular: None, correction: None })
    }

    fn terms(&self) -> usize {
        3 + self.tableau.dense.len()
    }

    fn leaves_slope(&self) -> bool {
        true
    }

    fn controller(&self) -> Option<Controller> {
        self.tableau.estimate.map(|(_, controller)| controller)
    }
}

/// Of the squares of errors of orders 5 and 3, one that shrinks as fast as that of order 7.
fn sharpened(fine: Tensor, coarse: Tensor) -> Tensor {
    fine.equal(0.0).select(0.0, &fine * (&fine / (&fine + coarse * 0.01)))
}
