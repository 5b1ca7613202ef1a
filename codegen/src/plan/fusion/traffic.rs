//! The bytes that a step moves, for profiles. Of a tensor that it reads or updates in part, only that part counts.

use super::reads::Read;
use super::{Member, Step, Work};
use crate::plan::graph::{Id, Kind, Region, count};

impl Member {
    /// About how many elements `read` reaches.
    fn reach(&self, read: &Read) -> usize {
        // A position that is no axis of the domain comes from data, and may differ in every turn.
        let extent = |&(axis, _): &(usize, i64)| self.domain.get(axis).copied();
        let extents: Option<Vec<usize>> = read.address.terms.iter().map(extent).collect();
        count(extents.as_deref().unwrap_or(&self.domain))
    }
}

impl Step {
    /// The size of what it reads, and of the nodes that it leaves `written` in memory.
    pub fn bytes(&self, region: &Region, written: &[Id]) -> usize {
        let mut reached = hashbrown::HashMap::<Id, usize>::new();
        let mut add = |id: Id, elements: usize| {
            let total = reached.entry(id).or_default();
            *total = total.saturating_add(elements);
        };
        for phase in self.phases() {
            match &phase.work {
                Work::Kernel(kernel) => {
                    for member in &kernel.members {
                        member.reads.iter().for_each(|read| add(read.source, member.reach(read)));
                    }
                }
                &Work::Single(id) => {
                    region[id].operands.iter().for_each(|&side| add(region.base(side), region[side].count()))
                }
                Work::Pipeline(_) => unreachable!("pipelines do not nest"),
            }
        }
        let read = self.reads.iter().map(|&id| {
            let elements = reached.get(&id).copied().unwrap_or(0);
            (id, elements.min(region[id].fixed_count().unwrap_or(elements)))
        });
        let stored = written.iter().map(|&id| match region[id].kind {
            Kind::Update(_) => (id, region[region[id].operands[1]].count()),
            _ => (id, region[id].count()),
        });
        let bytes = read.chain(stored).map(|(id, elements)| elements.saturating_mul(region[id].dtype.size()));
        bytes.fold(0, usize::saturating_add)
    }
}
