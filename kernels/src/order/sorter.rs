//! The positions that sort a line, or those of a few ranks.
//!
//! The first round cuts the range of the *values* into equal buckets, since the leading bits of floats tell few of them
//! apart. What that leaves crowded goes on by its keys' bits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use wengert_runtime::pool;

use super::radix::{LONGEST_CACHED, Radix, STREAMED_BITS};
use super::{Ordered, resize};

/// The longest line whose ranks are found by comparing every pair, which takes no branch.
const LONGEST_COUNTED: usize = 24;
/// About how many elements the range of the values is taken from. What lies beyond it joins the bucket at that end.
const SAMPLE: usize = 128;
/// About how many elements of a long line make one task.
const TASK: usize = 1 << 15;

/// The workspace for lines of any length. Its functions give `None` if memory is short.
#[derive(Default)]
pub struct Sorter {
    /// The bucket of each element.
    buckets: Vec<u16>,
    /// For each bucket its size, and later where its next element goes.
    next: Vec<usize>,
    keys: Vec<u64>,
    positions: Vec<i64>,
    radix: Radix,
}

impl Sorter {
    /// Writes the positions that sort `line` to `order`, which is as long.
    pub fn sort<T: Ordered>(&mut self, line: &[T], order: &mut [i64]) -> Option<()> {
        resize(&mut self.keys, line.len())?;
        if line.len() <= LONGEST_COUNTED {
            self.keys.iter_mut().zip(line).for_each(|(key, x)| *key = x.key());
            count_ranks(&self.keys, order);
            return Some(());
        }
        let is_cached = line.len() <= LONGEST_CACHED;
        self.classify(
            line,
            if is_cached { 2 * line.len() } else { (line.len() / 256).min(1 << STREAMED_BITS) },
        )?;
        if is_cached {
            self.radix.start(&mut self.next);
        } else {
            self.next.iter_mut().fold(0, |start, bucket| start + std::mem::replace(bucket, start));
        }
        for (position, (x, &bucket)) in line.iter().zip(&self.buckets).enumerate() {
            let place = &mut self.next[usize::from(bucket)];
            (self.keys[*place], order[*place]) = (x.key(), position as i64);
            *place += 1;
        }
        if is_cached {
            self.radix.finish(&mut self.keys, order)
        } else {
            sort_buckets(&self.next, &mut self.keys, order)
        }
    }

    /// Writes to `found` what [`sort`](Self::sort) would have at each of the `ranks`, which are clamped to the line.
    ///
    /// It sorts only the buckets from the least rank to the greatest.
    pub fn select<T: Ordered>(&mut self, line: &[T], ranks: &[i64], found: &mut [i64]) -> Option<()> {
        let ranks = ranks.iter().map(|&rank| (rank.max(0) as usize).min(line.len().saturating_sub(1)));
        let (Some(least), Some(greatest), false) =
            (ranks.clone().min(), ranks.clone().max(), line.is_empty())
        else {
            return Some(());
        };
        self.classify(line, (line.len() / 4).clamp(1, 1 << 12))?;
        // From here on, each bucket has its end.
        self.next.iter_mut().fold(0, |start, bucket| {
            *bucket += start;
            *bucket
        });
        let [first, last] = [least, greatest].map(|rank| self.next.partition_point(|&end| end <= rank));
        let skipped = first.checked_sub(1).map_or(0, |before| self.next[before]);
        resize(&mut self.keys, self.next[last] - skipped)?;
        resize(&mut self.positions, self.keys.len())?;
        let mut places = self.keys.iter_mut().zip(&mut self.positions);
        let is_wanted = |bucket: u16| bucket.wrapping_sub(first as u16) <= (last - first) as u16;
        each_match(&self.buckets, is_wanted, |position| {
            let (key, place) = places.next().expect("the buckets have been counted");
            (*key, *place) = (line[position].key(), position as i64);
        });
        self.radix.sort(&mut self.keys, &mut self.positions)?;
        found.iter_mut().zip(ranks).for_each(|(found, rank)| *found = self.positions[rank - skipped]);
        Some(())
    }

