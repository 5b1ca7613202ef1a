//! The two halves of a sparse product. Their indices, `[…, entries]`, are known to be in range.

use wengert_ir::{Combine, Dim, Op, Result};
use wengert_tape::Tensor;
use wengert_tape::seam::compose::primitive;
use wengert_tape::seam::{filled, type_of};

/// For each entry, the row of the matrices `x` that its index names.
pub(super) fn rows_at(x: Tensor, indices: &Tensor) -> Result<Tensor> {
    Ok(primitive(Op::Gather { axis: x.rank()? - 2 }, [x, indices.expand_dims(-1)]))
}

/// Matrices of `height` rows that start as `start`, to which each row of `terms` is added at its index.
pub(super) fn add_rows(terms: Tensor, indices: &Tensor, height: Dim, start: f64) -> Result<Tensor> {
    let axis = terms.rank()? - 2;
    let sums = filled(&type_of(&terms)?.with_len(axis, height), start);
    Ok(primitive(Op::Scatter { axis, combine: Combine::Add }, [sums, indices.expand_dims(-1), terms]))
}
