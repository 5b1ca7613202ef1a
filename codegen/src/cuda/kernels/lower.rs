//! Takes the steps of a plan in order, and gives each its buffers and its launches.
//!
//! Every stored node is in the device's memory. A run of steps on small tensors is one kernel of one thread.
//!
//! Invariant: a buffer is overwritten only by the last step that reads it, and only in a region that owns it.

use std::sync::Arc;

use hashbrown::HashMap;
use wengert_ir::{Constant, Result};

use super::element::Stored;
use super::writer::Status;
use super::{Action, Command, Kernel, Program, SMALL_INPUT, Task, groups, matmul, scan, sweep, update};
use crate::cpu::lower::{Memory, product, sites};
use crate::cpu::program::Place;
use crate::plan::fusion::{self, Step, Work, plan, reads_from};
use crate::plan::graph::{Host, Id, Kind, Node, Region, unsupported};
use crate::plan::loops::Buffer;

/// The driver's compiler takes more than linear time in the length of a kernel.
const LONGEST_RUN: usize = 1000;

/// Lowers the graph of a function with `inputs` parameters. Products go to cuBLAS if it `has_blas`.
pub(crate) fn lower(region: &Region, inputs: usize, has_blas: bool) -> Result<Program> {
    let (mut memory, status_slot) = (Memory::default(), inputs + region.results.len());
    let status = memory.at(Place::Slot(status_slot));
    let params: Vec<Home> = (0..inputs).map(|slot| Home::lent(memory.at(Place::Slot(slot)))).collect();
    let program = Program { slots: status_slot + 1, ..Program::default() };
    let mut lowerer = Lowerer { program, memory, status, has_blas, depth: 0 };
    if !lowerer.mapped_function(region, &params)? {
        let mut scope = lowerer.region(region, &params)?;
        for (position, &result) in region.results.iter().enumerate() {
            let (place, buffer) = (Place::Slot(inputs + position), lowerer.buffer(&mut scope, result));
            if !lowerer.memory.try_place(buffer, place) {
                let target = lowerer.memory.at(place);
                lowerer.copy(&region[result], buffer, target);
            }
        }
    }
    let Lowerer { mut program, memory, .. } = lowerer;
    (program.places, program.arena) = memory.plan();
    let words = program.slots + 1 + program.checks.len();
    program.header = ((8 * words).next_multiple_of(SMALL_INPUT) + inputs * SMALL_INPUT).next_multiple_of(256);
    match program.kernels.iter().find(|kernel| i32::try_from(kernel.blocks).is_err()) {
        Some(kernel) => Err(unsupported(format!("a kernel of {} blocks for a GPU", kernel.blocks))),
        None => Ok(program),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Home {
    pub buffer: Buffer,
    /// Whether it may be overwritten once this region has read it for the last time.
    pub is_owned: bool,
}

impl Home {
    pub fn lent(buffer: Buffer) -> Self {
        Self { buffer, is_owned: false }
    }

    pub fn owned(buffer: Buffer) -> Self {
        Self { buffer, is_owned: true }
    }
}

pub(super) struct Lowerer {
    pub program: Program,
    pub memory: Memory,
    pub status: Buffer,
    has_blas: bool,
    /// How many loops and branches of the host's the present region is in.
    pub depth: usize,
}

/// A region being lowered.
pub(super) struct Scope<'a> {
    pub region: &'a Region,
    pub stored: Vec<bool>,
    pub homes: Vec<Option<Home>>,
    /// For each node, how many steps and results have yet to read it.
    pub readers: Vec<u32>,
    /// The `Result` nodes of each loop and switch.
    pub results: HashMap<Id, Vec<Id>>,
}

impl Scope<'_> {
    /// Whether the present step is the last to need the buffer of `id`, and may overwrite it.
    pub fn is_expendable(&self, id: Id) -> bool {
        self.homes[id.index()].is_some_and(|home| home.is_owned) && self.readers[id.index()] == 0
    }

    pub fn home(&self, id: Id) -> Option<Buffer> {
        self.homes[id.index()].map(|home| home.buffer)
    }
}

/// Whether one thread should do the step of this node.
fn is_small(region: &Region, node: &Node) -> bool {
    match node.kind {
        Kind::Param(_) | Kind::Data(_) | Kind::Result(_) | Kind::Product(_) | Kind::Host(_) => false,
        Kind::Loop(_) | Kind::Switch(_) => false,
        Kind::Update(_) => node.is_in_registers() && region[node.operands[1]].is_in_registers(),
        _ => node.is_in_registers(),
    }
}

