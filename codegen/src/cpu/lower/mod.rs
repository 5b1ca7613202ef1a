//! Lowers a graph, by its plan, to a [`Program`].
//!
//! The entry holds the control flow and all arithmetic on small tensors, one scalar at a time, and
//! calls kernels for the rest.
//!
//! Invariant: a buffer is overwritten only by the last step that reads it, and only in a region that
//! owns it.

mod blocks;
mod control;
mod expression;
mod kernel;
mod launch;
mod memory;
mod tasks;

use smallvec::SmallVec;
use wengert_ir::{Constant, Result, Site};

pub(crate) use self::control::origin as updated_param;
pub(crate) use self::expression::apply;
use self::expression::{Evaluator, Sources};
pub(crate) use self::launch::{product, sites};
pub(crate) use self::memory::Memory;
use crate::cpu::program::{Action, Call, Kernel, Layout, Place, Program};
use crate::plan::affine::{Affine, each_position, origin};
use crate::plan::fusion::{Step, Work, plan_for_threads};
use crate::plan::graph::{Id, Kind, Node, Region};
use crate::plan::loops::{Access, Buffer, Builder, Stmt, Val, prune};

/// Lowers the graph of a function with `inputs` parameters.
pub(crate) fn lower(region: &Region, inputs: usize, fuses: bool, manner: Manner) -> Result<Program> {
    let boundary = Boundary { is_owned: vec![false; inputs], is_private: vec![true; region.results.len()] };
    Ok(lower_within(region, &boundary, fuses, manner)?.0)
}

/// What is asked of a program besides its results.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    /// Whether its loops look for a cancellation.
    pub polls: bool,
    /// Whether its temporaries are further results, and not in the arena.
    pub is_exposed: bool,
}

/// What a region may do with the memory of its slots, and what it owes its caller.
pub(crate) struct Boundary {
    /// For each parameter, whether it may be overwritten.
    pub is_owned: Vec<bool>,
    /// For each result, whether it may be read and written before the end.
    pub is_private: Vec<bool>,
}

/// As [`lower`]. It also gives, for each result, the parameter in whose memory it is left, if any.
pub(crate) fn lower_within(
    region: &Region,
    boundary: &Boundary,
    fuses: bool,
    manner: Manner,
) -> Result<(Program, Vec<Option<usize>>)> {
    let inputs = boundary.is_owned.len();
    let mut lowerer = Lowerer {
        b: Builder::new(false, fuses),
        memory: Memory::default(),
        kernels: Vec::new(),
        calls: Vec::new(),
        constants: Vec::new(),
        slots: inputs + region.results.len(),
        polls: manner.polls,
    };
    let param = |(slot, &is_owned)| Home { is_owned, ..Home::lent(lowerer.memory.at(Place::Slot(slot))) };
    let params: Vec<Home> = boundary.is_owned.iter().enumerate().map(param).collect();
    let owned = params.iter().enumerate().filter(|(_, home)| home.is_owned);
    let mut owned: hashbrown::HashMap<_, _> = owned.map(|(slot, home)| (home.buffer, slot)).collect();
    let mut in_place = Vec::new();
    let mut scope = lowerer.region(region, &params, &[])?;
    for (position, &result) in region.results.iter().enumerate() {
        let (place, home) = (Place::Slot(inputs + position), &scope.homes[result.index()]);
        let buffer = home
            .buffer
            .filter(|_| boundary.is_private[position])
            .map(|buffer| lowerer.memory.resolve(buffer));
        in_place.push(owned.remove(&buffer));
        if in_place[position].is_none()
            && !buffer.is_some_and(|buffer| lowerer.memory.try_place(buffer, place))
        {
            let target = lowerer.memory.at(place);
            lowerer.write(&mut scope, result, target);
        }
    }

    let exposed = if manner.is_exposed { lowerer.expose(inputs + region.results.len()) } else { Vec::new() };
    let mut entry = lowerer.b.finish(1);
    prune(&mut entry, &[]);
    let (bay, (places, arena)) = (lowerer.memory.bay, lowerer.memory.plan());
    let stack = |call: &Call| if let Action::Reserve { slot, .. } = call.action { Some(slot) } else { None };
    let stacks = lowerer.calls.iter().filter_map(stack).collect();
    let layout =
        Layout { places, slots: lowerer.slots, constants: lowerer.constants, stacks, exposed, arena, bay };
    Ok((Program { entry, kernels: lowerer.kernels, calls: lowerer.calls, layout }, in_place))
}

