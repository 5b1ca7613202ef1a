//! Compiles a function to native code.
//!
//! Data goes one way: `graph` → `fusion` → `lower` → `loops` → `clif` or `avx` → `runtime`.
//! For a GPU it is `graph` → `fusion` → `gpu` → `loops` → `ptx` → `cuda`.
//!
//! Invariant: nothing here knows of tensors, tapes or derivatives.
//! Invariant: every index is clamped before it forms an address, so no data can make code stray.

mod abi;
mod affine;
mod avx;
mod clif;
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
mod runtime;
mod stage;
mod target;

pub use cuda::{gpu, gpu_count};
pub use dot::draw;
pub use object::{Object, object};
pub use runtime::{Compiled, Input, Output};
pub use stage::{Stage, describe};
pub use target::{Options, Target};
use wengert_ir::{Function, Result};

/// Compiles `function`, whose sizes must be numbers, for this machine.
pub fn compile(function: &Function, options: &Options) -> Result<Compiled> {
    let machine = target::Machine::host(options)?;
    let boundary = lower::Boundary {
        polls: options.polls,
        ..lower::Boundary::whole(function.params().len(), function.results().len())
    };
    let (program, _) = lower::lower_within(&graph::legalise(function)?, &boundary, machine.fuses)?;
    Compiled::new(function, program, &machine, options.profile)
}
