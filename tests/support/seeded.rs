//! Seeded choices, for every test that makes up its cases.

#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::ops::Range;

/// The range of seeds that an environment variable names, as in `0..1000`.
pub fn range_in(variable: &str) -> Option<Range<u64>> {
    let range = std::env::var(variable).ok()?;
    let (first, end) = range.split_once("..").unwrap_or_else(|| panic!("{variable} is no range"));
    Some(first.parse().unwrap()..end.parse().unwrap())
}

/// SplitMix64.
#[derive(Clone)]
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.bits() % end.max(1) as u64) as usize
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// A number between −1 and 1.
    pub fn real(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1_u64 << 52) as f64 - 1.0
    }
}
