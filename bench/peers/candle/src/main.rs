//! Times the twelve gradient workloads in Candle, one JSON line each.

use std::hint::black_box;
use std::time::Instant;

use candle_core::DType::{F32, F64};
use candle_core::{D, DType, Device, Result, Tensor, Var};

type Loss = fn(&[Tensor]) -> Result<Tensor>;
type Inputs = &'static [(&'static [usize], f64)];

/// Name, loss, element type, each input's shape and scale, and how many inputs get a gradient.
#[rustfmt::skip]
const WORKLOADS: &[(&str, Loss, DType, Inputs, usize)] = &[
    ("scalar", scalar, F64, &[(&[], 1.)], 1),
    ("rosenbrock-10", rosenbrock, F64, &[(&[10], 1.)], 1),
    ("rosenbrock-1k", rosenbrock, F64, &[(&[1000], 1.)], 1),
    ("logistic", logistic, F64, &[(&[25], 1.), (&[1000, 25], 1.), (&[1000], 1.)], 1),
    ("pendulum", pendulum, F64, &[(&[4], 1.)], 1),
    ("rosenbrock-1m", rosenbrock, F64, &[(&[1_000_000], 1.)], 1),
    ("gelu", gelu, F32, &[(&[1_000_000], 3.)], 1),
    ("cross-entropy", cross_entropy, F32, &[(&[512, 1000], 4.), (&[512, 1000], 1.)], 1),
    ("layer-norm", layer_norm, F32, &[(&[1024, 768], 1.), (&[768], 1.), (&[768], 1.), (&[1024, 768], 1.)], 3),
    ("n-body", n_body, F64, &[(&[512, 3], 1.)], 1),
    ("mlp", mlp, F32, &[(&[784, 256], 0.05), (&[256], 0.05), (&[256, 10], 0.05), (&[10], 0.05), (&[128, 784], 1.), (&[128, 10], 1.)], 4),
    ("attention", attention, F32, &[(&[8, 256, 64], 1.), (&[8, 256, 64], 1.), (&[8, 256, 64], 1.), (&[8, 256, 64], 1.)], 3),
];

fn scalar(a: &[Tensor]) -> Result<Tensor> {
    a[0].sin()? * a[0].sqr()?.neg()?.exp()?
}

fn rosenbrock(a: &[Tensor]) -> Result<Tensor> {
    let n = a[0].dim(0)? - 1;
    let (head, tail) = (a[0].narrow(0, 0, n)?, a[0].narrow(0, 1, n)?);
    (((tail - head.sqr()?)?.sqr()? * 100.)? + (1. - head)?.sqr()?)?.sum_all()
}

fn logistic(a: &[Tensor]) -> Result<Tensor> {
    let margin = (a[1].matmul(&a[0].unsqueeze(1)?)?.squeeze(1)? * &a[2])?;
    (margin.neg()?.exp()? + 1.)?.log()?.sum_all()? + (a[0].sqr()?.sum_all()? * 0.5)?
}

fn pendulum(a: &[Tensor]) -> Result<Tensor> {
    let (mut angle, mut speed) = (a[0].get(0)?, a[0].get(1)?);
    let (gravity, drag) = ((a[0].get(2)? + 2.)?, a[0].get(3)?.affine(0.1, 0.1)?);
    for _ in 0..1000 {
        let force = ((&gravity * angle.sin()?)? + (&drag * &speed)?)?;
        speed = (speed - (force * 0.01)?)?;
        angle = (angle + (&speed * 0.01)?)?;
    }
    angle.sqr()? + speed.sqr()?
}

fn gelu(a: &[Tensor]) -> Result<Tensor> {
    a[0].gelu()?.sum_all()
}

fn log_softmax(x: &Tensor) -> Result<Tensor> {
    let shifted = x.broadcast_sub(&x.max_keepdim(D::Minus1)?.detach())?;
    shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(D::Minus1)?.log()?)
}

fn cross_entropy(a: &[Tensor]) -> Result<Tensor> {
    (log_softmax(&a[0])? * &a[1])?.sum_all()?.neg()
}

