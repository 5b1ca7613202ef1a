//! Lifts small reads of large operands out of the branches of a switch.
//!
//! The reverse rule of a switch keeps the operands that it computes again from. In a loop, that would stack
//! a whole array for the sake of one element. A read is total, so it may run whichever branch is taken.

use wengert_ir::{Function, Node, Op, Operands, Result, Type, Value, dim};
use wengert_tape::{Tensor, seam};

use crate::graph::{Emit, Graph, build, is_elementwise, is_view, walk};

/// A read is small if its operand has this many times its elements.
const LEAST_RATIO: i64 = 16;

fn is_small_read(branch: &Function, node: &Node) -> bool {
    let is_read = matches!(node.op, Op::Slice(_) | Op::DynamicSlice { .. } | Op::Gather { .. });
    is_read && node.operands[0].index() < branch.params().len() && {
        let count = |value: Value| dim::number(&branch.ty(value).count());
        match (node.results().next().and_then(count), count(node.operands[0])) {
            (Some(part), Some(whole)) => part <= whole / LEAST_RATIO,
            (part, _) => part.is_some(),
        }
    }
}

/// Whether the node is the kind of arithmetic that finds a position.
fn is_index_arithmetic(branch: &Function, node: &Node) -> bool {
    let is_plain = node.operands.is_empty() && node.op.callees().is_empty();
    (is_plain || is_elementwise(&node.op) || is_view(&node.op))
        && node.results().len() == 1
        && node.results().all(|value| !branch.ty(value).dtype.is_inexact())
}

/// Appends the reads of `branch` that need only its arguments, and returns one entry for each of its nodes.
fn copy_reads(graph: &mut Graph, branch: &Function, arguments: &[Value]) -> Result<Vec<Option<Value>>> {
    let mut reads = Vec::new();
    walk(branch, arguments.iter().copied().map(Some), |node, operands| {
        let is_read = is_small_read(branch, node);
        let early = operands.into_iter().collect::<Option<Operands>>();
        let early = early.filter(|_| is_read || is_index_arithmetic(branch, node));
        let copy = early.map(|operands| graph.copy(node, &operands)).transpose()?.map(|results| results[0]);
        reads.push(copy.filter(|_| is_read));
        Ok(node.results().map(move |_| copy))
    })?;
    Ok(reads)
}

/// A function with the results of the switch, which makes such reads first, if there are any.
pub(super) fn lifted(branches: &[Function], operands: &[Tensor]) -> Result<Option<Function>> {
    if !branches.iter().any(|branch| branch.nodes().iter().any(|node| is_small_read(branch, node))) {
        return Ok(None);
    }
    let mut graph =
        Graph::new(operands.iter().map(|x| seam::type_of(x).cloned()).collect::<Result<Vec<_>>>()?);
    let mut arguments = graph.params();
    let reads = branches.iter().map(|branch| copy_reads(&mut graph, branch, &arguments[1..]));
    let reads = reads.collect::<Result<Vec<_>>>()?;
    arguments.extend(reads.iter().flatten().flatten());
    if arguments.len() == operands.len() {
        return Ok(None);
    }
    let types: Vec<Type> = arguments[1..].iter().map(|&value| graph.graph().ty(value).clone()).collect();
    let mut next_read = operands.len() - 1..;
    let without_reads = |(branch, reads): (&Function, &Vec<Option<Value>>)| {
        let mut reads = reads.iter();
        build(branch.base(), types.clone(), |graph, params| {
            walk(branch, params.iter().copied(), |node, operands| match reads.next() {
                Some(Some(_)) => Ok(next_read.next().map(|k| params[k]).into_iter().collect()),
                _ => graph.copy(node, &operands),
            })
        })
    };
    let branches = branches.iter().zip(&reads).map(without_reads).collect::<Result<_>>()?;
    graph.site = Some(seam::site());
    let results = graph.push(Op::Switch(branches), &arguments)?;
    graph.finish("reads", results.into_vec()).map(Some)
}
