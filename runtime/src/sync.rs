//! What the pool and the counts of owners synchronise with.
//!
//! `models/` compiles the files that use this module against its own, which has loom's types.

pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
pub(crate) use std::sync::{Mutex, OnceLock};
pub(crate) use std::thread;
use std::time::Duration;

/// How long an idle worker stays awake. Waking it costs the caller a system call.
pub(crate) const AWAKE: Duration = Duration::from_micros(200);
/// The spins between two offers of the core to other threads.
pub(crate) const SPINS: usize = 256;

/// A cell whose every access is a call, so that a model can check it.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
