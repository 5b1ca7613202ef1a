//! Rolls the loops whose steps depend on each other, such as an integrator's, up again as scans.
//!
//! Their compile time then does not grow with their steps.
//!
//! ```text
//! a = sin x;  b = a * 0.1;  c = sin b;  d = c * 0.2;  …    becomes    scan x, [0.1, 0.2, …], |y, k| sin y * k
//! ```
//!
//! Invariant: every value is computed by the same ops, on the same operands.

mod find;
mod rewrite;

use wengert_ir::{Function, Op, Result, Scalar};

/// How often to look again, for a loop that the scans of the last round make up.
const ROUNDS: usize = 3;

/// Nodes that repeat: `steps` times `period` of them, from `start`.
#[derive(Clone, Copy)]
struct Repeat {
    start: usize,
    period: usize,
    steps: usize,
}

/// What may differ between the steps of a loop without changing the op: a constant, or the position of an
/// element that is taken from a vector.
fn setting(op: &Op) -> Option<Scalar> {
    match op {
        Op::Scalar(constant) => Some(*constant),
        Op::Slice(span) if span.axis == 0 && span.len == 1 => {
            wengert_ir::dim::number(&span.start).map(Scalar::I64)
        }
        _ => None,
    }
}

pub(crate) fn roll(mut function: Function) -> Result<Function> {
    for _ in 0..ROUNDS {
        match &find::repeats(&function)[..] {
            [] => break,
            repeats => function = rewrite::with_scans(&function, repeats)?,
        }
    }
    Ok(function)
}
