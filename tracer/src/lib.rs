//! Closures to functions, control flow, batching and passes.
#![forbid(unsafe_code)]

mod batch;
pub mod derive;
mod environment;
mod flow;
mod graph;
mod interpret;
pub mod passes;
mod record;
mod replay;
mod rules;
pub mod sizes;

pub use environment::{Closure, Environment, Hidden, Host};
pub use interpret::Interpreted;
pub use record::{Body, Params, stage};
pub use replay::{evaluate, replay};
