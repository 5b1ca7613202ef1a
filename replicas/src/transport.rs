//! What joins replicas that are in different processes.

use wengert_ir::{Collective, Error, Result};
use wengert_runtime::Array;

/// Every process announces each step before it takes it. So a process that fails or strays is found out at the
/// others' next step, and after an error all are in step again.
pub trait Transport: Send + Sync {
    /// The number of this process.
    fn rank(&self) -> usize;

    /// How many there are.
    fn size(&self) -> usize;

    /// Waits for every process's announcement. Unless all are `step`, it fails on every process.
    fn agree(&self, step: &str) -> Result<()>;

    /// Announces a failure in place of a step.
    fn fail(&self, error: &Error);

    /// Moves the data of a collective that has been agreed on. `x` is contiguous.
    fn exchange(&self, op: &Collective, x: &Array) -> Result<Array>;
}
