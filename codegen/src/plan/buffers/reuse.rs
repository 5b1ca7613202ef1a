//! Lets a kernel write over what it reads for the last time, which keeps less memory in the cache.
//!
//! ```text
//! b2 = exp(b0)                b2 = exp(b0)
//! b3 = b2 / sum(b2)     =>    b2 = b2 / sum(b2)
//! ```

use super::{Memory, Planner, Scope};
use crate::plan::fusion::{Step, Work};
use crate::plan::graph::Id;
use crate::plan::loops::Buffer;

/// A smaller result shares the cache with its operand at no cost.
const WORTH_REUSING: usize = 16 << 10;

/// Gives a buffer to each node that `step` leaves in memory.
///
/// Returns those that overwrite an operand. In each turn of its loop, the kernel must store them last.
pub(crate) fn place_written(
    planner: &mut impl Planner,
    scope: &mut Scope<'_>,
    step: &Step,
    written: &[Id],
) -> Vec<Id> {
    // An update goes first, since its target is read for the last time and so would look free to the others.
    let (updates, mut others): (Vec<Id>, Vec<Id>) =
        written.iter().partition(|&&id| scope.region[id].overwritten().is_some());
    let mut taken: Vec<Buffer> = updates.into_iter().map(|id| planner.place_update(scope, id)).collect();
    let (memory, mut in_place) = (planner.memory(), Vec::new());
    // Results choose first, and take the memory of a donated input if they can, since that outlasts the call.
    let is_donated = |scope: &Scope<'_>, memory: &Memory, source: Id| {
        scope.is_expendable(source)
            && scope.locations[source].buffer().is_some_and(|own| memory.is_in_slot(own))
    };
    let mut sources = step.reads.clone();
    if sources.iter().any(|&source| is_donated(scope, memory, source)) {
        sources.sort_by_key(|&source| !is_donated(scope, memory, source));
        others.sort_by_key(|id| !scope.region.results.contains(id));
    }
    for id in others {
        let source = sources.iter().find(|&&source| may_reuse(scope, step, id, source, &taken));
        let Some(&source) = source else {
            scope.define_fresh(memory, id);
            continue;
        };
        let buffer = scope.take_over(memory, source);
        scope.define(memory, id, buffer);
        taken.push(buffer);
        in_place.push(id);
    }
    in_place
}

/// Whether `step` can write `id` over `source`, and gains from it.
fn may_reuse(scope: &Scope<'_>, step: &Step, id: Id, source: Id, taken: &[Buffer]) -> bool {
    let Some(buffer) = scope.locations[source].buffer() else { return false };
    let (old, new) = (&scope.region[source], &scope.region[id]);
    // A carry's buffer is kept for its next value, and that value goes in no other: either would cost a copy.
    let gains = match scope.targets.get(&id) {
        Some(&target) => target == buffer,
        None => new.bytes() >= WORTH_REUSING && !scope.targets.values().any(|&target| target == buffer),
    };
    let fits = (old.dtype, old.fixed_count()) == (new.dtype, new.fixed_count());
    let is_free = scope.is_expendable(source) && !taken.contains(&buffer);
    // In a pipeline, another phase could read rows that a task has overwritten.
    let mut readers = step.phases().iter().filter(|phase| phase.reads.contains(&source));
    let is_safe =
        |phase: &Step| matches!(&phase.work, Work::Kernel(kernel) if kernel.may_overwrite(id, source));
    gains && fits && is_free && readers.next().is_some_and(is_safe) && readers.next().is_none()
}
