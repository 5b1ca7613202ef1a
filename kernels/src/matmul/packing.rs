//! Keeps the thread-local buffer of faer, or of `gemm`, from being used after it is destroyed.

use wengert_runtime::locals::{Witness, run_beside};

use super::{Matrix, Sizes, dense};

/// faer packs the operands of a product of more multiply-adds than this in a thread-local buffer. `gemm` may for any.
const LARGEST_UNPACKED: usize = if cfg!(feature = "faer") { 16 * 16 * 16 } else { 0 };

/// Runs `work`, which calls faer for products of up to so many `multiply_adds`.
#[inline]
pub(crate) fn with_faer<R: Send>(multiply_adds: usize, work: impl FnOnce() -> R + Send) -> R {
    thread_local! {
        static PACKING_BUFFER: Witness = {
            use_the_buffer();
            Witness
        };
    }
    if multiply_adds <= LARGEST_UNPACKED { work() } else { run_beside(&PACKING_BUFFER, work) }
}

/// Multiplies matrices of a size and a layout for which the buffer is used.
fn use_the_buffer() {
    const SIDE: usize = 64;
    let (zeros, mut square) = (vec![0.0_f64; SIDE * SIDE], vec![0.0_f64; SIDE * SIDE]);
    let x = Matrix { data: zeros.as_ptr().cast(), row_stride: SIDE as isize, column_stride: 1 };
    for operands in [[x, x.transposed()], [x, x]] {
        // SAFETY: all three matrices have these sizes, and the result is apart from the operands.
        unsafe { dense::multiply(square.as_mut_ptr(), SIDE, Sizes { m: SIDE, k: SIDE, n: SIDE }, operands) };
    }
}
