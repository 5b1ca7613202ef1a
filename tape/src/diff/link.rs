//! Levels of differentiation, and the links that tie a tensor to them.
//!
//! A tensor holds a chain of links, newest level first. A link of a reverse level is a node of that
//! level's graph, so what no tensor can reach is freed, and any thread can extend the graph.
//!
//! Invariant: ids fall along a chain, and what a link owns has links only to older levels or to
//! earlier nodes of its own. So there are no cycles.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use smallvec::SmallVec;
use wengert_ir::error::report;
use wengert_ir::{Error, ErrorKind};

use super::delta::Delta;
use super::record::Record;
use crate::{Tensor, context};

/// Locks data that no panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Forward,
    Reverse,
}

/// One `grad`, `jvp` or `Tape`.
pub(crate) struct Level {
    pub id: u64,
    pub mode: Mode,
    recording: AtomicBool,
    len: AtomicUsize,
    /// Every node, for a level that frees its records when it ends though its results live on.
    nodes: Option<Mutex<Vec<Weak<Link>>>>,
}

impl Level {
    pub fn new(mode: Mode, lists_nodes: bool) -> Arc<Self> {
        let nodes = lists_nodes.then(Mutex::default);
        Arc::new(Self { id: context::fresh_id(), mode, recording: true.into(), len: 0.into(), nodes })
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        self.recording.load(Relaxed)
    }

    /// Returns whether it was recording before.
    pub fn set_recording(&self, recording: bool) -> bool {
        self.recording.swap(recording, Relaxed)
    }

    /// The first of `count` new positions. A node's position is above those of its operands.
    #[inline]
    pub fn reserve(&self, count: usize) -> usize {
        self.len.fetch_add(count, Relaxed)
    }

    pub fn free_records(&self) {
        let nodes = self.nodes.as_ref().map(|nodes| std::mem::take(&mut *lock(nodes)));
        for link in nodes.iter().flatten().filter_map(Weak::upgrade) {
            drop(link.take_record());
        }
    }
}

thread_local! {
    static INNERMOST_SCOPE: Cell<u64> = const { Cell::new(0) };
}

/// A level that lasts as long as a closure runs.
pub(crate) struct Scope {
    pub level: Arc<Level>,
    enclosing: u64,
}

impl Scope {
    pub fn open(mode: Mode) -> Self {
        let level = Level::new(mode, false);
        Self { enclosing: INNERMOST_SCOPE.replace(level.id), level }
    }

    /// The id of this thread's innermost open scope, or 0.
    pub fn innermost() -> u64 {
        INNERMOST_SCOPE.get()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.level.recording.store(false, Relaxed);
        INNERMOST_SCOPE.set(self.enclosing);
    }
}

/// What one level knows of one tensor.
pub(crate) struct Link {
    pub level: Arc<Level>,
    pub outer: Option<Arc<Link>>,
    pub kind: Kind,
}

pub(crate) enum Kind {
    Tangent(Delta),
    Node(Node),
    /// The tensor depends on the level's sources in a way that was not recorded.
    Refused(Error),
}

pub(crate) struct Node {
    pub position: usize,
    /// How the tensor was made. A source has none, and nor has a node that was swept for the last time.
    record: Mutex<Option<Record>>,
}

impl Kind {
    #[inline]
    pub fn node(position: usize, record: Option<Record>) -> Self {
        Self::Node(Node { position, record: Mutex::new(record) })
    }
}

impl Link {
    pub fn tangent(&self) -> Option<Delta> {
        match &self.kind {
            Kind::Tangent(tangent) => Some(tangent.clone()),
            _ => None,
        }
    }

    #[inline]
    pub fn take_record(&self) -> Option<Record> {
        match &self.kind {
            Kind::Node(node) => lock(&node.record).take(),
            _ => None,
        }
    }

    pub fn clone_record(&self) -> Option<Record> {
        match &self.kind {
            Kind::Node(node) => lock(&node.record).clone(),
            _ => None,
        }
    }

    /// The variable that this is a read of.
    pub fn variable(&self) -> Option<u64> {
        let Kind::Node(node) = &self.kind else { return None };
        match *lock(&node.record) {
            Some(Record::Read { variable, .. }) => Some(variable),
            _ => None,
        }
    }

    #[inline]
    fn record_mut(&mut self) -> Option<&mut Record> {
        match &mut self.kind {
            Kind::Node(node) => node.record.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut(),
            _ => None,
        }
    }
}

impl Drop for Link {
    /// Unlinks the graph in a loop, since recursion would be as deep as the program is long.
    #[inline]
    fn drop(&mut self) {
        let Some(record) = self.record_mut() else { return };
        let mut orphans = SmallVec::<[Arc<Link>; 4]>::new();
        record.release_links(&mut orphans);
        while let Some(link) = orphans.pop() {
            if let Some(record) = Arc::into_inner(link).as_mut().and_then(Link::record_mut) {
                record.release_links(&mut orphans);
            }
        }
    }
}

