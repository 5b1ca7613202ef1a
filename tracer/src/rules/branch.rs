//! Rules for the ops that run one of their functions once: `switch`, `with_size` and `checkpoint`.

use wengert_ir::{Op, Result};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Want};

use super::Deltas;
use crate::derive::{self, Derived, Flow};
use crate::replay;

/// How many operands come before those that the functions take.
fn leading(op: &Op) -> usize {
    usize::from(matches!(op, Op::Switch(_) | Op::WithSize(_)))
}

/// `op` on a derivative of each function, and the flows of the deltas that they all then return.
/// The deltas are added to `sums`, which may be empty.
fn derived(
    op: &Op,
    sums: &[Flow],
    derive: impl FnMut(&wengert_ir::Function) -> Result<Derived>,
) -> Result<(Op, Vec<Flow>)> {
    let each = op.callees().into_iter().map(derive).collect::<Result<Vec<_>>>()?;
    let mut flows = each[0].flows.clone();
    for other in &each[1..] {
        flows.iter_mut().zip(&other.flows).for_each(|(flow, &other)| *flow = flow.either(other));
    }
    // A plain sum stays plain, even in a branch that adds nothing to it.
    for (flow, &sum) in flows.iter_mut().zip(sums).filter(|(flow, _)| **flow != Flow::Zero) {
        *flow = if sum == Flow::Plain { sum } else { *flow };
    }
    let mut each = each.iter();
    let op = op.map_callees(|_| each.next().expect("each callee has a derivative").returning(&flows))?;
    Ok((op, flows))
}

pub(super) fn push(op: &Op, mut operands: Vec<Tensor>, tangents: Deltas) -> Result<(Vec<Tensor>, Deltas)> {
    let given = Flow::of(&tangents[leading(op)..]);
    let (op, flows) = derived(op, &[], |callee| derive::forward(callee, &given))?;
    operands.extend(derive::values(tangents));
    super::apply(op, operands).map(|results| derive::split_tangents(results, &flows))
}

pub(super) fn transpose(
    op: &Op,
    operands: &[Tensor],
    wants: &[Want],
    cotangents: Deltas,
    sums: Deltas,
) -> Result<Deltas> {
    let (skipped, given, summed) = (leading(op), Flow::of(&cotangents), Flow::of(&sums));
    let (op, flows) = derived(op, &summed[skipped..], |callee| {
        derive::backward(callee, &wants[skipped..], &given, &summed[skipped..])
    })?;
    let (op, operands) = match op {
        // Behind barriers, the recomputation is not shared with the original.
        Op::Checkpoint(callee) => {
            (Op::Call(callee), operands.iter().map(|x| seam::apply(Op::Barrier, [x.clone()])).collect())
        }
        op => (op, operands.to_vec()),
    };
    let operands = operands.into_iter().chain(derive::values(cotangents)).chain(derive::values(sums.clone()));
    let results = replay::apply(&op, operands.collect())?;
    let found = [vec![None; skipped], derive::deltas(&flows, &mut results.into_iter())].concat();
    Ok(found.into_iter().zip(sums).map(|(found, sum)| found.or(sum)).collect())
}
