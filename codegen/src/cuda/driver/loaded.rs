//! A function on a GPU: its module and constants, the graphs of its launches, and its profile.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hashbrown::HashMap;
use wengert_ir::{Function, Op, Result, Type};
use wengert_runtime::{KernelProfile, Profile};

use super::api::{Entry, Graph, Module};
use super::memory::Allocation;
use super::{Gpu, lock};
use crate::cuda::kernels::{self, Action, Program};
use crate::cuda::ptx;
use crate::plan::graph;

/// The addresses that a run of jobs was queued with, and its graph if that has happened twice.
pub(super) type Replay = (Vec<u64>, Option<Graph>);

pub(super) struct Loaded {
    pub gpu: Arc<Gpu>,
    pub name: String,
    pub params: Vec<Type>,
    pub results: Vec<Type>,
    pub program: Program,
    module: Option<Module>,
    pub entries: Vec<Entry>,
    /// One for each of the program's.
    pub constants: Vec<Allocation>,
    /// For the first job of each run, the latest ways that it was queued.
    pub replays: Mutex<HashMap<usize, Vec<Replay>>>,
    /// The runs and the time of each job, if it was compiled for profiling.
    pub timers: Option<Mutex<Vec<(u64, Duration)>>>,
}

fn multiplies(function: &Function) -> bool {
    let is_product =
        |op: &wengert_ir::Op| op.product_marks().is_some() || matches!(op, wengert_ir::Op::Convolve(_));
    function.nodes().iter().any(|node| is_product(&node.op) || node.op.callees().into_iter().any(multiplies))
}

impl Loaded {
    pub fn new(gpu: Arc<Gpu>, function: &Function, is_timed: bool) -> Result<Self> {
        let has_blas = multiplies(function) && gpu.has_blas()?;
        let mut program =
            kernels::lower(&graph::translate_for_gpu(function)?, function.params().len(), has_blas)?;
        let text = ptx::module(function.base(), &program);
        program.kernels.iter_mut().for_each(|kernel| kernel.code = Default::default());

        let state = gpu.enter()?;
        let constants =
            program.memory.constants.iter().map(|(_, constant)| gpu.holding(&state.stream, constant.bytes()));
        let constants = constants.collect::<Result<_>>()?;
        let names = program.kernels.iter().map(|kernel| &*kernel.name);
        let loaded = (!program.kernels.is_empty()).then(|| state.stream.load(&text, names)).transpose()?;
        let (module, entries) = loaded.unzip();
        drop(state);
        Ok(Self {
            gpu,
            name: function.base().to_owned(),
            params: function.param_types().into(),
            results: function.result_types().cloned().collect(),
            module,
            entries: entries.unwrap_or_default(),
            constants,
            replays: Mutex::default(),
            timers: is_timed.then(|| vec![Default::default(); program.jobs.len()].into()),
            program,
        })
    }

    pub fn drain_timers(&self) -> Profile {
        let timers = self.timers.as_ref().map(|timers| lock(timers).iter_mut().map(std::mem::take).collect());
        let one = |(job, (runs, time)): (&kernels::Job, (u64, Duration))| {
            let (name, tasks) = match &job.action {
                &Action::Launch(kernel) => {
                    (self.program.kernels[kernel].name.clone(), self.program.kernels[kernel].blocks)
                }
                Action::Blas(kernels::BlasCall { product, .. }) => {
                    (format!("cublas_{}x{}x{}", product.sizes.m, product.sizes.k, product.sizes.n), 1)
                }
                Action::Copy { .. } => ("copy".to_owned(), 1),
                Action::Host { host, .. } if matches!(host.op, Op::Assign(_)) => {
                    (host.op.name().to_owned(), 1)
                }
                Action::Host { host, .. } => (format!("host_{}", host.op.name()), 1),
            };
            let flops = match &job.action {
                Action::Blas(kernels::BlasCall { product, .. }) => product.flops(),
                Action::Launch(_) | Action::Copy { .. } | Action::Host { .. } => 0,
            };
            KernelProfile { name, runs, time, bytes: job.bytes, flops, tasks, sites: job.sites.clone() }
        };
        let kernels = self.program.jobs.iter().zip::<Vec<_>>(timers.unwrap_or_default()).map(one).collect();
        Profile { kernels, arena_bytes: self.program.memory.arena }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let graphs =
            std::mem::take(&mut *lock(&self.replays)).into_values().flatten().filter_map(|replay| replay.1);
        if let Ok(state) = self.gpu.enter() {
            state.stream.unload(self.module.take(), graphs);
        }
    }
}
