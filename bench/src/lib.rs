//! What wengert's benchmarks share.

#[cfg(target_arch = "x86_64")]
pub mod by_hand;
pub mod loops;
pub mod losses;
pub mod programs;
pub mod timing;
pub mod workloads;
