//! Plans, which hold the twiddle factors of one length and cost several transforms to make.
//!
//! A compiled function keeps its own. Each thread also remembers those that it asked for last, for eager code, and so
//! that the ops of one function share them.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use wengert_kernels::library::Job;

/// The most plans that a thread remembers.
const MOST_PLANS: usize = 16;
/// The most that their lengths add up to, unless there is only one.
const MOST_POINTS: usize = 1 << 22;

struct Remembered {
    len: usize,
    is_inverse: bool,
    /// Its type tells the precision and the kind of transform.
    plan: Arc<dyn Any + Send + Sync>,
}

thread_local! {
    /// The latest first.
    static RECENT: RefCell<Vec<Remembered>> = const { RefCell::new(Vec::new()) };
}

/// The plan for `job`, which `make` gives if there is none yet.
pub(super) fn plan<P: Any + Send + Sync>(
    job: &Job<'_>,
    len: usize,
    is_inverse: bool,
    make: impl Fn() -> P,
) -> Arc<P> {
    let recall = |recent: &RefCell<Vec<Remembered>>| {
        let mut recent = recent.borrow_mut();
        let is_wanted =
            |old: &Remembered| (old.len, old.is_inverse) == (len, is_inverse) && old.plan.is::<P>();
        let latest = match recent.iter().position(is_wanted) {
            Some(position) => recent.remove(position),
            None => Remembered { len, is_inverse, plan: Arc::new(make()) },
        };
        let plan = latest.plan.clone();
        let mut points = len;
        recent.truncate(MOST_PLANS - 1);
        recent.retain(|old| {
            points += old.len;
            points <= MOST_POINTS
        });
        recent.insert(0, latest);
        plan
    };
    // A thread that is ending has nowhere to remember it.
    let plan = job.prepared(|| RECENT.try_with(recall).unwrap_or_else(|_| Arc::new(make())));
    plan.downcast().expect("an op always asks for the same type of plan")
}
