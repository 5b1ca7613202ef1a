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

/// Whether some replica receives only zeros, which must then stay zeros.
fn leaves_zeros(op: &Collective) -> bool {
    matches!(&op.exchange, Exchange::Send(routes) if routes.len() < op.replicas)
}

fn transpose(op: &Collective, d: Delta, home: &Option<Device>) -> Result<Delta> {
    let sum = || among(op.with(Exchange::Sum), d.tensor.clone(), home);
    let rank = || among(op.with(Exchange::Rank), tensor(false), home);
    Ok(match &op.exchange {
        Exchange::Rank => unreachable!("an integer has no cotangent"),
        Exchange::Sum => Delta::new(sum()?, d.masked),
        Exchange::Gather => Delta::new(sum()?.take(rank()?, 0), d.masked),
        &Exchange::Broadcast(root) => Delta::new(rank()?.equal(Dim::from(root)).select(sum()?, 0.0), true),
        Exchange::Send(routes) => {
            let back = op.with(Exchange::Send(routes.iter().map(|&[from, to]| [to, from]).collect()));
            Delta::new(among(back, d.tensor.clone(), home)?, d.masked || leaves_zeros(op))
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
        let tangent =
            |d: Delta| Ok(Delta::new(among(op.clone(), d.tensor, &home)?, d.masked || leaves_zeros(op)));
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
