//! Decides what the backward loop of a scan finds stacked, and what it computes again.
//!
//! Invariant: nothing that is the same in every step is stacked, and nor is a row of an operand.
//! Invariant: what lies behind a barrier is never stacked. That is all that a checkpoint needs.

use wengert_ir::{Binary, Function, Node, Op, Operands, Result, Scan, Type, Unary, Value};

use crate::graph::{Graph, build, chosen, is_view, spaced};
use crate::passes::{Pass, Passes, without_effects};

pub(super) struct Split {
    /// The body's carries, and a row of each residual. There is none if nothing is stacked.
    pub residuals: Option<Function>,
    /// The step without the carries that change, and with the residuals after its other parameters.
    pub step: Function,
    /// For each carry, whether the body returns it as it came.
    pub fixed: Vec<bool>,
}

/// When a value of the backward step can be known.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum When {
    /// Before either loop.
    Invariant,
    /// In either loop, at little cost.
    Derivable,
    /// In the forward loop only.
    Forward,
    /// In the backward loop only.
    Backward,
}

/// Whether computing it again costs less than storing it. A comparison of floats is not, so that it cannot
/// come out otherwise when a multiply-add is fused.
fn is_cheap(function: &Function, node: &Node) -> bool {
    match node.op {
        Op::Unary(Unary::Conj | Unary::Real | Unary::Imag) | Op::Binary(Binary::Complex) | Op::Pairs => true,
        Op::Unary(op) => matches!(
            op,
            Unary::Neg | Unary::Abs | Unary::Square | Unary::Not | Unary::UnsignZero | Unary::Presence
        ),
        Op::Binary(
            Binary::Add
            | Binary::Sub
            | Binary::Mul
            | Binary::MulMasked
            | Binary::MulPresent
            | Binary::And
            | Binary::Or,
        ) => true,
        Op::Binary(op) => op.is_comparison() && !function.ty(node.operands[0]).dtype.is_inexact(),
        Op::Cast(dtype) => dtype.is_inexact() || !function.ty(node.operands[0]).dtype.is_inexact(),
        Op::Select | Op::StopGradient | Op::Redirect | Op::DynamicSlice { .. } | Op::Gather { .. } => true,
        ref op => is_view(op),
    }
}

/// Whether `operand` is sure to take no more room than the result of `op` on it.
fn is_no_larger(op: &Op, operand: &Type, result: &Type) -> bool {
    let picks = matches!(op, Op::Slice(_) | Op::DynamicSlice { .. } | Op::Gather { .. });
    !picks && operand.dtype.size() <= result.dtype.size()
}

fn latest(node: &Node, times: &[When]) -> When {
    node.operands.iter().map(|value| times[value.index()]).max().unwrap_or(When::Invariant)
}

/// The values of `step` to stack for its `cotangents`, given when its parameters are known.
fn choose(step: &Function, cotangents: &[Value], mut times: Vec<When>) -> Vec<Value> {
    for node in step.nodes() {
        let time = match latest(node, &times) {
            _ if node.op == Op::Barrier || node.op.has_effects() => When::Backward,
            When::Derivable if !is_cheap(step, node) => When::Forward,
            time => time,
        };
        times.extend(node.results().map(|_| time));
    }
    let runs_backward = |node: &Node| node.results().all(|value| times[value.index()] == When::Backward);
    let mut needed = vec![false; step.value_count()];
    let uses = step.nodes().iter().filter(|node| runs_backward(node)).flat_map(|node| &node.operands);
    uses.chain(cotangents).for_each(|value| needed[value.index()] = times[value.index()] == When::Forward);

    // A cheap function of one value gives way to that value, which others may need too.
    for node in step.nodes().iter().rev().filter(|node| is_cheap(step, node)) {
        let result = node.results().next().expect("a cheap op has one result");
        let mut changing = node.operands.iter().filter(|value| times[value.index()] == When::Forward);
        if needed[result.index()]
            && let Some(&only) = changing.next()
            && changing.all(|&other| other == only)
            && is_no_larger(&node.op, step.ty(only), step.ty(result))
        {
            (needed[result.index()], needed[only.index()]) = (false, true);
        }
    }

    let mut stacked: Vec<Value> = chosen(step.params(), &needed).collect();
    stacked.iter().for_each(|value| times[value.index()] = When::Derivable);
    for node in step.nodes() {
        let follows = is_cheap(step, node) && latest(node, &times) <= When::Derivable;
        for value in node.results() {
            if times[value.index()] == When::Forward && (follows || needed[value.index()]) {
                times[value.index()] = When::Derivable;
                stacked.extend((!follows).then_some(value));
            }
        }
    }
    stacked
}

