//! What the distributions of vectors and matrices share. Those are the last axes, and the others broadcast.

use wengert_ir::Result;
use wengert_tape::seam::to_ir;
use wengert_tape::{DType, Operand, Tensor};

/// `x` in a dtype that has all the ops: `f32` or `f64`.
pub(super) fn in_working_dtype(x: &Tensor) -> Result<Tensor> {
    Ok(if x.dtype()? == DType::F64 { x.clone() } else { x.cast(DType::F32) })
}

/// Whether `x`, which was computed in `dtype` and should be `exact`, is near enough.
///
/// The margin in `f64` leaves room for a finite difference.
pub(super) fn is_near(x: &Tensor, exact: impl Operand, dtype: DType) -> Tensor {
    let margin = match to_ir(dtype).size() {
        8.. => 1e-5,
        4.. => 1e-4,
        _ => 2e-2,
    };
    (x.stop_gradient() - exact).abs().less_equal(margin)
}

pub(super) fn adds_up_to_one(x: &Tensor) -> Result<Tensor> {
    Ok(is_near(&x.stop_gradient().cast(DType::F64).sum_over(-1), 1.0, x.dtype()?))
}

pub(super) fn diagonal(matrices: &Tensor) -> Tensor {
    matrices.diagonal(0, [-2, -1])
}
