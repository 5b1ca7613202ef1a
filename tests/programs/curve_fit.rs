//! Fits a damped oscillation to noisy samples by Levenberg and Marquardt's method, and gives standard errors.

use wengert::prelude::*;

const NAMES: [&str; 4] = ["amplitude", "decay", "frequency", "phase"];
const TRUTH: [f64; 4] = [2.0, 0.3, 3.0, 0.5];
const NOISE: f64 = 0.05;
const SAMPLES: usize = 400;

fn model(p: &Tensor, t: &Tensor) -> Tensor {
    p.slice(0) * (-p.slice(1) * t).exp() * (p.slice(2) * t + p.slice(3)).cos()
}

pub fn main() -> wengert::Result<()> {
    let t = linspace(0.0, 8.0, SAMPLES, DType::F64);
    let observed = model(&tensor(TRUTH), &t) + NOISE * random::normal(&random::key(7), SAMPLES, DType::F64);
    let residuals = |p: &Tensor| model(p, &t) - &observed;
    let cost = |p: &Tensor| residuals(p).square().sum();

    let fit = jit(|start: &Tensor| {
        let (p, _) = for_loop(40, (start, tensor(1.0)), |_, (p, damping)| {
            let slopes = jacobian(residuals)(p);
            let normal = slopes.t().matmul(&slopes) + damping * eye(4, DType::F64);
            let trial = p - normal.solve(&slopes.t().matmul(&residuals(p)));
            let is_better = cost(&trial).less(cost(p));
            (is_better.select(trial, p), damping * is_better.select(0.3, 5.0))
        });
        let variance = cost(&p) / (SAMPLES - 4) as f64;
        let covariance = 2.0 * &variance * hessian(cost)(&p).inv();
        (p, covariance.diagonal(0, [0, 1]).sqrt(), variance.sqrt())
    });

    let (found, errors, noise) = fit.call(tensor([1.0, 0.1, 2.8, 0.0]))?;
    let (found, errors) = (found.to_vec::<f64>()?, errors.to_vec::<f64>()?);
    for k in 0..4 {
        println!("{:10}{:8.4} ± {:.4}", NAMES[k], found[k], errors[k]);
        assert!((found[k] - TRUTH[k]).abs() < 4.0 * errors[k] && errors[k] < 0.02);
    }
    assert!((noise.item::<f64>()? / NOISE - 1.0).abs() < 0.15);
    Ok(())
}
