//! Keeps faer's thread-local buffer from being used after it is destroyed.

use faer::{Accum, Mat, Par};
use wengert_runtime::locals::{Witness, run_beside};

/// faer packs the operands of a product of more multiply-adds than this in a thread-local buffer.
const LARGEST_UNPACKED: usize = 16 * 16 * 16;

/// Runs `work`, which calls faer for products of up to so many `multiply_adds`.
#[inline]
pub(crate) fn with_faer<R: Send>(multiply_adds: usize, work: impl FnOnce() -> R + Send) -> R {
    thread_local! {
        static PACKING_BUFFER: Witness = {
            let (x, mut square) = (Mat::<f64>::zeros(64, 64), Mat::<f64>::zeros(64, 64));
            faer::linalg::matmul::matmul(square.as_mut(), Accum::Replace, x.transpose(), x.as_ref(), 1.0, Par::Seq);
            Witness
        };
    }
    if multiply_adds <= LARGEST_UNPACKED { work() } else { run_beside(&PACKING_BUFFER, work) }
}
