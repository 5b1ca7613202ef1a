//! Orders the steps of a function whose caller gives up the memory of some inputs.
//!
//! A step can write over an input only if it is the last to read it, so such a step waits for the other readers.
//! An input that must outlast a failure can be written only once nothing can fail, so whatever may fail goes first.
//!
//! ```text
//! %3 = update(%cache, %1)                assert(%2)
//! assert(%2)                      =>     %4 = sum(%cache)
//! %4 = sum(%cache)                       %3 = update(%cache, %1)
//! ```

use hashbrown::HashMap;

use crate::plan::fusion::{Step, Work};
use crate::plan::graph::{Id, Kind, Node, PerNode, Region};

/// What compiled code may do with the memory of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Donation {
    /// It only reads it.
    Never,
    /// It may overwrite it, and leave a result there.
    Always,
    /// The same, but a call that fails leaves it as it was.
    OnSuccess,
}

/// The nodes that a step computes.
fn nodes_of(step: &Step) -> impl Iterator<Item = Id> {
    step.phases().iter().flat_map(|phase| {
        let (single, members) = match &phase.work {
            &Work::Single(id) => (Some(id), &[][..]),
            Work::Kernel(kernel) => (None, &kernel.members[..]),
            Work::Pipeline(_) => unreachable!("pipelines do not nest"),
        };
        members.iter().map(|member| member.node).chain(single)
    })
}

/// Whether running `node` can end the call. A loop can if it `polls` for a cancellation.
fn may_fail(node: &Node, polls: bool) -> bool {
    let inner = || node.regions().into_iter().flat_map(|(_, region)| &region.nodes);
    match node.kind {
        Kind::Check(_) | Kind::Host(_) => true,
        Kind::Blank => node.is_stack(),
        Kind::Loop(_) if polls => true,
        _ => inner().any(|node| may_fail(node, polls)),
    }
}

/// Puts first the steps that may fail, with all that they need, and returns how many those are.
pub(super) fn failures_first(region: &Region, steps: &mut Vec<Step>, polls: bool) -> usize {
    let (mut is_needed, mut early, mut late) = (PerNode::filled(region, false), Vec::new(), Vec::new());
    for step in std::mem::take(steps).into_iter().rev() {
        if nodes_of(&step).any(|id| is_needed[id] || may_fail(&region[id], polls)) {
            step.reads.iter().for_each(|id| is_needed[id] = true);
            early.push(step);
        } else {
            late.push(step);
        }
    }
    let count = early.len();
    steps.extend(early.into_iter().rev().chain(late.into_iter().rev()));
    count
}

/// Moves each of `steps` that makes only results after the other readers of the inputs that it could overwrite.
pub(super) fn overwrites_last(region: &Region, steps: &mut Vec<Step>, is_donated: impl Fn(Id) -> bool) {
    let mut is_read = PerNode::filled(region, false);
    steps.iter().flat_map(|step| &step.reads).for_each(|id| is_read[id] = true);
    let could_overwrite = |step: &Step, input: Id| {
        let fits = |id: Id| region[id].fixed_count() == region[input].fixed_count();
        nodes_of(step).all(|id| !is_read[id] && !region[id].is_action()) && nodes_of(step).any(fits)
    };
    let mut last_readers = HashMap::<Id, usize>::new();
    for (position, step) in steps.iter().enumerate() {
        let read = step.reads.iter().filter(|&&id| is_donated(id) && !could_overwrite(step, id));
        last_readers.extend(read.map(|&id| (id, position)));
    }
    let rank = |(position, step): (usize, Step)| {
        let awaited = step.reads.iter().filter(|&&id| is_donated(id) && could_overwrite(&step, id));
        let last = awaited.filter_map(|id| last_readers.get(id).copied()).max();
        (last.filter(|&last| last > position).map_or((position, false), |last| (last, true)), step)
    };
    let mut ranked: Vec<_> = std::mem::take(steps).into_iter().enumerate().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    steps.extend(ranked.into_iter().map(|(_, step)| step));
}
