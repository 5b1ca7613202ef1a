//! NumPy's `.npy` files, which hold one tensor.
//!
//! ```
//! use wengert::{npy, prelude::*};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("x.npy");
//! npy::save(&path, &tensor([[1.0, 2.0], [3.0, 4.0]]))?;
//! assert_eq!(npy::load(&path)?.shape()?, [2, 2]);
//! # Ok::<(), wengert::Error>(())
//! ```

use std::io::Read;
use std::path::Path;

use wengert_ir::error::{io, report};
use wengert_ir::{ErrorKind, Op, Result};
use wengert_kernels::eval_borrowed;
use wengert_tape::{Tensor, seam};

use crate::file::{about, malformed, open, replace};
use crate::stored::{Layout, Stored, Widening, data, elements};

const MAGIC: &[u8] = b"\x93NUMPY";

/// Far more than the header of any plain array, however it is padded.
const MAX_HEADER: u64 = 1 << 20;

/// Writes `tensor`. A failure or a crash leaves an older file whole.
pub fn save(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    replace(path.as_ref(), &mut |out| {
        let array = data(tensor)?;
        let (ty, bytes) = elements(&array);
        let (order, code) = (if ty.dtype.size() == 1 { '|' } else { '<' }, Stored::of(ty.dtype).code);
        let lengths = ty.shape.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let comma = if ty.rank() == 1 { "," } else { "" };
        let header =
            format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({lengths}{comma}), }}");
        let len = (header.len() + 11).next_multiple_of(64) - 10;
        let header = format!("{header:0$}\n", len - 1);
        let pieces = [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), header.as_bytes(), bytes];
        pieces.iter().try_for_each(|piece| out.write_all(piece)).map_err(io)
    })
}

/// Reads a file of version 1, 2 or 3, in either byte order, and in C or Fortran order.
pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
    read(path.as_ref(), Widening::Off("`npy::load_widened`, or the command's `--widen`"))
        .map_err(about("load", path.as_ref()))
}

/// As [`load`], but `f16` and `bf16` become `f32`, 8- and 16-bit integers become `i32`, and `u32` becomes `i64`.
pub fn load_widened(path: impl AsRef<Path>) -> Result<Tensor> {
    read(path.as_ref(), Widening::On).map_err(about("load", path.as_ref()))
}

fn read(path: &Path, widening: Widening) -> Result<Tensor> {
    let (mut input, mut left) = open(path)?;
    let mut take = |len: u64| {
        let mut bytes = Vec::new();
        left = left.checked_sub(len).ok_or_else(|| malformed("the file is truncated within its header"))?;
        (&mut input).take(len).read_to_end(&mut bytes).map(|_| bytes).map_err(io)
    };
    let width = match take(8)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        Some([version, _]) => {
            let message = format!("the file is of version {version}, but only 1, 2 and 3 are known");
            return Err(report(ErrorKind::Unsupported, message).into());
        }
        _ => return Err(malformed("it does not begin as a .npy file does")),
    };
    let header = match take(width)?.iter().rfold(0, |len, &byte| len << 8 | u64::from(byte)) {
        len @ ..=MAX_HEADER => String::from_utf8_lossy(&take(len)?).into_owned(),
        _ => return Err(malformed("its header is longer than 1 MiB")),
    };
    let Some((descr, is_fortran, mut shape)) = fields(&header) else {
        return Err(malformed(format!(
            "its header is not that of a plain array: {:?}",
            format!("{:.200}", header.trim())
        )));
    };
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let Some(stored) = Stored::all().find(|stored| stored.code == code) else {
        let fault = report(ErrorKind::DType, format!("its elements are {descr:?}, which no tensor holds"));
        return Err(fault.help("convert the array with `astype` before saving it").into());
    };
    if is_fortran {
        shape.reverse();
    }
    let layout = Layout { stored, shape: &shape, is_big_endian: descr.starts_with('>'), len: left };
    let mut array = layout.read(&mut input, widening)?;
    if is_fortran {
        array = eval_borrowed(&Op::Transpose((0..shape.len()).rev().collect()), &[&array])?.contiguous()?;
    }
    Ok(seam::from_array(array))
}

/// The `descr`, `fortran_order` and `shape` of a header, which is a Python dictionary.
fn fields(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    const QUOTES: [char; 2] = ['\'', '"'];
    let value = |key: &str| {
        Some(header.split_once(key)?.1.strip_prefix(QUOTES)?.trim_start().strip_prefix(':')?.trim_start())
    };
    let descr = value("descr")?.strip_prefix(QUOTES)?.split_once(QUOTES)?.0;
    let is_fortran = ["False", "True"]
        .iter()
        .position(|word| value("fortran_order").is_some_and(|x| x.starts_with(word)))?;
    let lengths = value("shape")?.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
    // Python 2 wrote long integers with a suffix.
    let shape = lengths.map(|len| len.trim().trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    Some((descr, is_fortran == 1, shape))
}
