//! [DLPack](https://dmlc.github.io/dlpack/latest/), by which NumPy, PyTorch, JAX and others share memory.
//!
//! ```
//! use wengert::dlpack::{self, Abi, Managed};
//! use wengert::prelude::*;
//!
//! let pointer = dlpack::export(&tensor([1.0, 2.0]), Abi::Versioned)?.into_raw();
//! // SAFETY: the pointer is to that structure, and nothing else owns it.
//! let back = dlpack::import(unsafe { Managed::from_raw(pointer, Abi::Versioned) })?;
//! assert_eq!(back.to_vec::<f64>()?, [1.0, 2.0]);
//! # Ok::<(), wengert::Error>(())
//! ```

#[expect(unsafe_code, reason = "it reads and frees another library's structures")]
mod structures;

use wengert_ir::error::locate;
use wengert_tape::{Result, Tensor, seam};

pub use self::structures::{Abi, Managed};

/// Shares the elements of a tensor on the CPU, read-only, for as long as the other side wants them.
///
/// Views keep their strides. Only a reversed one is copied, since not every library takes a negative stride.
#[track_caller]
pub fn export(x: &Tensor, abi: Abi) -> Result<Managed> {
    let site = seam::site();
    structures::export(&seam::read_array(x)?, abi).map_err(|error| locate(error, site))
}

/// The tensor that shares another library's elements, with any strides and offset. They are never written.
///
/// The deleter runs when the last tensor that shares them is dropped, or at once on an error. Misaligned
/// elements are copied, and so are `bool`s other than 0 and 1.
#[track_caller]
pub fn import(managed: Managed) -> Result<Tensor> {
    let site = seam::site();
    structures::import(managed, false).map(seam::from_array).map_err(|error| locate(error, site))
}

/// As [`import`], but it copies the elements and runs the deleter, so that their owner may write them again.
#[track_caller]
pub fn import_copy(managed: Managed) -> Result<Tensor> {
    let site = seam::site();
    structures::import(managed, true).map(seam::from_array).map_err(|error| locate(error, site))
}
