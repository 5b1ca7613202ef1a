//! Checkpoints: our own, and TensorFlow's.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use wengert::prelude::*;
use wengert::{ErrorKind, Result, safetensors, tensorflow};

use crate::common::{fixture, value, values};

#[derive(Tree)]
struct Run {
    weights: Tensor,
    #[tree(static)]
    step: Variable,
    #[tree(static)]
    moments: Vec<Variable>,
}

fn run(x: f64) -> Run {
    let variable = |x| Variable::new(&tensor(x)).unwrap();
    Run { weights: full(3, x), step: variable(x + 1.0), moments: vec![variable(x + 2.0), variable(x + 3.0)] }
}

#[test]
fn tensors_and_variables_are_saved_and_restored_all_or_nothing() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("run.safetensors");
    safetensors::save(&path, &run(10.0)).unwrap();
    let (mut file, mut fresh) = (safetensors::Reader::open(&path).unwrap(), run(0.0));
    assert!(file.list().iter().map(|x| x.name()).eq(["moments.0", "moments.1", "step", "weights"]));
    fresh.moments.push(fresh.step.clone());
    assert_eq!(file.restore(&fresh).err().unwrap().kind(), ErrorKind::NotFound);
    assert_eq!(value(&fresh.step.read()), 1.0);
    fresh.moments.pop();
    assert_eq!(values(&file.restore(&fresh).unwrap().weights), [10.0; 3]);
    assert_eq!(
        [&fresh.step, &fresh.moments[0], &fresh.moments[1]].map(|v| value(&v.read())),
        [11.0, 12.0, 13.0]
    );
}

/// Shows `test` the file at `path` with each bit flipped in turn, and tells it the byte's position.
fn each_flip(path: &Path, mut test: impl FnMut(usize)) {
    let whole = fs::read(path).unwrap();
    for bit in 0..8 * whole.len() {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        fs::write(path, bytes).unwrap();
        test(bit / 8);
    }
    fs::write(path, whole).unwrap();
}

#[test]
fn no_flipped_bit_changes_what_is_restored() {
    let folder = TempDir::new().unwrap();
    let (path, saved) = (folder.path().join("x.safetensors"), vec![tensor([1.5, 2.5]), tensor([3.5, 4.5])]);
    safetensors::save(&path, &saved).unwrap();
    let data = fs::read(&path).unwrap().len() - 32;
    each_flip(&path, |position| {
        match safetensors::Reader::open(&path).and_then(|mut file| file.restore(&saved)) {
            Ok(restored) => assert!(position < data && values(&stack(&restored, 0)) == [1.5, 2.5, 3.5, 4.5]),
            Err(error) => {
                assert!(position < data || error.to_string().contains("fails its checksum"), "{error}")
            }
        }
    });
}

