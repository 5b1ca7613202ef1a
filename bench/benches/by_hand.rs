//! Compiled gradients beside the same in hand-written AVX2 Rust, in cache and in memory.
//!
//! The code by hand has one thread, so set `WENGERT_THREADS=1` to compare like with like.
#![allow(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{Criterion, criterion_group, criterion_main};

#[cfg(target_arch = "x86_64")]
fn gradients(c: &mut Criterion) {
    use criterion::BenchmarkId;
    use wengert::prelude::*;
    use wengert::{Element, InputSlices, OutputSlices};
    use wengert_bench::by_hand::Avx2;
    use wengert_bench::losses;
    use wengert_bench::workloads::fill;

    fn compare<T: Element + InputSlices + OutputSlices + Into<f64>>(
        c: &mut Criterion,
        (name, tolerance): (&str, f64),
        loss: fn(&[Tensor; 1], &[Tensor; 0]) -> Tensor,
        by_hand: impl Fn(&[T], &mut [T]),
        x: &[T],
    ) {
        let example = [Tensor::from_slice(x, x.len())];
        let mut bound = jit(grad(|x: &[Tensor; 1]| loss(x, &[]))).bind(&example).unwrap();
        let (mut ours, mut theirs) = (x.to_vec(), x.to_vec());
        bound.run(x, &mut ours).unwrap();
        by_hand(x, &mut theirs);
        assert!(ours.iter().zip(theirs).all(|(&a, b)| (a.into() - b.into()).abs() < tolerance));

        let mut group = c.benchmark_group(name);
        group.bench_function(BenchmarkId::new("by hand", x.len()), |b| b.iter(|| by_hand(x, &mut ours)));
        group.bench_function(BenchmarkId::new("wengert", x.len()), |b| {
            b.iter(|| bound.run(x, &mut ours).unwrap())
        });
    }

    let Some(avx2) = Avx2::detect() else { return eprintln!("skipped: this processor lacks AVX2") };
    for len in [4096, 4_000_000] {
        let singles: Vec<f32> = fill(len, 1, 3.0).into_iter().map(|x| x as f32).collect();
        compare(
            c,
            ("rosenbrock", 1e-10),
            losses::rosenbrock,
            |x, out| avx2.rosenbrock(x, out),
            &fill(len, 1, 1.0),
        );
        compare(c, ("gelu", 1e-5), losses::gelu, |x, out| avx2.gelu(x, out), &singles);
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn gradients(_: &mut Criterion) {
    eprintln!("skipped: only x86-64 has AVX2");
}

criterion_group!(by_hand, gradients);
criterion_main!(by_hand);
