//! Arrays, the thread pool, the maths functions and the precompiled CPU kernels of wengert.
//!
//! Invariant: work is partitioned by shape alone, so no result depends on the number of threads.
//! Invariant: nothing here knows of derivatives or traces.

mod array;
mod blocks;
pub mod cancel;
mod copy;
mod counted;
mod device;
pub mod dlpack;
mod either;
mod element;
mod eval;
mod layout;
pub mod locals;
pub mod math;
pub mod matmul;
pub mod pool;
mod seams;
mod simd;
mod softmax;
#[cfg(test)]
mod testing;

pub use array::Array;
pub use counted::{Counted, Watcher};
pub use device::{Device, Purpose, placement};
pub use either::ArrayOr;
pub use element::Element;
pub use eval::{eval, eval_borrowed, eval_in_place, eval_into};
pub use seams::{Effects, Executable, KernelProfile, Profile, check_assertion, run_collective};
pub use softmax::{RowOp, along_rows};
