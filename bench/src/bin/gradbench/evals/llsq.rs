//! The squared error of a polynomial fit to the sign function.

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use crate::fields::Fields;
use crate::runs::Runs;

fn error(coefficients: &Tensor, points: usize) -> Tensor {
    let t = 2.0 * arange(points, DType::F64) / (points as f64 - 1.0) - 1.0;
    let horner = |fit: &Tensor, coefficient: &Tensor| (fit * &t + coefficient, ());
    let (fit, ()) = Scan::new().reverse().run(t.zeros_like(), coefficients, horner);
    0.5 * (t.sign() - fit).square().sum()
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let points = input.count("n")?;
    runs.primal_or_gradient(function, |x| error(x, points), &input.reals("x")?)
}