/// The links of `tensor`, newest first.
pub(crate) fn chain(tensor: &Tensor) -> impl Iterator<Item = &Arc<Link>> {
    std::iter::successors(tensor.link.as_ref(), |link| link.outer.as_ref())
}

/// Its newest link to a level that is recording.
pub(crate) fn newest_live(tensor: &Tensor) -> Option<&Arc<Link>> {
    chain(tensor).find(|link| link.level.is_recording())
}

/// Whether a level would see an op on `tensor` here.
#[inline]
pub fn is_tracked(tensor: &Tensor) -> bool {
    tensor.link.is_some() && newest_live(tensor).is_some_and(|link| link.level.id > context::floor())
}

/// Drops the leading links to levels that are not recording, and gives the newest level that sees
/// these operands.
#[inline]
pub(crate) fn innermost(operands: &mut [Tensor]) -> Option<Arc<Level>> {
    let mut newest: Option<&Arc<Level>> = None;
    for operand in operands {
        // A trace keeps its captures whole, since a paused tape may be recording when it is called.
        let is_idle = |link: &&Arc<Link>| !link.level.is_recording() && link.level.id > context::floor();
        while let Some(idle) = operand.link.as_ref().filter(is_idle) {
            operand.link = idle.outer.clone();
        }
        if let Some(link) = &operand.link
            && newest.is_none_or(|level| level.id < link.level.id)
        {
            newest = Some(&link.level);
        }
    }
    newest.filter(|level| level.id > context::floor()).cloned()
}

/// Takes off the tensor's first link, if that is to `level`.
#[inline]
pub(crate) fn peel(tensor: &mut Tensor, level: &Level) -> Option<Arc<Link>> {
    let link = tensor.link.take_if(|link| link.level.id == level.id)?;
    tensor.link = link.outer.clone();
    Some(link)
}

/// Runs `change` on the tensor without its links to levels newer than `level`. Those that are still
/// recording are then put back, each as what `restore` makes of it.
pub(crate) fn beneath<R>(
    tensor: &mut Tensor,
    level: &Level,
    change: impl FnOnce(&mut Tensor) -> R,
    restore: impl Fn(&Arc<Link>) -> Kind,
) -> R {
    let mut newer = Vec::new();
    while let Some(link) = tensor.link.take_if(|link| link.level.id > level.id) {
        tensor.link = link.outer.clone();
        newer.extend(link.level.is_recording().then_some(link));
    }
    let changed = change(tensor);
    newer.iter().rev().for_each(|link| attach(tensor, link.level.clone(), restore(link)));
    changed
}

fn as_refusal(link: &Arc<Link>) -> Kind {
    Kind::Refused(refusal([&**link]).unwrap_or_else(out_of_order))
}

/// Takes off the link to `level`, wherever it is in the chain. A newer level cannot follow the tensor
/// out of an older one, so its link becomes a refusal.
pub(crate) fn detach(tensor: &mut Tensor, level: &Level) -> Option<Arc<Link>> {
    beneath(tensor, level, |tensor| peel(tensor, level), as_refusal)
}

/// Makes `level` give `error` for any derivative that passes through `tensor`.
pub(crate) fn refuse(tensor: &mut Tensor, level: &Arc<Level>, error: Error) {
    let replace = |tensor: &mut Tensor| {
        peel(tensor, level);
        attach(tensor, level.clone(), Kind::Refused(error));
    };
    beneath(tensor, level, replace, as_refusal);
}

pub(crate) fn out_of_order() -> Error {
    report(ErrorKind::Derivative, "a derivative is asked of one that began before it")
        .help("start the tape or transform for the outer derivative first")
        .into()
}

/// Puts a link in front of the tensor's, which must all be to older levels.
#[inline]
pub(crate) fn attach(tensor: &mut Tensor, level: Arc<Level>, kind: Kind) {
    let link = Arc::new(Link { level, outer: tensor.link.take(), kind });
    if let Some(nodes) = &link.level.nodes {
        let mut nodes = lock(nodes);
        // A dead entry pins its node's allocation. Pruning only when full keeps the cost constant.
        if nodes.len() == nodes.capacity() {
            nodes.retain(|node| node.strong_count() > 0);
            let survivors = nodes.len();
            nodes.reserve(survivors);
        }
        nodes.push(Arc::downgrade(&link));
    }
    tensor.link = Some(link);
}

/// The first refusal among `links`.
#[inline]
pub(crate) fn refusal<'a>(links: impl IntoIterator<Item = &'a Link>) -> Option<Error> {
    links.into_iter().find_map(|link| match &link.kind {
        Kind::Refused(error) => Some(error.clone()),
        _ => None,
    })
}
