//! How a caller and the workers share the tasks of a job.
//!
//! Each thread is dealt a contiguous range of a job's tasks, the same one for the same count, so it
//! finds its data in its own cache. It works from the front, then steals from the back of the others'.
//!
//! Invariant: a caller waits only for tasks that have begun, never for a worker to wake.
//! Invariant: a worker reads the job only while it holds a task that it has not reported.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Instant;

use crate::sync::thread::{self, Thread};
use crate::sync::{
    AWAKE, AtomicBool, AtomicU64, AtomicUsize, Mutex, OnceLock, SPINS, UnsafeCell, fence, spin_loop,
};

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// A value with its cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Seat {
    /// The tasks not yet begun: the first in the low half, and the end in the high half.
    range: AtomicU64,
    parked: AtomicBool,
    worker: OnceLock<Thread>,
}

struct Job {
    task: UnsafeCell<Task<'static>>,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
}

/// The state that the threads of a pool share.
pub struct Team {
    /// The caller's, then each worker's.
    seats: Box<[Padded<Seat>]>,
    busy: Padded<AtomicBool>,
    job: Padded<Job>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the task is written only by the holder of `busy`, while no worker holds a task.
unsafe impl Sync for Team {}

impl Seat {
    fn has_tasks(&self) -> bool {
        let range = self.range.load(Relaxed);
        (range as u32) < (range >> 32) as u32
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let shrink = |range: u64| {
            ((range as u32) < (range >> 32) as u32)
                .then(|| if from_front { range + 1 } else { range - (1 << 32) })
        };
        let range = self.range.fetch_update(AcqRel, Relaxed, shrink).ok()?;
        Some(if from_front { range as u32 } else { (range >> 32) as u32 - 1 } as usize)
    }
}

/// Spins for a while, and says whether `done` came true.
fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        done() || {
            spin_loop();
            false
        }
    })
}

impl Team {
    /// One for so many threads, a caller included.
    pub fn new(threads: usize) -> Self {
        let (unfinished, panicked) = Default::default();
        Self {
            seats: (0..threads).map(|_| Padded::default()).collect(),
            busy: Padded::default(),
            job: Padded(Job { task: UnsafeCell::new(&|_| ()), unfinished, panicked }),
            panic: Mutex::new(None),
        }
    }

    /// Calls `task` with each number below `tasks`, which is from 1 to `u32::MAX`. It works alone if the team is busy.
    pub fn run(&self, tasks: usize, task: Task<'_>) {
        if !self.busy.0.load(Relaxed) && !self.busy.0.swap(true, Acquire) {
            self.lead(tasks, task);
        } else {
            (0..tasks).for_each(task);
        }
    }

    /// Runs a job and releases `busy`, which the caller holds.
    fn lead(&self, tasks: usize, task: Task<'_>) {
        let job = &self.job.0;
        // SAFETY: no worker holds a task, and this call outlasts every use of the reference.
        job.task.with_mut(|place| unsafe { *place = std::mem::transmute::<Task<'_>, Task<'static>>(task) });
        job.unfinished.store(tasks, Relaxed);
        let seats = &self.seats[..self.seats.len().min(tasks)];
        let start = |seat: usize| seat as u64 * tasks as u64 / seats.len() as u64;
        for (position, seat) in seats.iter().enumerate().rev() {
            seat.0.range.store(start(position) | start(position + 1) << 32, Release);
        }
        // Either a worker sees its tasks before it parks, or we see that it has parked.
        fence(SeqCst);
        for Padded(seat) in &seats[1..] {
            if seat.parked.load(Relaxed) && seat.parked.swap(false, Acquire) {
                seat.worker.get().map(Thread::unpark);
            }
        }
        self.work(0);
        while !spin_until(|| job.unfinished.load(Acquire) == 0) {
            thread::yield_now();
        }
        let panicked = job.panicked.load(Relaxed) && job.panicked.swap(false, Relaxed);
        let panic = panicked.then(|| self.panic.lock().unwrap_or_else(PoisonError::into_inner).take());
        self.busy.0.store(false, Release);
        if let Some(Some(panic)) = panic {
            resume_unwind(panic);
        }
    }

    /// Runs the tasks of one seat, then those that are left in the others.
    fn work(&self, own: usize) {
        let job = &self.job.0;
        let mut finished = 0;
        for seat in (own..self.seats.len()).chain(0..own) {
            while let Some(index) = self.seats[seat].0.claim(seat == own) {
                // SAFETY: the job cannot end before this task is reported.
                let task = job.task.with(|place| unsafe { *place });
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(index))) {
                    *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
                    job.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        if finished > 0 {
            job.unfinished.fetch_sub(finished, Release);
        }
    }

    /// Makes this thread the worker of a seat, until it is awake and finds that `is_over`.
    pub fn serve(&self, own: usize, is_over: impl Fn() -> bool) {
        let seat = &self.seats[own].0;
        seat.worker.get_or_init(thread::current);
        loop {
            self.work(own);
            let mut idle_since = None;
            while !spin_until(|| seat.has_tasks()) {
                if is_over() {
                    return;
                }
                if idle_since.get_or_insert_with(Instant::now).elapsed() < AWAKE {
                    thread::yield_now();
                    continue;
                }
                // The store publishes `worker`, and the fence pairs with the one in `lead`.
                seat.parked.store(true, Release);
                fence(SeqCst);
                if !seat.has_tasks() {
                    thread::park();
                }
                seat.parked.store(false, Relaxed);
                idle_since = None;
            }
        }
    }
}
