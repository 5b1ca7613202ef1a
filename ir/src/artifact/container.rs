//! The `.wgt` container: a header, the text, and the elements that the text leaves out.
//!
//! Invariant: no length is allocated for until the file is known to hold that many bytes.

use std::io::{self, Read, Write};

use crc32c::{crc32c, crc32c_append};

use super::{VERSION, check_text_len, check_version};
use crate::error::{self, Error, ErrorKind, Result, report};
use crate::text::parse_op::Source;
use crate::{Constant, Type};

/// As in PNG: a transfer that strips high bits or changes line ends changes it.
const MAGIC: [u8; 8] = *b"\x89WGT\r\n\x1a\n";

/// The bytes in the header.
pub(super) const HEADER: usize = 40;

/// The text, and each tensor, is padded to a multiple of this.
const ALIGNMENT: usize = 8;

/// So much is read at a time, and is still in the cache for its checksum.
const CHUNK: usize = 256 << 10;

fn padding(len: usize) -> &'static [u8] {
    &[0; ALIGNMENT][..len.next_multiple_of(ALIGNMENT) - len]
}

pub(super) fn write(mut text: String, data: &[&[u8]], out: &mut dyn Write) -> io::Result<()> {
    text.extend(padding(text.len()).iter().map(|_| '\n'));
    let pieces = || data.iter().flat_map(|&bytes| [bytes, padding(bytes.len())]);
    let header = [
        &MAGIC[..],
        &VERSION.to_le_bytes(),
        &crc32c(text.as_bytes()).to_le_bytes(),
        &(text.len() as u64).to_le_bytes(),
        &pieces().map(|piece| piece.len() as u64).sum::<u64>().to_le_bytes(),
        &pieces().fold(0, crc32c_append).to_le_bytes(),
    ]
    .concat();
    [&header, &crc32c(&header).to_le_bytes()[..], text.as_bytes()]
        .iter()
        .try_for_each(|x| out.write_all(x))?;
    pieces().try_for_each(|piece| out.write_all(piece))
}

/// Whether a file that starts with `bytes` is meant as a `.wgt`. No UTF-8 text starts with its first byte.
pub(super) fn begins(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().zip(&MAGIC[..4]).all(|(a, b)| a == b)
}

fn corrupted(why: &str) -> Error {
    report(ErrorKind::Malformed, format!("the file is corrupted: {why}")).into()
}

fn truncated(len: u64, needed: u128) -> Error {
    report(ErrorKind::Malformed, format!("the file is truncated: it has {len} bytes of {needed}")).into()
}

/// Checks the file of `len` bytes that is `header` and then `input`, and has `parse` read its contents.
pub(super) fn read<T>(
    header: &[u8],
    input: &mut dyn Read,
    len: u64,
    parse: impl FnOnce(&[u8], Source<'_>) -> Result<T>,
) -> Result<T> {
    if header.len() < HEADER {
        return Err(truncated(len, HEADER as u128));
    } else if header[..8] != MAGIC {
        return Err(corrupted("its signature has changed, as it would if it were copied as text"));
    }
    let field =
        |at: usize, width: usize| header[at..at + width].iter().rfold(0, |x, &byte| x << 8 | u64::from(byte));
    if field(36, 4) != crc32c(&header[..36]).into() {
        return Err(corrupted("its header fails its checksum"));
    }
    check_version(field(8, 4) as u32)?;
    let (text_len, data_len) = (field(16, 8), field(24, 8));
    match HEADER as u128 + u128::from(text_len) + u128::from(data_len) {
        needed if needed > len.into() => return Err(truncated(len, needed)),
        needed if needed < len.into() => return Err(corrupted("it goes on past its end")),
        _ => check_text_len(text_len)?,
    }

    let mut text = Vec::new();
    text.try_reserve_exact(text_len as usize).map_err(|fault| error::io(fault.into()))?;
    input.take(text_len).read_to_end(&mut text).map_err(error::io)?;
    if field(12, 4) != crc32c(&text).into() {
        return Err(corrupted("its text fails its checksum"));
    }
    let mut data = Data { input, left: data_len, checksum: 0 };
    let parsed = parse(&text, &mut |ty| data.next(ty));
    // Damage is the likelier cause of any other fault, so it is reported first.
    let unused = data.left;
    while data.left > 0 {
        data.fill(&mut vec![0; data.left.min(CHUNK as u64) as usize])?;
    }
    if field(32, 4) != data.checksum.into() {
        return Err(corrupted("its data fail their checksum"));
    }
    parsed.and_then(|parsed| if unused == 0 { Ok(parsed) } else { Err(corrupted("it has unused data")) })
}

struct Data<'a> {
    input: &'a mut dyn Read,
    left: u64,
    checksum: u32,
}

impl Data<'_> {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        for chunk in bytes.chunks_mut(CHUNK) {
            self.input.read_exact(chunk).map_err(error::io)?;
            (self.left, self.checksum) =
                (self.left - chunk.len() as u64, crc32c_append(self.checksum, chunk));
        }
        Ok(())
    }

    fn next(&mut self, ty: &Type) -> Result<Constant> {
        let len = ty.bytes()?;
        if (len as u64).next_multiple_of(ALIGNMENT as u64) > self.left {
            return Err(corrupted(&format!("its data end within a {ty}")));
        }
        let constant = Constant::filled(ty.clone(), &mut |bytes| self.fill(bytes))?;
        self.fill(&mut [0; ALIGNMENT][..padding(len).len()]).map(|()| constant)
    }
}