    /// Finds the bucket of each element, among so many as `count`, and the size of each bucket.
    fn classify<T: Ordered>(&mut self, line: &[T], count: usize) -> Option<()> {
        // An odd step does not fall in with a period that is a power of two.
        let sample =
            line.iter().step_by((line.len() / SAMPLE) | 1).map(|x| x.number()).filter(|x| x.is_finite());
        let widened = |(low, high): (f64, f64), x: f64| {
            (if x < low { x } else { low }, if x > high { x } else { high })
        };
        let (low, high) = sample.fold((f64::MAX, f64::MIN), widened);
        // With a finite `low` and a scale that is finite and positive, buckets rise with the values, and only NaN gives NaN.
        let (scale, last) =
            ((count as f64 / (high - low)).clamp(f64::MIN_POSITIVE, f64::MAX), (count - 1) as f64);
        resize(&mut self.buckets, line.len())?;
        for (bucket, x) in self.buckets.iter_mut().zip(line) {
            let place = (x.number() - low) * scale;
            let place = if place < last { place } else { last };
            // Adding 2⁵² leaves the nearest integer in the low bits. Unlike a cast, it vectorises.
            *bucket = (if place > 0.0 { place } else { 0.0 } + (1_u64 << 52) as f64).to_bits() as u16;
        }
        self.next.clear();
        self.next.resize(count, 0);
        self.buckets.iter().for_each(|&bucket| self.next[usize::from(bucket)] += 1);
        Some(())
    }
}

/// Calls `visit` with the position of each element that `matches`. It is quick where few do.
#[inline(always)]
fn each_match(elements: &[u16], matches: impl Fn(u16) -> bool, mut visit: impl FnMut(usize)) {
    const BLOCK: usize = 16;
    let mut scan = |start: usize, block: &[u16]| {
        block.iter().enumerate().filter(|(_, x)| matches(**x)).for_each(|(k, _)| visit(start + k));
    };
    let (blocks, rest) = elements.as_chunks::<BLOCK>();
    for (number, block) in blocks.iter().enumerate() {
        if block.iter().fold(false, |any, &x| any | matches(x)) {
            scan(number * BLOCK, block);
        }
    }
    scan(blocks.len() * BLOCK, rest);
}

fn count_ranks(keys: &[u64], order: &mut [i64]) {
    for (position, key) in keys.iter().enumerate() {
        // An equal key counts if it comes earlier. The loop has one length for every key, so its end is predicted.
        let precedes =
            |(other, own): (usize, &u64)| usize::from((*own < *key) | ((*own == *key) & (other < position)));
        order[keys.iter().enumerate().map(precedes).sum::<usize>()] = position as i64;
    }
}

/// Sorts each bucket of a long line, given their `ends`. Threads share them.
fn sort_buckets(ends: &[usize], mut keys: &mut [u64], mut order: &mut [i64]) -> Option<()> {
    let (mut tasks, mut start) = (Vec::new(), 0);
    for ends in ends.chunk_by(|a, b| a / TASK == b / TASK) {
        let len = ends[ends.len() - 1] - start;
        tasks.push(Mutex::new((start, ends, keys.split_off_mut(..len)?, order.split_off_mut(..len)?)));
        start += len;
    }
    let is_short = AtomicBool::new(false);
    pool::run(tasks.len(), &|task| {
        let (first, ends, keys, order) = &mut *tasks[task].lock().unwrap_or_else(PoisonError::into_inner);
        let (mut radix, mut start) = (Radix::default(), 0);
        for end in ends.iter().map(|end| end - *first) {
            is_short.fetch_or(
                radix.sort(&mut keys[start..end], &mut order[start..end]).is_none(),
                Ordering::Relaxed,
            );
            start = end;
        }
    });
    (!is_short.into_inner()).then_some(())
}
