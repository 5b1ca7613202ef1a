//! Binary search for many values at once.

use std::hint::select_unpredictable;

use super::Ordered;

/// The longest line that stays in the nearest caches.
const LONGEST_CACHED: usize = 1 << 15;

/// For each of the `values`, counts the elements of the `sorted` line that are less, or less or equal if `counts_equals`.
///
/// If the line is not sorted, each count is still at most its length.
pub fn search<T: Ordered>(sorted: &[T], values: &[T], counts_equals: bool, counts: &mut [i64]) {
    if counts_equals {
        search_by(sorted, values, counts, |x, value| x <= value);
    } else {
        search_by(sorted, values, counts, |x, value| x < value);
    }
    let is_nan = |x: &T| x.number().is_nan();
    if values.iter().fold(false, |any, value| any | is_nan(value)) {
        let of_nan = sorted.partition_point(|x| counts_equals || !is_nan(x)) as i64;
        counts
            .iter_mut()
            .zip(values)
            .filter(|(_, value)| is_nan(value))
            .for_each(|(count, _)| *count = of_nan);
    }
}

/// Searches go step by step together, so that each one's load is hidden behind the others'. Slower loads take more of them.
fn search_by<T: Ordered>(sorted: &[T], values: &[T], counts: &mut [i64], precedes: impl Fn(T, T) -> bool) {
    if sorted.len() <= LONGEST_CACHED {
        in_groups::<T, 8>(sorted, values, counts, precedes);
    } else {
        in_groups::<T, 16>(sorted, values, counts, precedes);
    }
}

fn in_groups<T: Ordered, const N: usize>(
    sorted: &[T],
    values: &[T],
    counts: &mut [i64],
    precedes: impl Fn(T, T) -> bool,
) {
    let ((groups, rest), (of_groups, of_rest)) = (values.as_chunks::<N>(), counts.as_chunks_mut());
    of_groups
        .iter_mut()
        .zip(groups)
        .for_each(|(counts, &values)| *counts = together(sorted, values, &precedes));
    of_rest.iter_mut().zip(rest).for_each(|(count, &value)| [*count] = together(sorted, [value], &precedes));
}

#[inline(always)]
fn together<T: Copy, const N: usize>(
    sorted: &[T],
    values: [T; N],
    precedes: impl Fn(T, T) -> bool,
) -> [i64; N] {
    // Each count lies in `low..=low + len`.
    let (mut lows, mut len) = ([0; N], sorted.len());
    while len > 0 {
        let (half, step) = (len / 2, len - len / 2);
        let middles = &sorted[half..];
        #[allow(
            clippy::needless_range_loop,
            reason = "a loop over an array's iterator is not always unrolled"
        )]
        for k in 0..N {
            lows[k] += select_unpredictable(precedes(middles[lows[k]], values[k]), step, 0);
        }
        len = half;
    }
    lows.map(|low| low as i64)
}
