//! What every back end shares.
//!
//! | Module | Decides |
//! |---|---|
//! | `graph` | What is computed, in the few kinds of node that the rest understands |
//! | `fusion` | Which nodes are stored, which loops they share, and in what order they run |
//! | `buffers` | Where each stored node lies, and what may be overwritten |
//! | `element`, `gemm` | How one element of a node is computed, and what a matrix product reads |
//! | `loops` | The code, in an IR that each back end translates |
//!
//! Invariant: nothing here depends on `cpu` or `cuda`.

pub(crate) mod affine;
pub(crate) mod buffers;
pub(crate) mod dot;
pub(crate) mod element;
pub(crate) mod fusion;
pub(crate) mod gemm;
pub(crate) mod graph;
pub(crate) mod loops;
pub(crate) mod verifier;
