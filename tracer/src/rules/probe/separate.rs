//! A probe for each number that is wanted, if those are few.
//!
//! The probes are then the columns of the Jacobian, so one pass gives the results and their derivatives, and either
//! mode is a product with that. A gradient runs no loop again and stacks nothing, and no derivative can hide the errors
//! of another.
//!
//! Invariant: the function that gives the Jacobian is probed in turn, so the steps follow derivatives of every order.

use wengert_ir::{Custom, ErrorKind, Function, Op, Result, Type, dim};
use wengert_tape::seam::Delta;
use wengert_tape::seam::declare::ABSENT;
use wengert_tape::{DType, Tensor, arange, concat};

use super::{inlined, is_watch, probed};
use crate::batch::Batcher;
use crate::derive::{self, Flow};
use crate::flow::{dependents, is_greatest, most_separate, of_results, runs};
use crate::graph::{chosen, spaced};
use crate::record::trace_closed;
use crate::replay::replay;
use crate::rules::custom::{for_lanes, has_linear_rule};

/// The results of a probed function, and their derivatives.
pub(super) struct Slopes {
    pub results: Vec<Tensor>,
    /// For each result that moves, its marked slopes, with a first axis for the elements of the operands that are
    /// wanted.
    slopes: Vec<Option<Tensor>>,
    wanted: Vec<bool>,
}

/// Whether the forward derivative of `op` may not stand for the reverse one, or may not be taken many times at once.
fn needs_its_own_mode(op: &Op) -> bool {
    // An implicit root is given its value, and both its rules come from one residual.
    let is_root = |op: &Custom| {
        let inputs: Vec<bool> = (0..op.primal.params().len()).map(|k| k < op.inputs).collect();
        op.jvp.is_some() && !of_results(&op.primal, &dependents(&op.primal, &inputs, 0)).contains(&true)
    };
    match op {
        Op::Foreign(_) | Op::Collective(_) => true,
        Op::Custom(op) if is_watch(op) || op.linear || is_root(op) => false,
        Op::Custom(op) => op.vjp.is_some() || op.jvp.as_ref().is_some_and(|rule| !has_linear_rule(op, rule)),
        _ => false,
    }
}

/// How many elements the `wanted` operands have, if each of them should have a probe.
fn count_of_probes(op: &Custom, wanted: &[bool]) -> Option<usize> {
    let is_plain = |ty: &Type| ty.dtype.is_wide_float() || !ty.dtype.is_inexact();
    let mut count = 0_usize;
    for ty in chosen(op.primal.param_types(), wanted) {
        let elements = dim::number(&ty.count()).filter(|_| ty.dtype.is_wide_float())?;
        count = count.checked_add(usize::try_from(elements).ok()?)?;
    }
    let suits = (1..=most_separate(op)?).contains(&count)
        && !wanted[wanted.len() / 2..].contains(&true)
        && op.primal.result_types().all(is_plain)
        && !op.primal.nodes().iter().any(|node| runs(&node.op, needs_its_own_mode));
    suits.then_some(count)
}

/// `(params…, `count` tangents for each that is wanted…) -> (results…, the tangents of those that move…)`, and which
/// those are.
fn pushed(function: &Function, wanted: &[bool], count: usize) -> Result<Option<(Function, Vec<bool>)>> {
    let marked = |flags: &[bool]| -> Vec<Flow> {
        flags.iter().map(|&flag| if flag { Flow::Marked } else { Flow::Zero }).collect()
    };
    let derived = match derive::forward(function, &marked(wanted)) {
        Err(error) if error.kind() == ErrorKind::Derivative => return Ok(None),
        derived => derived?,
    };
    let moves = derive::present(&derived.flows);
    let one = derived.returning(&marked(&moves))?;
    let axes = (0..one.params().len()).map(|k| (k >= wanted.len()).then_some(0));
    let (mut batcher, params) = Batcher::new(&count.into(), one.param_types(), axes, for_lanes);
    let mut results = Vec::new();
    for (k, lanes) in batcher.inline(&one, &params)?.into_iter().enumerate() {
        results.push(match lanes.axis {
            _ if k >= moves.len() => batcher.on_axis(lanes, 0)?,
            None => lanes.value,
            // Batching could not show that the probes share this result.
            Some(_) => return Ok(None),
        });
    }
    let all = batcher.graph.finish(one.base(), results)?;
    Ok(Some((inlined(&all, is_greatest)?, moves)))
}

/// The elements of `tensors` in one column, which broadcasts with slopes `like` these and has their dtype.
fn column<'a>(tensors: impl Iterator<Item = &'a Tensor>, like: &Tensor) -> Result<Tensor> {
    let (dtype, mut shape) = (like.dtype()?, vec![1.into(); like.rank()?]);
    shape[0] = like.dim(0);
    Ok(concat(tensors.map(|x| x.flatten().cast(dtype)), 0).reshape(shape))
}

/// For each of the `directions`, `count` tangents. Each moves one element of them all, and is absent in the others.
fn seeds(directions: &[Tensor], count: usize) -> Result<Vec<Tensor>> {
    let (probes, mut first) = (arange(count, DType::I64).expand_dims(1), 0);
    let seed = |direction: &Tensor| {
        let (shape, flat) = (direction.shape()?, direction.flatten());
        let hits = probes.equal(arange(flat.dim(0), DType::I64) + first);
        first += shape.iter().product::<usize>() as i64;
        Ok(hits.select(flat, ABSENT).reshape([vec![count], shape].concat()))
    };
    directions.iter().map(seed).collect()
}

impl Slopes {
    /// Runs `op`, if each element of the `wanted` operands should have a probe.
    pub fn of(op: &Custom, operands: &[Tensor], wanted: &[bool]) -> Result<Option<Self>> {
        let (Some(count), Some(most)) = (count_of_probes(op, wanted), most_separate(op)) else {
            return Ok(None);
        };
        let Some((pushed, moves)) = pushed(&op.primal, wanted, count)? else { return Ok(None) };
        let half = operands.len() / 2;
        let jacobian = trace_closed("slopes", op.primal.param_types().to_vec(), |operands| {
            let usable = |size: &Tensor| (size.greater(0.0) & size.is_finite()).select(size, 1.0);
            let sizes: Vec<Tensor> = chosen(&operands[half..], wanted).map(usable).collect();
            let mut results = replay(&pushed, [operands, seeds(&sizes, count)?].concat())?;
            for tangents in &mut results[moves.len()..] {
                *tangents = Delta::new(tangents.clone(), true).over(column(sizes.iter(), tangents)?).tensor;
            }
            Ok(results)
        })?;
        // The directions are now operands too, which no derivative wants.
        let directions = &operands[half..];
        let mut results =
            crate::rules::apply(probed(&jacobian, most)?, [operands, directions, directions].concat())?;
        let slopes = spaced(results.split_off(moves.len()), &moves).collect();
        Ok(Some(Self { results, slopes, wanted: wanted.to_vec() }))
    }

    /// A linear function of the `operands` with the derivatives that the results have.
    pub fn times(&self, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let product = |(slopes, result): (&Option<Tensor>, &Tensor)| {
            let Some(slopes) = slopes else { return Ok(result.clone()) };
            let factors = column(chosen(operands, &self.wanted), slopes)?;
            Ok(Delta::new(slopes.clone(), true).times(factors).tensor.sum_over(0))
        };
        self.slopes.iter().zip(&self.results).map(product).collect()
    }
}
