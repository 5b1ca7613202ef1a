//! A function that some back end has made ready, and what it has spent.

use std::time::Duration;

use smallvec::SmallVec;
use wengert_ir::{Result, Site};

use crate::{Array, Effects};

/// A function that is ready to run.
pub trait Executable: Send + Sync {
    /// Runs it on inputs of its parameters' types, and pushes its results onto `outputs`.
    fn run(
        &self,
        inputs: &[&Array],
        outputs: &mut SmallVec<[Array; 4]>,
        effects: &mut dyn Effects,
    ) -> Result<()>;

    /// Its profile, which starts afresh. Unless it was compiled for profiling, that has no kernels.
    fn take_profile(&self) -> Profile {
        Profile { kernels: Vec::new(), arena_bytes: 0 }
    }
}

/// What a function has spent since it was compiled for profiling.
#[derive(Clone, Debug)]
pub struct Profile {
    /// Its kernels, in the order in which they are first reached.
    pub kernels: Vec<KernelProfile>,
    /// The size of the memory that a call works in.
    pub arena_bytes: usize,
}

/// One kernel, product or precompiled op, or several that take each block of rows in turn.
#[derive(Clone, Debug)]
pub struct KernelProfile {
    /// Its name, which ends the name that `perf` shows.
    pub name: String,
    /// How often it ran.
    pub runs: u64,
    /// The time of all its runs.
    pub time: Duration,
    /// The size of what one run reads and writes.
    pub bytes: usize,
    /// The multiplications and additions in the products of one run.
    pub flops: usize,
    /// The pieces that threads share it in.
    pub tasks: usize,
    /// The user's lines that it does the work of.
    pub sites: Vec<Site>,
}
