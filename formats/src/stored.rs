//! The element types that other programs store, and how each becomes a dtype without loss.

use std::io::Read;

use wengert_ir::error::report;
use wengert_ir::{Constant, DType, ErrorKind, Result, Type, artifact};
use wengert_runtime::Array;
use wengert_tape::{Tensor, seam};

use crate::checked::Checked;
use crate::file::malformed;

/// How to ask a reader for widening.
pub(crate) const WIDENING: &str = "`Reader::widening`, or the command's `--widen`";

pub(crate) struct Stored {
    /// Its name in a `.safetensors` file.
    pub name: &'static str,
    /// Its kind and width in a `.npy` file, if NumPy has it.
    pub code: Option<&'static str>,
    pub bytes: usize,
    dtype: DType,
    /// From its bits to those of `dtype`, unless they are the same.
    widen: Option<fn(u32) -> u64>,
}

const fn exact(name: &'static str, code: &'static str, dtype: DType) -> Stored {
    Stored { name, code: Some(code), bytes: dtype.size(), dtype, widen: None }
}

const fn narrow(
    name: &'static str,
    code: &'static str,
    bytes: usize,
    dtype: DType,
    widen: fn(u32) -> u64,
) -> Stored {
    Stored { name, code: Some(code), bytes, dtype, widen: Some(widen) }
}

/// The types that no tensor holds, and that a dtype can hold without loss.
static NARROW: [Stored; 7] = [
    narrow("F16", "f2", 2, DType::F32, |bits| from_half(bits).to_bits().into()),
    Stored {
        name: "BF16",
        code: None,
        bytes: 2,
        dtype: DType::F32,
        widen: Some(|bits| u64::from(bits) << 16),
    },
    narrow("I8", "i1", 1, DType::I32, |bits| bits as i8 as u64),
    narrow("I16", "i2", 2, DType::I32, |bits| bits as i16 as u64),
    narrow("U8", "u1", 1, DType::I32, |bits| bits.into()),
    narrow("U16", "u2", 2, DType::I32, |bits| bits.into()),
    narrow("U32", "u4", 4, DType::I64, |bits| bits.into()),
];

fn from_half(bits: u32) -> f32 {
    let magnitude = match bits & 0x7fff {
        special @ 0x7c00.. => f32::from_bits(special << 13 | 0x7f80_0000),
        subnormal @ ..0x400 => subnormal as f32 / (1 << 24) as f32,
        normal => f32::from_bits((normal << 13) + ((127 - 15) << 23)),
    };
    if bits & 0x8000 == 0 { magnitude } else { -magnitude }
}

/// How the elements of one tensor lie in a file.
pub(crate) struct Layout<'a> {
    pub stored: &'static Stored,
    pub shape: &'a [usize],
    pub is_big_endian: bool,
    /// The bytes that the file has for them.
    pub len: u64,
}

impl Stored {
    pub fn named(name: &str) -> Result<&'static Self> {
        let unknown =
            || report(ErrorKind::DType, format!("its elements are {name:?}, which no tensor holds")).into();
        Self::all().find(|stored| stored.name == name).ok_or_else(unknown)
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        NARROW.iter().chain(DType::ALL.into_iter().map(Self::of))
    }

    pub fn of(dtype: DType) -> &'static Self {
        match dtype {
            DType::F32 => const { &exact("F32", "f4", DType::F32) },
            DType::F64 => const { &exact("F64", "f8", DType::F64) },
            DType::I32 => const { &exact("I32", "i4", DType::I32) },
            DType::I64 => const { &exact("I64", "i8", DType::I64) },
            DType::C64 => const { &exact("C64", "c8", DType::C64) },
            DType::C128 => const { &exact("C128", "c16", DType::C128) },
            DType::F16 => const { &exact("F16", "f2", DType::F16) },
            DType::BF16 => const { &Stored { code: None, ..exact("BF16", "", DType::BF16) } },
            DType::U8 => const { &exact("U8", "u1", DType::U8) },
            DType::Bool => const { &exact("BOOL", "b1", DType::Bool) },
        }
    }
}

impl Layout<'_> {
    /// The tensor's type, if the file has exactly its elements.
    pub fn ty(&self) -> Result<Type> {
        let ty = Type::new(self.stored.dtype, self.shape.iter().copied());
        let (needed, len) = ((ty.bytes()? / ty.dtype.size() * self.stored.bytes) as u64, self.len);
        let fault = if len < needed { "truncated" } else { "corrupted" };
        match len == needed {
            true => Ok(ty),
            false => {
                Err(malformed(format!("the file is {fault}: a {ty} takes {needed} bytes, but has {len}")))
            }
        }
    }

    /// Reads the tensor. `how` tells the user how to ask for widening, if they have not.
    pub fn read(&self, input: &mut dyn Read, how: Option<&str>) -> Result<Array> {
        let (ty, &Stored { name, bytes: width, dtype, widen, .. }) = (self.ty()?, self.stored);
        if let Some(how) = how.filter(|_| widen.is_some()) {
            let message = format!("its elements are {}, which no tensor holds", name.to_lowercase());
            return Err(report(ErrorKind::DType, message)
                .help(format!("widen them to {dtype} with {how}"))
                .into());
        }
        let len = self.len as usize;
        Array::from_constant(&Constant::filled(ty, &mut |bytes| {
            input.read_exact(&mut bytes[..len]).map_err(Checked::error)?;
            if self.is_big_endian {
                bytes[..len].chunks_exact_mut(width).for_each(<[u8]>::reverse);
            }
            // From the last element, so that none is overwritten before it is read.
            for (widen, k) in
                widen.into_iter().flat_map(|widen| (0..len / width).rev().map(move |k| (widen, k)))
            {
                let bits =
                    bytes[k * width..][..width].iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte));
                bytes[k * dtype.size()..][..dtype.size()]
                    .copy_from_slice(&widen(bits).to_le_bytes()[..dtype.size()]);
            }
            Ok(())
        })?)
    }
}

/// A tensor's elements, in row-major order.
pub fn data(tensor: &Tensor) -> Result<Array> {
    seam::read_array(tensor)?.contiguous()
}

/// The type and the bytes of what [`data`] gave.
pub fn elements(array: &Array) -> artifact::Elements<'_> {
    (array.ty(), array.bytes().expect("the array is contiguous"))
}
