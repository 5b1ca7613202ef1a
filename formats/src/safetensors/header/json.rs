//! A header as JSON.

use serde_json::{Map, Value, json};
use wengert_ir::Result;

use super::{CHECKSUMS, Header, METADATA, Record};
use crate::file::malformed;

pub(super) fn read(bytes: &[u8]) -> Result<Header> {
    let mut entries: Map<String, Value> = serde_json::from_slice(bytes)
        .map_err(|error| malformed(format!("its header is corrupted: {error}")))?;
    let metadata = entries.remove(METADATA).unwrap_or_default();
    // Checksums that are no string fail their check as an empty one does.
    let checksums = metadata.get(CHECKSUMS).map(|list| list.as_str().unwrap_or_default().to_owned());
    let records = entries.into_iter().map(|(name, about)| match record(&about) {
        Some(record) => Ok((name, record)),
        None => Err(malformed(format!("{name:?} has no valid dtype, shape and data_offsets"))),
    });
    Ok(Header { records: records.collect::<Result<_>>()?, checksums })
}

fn record(about: &Value) -> Option<Record> {
    let numbers = |key: &str| about[key].as_array()?.iter().map(Value::as_u64).collect::<Option<Vec<_>>>();
    let shape = numbers("shape")?.into_iter().map(|len| len.try_into().ok()).collect::<Option<_>>()?;
    let offsets =
        <[u64; 2]>::try_from(numbers("data_offsets")?).ok().filter(|offsets| offsets.is_sorted())?;
    Some(Record { dtype: about["dtype"].as_str()?.to_owned(), shape, offsets, checksum: None })
}

pub(super) fn write(Header { records, checksums }: Header) -> Vec<u8> {
    let metadata = checksums.map(|checksums| (METADATA.to_owned(), json!({CHECKSUMS: checksums})));
    let records = records.into_iter().map(|(name, Record { dtype, shape, offsets, .. })| {
        (name, json!({"dtype": dtype, "shape": shape, "data_offsets": offsets}))
    });
    Value::Object(metadata.into_iter().chain(records).collect()).to_string().into_bytes()
}