/// Where the elements of a stored node are: in registers, in memory, or in both.
#[derive(Clone, Default)]
struct Home {
    registers: Option<SmallVec<[Val; 1]>>,
    buffer: Option<Buffer>,
    /// Whether the buffer may be overwritten once this region has read it for the last time.
    is_owned: bool,
}

impl Home {
    fn lent(buffer: Buffer) -> Self {
        Self { registers: None, buffer: Some(buffer), is_owned: false }
    }

    fn owned(buffer: Buffer) -> Self {
        Self { is_owned: true, ..Self::lent(buffer) }
    }

    fn scalars(registers: SmallVec<[Val; 1]>) -> Self {
        Self { registers: Some(registers), buffer: None, is_owned: false }
    }
}

struct Lowerer {
    b: Builder,
    memory: Memory,
    kernels: Vec<Kernel>,
    calls: Vec<Call>,
    constants: Vec<(usize, Constant)>,
    slots: usize,
    polls: bool,
}

/// A region being lowered.
struct Scope<'a> {
    region: &'a Region,
    stored: Vec<bool>,
    homes: Vec<Home>,
    /// For each node, how many steps and results have yet to read it.
    readers: Vec<u32>,
    /// The buffers that results will be needed in.
    targets: hashbrown::HashMap<Id, Buffer>,
    /// The results of each loop and switch.
    results: hashbrown::HashMap<Id, Vec<Home>>,
}

/// The stored nodes, as the entry's scalar code sees them.
struct Homes<'a> {
    region: &'a Region,
    homes: &'a mut [Home],
    memory: &'a mut Memory,
}

impl Sources for Homes<'_> {
    fn read(&mut self, b: &mut Builder, id: Id, _: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val {
        match (&self.homes[id.index()].registers, address.as_constant()) {
            (Some(registers), Some(position)) => registers[position as usize],
            _ => {
                let buffer = spill(b, self.memory, &self.region[id], &mut self.homes[id.index()]);
                b.load(Access::new(buffer, self.region[id].dtype, address), None)
            }
        }
    }
}

/// The buffer of a node, which is made now if the node is only in registers.
fn spill(b: &mut Builder, memory: &mut Memory, node: &Node, home: &mut Home) -> Buffer {
    let buffer = home.buffer.unwrap_or_else(|| {
        let buffer = memory.temporary(node.bytes());
        store_all(b, node, home.registers.as_deref().unwrap_or_default(), buffer);
        (home.buffer, home.is_owned) = (Some(buffer), true);
        buffer
    });
    memory.touch(buffer);
    buffer
}

fn element(node: &Node, buffer: Buffer, position: usize) -> Access {
    Access::new(buffer, node.dtype, Affine::constant(position as i64))
}

fn store_all(b: &mut Builder, node: &Node, registers: &[Val], buffer: Buffer) {
    registers
        .iter()
        .enumerate()
        .for_each(|(position, &value)| b.store(element(node, buffer, position), value));
}

