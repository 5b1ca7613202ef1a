//! Matrix products on the last two axes. Their operands have passed the shape rule.

use smallvec::SmallVec;
use wengert_ir::{DType, Marks, Result, Type, narrow};
use wengert_runtime::Array;
use wengert_runtime::layout::length;

use super::broadcast_stride;
use super::narrowed::Eager;
use crate::matmul::{Batch, Matrix, Product, Sizes};

fn last_two(x: &Array) -> Matrix {
    let &[.., row_stride, column_stride] = x.strides() else {
        unreachable!("the shape rule admits only matrices")
    };
    Matrix { data: x.as_ptr(), row_stride, column_stride }
}

pub(super) fn matmul(a: &Array, b: &Array, marks: Marks, ty: &Type) -> Result<Array> {
    if ty.dtype.is_half() {
        let wide = matmul(a, b, marks, &ty.with_dtype(DType::F32))?;
        return narrow::rounded(&mut Eager, &wide, ty.dtype, marks.result);
    }
    let stored = [a.dtype(), b.dtype()];
    let rank = ty.rank();
    let sizes = Sizes { m: a.len_of(rank - 2), k: a.len_of(rank - 1), n: b.len_of(rank - 1) };
    let along = |axis: usize| Batch {
        len: length(&ty.shape[axis]),
        a_stride: broadcast_stride(a, rank, axis),
        b_stride: broadcast_stride(b, rank, axis),
    };
    let batch: SmallVec<[Batch; 4]> = (0..rank - 2).map(along).collect();
    // SAFETY: the sizes and strides are the operands' own, and every element of the fresh result is written.
    unsafe {
        let result = Array::uninit(ty)?;
        let (a, b, out) = (last_two(a), last_two(b), result.data());
        Product { dtype: ty.dtype, stored, marks, sizes, a, b, packed: None, out, adds: false }
            .batched(&batch)?;
        Ok(result)
    }
}
