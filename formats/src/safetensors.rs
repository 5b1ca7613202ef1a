//! `.safetensors` files, which hold named tensors.
//!
//! A leaf of a tree is named by the fields, keys and positions that lead to it, as PyTorch names a
//! module's parameters: `layers.0.weight`.
//!
//! Reading and writing need the feature `safetensors`, which is on by default.
//!
//! ```
//! use wengert::{prelude::*, safetensors};
//!
//! #[derive(Tree)]
//! struct Layer {
//!     weight: Tensor,
//!     bias: Tensor,
//! }
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("layers.safetensors");
//! let layers = vec![Layer { weight: eye(2, DType::F32), bias: ones(2, DType::F32) }];
//! safetensors::save(&path, &layers)?;
//!
//! let mut file = safetensors::Reader::open(&path)?;
//! assert!(file.contains("0.bias") && file.list().len() == 2);
//! assert_eq!(file.restore(&layers)?[0].bias.to_vec::<f32>()?, [1.0, 1.0]);
//! # Ok::<(), wengert::Error>(())
//! ```

mod header;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, SeekFrom, Write};
use std::path::{Path, PathBuf};

use wengert_ir::error::{explain, io, report};
use wengert_ir::{ErrorKind, Result, Type};
use wengert_tape::seam::{self, flatten};
use wengert_tape::{Tensor, Tree, Variable};

use self::header::{CHECKSUMS, Header, Record};
use crate::checked::Checked;
use crate::file::{Input, about, malformed, missing, open, replace};
use crate::info::TensorInfo;
use crate::stored::{Layout, Stored, Widening, data, elements};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

/// Writes the leaves of `tree`, and the values of its static [`Variable`]s, with checksums. A failure or a crash
/// leaves an older file whole, so it serves as a checkpoint.
pub fn save<T: Tree>(path: impl AsRef<Path>, tree: &T) -> Result<()> {
    let (leaves, structure) = flatten(&tree);
    let (paths, variables) = seam::places::<T>(&structure).map_err(about("save", path.as_ref()))?;
    let values: Vec<_> = variables.iter().map(|(path, variable)| (path, variable.read())).collect();
    save_named(path, paths.iter().zip(&leaves).chain(values.iter().map(|(path, value)| (*path, value))))
}

/// As [`save`], with names of your own, which must all differ.
pub fn save_named<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let tensors: Vec<_> = tensors.into_iter().map(|(name, x)| (name.as_ref().to_owned(), x)).collect();
    replace(path.as_ref(), &mut |out| {
        let dense = tensors.iter().map(|(_, x)| Ok((data(x)?, x.shape()?))).collect::<Result<Vec<_>>>()?;
        let (mut items, mut contents) = (Vec::new(), BTreeMap::new());
        for ((name, _), (array, shape)) in tensors.iter().zip(&dense) {
            let (ty, bytes) = elements(array);
            let layout =
                Layout { stored: Stored::of(ty.dtype), shape, is_big_endian: false, len: bytes.len() as u64 };
            items.push(Item { name, layout, checksum: crc32c::crc32c(bytes) });
            contents.insert(&**name, bytes);
        }
        write(&mut items, out, &|item, out| out.write_all(contents[item.name]).map_err(io))
    })
}

/// What the header says of a tensor that is to be written.
pub(crate) struct Item<'a> {
    pub name: &'a str,
    pub layout: Layout<'a>,
    pub checksum: u32,
}

/// Writes the elements of an item.
type Copy<'a> = &'a dyn Fn(&Item<'_>, &mut dyn Write) -> Result<()>;

/// The checksum of names, dtypes and shapes, which come sorted by name.
fn checksum_of_types<'a>(types: impl Iterator<Item = (&'a str, &'a str, &'a [usize])>) -> u32 {
    types.fold(0, |so_far, (name, dtype, shape)| {
        let lengths = shape.iter().map(|len| format!(" {len}")).collect::<String>();
        crc32c::crc32c_append(so_far, format!("{name} {dtype}{lengths}\n").as_bytes())
    })
}

