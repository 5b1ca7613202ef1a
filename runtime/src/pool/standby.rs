//! A thread that is started early, for work that comes up when no thread can be started.
//!
//! Windows holds its loader lock while it runs the destructor of a thread-local, and a new thread needs that lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::team::Team;

/// The longest wait for the thread. It cannot start from within a destructor, and is gone once the process exits.
const PATIENCE: Duration = Duration::from_secs(2);

static TEAM: LazyLock<Team> = LazyLock::new(|| {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    let serve = || {
        HAS_STARTED.store(true, Relaxed);
        TEAM.serve(1, || false);
    };
    if thread::Builder::new().name("wengert-standby".into()).spawn(serve).is_ok() {
        wait_for(&HAS_STARTED);
    }
    Team::new(2)
});

/// Starts the thread, unless that has been done.
pub(crate) fn start() {
    LazyLock::force(&TEAM);
}

/// Runs `work` on the thread, or on this one if the thread does not come.
pub(crate) fn run<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let (work, result, has_begun) = (Mutex::new(Some(work)), Mutex::new(None), AtomicBool::new(false));
    // The caller is dealt the first task, which keeps it from stealing the second.
    TEAM.run(2, &|task| {
        if task == 0 {
            return wait_for(&has_begun);
        }
        has_begun.store(true, Relaxed);
        *result.lock().unwrap() = work.lock().unwrap().take().map(|work| work());
    });
    result.into_inner().unwrap().expect("each task has run")
}

fn wait_for(flag: &AtomicBool) {
    let start = Instant::now();
    while !flag.load(Relaxed) && start.elapsed() < PATIENCE {
        thread::yield_now();
    }
}
