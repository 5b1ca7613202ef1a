//! The square of a number, and its slope.

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use crate::fields::{Fields, nested, refusal, unknown};
use crate::runs::Runs;

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let x = tensor(input.0.as_f64().ok_or_else(|| refusal("the input must be a number".into()))?);
    match function {
        "square" => nested(&runs.compiled(Tensor::square, &x)?),
        "double" => nested(&runs.compiled(grad(Tensor::square), &x)?),
        _ => Err(unknown(function)),
    }
}
