//! A C library over `wengert::dlpack`, which exists only for `exchange.py` to load.

use std::ffi::c_void;
use std::ptr::NonNull;

use wengert::dlpack::{self, Abi, Managed};

/// Imports a tensor, and exports it again: as it is, or copied, or added to itself. It gives null on an error.
///
/// # Safety
/// As for [`Managed::from_raw`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bridge(
    pointer: NonNull<c_void>,
    is_legacy: bool,
    action: u8,
) -> Option<NonNull<c_void>> {
    let abi = if is_legacy { Abi::Legacy } else { Abi::Versioned };
    // SAFETY: the caller's promise.
    let managed = unsafe { Managed::from_raw(pointer, abi) };
    let x = if action == b'c' { dlpack::import_copy(managed) } else { dlpack::import(managed) }.ok()?;
    dlpack::export(&if action == b'+' { &x + &x } else { x }, abi).ok().map(Managed::into_raw)
}
