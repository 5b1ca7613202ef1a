//! Where the stored nodes of one region are, as its steps go by.

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::Site;

use super::{Held, Memory};
use crate::plan::affine::Affine;
use crate::plan::fusion::Step;
use crate::plan::graph::{Id, Kind, Node, PerNode, Region};
use crate::plan::loops::{Access, Buffer, Builder, Val};

/// The elements of a small tensor, row-major.
pub(crate) type Registers = SmallVec<[Val; 1]>;

/// Where the elements of a stored node are: in registers, in memory, or in both.
#[derive(Clone, Default)]
pub(crate) struct Location {
    pub registers: Option<Registers>,
    pub(super) held: Option<Held>,
    /// Whether the buffer may be overwritten once this region has read it for the last time.
    pub is_owned: bool,
}

impl Location {
    pub fn lent(held: Held) -> Self {
        Self { registers: None, held: Some(held), is_owned: false }
    }

    pub fn owned(held: Held) -> Self {
        Self { is_owned: true, ..Self::lent(held) }
    }

    pub fn in_registers(registers: Registers) -> Self {
        Self { registers: Some(registers), held: None, is_owned: false }
    }

    pub fn buffer(&self) -> Option<Buffer> {
        self.held.map(|held| held.buffer)
    }

    /// The memory of `node`, which lies here. If it has none yet, it gets some, and `b` stores its registers there.
    pub fn spill(&mut self, node: &Node, memory: &mut Memory, b: Option<&mut Builder>) -> Held {
        let held = self.held.unwrap_or_else(|| {
            let buffer = memory.temporary(node.bytes());
            // A blank may be in neither place, and has nothing to store.
            if let Some((b, registers)) = b.zip(self.registers.as_ref()) {
                store_all(b, node, registers, buffer);
            }
            self.is_owned = true;
            *self.held.insert(memory.write(buffer))
        });
        memory.touch(held.buffer);
        held
    }
}

pub(super) fn element(node: &Node, buffer: Buffer, position: usize) -> Access {
    Access::new(buffer, node.dtype, Affine::constant(position as i64))
}

pub(super) fn store_all(b: &mut Builder, node: &Node, registers: &[Val], buffer: Buffer) {
    for (position, &value) in registers.iter().enumerate() {
        b.store(element(node, buffer, position), value);
    }
}

/// A region being lowered.
pub(crate) struct Scope<'a> {
    pub region: &'a Region,
    pub stored: PerNode<bool>,
    pub locations: PerNode<Location>,
    /// How many steps and results have yet to read each node.
    readers: PerNode<u32>,
    /// The buffers that the enclosing loop or switch wants results in.
    pub(super) targets: HashMap<Id, Buffer>,
    /// The `Result` nodes of each host op, loop and switch, with the position that each reads.
    results: HashMap<Id, Vec<(Id, usize)>>,
    /// The operands that the present step writes over.
    overwritten: Vec<Id>,
}

impl<'a> Scope<'a> {
    /// A region before its first step, in which only the parameters have locations.
    pub(super) fn new(
        region: &'a Region,
        stored: PerNode<bool>,
        steps: &[Step],
        params: &[Location],
    ) -> Self {
        let mut readers = PerNode::filled(region, 0);
        steps.iter().flat_map(|step| &step.reads).chain(&region.results).for_each(|id| readers[id] += 1);
        let mut locations = PerNode::filled(region, Location::default());
        let mut results = HashMap::<Id, Vec<_>>::new();
        for id in region.ids() {
            match region[id].kind {
                Kind::Param(position) => locations[id] = params[position].clone(),
                Kind::Result(position) => {
                    results.entry(region[id].operands[0]).or_default().push((id, position))
                }
                _ => {}
            }
        }
        Self { region, stored, locations, readers, targets: HashMap::new(), results, overwritten: Vec::new() }
    }

    /// Starts a step that `reads` these nodes.
    pub fn begin_step<'r>(&mut self, memory: &mut Memory, reads: impl IntoIterator<Item = &'r Id>) {
        memory.tick();
        self.overwritten.clear();
        reads.into_iter().for_each(|id| self.readers[id] -= 1);
    }

    /// Ends a step. What it `reads` has lived until now, and must be intact unless the step took it over.
    pub fn end_step(&self, memory: &mut Memory, reads: &[Id]) {
        for id in reads {
            let Some(held) = self.locations[id].held else { continue };
            memory.touch(held.buffer);
            if cfg!(debug_assertions) && !self.overwritten.contains(id) {
                memory.expect(held);
            }
        }
    }

    /// Ends the region, whose results outlive its last step.
    pub(super) fn end(&mut self, memory: &mut Memory) {
        self.begin_step(memory, []);
        self.end_step(memory, &self.region.results);
    }

    /// Whether a later step reads `id`, or it is a result.
    pub fn is_read_later(&self, id: Id) -> bool {
        self.readers[id] > 0
    }

    /// Whether the present step is the last to need the buffer of `id`, and may overwrite it.
    pub fn is_expendable(&self, id: Id) -> bool {
        self.locations[id].is_owned && !self.is_read_later(id)
    }

    /// Hands the buffer of `id`, which is expendable, to the present step to overwrite.
    pub fn take_over(&mut self, memory: &mut Memory, id: Id) -> Buffer {
        let held = self.locations[id].held.expect("an owned node has a buffer");
        memory.expect(held);
        self.overwritten.push(id);
        held.buffer
    }

    /// Notes that the present step leaves `id` in `buffer`, which the region owns.
    pub fn define(&mut self, memory: &mut Memory, id: Id, buffer: Buffer) {
        self.locations[id] = Location::owned(memory.write(buffer));
    }

    /// Notes that the present step leaves `id` in a new buffer, and returns that.
    pub fn define_fresh(&mut self, memory: &mut Memory, id: Id) -> Buffer {
        let buffer = memory.temporary(self.region[id].bytes());
        self.define(memory, id, buffer);
        buffer
    }

    /// The nodes that read the results of the host op, loop or switch `id`.
    pub fn results_of(&self, id: Id) -> impl Iterator<Item = Id> {
        self.results.get(&id).into_iter().flatten().map(|&(result, _)| result)
    }

    /// Gives those nodes their locations.
    pub(super) fn define_results(&mut self, id: Id, locations: &[Location]) {
        for &(result, position) in self.results.get(&id).into_iter().flatten() {
            self.locations[result] = locations[position].clone();
        }
    }

    /// The user's lines for these nodes and for those inlined into them, in order.
    pub fn sites(&self, mut pending: Vec<Id>) -> Vec<Site> {
        let (mut seen, mut sites) = (hashbrown::HashSet::new(), Vec::<Site>::new());
        while let Some(id) = pending.pop() {
            let node = &self.region[id];
            sites.extend(node.site);
            pending.extend(
                node.operands.iter().filter(|&&operand| !self.stored[operand] && seen.insert(operand)),
            );
        }
        sites.sort_by_key(|site| (site.file(), site.line()));
        sites.dedup_by_key(|site| (site.file(), site.line()));
        sites
    }
}
