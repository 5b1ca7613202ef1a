//! Opens files to read, and writes them safely.
//!
//! Invariant: a file is replaced whole or not at all, and every error names it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::path::Path;

use wengert_ir::error::{explain, io, report};
use wengert_ir::{Error, ErrorKind, Result};

/// The most that is read from a pipe, whose length is not known beforehand.
const MAX_PIPED: u64 = 1 << 30;

/// The contents of an open file.
pub trait Input: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> Input for T {}

/// A file's contents, and their length.
pub fn open(path: &Path) -> Result<(Box<dyn Input>, u64)> {
    let file = File::open(path).map_err(io)?;
    let about = file.metadata().map_err(io)?;
    if about.is_file() {
        return Ok((Box::new(BufReader::new(file)), about.len()));
    }
    let mut bytes = Vec::new();
    match file.take(MAX_PIPED + 1).read_to_end(&mut bytes).map_err(io)? as u64 {
        len @ ..=MAX_PIPED => Ok((Box::new(Cursor::new(bytes)), len)),
        _ => Err(report(ErrorKind::Unsupported, "it is no regular file, and gives more than 1 GiB").into()),
    }
}

/// The ending of a file's name, in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Puts the action and the file in front of an error.
pub fn about<'a>(action: &'a str, path: &'a Path) -> impl Fn(Error) -> Error + 'a {
    move |error| explain(error, &format!("cannot {action} {}", path.display()))
}

pub(crate) fn malformed(message: impl Into<String>) -> Error {
    report(ErrorKind::Malformed, message).into()
}

/// The error for a name that is not among `names`.
pub(crate) fn missing<T>(names: &BTreeMap<String, T>) -> Error {
    let help = format!(
        "it has {} tensors, starting with {:?}",
        names.len(),
        names.keys().take(8).collect::<Vec<_>>()
    );
    report(ErrorKind::NotFound, "no tensor of that name is found").help(help).into()
}

/// Makes what `write` writes the contents of `path`. A crash or an error leaves the old file whole.
pub fn replace(path: &Path, write: &mut dyn FnMut(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut fill = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush().map_err(io))
    };
    let mut replace = || {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            // A device or a pipe is written to. Renaming would put a file in its place.
            return fill(&File::create(path).map_err(io)?);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(io)?;
        let folder = path.parent().unwrap_or(&path);
        // Made as any other file is, so that it has the usual permissions.
        let draft =
            tempfile::Builder::new().prefix(".wengert-").make_in(folder, |path| File::create_new(path));
        let draft = draft.map_err(io)?;
        old.map_or(Ok(()), |old| draft.as_file().set_permissions(old.permissions())).map_err(io)?;
        fill(draft.as_file())?;
        draft.as_file().sync_all().map_err(io)?;
        draft.persist(&path).map_err(|failure| io(failure.error))?;
        // This hastens the new name to the disk. Where a folder cannot be synced, either file is whole.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    };
    replace().map_err(about("save", path))
}