pub(crate) fn write(items: &mut [Item<'_>], out: &mut dyn Write, copy: Copy<'_>) -> Result<()> {
    items.sort_by_key(|item| item.name);
    let types =
        checksum_of_types(items.iter().map(|item| (item.name, item.layout.stored.name, item.layout.shape)));
    let checksums = [types].into_iter().chain(items.iter().map(|item| item.checksum));
    let checksums = checksums.map(|checksum| format!("{checksum:08x}")).collect::<Vec<_>>().join(" ");
    // The widest first, so that each is aligned for readers that map the file.
    items.sort_by_key(|item| Reverse(item.layout.stored.bytes));
    let (mut records, mut end) = (BTreeMap::new(), 0);
    for Item { name, layout, .. } in &*items {
        let (dtype, shape) = (layout.stored.name.to_owned(), layout.shape.to_vec());
        let record = Record { dtype, shape, offsets: [end, end + layout.len], checksum: None };
        if *name == header::METADATA || records.insert((*name).to_owned(), record).is_some() {
            return Err(report(ErrorKind::Tree, format!("the name {name:?} is taken")).into());
        }
        end += layout.len;
    }
    let mut header = (header::codec()?.write)(Header { records, checksums: Some(checksums) });
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() as u64 > MAX_HEADER {
        return Err(report(ErrorKind::Unsupported, "its header would be longer than 100 MB").into());
    }
    out.write_all(&(header.len() as u64).to_le_bytes()).and_then(|()| out.write_all(&header)).map_err(io)?;
    items.iter().try_for_each(|item| copy(item, out))
}

/// Gives each record its checksum from our list of them, after checking the first against the records.
fn attach_checksums(list: &str, records: &mut BTreeMap<String, Record>) -> Result<()> {
    let words = list.split(' ');
    let checksums: Vec<_> =
        words.map(|word| u32::from_str_radix(word, 16).ok()).collect::<Option<_>>().unwrap_or_default();
    let types =
        checksum_of_types(records.iter().map(|(name, record)| (&**name, &*record.dtype, &*record.shape)));
    if checksums.len() != records.len() + 1 || checksums[0] != types {
        let fault = report(ErrorKind::Malformed, "its header is corrupted: it fails its checksum");
        return Err(fault
            .help(format!("a program that edits the file must drop the metadata {CHECKSUMS:?}"))
            .into());
    }
    records
        .values_mut()
        .zip(&checksums[1..])
        .for_each(|(record, &checksum)| record.checksum = Some(checksum));
    Ok(())
}

/// An open file. Only the tensors that are asked for are read.
pub struct Reader {
    path: PathBuf,
    input: Box<dyn Input>,
    /// Where the data begin.
    start: u64,
    records: BTreeMap<String, Record>,
    widens: bool,
}

impl Reader {
    /// Reads and checks the file's header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(path.as_ref()).map_err(about("load", path.as_ref()))
    }

    fn new(path: &Path) -> Result<Self> {
        let codec = header::codec()?;
        let ((mut input, len), mut first, mut header) = (open(path)?, [0; 8], Vec::new());
        let truncated = |needed| malformed(format!("the file is truncated: it has {len} bytes of {needed}"));
        input.read_exact(&mut first).map_err(|error| if len < 8 { truncated(8) } else { io(error) })?;
        let start = match u64::from_le_bytes(first) {
            header @ ..=MAX_HEADER if header + 8 > len => return Err(truncated(header + 8)),
            header @ ..=MAX_HEADER => header + 8,
            _ => return Err(malformed("it does not begin as a .safetensors file does")),
        };
        (&mut input).take(start - 8).read_to_end(&mut header).map_err(io)?;
        let Header { mut records, checksums } = (codec.read)(&header)?;
        checksums.map_or(Ok(()), |list| attach_checksums(&list, &mut records))?;

        // If tensors could overlap, a small file could fill the memory.
        let mut spans: Vec<[u64; 2]> = records.values().map(|record| record.offsets).collect();
        spans.sort_unstable();
        match spans.iter().try_fold(0, |end, span| (span[0] == end).then_some(span[1])) {
            Some(end) if end == len - start => {
                Ok(Self { path: path.to_owned(), input, start, records, widens: false })
            }
            Some(end) if end > len - start => Err(truncated(end.saturating_add(start))),
            _ => Err(malformed("the file is corrupted: its tensors overlap or leave gaps")),
        }
    }

    /// From now on `f16` and `bf16` become `f32`, 8- and 16-bit integers become `i32`, and `u32` becomes
    /// `i64`. Otherwise `f16`, `bf16` and `u8` are read as they are, and reading one of the others is an error.
    pub fn widening(self) -> Self {
        Self { widens: true, ..self }
    }

    /// The name, dtype and shape of each tensor, sorted by name.
    pub fn list(&self) -> Vec<TensorInfo> {
        self.records
            .iter()
            .map(|(name, record)| TensorInfo::new(name, &record.dtype, &record.shape))
            .collect()
    }

    /// Whether it has a tensor called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.records.contains_key(name)
    }

    /// The tensor called `name`.
    pub fn tensor(&mut self, name: &str) -> Result<Tensor> {
        self.read(name, None)
    }

    /// The tree with the structure of `like`, and with the tensors that are named as its leaves. Its static
    /// [`Variable`]s are assigned, once everything has been read, so an error changes none of them.
    ///
    /// Each tensor must have the type of its leaf, which may be a placeholder. The file may have others besides.
    pub fn restore<T: Tree>(&mut self, like: &T) -> Result<T> {
        let (leaves, structure) = flatten(&like);
        let (paths, variables) = seam::places::<T>(&structure)?;
        let leaves =
            paths.iter().zip(&leaves).map(|(name, like)| self.read(name, Some(seam::type_of(like)?)));
        let leaves = leaves.collect::<Result<Vec<_>>>()?;
        let value =
            |(name, variable): &(String, Variable)| self.read(name, Some(seam::variable_type(variable)));
        let values = variables.iter().map(value).collect::<Result<Vec<_>>>()?;
        variables.iter().zip(values).try_for_each(|((_, variable), value)| variable.assign(value))?;
        Ok(structure.build(leaves))
    }

    fn read(&mut self, name: &str, like: Option<&Type>) -> Result<Tensor> {
        let mut read = || {
            let record = self.records.get(name).ok_or_else(|| missing(&self.records))?;
            let (layout, widening) = (record.layout()?, Widening::of_reader(self.widens));
            match (layout.ty(widening)?, like) {
                (saved, Some(wanted)) if saved != *wanted => {
                    let message = format!("the tree has a {wanted}, but the file has a {saved}");
                    return Err(match saved.dtype == wanted.dtype {
                        true => report(ErrorKind::Shape, message).into(),
                        false => layout.advising(report(ErrorKind::DType, message), widening).into(),
                    });
                }
                _ => self.input.seek(SeekFrom::Start(self.start + record.offsets[0])).map_err(io)?,
            };
            let mut input = Checked::new(&mut self.input, layout.len, record.checksum);
            layout.read(&mut input, widening)
        };
        let explain = |error| explain(error, &format!("cannot load {name:?} from {}", self.path.display()));
        read().map(seam::from_array).map_err(explain)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("path", &self.path).field("names", &self.records.keys()).finish()
    }
}
