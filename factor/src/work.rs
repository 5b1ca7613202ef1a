//! Memory that may be refused, and tasks for threads.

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
