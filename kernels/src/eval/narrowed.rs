//! Runs ops that add up complex numbers, halves and bytes by the definitions of [`wengert_ir::narrow`], as back ends do.

use wengert_ir::narrow::{self, Emit};
use wengert_ir::{Combine, DType, Op, Result, Type};
use wengert_runtime::Array;

/// Computes each op at once.
pub(super) struct Eager;

impl Emit for Eager {
    type Value = Array;

    fn ty(x: &Array) -> &Type {
        x.ty()
    }

    fn is_by_columns(x: &Array) -> bool {
        matches!(x.strides(), [.., 1, across] if *across != 1)
    }

    fn emit(&mut self, op: Op, operands: &[&Array]) -> Result<Array> {
        super::eval_borrowed(&op, operands)
    }
}

/// The result of an op that adds many elements up, if it gives a `dtype` that its kernel does not take.
pub(super) fn rewrite(op: &Op, operands: &[&Array], dtype: DType) -> Option<Result<Array>> {
    match op {
        _ if !narrow::accumulates(op) => None,
        // These add in place.
        Op::Scatter { combine: Combine::Add, .. } if !dtype.is_half() => None,
        // These widen a block at a time.
        Op::MatMul | Op::MatMulPresent(_) if dtype.is_half() => None,
        _ if dtype.is_narrow() => Some(narrow::in_wider(&mut Eager, op, operands)),
        _ if !dtype.is_complex() => None,
        Op::MatMul | Op::MatMulPresent(_) => Some(narrow::product(&mut Eager, op, operands[0], operands[1])),
        _ => Some(narrow::on_pairs(&mut Eager, op, operands)),
    }
}
