//! A shared pointer for the nodes of a tape, which are made and dropped by the million.
//!
//! Unlike an `Arc`, it lives in a recycled block, and a value that was never shared costs no locked instruction.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::blocks;
use crate::sync::AtomicUsize;

/// Set until the value has been dropped.
const HELD: usize = 1;
/// Set while the [`Watcher`] exists.
const WATCHED: usize = 2;
/// The unit of the count of owners.
const OWNER: usize = 4;

struct Inner<T> {
    state: AtomicUsize,
    value: T,
}

/// One of the owners of a value.
#[repr(transparent)]
pub struct Counted<T>(NonNull<Inner<T>>, PhantomData<T>);

/// A way to reach a value for as long as it has owners.
pub struct Watcher<T>(NonNull<Inner<T>>);

// SAFETY: as for `Arc`: any thread may read the value, or be the one to drop it.
unsafe impl<T: Send + Sync> Send for Counted<T> {}
// SAFETY: the same.
unsafe impl<T: Send + Sync> Sync for Counted<T> {}
// SAFETY: it can only become an owner.
unsafe impl<T: Send + Sync> Send for Watcher<T> {}

/// # Safety
/// The block is not yet freed.
#[inline]
unsafe fn state<'a, T>(inner: NonNull<Inner<T>>) -> &'a AtomicUsize {
    // SAFETY: this borrows nothing of the value, which may be gone.
    unsafe { &(*inner.as_ptr()).state }
}

/// Clears `flag`, and frees the block if that leaves the state empty.
///
/// # Safety
/// The flag is the caller's to clear, and the block is not used again.
unsafe fn clear<T>(inner: NonNull<Inner<T>>, flag: usize) {
    // SAFETY: with nothing left in the state, nobody else reaches the block.
    unsafe {
        if state(inner).fetch_and(!flag, AcqRel) == flag {
            blocks::give(inner.cast(), size_of::<Inner<T>>());
        }
    }
}

impl<T> Counted<T> {
    /// The only owner of what `make` returns, which can be built where it will stay.
    #[inline(always)]
    pub fn new(make: impl FnOnce() -> T) -> Self {
        const { assert!(align_of::<Inner<T>>() <= 16) };
        let Some(block) = blocks::take(size_of::<Inner<T>>()) else {
            std::alloc::handle_alloc_error(std::alloc::Layout::new::<Inner<T>>())
        };
        // SAFETY: the block is fresh, and large and aligned enough.
        unsafe { block.cast().write(Inner { state: AtomicUsize::new(OWNER | HELD), value: make() }) };
        Self(block.cast(), PhantomData)
    }

    /// Its one watcher.
    ///
    /// # Panics
    /// If it has one already.
    pub fn watch(this: &Self) -> Watcher<T> {
        assert_eq!(this.state().fetch_or(WATCHED, Relaxed) & WATCHED, 0, "a value has one watcher");
        Watcher(this.0)
    }

    #[inline]
    fn state(&self) -> &AtomicUsize {
        // SAFETY: an owner keeps the block.
        unsafe { state(self.0) }
    }

    /// The value, if nothing else can reach it.
    #[inline]
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        if this.state().load(Acquire) != OWNER | HELD {
            return None;
        }
        // SAFETY: there is no other owner and no watcher, and only an owner could make either.
        Some(unsafe { &mut this.0.as_mut().value })
    }

    /// Drops this owner. If it is the last, `finish` sees the value before that is dropped too.
    #[inline]
    pub fn release(this: Self, finish: impl FnOnce(&mut T)) {
        // SAFETY: the owner is not dropped again.
        unsafe { std::mem::ManuallyDrop::new(this).leave(finish) }
    }

    /// # Safety
    /// This owner is not used again.
    #[inline]
    unsafe fn leave(&mut self, finish: impl FnOnce(&mut T)) {
        let is_alone = Self::get_mut(self).is_some();
        if is_alone || self.state().fetch_sub(OWNER, AcqRel) < 2 * OWNER {
            // SAFETY: no owner is left, so the watcher cannot reach the value, and `HELD` keeps the block.
            unsafe {
                let value = &raw mut (*self.0.as_ptr()).value;
                finish(&mut *value);
                value.drop_in_place();
                if is_alone {
                    blocks::give(self.0.cast(), size_of::<Inner<T>>())
                } else {
                    clear(self.0, HELD)
                }
            }
        }
    }
}

impl<T> std::ops::Deref for Counted<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: an owner keeps the value.
        unsafe { &self.0.as_ref().value }
    }
}

impl<T> Clone for Counted<T> {
    #[inline]
    fn clone(&self) -> Self {
        if self.state().fetch_add(OWNER, Relaxed) > usize::MAX / 2 {
            std::process::abort();
        }
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for Counted<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the owner's last use.
        unsafe { self.leave(|_| ()) }
    }
}

impl<T> Watcher<T> {
    /// Whether the value still has an owner.
    pub fn is_alive(&self) -> bool {
        // SAFETY: the watcher keeps the block.
        unsafe { state(self.0) }.load(Relaxed) >= OWNER
    }

    /// A new owner, unless the last has gone.
    pub fn upgrade(&self) -> Option<Counted<T>> {
        let join = |state: usize| state.checked_add(OWNER).filter(|_| state >= OWNER);
        // SAFETY: the watcher keeps the block.
        unsafe { state(self.0) }
            .fetch_update(Acquire, Relaxed, join)
            .ok()
            .map(|_| Counted(self.0, PhantomData))
    }
}

impl<T> Drop for Watcher<T> {
    fn drop(&mut self) {
        // SAFETY: the flag is this watcher's.
        unsafe { clear(self.0, WATCHED) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn only_a_lone_owner_can_change_the_value() {
        let mut owner = Counted::new(|| 1);
        let (other, watcher) = (owner.clone(), Counted::watch(&owner));
        drop(other);
        assert!(Counted::get_mut(&mut owner).is_none());
        assert_eq!(watcher.upgrade().as_deref(), Some(&1));
        drop(watcher);
        assert_eq!(Counted::get_mut(&mut owner), Some(&mut 1));
    }

    #[test]
    fn the_last_of_racing_owners_drops_the_value_once() {
        let (token, finished) = (Arc::new(()), &AtomicUsize::new(0));
        let owners: Vec<_> = (0..20_000).map(|_| Counted::new(|| token.clone())).collect();
        let watchers: Vec<_> = owners.iter().step_by(2).map(Counted::watch).collect();
        let release = move |owner| Counted::release(owner, |_| _ = finished.fetch_add(1, Relaxed));
        std::thread::scope(|scope| {
            for owners in [owners.clone(), owners] {
                scope.spawn(move || owners.into_iter().for_each(release));
            }
            watchers.into_iter().filter_map(|watcher| watcher.upgrade()).for_each(release);
        });
        assert_eq!((finished.load(Relaxed), Arc::strong_count(&token)), (20_000, 1));
    }
}
