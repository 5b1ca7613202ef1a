//! The one thread pool. `WENGERT_THREADS` sets its size, the calling thread included.
//!
//! Each thread is dealt a contiguous range of a job's tasks, the same one for the same count, so it
//! finds its data in its own cache. It works from the front, then steals from the back of the others'.
//!
//! Invariant: a caller waits only for tasks that have begun, never for a worker to wake.
//! Invariant: a worker reads the job only while it holds a task that it has not reported.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 1024;
/// How long an idle worker stays awake. Waking it costs the caller a system call.
const AWAKE: Duration = Duration::from_micros(200);
/// The spins between two offers of the core to other threads.
const SPINS: usize = 256;
/// The least work in a task of [`split`], in bytes moved: some two microseconds.
const GRAIN: usize = 64 << 10;
/// The most tasks that [`split`] makes for each thread.
const TASKS_PER_THREAD: usize = 16;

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

struct Pool {
    /// The caller's, then each worker's.
    seats: Box<[Padded<Seat>]>,
    busy: Padded<AtomicBool>,
    job: Padded<Job>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the task is written only by the holder of `busy`, while no worker holds a task.
unsafe impl Sync for Pool {}

static POOL: LazyLock<Pool> = LazyLock::new(|| {
    for seat in 1..threads() {
        // If the system refuses a thread, its tasks are stolen.
        let _ = thread::Builder::new().name(format!("wengert-{seat}")).spawn(move || POOL.serve(seat));
    }
    Pool {
        seats: (0..threads()).map(|_| Padded::default()).collect(),
        busy: Padded::default(),
        job: Padded(Job { task: UnsafeCell::new(&|_| ()), unfinished: 0.into(), panicked: false.into() }),
        panic: Mutex::new(None),
    }
});

/// The number of threads that share a job: `WENGERT_THREADS`, or else the number of cores.
///
/// A value that is not a whole number from 1 to 1,024 is ignored, with a warning.
pub fn threads() -> usize {
    static THREADS: LazyLock<usize> = LazyLock::new(|| {
        let cores = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let Some(setting) = std::env::var_os("WENGERT_THREADS") else { return cores };
        let asked = setting.to_str().and_then(|text| text.parse().ok());
        asked.filter(|count| (1..=MAX_THREADS).contains(count)).unwrap_or_else(|| {
            eprintln!(
                "warning: WENGERT_THREADS is {setting:?}, not a number from 1 to {MAX_THREADS}; using {cores}"
            );
            cores
        })
    });
    *THREADS
}

/// Calls `task` once with each number below `tasks`, on this thread and on any workers that are free.
///
/// If a task panics, so does this call, once no task is running.
pub fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let can_share = tasks > 1 && u32::try_from(tasks).is_ok() && threads() > 1;
    if can_share && !POOL.busy.0.load(Relaxed) && !POOL.busy.0.swap(true, Acquire) {
        POOL.lead(tasks, task);
    } else {
        (0..tasks).for_each(task);
    }
}

/// Whether [`split`] could make more than one task of this work.
#[inline]
pub fn pays(items: usize, cost: usize) -> bool {
    items.saturating_mul(cost) >= 2 * GRAIN
}

/// Covers `0..items` with ranges, shared among threads if that pays. `cost` is the work of one item,
/// in bytes moved. The ranges depend on the thread count, so the items must be independent.
#[inline]
pub fn split(items: usize, cost: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    let tasks = (items.saturating_mul(cost) / GRAIN).min(items);
    if tasks < 2 {
        return work(0..items);
    }
    let tasks = tasks.min(threads() * TASKS_PER_THREAD);
    let tasks = if tasks > threads() { tasks - tasks % threads() } else { tasks };
    let start = |task: usize| items / tasks * task + items % tasks * task / tasks;
    run(tasks, &|task| work(start(task)..start(task + 1)));
}

impl Seat {
    fn has_tasks(&self) -> bool {
        let range = self.range.load(SeqCst);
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
            std::hint::spin_loop();
            false
        }
    })
}

impl Pool {
    /// Runs a job and releases `busy`, which the caller holds.
    fn lead(&self, tasks: usize, task: Task<'_>) {
        let job = &self.job.0;
        // SAFETY: no worker holds a task, and this call outlasts every use of the reference.
        unsafe { *job.task.get() = std::mem::transmute::<Task<'_>, Task<'static>>(task) };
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
                let task = unsafe { *job.task.get() };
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

    fn serve(&self, own: usize) {
        let seat = &self.seats[own].0;
        seat.worker.get_or_init(thread::current);
        loop {
            self.work(own);
            let mut idle_since = None;
            while !spin_until(|| seat.has_tasks()) {
                if idle_since.get_or_insert_with(Instant::now).elapsed() < AWAKE {
                    thread::yield_now();
                    continue;
                }
                seat.parked.store(true, SeqCst);
                if !seat.has_tasks() {
                    thread::park();
                }
                seat.parked.store(false, Relaxed);
                idle_since = None;
            }
        }
    }
}

/// A pointer that the tasks of one job share. What they do through it is their own unsafe business.
pub struct Shared<T>(*mut T);

// SAFETY: the wrapper gives out only raw pointers.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// Wraps a pointer.
    #[inline]
    pub fn new(pointer: *const T) -> Self {
        Self(pointer.cast_mut())
    }

    /// The pointer, `count` elements on.
    #[inline]
    pub fn offset(&self, count: isize) -> *mut T {
        self.0.wrapping_offset(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs_each_task_once(tasks: usize) -> bool {
        let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        run(tasks, &|task| _ = counts[task].fetch_add(1, Relaxed));
        counts.iter().all(|count| count.load(Relaxed) == 1)
    }

    #[test]
    fn many_threads_can_call_at_once() {
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!((0..2000).all(|round| runs_each_task_once(round % 37))));
            }
        });
    }

    #[test]
    fn a_task_can_start_a_job() {
        run(8, &|task| assert!(runs_each_task_once(task)));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_working() {
        let panic = catch_unwind(|| run(16, &|task| assert_ne!(task, 11, "the last straw"))).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().contains("the last straw"));
        assert!(runs_each_task_once(16));
    }
}
