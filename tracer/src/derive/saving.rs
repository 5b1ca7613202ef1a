//! Splits the reverse derivative of a function in two, so that it need not compute the function again.
//!
//! Which cotangents will come is not known when the function runs. So it saves the *residuals* that the derivative
//! for all of them needs. The derivative for those that do come takes the residuals as parameters, and computes
//! again only what is not among them.

use wengert_ir::{Function, Op, Result, Value, dim};
use wengert_tape::seam::Want;

use super::{Flow, backward, connected};
use crate::flow::runs;
use crate::graph::{Graph, build};
use crate::passes::{Pass, Passes, without_effects};
use crate::rules::residuals::{copy_possible, of_call};

/// Arithmetic on no more elements than this is quicker to repeat than its results are to keep.
const FEW_ELEMENTS: i64 = 16;

/// A function that also returns what its derivative needs.
#[derive(Clone)]
pub struct Saving {
    /// It has the results of the function, and then those residuals that are not among them.
    pub forward: Function,
    /// The position of each residual among those results.
    pub residuals: Vec<usize>,
    /// The residuals alone, from the same parameters.
    recall: Function,
}

fn shared(function: &Function) -> Result<Function> {
    Passes::only(&[Pass::Inline, Pass::Share]).run(function)
}

fn pruned(function: &Function) -> Result<Function> {
    Passes::only(&[Pass::Prune]).run(function)
}

/// Drops from `values` those that take only a little arithmetic to make.
fn keep_dear(function: &Function, values: &mut Vec<Value>) {
    let mut is_dear = vec![false; function.value_count()];
    let is_large =
        |value: Value| dim::number(&function.ty(value).count()).is_none_or(|count| count > FEW_ELEMENTS);
    for node in function.nodes() {
        let is_long = !node.op.callees().is_empty()
            || node.operands.iter().copied().chain(node.results()).any(is_large);
        node.results().for_each(|value| is_dear[value.index()] = is_long);
    }
    values.retain(|value| is_dear[value.index()]);
}

impl Saving {
    /// That of `function` for its `wanted` parameters, unless nothing is worth saving.
    pub fn of(function: &Function, wanted: &[bool]) -> Result<Option<Self>> {
        // A foreign routine runs for a derivative only if that is asked for.
        if function.nodes().iter().any(|node| runs(&node.op, |op| matches!(op, Op::Foreign(_)))) {
            return Ok(None);
        }
        let flow = |(is_connected, ty): (bool, &wengert_ir::Type)| {
            if is_connected && ty.dtype.is_inexact() { Flow::Plain } else { Flow::Zero }
        };
        let flows: Vec<Flow> =
            connected(function, wanted).into_iter().zip(function.result_types()).map(flow).collect();
        let derived = backward(function, &Want::marks(wanted), &flows, &[])?;
        let whole = pruned(&shared(&without_effects(&derived.returning(&derived.flows)?)?)?)?;
        let mut saved = of_call(&whole, wanted.len());
        keep_dear(&whole, &mut saved);
        if saved.is_empty() {
            return Ok(None);
        }
        let recall = build(function.base(), function.param_types().to_vec(), |graph, params| {
            let mut known: Vec<_> = params.iter().copied().map(Some).collect();
            known.resize(whole.value_count(), None);
            let values = copy_possible(graph, &whole, known)?;
            Ok(saved
                .iter()
                .map(|value| values[value.index()].expect("a residual needs no cotangent"))
                .collect())
        })?;

        let mut graph = Graph::like(function);
        let params = graph.params();
        let results = [graph.inline(function, &params)?, graph.inline(&recall, &params)?].concat();
        let both = shared(&graph.finish(function.base(), results)?)?;
        let (own, mut residuals) = (function.results().len(), Vec::new());
        let forward = build(function.base(), function.param_types().to_vec(), |graph, params| {
            let mut results = graph.inline(&both, params)?;
            for residual in results.split_off(own) {
                let position = results[..own].iter().position(|&result| result == residual);
                residuals.push(position.unwrap_or(results.len()));
                results.extend(position.is_none().then_some(residual));
            }
            Ok(results)
        })?;
        Ok(Some(Self { forward, residuals, recall }))
    }

    /// A [`backward`] derivative of the function, with the residuals as further parameters.
    pub fn resumed(&self, derivative: &Function) -> Result<Function> {
        let derivative = pruned(&shared(derivative)?)?;
        let both = shared(&build(derivative.base(), derivative.param_types().to_vec(), |graph, params| {
            let own = &params[..self.recall.params().len()];
            Ok([graph.inline(&self.recall, own)?, graph.inline(&derivative, params)?].concat())
        })?)?;
        let (residuals, cotangents) = both.results().split_at(self.residuals.len());
        let types = derivative.param_types().iter().chain(self.recall.result_types()).cloned();
        pruned(&build(derivative.base(), types, |graph, params| {
            let (own, saved) = params.split_at(derivative.params().len());
            let mut known: Vec<_> = own.iter().copied().map(Some).collect();
            known.resize(both.value_count(), None);
            residuals.iter().zip(saved).for_each(|(value, &param)| known[value.index()] = Some(param));
            let values = copy_possible(graph, &both, known)?;
            Ok(cotangents
                .iter()
                .map(|value| values[value.index()].expect("every parameter is known"))
                .collect())
        })?)
    }
}
