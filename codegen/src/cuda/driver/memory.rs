//! A GPU's memory. What is dropped is kept for the next allocation of its size: the stream is in order, so
//! that needs no wait, and repeated calls see the same addresses.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use hashbrown::HashMap;
use wengert_ir::error::report;
use wengert_ir::{ErrorKind, Result};

use super::api::Stream;

/// Whether memory is kept. Without that, each allocation is fresh and of the exact size, for memory checkers.
pub(super) static KEEPS: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("WENGERT_GPU_POOL").is_none_or(|setting| setting != "0"));

/// The idle allocations of one GPU, by size.
#[derive(Clone, Default)]
pub(super) struct Pool(Arc<Mutex<HashMap<usize, Vec<u64>>>>);

pub(super) struct Allocation {
    pub address: u64,
    pub bytes: usize,
    pool: Pool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.pool.idle().entry(self.bytes).or_default().push(self.address);
        }
    }
}

impl Pool {
    fn idle(&self) -> std::sync::MutexGuard<'_, HashMap<usize, Vec<u64>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// At least `bytes` on the GPU called `name`, which wastes at most an eighth.
    pub fn take(&self, stream: &Stream, name: &str, bytes: usize) -> Result<Allocation> {
        let grain = if *KEEPS && bytes > 0 { (1usize << bytes.ilog2() >> 3).max(512) } else { 1 };
        let size = bytes.checked_next_multiple_of(grain).unwrap_or(bytes);
        let allocation = |address| Allocation { address, bytes: size, pool: self.clone() };
        if size == 0 {
            return Ok(allocation(0));
        }
        if !*KEEPS {
            self.release(stream)?;
        } else if let Some(address) = self.idle().get_mut(&size).and_then(Vec::pop) {
            return Ok(allocation(address));
        }
        let again = |_| self.release(stream).and_then(|()| stream.allocate(size));
        stream.allocate(size).or_else(again).map(allocation).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => {
                report(error.kind(), format!("{name} is full: it has no room for {bytes} more bytes"))
                    .help("drop tensors that it holds, or work on smaller batches")
                    .into()
            }
            _ => error,
        })
    }

    /// Gives every idle allocation back to the driver.
    fn release(&self, stream: &Stream) -> Result<()> {
        let idle = std::mem::take(&mut *self.idle());
        if !idle.is_empty() {
            stream.synchronize()?;
        }
        // SAFETY: nothing holds them, and the stream has finished with them.
        idle.into_values().flatten().for_each(|address| unsafe { stream.free(address) });
        Ok(())
    }
}
