//! Tests through the public API, in one binary because each binary costs a link.

mod bad_input;
mod bound;
mod common;
mod compiler;
mod control;
mod custom;
mod forward;
mod functions;
mod jacobian;
mod jit;
mod memory;
mod nesting;
mod ops;
mod passes;
mod printing;
mod properties;
mod random;
mod scalar;
mod scalar_properties;
mod sizes;
mod sparse;
mod tape;
mod threads;
mod trees;
mod variables;
mod vmap;
