//! Keeps faer's thread-local buffer from being used after it is destroyed.

/// Runs `work`, which calls faer for products of up to so many `multiply_adds`.
#[cfg(feature = "faer")]
#[inline]
pub(crate) fn with_faer<R: Send>(multiply_adds: usize, work: impl FnOnce() -> R + Send) -> R {
    use wengert_runtime::locals::{Witness, run_beside};

    /// faer packs the operands of any larger product in the buffer.
    const LARGEST_UNPACKED: usize = 16 * 16 * 16;
    thread_local! {
        static PACKING_BUFFER: Witness = {
            use_the_buffer();
            Witness::of_earlier_locals()
        };
    }
    if multiply_adds <= LARGEST_UNPACKED { work() } else { run_beside(&PACKING_BUFFER, work) }
}

#[cfg(not(feature = "faer"))]
pub(crate) fn with_faer<R: Send>(_: usize, work: impl FnOnce() -> R + Send) -> R {
    work()
}

/// Multiplies matrices of a size and a layout for which the buffer is used.
#[cfg(feature = "faer")]
fn use_the_buffer() {
    use faer::{Accum, Mat, Par};

    const SIDE: usize = 64;
    let (zeros, mut square) = (Mat::<f64>::zeros(SIDE, SIDE), Mat::<f64>::zeros(SIDE, SIDE));
    for left in [zeros.transpose(), zeros.as_ref()] {
        faer::linalg::matmul::matmul(square.as_mut(), Accum::Replace, left, zeros.as_ref(), 1.0, Par::Seq);
    }
}
