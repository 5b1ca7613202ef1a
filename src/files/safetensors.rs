//! `.safetensors` files, which hold named tensors.
//!
//! A leaf of a tree is named by the fields, keys and positions that lead to it, as PyTorch names a
//! module's parameters: `layers.0.weight`.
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
//! assert_eq!(file.names(), ["0.bias", "0.weight"]);
//! assert_eq!(file.tree(&layers)?[0].bias.to_vec::<f32>()?, [1.0, 1.0]);
//! # Ok::<(), wengert::Error>(())
//! ```

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use wengert_ir::artifact::Part;
use wengert_ir::error::{explain, io, report};
use wengert_ir::{ErrorKind, Result};
use wengert_tape::seam::{self, Structure, flatten};
use wengert_tape::{Tensor, Tree};

use super::stored::{Layout, STORED, Stored, data, elements};
use super::{Input, about, malformed, open, replace};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

/// The one name in a header that is no tensor's.
const METADATA: &str = "__metadata__";

/// Writes the leaves of `tree`. A failure or a crash leaves an older file whole.
pub fn save<T: Tree>(path: impl AsRef<Path>, tree: &T) -> Result<()> {
    let (leaves, structure) = flatten(&tree);
    write(path.as_ref(), &paths::<T>(&structure).map_err(about("save", path.as_ref()))?, &leaves)
}

/// As [`save`], with names of your own, which must all differ.
pub fn save_named<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let (names, leaves): (Vec<_>, Vec<_>) =
        tensors.into_iter().map(|(name, x)| (name.as_ref().to_owned(), x.clone())).unzip();
    write(path.as_ref(), &names, &leaves)
}

fn paths<T: Tree>(structure: &Structure) -> Result<Vec<String>> {
    let leaves = seam::describe::<T>(structure)?.0.into_iter().filter(|entry| entry.part == Part::Leaf);
    Ok(leaves.map(|entry| entry.path).collect())
}

fn write(path: &Path, names: &[String], leaves: &[Tensor]) -> Result<()> {
    replace(path, &mut |out| {
        let arrays = leaves.iter().map(data).collect::<Result<Vec<_>>>()?;
        let mut tensors: Vec<_> = names.iter().zip(arrays.iter().map(elements)).collect();
        // The widest first, so that each is aligned for readers that map the file.
        tensors.sort_by_key(|(_, (ty, _))| Reverse(ty.dtype.size()));
        let (mut header, mut end) = (Map::new(), 0);
        for &(name, (ty, bytes)) in &tensors {
            let shape = ty.shape.iter().map(|len| len.get()).collect::<Result<Vec<_>>>()?;
            let offsets = [end, end + bytes.len()];
            let about = json!({"dtype": Stored::of(ty.dtype).name, "shape": shape, "data_offsets": offsets});
            if name == METADATA || header.insert(name.clone(), about).is_some() {
                return Err(report(ErrorKind::Tree, format!("the name {name:?} is taken")).into());
            }
            end = offsets[1];
        }
        let mut header = Value::Object(header).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        if header.len() as u64 > MAX_HEADER {
            return Err(report(ErrorKind::Unsupported, "its header would be longer than 100 MB").into());
        }
        let start = [&(header.len() as u64).to_le_bytes(), &header[..]];
        start
            .into_iter()
            .chain(tensors.iter().map(|(_, x)| x.1))
            .try_for_each(|x| out.write_all(x))
            .map_err(io)
    })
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

struct Record {
    dtype: String,
    shape: Vec<usize>,
    offsets: [u64; 2],
}

impl Record {
    fn new(about: &Value) -> Option<Self> {
        let numbers =
            |key: &str| about[key].as_array()?.iter().map(Value::as_u64).collect::<Option<Vec<_>>>();
        let shape = numbers("shape")?.into_iter().map(|len| len.try_into().ok()).collect::<Option<_>>()?;
        let offsets =
            <[u64; 2]>::try_from(numbers("data_offsets")?).ok().filter(|offsets| offsets.is_sorted())?;
        Some(Self { dtype: about["dtype"].as_str()?.to_owned(), shape, offsets })
    }

    fn layout(&self) -> Result<Layout<'_>> {
        let Some(stored) = STORED.iter().find(|stored| stored.name == self.dtype) else {
            return Err(report(
                ErrorKind::DType,
                format!("its elements are {:?}, which no tensor holds", self.dtype),
            )
            .into());
        };
        Ok(Layout {
            stored,
            shape: &self.shape,
            is_big_endian: false,
            len: self.offsets[1] - self.offsets[0],
        })
    }
}

