//! Repeats a computation as often as a request asks, and times each run.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wengert::prelude::*;
use wengert::{Bound, Jit, Result, Stage, Target};

use crate::fields::{Fields, nested, unknown};

pub struct Runs {
    fewest: usize,
    shortest: f64,
    explains: bool,
    compile: Option<Duration>,
    times: Vec<Duration>,
}

impl Runs {
    pub fn of(input: Fields<'_>, explains: bool) -> Self {
        let (fewest, shortest) =
            (input.count("min_runs").unwrap_or(1), input.0["min_seconds"].as_f64().unwrap_or(0.0));
        Self { fewest, shortest, explains, compile: None, times: Vec::new() }
    }

    pub fn timings(&self) -> Vec<Value> {
        let named = self
            .compile
            .iter()
            .map(|time| ("compile", time))
            .chain(self.times.iter().map(|time| ("evaluate", time)));
        named.map(|(name, time)| json!({ "name": name, "nanoseconds": time.as_nanos() as u64 })).collect()
    }

    /// The result of the last run.
    pub fn repeat<T>(&mut self, mut run: impl FnMut() -> Result<T>) -> Result<T> {
        let mut total = Duration::ZERO;
        loop {
            let start = Instant::now();
            let result = std::hint::black_box(run()?);
            let time = start.elapsed();
            self.times.push(time);
            total += time;
            if self.times.len() >= self.fewest && total.as_secs_f64() >= self.shortest {
                return Ok(result);
            }
        }
    }

    /// Traces and compiles `f` for `x`.
    pub fn bind<I: Tree, O: Tree>(&mut self, f: &Jit<'_, I, O>, x: &I) -> Result<Bound> {
        let start = Instant::now();
        let bound = f.bind(x)?;
        self.compile = Some(start.elapsed());
        if self.explains {
            let plan = trace("eval", f.as_fn(), x)?.emit(Stage::Fused, Target::X86_64V3)?;
            eprintln!(
                "{plan}{}",
                f.profile(x, 4).map_or_else(|error| error.to_string(), |profile| profile.to_string())
            );
        }
        Ok(bound)
    }

    /// Compiles `f`, and repeats it on `x`.
    pub fn compiled<I: Tree, O: Tree>(&mut self, f: impl Fn(&I) -> O + Send + Sync, x: &I) -> Result<O> {
        let f = jit(f);
        self.bind(&f, x)?;
        self.repeat(|| f.call(x))
    }

    /// Answers `primal` with `f`, and `gradient` with its gradient.
    pub fn primal_or_gradient(
        &mut self,
        function: &str,
        f: impl Fn(&Tensor) -> Tensor + Send + Sync,
        x: &Tensor,
    ) -> Result<Value> {
        match function {
            "primal" => nested(&self.compiled(f, x)?),
            "gradient" => nested(&self.compiled(grad(f), x)?),
            _ => Err(unknown(function)),
        }
    }
}
