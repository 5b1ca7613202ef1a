//! Each test runs under the orders of its threads' steps, and with the stale values, that loom finds possible.

mod counted;
mod handles;
mod team;

use loom::cell::Cell;

/// A number that is not atomic. loom fails the run if a write of it races with any other access.
#[derive(Default)]
struct Plain(Cell<usize>);

// SAFETY: loom's threads take turns on one of the system's, and it checks every access.
unsafe impl Sync for Plain {}

impl Plain {
    fn get(&self) -> usize {
        self.0.get()
    }

    fn add_one(&self) {
        self.0.set(self.get() + 1);
    }
}
