//! Lets a kernel write over what it reads for the last time, which keeps less memory in the cache.
//!
//! ```text
//! b2 = exp(b0)                b2 = exp(b0)
//! b3 = b2 / sum(b2)     =>    b2 = b2 / sum(b2)
//! ```

use super::{Planner, Scope};
use crate::plan::fusion::{Kernel, Step, Work};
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
    let (updates, others): (Vec<Id>, Vec<Id>) =
        written.iter().partition(|&&id| scope.region[id].overwritten().is_some());
    let mut taken: Vec<Buffer> = updates.into_iter().map(|id| planner.place_update(scope, id)).collect();
    let (memory, mut in_place) = (planner.memory(), Vec::new());
    for id in others {
        let source = match &step.work {
            Work::Kernel(kernel) => {
                step.reads.iter().find(|&&source| may_reuse(scope, kernel, id, source, &taken))
            }
            Work::Single(_) | Work::Pipeline(_) => None,
        };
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

/// Whether `kernel` can write `id` over `source`, and gains from it.
fn may_reuse(scope: &Scope<'_>, kernel: &Kernel, id: Id, source: Id, taken: &[Buffer]) -> bool {
    let Some(buffer) = scope.locations[source].buffer() else { return false };
    let (old, new) = (&scope.region[source], &scope.region[id]);
    // A carry's buffer is kept for its next value, and that value goes in no other: either would cost a copy.
    let gains = match scope.targets.get(&id) {
        Some(&target) => target == buffer,
        None => new.bytes() >= WORTH_REUSING && !scope.targets.values().any(|&target| target == buffer),
    };
    let fits = (old.dtype, old.fixed_count()) == (new.dtype, new.fixed_count());
    let is_free = scope.is_expendable(source) && !taken.contains(&buffer);
    gains && fits && is_free && kernel.may_overwrite(id, source)
}
