//! The derivatives of collectives. Each is linear, and its transpose is a collective too.
//!
//! A gradient is that of the sum of all the replicas' targets.

use wengert_ir::{Collective, Dim, Exchange, Op, Result};
use wengert_tape::seam::{self, Delta, Differentiable, Linearized, apply_custom};
use wengert_tape::{Device, Tensor, tensor};

use super::Deltas;
use crate::replay::evaluate;

/// Runs or records `op`, and offers it to the derivatives under way.
pub fn communicate(op: Collective, x: Tensor) -> Result<Tensor> {
    apply_custom(&Communicate(op), vec![x]).map(|mut results| results.remove(0))
}

struct Communicate(Collective);

/// Where `x` is, unless a trace leaves that open.
fn home(x: &Tensor) -> Option<Device> {
    seam::open_trace().is_none().then(|| x.device().ok()).flatten()
}

/// As [`communicate`]. A seed or a zero is still on the host, and must reach the replicas first.
fn among(op: Collective, x: Tensor, home: &Option<Device>) -> Result<Tensor> {
    match home {
        Some(device) if seam::open_trace().is_none() && x.device()? != *device => {
            communicate(op, x.to(device))
        }
        _ => communicate(op, x),
    }
}

/// `op` on a delta. A replica to which a send brings nothing has an absent one.
fn exchanged(op: Collective, d: Delta, home: &Option<Device>) -> Result<Delta> {
    let receivers: Vec<i64> = match &op.exchange {
        Exchange::Send(routes) if routes.len() < op.replicas => {
            routes.iter().map(|&[_, to]| to as i64).collect()
        }
        _ => return Ok(Delta::new(among(op, d.tensor, home)?, d.is_marked)),
    };
    let rank = among(op.with(Exchange::Rank), tensor(false), home)?;
    let receives = rank.equal(tensor(receivers)).any();
    Ok(Delta::new(receives.select(among(op, d.into_marked(), home)?, -0.0), true))
}

fn transpose(op: &Collective, d: Delta, home: &Option<Device>) -> Result<Delta> {
    let sum = |d: Delta| exchanged(op.with(Exchange::Sum), d, home);
    let rank = || among(op.with(Exchange::Rank), tensor(false), home);
    Ok(match &op.exchange {
        Exchange::Rank => unreachable!("an integer has no cotangent"),
        Exchange::Sum => sum(d)?,
        Exchange::Gather => {
            let total = sum(d)?;
            Delta::new(total.tensor.take(rank()?, 0), total.is_marked)
        }
        &Exchange::Broadcast(root) => {
            Delta::new(rank()?.equal(Dim::from(root)).select(sum(d)?.into_marked(), -0.0), true)
        }
        Exchange::Send(routes) => {
            let back = op.with(Exchange::Send(routes.iter().map(|&[from, to]| [to, from]).collect()));
            exchanged(back, d, home)?
        }
    })
}

impl Differentiable for Communicate {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn evaluate(&self, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        evaluate(&Op::Collective(self.0.clone().into()), operands)
    }

    fn push(&self, operands: Vec<Tensor>, mut tangents: Deltas) -> Result<(Vec<Tensor>, Deltas)> {
        let (op, home) = (&self.0, home(&operands[0]));
        let results = apply_custom(self, operands)?;
        let tangent = |d: Delta| exchanged(op.clone(), d, &home);
        let given = tangents.remove(0).filter(|_| op.exchange != Exchange::Rank);
        given.map(tangent).transpose().map(|tangent| (results, vec![tangent]))
    }

    fn linearize(&self, operands: Vec<Tensor>, _: &[bool]) -> Result<Linearized> {
        let (op, home) = (self.0.clone(), home(&operands[0]));
        let rule = move |cotangents: Deltas| {
            cotangents.into_iter().map(|d| d.map(|d| transpose(&op, d, &home)).transpose()).collect()
        };
        Ok(Linearized {
            results: apply_custom(self, operands)?,
            connected: vec![true],
            transpose: Box::new(rule),
        })
    }
}
