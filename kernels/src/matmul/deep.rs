//! Products of long sums with a small result, such as a narrow layer's gradient over many rows.
//!
//! Threads share the sums instead, in a fixed number of pieces.

use wengert_ir::Result;

use super::blocked::{Plan, Tile};
use super::vector::PIECES;
use super::{Sizes, try_each};
use crate::tiles::{Number, Scratch};

/// The most results, since each piece has its own.
const LARGEST: usize = 64 * 64;
const LEAST_WORK: usize = 1 << 18;

pub(super) fn is_deep(Sizes { m, k, n }: Sizes) -> bool {
    // A tile takes nearly as long for a few rows or columns as for eight.
    m * n <= LARGEST
        && m.max(n) <= k / 8
        && k >= 128 * PIECES
        && k.saturating_mul(m.max(8) * n.max(8)) >= LEAST_WORK
}

/// # Safety
/// As for [`Plan::multiply`], and the product [`is_deep`].
#[inline(never)]
pub(super) unsafe fn multiply<T: Number>(plan: &Plan, tile: Tile<'_, T>) -> Result<()> {
    let Sizes { m, k, n } = tile.sizes;
    // Pieces do not share a cache line.
    let (each, pitch) = (k.div_ceil(PIECES), (m * n).next_multiple_of(16));
    let sums = Scratch::<T>::new(PIECES * pitch)?;
    let tile = &Tile { packed: None, ..tile };
    // SAFETY: each piece has some terms, and its own room, which it fills.
    unsafe {
        try_each(PIECES, &|piece| {
            let terms = piece * each..k.min((piece + 1) * each);
            plan.multiply(tile.part(0..m, terms, 0..n).written_to(sums.start().add(piece * pitch)))
        })?;
        let totals = std::slice::from_raw_parts_mut(sums.start(), m * n);
        for piece in 1..PIECES {
            let more = std::slice::from_raw_parts(sums.start().add(piece * pitch), m * n);
            totals.iter_mut().zip(more).for_each(|(total, &more)| *total = *total + more);
        }
        tile.land(|i, j| totals[i * n + j]);
    }
    Ok(())
}
