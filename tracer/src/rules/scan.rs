//! Rules for `scan`. Its forward derivative carries the tangents along. Its reverse derivative stacks
//! residuals, and then visits the rows in the other direction.
//!
//! Invariant: the cotangent of a capture is a carry that each step adds to in place, so a step that reads
//! one element of a long array costs as little backward as forward.

use wengert_ir::{DType, Function, Op, Result, Scan, dim};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Delta, Want};

use super::Deltas;
use super::residuals::{self, Split};
use crate::derive::{self, Derived, Flow, present};
use crate::flow::{dependents, sources};
use crate::graph::{Emit, build, chosen};
use crate::loops::{Role, Roles};

/// A delta may move on by only one carry with each derivation. After this many, it is taken to reach all that it can.
const EXACT_ROUNDS: usize = 3;

/// Derives a body until the flows of its carries hold for every step. Returns the flows that it must give too.
///
/// `reach` tells which carries may get a delta from some others, in any number of steps.
fn settle(
    carried: &mut [Flow],
    reach: impl Fn(&[bool]) -> Vec<bool>,
    mut derive: impl FnMut(&[Flow]) -> Result<Derived>,
) -> Result<(Derived, Vec<Flow>)> {
    let mut rounds = 0;
    loop {
        let derived = derive(carried)?;
        let mut flows = derived.flows.clone();
        flows.iter_mut().zip(&*carried).for_each(|(next, own)| *next = own.either(*next));
        if flows[..carried.len()] == *carried {
            return Ok((derived, flows));
        }
        let changed: Vec<bool> = carried.iter().zip(&flows).map(|(old, new)| old != new).collect();
        carried.copy_from_slice(&flows[..carried.len()]);
        rounds += 1;
        if rounds >= EXACT_ROUNDS {
            chosen(carried.iter_mut(), &reach(&changed)).for_each(|flow| *flow = Flow::Marked);
        }
    }
}

/// The flags of the parameters of `body`, cleared for those that can have no delta.
fn floats(body: &Function, flags: impl IntoIterator<Item = bool>) -> Vec<bool> {
    flags.into_iter().zip(body.param_types()).map(|(flag, ty)| flag && ty.dtype.is_inexact()).collect()
}

