//! Rules for `scan`. Its forward derivative carries the tangents along. Its reverse derivative stacks
//! residuals, and then visits the rows in the other direction.
//!
//! Invariant: the cotangent of a capture is a carry that each step adds to in place, so a step that reads
//! one element of a long array costs as little backward as forward.

use wengert_ir::{Function, Op, Result, Scan, dim};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Delta};

use super::Deltas;
use super::residuals::{self, Split};
use crate::derive::{self, Derived, Flow, present};
use crate::flow::dependents;
use crate::graph::chosen;
use crate::loops::{Role, Roles};

/// Derives a body until the flows of its carries hold for every step.
fn settle(carried: &mut [Flow], mut derive: impl FnMut(&[Flow]) -> Result<Derived>) -> Result<Derived> {
    loop {
        let mut derived = derive(carried)?;
        let joined: Vec<Flow> =
            carried.iter().zip(&derived.flows).map(|(own, &next)| own.either(next)).collect();
        derived.flows[..joined.len()].copy_from_slice(&joined);
        if joined == carried {
            return Ok(derived);
        }
        carried.copy_from_slice(&joined);
    }
}

/// Gives zeros of the types of `like` to the deltas that need a value by `flows`, and drops the others.
fn conformed(deltas: Deltas, flows: &[Flow], like: &[Tensor]) -> Result<Vec<Tensor>> {
    let value = |(delta, like): (Option<Delta>, _)| match delta {
        Some(delta) => Ok(delta.tensor),
        None => seam::type_of(like).map(seam::zeros_of),
    };
    chosen(deltas.into_iter().zip(like), &present(flows)).map(value).collect()
}

/// A loop with its tangents after its parameters and results.
pub(super) struct Pushed {
    pub body: Function,
    pub roles: Roles,
    pub operands: Vec<Tensor>,
    /// Those of the results' tangents.
    pub flows: Vec<Flow>,
}

pub(super) fn pushed(
    body: &Function,
    mut roles: Roles,
    mut operands: Vec<Tensor>,
    tangents: Deltas,
) -> Result<Pushed> {
    let mut given = Flow::of(&tangents);
    let (carried, others) = given.split_at_mut(roles.results.partition_point(|&role| role == Role::Carried));
    let derived = settle(carried, |carried| derive::forward(body, &[carried, others].concat()))?;
    operands.extend(conformed(tangents, &given, &operands)?);
    roles.params.extend(chosen(roles.params.clone(), &present(&given)));
    roles.results.extend(chosen(roles.results.clone(), &present(&derived.flows)));
    Ok(Pushed { body: derived.returning(&derived.flows)?, roles, operands, flows: derived.flows })
}

pub(super) fn push(op: &Scan, operands: Vec<Tensor>, tangents: Deltas) -> Result<(Vec<Tensor>, Deltas)> {
    let Pushed { body, roles, operands, flows } =
        pushed(&op.body, Roles::of(&op.body, op.carries, op.xs), operands, tangents)?;
    roles.scan(&body, &op.len, op.reverse, operands).map(|results| derive::split_tangents(results, &flows))
}

/// `sums` has what the captures have gathered so far.
pub(super) fn transpose(
    op: &Scan,
    operands: &[Tensor],
    wanted: &[bool],
    mut cotangents: Deltas,
    sums: Deltas,
) -> Result<Deltas> {
    let (body, carries, captures) = (&op.body, op.carries, op.carries + op.xs);
    let wanted = &dependents(body, wanted, carries)[..operands.len()];
    cotangents
        .iter_mut()
        .zip(&wanted[..carries])
        .filter(|(_, wanted)| !**wanted)
        .for_each(|(d, _)| *d = None);
    let mut given = Flow::of(&cotangents);
    let summed: Vec<Flow> = (0..wanted.len())
        .map(|k| if k >= captures && wanted[k] { Flow::Plain } else { Flow::Zero })
        .collect();
    let (carried, rows) = given.split_at_mut(carries);
    let derived = settle(carried, |carried| {
        derive::backward_with_results(body, carries, wanted, &[carried, rows].concat(), &summed)
    })?;

    // The step takes the body's parameters, then the cotangents of its carries and rows, then the sums.
    let step = derived.returning(&derived.flows)?;
    let Split { residuals, step, fixed } = residuals::split(op, &step)?;
    if let Some(levels) = super::levels::in_levels(op, residuals.as_ref(), &step, operands)? {
        return super::branch::transpose(&Op::Call(levels), operands, wanted, cotangents, sums);
    }
    let stacks = residuals.map(|body| super::apply(scan_of(op, body), operands.to_vec())).transpose()?;
    let stacks = stacks.map_or(Vec::new(), |mut results| results.split_off(carries));

    let own = Roles::of(body, carries, op.xs);
    let kept: Vec<bool> = fixed.iter().copied().chain(vec![true; operands.len() - carries]).collect();
    let role = |&role: &Role| if role == Role::Row { Role::Row } else { Role::Captured };
    let mut params: Vec<Role> = chosen(&own.params, &kept).map(role).collect();
    params.extend(chosen(&own.results, &present(&given)));
    let role = |&flow: &Flow| if flow == Flow::Zero { Role::Captured } else { Role::Carried };
    params.extend(chosen(&derived.flows, &present(&summed)).map(role));
    params.extend(vec![Role::Row; stacks.len()]);
    let role = |&role: &Role| if role == Role::Row { Role::Row } else { Role::Carried };
    let results = chosen(&own.params, &present(&derived.flows)).map(role).collect();

    let mut arguments: Vec<Tensor> = chosen(operands, &kept).cloned().collect();
    let row_cotangents = cotangents.split_off(carries);
    arguments.extend(conformed(cotangents, &given, operands)?);
    arguments.extend(derive::values(row_cotangents));
    arguments.extend(conformed(sums.clone(), &summed, operands)?);
    arguments.extend(stacks);
    let results = Roles { params, results }.scan(&step, &op.len, !op.reverse, arguments)?;

    let mut found = derive::deltas(&derived.flows, &mut results.into_iter());
    let may_not_run = dim::number(&op.len).is_none_or(|len| len == 0);
    for (found, earlier) in found.iter_mut().zip(sums).skip(captures) {
        match found {
            Some(sum) => sum.masked |= may_not_run || earlier.is_some_and(|earlier| earlier.masked),
            None => *found = earlier,
        }
    }
    Ok(found)
}

fn scan_of(op: &Scan, body: Function) -> Op {
    Op::Scan(Scan { body, ..op.clone() }.into())
}
