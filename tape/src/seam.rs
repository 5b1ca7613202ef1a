//! What the other crates need from this one. `wengert` re-exports none of it.
//!
//! # Values
//! A [`Tensor`](crate::Tensor) holds an array, a value of a trace, or a failure: see [`from_array`],
//! [`from_traced`], [`failed`], and [`content`] or [`into_array`] for the way back.
//!
//! # Dispatch
//! [`apply`] and [`effect`] are the only ways to run a primitive, and [`apply_custom`] the only way to
//! run anything else with derivatives. [`at`] says which line of the user's the ops belong to.
//!
//! # Levels and traces
//! Each `grad`, `jvp` or `Tape` is a *level*, and a tensor has a link to each level that depends on it.
//! Levels and traces are numbered from one counter. While a [`Trace`] is open (see [`in_trace`]), only
//! the levels made after it see ops. Links to older ones stay on the operands that the trace receives,
//! so a captured tensor that is later passed to [`apply_custom`] is still differentiated.
//!
//! # Derivatives
//! A tangent or cotangent is an `Option<`[`Delta`]`>`, where `None` is a symbolic zero. [`vjp`] and
//! [`jvp`] differentiate a function of a list. A [`ListPullback`] may be applied in another trace than
//! the one that made it, which then captures exactly the residuals.
//!
//! # Trees
//! [`flatten`] takes a tree apart, into its leaves and a [`Structure`] that can be compared and can
//! build a tree again. A [`Visitor`] walks one without allocating. [`describe`] and [`fit`] take a
//! structure to and from a file.

pub use crate::context::{
    Trace, TraceId, at, finding_nans, ignoring_nans, in_trace, open_trace, outside_traces, site,
};
pub use crate::device::{device_within, from_device, is_packed};
pub use crate::diff::custom::{Differentiable, Linearized, Sums, Transpose, apply_custom};
pub use crate::diff::delta::{Delta, Want};
pub use crate::diff::link::is_tracked;
pub use crate::diff::lists::{ListPullback, apply_rule, jvp, vjp};
pub use crate::diff::reads::noticing_reads;
pub use crate::dispatch::{apply, effect, execute_all};
pub use crate::dtype::{from_ir, to_ir};
pub use crate::library::{Form, LIBRARY, Scanner, apply_all, decompose, is_small, library_op};
pub use crate::ops::create::{filled, zeros_of};
pub use crate::ops::effects::{print_to_stderr, show};
pub use crate::rules::partials::is_flat;
pub use crate::rules::plain::{binary_slope, binary_value, unary_slope, unary_value};
pub use crate::tensor::{
    Content, Identity, Traced, content, failed, from_array, from_traced, identity, into_array, read_array,
    type_of,
};
pub use crate::tree::outline::{Outline, describe, fit, places};
pub use crate::tree::structure::{Parts, Structure, Visitor, flatten, wrap};
pub use crate::variable::{variable_id, variable_type};