impl Lowerer {
    /// Lowers a region, whose results may have `targets` that they will be needed in.
    fn region<'a>(
        &mut self,
        region: &'a Region,
        params: &[Home],
        targets: &[Option<Buffer>],
    ) -> Result<Scope<'a>> {
        let (plan, count) = (plan_for_threads(region), region.nodes.len());
        let mut readers = vec![0; count];
        plan.steps
            .iter()
            .flat_map(|step| &step.reads)
            .chain(&region.results)
            .for_each(|id| readers[id.index()] += 1);
        let homes = vec![Home::default(); count];
        let targets =
            region.results.iter().zip(targets).filter_map(|(&id, target)| Some((id, (*target)?))).collect();
        let mut scope = Scope {
            region,
            stored: plan.stored,
            homes,
            readers,
            targets,
            results: hashbrown::HashMap::new(),
        };
        for step in &plan.steps {
            self.memory.tick();
            step.reads.iter().for_each(|id| scope.readers[id.index()] -= 1);
            match step.work {
                Work::Single(id) => scope.homes[id.index()] = self.single(&mut scope, id, step, params)?,
                Work::Kernel(_) | Work::Pipeline(_) => self.launch(&mut scope, step),
            }
            self.touch(&scope, &step.reads);
        }
        self.memory.tick();
        self.touch(&scope, &region.results);
        Ok(scope)
    }

    /// Keeps the buffers of these nodes alive until now.
    fn touch(&mut self, scope: &Scope<'_>, ids: &[Id]) {
        ids.iter()
            .filter_map(|id| scope.homes[id.index()].buffer)
            .for_each(|buffer| self.memory.touch(buffer));
    }

    fn buffer(&mut self, scope: &mut Scope<'_>, id: Id) -> Buffer {
        spill(&mut self.b, &mut self.memory, &scope.region[id], &mut scope.homes[id.index()])
    }

    fn registers(&mut self, scope: &mut Scope<'_>, id: Id) -> SmallVec<[Val; 1]> {
        let node = &scope.region[id];
        scope.homes[id.index()].registers.clone().unwrap_or_else(|| {
            let buffer = self.buffer(scope, id);
            (0..node.count()).map(|position| self.b.load(element(node, buffer, position), None)).collect()
        })
    }

    /// Copies a node into `target`.
    fn write(&mut self, scope: &mut Scope<'_>, id: Id, target: Buffer) {
        let node = &scope.region[id];
        if node.is_in_registers() {
            let registers = self.registers(scope, id);
            store_all(&mut self.b, node, &registers, target);
        } else {
            let source = self.buffer(scope, id);
            self.copy(node, source, target);
        }
    }

    /// Whether the present step is the last to need the buffer of `id`, and may overwrite it.
    fn is_expendable(scope: &Scope<'_>, id: Id) -> bool {
        scope.homes[id.index()].is_owned && scope.readers[id.index()] == 0
    }

    /// A buffer with the elements of `id`, to be overwritten: its own, unless it `is_still_read`.
    fn take(&mut self, scope: &mut Scope<'_>, id: Id, is_still_read: bool) -> Buffer {
        if !is_still_read && Self::is_expendable(scope, id) {
            return self.buffer(scope, id);
        }
        let copy = self.memory.temporary(scope.region[id].bytes());
        self.write(scope, id, copy);
        copy
    }

    /// The buffer that the update `id` writes into.
    fn target(&mut self, scope: &mut Scope<'_>, id: Id) -> Buffer {
        let (region, stored) = (scope.region, &scope.stored);
        let (target, parts) = (region[id].operands[0], &region[id].operands[1..]);
        let is_still_read = crate::plan::fusion::reads_from(region, stored, parts, target);
        self.take(scope, target, is_still_read)
    }

    fn call(
        &mut self,
        action: Action,
        sites: Vec<Site>,
        bytes: usize,
        argument: Option<Val>,
        unless: Option<Val>,
    ) {
        self.b.push(Stmt::Call { call: self.calls.len(), argument, unless });
        self.calls.push(Call { action, sites, bytes });
    }

    fn slot(&mut self) -> (usize, Buffer) {
        self.slots += 1;
        (self.slots - 1, self.memory.at(Place::Slot(self.slots - 1)))
    }

    /// Gives each temporary a slot, from `first` on, and returns their sizes.
    fn expose(&mut self, first: usize) -> Vec<usize> {
        let sizes = self.memory.expose(first);
        let stacks = self.calls.iter_mut().filter_map(|call| match &mut call.action {
            Action::Reserve { slot, .. } => Some(slot),
            _ => None,
        });
        let constants = self.constants.iter_mut().map(|(slot, _)| slot);
        stacks.chain(constants).chain([&mut self.slots]).for_each(|slot| *slot += sizes.len());
        sizes
    }

    fn single(&mut self, scope: &mut Scope<'_>, id: Id, step: &Step, params: &[Home]) -> Result<Home> {
        let (region, node) = (scope.region, &scope.region[id]);
        let sites = || node.site.into_iter().collect();
        Ok(match &node.kind {
            Kind::Param(position) => params[*position].clone(),
            Kind::Result(position) => {
                std::mem::take(&mut scope.results.entry(node.operands[0]).or_default()[*position])
            }
            Kind::Data(constant) => {
                let (slot, buffer) = self.slot();
                self.constants.push((slot, constant.clone()));
                Home::lent(buffer)
            }
            Kind::Blank if node.is_stack() => {
                let ((slot, buffer), rows) = (self.slot(), self.registers(scope, node.operands[0])[0]);
                self.call(
                    Action::Reserve { slot, row_bytes: node.row_bytes() },
                    sites(),
                    0,
                    Some(rows),
                    None,
                );
                Home::owned(buffer)
            }
            Kind::Blank if node.is_in_registers() => Home::scalars(SmallVec::from_elem(
                self.b.scalar(wengert_ir::Scalar::zero(node.dtype)),
                node.count(),
            )),
            Kind::Blank => Home::owned(self.memory.temporary(node.bytes())),
            Kind::Product(_) => {
                self.launch(scope, step);
                scope.homes[id.index()].clone()
            }
            Kind::Host(host) => {
                let operands = node.operands.iter().map(|&operand| self.buffer(scope, operand)).collect();
                let results: Vec<Buffer> =
                    host.result_bytes().map(|bytes| self.memory.temporary(bytes)).collect();
                let bytes = host.result_bytes().fold(region.bytes_of(&node.operands), usize::saturating_add);
                scope.results.insert(id, results.iter().copied().map(Home::owned).collect());
                self.call(Action::Host { host: host.clone(), operands, results }, sites(), bytes, None, None);
                Home::default()
            }
            Kind::Check(assertion) => {
                let scalars: Vec<Val> =
                    node.operands.iter().map(|&operand| self.registers(scope, operand)[0]).collect();
                let action = Action::Fail { assertion: assertion.clone(), has_witness: scalars.len() > 1 };
                self.call(action, sites(), 0, scalars.get(1).copied(), Some(scalars[0]));
                Home::default()
            }
            Kind::Loop(_) | Kind::Switch(_) => {
                let results = self.control(scope, node)?;
                scope.results.insert(id, results);
                Home::default()
            }
            Kind::Update(_) => {
                let target = self.target(scope, id);
                self.each_element(scope, &region[node.operands[1]].shape, |e, index| {
                    kernel::update(e, id, target, index)
                });
                Home::owned(target)
            }
            _ => {
                let mut registers = SmallVec::new();
                self.each_element(scope, &node.shape, |e, index| registers.push(e.definition(id, index)));
                Home::scalars(registers)
            }
        })
    }

    fn each_element(
        &mut self,
        scope: &mut Scope<'_>,
        shape: &[usize],
        mut visit: impl FnMut(&mut Evaluator<'_, Homes<'_>>, &crate::plan::affine::Index<Val>),
    ) {
        let homes = Homes { region: scope.region, homes: &mut scope.homes, memory: &mut self.memory };
        let mut evaluator = Evaluator::new(scope.region, &scope.stored, &mut self.b, homes);
        let axes: SmallVec<[usize; 4]> = (0..shape.len()).collect();
        each_position(shape, &axes, &origin(shape.len()), |index| visit(&mut evaluator, index));
    }
}
