//! Closures to functions, control flow, batching and passes.
#![forbid(unsafe_code)]

mod batch;
mod flow;
mod graph;
mod interpret;
pub mod passes;

pub use interpret::Interpreted;
