//! XLA's devices for wengert, through a PJRT plug-in.
//!
//! A function becomes StableHLO, which the plug-in compiles. The host runs what StableHLO cannot, such as a print,
//! between the compiled parts.
//!
//! Invariant: a client lives as long as its last device, buffer or executable, and nothing else holds it.
//! Invariant: only `api` calls the plug-in.
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod api;
mod cache;
mod client;
mod device;
mod engine;
mod options;
mod plan;
mod segment;
mod session;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::client::{Client, Plugin};
pub use self::engine::engine;
pub use self::options::Options;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fault(message: String) -> wengert_ir::error::Report {
    wengert_ir::error::report(wengert_ir::ErrorKind::Device, message)
}
