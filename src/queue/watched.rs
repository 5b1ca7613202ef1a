//! Waiting that serves threads and the tasks of any async runtime alike.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

/// A value whose changes threads and tasks can wait for.
pub(super) struct Watched<T> {
    value: Mutex<(T, Vec<Waker>)>,
    changed: Condvar,
}

impl<T> Watched<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new((value, Vec::new())), changed: Condvar::new() }
    }

    /// Looks at the value, and wakes nobody.
    pub fn peek<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.lock().0)
    }

    /// Changes the value, and wakes whoever waits.
    pub fn update(&self, mut change: impl FnMut(&mut T)) {
        self.until(|value| {
            change(value);
            Some(())
        });
    }

    fn lock(&self) -> MutexGuard<'_, (T, Vec<Waker>)> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tries `step` on the value, and wakes whoever waits if it gives something. Otherwise it keeps `waker`.
    pub fn attempt<R>(&self, waker: Option<&Waker>, mut step: impl FnMut(&mut T) -> Option<R>) -> Poll<R> {
        let mut guard = self.lock();
        let result = loop {
            match (step(&mut guard.0), waker) {
                (Some(result), _) => break result,
                (None, None) => guard = self.changed.wait(guard).unwrap_or_else(PoisonError::into_inner),
                (None, Some(waker)) => {
                    guard.1.retain(|known| !known.will_wake(waker));
                    guard.1.push(waker.clone());
                    return Poll::Pending;
                }
            }
        };
        let wakers = std::mem::take(&mut guard.1);
        drop(guard);
        self.changed.notify_all();
        wakers.into_iter().for_each(Waker::wake);
        Poll::Ready(result)
    }

    /// Blocks until `step` gives something.
    pub fn until<R>(&self, step: impl FnMut(&mut T) -> Option<R>) -> R {
        let Poll::Ready(result) = self.attempt(None, step) else { unreachable!("without a waker it blocks") };
        result
    }
}
