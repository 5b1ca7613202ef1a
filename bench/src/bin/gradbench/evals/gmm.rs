//! The log posterior of a Gaussian mixture, with a Wishart prior on its precisions.

use std::f64::consts::{PI, SQRT_2};

use serde_json::{Value, json};
use wengert::Result;
use wengert::prelude::*;

use crate::fields::{Fields, nested, unknown};
use crate::runs::Runs;

#[derive(Tree)]
struct Mixture {
    alpha: Tensor,
    mu: Tensor,
    q: Tensor,
    l: Tensor,
}

/// `‖Q (x − μ)‖²` for each component and point.
///
/// With `P = QᵀQ` it is a quadratic form, and so one product of `P`'s triangle with the points' monomials.
fn distances(mixture: &Mixture, x: &Tensor, d: usize) -> Tensor {
    let below: Vec<[usize; 2]> =
        (0..d).flat_map(|column| (column + 1..d).map(move |row| [row, column])).collect();
    let triangle: Vec<[usize; 2]> = (0..d).map(|k| [k, k]).chain(below).collect();
    let list = |pick: &dyn Fn([usize; 2]) -> usize| {
        Tensor::from_vec(triangle.iter().map(|&at| pick(at) as i32).collect(), triangle.len())
    };
    let (rows, columns, places) = (list(&|at| at[0]), list(&|at| at[1]), list(&|at| at[0] * d + at[1]));

    let entries = concat([mixture.q.exp(), mixture.l.clone()], 1);
    let factor = zeros((entries.dim(0), d * d), DType::F64)
        .scatter_add(&places.broadcast_to((entries.dim(0), entries.dim(1))), &entries, 1)
        .reshape((-1, d, d));
    let precision = factor.t().matmul(&factor);
    let pull = (&precision * mixture.mu.expand_dims(1)).sum_over(-1);
    let weights =
        precision.reshape((-1, d * d)).take(&places, 1) * (1.0 + rows.not_equal(&columns).cast(DType::F64));
    let monomials = x.t().take(&rows, 0) * x.t().take(&columns, 0);
    weights.matmul(&monomials) - 2.0 * pull.matmul(&x.t()) + (pull * &mixture.mu).sum_over(keep(1))
}

fn posterior(mixture: &Mixture, (x, gamma): &(Tensor, Tensor), d: usize, m: f64) -> Tensor {
    let Mixture { alpha, q, l, .. } = mixture;
    let logits = (alpha + q.sum_over(1)).expand_dims(1) - 0.5 * distances(mixture, x, d);
    let likelihood =
        logits.logsumexp_over(0).sum() - (alpha.logsumexp() + d as f64 / 2.0 * (2.0 * PI).ln()) * x.dim(0);

    let (freedom, dimensions) = (d as f64 + m + 1.0, d as f64);
    let ln_gamma = ((freedom - arange(d, DType::F64)) / 2.0).ln_gamma().sum()
        + dimensions * (dimensions - 1.0) / 4.0 * PI.ln();
    let normaliser = (freedom * dimensions * (gamma / SQRT_2).ln() - ln_gamma) * alpha.dim(0);
    likelihood + m * q.sum() - 0.5 * gamma.square() * (q.exp().square().sum() + l.square().sum()) + normaliser
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let mixture = Mixture {
        alpha: input.reals("alpha")?,
        mu: input.reals("mu")?,
        q: input.reals("q")?,
        l: input.reals("l")?,
    };
    let (d, m) = (mixture.mu.dim(1).get()?, input.count("m")? as f64);
    // Before a triangle of that size is listed.
    mixture.l.reshape((mixture.mu.dim(0), d * d.saturating_sub(1) / 2)).check()?;
    let x = (mixture, (input.reals("x")?, input.reals("gamma")?));
    match function {
        "objective" => nested(&runs.compiled(|(mixture, data)| posterior(mixture, data, d, m), &x)?),
        "jacobian" => {
            let slopes =
                runs.compiled(|(mixture, data)| grad(|mixture| posterior(mixture, data, d, m))(mixture), &x)?;
            let [alpha, mu, q, l] = [&slopes.alpha, &slopes.mu, &slopes.q, &slopes.l].map(nested);
            Ok(json!({ "alpha": alpha?, "mu": mu?, "q": q?, "l": l? }))
        }
        _ => Err(unknown(function)),
    }
}
