//! Times many solves with one matrix against one solve, and prints a line of JSON for each case.

use serde_json::json;
use wengert::prelude::*;
use wengert_bench::timing::median_ns;

type System = (Tensor, Tensor);

/// The times of `f`, eager and compiled. Each call gets a fresh copy of the matrix, so that none finds it factorised.
fn times<O: Tree>(f: impl Fn(&System) -> O + Sync, (a, b): &System) -> wengert::Result<[f64; 2]> {
    let (fast, fresh) = (jit(&f), || (a + 0.0, b.clone()));
    fast.call(fresh())?;
    let copying = median_ns(fresh);
    Ok([median_ns(|| f(&fresh())) - copying, median_ns(|| fast.call(fresh())) - copying])
}

fn main() -> wengert::Result<()> {
    let noise = |shape: &[usize]| random::normal(&random::key(0), shape, DType::F64);
    let system = (noise(&[200, 200]) * 0.01 + eye(200, DType::F64), noise(&[200]));
    let one = times(|(a, b)| a.solve(b), &system)?;
    let report = |case: &str, [eager, compiled]: [f64; 2]| {
        let ratios = [eager / one[0], compiled / one[1]].map(|ratio| (ratio * 10.0).round() / 10.0);
        let line = json!({ "case": case, "eager_ns": eager.round(), "compiled_ns": compiled.round(), "over_one": ratios });
        println!("{line}");
    };
    report("one solve", one);
    let looped = |(a, b): &System| for_loop(100, b, |_, x| a.solve(x)).sum();
    let written_out = |(a, b): &System| (0..100).fold(b.clone(), |x, _| a.solve(&x)).sum();
    report("100 solves in a loop", times(looped, &system)?);
    report("100 solves written out", times(written_out, &system)?);
    report("gradient of the loop", times(grad(looped), &system)?);
    report("gradient of those written out", times(grad(written_out), &system)?);
    report("gradient of det", times(grad(|(a, _): &System| a.det()), &system)?);
    for n in [2, 3, 4, 8] {
        let batch = (noise(&[10_000, n, n]), noise(&[10_000, n, 1]));
        report(&format!("10,000 solves of order {n}"), times(|(a, b)| a.solve(b), &batch)?);
        report(
            &format!("one solve of order {n}"),
            times(|(a, b)| a.solve(b), &(noise(&[n, n]), noise(&[n])))?,
        );
    }
    Ok(())
}
