//! Cuts the range of a line's values into numbered cells, so that few elements share one and no cell is out of order.
//!
//! The leading bits of floats would tell few of them apart, so cells are of equal width in the values themselves, or in
//! their logarithms if they are skewed.

use super::{Ordered, float_key};

/// About how many elements the range is taken from. What lies beyond it joins the cell at that end.
const SAMPLE: usize = 128;
/// Adding this to a smaller number leaves the nearest integer in the low bits. Unlike a cast, that vectorises.
const TWO_TO_52: f64 = (1_u64 << 52) as f64;

/// Rises with `x`, about as its logarithm does, and is greatest for NaN.
#[inline(always)]
fn magnitude(x: f64) -> f64 {
    f64::from_bits(float_key(x) >> 12 | TWO_TO_52.to_bits())
}

/// Sets each of `cells` to `pack(cell, position)` for the element of `line` there, where a cell has so many `bits`.
#[inline(always)]
pub(super) fn find_cells<T: Ordered, C>(
    line: &[T],
    bits: u32,
    cells: &mut [C],
    pack: impl Fn(u32, usize) -> C,
) {
    // An odd step does not fall in with a period that is a power of two.
    let sample = line.iter().step_by((line.len() / SAMPLE) | 1).map(|x| x.number()).filter(|x| x.is_finite());
    let (mut low, mut high, mut sum, mut count) = (f64::MAX, f64::MIN, 0.0, 0.0);
    for x in sample {
        (low, high) = (if x < low { x } else { low }, if x > high { x } else { high });
        (sum, count) = (sum + x, count + 1.0);
    }
    let is_skewed = (low > 0.0 || high < 0.0) && (sum / count).abs() < (high - low) / 8.0;
    if is_skewed {
        fill(line, magnitude, [low, high], bits, cells, pack);
    } else {
        fill(line, |x| x, [low, high], bits, cells, pack);
    }
}

#[inline(always)]
fn fill<T: Ordered, C>(
    line: &[T],
    measure: impl Fn(f64) -> f64,
    range: [f64; 2],
    bits: u32,
    cells: &mut [C],
    pack: impl Fn(u32, usize) -> C,
) {
    let ([low, high], last) = (range.map(&measure), ((1_u64 << bits) - 1) as f64);
    // With a finite `low` and a scale that is finite and positive, cells rise with the values, and only NaN gives NaN.
    let scale = (last / (high - low)).clamp(f64::MIN_POSITIVE, f64::MAX);
    for (position, (cell, x)) in cells.iter_mut().zip(line).enumerate() {
        let place = (measure(x.number()) - low) * scale;
        let place = if place < last { place } else { last };
        *cell = pack((if place > 0.0 { place } else { 0.0 } + TWO_TO_52).to_bits() as u32, position);
    }
}
