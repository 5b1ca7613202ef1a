//! Which entries of a Jacobian can be other than zero, and how few products give them all.
//!
//! Invariant: no calculus lives here. The pattern is read off a function that is already a derivative.
//! Invariant: a pattern may hold an entry that is always zero, but never lacks one that is not.
#![forbid(unsafe_code)]

mod colour;
mod fact;
mod flow;
mod ops;
mod pattern;
mod sets;

pub use colour::{Colouring, Plan};
pub use pattern::{Argument, MAX_ENTRIES, Pattern};
pub use sets::KnownZeros;
