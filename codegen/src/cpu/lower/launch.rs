//! The entry's side of kernels and GEMMs: their buffers, their tasks and their calls.

use hashbrown::HashSet;

use super::{Lowerer, kernel};
use crate::cpu::program::{Action, Kernel, KernelId, Partition, Phase, ThreadArenas};
use crate::plan::buffers::{Location, Planner, Scope, place_written};
use crate::plan::fusion::{Member, Step, Work};
use crate::plan::gemm::Gemm;
use crate::plan::graph::{Id, Kind, Node, Region};
use crate::plan::loops::{Buffer, Code};

/// In a loop whose kernels have one task each, the least product that repays sharing, in operations times bytes: some
/// 15 µs.
const LEAST_SHARED: usize = 5_000_000;

impl Lowerer {
    /// Adds a kernel to the program.
    pub(super) fn add_kernel(
        &mut self,
        what: &str,
        code: Code,
        scratch: usize,
        has_vectors: bool,
    ) -> KernelId {
        let number = self.kernels.len();
        self.kernels.push(Kernel { name: format!("k{number}_{what}"), code, scratch, has_vectors });
        KernelId(number as u32)
    }

    /// Copies something of the size of `like`.
    pub(super) fn launch_copy(&mut self, like: &Node, from: Buffer, to: Buffer) {
        let partition = Partition::of_copy(like, self.common_tasks);
        let kernel =
            self.add_kernel("copy", kernel::copy(from, to, like.dtype, like.count(), partition), 0, true);
        let action = Action::Run { phases: vec![Phase::Kernel(kernel)], partition, finish: Vec::new() };
        self.call(action, like.site.into_iter().collect(), like.bytes().saturating_mul(2), None, None);
    }

    /// Runs a kernel, a GEMM, or a pipeline of them.
    pub(super) fn launch(&mut self, scope: &mut Scope<'_>, step: &Step) {
        let (region, steps) = (scope.region, step.phases());
        let members = || steps.iter().flat_map(members_of);
        let written: Vec<Id> = steps.iter().flat_map(written_by).collect();
        // A kernel cannot see the entry's registers.
        step.reads.iter().for_each(|&source| _ = self.buffer(scope, source));
        let partition = match &step.work {
            Work::Kernel(kernel) => Partition::of_kernel(region, kernel, self.common_tasks),
            Work::Single(_) | Work::Pipeline(_) => {
                let gemms =
                    written.iter().map(|&id| &region[id]).filter(|node| matches!(node.kind, Kind::Gemm(_)));
                Partition::of_pipeline(region, gemms, members())
            }
        };

        // What only passes from phase to phase needs one block of rows for each thread, and not all its rows.
        let only_passes = |&id: &Id| {
            let is_by_rows = members().all(|member| member.node != id || member.is_by_rows(region));
            steps.len() > 1 && partition.tasks > 1 && !scope.is_read_later(id) && is_by_rows
        };
        let (passing, kept): (Vec<Id>, Vec<Id>) = written.iter().copied().partition(only_passes);
        let thread_arenas = (!passing.is_empty()).then(|| self.place_passing(scope, &passing, partition));
        let in_place = place_written(self, scope, step, &kept);

        let action = match step.work {
            Work::Single(id) => self.lone_gemm(Gemm::of(scope, id)),
            Work::Kernel(_) | Work::Pipeline(_) => {
                self.phases(scope, steps, &in_place, partition, thread_arenas)
            }
        };
        let bytes = step.bytes(region, &kept);
        let computed = members().map(|member| member.node).chain(written).collect();
        self.call(action, scope.sites(computed), bytes, None, None);
    }

    /// A GEMM shares itself among threads, unless that would only move its data out of the core that runs its loop.
    fn lone_gemm(&self, gemm: Gemm) -> Action {
        let is_small = gemm.batch.is_empty() && gemm.flops() * gemm.dtype.size() < LEAST_SHARED;
        if self.depth == 0 || self.common_tasks > 1 || !is_small {
            return Action::Gemm(gemm);
        }
        let partition = Partition { tasks: 1, block: gemm.sizes.m };
        Action::Run { phases: vec![Phase::Gemm(gemm)], partition, finish: Vec::new() }
    }

    fn place_passing(&mut self, scope: &mut Scope<'_>, passing: &[Id], partition: Partition) -> ThreadArenas {
        let mut thread_arenas = ThreadArenas::new(&mut self.memory, partition);
        for &id in passing {
            let buffer = thread_arenas.add(&mut self.memory, &scope.region[id], partition);
            scope.locations[id] = Location::lent(self.memory.write(buffer));
        }
        thread_arenas
    }

    /// Writes the kernels of `steps`, whose nodes have their buffers, and returns the action that runs them.
    fn phases(
        &mut self,
        scope: &Scope<'_>,
        steps: &[Step],
        in_place: &[Id],
        partition: Partition,
        thread_arenas: Option<ThreadArenas>,
    ) -> Action {
        let (mut phases, mut finish) = (Vec::new(), Vec::new());
        for step in steps {
            let fused = match &step.work {
                Work::Kernel(fused) => fused,
                &Work::Single(id) => {
                    phases.push(Phase::Gemm(Gemm::of(scope, id)));
                    continue;
                }
                Work::Pipeline(_) => unreachable!("pipelines do not nest"),
            };
            let mut lowered =
                kernel::lower(scope, fused, in_place, partition, &mut self.memory, self.b.fuses);
            if let Some(thread_arenas) = &thread_arenas {
                thread_arenas.redirect(&mut lowered.code);
            }
            let has_vectors = steps.len() == 1 || partition.respects_vectors(fused);
            let name = name_of(scope.region, step);
            phases.push(Phase::Kernel(self.add_kernel(&name, lowered.code, lowered.scratch, has_vectors)));
            finish.extend(lowered.finish.map(|code| self.add_kernel("combine", code, 0, true)));
        }
        match thread_arenas {
            Some(thread_arenas) => Action::Pipeline { phases, partition, finish, thread_arenas },
            None => Action::Run { phases, partition, finish },
        }
    }
}

fn members_of(step: &Step) -> &[Member] {
    if let Work::Kernel(kernel) = &step.work { &kernel.members } else { &[] }
}

/// The nodes that a kernel or a GEMM leaves in memory.
fn written_by(step: &Step) -> impl Iterator<Item = Id> {
    let gemm = if let Work::Single(id) = step.work { Some(id) } else { None };
    members_of(step).iter().filter(|member| member.private.is_none()).map(|member| member.node).chain(gemm)
}

/// The first few kinds of node in a kernel.
fn name_of(region: &Region, step: &Step) -> String {
    let mut seen = HashSet::new();
    let names = members_of(step).iter().map(|member| region[member.node].name());
    names.filter(|&name| seen.insert(name)).take(4).collect::<Vec<_>>().join("_")
}