impl Reader {
    /// Reads and checks the file's header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(path.as_ref()).map_err(about("load", path.as_ref()))
    }

    fn new(path: &Path) -> Result<Self> {
        let ((mut input, len), mut first, mut header) = (open(path)?, [0; 8], Vec::new());
        let truncated = |needed| malformed(format!("the file is truncated: it has {len} bytes of {needed}"));
        input.read_exact(&mut first).map_err(|error| if len < 8 { truncated(8) } else { io(error) })?;
        let start = match u64::from_le_bytes(first) {
            header @ ..=MAX_HEADER if header + 8 > len => return Err(truncated(header + 8)),
            header @ ..=MAX_HEADER => header + 8,
            _ => return Err(malformed("it does not begin as a .safetensors file does")),
        };
        (&mut input).take(start - 8).read_to_end(&mut header).map_err(io)?;
        let header: Map<String, Value> = serde_json::from_slice(&header)
            .map_err(|error| malformed(format!("its header is corrupted: {error}")))?;
        let record = |(name, about): (String, Value)| match Record::new(&about) {
            Some(record) => Ok((name, record)),
            None => Err(malformed(format!("{name:?} has no valid dtype, shape and data_offsets"))),
        };
        let records: BTreeMap<_, _> =
            header.into_iter().filter(|(name, _)| name != METADATA).map(record).collect::<Result<_>>()?;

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
    /// `i64`. Otherwise reading one is an error.
    pub fn widening(self) -> Self {
        Self { widens: true, ..self }
    }

    /// The names of its tensors, sorted.
    pub fn names(&self) -> Vec<String> {
        self.records.keys().cloned().collect()
    }

    /// The tensor called `name`.
    pub fn tensor(&mut self, name: &str) -> Result<Tensor> {
        self.read(name, None)
    }

    /// The tree with the structure of `like`, and with the tensors that are named as its leaves.
    ///
    /// Each must have the type of that leaf, which may be a placeholder. The file may have others besides.
    pub fn tree<T: Tree>(&mut self, like: &T) -> Result<T> {
        let (leaves, structure) = flatten(&like);
        let leaves =
            paths::<T>(&structure)?.into_iter().zip(&leaves).map(|(name, like)| self.read(&name, Some(like)));
        Ok(structure.build(leaves.collect::<Result<Vec<_>>>()?))
    }

    fn read(&mut self, name: &str, like: Option<&Tensor>) -> Result<Tensor> {
        let mut read = || {
            let Some(record) = self.records.get(name) else {
                let some: Vec<_> = self.records.keys().take(8).collect();
                let help = format!("it has {} tensors, starting with {some:?}", self.records.len());
                return Err(report(ErrorKind::Tree, "the file has no such tensor").help(help).into());
            };
            let layout = record.layout()?;
            match (layout.ty()?, like.map(seam::type_of).transpose()?) {
                (saved, Some(wanted)) if saved != *wanted => {
                    let kind = if saved.dtype == wanted.dtype { ErrorKind::Shape } else { ErrorKind::DType };
                    return Err(
                        report(kind, format!("the tree has a {wanted}, but the file has a {saved}")).into()
                    );
                }
                _ => self.input.seek(SeekFrom::Start(self.start + record.offsets[0])).map_err(io)?,
            };
            layout.read(
                &mut self.input,
                (!self.widens).then_some("`Reader::widening`, or the command's `--widen`"),
            )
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
