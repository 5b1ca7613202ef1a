//! Keeps every product apart from the sum that takes it, so that no back end fuses the two.

use wengert_ir::{Binary, Function, Op, Result, Unary};

use super::Rewritten;
use crate::graph::rebuild;

/// Puts a barrier after each product of floats.
pub fn round_products(function: &Function) -> Result<Function> {
    round_within(function, &mut Rewritten::default())
}

fn round_within(function: &Function, callees: &mut Rewritten) -> Result<Function> {
    rebuild(function, |graph, node, operands| {
        let results = graph.push(callees.callees(&node.op, round_within)?, &operands)?;
        let is_product = matches!(node.op, Op::Binary(Binary::Mul) | Op::Unary(Unary::Square) | Op::MatMul);
        match is_product && graph.ty(results[0]).dtype.is_inexact() {
            true => graph.push(Op::Barrier, &results),
            false => Ok(results),
        }
    })
}