/// A copy of a fixture, and its prefix.
fn copy_of(name: &str) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    for file in fs::read_dir(fixture(&format!("tensorflow/{name}"))).unwrap().map(|file| file.unwrap()) {
        fs::write(folder.path().join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    let prefix = folder.path().join("ckpt");
    (folder, prefix)
}

fn elements(x: &Tensor) -> Value {
    match x.dtype().unwrap() {
        DType::Bool => x.to_vec::<bool>().unwrap().into(),
        DType::I32 | DType::I64 => x.cast(DType::I64).to_vec::<i64>().unwrap().into(),
        _ => values(x).into(),
    }
}

#[test]
fn tensorflows_checkpoints_are_listed_read_and_converted() {
    for name in ["basic", "sharded"] {
        let (folder, prefix) = copy_of(name);
        let expected: Value =
            serde_json::from_slice(&fs::read(folder.path().join("expected.json")).unwrap()).unwrap();
        let (expected, checkpoint) =
            (expected["tensors"].as_array().unwrap(), tensorflow::Reader::open(&prefix).unwrap());
        let skipped = checkpoint.convert(folder.path().join("out.safetensors")).unwrap();
        assert!(skipped.iter().map(|entry| &entry.0).eq(["_CHECKPOINTABLE_OBJECT_GRAPH"]));
        let mut converted = safetensors::Reader::open(folder.path().join("out.safetensors")).unwrap();
        assert_eq!(
            (checkpoint.list().len(), &converted.list()[..]),
            (expected.len(), &checkpoint.list()[1..])
        );
        for (got, want) in checkpoint.list().iter().zip(expected) {
            assert!(
                want["name"] == got.name()
                    && want["dtype"] == got.dtype()
                    && want["shape"] == Value::from(got.shape())
            );
            assert!(checkpoint.contains(got.name()));
            match checkpoint.tensor(got.name()) {
                Ok(x) => assert!(
                    [x, converted.tensor(got.name()).unwrap()].iter().all(|x| elements(x) == want["values"])
                ),
                Err(error) => assert_eq!((got.dtype(), error.kind()), ("string", ErrorKind::DType)),
            }
        }
    }
}

#[test]
fn missing_names_and_files_are_not_found_and_listing_reads_no_data() {
    let (folder, prefix) = copy_of("basic");
    fs::remove_file(folder.path().join("ckpt.data-00000-of-00001")).unwrap();
    let checkpoint = tensorflow::Reader::open(prefix.with_extension("index")).unwrap();
    assert!(checkpoint.list().len() == 11 && !checkpoint.contains("nothing"));
    assert_eq!(checkpoint.tensor("nothing").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(checkpoint.tensor(checkpoint.list()[1].name()).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(
        tensorflow::Reader::open(folder.path().join("other")).unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

#[test]
fn a_damaged_index_fails_on_opening() {
    let (_folder, prefix) = copy_of("sharded");
    let index = prefix.with_extension("index");
    let refused = |_| assert_eq!(tensorflow::Reader::open(&prefix).unwrap_err().kind(), ErrorKind::Malformed);
    each_flip(&index, refused);
    let whole = fs::read(&index).unwrap();
    for len in 0..whole.len() {
        fs::write(&index, &whole[..len]).unwrap();
        refused(len);
    }
}

#[test]
fn damaged_data_fail_their_own_tensor_only() {
    let (folder, prefix) = copy_of("sharded");
    let (shard, out) =
        (folder.path().join("ckpt.data-00001-of-00002"), folder.path().join("out.safetensors"));
    let checkpoint = tensorflow::Reader::open(&prefix).unwrap();
    let errors = || -> Vec<String> {
        assert!(checkpoint.convert(&out).is_err() && !out.exists());
        checkpoint.list()[1..]
            .iter()
            .filter_map(|x| Some(checkpoint.tensor(x.name()).err()?.to_string()))
            .collect()
    };
    each_flip(&shard, |_| assert!(matches!(&errors()[..], [only] if only.contains("fails its checksum"))));
    fs::write(&shard, &fs::read(&shard).unwrap()[..42]).unwrap();
    assert!(matches!(&errors()[..], [only] if only.contains("truncated: it has 42 bytes of 43")));
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn masked(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// The entry of a vector whose elements are `DATA`, if `len` and `bytes` are true.
fn entry(dtype: u8, len: i64, bytes: u64) -> Vec<u8> {
    let axis = [vec![8], varint(len as u64)].concat();
    let shape = [vec![18, axis.len() as u8 + 2, 18, axis.len() as u8], axis].concat();
    [vec![8, dtype], shape, vec![40], varint(bytes), vec![53], masked(&DATA).into()].concat()
}

/// 1 and −2 as `bf16`.
const DATA: [u8; 4] = [0x80, 0x3f, 0, 0xc0];
const ONE_SHARD: &[u8] = &[8, 1];

/// Writes a checkpoint with a compressed block for each entry, and opens it.
fn written(entries: &[(&[u8], &[u8])]) -> Result<(TempDir, tensorflow::Reader)> {
    let (folder, mut index) = (TempDir::new().unwrap(), Vec::new());
    let mut block = |entries: &[(&[u8], &[u8])]| {
        let one =
            |(key, value): &(&[u8], &[u8])| [&[0, key.len() as u8, value.len() as u8], *key, *value].concat();
        let plain = [entries.iter().flat_map(one).collect(), vec![0, 0, 0, 0, 1, 0, 0, 0]].concat();
        let stored = [snap::raw::Encoder::new().compress_vec(&plain).unwrap(), vec![1]].concat();
        let handle = [varint(index.len() as u64), varint(stored.len() as u64 - 1)].concat();
        index.extend([&stored[..], &masked(&stored)].concat());
        handle
    };
    let handles: Vec<_> = entries.iter().map(|&entry| block(&[entry])).collect();
    let mut footer =
        [block(&[]), block(&handles.iter().map(|handle| (&b"~"[..], &handle[..])).collect::<Vec<_>>())]
            .concat();
    footer.resize(40, 0);
    fs::write(
        folder.path().join("x.1.index"),
        [index, footer, 0xdb47_7524_8b80_fb57_u64.to_le_bytes().into()].concat(),
    )
    .unwrap();
    fs::write(folder.path().join("x.1.data-00000-of-00001"), DATA).unwrap();
    tensorflow::Reader::open(folder.path().join("x.1")).map(|reader| (folder, reader))
}

#[test]
fn snappy_blocks_narrow_dtypes_and_slices_are_understood() {
    assert_eq!(masked(b"123456789"), 0xc78a_b0e5_u32.to_le_bytes());
    let (half, sliced) = (entry(14, 2, 4), [entry(1, 9, 0), vec![58, 0]].concat());
    let (folder, checkpoint) =
        written(&[(b"", ONE_SHARD), (b"\0piece", b"?"), (b"half", &half), (b"sliced", &sliced)]).unwrap();
    assert!(
        checkpoint.list().iter().map(|x| format!("{} {x}", x.name())).eq(["half bf16[2]", "sliced f32[9]"])
    );
    assert_eq!(checkpoint.tensor("sliced").unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(
        checkpoint.tensor("half").unwrap().to_vec::<wengert::bf16>().unwrap(),
        [1.0, -2.0].map(wengert::bf16::from_f32)
    );
    let out = folder.path().join("out.safetensors");
    assert_eq!(checkpoint.convert(&out).unwrap()[0].0, "sliced");
    let mut converted = safetensors::Reader::open(&out).unwrap().widening();
    assert_eq!(
        (converted.list()[0].dtype(), values(&converted.tensor("half").unwrap())),
        ("bf16", vec![1.0, -2.0])
    );
    assert_eq!(values(&checkpoint.widening().tensor("half").unwrap()), [1.0, -2.0]);
}

#[test]
fn absurd_entries_are_refused_before_anything_is_allocated() {
    let refusal = |header: &[u8], entry: &[u8]| {
        written(&[(b"", header), (b"x", entry)])
            .and_then(|(_folder, reader)| reader.tensor("x"))
            .unwrap_err()
            .to_string()
    };
    let good = entry(1, 1, 4);
    for (error, cause) in [
        (refusal(ONE_SHARD, &entry(1, 1 << 50, 4 << 50)), "truncated: it has 4 bytes of 4503599627370496"),
        (refusal(ONE_SHARD, &entry(1, 1 << 50, 4)), "takes 4503599627370496 bytes, but has 4"),
        (refusal(ONE_SHARD, &entry(1, 1, u64::MAX)), "takes 4 bytes"),
        (refusal(ONE_SHARD, &entry(1, i64::MAX, 4)), "f32[9223372036854775807]"),
        (refusal(ONE_SHARD, &entry(1, -1, 4)), "its shape is [-1]"),
        (refusal(ONE_SHARD, &[&good[..], &[24, 5]].concat()), "shard 5 of 1"),
        (refusal(ONE_SHARD, &good[..good.len() - 1]), "the entry of \"x\" is corrupted"),
        (refusal(&[8, 1, 16, 1], &good), "big-endian"),
        (refusal(&[8, 1, 26, 2, 16, 2], &good), "a reader of version 2"),
    ] {
        assert!(error.contains(cause), "{error}");
    }
    let (folder, twins) = written(&[(b"", ONE_SHARD), (b"a", &good), (b"b", &good)]).unwrap();
    assert!(
        twins.convert(folder.path().join("out.safetensors")).unwrap_err().to_string().contains("overlap")
    );
}
