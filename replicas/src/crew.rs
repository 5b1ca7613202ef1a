//! A thread for each replica but the first, which runs on its caller's.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use wengert_ir::Result;
use wengert_ir::error::io;

use crate::lock;

type Job = Box<dyn FnOnce() + Send>;

/// The threads end when it is dropped.
pub(crate) struct Crew(Mutex<Vec<Sender<Job>>>);

impl Crew {
    pub fn new(replicas: usize) -> Result<Self> {
        let hire = |replica| {
            let (sender, jobs) = channel::<Job>();
            let thread = thread::Builder::new().name(format!("wengert-replica-{replica}"));
            thread.spawn(move || jobs.into_iter().for_each(|job| job())).map(|_| sender).map_err(io)
        };
        (1..replicas).map(hire).collect::<Result<Vec<_>>>().map(|senders| Self(senders.into()))
    }

    /// The results of `work` for each replica, run at once. Callers take turns, so that none waits in a
    /// collective for a thread that another holds.
    pub fn run<T: Send + 'static>(&self, work: impl Fn(usize) -> T + Send + Sync + 'static) -> Vec<T> {
        let (senders, work) = (lock(&self.0), Arc::new(work));
        let hand_over = |(k, sender): (usize, &Sender<Job>)| {
            let ((reply, result), work) = (channel(), work.clone());
            let job = move || {
                let outcome = catch_unwind(AssertUnwindSafe(|| work(k + 1)));
                // The caller should be the last to hold the operands, so that it can reuse their buffers.
                drop(work);
                drop(reply.send(outcome));
            };
            sender.send(Box::new(job)).map(|()| result).expect("a thread lives as long as its crew")
        };
        let pending: Vec<_> = senders.iter().enumerate().map(hand_over).collect();
        let first = catch_unwind(AssertUnwindSafe(|| work(0)));
        let others: Vec<_> = pending.iter().map(|result| result.recv().expect("every job replies")).collect();
        [first]
            .into_iter()
            .chain(others)
            .map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    }
}
