//! Samples the eight-schools model with nuts-rs, in four chains at once that share one compiled gradient.
//!
//! The effect of coaching at school j is μ + τ ηⱼ, with ηⱼ ~ N(0, 1), μ ~ N(0, 5²) and τ ~ half-Cauchy(5).

use std::collections::HashMap;
use std::{fmt, thread};

use nuts_rs::rand::rngs::StdRng;
use nuts_rs::rand::{Rng, SeedableRng};
use nuts_rs::{Chain, CpuLogpFunc, CpuMath, CpuMathError, DiagNutsSettings, HasDims, LogpError, Settings};
use wengert::scalar::{self, Compiled, Real};

/// Each school's measured effect, and its standard error.
const SCHOOLS: [(f64, f64); 8] = [
    (28.0, 15.0),
    (8.0, 10.0),
    (-3.0, 16.0),
    (7.0, 11.0),
    (-1.0, 9.0),
    (1.0, 11.0),
    (18.0, 10.0),
    (12.0, 18.0),
];
const PRIOR_SCALE: f64 = 5.0;

/// μ, ln τ and each η.
const UNKNOWNS: usize = 2 + SCHOOLS.len();
const CHAINS: u64 = 4;
const TUNING: usize = 500;
const DRAWS: usize = 2500;

fn ln_density(x: &[Real]) -> Real {
    let (mu, tau) = (x[0], x[1].exp());
    let school = |(eta, (effect, error)): (&Real, (f64, f64))| {
        eta.powi(2) + ((effect - mu - tau * eta) / error).powi(2)
    };
    let squares = (mu / PRIOR_SCALE).powi(2) + x[2..].iter().zip(SCHOOLS).map(school).sum::<Real>();
    x[1] - (tau / PRIOR_SCALE).powi(2).ln_1p() - 0.5 * squares
}

/// The posterior means of μ and τ. Given τ all else is normal, so one integral over ln τ gives them.
fn exact_means() -> [f64; 2] {
    let mut sums = [0.0; 3];
    for tau in (-1200..600).map(|k| (f64::from(k) / 100.0).exp()) {
        let (mut precision, mut pull, mut ln_weight) = (PRIOR_SCALE.powi(-2), 0.0, 0.0);
        for (effect, error) in SCHOOLS {
            let variance = error * error + tau * tau;
            precision += 1.0 / variance;
            pull += effect / variance;
            ln_weight -= 0.5 * (variance.ln() + effect * effect / variance);
        }
        let prior = tau / (1.0 + (tau / PRIOR_SCALE).powi(2));
        let weight = prior * (ln_weight + 0.5 * pull * pull / precision).exp() / precision.sqrt();
        sums = [sums[0] + weight * pull / precision, sums[1] + weight * tau, sums[2] + weight];
    }
    [sums[0] / sums[2], sums[1] / sums[2]]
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

struct Posterior(Compiled<'static>);

impl HasDims for Posterior {
    fn dim_sizes(&self) -> HashMap<String, u64> {
        [("unconstrained_parameter".to_owned(), UNKNOWNS as u64)].into()
    }
}

impl CpuLogpFunc for Posterior {
    type LogpError = Failure;
    type ExpandedVector = Vec<f64>;
    type FlowParameters = ();

    fn dim(&self) -> usize {
        UNKNOWNS
    }

    fn logp(&mut self, x: &[f64], slopes: &mut [f64]) -> Result<f64, Failure> {
        self.0.gradient(x, slopes).map_err(Failure)
    }

    fn expand_vector<R: Rng + ?Sized>(&mut self, _: &mut R, x: &[f64]) -> Result<Vec<f64>, CpuMathError> {
        Ok(x.to_vec())
    }
}

/// One chain's means of μ and τ.
fn sample(chain: u64, density: Compiled<'static>) -> [f64; 2] {
    let settings =
        DiagNutsSettings { num_tune: TUNING as u64, num_draws: DRAWS as u64, ..Default::default() };
    let (math, random) = (CpuMath::new(Posterior(density)), &mut StdRng::seed_from_u64(chain));
    let mut sampler = settings.new_chain(chain, math, random).expect("the settings are valid");
    sampler.set_position(&[0.1 + 0.2 * chain as f64; UNKNOWNS]).expect("the density is finite at the start");
    let draws = std::iter::repeat_with(|| sampler.draw().expect("the density does not fail").0);
    let sums = draws.skip(TUNING).take(DRAWS).fold([0.0; 2], |[mu, tau], x| [mu + x[0], tau + x[1].exp()]);
    sums.map(|sum| sum / DRAWS as f64)
}

fn main() -> wengert::Result<()> {
    let mut density = scalar::compile(ln_density);
    density.gradient(&[0.0; UNKNOWNS], &mut [0.0; UNKNOWNS])?;
    let chains: Vec<[f64; 2]> = thread::scope(|scope| {
        let density = &density;
        let running: Vec<_> =
            (0..CHAINS).map(|chain| scope.spawn(move || sample(chain, density.clone()))).collect();
        running.into_iter().map(|chain| chain.join().expect("a chain does not panic")).collect()
    });
    for (k, (name, exact)) in ["μ", "τ"].into_iter().zip(exact_means()).enumerate() {
        let means: Vec<f64> = chains.iter().map(|means| means[k]).collect();
        let mean = means.iter().sum::<f64>() / CHAINS as f64;
        println!("{name}: {mean:.2}, exactly {exact:.2}; by chain {means:.2?}");
        // Some five standard errors.
        assert!((mean - exact).abs() < 0.25);
    }
    Ok(())
}