/// The tensors of the deltas that need a value by `flows`, which have the types of `like`.
fn conformed(deltas: Deltas, flows: &[Flow], like: &[Tensor]) -> Result<Vec<Tensor>> {
    let tensor = |((delta, &flow), like): ((Option<Delta>, &Flow), _)| {
        seam::type_of(like).map(|ty| derive::conformed(delta, flow, ty))
    };
    chosen(deltas.into_iter().zip(flows).zip(like), &present(flows)).map(tensor).collect()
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
    let reach = |changed: &[bool]| floats(body, dependents(body, changed, changed.len()));
    let (derived, flows) =
        settle(carried, reach, |carried| derive::forward(body, &[carried, others].concat()))?;
    operands.extend(conformed(tangents, &given, &operands)?);
    roles.params.extend(chosen(roles.params.clone(), &present(&given)));
    roles.results.extend(chosen(roles.results.clone(), &present(&flows)));
    Ok(Pushed { body: derived.returning(&flows)?, roles, operands, flows })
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
    wants: &[Want],
    mut cotangents: Deltas,
    sums: Deltas,
) -> Result<Deltas> {
    let (body, carries, captures) = (&op.body, op.carries, op.carries + op.xs);
    let is_half =
        |k: usize| k >= captures && wants[k] != Want::Nothing && body.param_types()[k].dtype.is_half();
    if (0..operands.len()).any(is_half) {
        return transpose_widened(op, operands, wants, cotangents, sums, &is_half);
    }
    let wanted: Vec<bool> = wants.iter().map(|&want| want != Want::Nothing).collect();
    let wanted = &dependents(body, &wanted, carries)[..operands.len()];
    // The cotangent of a carry goes on into the step before.
    let step_wants = [&Want::marks(&wanted[..carries]), &wants[carries..]].concat();
    cotangents
        .iter_mut()
        .zip(&wanted[..carries])
        .filter(|(_, wanted)| !**wanted)
        .for_each(|(d, _)| *d = None);
    let mut given = Flow::of(&cotangents);
    let sum_flow = |k: usize| match (step_wants[k], &sums[k]) {
        (want, _) if want == Want::Nothing || k < captures => Flow::Zero,
        (_, Some(sum)) if !sum.is_marked => Flow::Plain,
        (Want::Values, _) => Flow::Plain,
        _ => Flow::Marked,
    };
    let summed: Vec<Flow> = (0..wanted.len()).map(sum_flow).collect();
    let (carried, rows) = given.split_at_mut(carries);
    let reach = |changed: &[bool]| {
        let reached = sources(body, changed, carries).into_iter().zip(wanted);
        floats(body, reached.map(|(reached, &wanted)| reached && wanted))
    };
    let (derived, mut flows) = settle(carried, reach, |carried| {
        derive::backward_with_results(body, carries, &step_wants, &[carried, rows].concat(), &summed)
    })?;
    // A step may make every element of a sum present, but they stay absent if there is no step.
    if dim::number(&op.len).is_none_or(|len| len == 0) {
        let marked =
            flows.iter_mut().zip(&summed).filter(|(flow, sum)| **flow != Flow::Zero && **sum == Flow::Marked);
        marked.for_each(|(flow, _)| *flow = Flow::Marked);
    }

    // The step takes the body's parameters, then the cotangents of its carries and rows, then the sums.
    let step = derived.returning(&flows)?;
    let Split { residuals, step, fixed } = residuals::split(op, &step)?;
    if let Some(levels) = super::levels::in_levels(op, residuals.as_ref(), &step, operands)? {
        return super::branch::transpose(&Op::Call(levels), operands, wants, cotangents, sums);
    }
    let stacks = residuals.map(|body| super::apply(scan_of(op, body), operands.to_vec())).transpose()?;
    let stacks = stacks.map_or(Vec::new(), |mut results| results.split_off(carries));

    let own = Roles::of(body, carries, op.xs);
    let kept: Vec<bool> = fixed.iter().copied().chain(vec![true; operands.len() - carries]).collect();
    let role = |&role: &Role| if role == Role::Row { Role::Row } else { Role::Captured };
    let mut params: Vec<Role> = chosen(&own.params, &kept).map(role).collect();
    params.extend(chosen(&own.results, &present(&given)));
    let role = |&flow: &Flow| if flow == Flow::Zero { Role::Captured } else { Role::Carried };
    params.extend(chosen(&flows, &present(&summed)).map(role));
    params.extend(vec![Role::Row; stacks.len()]);
    let role = |&role: &Role| if role == Role::Row { Role::Row } else { Role::Carried };
    let results = chosen(&own.params, &present(&flows)).map(role).collect();

    let mut arguments: Vec<Tensor> = chosen(operands, &kept).cloned().collect();
    let row_cotangents = cotangents.split_off(carries);
    arguments.extend(conformed(cotangents, &given, operands)?);
    arguments.extend(derive::values(row_cotangents));
    arguments.extend(conformed(sums.clone(), &summed, operands)?);
    arguments.extend(stacks);
    let results = Roles { params, results }.scan(&step, &op.len, !op.reverse, arguments)?;

    let found = derive::deltas(&flows, &mut results.into_iter());
    Ok(found.into_iter().zip(sums).map(|(found, earlier)| found.or(earlier)).collect())
}

/// As [`transpose`], with the captures that are halves passed as `f32`s. A running total in `bf16` would stall at 256 terms.
fn transpose_widened(
    op: &Scan,
    operands: &[Tensor],
    wants: &[Want],
    cotangents: Deltas,
    sums: Deltas,
    is_half: &dyn Fn(usize) -> bool,
) -> Result<Deltas> {
    let types = op.body.param_types();
    let wide = |k: usize| if is_half(k) { types[k].with_dtype(DType::F32) } else { types[k].clone() };
    let body = build(op.body.base(), (0..types.len()).map(wide), |graph, params| {
        let mut arguments = params.to_vec();
        for k in (0..types.len()).filter(|&k| is_half(k)) {
            arguments[k] = graph.emit(Op::Cast(types[k].dtype), &[params[k]])?;
        }
        graph.inline(&op.body, &arguments)
    })?;
    let cast = |deltas: Deltas, dtype: &dyn Fn(usize) -> DType| -> Deltas {
        let each = |(k, d): (usize, Option<Delta>)| d.map(|d| if is_half(k) { d.cast(dtype(k)) } else { d });
        deltas.into_iter().enumerate().map(each).collect()
    };
    let widened =
        |(k, x): (usize, &Tensor)| if is_half(k) { x.cast(wengert_tape::DType::F32) } else { x.clone() };
    let operands: Vec<Tensor> = operands.iter().enumerate().map(widened).collect();
    let found =
        transpose(&Scan { body, ..op.clone() }, &operands, wants, cotangents, cast(sums, &|_| DType::F32))?;
    Ok(cast(found, &|k| types[k].dtype))
}

fn scan_of(op: &Scan, body: Function) -> Op {
    Op::Scan(Scan { body, ..op.clone() }.into())
}
