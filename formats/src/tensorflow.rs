//! TensorFlow's V2 checkpoints: `PREFIX.index`, and shards such as `PREFIX.data-00000-of-00002`.
//!
//! Opening one needs the feature `tensorflow`, which is on by default.
//!
//! ```
//! # let folder = std::path::Path::new("../tests/fixtures/tensorflow/sharded");
//! let checkpoint = wengert::tensorflow::Reader::open(folder.join("ckpt"))?;
//! let epoch = checkpoint.tensor("epoch/.ATTRIBUTES/VARIABLE_VALUE")?;
//! assert_eq!(epoch.item::<i32>()?, 7);
//! # Ok::<(), wengert::Error>(())
//! ```

#[cfg(feature = "tensorflow")]
mod index;
#[cfg(feature = "tensorflow")]
mod messages;
mod record;
#[cfg(feature = "tensorflow")]
mod table;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{SeekFrom, Write};
use std::path::{Path, PathBuf};

use wengert_ir::error::{explain, io};
use wengert_ir::{Error, Result};
use wengert_tape::{Tensor, seam};

#[cfg(feature = "tensorflow")]
use self::index::read as read_index;
use self::record::{Index, Record};
use crate::checked::Checked;
use crate::file::{Input, about, extension, malformed, missing, open, replace};
use crate::info::TensorInfo;
use crate::safetensors::{self, Item};
use crate::stored::Widening;

/// An open checkpoint. Opening and listing read only its index, and each tensor's checksum is verified as it is read.
pub struct Reader {
    prefix: PathBuf,
    shards: i32,
    records: BTreeMap<String, Record>,
    widens: bool,
}

#[cfg(not(feature = "tensorflow"))]
fn read_index(_: &Path) -> Result<Index> {
    Err(wengert_ir::error::needs_feature("a TensorFlow checkpoint", "tensorflow"))
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

impl Reader {
    /// Reads and checks the index of the checkpoint with this prefix. The index's own path will do too.
    pub fn open(prefix: impl AsRef<Path>) -> Result<Self> {
        let given = prefix.as_ref();
        let is_index = extension(given) == "index" && given.is_file();
        let prefix = if is_index { given.with_extension("") } else { given.to_owned() };
        let index = with_suffix(&prefix, ".index");
        let Index { shards, records } = read_index(&index).map_err(about("load", &index))?;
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
            layout.read(&mut input, Widening::of_reader(self.widens))
        };
        read().map(seam::from_array).map_err(self.about(name))
    }

    /// Writes its tensors to a `.safetensors` file, with their names and dtypes, holding little in memory.
    ///
    /// It returns each entry that such a file cannot hold, such as a string, with the reason.
    pub fn convert(&self, path: impl AsRef<Path>) -> Result<Vec<(String, Error)>> {
        let (mut items, mut skipped, mut unclaimed) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (name, record) in &self.records {
            let layout = match record.layout() {
                Ok(layout) => layout,
                Err(reason) => {
                    skipped.push((name.clone(), reason));
                    continue;
                }
            };
            // If entries could overlap, a small checkpoint could fill the disk.
            let (_, shard_len) = self.elements(record).map_err(self.about(name))?;
            let room: &mut u64 = unclaimed.entry(record.shard).or_insert(shard_len);
            *room = room
                .checked_sub(record.len)
                .ok_or_else(|| self.about(name)(malformed("its entries overlap")))?;
            items.push(Item { name, layout, checksum: record.checksum });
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
        let &Record { shard, offset, len, checksum, .. } = record;
        if !(0..self.shards).contains(&shard) {
            return Err(malformed(format!("it is said to be in shard {shard} of {}", self.shards)));
        }
        record.layout()?.check()?;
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
        Ok((Checked::new(input, len, Some(checksum)), has))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("prefix", &self.prefix).field("names", &self.records.keys()).finish()
    }
}
