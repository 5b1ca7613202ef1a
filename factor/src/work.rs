//! Memory that may be refused, vector instructions, and tasks for threads.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use faer::dyn_stack::{MemBuffer, StackReq};
use faer::traits::ComplexField;

/// Calls a task with each number below a count, on any threads.
pub type Share = fn(usize, &(dyn Fn(usize) + Sync));

/// What the generic code needs of an element.
pub(crate) trait Entry: ComplexField<Real = f64> + Copy + Default {}

impl<T: ComplexField<Real = f64> + Copy + Default> Entry for T {}

pub(crate) fn scratch(need: StackReq) -> Option<MemBuffer> {
    MemBuffer::try_new(need).ok()
}

pub(crate) fn zeros<T: Clone + Default>(len: usize) -> Option<Vec<T>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len).ok()?;
    elements.resize(len, T::default());
    Some(elements)
}

/// Floats that start with any values. Large ones are kept for reuse, since fresh pages cost as much as the arithmetic.
pub(crate) struct Floats(Vec<f64>);

/// The lengths that are kept, and the most floats that one thread keeps.
const KEPT_LENGTHS: std::ops::RangeInclusive<usize> = 1 << 12..=1 << 20;
const MOST_KEPT: usize = 3 << 20;

thread_local! {
    /// The most recent is last.
    static KEPT: RefCell<Vec<Vec<f64>>> = const { RefCell::new(Vec::new()) };
}

impl Floats {
    pub(crate) fn new(len: usize) -> Option<Self> {
        let take = |kept: &RefCell<Vec<Vec<f64>>>| {
            let mut kept = kept.borrow_mut();
            let place = kept.iter().rposition(|own| (len..2 * len).contains(&own.capacity()))?;
            Some(kept.remove(place))
        };
        let Ok(Some(mut floats)) = KEPT.try_with(take) else { return zeros(len).map(Self) };
        floats.resize(len, 0.0);
        Some(Self(floats))
    }

    pub(crate) fn zeros(len: usize) -> Option<Self> {
        let mut floats = Self::new(len)?;
        floats.fill(0.0);
        Some(floats)
    }
}

impl Drop for Floats {
    fn drop(&mut self) {
        if KEPT_LENGTHS.contains(&self.0.capacity()) {
            // A thread that is ending keeps nothing.
            let _ = KEPT.try_with(|kept| {
                let mut kept = kept.borrow_mut();
                kept.push(std::mem::take(&mut self.0));
                while kept.iter().map(Vec::capacity).sum::<usize>() > MOST_KEPT {
                    kept.remove(0);
                }
            });
        }
    }
}

impl Deref for Floats {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.0
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.0
    }
}

/// Runs `work` with the widest vectors that the machine has, for what is inlined into it. No result changes.
#[inline(always)]
pub(crate) fn with_wide_vectors<R>(work: impl FnOnce() -> R) -> R {
    faer::traits::pulp::Arch::new().dispatch(work)
}

/// The columns of one task, for a matrix that has so many. Wide bands make quick products, and many keep threads busy.
pub(crate) fn band_width(columns: usize) -> usize {
    const LEAST: usize = 48;
    const MOST_BANDS: usize = 16;
    let bands = 1 << (columns / LEAST).clamp(1, MOST_BANDS).ilog2();
    columns.div_ceil(bands).max(1)
}

/// Runs `task` on each of `parts`, with its number. It gives `None` if any task does.
pub(crate) fn each_part<P: Send>(
    share: Share,
    parts: impl IntoIterator<Item = P>,
    task: impl Fn(usize, P) -> Option<()> + Sync,
) -> Option<()> {
    let mut parts = parts.into_iter().peekable();
    let Some(first) = parts.next() else { return Some(()) };
    if parts.peek().is_none() {
        return task(0, first);
    }
    let slots: Vec<_> = [first].into_iter().chain(parts).map(|part| Mutex::new((Some(part), None))).collect();
    share(slots.len(), &|number| {
        let (part, outcome) = &mut *slots[number].lock().expect("one task has each part");
        *outcome = part.take().and_then(|part| task(number, part));
    });
    slots.into_iter().try_for_each(|slot| slot.into_inner().ok()?.1)
}
