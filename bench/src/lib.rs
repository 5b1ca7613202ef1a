//! What wengert's benchmarks share.

pub mod losses;
pub mod timing;
pub mod workloads;
