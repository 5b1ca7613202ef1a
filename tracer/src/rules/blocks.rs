//! Cuts a long scan of checkpointed steps into checkpointed blocks.
//!
//! Checkpointing a step still stacks its carries. With blocks of blocks, the reverse derivative holds at
//! most [`MAX_STEPS`] carries for each level, and runs the loop once more for each level.

use smallvec::smallvec;
use wengert_ir::{Dim, Function, Op, Result, Scan, Shape, Span, Type, Value, dim};
use wengert_tape::{Tensor, seam};

use super::repeat::TRIPS;
use crate::graph::{Emit, Graph, build};

/// The most steps that are differentiated as one scan.
const MAX_STEPS: i64 = 128;

/// The length of a block, if a scan of `len` steps needs blocks. The levels come out about equally long.
fn block_len(len: &Dim) -> Option<i64> {
    match dim::number(len) {
        Some(..=MAX_STEPS) => None,
        Some(len) => {
            let levels = (len - 1).ilog(MAX_STEPS) + 1;
            (2..=MAX_STEPS).find(|block| block.checked_pow(levels).is_none_or(|all| all >= len))
        }
        // A named length is cut once. Its quotient by a block is not a bare name.
        None => dim::names(len)
            .first()
            .filter(|name| **name != TRIPS && *len == dim::named(name))
            .map(|_| MAX_STEPS),
    }
}

/// A function with the results of `op`, made of shorter scans, if it has checkpoints and is long.
pub(super) fn in_blocks(op: &Scan, operands: &[Tensor]) -> Result<Option<Function>> {
    let has_checkpoint = op.body.nodes().iter().any(|node| matches!(node.op, Op::Checkpoint(_)));
    let Some(block) = block_len(&op.len).filter(|_| has_checkpoint) else { return Ok(None) };
    let types = operands.iter().map(|x| seam::type_of(x).cloned()).collect::<Result<Vec<_>>>()?;
    let whole = &op.len / block * block;
    let rest = &op.len - &whole;
    let function = build("blocks", types, |graph, params| {
        graph.site = Some(seam::site());
        let (mut carries, mut parts) = (params[..op.carries].to_vec(), Vec::new());
        let mut spans = [(Dim::from(0), whole.clone(), true), (whole, rest, false)];
        if op.reverse {
            spans.reverse();
        }
        for (start, len, is_blocked) in spans.into_iter().filter(|span| span.1 != 0) {
            let rows = Op::Slice(Span { axis: 0, start, step: 1, len: len.clone() });
            for (k, &param) in params.iter().enumerate().skip(op.carries) {
                carries.push(if k < op.carries + op.xs {
                    graph.emit(rows.clone(), &[param])?
                } else {
                    param
                });
            }
            let part = Scan { len, ..op.clone() };
            carries = match is_blocked {
                true => scan_of_blocks(graph, &part, block, carries)?,
                false => graph.push(Op::Scan(part.into()), &carries)?.into_vec(),
            };
            parts.insert(if op.reverse { 0 } else { parts.len() }, carries.split_off(op.carries));
        }
        for k in 0..parts[0].len() {
            let pieces: Vec<Value> = parts.iter().map(|part| part[k]).collect();
            carries.push(graph.emit(Op::Concat { axis: 0 }, &pieces)?);
        }
        Ok(carries)
    });
    function.map(Some)
}

/// Appends `op`, whose length is a multiple of `block`, as a scan of checkpointed scans.
fn scan_of_blocks(graph: &mut Graph, op: &Scan, block: i64, mut operands: Vec<Value>) -> Result<Vec<Value>> {
    let (blocks, site) = (&op.len / block, graph.site);
    let mut types: Vec<Type> = op.body.param_types().to_vec();
    for k in op.carries..op.carries + op.xs {
        types[k].shape.insert(0, block.into());
        let shape = [&blocks].into_iter().chain(&types[k].shape).cloned().collect();
        operands[k] = graph.reshape(operands[k], shape)?;
    }
    let only = |op: Op| {
        build("block", types.clone(), |graph, params| {
            graph.site = site;
            graph.push(op, params).map(|results| results.into_vec())
        })
    };
    let body = only(Op::Checkpoint(only(Op::Scan(Scan { len: block.into(), ..op.clone() }.into()))?))?;
    let mut results = graph.push(Op::Scan(Scan { body, len: blocks, ..op.clone() }.into()), &operands)?;
    for stack in &mut results[op.carries..] {
        let mut shape: Shape = smallvec![op.len.clone()];
        shape.extend(graph.shape(*stack).into_iter().skip(2));
        *stack = graph.reshape(*stack, shape)?;
    }
    Ok(results.into_vec())
}
