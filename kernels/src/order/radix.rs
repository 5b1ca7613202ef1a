//! A stable sort of integer keys that carry their positions, by their leading digits.
//!
//! A range is spread over about twice as many buckets as it has keys, between its least and its greatest. A crowded bucket
//! is spread again, and one insertion sort at the end orders the few keys that share a bucket. Each round uses up at least
//! five bits, so no input takes more than thirteen.

use std::ops::Range;

use super::resize;

/// The most keys in a bucket that insertion is left to sort.
const FEW: usize = 12;
/// The longest range whose buckets stay in the cache if each key has two.
const LONGEST_CACHED: usize = 1 << 14;
/// The bits of one round on a longer range, whose keys are written to this many places at once.
const STREAMED_BITS: u32 = 10;

/// The workspace of a sort.
#[derive(Default)]
pub(super) struct Radix {
    /// The ranges that are still to be spread.
    crowded: Vec<Range<usize>>,
    next: Vec<usize>,
    spare: Vec<(u64, i64)>,
}

/// Turns the size of each bucket into its start, from `first` on, and lists the buckets that are crowded.
fn start_buckets(sizes: &mut [usize], first: usize, crowded: &mut Vec<Range<usize>>) {
    let mut start = first;
    for bucket in sizes {
        let size = std::mem::replace(bucket, start);
        if size > FEW {
            crowded.push(start..start + size);
        }
        start += size;
    }
}

impl Radix {
    /// Sorts `keys`, and moves `positions` with them. `None` if memory is short.
    pub fn sort(&mut self, keys: &mut [u64], positions: &mut [i64]) -> Option<()> {
        self.crowded.extend((keys.len() > FEW).then_some(0..keys.len()));
        while let Some(range) = self.crowded.pop() {
            self.spread(keys, positions, range)?;
        }
        insert_each(keys, positions);
        Some(())
    }

    fn spread(&mut self, keys: &mut [u64], positions: &mut [i64], range: Range<usize>) -> Option<()> {
        let extremes = |(least, greatest): (u64, u64), &key: &u64| (least.min(key), greatest.max(key));
        let (least, greatest) = keys[range.clone()].iter().fold((u64::MAX, 0), extremes);
        let Some(highest_bit) = (greatest - least).checked_ilog2() else { return Some(()) };
        let bits = if range.len() <= LONGEST_CACHED { range.len().ilog2() + 2 } else { STREAMED_BITS };
        let shift = (highest_bit + 1).saturating_sub(bits);
        let bucket = |key: u64| ((key - least) >> shift) as usize;

        self.next.clear();
        self.next.resize(bucket(greatest) + 1, 0);
        resize(&mut self.spare, range.len())?;
        for (spare, (&key, &position)) in
            self.spare.iter_mut().zip(keys[range.clone()].iter().zip(&positions[range.clone()]))
        {
            *spare = (key, position);
            self.next[bucket(key)] += 1;
        }
        start_buckets(&mut self.next, range.start, &mut self.crowded);
        for &(key, position) in &self.spare {
            let place = &mut self.next[bucket(key)];
            (keys[*place], positions[*place]) = (key, position);
            *place += 1;
        }
        Some(())
    }
}

fn insert_each(keys: &mut [u64], positions: &mut [i64]) {
    let positions = &mut positions[..keys.len()];
    for end in 1..keys.len() {
        if keys[end - 1] <= keys[end] {
            continue;
        }
        let (key, position, mut place) = (keys[end], positions[end], end);
        while place > 0 && keys[place - 1] > key {
            (keys[place], positions[place]) = (keys[place - 1], positions[place - 1]);
            place -= 1;
        }
        (keys[place], positions[place]) = (key, position);
    }
}
