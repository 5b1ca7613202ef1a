//! What a back end supplies to the planning of buffers, and what it gets in return.

use wengert_ir::Result;

use super::scope::{element, store_all};
use super::{Held, Location, Memory, Registers, Scope};
use crate::plan::fusion::{Plan, Step, reads_from};
use crate::plan::graph::{Host, Id, Kind, Node, Region};
use crate::plan::loops::{Buffer, Builder};

/// The buffers of a host op.
pub(crate) struct HostBuffers {
    pub operands: Vec<Buffer>,
    pub results: Vec<Buffer>,
    /// The size of them all.
    pub bytes: usize,
}

/// A back end, as it lowers a function. It implements the first four methods.
pub(crate) trait Planner {
    fn fuse(region: &Region) -> Plan;

    /// The memory, and the code that holds small tensors in registers, if the back end has such code.
    fn state(&mut self) -> (&mut Memory, Option<&mut Builder>);

    /// Emits a copy of something of the size of `like`.
    fn emit_copy(&mut self, like: &Node, from: Buffer, to: Buffer);

    /// Emits the steps of a region, each between [`Scope::begin_step`] and [`Scope::end_step`].
    fn emit_steps(&mut self, scope: &mut Scope<'_>, steps: &[Step]) -> Result<()>;

    fn memory(&mut self) -> &mut Memory {
        self.state().0
    }

    /// The code that holds `node` in registers, unless such a node lives in memory.
    fn holder(&mut self, node: &Node) -> Option<&mut Builder> {
        self.state().1.filter(|_| node.is_in_registers())
    }

    /// Lowers a region, whose results may have `targets` that they will be needed in.
    fn region<'a>(
        &mut self,
        region: &'a Region,
        params: &[Location],
        targets: &[Option<Buffer>],
    ) -> Result<Scope<'a>> {
        let Plan { steps, stored } = Self::fuse(region);
        let mut scope = Scope::new(region, stored, &steps, params);
        scope
            .targets
            .extend(region.results.iter().zip(targets).filter_map(|(&id, &target)| Some((id, target?))));
        self.emit_steps(&mut scope, &steps)?;
        scope.end(self.memory());
        Ok(scope)
    }

    /// The memory of a stored node, which it gets now if it has none.
    fn held(&mut self, scope: &mut Scope<'_>, id: Id) -> Held {
        let (memory, b) = self.state();
        scope.locations[id].spill(&scope.region[id], memory, b)
    }

    fn buffer(&mut self, scope: &mut Scope<'_>, id: Id) -> Buffer {
        self.held(scope, id).buffer
    }

    /// The elements of a small stored node, which are loaded if it is only in memory.
    fn registers(&mut self, scope: &mut Scope<'_>, id: Id) -> Registers {
        if let Some(registers) = &scope.locations[id].registers {
            return registers.clone();
        }
        let (node, held) = (&scope.region[id], self.held(scope, id));
        self.memory().expect(held);
        // A result may be a reshape of a node whose own shape keeps it in memory.
        let b = self.state().1.expect("the back end has registers");
        (0..node.count()).map(|position| b.load(element(node, held.buffer, position), None)).collect()
    }

    /// Copies something of the size of `like`.
    fn copy(&mut self, like: &Node, from: Held, to: Buffer) -> Held {
        self.emit_copy(like, from.buffer, to);
        let memory = self.memory();
        memory.touch(from.buffer);
        memory.touch(to);
        let copy = memory.put(Held { buffer: to, ..from });
        memory.expect(from);
        copy
    }

    /// Writes the elements of `id` into `target`, from wherever they are.
    fn write(&mut self, scope: &mut Scope<'_>, id: Id, target: Buffer) -> Held {
        let node = &scope.region[id];
        if self.holder(node).is_none() {
            let source = self.held(scope, id);
            return self.copy(node, source, target);
        }
        let registers = self.registers(scope, id);
        store_all(self.holder(node).expect("it has just been asked for"), node, &registers, target);
        self.memory().write(target)
    }

    /// A buffer with the elements of `id`, for the present step to overwrite. It is a copy if the region does not
    /// own the node, if a later step reads it, or if it `is_still_read` by this one.
    fn take(&mut self, scope: &mut Scope<'_>, id: Id, is_still_read: bool) -> Buffer {
        // A blank may get its memory only now, and then needs no copy.
        if self.holder(&scope.region[id]).is_none() {
            self.buffer(scope, id);
        }
        if !is_still_read && scope.is_expendable(id) {
            self.buffer(scope, id);
            return scope.take_over(self.memory(), id);
        }
        let copy = self.memory().temporary(scope.region[id].bytes());
        self.write(scope, id, copy).buffer
    }

    /// Gives the update `id` its buffer, which starts with the elements of its target.
    fn place_update(&mut self, scope: &mut Scope<'_>, id: Id) -> Buffer {
        let node = &scope.region[id];
        let target = node.overwritten().expect("it has a target");
        let others = if let Kind::Gemm(_) = node.kind { &node.operands[..2] } else { &node.operands[1..] };
        let is_still_read = reads_from(scope.region, &scope.stored, others, target);
        let buffer = self.take(scope, target, is_still_read);
        scope.define(self.memory(), id, buffer);
        buffer
    }

    /// Puts the operands of the host op `id` in memory, and gives each result a buffer, even if nothing reads it.
    fn place_host(&mut self, scope: &mut Scope<'_>, id: Id, host: &Host) -> HostBuffers {
        let (region, node) = (scope.region, &scope.region[id]);
        let operands = node.operands.iter().map(|&operand| self.buffer(scope, operand)).collect();
        let memory = self.memory();
        let results: Vec<Buffer> = host.result_bytes().map(|bytes| memory.temporary(bytes)).collect();
        let locations: Vec<Location> =
            results.iter().map(|&buffer| Location::owned(memory.write(buffer))).collect();
        scope.define_results(id, &locations);
        let bytes = host.result_bytes().fold(region.bytes_of(&node.operands), usize::saturating_add);
        HostBuffers { operands, results, bytes }
    }
}
