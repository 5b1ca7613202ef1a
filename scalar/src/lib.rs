//! A `Copy` scalar for code that already exists: its eager tape, and its recording as a function.
//!
//! Invariant: no calculus lives here. The tape takes its slopes from the tensors' rules, and a recording
//! is differentiated as any other function is.
//! Invariant: whatever reveals something of a recorded value leaves a guard, or fails the derivative.

#[cfg(any(feature = "simba-0_9", feature = "simba-0_10"))]
mod field;
mod maths;
mod num;
mod operators;
mod outputs;
mod pack;
mod real;
mod recording;
mod roll;
mod session;
mod tape;
mod writer;

pub use outputs::Outputs;
pub use pack::Guards;
pub use real::{Mask, Real};
pub use recording::{Recording, record};
pub use tape::{check_len, check_one_output, gradient, jacobian, values};
