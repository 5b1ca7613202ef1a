//! Reads a checkpoint's index: a table whose values are protocol buffers.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use prost::Message;
use wengert_ir::error::{io, report};
use wengert_ir::{ErrorKind, Result};

use super::messages::{Entry, Header, dtype_name};
use super::record::{Index, Record};
use super::table;
use crate::file::{malformed, open};

pub(super) fn read(path: &Path) -> Result<Index> {
    let ((mut input, len), mut bytes) = (open(path)?, Vec::new());
    if len > table::MAX_BYTES as u64 {
        return Err(table::too_large());
    }
    input.read_to_end(&mut bytes).map_err(io)?;
    let (mut shards, mut records) = (None, BTreeMap::new());
    table::scan(&bytes, &mut |key, value| {
        match key {
            [] => shards = Some(shard_count(value)?),
            // The pieces of a tensor that is saved in slices.
            [0, ..] => {}
            _ => {
                let name = String::from_utf8_lossy(key);
                if records.insert(name.to_string(), record(&name, value)?).is_some() {
                    return Err(malformed(format!("its index has the name {name:?} twice")));
                }
            }
        }
        Ok(())
    })?;
    let shards = shards.ok_or_else(|| malformed("its index has no header"))?;
    Ok(Index { shards, records })
}

fn shard_count(header: &[u8]) -> Result<i32> {
    let header =
        Header::decode(header).map_err(|error| malformed(format!("its header is corrupted: {error}")))?;
    let fault = match header.version.map_or(0, |version| version.oldest_reader) {
        _ if header.endianness != 0 => "it is big-endian".to_owned(),
        version @ 2.. => format!("it needs a reader of version {version}, and this is version 1"),
        _ => return Ok(header.shards),
    };
    Err(report(ErrorKind::Unsupported, fault).into())
}

fn record(name: &str, value: &[u8]) -> Result<Record> {
    let corrupted = |fault: String| malformed(format!("the entry of {name:?} is corrupted: {fault}"));
    let Entry { dtype, shape, shard, offset, len, checksum, slices } =
        Entry::decode(value).map_err(|error| corrupted(error.to_string()))?;
    let lens: Vec<i64> = shape.iter().flat_map(|shape| &shape.axes).map(|axis| axis.len).collect();
    let shape = lens.iter().map(|&len| usize::try_from(len)).collect::<Result<_, _>>();
    Ok(Record {
        dtype: dtype_name(dtype),
        shape: shape.map_err(|_| corrupted(format!("its shape is {lens:?}")))?,
        shard,
        offset,
        len,
        checksum: table::unmasked(checksum),
        is_sliced: !slices.is_empty(),
    })
}
