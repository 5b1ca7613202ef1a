//! Products of long sums with a result too small to tile, such as a narrow layer's gradient over many rows.
//!
//! Threads share the sums instead, in a fixed number of pieces.

use wengert_ir::DType;
use wengert_runtime::pool::{self, Shared};

use super::vector::{Accumulate, PIECES, Room};
use super::{LEAST_WORK, Matrix, Sizes, product};
use crate::simd;

/// The most results, since each piece's are on the stack.
const LARGEST: usize = 32 * 32;

pub(super) fn is_deep(dtype: DType, Sizes { m, k, n }: Sizes) -> bool {
    // The library's kernels take as long for a few rows or columns as for eight.
    dtype.is_float()
        && m * n <= LARGEST
        && k >= 128 * PIECES
        && k.saturating_mul(m.max(8) * n.max(8)) >= LEAST_WORK
}

/// # Safety
/// As for [`batched`](super::batched), and the product [`is_deep`].
#[inline(never)]
pub(super) unsafe fn write(dtype: DType, out: *mut u8, Sizes { m, k, n }: Sizes, a: Matrix, b: Matrix) {
    let mut rooms = [Room::<LARGEST>::EMPTY; PIECES];
    let (rooms, target) = (Shared::new(rooms.as_mut_ptr()), Shared::new(out));
    let place =
        |piece: usize| if piece == 0 { target.offset(0) } else { rooms.offset(piece as isize).cast() };
    let accumulate = simd::build::<Accumulate>(dtype.float().expect("a deep product is of floats"));
    let each = k.div_ceil(PIECES);
    // SAFETY: each piece has some terms, and its own room.
    unsafe {
        pool::run(PIECES, &|piece| {
            let (first, k) = ((piece * each) as isize, each.min(k - piece * each));
            let (a, b) = (a.moved(first * a.column_stride, dtype), b.moved(first * b.row_stride, dtype));
            product(dtype, place(piece), n, Sizes { m, k, n }, a, b);
        });
        (1..PIECES).for_each(|piece| accumulate(out, &place(piece), m * n));
    }
}
