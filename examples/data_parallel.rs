//! Trains one network on two replicas, each with half of the data, and compares it with training on one device.
//!
//! The replicas are threads. Built with `--features mpi`, the same program has one in each process of `mpirun`.
//! Given a path, it keeps a checkpoint there, and resumes from it if it has been killed.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use wengert::prelude::*;
use wengert::{Error, ErrorKind, Parallel, Reduce, Result, safetensors};

/// Any number of replicas up to 10 divides it.
pub const ROWS: usize = 10_080;
const WIDTHS: [usize; 4] = [32, 192, 192, 1];
const STEPS: i64 = 40;
const STEPS_PER_CHECKPOINT: i64 = 10;

type Weights = Vec<Tensor>;
type Data = (Tensor, Tensor);

/// Everything that a run needs to go on.
#[derive(Tree)]
struct Training {
    weights: Weights,
    velocity: Weights,
    steps: Tensor,
}

/// The mean squared error.
fn loss(weights: &Weights, (x, y): &Data) -> Tensor {
    let (last, hidden) = weights.split_last().expect("there are layers");
    let features = hidden.iter().fold(x.clone(), |x, layer| x.matmul(layer).tanh());
    (features.matmul(last) - y).square().mean()
}

impl Training {
    fn new() -> Self {
        let layer = |k: usize| {
            let key = random::fold_in(&random::key(1), k);
            random::normal(&key, [WIDTHS[k], WIDTHS[k + 1]], DType::F64) / (WIDTHS[k] as f64).sqrt()
        };
        let weights: Weights = (0..WIDTHS.len() - 1).map(layer).collect();
        Self { velocity: weights.map_leaves(Tensor::zeros_like), weights, steps: tensor(0_i64) }
    }

    /// One step of descent with momentum. `overall` makes the gradient of all the data out of that of these rows.
    fn step(&self, data: &Data, overall: impl Fn(&Weights) -> Weights) -> Self {
        let slopes = overall(&grad(|weights: &Weights| loss(weights, data))(&self.weights));
        let velocity = self.velocity.zip_leaves(&slopes, |velocity, slope| 0.9 * velocity - 0.01 * slope);
        let weights = self.weights.zip_leaves(&velocity, |weight, velocity| weight + velocity);
        Self { weights, velocity, steps: &self.steps + 1 }
    }
}

fn data(rows: usize) -> Data {
    let x = random::normal(&random::key(0), [rows, WIDTHS[0]], DType::F64);
    let y = x.slice((.., ..4)).sin().sum_over(keep(1));
    (x, y)
}

#[cfg(feature = "mpi")]
fn replicas() -> Result<Parallel> {
    Parallel::mpi(Device::cpu(), Duration::from_secs(60))
}

#[cfg(not(feature = "mpi"))]
fn replicas() -> Result<Parallel> {
    Parallel::new([Device::cpu(), Device::cpu()])
}

/// The last whole checkpoint, or else a fresh start.
fn resume(checkpoint: Option<&Path>) -> Result<Training> {
    match checkpoint.map(safetensors::Reader::open) {
        Some(Ok(mut file)) => file.restore(&Training::new()),
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(Training::new()),
    }
}

/// The trained weights, and the median time of a step if any was left to take.
fn train(world: &Parallel, data: &Data, checkpoint: Option<&Path>) -> Result<(Weights, Option<Duration>)> {
    let all = data.0.shape()?[0];
    if !all.is_multiple_of(world.replicas()) {
        return Err(Error::other(format!("{} replicas cannot share {all} rows evenly", world.replicas())));
    }
    let (rows, leads) = (all / world.replicas(), world.local_ids().contains(&0));
    let shard = |rank: usize| data.map_leaves(|x| x.slice(span(rank * rows, (rank + 1) * rows)));
    let shards = world.pack(&world.local_ids().map(shard).collect::<Vec<_>>())?;

    // Only rank 0 needs the file: the others get its state.
    let start = world.replicate(&resume(checkpoint.filter(|_| leads))?)?;
    let mut state = start.map_leaves(|x| world.broadcast(x, 0));
    let first = world.unpack(&state.steps)?[0].item::<i64>()?;
    if leads && first > 0 {
        println!("resuming after step {first}");
    }

    let overall = |slopes: &Weights| world.all_reduce_tree(slopes, Reduce::Mean);
    let step = jit(|(state, data): &(Training, Data)| state.step(data, overall));
    let mut times = Vec::new();
    for done in first + 1..=STEPS {
        let start = Instant::now();
        state = step.call((&state, &shards))?;
        times.push(start.elapsed());
        if let Some(path) = checkpoint.filter(|_| leads && done % STEPS_PER_CHECKPOINT == 0) {
            safetensors::save(path, &world.unpack(&state)?[0])?;
            println!("saved step {done}");
        }
    }
    times.sort();
    Ok((world.unpack(&state.weights)?.remove(0), times.get(times.len() / 2).copied()))
}

/// Trains, and fails unless the weights are those of one device.
pub fn run(rows: usize, checkpoint: Option<&Path>) -> Result<()> {
    let (world, data) = (replicas()?, data(rows));
    let (weights, time) = train(&world, &data, checkpoint)?;
    if !world.local_ids().contains(&0) {
        return Ok(());
    }
    let step = jit(|state: &Training| state.step(&data, Weights::clone));
    let alone = (0..STEPS).try_fold(Training::new(), |state, _| step.call(&state))?;
    let gap = stack(weights.zip_leaves(&alone.weights, |a, b| (a - b).abs().max()), 0).max().item::<f64>()?;
    let (before, after) = (loss(&Training::new().weights, &data), loss(&weights, &data));
    println!("{} replicas took the loss from {before:.3} to {after:.3}", world.replicas());
    time.inspect(|time| println!("a step took {time:.2?}"));
    println!("the weights differ from one device's by at most {gap:.1e}");
    wengert::ensure(
        &(after.less(0.5 * before) & tensor(gap < 1e-12)),
        "the replicas should learn as one device does",
    )
}

fn main() -> Result<()> {
    run(ROWS, std::env::args_os().nth(1).map(PathBuf::from).as_deref())
}
