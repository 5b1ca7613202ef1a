//! Parking, as `std::thread` has it. loom's own forgets an early `unpark` once the thread yields or waits for a lock.

use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
pub use loom::thread::yield_now;

/// A handle by which a thread is woken.
#[derive(Clone, Default)]
pub struct Thread(Arc<(Mutex<bool>, Condvar)>);

loom::thread_local! {
    static CURRENT: std::cell::OnceCell<Thread> = std::cell::OnceCell::new();
}

impl Thread {
    /// Makes it the calling thread's handle, so that its parent can hold it beforehand.
    pub fn adopt(self) {
        assert!(CURRENT.with(|current| current.set(self).is_ok()), "a thread has one handle");
    }

    /// Ends the thread's present `park`, or else its next.
    pub fn unpark(&self) {
        let (token, signal) = &*self.0;
        *token.lock().unwrap() = true;
        signal.notify_one();
    }
}

pub(crate) fn current() -> Thread {
    CURRENT.with(|current| current.get().expect("the thread has adopted a handle").clone())
}

pub(crate) fn park() {
    let thread = current();
    let (token, signal) = &*thread.0;
    let mut token = token.lock().unwrap();
    while !std::mem::take(&mut *token) {
        token = signal.wait(token).unwrap();
    }
}
