//! Gives each running task of a pipeline a bay of its own.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use smallvec::SmallVec;

thread_local! {
    /// The bay that this thread had last, and so has in its cache.
    static USUAL: Cell<usize> = const { Cell::new(0) };
}

/// Whether each bay is taken. There are as many as there are threads.
pub(super) struct Claims(SmallVec<[AtomicBool; 256]>);

impl Claims {
    pub fn new(bays: usize) -> Self {
        Self((0..bays).map(|_| AtomicBool::new(false)).collect())
    }

    pub fn with_bay(&self, work: impl FnOnce(usize)) {
        let mut bay = USUAL.get() % self.0.len();
        while self.0[bay].swap(true, Acquire) {
            bay = (bay + 1) % self.0.len();
        }
        USUAL.set(bay);
        work(bay);
        self.0[bay].store(false, Release);
    }
}
