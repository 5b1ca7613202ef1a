//! The derivative rules of the ops that hold functions.

use wengert_ir::{Op, Result};
use wengert_tape::Tensor;

pub(crate) fn apply(op: Op, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    crate::replay::evaluate(&op, operands)
}
