//! The items of the runtime's `sync`, as loom has them.

/// loom's own would yield. The one loop that waits without parking yields by itself.
pub use std::hint::spin_loop;
use std::ops::Deref;
use std::sync::atomic::Ordering::{self, Acquire, Release};
use std::time::Duration;

pub use loom::cell::UnsafeCell;
pub use loom::sync::Mutex;
pub use loom::sync::atomic::{AtomicU64, fence};

pub use crate::thread;

/// A worker looks once and parks at once. Looking again adds no state that it can be in.
pub const AWAKE: Duration = Duration::ZERO;
pub const SPINS: usize = 1;

/// An atomic whose every use is also a use of the block that it lies in.
#[derive(Default)]
pub struct AtomicUsize(loom::sync::atomic::AtomicUsize);

impl AtomicUsize {
    pub fn new(value: usize) -> Self {
        Self(value.into())
    }
}

impl Deref for AtomicUsize {
    type Target = loom::sync::atomic::AtomicUsize;

    fn deref(&self) -> &Self::Target {
        crate::blocks::touch(std::ptr::from_ref(self).cast());
        &self.0
    }
}

/// A flag whose stores are swaps. loom leaves a plain store unordered with another thread's earlier swap, and so lets
/// that thread read its own value again for ever, which the memory model forbids.
#[derive(Default)]
pub struct AtomicBool(loom::sync::atomic::AtomicBool);

impl AtomicBool {
    pub fn store(&self, value: bool, ordering: Ordering) {
        self.0.swap(value, ordering);
    }
}

impl Deref for AtomicBool {
    type Target = loom::sync::atomic::AtomicBool;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A value that one thread sets, and that another sees only if it has synchronised with that one.
pub struct OnceLock<T> {
    is_set: AtomicBool,
    value: std::sync::OnceLock<T>,
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self { is_set: AtomicBool::default(), value: std::sync::OnceLock::new() }
    }
}

impl<T> OnceLock<T> {
    pub fn get(&self) -> Option<&T> {
        if self.is_set.load(Acquire) { self.value.get() } else { None }
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let value = self.value.get_or_init(make);
        self.is_set.store(true, Release);
        value
    }
}
