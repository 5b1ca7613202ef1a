//! The eager meaning of every primitive that has one result and no effect.

use smallvec::SmallVec;
use wengert_ir::error::report;
use wengert_ir::{ErrorKind, Op, Result, Type, shape};

use crate::Array;

/// Runs an op's shape rule and its kernel.
///
/// The operands are spent: one that [is exclusive](Array::is_exclusive) may have become the result.
/// Whoever needs an operand afterwards keeps a clone of it, or calls [`eval_borrowed`].
pub fn eval(op: &Op, operands: &mut [Array]) -> Result<Array> {
    eval_borrowed(op, &operands.iter().collect::<SmallVec<[&Array; 3]>>())
}

/// As [`eval`], but it leaves every operand as it is.
pub fn eval_borrowed(op: &Op, operands: &[&Array]) -> Result<Array> {
    shape::infer(op, &operands.iter().map(|x| x.ty()).collect::<SmallVec<[&Type; 3]>>())?;
    Err(report(ErrorKind::Unsupported, format!("`{}` has no kernel yet", op.name())).into())
}
