//! Turns a recording into a function, with its loops over independent items as vector ops.
//!
//! Two nodes have one *form* if they apply the same op to operands of the same forms. Nodes of one form
//! cannot depend on each other, so enough of them make a *pack*: one op on vectors. The rest stay scalars.
//!
//! ```text
//! sin x[0] * 2.0;  sin x[1] * 3.0;  …;  sin x[15] * 17.0    becomes    sin x[0..16] * [2.0, 3.0, …, 17.0]
//! ```
//!
//! Invariant: every value is computed by the ops that the closure ran, except that the terms of a long
//! sum may be added in another order, where they do not cancel and nothing is decided by their last bit.
//! Invariant: time and memory are linear in the length of the recording.

mod calls;
mod emit;
mod forms;
mod group;
mod sums;

use wengert_ir::{Function, Result};
use wengert_tracer::Environment;

use crate::Recording;

/// The fewest nodes that are worth a vector op.
const SMALLEST_PACK: usize = 16;

/// What a function does about the branches that its recording took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guards {
    /// It fails, and names the line, if one would go the other way.
    Assert,
    /// It has one more result, a `bool` that is true if none would.
    Flag,
    /// As `Flag`, for a run at the point that was recorded: calls are made whatever the guards say.
    Trust,
}

pub(crate) fn function(
    recording: &Recording,
    environment: &Environment,
    name: &str,
    guards: Guards,
) -> Result<Function> {
    let forms = forms::Forms::of(recording);
    emit::function(&forms, &group::Packs::of(&forms), environment, name, guards)
}
