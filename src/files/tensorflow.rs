//! TensorFlow's V2 checkpoints: `PREFIX.index`, and shards such as `PREFIX.data-00000-of-00002`.
//!
//! ```
//! let checkpoint = wengert::tensorflow::Reader::open("tests/fixtures/tensorflow/sharded/ckpt")?;
//! let epoch = checkpoint.tensor("epoch/.ATTRIBUTES/VARIABLE_VALUE")?;
//! assert_eq!(epoch.item::<i32>()?, 7);
//! # Ok::<(), wengert::Error>(())
//! ```

mod messages;
mod table;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, SeekFrom, Write};
use std::path::{Path, PathBuf};

use prost::Message;
use wengert_ir::error::{explain, io, report};
use wengert_ir::{Error, ErrorKind, Result};
use wengert_tape::{Tensor, seam};

use self::messages::{Entry, Header, dtype_name};
use super::checked::Checked;
use super::info::TensorInfo;
use super::safetensors::{self, Item};
use super::stored::{Layout, Stored, WIDENING};
use super::{Input, about, extension, malformed, missing, open, replace};

/// An open checkpoint. Opening and listing read only its index, and each tensor's checksum is verified as it is read.
pub struct Reader {
    prefix: PathBuf,
    shards: i32,
    records: BTreeMap<String, Record>,
    widens: bool,
}

struct Record {
    entry: Entry,
    dtype: String,
    shape: Vec<usize>,
}

impl Record {
    fn new(name: &str, value: &[u8]) -> Result<Self> {
        let corrupted = |fault: String| malformed(format!("the entry of {name:?} is corrupted: {fault}"));
        let mut entry = Entry::decode(value).map_err(|error| corrupted(error.to_string()))?;
        let lens: Vec<i64> =
            entry.shape.take().iter().flat_map(|shape| &shape.axes).map(|axis| axis.len).collect();
        let shape = lens.iter().map(|&len| usize::try_from(len)).collect::<Result<_, _>>();
        let shape = shape.map_err(|_| corrupted(format!("its shape is {lens:?}")))?;
        Ok(Self { dtype: dtype_name(entry.dtype), entry, shape })
    }

    fn layout(&self) -> Result<Layout<'_>> {
        let stored = Stored::named(&self.dtype)?;
        if !self.entry.slices.is_empty() {
            return Err(report(ErrorKind::Unsupported, "it is saved in slices, which is unsupported").into());
        }
        Ok(Layout { stored, shape: &self.shape, is_big_endian: false, len: self.entry.len })
    }
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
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

impl Reader {
    /// Reads and checks the index of the checkpoint with this prefix. The index's own path will do too.
    pub fn open(prefix: impl AsRef<Path>) -> Result<Self> {
        let given = prefix.as_ref();
        let is_index = extension(given) == "index" && given.is_file();
        let prefix = if is_index { given.with_extension("") } else { given.to_owned() };
        let index = with_suffix(&prefix, ".index");
        Self::new(prefix, &index).map_err(about("load", &index))
    }

    fn new(prefix: PathBuf, index: &Path) -> Result<Self> {
        let ((mut input, len), mut bytes) = (open(index)?, Vec::new());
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
                    if records.insert(name.to_string(), Record::new(&name, value)?).is_some() {
                        return Err(malformed(format!("its index has the name {name:?} twice")));
                    }
                }
            }
            Ok(())
        })?;
        let shards = shards.ok_or_else(|| malformed("its index has no header"))?;
        Ok(Self { prefix, shards, records, widens: false })
    }

    /// As [`safetensors::Reader::widening`].
    pub fn widening(self) -> Self {
        Self { widens: true, ..self }
    }

    /// The name, dtype and shape of each entry, sorted by name. Strings are among them, though they cannot be read.
    pub fn list(&self) -> Vec<TensorInfo> {
        self.records
            .iter()
            .map(|(name, record)| TensorInfo::new(name, &record.dtype, &record.shape))
            .collect()
    }

    /// Whether it has an entry called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.records.contains_key(name)
    }

    /// The tensor called `name`.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let read = || {
            let record = self.records.get(name).ok_or_else(|| missing(&self.records))?;
            let (layout, mut input) = (record.layout()?, self.elements(record)?.0);
            layout.read(&mut input, (!self.widens).then_some(WIDENING))
        };
        read().map(seam::from_array).map_err(self.about(name))
    }

    /// Writes its tensors to a `.safetensors` file, with their names and dtypes, holding little in memory.
    ///
    /// It returns each entry that such a file cannot hold, such as a string, with the reason.
    pub fn convert(&self, path: impl AsRef<Path>) -> Result<Vec<(String, Error)>> {
        let (mut items, mut skipped, mut unclaimed) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (name, record) in &self.records {
            let (layout, entry) = match record.layout() {
                Ok(layout) => (layout, &record.entry),
                Err(reason) => {
                    skipped.push((name.clone(), reason));
                    continue;
                }
            };
            // If entries could overlap, a small checkpoint could fill the disk.
            let (_, shard_len) = self.elements(record).map_err(self.about(name))?;
            let room: &mut u64 = unclaimed.entry(entry.shard).or_insert(shard_len);
            *room = room
                .checked_sub(entry.len)
                .ok_or_else(|| self.about(name)(malformed("its entries overlap")))?;
            items.push(Item { name, layout, checksum: table::unmasked(entry.checksum) });
        }
        let copy = |item: &Item<'_>, out: &mut dyn Write| {
            let copied = std::io::copy(&mut self.elements(&self.records[item.name])?.0, out);
            copied.map(drop).map_err(|error| self.about(item.name)(Checked::error(error)))
        };
        replace(path.as_ref(), &mut |out| safetensors::write(&mut items, out, &copy)).map(|()| skipped)
    }

    fn about<'a>(&'a self, name: &'a str) -> impl Fn(Error) -> Error + 'a {
        move |error| explain(error, &format!("cannot load {name:?} from {}", self.prefix.display()))
    }

    /// The bytes of a tensor, once its sizes are known to agree with each other and with the file, and the file's.
    fn elements(&self, record: &Record) -> Result<(Checked<Box<dyn Input>>, u64)> {
        let &Entry { shard, offset, len, checksum, .. } = &record.entry;
        if !(0..self.shards).contains(&shard) {
            return Err(malformed(format!("it is said to be in shard {shard} of {}", self.shards)));
        }
        record.layout()?.ty()?;
        let path = with_suffix(&self.prefix, &format!(".data-{shard:05}-of-{:05}", self.shards));
        let (mut input, has) = open(&path).map_err(about("open", &path))?;
        let needed = offset.saturating_add(len);
        if needed > has {
            return Err(malformed(format!(
                "{} is truncated: it has {has} bytes of {needed}",
                path.display()
            )));
        }
        input.seek(SeekFrom::Start(offset)).map_err(io)?;
        Ok((Checked::new(input, len, Some(table::unmasked(checksum))), has))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("prefix", &self.prefix).field("names", &self.records.keys()).finish()
    }
}
