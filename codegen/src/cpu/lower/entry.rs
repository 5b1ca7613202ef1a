//! The steps that are one node each: arithmetic in registers, checks, host ops and blanks.

use smallvec::SmallVec;
use wengert_ir::{Result, Scalar};

use super::expression::{Evaluator, Sources};
use super::packed::worth_packing;
use super::{Lowerer, kernel};
use crate::cpu::program::Action;
use crate::plan::affine::{Affine, Index, each_position, origin};
use crate::plan::buffers::{HostBuffers, Location, Memory, Planner, Registers, Scope};
use crate::plan::element::Evaluate;
use crate::plan::fusion::Step;
use crate::plan::graph::{Id, Kind, PerNode, Region};
use crate::plan::loops::{Access, Builder, Val};

/// The stored nodes, as the entry's scalar code sees them.
pub(super) struct Locations<'a> {
    region: &'a Region,
    locations: &'a mut PerNode<Location>,
    memory: &'a mut Memory,
}

impl Sources for Locations<'_> {
    fn read(&mut self, b: &mut Builder, id: Id, _: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val {
        let (node, location) = (&self.region[id], &mut self.locations[id]);
        if let (Some(registers), Some(position)) = (&location.registers, address.as_constant()) {
            return registers[position as usize];
        }
        // Registers cannot be indexed at run time.
        let buffer = location.spill(node, self.memory, Some(b)).buffer;
        b.load(Access::new(buffer, node.dtype, address), None)
    }
}

impl Lowerer {
    pub(super) fn single(&mut self, scope: &mut Scope<'_>, id: Id, step: &Step) -> Result<()> {
        let (region, node) = (scope.region, &scope.region[id]);
        let sites = || node.site.into_iter().collect();
        match &node.kind {
            // These got their locations with the region, or with the node whose results they are.
            Kind::Param(_) | Kind::Result(_) => {}
            Kind::Data(constant) => scope.locations[id] = Location::lent(self.memory.constant(constant)),
            Kind::Blank if node.is_stack() => {
                let ((slot, buffer), rows) = (self.memory.slot(), self.registers(scope, node.operands[0])[0]);
                self.call(
                    Action::Reserve { slot, row_bytes: node.row_bytes() },
                    sites(),
                    0,
                    Some(rows),
                    None,
                );
                scope.define(&mut self.memory, id, buffer);
            }
            Kind::Blank if node.is_in_registers() => {
                let zero = self.b.scalar(Scalar::zero(node.dtype));
                scope.locations[id] = Location::in_registers(Registers::from_elem(zero, node.count()));
            }
            Kind::Blank => _ = scope.define_fresh(&mut self.memory, id),
            Kind::Gemm(_) => self.launch(scope, step),
            Kind::Host(host) => {
                let HostBuffers { operands, results, bytes } = self.place_host(scope, id, host);
                self.call(Action::Host { host: host.clone(), operands, results }, sites(), bytes, None, None);
            }
            Kind::Check(assertion) => {
                let scalars: Vec<Val> =
                    node.operands.iter().map(|&operand| self.registers(scope, operand)[0]).collect();
                let action = Action::Fail { assertion: assertion.clone(), has_witness: scalars.len() > 1 };
                self.call(action, sites(), 0, scalars.get(1).copied(), Some(scalars[0]));
            }
            Kind::Loop(repeat) => self.repeat(scope, id, repeat)?,
            Kind::Switch(branches) => self.switch(scope, id, branches)?,
            Kind::Update(_) => {
                let (target, values) = (self.place_update(scope, id), &region[node.operands[1]]);
                self.each_element(scope, &values.shape, |e, index| kernel::update(e, id, target, index));
            }
            Kind::Map(_) if let Some(map) = worth_packing(node).filter(|_| self.is_for_cpu) => {
                scope.locations[id] = Location::in_registers(self.packed(scope, id, map));
            }
            Kind::Scalar(_)
            | Kind::Iota
            | Kind::Map(_)
            | Kind::View(_)
            | Kind::Reshape
            | Kind::Join(_)
            | Kind::Lookup(_)
            | Kind::Reduce(..) => {
                let mut registers = Registers::new();
                self.each_element(scope, &node.shape, |e, index| registers.push(e.definition(id, index)));
                scope.locations[id] = Location::in_registers(registers);
            }
            Kind::Dead => unreachable!("a dead node has no step"),
        }
        Ok(())
    }

    /// Writes out the code of `visit` for each position of a small shape.
    pub(super) fn each_element(
        &mut self,
        scope: &mut Scope<'_>,
        shape: &[usize],
        mut visit: impl FnMut(&mut Evaluator<'_, Locations<'_>>, &Index<Val>),
    ) {
        let sources =
            Locations { region: scope.region, locations: &mut scope.locations, memory: &mut self.memory };
        let mut evaluator = Evaluator::new(scope.region, &scope.stored, &mut self.b, sources);
        let axes: SmallVec<[usize; 4]> = (0..shape.len()).collect();
        each_position(shape, &axes, &origin(shape.len()), |index| visit(&mut evaluator, index));
    }
}
