//! Sorts the nodes that matter into packs.
//!
//! Nodes of one form are packed together only if a vector needs them together: as one operand of a pack,
//! as a batch of a sum, as outputs or as guards. So statements that merely look alike stay apart, and their
//! operands stay evenly spaced. Calls of one form are always packed together.

use hashbrown::HashMap;

use super::SMALLEST_PACK;
use super::forms::Forms;
use crate::recording::Kind;

/// Where a node's value is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub pack: usize,
    pub index: usize,
}

/// Every needed op or call is in one pack, perhaps by itself. What a call returns has the place of the call.
pub(super) struct Packs {
    members: Vec<u32>,
    /// Where each pack ends in `members`.
    ends: Vec<u32>,
    /// For each node, 1 + its pack, or 0, and its index there.
    places: Vec<(u32, u32)>,
}

/// Which nodes are needed, and which are needed together, as a union-find forest.
struct Demand(Vec<Option<u32>>);

impl Demand {
    fn root(&mut self, mut node: u32) -> u32 {
        loop {
            let parent = *self.0[node as usize].get_or_insert(node);
            if parent == node {
                return node;
            }
            self.0[node as usize] = self.0[parent as usize];
            node = parent;
        }
    }

    fn together(&mut self, nodes: impl IntoIterator<Item = u32>) {
        let mut first = None;
        for node in nodes {
            let root = self.root(node);
            self.0[root as usize] = Some(*first.get_or_insert(root));
        }
    }
}

impl Packs {
    pub fn of(forms: &Forms) -> Self {
        let nodes = &forms.recording.nodes;
        let form = |node: &u32| forms.numbers[*node as usize];
        let mut demand = Demand(vec![None; nodes.len()]);
        let guards = (0..).zip(nodes).filter(|(_, node)| node.kind == Kind::Guard).map(|(guard, _)| guard);
        let mut firsts = HashMap::new();
        for root in guards.chain(forms.recording.outputs.iter().copied()) {
            demand.together([*firsts.entry(form(&root)).or_insert(root), root]);
        }

        // A call that has effects or assertions is needed even if its results are not.
        for (position, node) in (0..).zip(nodes).filter(|(_, node)| node.kind == Kind::Call) {
            if forms.recording.callees.list[node.callee() as usize].function.has_effects() {
                demand.root(position);
            }
        }

        let mut ops: Vec<u32> =
            (0..).zip(nodes).filter(|(_, node)| node.kind.arity() > 0).map(|(op, _)| op).collect();
        ops.sort_by_key(form);
        let mut packs = Self { members: Vec::new(), ends: Vec::new(), places: vec![(0, 0); nodes.len()] };
        let (mut needed, mut members, mut returned) = (Vec::new(), Vec::new(), Vec::new());
        // Every use of a form comes from a later one, so its demand is complete when its turn comes.
        for alike in ops.chunk_by(|a, b| form(a) == form(b)).rev() {
            needed.clear();
            for &position in alike {
                if demand.0[position as usize].is_none() {
                    continue;
                }
                let node = &nodes[position as usize];
                match node.kind {
                    Kind::Returned { .. } => {
                        demand.root(node.operands()[0]);
                        returned.push(position as usize);
                    }
                    Kind::Call => needed.push((alike[0], position)),
                    _ => needed.push((demand.root(position), position)),
                }
            }
            needed.sort_unstable();
            for together in needed.chunk_by(|a, b| a.0 == b.0) {
                members.clear();
                members.extend(together.iter().map(|&(_, node)| node));
                let size = if members.len() >= SMALLEST_PACK { members.len() } else { 1 };
                members.chunks(size).for_each(|pack| packs.add(pack, forms, &mut demand));
            }
        }
        for element in returned {
            packs.places[element] = packs.places[nodes[element].operands()[0] as usize];
        }
        packs
    }

    fn add(&mut self, members: &[u32], forms: &Forms, demand: &mut Demand) {
        self.members.extend(members);
        self.ends.push(self.members.len() as u32);
        for (index, &member) in (0..).zip(members) {
            self.places[member as usize] = (self.ends.len() as u32, index);
        }
        for slot in 0..forms.slots(members[0]) {
            demand.together(members.iter().flat_map(|&member| forms.slot(member, slot)).copied());
        }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// In the order that they were recorded.
    pub fn members(&self, pack: usize) -> &[u32] {
        let start = pack.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.members[start as usize..self.ends[pack] as usize]
    }

    pub fn place(&self, node: u32) -> Option<Place> {
        let (pack, index) = self.places[node as usize];
        Some(Place { pack: (pack as usize).checked_sub(1)?, index: index as usize })
    }
}
