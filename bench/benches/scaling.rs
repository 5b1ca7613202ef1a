//! How time grows with sizes, steps and threads. Where it is linear, the throughput stands still.
#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::thread;
use std::time::Instant;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use wengert::prelude::*;
use wengert_bench::loops::one_element_a_step;
use wengert_bench::workloads::{Mode, WORKLOADS, fill, named};

fn sizes(c: &mut Criterion) {
    let mut group = c.benchmark_group("ten times the work");
    group.sample_size(10);
    for workload in WORKLOADS.iter().filter(|workload| workload.name != "scalar") {
        for scale in [1_u32, 10] {
            let gradient = workload.prepare(Mode::Jit, scale.into());
            group.throughput(Throughput::Elements(scale.into()));
            group.bench_function(BenchmarkId::new(workload.name, scale), |b| {
                b.iter(|| gradient.run().unwrap());
            });
        }
    }
}

fn steps(c: &mut Criterion) {
    let (mut group, gradient) = (c.benchmark_group("one element a step"), jit(grad(one_element_a_step)));
    for len in [10_000, 100_000] {
        let x = tensor(fill(len, 1, 1.0));
        group.throughput(Throughput::Elements(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |b| b.iter(|| gradient.call(&x).unwrap()));
    }
}

/// The time for each call, when that many threads share the calls of one function between them.
fn threads(c: &mut Criterion) {
    let mut group = c.benchmark_group("threads on one function");
    for workload in ["scalar", "rosenbrock-1k", "gelu", "mlp"].into_iter().filter_map(named) {
        let gradient = workload.prepare(Mode::Jit, 1.0);
        for threads in [1, 8] {
            let share = |calls: u64| {
                let (start, gradient) = (Instant::now(), &gradient);
                thread::scope(|scope| {
                    for first in 0..threads {
                        scope.spawn(move || {
                            (first..calls).step_by(threads as usize).for_each(|_| gradient.run().unwrap())
                        });
                    }
                });
                start.elapsed()
            };
            group.bench_function(BenchmarkId::new(workload.name, threads), |b| b.iter_custom(share));
        }
    }
}

criterion_group!(scaling, sizes, steps, threads);
criterion_main!(scaling);
