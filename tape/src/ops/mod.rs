//! The ops that users call, each composed from the IR's primitives.
//!
//! Invariant: an op checks what its primitives cannot, or would report under another name.
//! Invariant: sizes are handled as `Dim`s, so that they may be named.

pub(crate) mod args;
pub(crate) mod complex;
pub(crate) mod create;
pub(crate) mod effects;
pub(crate) mod einsum;
pub(crate) mod elementwise;
mod float;
pub(crate) mod half;
mod index;
pub(crate) mod indexed;
pub(crate) mod interpolate;
pub(crate) mod linalg;
mod masked;
mod moments;
mod operators;
pub(crate) mod rearrange;
pub(crate) mod reduce;
pub(crate) mod shape;
mod shifts;
pub(crate) mod slice;
mod special;
pub(crate) mod window;
