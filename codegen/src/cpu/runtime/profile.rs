//! Where a compiled function's time goes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use wengert_runtime::{KernelProfile, Profile};

use super::Compiled;
use crate::cpu::program::{Action, Phase};
use crate::plan::gemm::Gemm;

#[derive(Default)]
pub(super) struct Timer {
    runs: AtomicU64,
    nanoseconds: AtomicU64,
}

pub(super) struct Timing<'a>(&'a Timer, Instant);

impl Timer {
    pub fn start(&self) -> Timing<'_> {
        Timing(self, Instant::now())
    }
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        self.0.nanoseconds.fetch_add(self.1.elapsed().as_nanos() as u64, Relaxed);
        self.0.runs.fetch_add(1, Relaxed);
    }
}

impl Compiled {
    pub(super) fn profile(&self) -> Profile {
        let product = |Gemm { sizes, .. }: &Gemm| format!("matmul_{}x{}x{}", sizes.m, sizes.k, sizes.n);
        let phase = |phase: &Phase| match phase {
            Phase::Kernel(kernel) => self.native.kernel_names[kernel.index()].clone(),
            Phase::Gemm(own) => product(own),
        };
        let kernels = self.calls.iter().zip(self.timers.iter().flatten()).filter_map(|(call, timer)| {
            let (name, tasks) = match &call.action {
                Action::Run { phases, partition, .. } | Action::Pipeline { phases, partition, .. } => {
                    (phases.iter().map(phase).collect::<Vec<_>>().join(" + "), partition.tasks)
                }
                Action::Gemm(own) => (product(own), 1),
                Action::Host { host, .. } => (host.op.name().to_owned(), 1),
                Action::Fail { .. } | Action::Unpack | Action::Poll | Action::Reserve { .. } => return None,
            };
            let (runs, time) =
                (timer.runs.swap(0, Relaxed), Duration::from_nanos(timer.nanoseconds.swap(0, Relaxed)));
            Some(KernelProfile { name, runs, time, bytes: call.bytes, tasks, sites: call.sites.clone() })
        });
        Profile { kernels: kernels.collect(), arena_bytes: self.layout.memory.arena }
    }
}
