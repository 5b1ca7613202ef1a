//! Callers and workers of the pool.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::{Condvar, Mutex};
use loom::thread::spawn;
use wengert_models::team::Team;
use wengert_models::thread::Thread;

use crate::Plain;

/// Runs `caller` beside so many workers. No run switches away from a thread that could go on more than `preemptions`
/// times, unless `LOOM_MAX_PREEMPTIONS` says otherwise.
fn check(workers: usize, preemptions: usize, caller: fn(&Arc<Team>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        // These are not loom's, so they order nothing.
        let (team, is_over) = (Arc::new(Team::new(workers + 1)), Arc::new(AtomicBool::new(false)));
        let start = |seat| {
            let (team, is_over, handle) = (team.clone(), is_over.clone(), Thread::default());
            let own = handle.clone();
            let serve = move || {
                own.adopt();
                team.serve(seat, || is_over.load(Relaxed));
            };
            (handle, spawn(serve))
        };
        let workers: Vec<_> = (1..=workers).map(start).collect();
        caller(&team);
        is_over.store(true, Relaxed);
        for (handle, worker) in workers {
            handle.unpark();
            worker.join().unwrap();
        }
    });
}

/// Each task must see what the caller wrote before, and the caller must see what it wrote.
fn run_each_once(team: &Team, tasks: usize) {
    let counts: Vec<Plain> = (0..tasks).map(|_| Plain::default()).collect();
    counts.iter().for_each(Plain::add_one);
    team.run(tasks, &|task| counts[task].add_one());
    assert!(counts.iter().all(|count| count.get() == 2));
}

#[test]
fn each_task_runs_once_whoever_steals_it() {
    check(1, 4, |team| run_each_once(team, 4));
}

#[test]
fn two_workers_share_a_job() {
    check(2, 1, |team| run_each_once(team, 3));
}

#[test]
fn a_worker_that_is_late_for_one_job_joins_the_next() {
    check(1, 2, |team| [2, 3].into_iter().for_each(|tasks| run_each_once(team, tasks)));
}

#[test]
fn two_callers_take_turns_or_work_alone() {
    check(1, 2, |team| {
        let shared = team.clone();
        let other = spawn(move || run_each_once(&shared, 2));
        run_each_once(team, 2);
        other.join().unwrap();
    });
}

#[test]
fn a_task_can_start_a_job() {
    check(1, 3, |team| team.run(2, &|_| run_each_once(team, 2)));
}

/// The caller's task waits for the worker's, so a wake-up that is lost is a deadlock.
#[test]
fn a_worker_that_parks_is_woken_for_each_job() {
    check(1, 3, |team| {
        for _ in 0..2 {
            let (has_run, signal) = (Mutex::new(false), Condvar::new());
            team.run(2, &|task| {
                let mut has_run = has_run.lock().unwrap();
                *has_run |= task == 1;
                signal.notify_one();
                while !*has_run {
                    has_run = signal.wait(has_run).unwrap();
                }
            });
        }
    });
}

#[test]
fn a_panic_reaches_its_own_caller_and_no_later_one() {
    check(1, 2, |team| {
        let fail = |task: usize| {
            if task == 1 {
                resume_unwind(Box::new(task));
            }
        };
        let panic = catch_unwind(AssertUnwindSafe(|| team.run(2, &fail))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&1_usize));
        run_each_once(team, 2);
    });
}