fn layer_norm(a: &[Tensor]) -> Result<Tensor> {
    let centred = a[0].broadcast_sub(&a[0].mean_keepdim(1)?)?;
    let normed = centred.broadcast_div(&(centred.sqr()?.mean_keepdim(1)? + 1e-5)?.sqrt()?)?;
    (normed.broadcast_mul(&a[1])?.broadcast_add(&a[2])? * &a[3])?.sum_all()
}

fn n_body(a: &[Tensor]) -> Result<Tensor> {
    let offset = a[0].unsqueeze(1)?.broadcast_sub(&a[0].unsqueeze(0)?)?;
    (offset.sqr()?.sum(2)? + 0.01)?.sqrt()?.recip()?.sum_all()
}

fn mlp(a: &[Tensor]) -> Result<Tensor> {
    let hidden = a[4].matmul(&a[0])?.broadcast_add(&a[1])?.tanh()?;
    cross_entropy(&[hidden.matmul(&a[2])?.broadcast_add(&a[3])?, a[5].clone()])
}

fn attention(a: &[Tensor]) -> Result<Tensor> {
    let scores = (a[0].matmul(&a[1].t()?)? / 8.)?;
    let exp = scores.broadcast_sub(&scores.max_keepdim(2)?.detach())?.exp()?;
    (exp.broadcast_div(&exp.sum_keepdim(2)?)?.matmul(&a[2])? * &a[3])?.sum_all()
}

/// The same values as `fill` in `../peers.py`.
fn fill(shape: &[usize], stream: u64, dtype: DType, scale: f64) -> Result<Tensor> {
    let values = (0..shape.iter().product::<usize>() as u64).map(|i| {
        let mut z = ((stream << 32) + i).wrapping_add(0x9E37_79B9_7F4A_7C15);
        z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^= z >> 31;
        ((z >> 11) as f64 / (1u64 << 52) as f64 - 1.) * scale
    });
    Tensor::from_iter(values, &Device::Cpu)?.reshape(shape)?.to_dtype(dtype)
}

fn elapsed_ns(call: &impl Fn() -> Result<Vec<Tensor>>, times: usize) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..times {
        black_box(call()?);
    }
    Ok(start.elapsed().as_nanos() as f64 / times as f64)
}

fn run(name: &str, loss: Loss, dtype: DType, shapes: Inputs, wrt: usize) -> Result<()> {
    let mut inputs = Vec::new();
    for (k, &(shape, scale)) in shapes.iter().enumerate() {
        let input = fill(shape, k as u64 + 1, dtype, scale)?;
        inputs.push(if k < wrt { Var::from_tensor(&input)?.into_inner() } else { input });
    }
    let call = || {
        let grads = loss(&inputs)?.backward()?;
        Ok(inputs[..wrt].iter().filter_map(|x| grads.get(x).cloned()).collect())
    };
    let first = elapsed_ns(&call, 1)?;
    let batch = ((30e6 / elapsed_ns(&call, 3)?) as usize).max(1);
    let mut samples = (0..15).map(|_| elapsed_ns(&call, batch)).collect::<Result<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    let mut squares = 0.;
    for leaf in call()? {
        squares += leaf.to_dtype(F64)?.sqr()?.sum_all()?.to_scalar::<f64>()?;
    }
    let (ns, norm) = (samples[7], squares.sqrt());
    println!(r#"{{"workload": "{name}", "tool": "candle", "ns": {ns:.0}, "first_ns": {first:.0}, "norm": {norm}}}"#);
    Ok(())
}

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    for &(name, loss, dtype, shapes, wrt) in WORKLOADS {
        if chosen.is_empty() || chosen.iter().any(|c| c == name) {
            // Candle walks its graph recursively, so the pendulum needs a deep stack.
            let thread = std::thread::Builder::new().stack_size(256 << 20);
            let timing = thread.spawn(move || run(name, loss, dtype, shapes, wrt))?;
            timing.join().expect("the workload panicked")?;
        }
    }
    Ok(())
}
