//! The twelve evals. Each states its objective, and leaves the derivatives to wengert.

mod ba;
mod descent;
mod det;
mod gmm;
mod hello;
mod ht;
mod kmeans;
mod llsq;
mod lse;
mod lstm;
mod ode;
mod particle;
mod rotation;
mod saddle;

use serde_json::Value;
use wengert::Result;

use crate::fields::{Fields, refusal};
use crate::runs::Runs;

/// Computes the function of this name on an input.
pub type Eval = fn(&str, Fields<'_>, &mut Runs) -> Result<Value>;

pub fn named(module: &str) -> Result<Eval> {
    Ok(match module {
        "ba" => ba::evaluate,
        "det" => det::evaluate,
        "gmm" => gmm::evaluate,
        "hello" => hello::evaluate,
        "ht" => ht::evaluate,
        "kmeans" => kmeans::evaluate,
        "llsq" => llsq::evaluate,
        "lse" => lse::evaluate,
        "lstm" => lstm::evaluate,
        "ode" => ode::evaluate,
        "particle" => particle::evaluate,
        "saddle" => saddle::evaluate,
        _ => return Err(refusal(format!("there is no eval {module:?}"))),
    })
}