/// The values that the reverse `derivative` of a call should be given. Its first parameters are the call's `operands`.
pub(crate) fn of_call(derivative: &Function, operands: usize) -> Vec<Value> {
    let time = |k: usize| if k < operands { When::Derivable } else { When::Backward };
    choose(derivative, derivative.results(), (0..derivative.params().len()).map(time).collect())
}

/// Copies every node of `function` whose operands can be had, and returns all the values. `known` has the
/// parameters, and any other value that need not be computed.
pub(crate) fn copy_possible(
    graph: &mut Graph,
    function: &Function,
    mut known: Vec<Option<Value>>,
) -> Result<Vec<Option<Value>>> {
    for node in function.nodes() {
        if let Some(operands) =
            node.operands.iter().map(|value| known[value.index()]).collect::<Option<Operands>>()
        {
            for (old, new) in node.results().zip(graph.copy(node, &operands)?) {
                known[old.index()].get_or_insert(new);
            }
        }
    }
    Ok(known)
}

/// Splits the backward `step` of a scan, which starts with the parameters and the carries of the scan's body.
pub(super) fn split(scan: &Scan, step: &Function) -> Result<Split> {
    // Sharing first keeps one value from being stacked twice.
    let (body, step) = (&scan.body, &Passes::only(&[Pass::Share, Pass::Prune]).run(step)?);
    let fixed: Vec<bool> = (0..scan.carries).map(|k| body.results()[k].index() == k).collect();
    let time = |k: usize| match fixed.get(k) {
        Some(false) => When::Forward,
        None if k < scan.carries + scan.xs => When::Derivable,
        _ if k < body.params().len() => When::Invariant,
        _ => When::Backward,
    };
    let times: Vec<When> = (0..step.params().len()).map(time).collect();
    let kept: Vec<bool> = times.iter().map(|&time| time != When::Forward).collect();
    let (carries, cotangents) = step.results().split_at(scan.carries);
    let stacked = choose(step, cotangents, times);
    let found = |values: &[Option<Value>], wanted: &[Value]| -> Vec<Value> {
        wanted.iter().map(|value| values[value.index()].expect("a value is stacked or derivable")).collect()
    };
    let unknown = || std::iter::repeat(None);

    let residuals = (!stacked.is_empty()).then(|| {
        let forward = build(body.base(), body.param_types().to_vec(), |graph, params| {
            let known = params.iter().copied().map(Some).chain(unknown()).take(step.value_count()).collect();
            Ok(found(&copy_possible(graph, step, known)?, &[carries, &stacked].concat()))
        })?;
        without_effects(&forward)
    });

    let types = chosen(step.param_types(), &kept).chain(stacked.iter().map(|&value| step.ty(value)));
    let rest = build(step.base(), types.cloned(), |graph, params| {
        let (own, rows) = params.split_at(params.len() - stacked.len());
        let mut known: Vec<_> =
            spaced(own.iter().copied(), &kept).chain(unknown()).take(step.value_count()).collect();
        stacked.iter().zip(rows).for_each(|(value, &row)| known[value.index()] = Some(row));
        Ok(found(&copy_possible(graph, step, known)?, cotangents))
    })?;
    let step = Passes::only(&[Pass::Prune]).run(&rest)?;
    Ok(Split { residuals: residuals.transpose()?, step, fixed })
}
