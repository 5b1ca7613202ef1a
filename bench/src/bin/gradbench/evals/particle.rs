//! Steers a charged particle to the origin, by descent through a simulation that itself takes gradients.

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use super::descent::{Mode, argmin};
use crate::fields::{Fields, nested};
use crate::runs::Runs;

/// The square of the place where the particle meets the horizontal axis.
fn miss(w: &Tensor, mode: Mode) -> Tensor {
    let charges = [stack([tensor(10.0), 10.0 - w], 0), tensor([10.0, 0.0])];
    let potential =
        |p: &Tensor| (p - &charges[0]).square().sum().rsqrt() + (p - &charges[1]).square().sum().rsqrt();
    let (p, v) = while_loop(
        (tensor([0.0, 8.0]), tensor([0.75, 0.0])),
        |(p, v): &(Tensor, Tensor)| (p + 0.1 * v).slice(1).greater(0.0),
        |(p, v)| (p + 0.1 * v, v - 0.1 * mode.gradient(&potential, p)),
    );
    (p.slice(0) - v.slice(0) * p.slice(1) / v.slice(1)).square()
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let [outer, inner] = Mode::pair(function)?;
    nested(&runs.compiled(|w| argmin(&|w| miss(w, inner), w, outer), &input.reals("w")?)?)
}