impl Lowerer {
    pub fn region<'a>(&mut self, region: &'a Region, params: &[Home]) -> Result<Scope<'a>> {
        let (plan, count) = (plan(region), region.nodes.len());
        let stages = |step| match step {
            &Step { work: Work::Pipeline(ref stages), .. } => &stages[..],
            step => std::slice::from_ref(step),
        };
        let steps: Vec<&Step> = plan.steps.iter().flat_map(stages).collect();
        let (homes, readers, results) = (vec![None; count], vec![0; count], HashMap::new());
        let mut scope = Scope { region, stored: plan.stored.clone(), homes, readers, results };
        for id in steps.iter().flat_map(|step| &step.reads).chain(&region.results) {
            scope.readers[id.index()] += 1;
        }
        for id in region.ids().filter(|&id| matches!(region[id].kind, Kind::Result(_))) {
            scope.results.entry(region[id].operands[0]).or_default().push(id);
        }

        let mut run = Vec::new();
        for step in steps {
            let single = if let Work::Single(id) = step.work { Some(id) } else { None };
            match single.map(|id| (id, &region[id].kind)) {
                Some((id, &Kind::Param(position))) => scope.homes[id.index()] = Some(params[position]),
                Some((id, Kind::Data(constant))) => scope.homes[id.index()] = Some(self.constant(constant)),
                Some((_, Kind::Result(_))) => {}
                Some((id, _)) if is_small(region, &region[id]) || self.is_serial(&scope, id) => {
                    run.push((id, &step.reads[..]));
                    if run.len() == LONGEST_RUN {
                        self.serial(&mut scope, &std::mem::take(&mut run))?;
                    }
                }
                // It gets its memory when it is first needed.
                Some((id, Kind::Blank)) if !region[id].is_stack() => {}
                _ => {
                    self.serial(&mut scope, &std::mem::take(&mut run))?;
                    self.step(&mut scope, step)?;
                }
            }
        }
        self.serial(&mut scope, &run)?;
        self.memory.tick();
        self.touch(&scope, &region.results);
        Ok(scope)
    }

    fn step(&mut self, scope: &mut Scope<'_>, step: &Step) -> Result<()> {
        self.memory.tick();
        step.reads.iter().for_each(|id| scope.readers[id.index()] -= 1);
        match step.work {
            Work::Single(id) if matches!(scope.region[id].kind, Kind::Loop(_) | Kind::Switch(_)) => {
                self.control(scope, id)?;
            }
            _ => {
                step.reads.iter().for_each(|&source| _ = self.buffer(scope, source));
                match &step.work {
                    &Work::Single(id) => self.single(scope, id, &step.reads),
                    Work::Kernel(kernel) => self.fused(scope, kernel, &step.reads),
                    Work::Pipeline(_) => unreachable!("pipelines are taken stage by stage"),
                }
            }
        }
        self.touch(scope, &step.reads);
        Ok(())
    }

    fn single(&mut self, scope: &mut Scope<'_>, id: Id, reads: &[Id]) {
        let (region, node) = (scope.region, &scope.region[id]);
        let buffer = match node.kind {
            Kind::Host(ref host) => return self.host(scope, id, host),
            Kind::Update(_) => {
                let is_still_read = reads_from(region, &scope.stored, &node.operands[1..], node.operands[0]);
                self.take(scope, node.operands[0], is_still_read)
            }
            Kind::Blank => {
                let (slot, rows) = (self.slot(), self.buffer(scope, node.operands[0]));
                self.program.commands.push(Command::Reserve { slot, rows, row_bytes: node.row_bytes() });
                scope.homes[id.index()] = Some(Home::owned(self.memory.at(Place::Slot(slot))));
                return;
            }
            _ => self.memory.temporary(node.bytes()),
        };
        scope.homes[id.index()] = Some(Home::owned(buffer));
        let (scope, status) = (&*scope, self.status());
        let home = |id: Id| scope.home(id).expect("operands have their buffers");
        let task = |action| Task {
            action,
            sites: sites(region, &scope.stored, vec![id]),
            bytes: region.bytes_of(reads.iter().chain([&id])),
        };
        let kernels = match &node.kind {
            Kind::Update(_) => {
                let stored =
                    Stored { region, buffer: &|id| scope.home(id).filter(|_| scope.stored[id.index()]) };
                update::kernels((stored, status), id, buffer, &mut self.memory)
            }
            Kind::Product(_) => {
                let product = product((region, &scope.stored), id, &home);
                let amendment = super::present::kernel(status, &product);
                match matmul::for_blas(product, self.has_blas) {
                    Ok(gemm) => {
                        self.queue(task(Action::Gemm(gemm)));
                        amendment.into_iter().collect()
                    }
                    Err(product) => [matmul::kernel(status, &product)].into_iter().chain(amendment).collect(),
                }
            }
            _ => unreachable!("`{}` is small or has loops", node.name()),
        };
        self.launch(kernels, task(Action::Launch(0)));
    }

    fn host(&mut self, scope: &mut Scope<'_>, id: Id, host: &Arc<Host>) {
        let (region, node) = (scope.region, &scope.region[id]);
        let operands: Vec<Buffer> =
            node.operands.iter().map(|&operand| self.buffer(scope, operand)).collect();
        let results: Vec<Buffer> = host.result_bytes().map(|bytes| self.memory.temporary(bytes)).collect();
        for result in scope.results.get(&id).into_iter().flatten() {
            let Kind::Result(position) = region[*result].kind else { continue };
            scope.homes[result.index()] = Some(Home::owned(results[position]));
        }
        let bytes = host.result_bytes().fold(region.bytes_of(&node.operands), usize::saturating_add);
        let task = |action| Task { action, sites: node.site.into_iter().collect(), bytes };
        if let Some(kernels) = scan::kernels(self.status(), host, &operands, &results, &mut self.memory) {
            return self.launch(kernels, task(Action::Launch(0)));
        }
        let is_final =
            self.depth == 0 && node.operands.last().is_some_and(|last| region.results.contains(last));
        self.program.commands.push(Command::Host(self.program.tasks.len()));
        self.program.tasks.push(task(Action::Host { host: host.clone(), operands, results, is_final }));
    }

    fn fused(&mut self, scope: &mut Scope<'_>, kernel: &fusion::Kernel, reads: &[Id]) {
        let (region, members) = (scope.region, &kernel.members);
        if let Kind::Update(_) = region[members[0].node].kind {
            return self.single(scope, members[0].node, reads);
        }
        let groups = groups::divide(members);
        for &(member, _) in groups.groups.iter().flat_map(|group| &group.members) {
            let id = members[member].node;
            scope.homes[id.index()] = Some(Home::owned(self.memory.temporary(region[id].bytes())));
        }
        let stored = Stored { region, buffer: &|id| scope.home(id) };
        for group in &groups.groups {
            let kernels =
                sweep::kernels((stored, self.status()), (members, &groups), group, &mut self.memory);
            let written: Vec<Id> = group.members.iter().map(|each| members[each.0].node).collect();
            let inlined =
                members.iter().zip(&groups.is_inlined).filter(|each| *each.1).map(|each| each.0.node);
            let sites = sites(region, &scope.stored, written.iter().copied().chain(inlined).collect());
            self.launch(
                kernels,
                Task {
                    action: Action::Launch(0),
                    sites,
                    bytes: region.bytes_of(reads.iter().chain(&written)),
                },
            );
        }
    }

    pub fn status(&self) -> Status {
        Status { buffer: self.status, checks: self.program.checks.len() }
    }

    /// Queues kernels that share the work of `like`. Its bytes count for the first.
    pub fn launch(&mut self, kernels: Vec<Kernel>, mut like: Task) {
        for mut kernel in kernels {
            let number = self.program.kernels.len();
            kernel.name = format!("k{number}_{}", kernel.name);
            self.program.kernels.push(kernel);
            let (sites, bytes) = (like.sites.clone(), std::mem::take(&mut like.bytes));
            self.queue(Task { action: Action::Launch(number), sites, bytes });
        }
    }

    fn queue(&mut self, task: Task) {
        let Program { commands, tasks, .. } = &mut self.program;
        match commands.last_mut() {
            Some(Command::Queue(range)) => range.end += 1,
            _ => commands.push(Command::Queue(tasks.len()..tasks.len() + 1)),
        }
        tasks.push(task);
    }

    /// Copies something of the size of `node`.
    pub fn copy(&mut self, node: &Node, from: Buffer, to: Buffer) {
        let (bytes, sites) = (node.bytes(), node.site.into_iter().collect());
        if bytes > 0 {
            self.queue(Task {
                action: Action::Copy { from, to, bytes },
                sites,
                bytes: bytes.saturating_mul(2),
            });
        }
        self.memory.touch(from);
        self.memory.touch(to);
    }

    fn slot(&mut self) -> usize {
        self.program.slots += 1;
        self.program.slots - 1
    }

    pub fn constant(&mut self, constant: &Constant) -> Home {
        let slot = self.slot();
        self.program.constants.push((slot, constant.clone()));
        Home::lent(self.memory.at(Place::Slot(slot)))
    }

    /// Keeps the buffers of these nodes alive until now.
    pub fn touch(&mut self, scope: &Scope<'_>, ids: &[Id]) {
        ids.iter().filter_map(|&id| scope.home(id)).for_each(|buffer| self.memory.touch(buffer));
    }

    /// The buffer of a stored node. Only a blank may have none yet.
    pub fn buffer(&mut self, scope: &mut Scope<'_>, id: Id) -> Buffer {
        let fresh = || Home::owned(self.memory.temporary(scope.region[id].bytes()));
        scope.homes[id.index()].get_or_insert_with(fresh).buffer
    }

    /// A buffer with the elements of `id`, to be overwritten: its own, unless it `is_still_read`.
    pub fn take(&mut self, scope: &mut Scope<'_>, id: Id, is_still_read: bool) -> Buffer {
        let own = self.buffer(scope, id);
        if !is_still_read && scope.is_expendable(id) {
            return own;
        }
        let copy = self.memory.temporary(scope.region[id].bytes());
        self.copy(&scope.region[id], own, copy);
        copy
    }
}
