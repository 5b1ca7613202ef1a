//! The cost of each stage by itself: an eager op, tracing, compiling, calling and cancelling.
#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use wengert::CancelToken;
use wengert::prelude::*;
use wengert_bench::losses;
use wengert_bench::workloads::{Mode, WORKLOADS};

fn chain(x: &Tensor, ops: usize) -> Tensor {
    (0..ops / 2).fold(x.clone(), |y, _| &y + 1e-6 * &y)
}

fn dispatch(c: &mut Criterion) {
    let (mut group, x, short) = (c.benchmark_group("dispatch"), tensor(1.5), tensor([1.5; 16]));
    group.bench_function("add scalars", |b| b.iter(|| black_box(&x) + &x));
    group.bench_function("add 16 elements", |b| b.iter(|| black_box(&short) + &short));
    group.bench_function("slice", |b| b.iter(|| black_box(&short).slice(1..)));
    group.bench_function("sum 16 elements", |b| b.iter(|| black_box(&short).sum()));
    group.throughput(Throughput::Elements(1000));
    group.bench_function("1,000 ops", |b| b.iter(|| chain(&x, 1000)));
    group.bench_function("1,000 ops and grad", |b| b.iter(|| grad(|x: &Tensor| chain(x, 1000))(&x)));
    group.bench_function("1,000 ops and jvp", |b| b.iter(|| jvp(|x| chain(x, 1000), &x, &x)));
}

fn tracing(c: &mut Criterion) {
    let mut group = c.benchmark_group("trace");
    for workload in &WORKLOADS {
        let gradient = workload.prepare(Mode::Jit, 1.0);
        group.bench_function(workload.name, |b| b.iter(|| gradient.trace().unwrap()));
    }
}

/// Tracing and compiling a straight line of ops, whose time for each op should not grow.
fn compiling(c: &mut Criterion) {
    let (mut group, x) = (c.benchmark_group("trace and compile"), tensor(1.0));
    group.sample_size(10);
    for ops in [10, 1000, 10_000, 100_000] {
        group.throughput(Throughput::Elements(ops as u64));
        let bind = || jit(|x: &Tensor| chain(x, ops)).bind(&x).unwrap();
        group.bench_function(BenchmarkId::new("ops", ops), |b| b.iter(bind));
    }
}

/// The gradient of a loop, compiled and not run, which should take the same time for any trip count.
fn compiling_loops(c: &mut Criterion) {
    let (mut group, p) = (c.benchmark_group("trace and compile the pendulum"), tensor([0.5; 4]));
    for steps in [1000, 1_000_000] {
        let bind = || jit(grad(|p: &Tensor| losses::pendulum(p, steps, losses::scanned))).bind(&p).unwrap();
        group.bench_function(BenchmarkId::new("steps", steps), |b| b.iter(bind));
    }
}

/// The slope of x³, which costs next to nothing, so that the call is what is timed.
fn calling(c: &mut Criterion) {
    #[inline(never)]
    fn plain(x: &[f64], slope: &mut [f64]) {
        slope[0] = 3.0 * x[0] * x[0];
    }
    let (mut group, x, mut slope) = (c.benchmark_group("call"), tensor(1.5), [0.0]);
    let compiled = jit(grad(|x: &Tensor| x.powi(3)));
    let mut bound = compiled.bind(&x).unwrap();
    group.bench_function("plain Rust", |b| b.iter(|| plain(black_box(&[1.5]), black_box(&mut slope))));
    group.bench_function("Bound::run", |b| {
        b.iter(|| bound.run(black_box(&[1.5]), black_box(&mut slope)).unwrap())
    });
    group.bench_function("Jit::call", |b| b.iter(|| compiled.call(black_box(&x)).unwrap()));
}

/// How long after its deadline an endless loop stops, and what a loop pays for being able to.
fn cancelling(c: &mut Criterion) {
    const DEADLINE: Duration = Duration::from_millis(2);
    let mut group = c.benchmark_group("cancel");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    let endless = jit(|x: &Tensor| while_loop(x, |x| x.min().greater(0.0), |x| x.sqrt() + 1.0));
    for x in [tensor(1.0), full(1_000_000, 1.0)] {
        let lateness = |_| {
            let start = Instant::now();
            CancelToken::after(DEADLINE).scope(|| endless.call(&x)).unwrap_err();
            start.elapsed() - DEADLINE
        };
        let name = BenchmarkId::new("stop an endless loop on elements", x.count());
        // The deadline is not timed, so criterion would ask for too many calls.
        group.bench_function(name, |b| {
            b.iter_custom(|calls| (0..100).map(lateness).sum::<Duration>().mul_f64(calls as f64 / 100.0))
        });
    }
    let (steps, x) = (jit(|x: &Tensor| for_loop(1000, x, |_, x| x * 0.5 + 1.0)), tensor(1.0));
    group.bench_function("1,000 multiply-adds", |b| b.iter(|| steps.call(&x).unwrap()));
    group.bench_function("the same under a deadline", |b| {
        CancelToken::after(Duration::from_secs(3600)).scope(|| b.iter(|| steps.call(&x).unwrap()))
    });
}

criterion_group!(stages, dispatch, tracing, compiling, compiling_loops, calling, cancelling);
criterion_main!(stages);
