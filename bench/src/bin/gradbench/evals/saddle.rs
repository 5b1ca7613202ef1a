//! A saddle point, by a descent whose objective is the result of an ascent.

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use super::descent::{Mode, argmin};
use crate::fields::{Fields, nested};
use crate::runs::Runs;

fn payoff(x: &Tensor, y: &Tensor) -> Tensor {
    x.square().sum() - y.square().sum()
}

fn saddle(start: &Tensor, [outer, inner]: [Mode; 2]) -> Tensor {
    let reply = |x: &Tensor, mode| argmin(&|y| -payoff(x, y), start, mode);
    let x = argmin(&|x| payoff(x, &reply(x, inner)), start, outer);
    concat([&x, &reply(&x, outer)], 0)
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let modes = Mode::pair(function)?;
    nested(&runs.compiled(|start| saddle(start, modes), &input.reals("start")?)?)
}
