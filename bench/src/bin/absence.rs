//! Times derivatives whose deltas have absent elements, and prints a line of JSON for each.

use serde_json::json;
use wengert::prelude::*;
use wengert_bench::timing::median_ns;

fn noise(seed: u64, shape: &[usize], dtype: DType) -> Tensor {
    random::normal(&random::key(seed), shape, dtype) * 0.1
}

fn report<I: Tree, O: Tree>(name: &str, f: impl Fn(&I) -> O + Sync, x: &I) -> wengert::Result<()> {
    let fast = jit(&f);
    fast.call(x)?;
    let (eager, compiled) = (median_ns(|| f(x)), median_ns(|| fast.call(x)));
    println!("{}", json!({ "case": name, "eager_ns": eager.round(), "compiled_ns": compiled.round() }));
    Ok(())
}

/// The gradient of a classifier with a ReLU after each layer but the last.
fn relu_network(batch: usize, widths: &[usize]) -> wengert::Result<()> {
    let layer = |(seed, sides): (u64, &[usize])| {
        (noise(seed, sides, DType::F32), noise(seed, &sides[1..], DType::F32))
    };
    let layers: Vec<(Tensor, Tensor)> = (0..).zip(widths.windows(2)).map(layer).collect();
    let [x, target] =
        [widths[0], widths[widths.len() - 1]].map(|width| noise(9, &[batch, width], DType::F32));
    let loss = |layers: &Vec<(Tensor, Tensor)>| {
        let ((w, b), hidden) = layers.split_last().expect("there is a layer");
        let features = hidden.iter().fold(x.clone(), |x, (w, b)| (x.matmul(w) + b).relu());
        -((features.matmul(w) + b).log_softmax(-1) * &target).sum()
    };
    report(&format!("relu, {batch} × {widths:?}"), grad(loss), &layers)
}

fn main() -> wengert::Result<()> {
    relu_network(1, &[64, 64, 64, 10])?;
    relu_network(32, &[32, 64, 64, 10])?;
    relu_network(128, &[784, 256, 256, 10])?;
    relu_network(512, &[512, 512, 512, 512, 10])?;

    let rosenbrock = |x: &Tensor| {
        (100.0 * (x.slice(1..) - x.slice(..-1).square()).square() + (1.0 - x.slice(..-1)).square()).sum()
    };
    report("hessian of rosenbrock-100", hessian(rosenbrock), &noise(0, &[100], DType::F64))?;
    let w = noise(1, &[64, 64], DType::F64);
    let layers = |x: &Tensor| w.matmul(&w.matmul(x).tanh()).tanh();
    report("jacobian of two layers", jacobian(layers), &noise(2, &[64], DType::F64))?;
    let turn = |x: &Tensor| x * x.norm().cos() + x.flip(0) * x.norm().sin() / x.norm();
    let each = |points: &Tensor| vmap(jacobian(turn))(points);
    report("1,000 jacobians of 3 × 3", each, &noise(3, &[1000, 3], DType::F64))
}
