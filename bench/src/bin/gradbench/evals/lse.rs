//! The logarithm of a sum of exponentials.

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use crate::fields::Fields;
use crate::runs::Runs;

fn log_sum_exp(x: &Tensor) -> Tensor {
    // The result is the same for any shift, so the shift has no part in its derivative.
    let shift = x.max().stop_gradient();
    (x - &shift).exp().sum().ln() + shift
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    runs.primal_or_gradient(function, log_sum_exp, &input.reals("x")?)
}
