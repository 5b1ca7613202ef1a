//! What nuts-rs needs around a log-density.

use std::collections::HashMap;
use std::fmt;

use nuts_rs::rand::rngs::StdRng;
use nuts_rs::rand::{Rng, SeedableRng};
use nuts_rs::{Chain, CpuLogpFunc, CpuMath, CpuMathError, DiagNutsSettings, HasDims, LogpError, Settings};

/// One chain's draws, after its tuning. `ln_density` gives the value at a point, and writes the gradient.
pub fn sample(
    ln_density: impl FnMut(&[f64], &mut [f64]) -> wengert::Result<f64>,
    start: &[f64],
    chain: u64,
    [tuning, draws]: [usize; 2],
) -> Vec<Vec<f64>> {
    let settings =
        DiagNutsSettings { num_tune: tuning as u64, num_draws: draws as u64, ..Default::default() };
    let math = CpuMath::new(Posterior { ln_density, unknowns: start.len() });
    let mut sampler =
        settings.new_chain(chain, math, &mut StdRng::seed_from_u64(chain)).expect("the settings are valid");
    sampler.set_position(start).expect("the density is finite at the start");
    let points = std::iter::repeat_with(|| sampler.draw().expect("the density does not fail").0.to_vec());
    points.skip(tuning).take(draws).collect()
}

#[derive(Debug)]
struct Failure(wengert::Error);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl LogpError for Failure {
    fn is_recoverable(&self) -> bool {
        false
    }
}

struct Posterior<F> {
    ln_density: F,
    unknowns: usize,
}

impl<F> HasDims for Posterior<F> {
    fn dim_sizes(&self) -> HashMap<String, u64> {
        [("unconstrained_parameter".to_owned(), self.unknowns as u64)].into()
    }
}

impl<F: FnMut(&[f64], &mut [f64]) -> wengert::Result<f64>> CpuLogpFunc for Posterior<F> {
    type LogpError = Failure;
    type ExpandedVector = Vec<f64>;
    type FlowParameters = ();

    fn dim(&self) -> usize {
        self.unknowns
    }

    fn logp(&mut self, x: &[f64], slopes: &mut [f64]) -> Result<f64, Failure> {
        (self.ln_density)(x, slopes).map_err(Failure)
    }

    fn expand_vector<R: Rng + ?Sized>(&mut self, _: &mut R, x: &[f64]) -> Result<Vec<f64>, CpuMathError> {
        Ok(x.to_vec())
    }
}
