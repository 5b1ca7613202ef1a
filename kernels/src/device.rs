//! Arrays whose elements are not in the host's memory, and the rule that places an op.
//!
//! Invariant: an op or a function runs on the one device that holds any of its operands, and its results
//! stay there. Operands on the host go along for that op. Nothing comes back unless it is read or moved.

use std::any::Any;
use std::sync::Arc;

use wengert_ir::error::report;
use wengert_ir::{ErrorKind, Function, Op, Result};

use crate::{Array, Executable};

/// Something that holds arrays and runs ops on them. Two devices are the same if they are one object.
pub trait Device: Any + Send + Sync {
    /// Its name in errors, such as `gpu:0`.
    fn name(&self) -> &str;

    /// What it is, for people to read.
    fn description(&self) -> String;

    /// Copies in an array of the host's.
    fn upload(self: Arc<Self>, array: &Array) -> Result<Array>;

    /// Copies one of its own arrays out to the host.
    fn download(&self, array: &Array) -> Result<Array>;

    /// Runs a primitive that has one result. Each operand is its own or the host's.
    fn apply(self: Arc<Self>, op: &Op, operands: &[&Array]) -> Result<Array>;

    /// Makes `function` ready for inputs that are its own or the host's, and for a profile if `is_timed`.
    fn compile(self: Arc<Self>, function: &Function, is_timed: bool) -> Result<Box<dyn Executable>>;

    /// Waits for all the work that it has been given.
    fn synchronize(&self) -> Result<()>;
}

/// Where the elements of an array on a device are.
pub(crate) struct Remote {
    pub device: Arc<dyn Device>,
    pub storage: Arc<dyn Any + Send + Sync>,
}

/// The device on which `what` runs for these operands, or `None` for the host.
#[inline]
pub fn placement<'a, 'w>(
    what: impl FnOnce() -> &'w str,
    operands: &[&'a Array],
) -> Result<Option<&'a Arc<dyn Device>>> {
    let mut devices = operands.iter().filter_map(|operand| operand.device());
    let Some(first) = devices.next() else { return Ok(None) };
    match devices.find(|other| !Arc::ptr_eq(first, other)) {
        None => Ok(Some(first)),
        Some(other) => Err(on_two_devices(what(), &**first, &**other)),
    }
}

#[cold]
fn on_two_devices(what: &str, first: &dyn Device, second: &dyn Device) -> wengert_ir::Error {
    let message = format!("`{what}` has operands on two devices, {} and {}", first.name(), second.name());
    report(ErrorKind::Device, message).help("move one of them with `.to(&device)`").into()
}

impl Array {
    /// The same elements on the host: a clone if they are there already.
    #[inline]
    pub fn to_host(&self) -> Result<Self> {
        self.device().map_or_else(|| Ok(self.clone()), |device| device.download(self))
    }

    /// The same elements on `device`, or on the host for `None`.
    pub fn moved(&self, device: Option<&Arc<dyn Device>>) -> Result<Self> {
        match (self.device(), device) {
            (Some(from), Some(to)) if Arc::ptr_eq(from, to) => Ok(self.clone()),
            (_, Some(to)) => to.clone().upload(&self.to_host()?),
            (_, None) => self.to_host(),
        }
    }
}
