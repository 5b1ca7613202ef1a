//! Thread-local state that can still be used while a thread ends, from the destructor of a user's thread-local.
//!
//! A thread-local that has a destructor may be gone by then. Using it panics, and a panic there aborts the process.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::thread::{self, LocalKey};

use smallvec::SmallVec;

use crate::pool::standby;

/// What the open scopes of one thread have added, outermost first. It has no destructor, and holds no memory
/// once they have all ended.
pub struct ScopeStack<T>(RefCell<ManuallyDrop<SmallVec<[T; 4]>>>);

impl<T> ScopeStack<T> {
    /// One with no scope open.
    pub const fn empty() -> Self {
        Self(RefCell::new(ManuallyDrop::new(SmallVec::new_const())))
    }

    /// Looks at the items.
    #[inline]
    pub fn read<R>(&self, look: impl FnOnce(&[T]) -> R) -> R {
        look(&self.0.borrow())
    }

    /// Runs `body` with these further items.
    pub fn with_more<R>(&self, items: impl IntoIterator<Item = T>, body: impl FnOnce() -> R) -> R {
        let _restore = Restore { stack: self, len: self.read(<[T]>::len) };
        self.0.borrow_mut().extend(items);
        body()
    }
}

struct Restore<'a, T> {
    stack: &'a ScopeStack<T>,
    len: usize,
}

impl<T> Drop for Restore<'_, T> {
    fn drop(&mut self) {
        while self.stack.read(<[T]>::len) > self.len {
            // The borrow ends first, since dropping an item may run a user's code.
            let item = self.stack.0.borrow_mut().pop();
            drop(item);
        }
        if self.len == 0 {
            self.stack.0.borrow_mut().shrink_to_fit();
        }
    }
}

/// Tells whether another crate's thread-local still exists.
///
/// Its initialiser must first use that one. Thread-locals are destroyed newest first, so the witness goes earlier.
pub struct Witness(());

impl Witness {
    /// One for the thread-locals that this thread has used so far.
    pub fn of_earlier_locals() -> Self {
        if cfg!(windows) {
            standby::start();
        }
        Self(())
    }
}

impl Drop for Witness {
    fn drop(&mut self) {}
}

/// Runs `work` on this thread, or on another if `witness` has been destroyed.
#[inline]
pub fn run_beside<R: Send>(witness: &'static LocalKey<Witness>, work: impl FnOnce() -> R + Send) -> R {
    if witness.try_with(|_| ()).is_ok() { work() } else { on_another_thread(work) }
}

#[cold]
fn on_another_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if cfg!(windows) {
        return standby::run(work);
    }
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
