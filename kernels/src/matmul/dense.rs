//! One product of floats, by faer, or in a build without it by the `gemm` crate that faer stands on.

use super::{Matrix, Sizes};

#[cfg(feature = "faer")]
pub(super) trait Number: faer::traits::ComplexField + From<f32> {}
#[cfg(not(feature = "faer"))]
pub(super) trait Number: From<f32> + 'static {}

impl Number for f32 {}
impl Number for f64 {}

/// # Safety
/// As for [`batched`](super::batched), with the rows of `out` being `pitch` elements apart.
pub(super) unsafe fn multiply<T: Number>(out: *mut T, pitch: usize, sizes: Sizes, [a, b]: [Matrix; 2]) {
    let Sizes { m, k, n } = sizes;
    #[cfg(feature = "faer")]
    // SAFETY: the caller's promise. The result is transposed because faer prefers columns.
    unsafe {
        use faer::{Accum, MatMut, MatRef, Par};

        let out = MatMut::from_raw_parts_mut(out, n, m, 1, pitch as isize);
        let a = MatRef::<T>::from_raw_parts(a.data.cast(), k, m, a.column_stride, a.row_stride);
        let b = MatRef::<T>::from_raw_parts(b.data.cast(), n, k, b.column_stride, b.row_stride);
        faer::linalg::matmul::matmul(out, Accum::Replace, b, a, T::from(1.0), Par::Seq);
    }
    #[cfg(not(feature = "faer"))]
    // SAFETY: the caller's promise.
    #[rustfmt::skip]
    unsafe {
        let (reads_out, conjugates) = (false, false);
        gemm::gemm(
            m, n, k,
            out, 1, pitch as isize, reads_out,
            a.data.cast(), a.column_stride, a.row_stride,
            b.data.cast(), b.column_stride, b.row_stride,
            T::from(0.0), T::from(1.0),
            conjugates, conjugates, conjugates,
            gemm::Parallelism::None,
        );
    };
}
