//! Compiles a function to native code.
//!
//! Data goes one way: `graph` → `fusion` → `lower` → `loops` → `clif` or `avx` → `runtime`.
//! For a GPU it is `graph` → `fusion` → `gpu` → `loops` → `ptx` → `cuda`.
//!
//! Invariant: nothing here knows of tensors, tapes or derivatives.
//! Invariant: every index is clamped before it forms an address, so no data can make code stray.
#![deny(unsafe_code)]

mod abi;
mod affine;
mod avx;
mod clif;
#[expect(unsafe_code, reason = "it calls the driver")]
mod cuda;
mod dot;
mod fusion;
mod gpu;
mod graph;
mod link;
mod loops;
mod lower;
mod object;
mod program;
mod ptx;
#[expect(unsafe_code, reason = "it runs generated code")]
mod runtime;
mod stage;
mod target;

pub use cuda::{gpu, gpu_count};
pub use dot::draw;
pub use object::{Object, object};
pub use runtime::{Compiled, Exposed, Input, Output};
pub use stage::{Stage, describe};
pub use target::{Options, Target};
use wengert_ir::{Function, Result};

/// Compiles `function`, whose sizes must be numbers, for this machine.
pub fn compile(function: &Function, options: &Options) -> Result<Compiled> {
    compile_with(function, options, false)
}

/// As [`compile`], for a test that wants to choose where each temporary lies.
pub fn compile_exposed(function: &Function, options: &Options) -> Result<Exposed> {
    compile_with(function, options, true).map(Exposed)
}

fn compile_with(function: &Function, options: &Options, is_exposed: bool) -> Result<Compiled> {
    let (machine, manner) =
        (target::Machine::host(options)?, lower::Manner { polls: options.polls, is_exposed });
    let program = lower::lower(&graph::legalise(function)?, function.params().len(), machine.fuses, manner)?;
    link::with_cranelift(|| Compiled::new(function, program, &machine, options.profile))
}
