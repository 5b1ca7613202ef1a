//! The one thread pool. `WENGERT_THREADS` sets its size, the calling thread included.

pub(crate) mod standby;
mod team;

use std::cell::Cell;
use std::ops::Range;
use std::sync::LazyLock;
use std::thread;

use self::team::Team;

const MAX_THREADS: usize = 1024;
/// The least work in a task of [`split`], in bytes moved: some two microseconds.
const GRAIN: usize = 64 << 10;
/// The most tasks that [`split`] makes for each thread.
const TASKS_PER_THREAD: usize = 16;

static POOL: LazyLock<Team> = LazyLock::new(|| {
    for seat in 1..threads() {
        // If the system refuses a thread, its tasks are stolen.
        let _ =
            thread::Builder::new().name(format!("wengert-{seat}")).spawn(move || POOL.serve(seat, || false));
    }
    Team::new(threads())
});

thread_local! {
    static MOST_TASKS: Cell<usize> = const { Cell::new(0) };
}

/// The most tasks in a job that this thread has started since it last asked.
pub fn take_most_tasks() -> usize {
    MOST_TASKS.take()
}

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
    MOST_TASKS.set(MOST_TASKS.get().max(tasks));
    let can_share = tasks > 1 && u32::try_from(tasks).is_ok() && threads() > 1;
    if can_share { POOL.run(tasks, task) } else { (0..tasks).for_each(task) }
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
    use std::panic::catch_unwind;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicUsize};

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

    /// One task lasts until all the others have ended, so those that were dealt with it must go to other threads.
    #[test]
    fn a_slow_thread_keeps_only_the_task_that_it_has_begun() {
        const TASKS: usize = 24;
        let (team, is_over) = (Team::new(3), AtomicBool::new(false));
        thread::scope(|scope| {
            let (team, is_over) = (&team, &is_over);
            let workers = [1, 2].map(|seat| scope.spawn(move || team.serve(seat, || is_over.load(Relaxed))));
            for slow in [0, 8, 16, TASKS - 1] {
                let ended = AtomicUsize::new(0);
                team.run(TASKS, &|task| {
                    while task == slow && ended.load(Relaxed) < TASKS - 1 {
                        thread::yield_now();
                    }
                    ended.fetch_add(1, Relaxed);
                });
            }
            is_over.store(true, Relaxed);
            workers.iter().for_each(|worker| worker.thread().unpark());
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
