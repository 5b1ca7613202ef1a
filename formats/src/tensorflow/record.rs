//! What a checkpoint's index says, once it has been read.

use std::collections::BTreeMap;

use wengert_ir::error::report;
use wengert_ir::{ErrorKind, Result};

use crate::stored::{Layout, Stored};

pub(super) struct Index {
    pub shards: i32,
    pub records: BTreeMap<String, Record>,
}

/// One tensor's type, and where its bytes are.
pub(super) struct Record {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub shard: i32,
    pub offset: u64,
    pub len: u64,
    /// The CRC-32C of the bytes.
    pub checksum: u32,
    /// Whether the elements are elsewhere, in pieces.
    pub is_sliced: bool,
}

impl Record {
    pub fn layout(&self) -> Result<Layout<'_>> {
        let stored = Stored::named(&self.dtype)?;
        if self.is_sliced {
            return Err(report(ErrorKind::Unsupported, "it is saved in slices, which is unsupported").into());
        }
        Ok(Layout { stored, shape: &self.shape, is_big_endian: false, len: self.len })
    }
}
