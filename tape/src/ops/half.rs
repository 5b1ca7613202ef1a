//! Runs an op that is made of others in `f32`, so that halves are rounded once.

use wengert_ir::{DType, Result};

use crate::Tensor;
use crate::dtype::from_ir;

/// `body` of the operands. If the first is a half, it is given `f32`s for the halves, and an `f32` result is rounded back.
#[inline]
pub fn widened<const N: usize>(
    operands: [&Tensor; N],
    body: impl FnOnce([Tensor; N]) -> Result<Tensor>,
) -> Result<Tensor> {
    let dtype = operands[0].element_type();
    body(operands.map(|x| if dtype.is_half() { widen(x) } else { x.clone() }))
        .map(|result| rounded(result, dtype))
}

/// `x` as `f32`s if it has halves.
pub(crate) fn widen(x: &Tensor) -> Tensor {
    if x.element_type().is_half() { x.cast(crate::DType::F32) } else { x.clone() }
}

/// The result of an op on widened operands, which had this `dtype`.
#[inline]
pub(crate) fn rounded(result: Tensor, dtype: DType) -> Tensor {
    if dtype.is_half() && result.element_type() == DType::F32 { result.cast(from_ir(dtype)) } else { result }
}
