//! Times the sparse Jacobian of Bratu's problem, and prints it as JSON for `peers/bratu.py`.

use clap::Parser;
use serde_json::json;
use wengert::prelude::*;
use wengert::scalar::{self, Real};
use wengert::sparse::{self, Matrix};
use wengert_bench::timing::{elapsed_ns, median_ns};
use wengert_bench::workloads::fill;

const LAMBDA: f64 = 6.0;

/// Times the sparse Jacobian of Bratu's problem, and prints it as JSON.
#[derive(Parser)]
struct Args {
    /// The number of inner points on each side of the grid.
    #[arg(default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=2000))]
    side: u16,
}

/// λh².
fn heat(side: usize) -> f64 {
    LAMBDA / ((side + 1) * (side + 1)) as f64
}

/// −h²(Δu + λeᵘ), with u = 0 on the boundary.
fn by_loops(u: &[Real], side: usize) -> Vec<Real> {
    let at = |i: usize, j: usize| if i < side && j < side { u[i * side + j] } else { Real::new(0.0) };
    let residual = |i: usize, j: usize| {
        let around = at(i.wrapping_sub(1), j) + at(i + 1, j) + at(i, j.wrapping_sub(1)) + at(i, j + 1);
        4.0 * at(i, j) - around - heat(side) * at(i, j).exp()
    };
    (0..side * side).map(|k| residual(k / side, k % side)).collect()
}

fn by_slices(u: &Tensor, side: usize) -> Tensor {
    let padded = u.pad([[1, 1]; 2], 0.0);
    let around = [[0, 1], [2, 1], [1, 0], [1, 2]].map(|start| padded.slice(start.map(|k| k..k + side)));
    4.0 * u - around.into_iter().sum::<Tensor>() - heat(side) * u.exp()
}

fn report(form: &str, build_ns: f64, ns: f64, matrix: &Matrix) {
    let line = json!({
        "form": form,
        "build_ns": build_ns,
        "ns": ns,
        "column_starts": matrix.column_starts(),
        "row_indices": matrix.row_indices(),
        "values": matrix.values(),
    });
    println!("{line}");
}

fn main() -> wengert::Result<()> {
    let side = usize::from(Args::parse().side);
    let u = fill(side * side, 1, 1.0);

    let mut compiled = scalar::compile(|u| by_loops(u, side));
    let build_ns = elapsed_ns(1, || compiled.sparse_jacobian(&u).is_ok());
    let ns = median_ns(|| compiled.sparse_jacobian(&u).is_ok());
    report("scalar", build_ns, ns, compiled.sparse_jacobian(&u)?);

    let (example, mut built) = (zeros([side, side], DType::F64), Vec::new());
    let build_ns = elapsed_ns(1, || built.push(sparse::jacobian(|u: &Tensor| by_slices(u, side), &example)));
    let mut jacobian = built.remove(0)?;
    let ns = median_ns(|| jacobian.evaluate(&u).is_ok());
    report("tensor", build_ns, ns, jacobian.evaluate(&u)?);
    Ok(())
}
