//! Samples the eight-schools model with nuts-rs, in four chains at once that share one compiled gradient.
//!
//! The effect of coaching at school j is μ + τ ηⱼ, with ηⱼ ~ N(0, 1), μ ~ N(0, 5²) and τ ~ half-Cauchy(5).

mod nuts;

use std::thread;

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

/// One chain's means of μ and τ.
fn sample(chain: u64, mut density: Compiled<'static>) -> [f64; 2] {
    let start = [0.1 + 0.2 * chain as f64; UNKNOWNS];
    let draws = nuts::sample(|x, slopes| density.gradient(x, slopes), &start, chain, [TUNING, DRAWS]);
    let sums = draws.iter().fold([0.0; 2], |[mu, tau], x| [mu + x[0], tau + x[1].exp()]);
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
