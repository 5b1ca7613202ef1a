//! Finds the GPUs.

use std::panic::Location;

#[cfg(feature = "cuda")]
use wengert_codegen::{gpu as open, gpu_count as count};
use wengert_ir::error::locate;
use wengert_tape::seam::from_device;
use wengert_tape::{Device, Result};

/// The NVIDIA GPU with this number, counting from 0. It is an error if there is no driver or no such GPU.
///
/// It needs the feature `cuda`, which is on by default.
///
/// ```
/// use wengert::prelude::*;
///
/// let device = wengert::gpu(0).unwrap_or(Device::cpu());
/// let slope = jit(grad(|x: &Tensor| x.square().sum())).call(&tensor([1.0, 2.0]).to(&device))?;
/// assert_eq!((slope.device()?, slope.to_vec::<f64>()?), (device, vec![2.0, 4.0]));
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn gpu(number: usize) -> Result<Device> {
    let site = Location::caller();
    open(number).map(from_device).map_err(|error| locate(error, site))
}

/// The CPU, and then each GPU that can be used. [`gpu`] tells why one is missing.
pub fn devices() -> Vec<Device> {
    let gpus = (0..count().unwrap_or(0)).filter_map(|number| gpu(number).ok());
    [Device::cpu()].into_iter().chain(gpus).collect()
}

#[cfg(not(feature = "cuda"))]
fn open(_: usize) -> Result<std::sync::Arc<dyn wengert_runtime::Device>> {
    Err(wengert_ir::error::needs_feature("a GPU", "cuda"))
}

#[cfg(not(feature = "cuda"))]
fn count() -> Result<usize> {
    Ok(0)
}
