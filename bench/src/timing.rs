//! Timing by the rule of `peers/peers.py`, so that the two can be compared.

use std::hint::black_box;
use std::time::Instant;

const BATCHES: usize = 15;
const BATCH_NS: f64 = 30e6;

/// The mean time of `times` calls, in nanoseconds.
pub fn elapsed_ns<T>(times: usize, mut call: impl FnMut() -> T) -> f64 {
    let start = Instant::now();
    for _ in 0..times {
        black_box(call());
    }
    start.elapsed().as_nanos() as f64 / times as f64
}

/// How many calls take about 30 ms.
pub fn batch_size<T>(mut call: impl FnMut() -> T) -> usize {
    let fill = |ns: f64, call_ns: f64| ((ns / call_ns.max(1.0)) as usize).max(1);
    // Three calls of some nanoseconds would time only the clock.
    let trial = fill(BATCH_NS / 30.0, elapsed_ns(3, &mut call));
    fill(BATCH_NS, elapsed_ns(trial, call))
}

/// The median of what 15 calls of `batch` give, for each of the things that it times.
pub fn medians(mut batch: impl FnMut() -> Vec<f64>) -> Vec<f64> {
    let rounds: Vec<_> = (0..BATCHES).map(|_| batch()).collect();
    let median = |k: usize| {
        let mut times: Vec<f64> = rounds.iter().map(|round| round[k]).collect();
        times.sort_by(f64::total_cmp);
        times[BATCHES / 2]
    };
    (0..rounds[0].len()).map(median).collect()
}

/// The time of a call in nanoseconds: the median of 15 batches of about 30 ms.
pub fn median_ns<T>(mut call: impl FnMut() -> T) -> f64 {
    let batch = batch_size(&mut call);
    medians(|| vec![elapsed_ns(batch, &mut call)])[0]
}
