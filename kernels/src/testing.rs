//! What the tests share.

use crate::math::threefry;

/// A reproducible stream of random numbers.
#[derive(Default)]
pub struct Random(u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 += 1;
        threefry(0, self.0)
    }

    /// From 0 up to 1.
    pub fn unit(&mut self) -> f64 {
        self.next() as f64 / 2_f64.powi(64)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.next() as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
