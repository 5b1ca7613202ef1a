//! Levels of differentiation: one for each `grad`, `jvp` or `Tape`.
//!
//! Every node of a graph names its level, so a name is copied freely and counts no references. What
//! changes lives in a [`State`] that is never freed, but passes to a later level.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use wengert_runtime::{Counted, Watcher};

use super::link::{Link, lock};
use crate::context;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Forward,
    /// Forward, for a level that refuses every op that is not linear in what it watches.
    Linear,
    Reverse,
    /// Reverse, for a level that frees its records when it ends though its results live on.
    Listed,
}

/// The name of a level, which may have ended.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub id: u64,
    pub mode: Mode,
    state: &'static State,
}

/// An op on another thread may still touch it after its level has ended. At worst that leaves a gap
/// among the next level's positions, or a node of another level in its list.
#[derive(Default)]
#[repr(align(64))]
struct State {
    /// The id of its level while that records, and otherwise 0.
    recording: AtomicU64,
    len: AtomicUsize,
    /// How often the data of a tensor that depends on it have been read, on any thread.
    reads: AtomicUsize,
    /// Every node of a listed level.
    nodes: Mutex<Vec<Watcher<Link>>>,
}

impl Level {
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.state.recording.load(Relaxed) == self.id
    }

    /// The first of `count` new positions. A node's position is above those of its operands.
    #[inline]
    pub fn reserve(&self, count: usize) -> usize {
        self.state.len.fetch_add(count, Relaxed)
    }

    pub fn count_read(&self) {
        self.state.reads.fetch_add(1, Relaxed);
    }

    pub fn reads(&self) -> usize {
        self.state.reads.load(Relaxed)
    }

    /// Notes a new node of a listed level.
    pub fn list(&self, link: &Counted<Link>) {
        let mut nodes = lock(&self.state.nodes);
        // A dead entry pins its node's allocation. Pruning only when full keeps the cost constant.
        if nodes.len() == nodes.capacity() {
            nodes.retain(Watcher::is_alive);
            let survivors = nodes.len();
            nodes.reserve(survivors);
        }
        nodes.push(Counted::watch(link));
    }
}

/// States that no level or thread has.
static UNUSED: Mutex<Vec<&'static State>> = Mutex::new(Vec::new());

/// A state between two levels.
struct Spare(&'static State);

impl Drop for Spare {
    fn drop(&mut self) {
        lock(&UNUSED).push(self.0);
    }
}

thread_local! {
    static SPARE: Cell<Option<Spare>> = const { Cell::new(None) };
    static INNERMOST_SCOPE: Cell<u64> = const { Cell::new(0) };
}

/// A level that has not ended. It does when this is dropped.
pub(crate) struct Open(Level);

impl Open {
    /// A new level, which is recording.
    pub fn new(mode: Mode) -> Self {
        let spare =
            SPARE.try_with(Cell::take).ok().flatten().map(|spare| std::mem::ManuallyDrop::new(spare).0);
        let state = spare.or_else(|| lock(&UNUSED).pop()).unwrap_or_else(|| Box::leak(Box::default()));
        let level = Self(Level { id: context::fresh_id(), mode, state });
        state.len.store(0, Relaxed);
        level.set_recording(true);
        level
    }

    #[inline]
    pub fn set_recording(&self, recording: bool) {
        self.state.recording.store(if recording { self.id } else { 0 }, Relaxed);
    }

    /// The number of its positions.
    pub fn len(&self) -> usize {
        self.state.len.load(Relaxed)
    }
}

impl Deref for Open {
    type Target = Level;

    #[inline]
    fn deref(&self) -> &Level {
        &self.0
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.set_recording(false);
        if self.mode == Mode::Listed {
            let nodes = std::mem::take(&mut *lock(&self.state.nodes));
            nodes.iter().filter_map(Watcher::upgrade).for_each(|link| drop(link.take_record()));
        }
        let spare = Spare(self.state);
        // If the thread is ending, the closure is dropped, and the spare with it.
        let _ = SPARE.try_with(move |own| own.set(Some(spare)));
    }
}

/// A level that lasts as long as a closure runs.
pub(crate) struct Scope {
    pub level: Open,
    enclosing: u64,
}

impl Scope {
    pub fn open(mode: Mode) -> Self {
        let level = Open::new(mode);
        Self { enclosing: INNERMOST_SCOPE.replace(level.id), level }
    }

    /// The id of this thread's innermost open scope, or 0.
    pub fn innermost() -> u64 {
        INNERMOST_SCOPE.get()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        INNERMOST_SCOPE.set(self.enclosing);
    }
}
