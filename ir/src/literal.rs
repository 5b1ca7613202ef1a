//! Data that is part of a function. It compares by its bits: NaN equals itself, and −0 is not 0.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::error::{ErrorKind, Result, report};
use crate::{DType, Type};

/// One element of any dtype.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Scalar {
    F32(f32),
    F64(f64),
    I32(i32),
    I64(i64),
    Bool(bool),
}

macro_rules! convert {
    ($scalar:expr, $target:ty) => {
        match $scalar {
            Scalar::F32(x) => x as $target,
            Scalar::F64(x) => x as $target,
            Scalar::I32(x) => x as $target,
            Scalar::I64(x) => x as $target,
            Scalar::Bool(x) => u8::from(x) as $target,
        }
    };
}

impl Scalar {
    /// Zero, or `false`.
    pub fn zero(dtype: DType) -> Self {
        Self::from_bits(dtype, 0)
    }

    /// The element's type.
    #[inline]
    pub fn dtype(self) -> DType {
        match self {
            Self::F32(_) => DType::F32,
            Self::F64(_) => DType::F64,
            Self::I32(_) => DType::I32,
            Self::I64(_) => DType::I64,
            Self::Bool(_) => DType::Bool,
        }
    }

    /// Converts as [`Op::Cast`](crate::Op::Cast) does.
    #[inline]
    pub fn cast(self, dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32(convert!(self, f32)),
            DType::F64 => Self::F64(convert!(self, f64)),
            DType::I32 => Self::I32(convert!(self, i32)),
            DType::I64 => Self::I64(convert!(self, i64)),
            DType::Bool => Self::Bool(self.to_f64() != 0.0),
        }
    }

    /// The nearest `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        convert!(self, f64)
    }

    /// The element's bits, extended with zeros.
    #[inline]
    pub fn to_bits(self) -> u64 {
        match self {
            Self::F32(x) => x.to_bits().into(),
            Self::F64(x) => x.to_bits(),
            Self::I32(x) => x.cast_unsigned().into(),
            Self::I64(x) => x.cast_unsigned(),
            Self::Bool(x) => x.into(),
        }
    }

    /// The element that little-endian `bytes` begin with.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        let mut bits = [0; 8];
        bits[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
        Self::from_bits(dtype, u64::from_le_bytes(bits))
    }

    /// The inverse of [`Scalar::to_bits`].
    #[inline]
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        match dtype {
            DType::F32 => Self::F32(f32::from_bits(bits as u32)),
            DType::F64 => Self::F64(f64::from_bits(bits)),
            DType::I32 => Self::I32(bits as i32),
            DType::I64 => Self::I64(bits as i64),
            DType::Bool => Self::Bool(bits != 0),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype(), self.to_bits()) == (other.dtype(), other.to_bits())
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_bits().hash(state);
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::F32(x) => write!(f, "{x:?}"),
            Self::F64(x) => write!(f, "{x:?}"),
            Self::I32(x) => write!(f, "{x}"),
            Self::I64(x) => write!(f, "{x}"),
            Self::Bool(x) => write!(f, "{x}"),
        }
    }
}

/// A tensor of known elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Constant(Arc<Elements>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Elements {
    ty: Type,
    len: usize,
    /// Words rather than bytes, so that every dtype is aligned.
    words: Box<[u64]>,
}

impl Constant {
    /// Copies row-major, little-endian `bytes`, which must fill `ty` exactly.
    pub fn new(ty: Type, bytes: &[u8]) -> Result<Self> {
        if ty.bytes()? != bytes.len() {
            let count = bytes.len() / ty.dtype.size();
            return Err(report(ErrorKind::Malformed, format!("{count} elements do not fill a {ty}")).into());
        }
        Self::filled(ty, &mut |own| {
            own.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// The constant whose row-major, little-endian bytes `fill` writes.
    pub fn filled(ty: Type, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<Self> {
        let (len, mut words) = (ty.bytes()?, Vec::new());
        if words.try_reserve_exact(len.div_ceil(8)).is_err() {
            return Err(
                report(ErrorKind::OutOfMemory, format!("there is not enough memory for a {ty}")).into()
            );
        }
        words.resize(len.div_ceil(8), 0);
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..len];
        fill(bytes)?;
        if ty.dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(report(ErrorKind::Malformed, format!("the bytes of a {ty} must be 0 or 1")).into());
        }
        Ok(Self(Arc::new(Elements { ty, len, words: words.into() })))
    }

    /// Its type, whose sizes are all numbers.
    pub fn ty(&self) -> &Type {
        &self.0.ty
    }

    /// Its elements in row-major order, aligned for its dtype.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.0.words)[..self.0.len]
    }

    /// The element at a row-major position.
    pub fn element(&self, position: usize) -> Scalar {
        let dtype = self.ty().dtype;
        Scalar::from_bytes(dtype, &self.bytes()[position * dtype.size()..])
    }
}
