//! Gives each running task of a pipeline a thread arena of its own.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use smallvec::SmallVec;

thread_local! {
    /// The thread arena that this thread had last, and so has in its cache.
    static USUAL: Cell<usize> = const { Cell::new(0) };
}

/// Whether each thread arena is taken. There are as many as there are threads.
pub(super) struct Claims(SmallVec<[AtomicBool; 256]>);

impl Claims {
    pub fn new(thread_arenas: usize) -> Self {
        Self((0..thread_arenas).map(|_| AtomicBool::new(false)).collect())
    }

    pub fn with_thread_arena(&self, work: impl FnOnce(usize)) {
        let mut thread_arena = USUAL.get() % self.0.len();
        while self.0[thread_arena].swap(true, Acquire) {
            thread_arena = (thread_arena + 1) % self.0.len();
        }
        USUAL.set(thread_arena);
        work(thread_arena);
        self.0[thread_arena].store(false, Release);
    }
}
