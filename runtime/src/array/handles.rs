//! The count of an array's handles.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::sync::AtomicUsize;

/// How many handles reach one header. Only the holder of one may call a method.
pub struct Handles(pub(super) AtomicUsize);

impl Handles {
    /// The count for a fresh header.
    #[inline]
    pub fn one() -> Self {
        Self(AtomicUsize::new(1))
    }

    /// Counts a clone of the caller's handle.
    #[inline]
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Whether the caller's is the only handle. If so, every use of the others has ended.
    #[inline]
    pub fn is_alone(&self) -> bool {
        self.0.load(Acquire) == 1
    }

    /// Gives the caller's handle up, and says whether it was the last.
    #[inline]
    pub fn remove(&self) -> bool {
        // The last handle cannot be cloned meanwhile, so it needs no locked instruction.
        self.is_alone() || self.0.fetch_sub(1, AcqRel) == 1
    }
}
