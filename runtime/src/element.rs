//! The Rust types that stand for the dtypes.

use wengert_ir::DType;

/// A type that a tensor can hold: `f32`, `f64`, `i32`, `i64` or `bool`.
pub trait Element: Copy + PartialOrd + std::fmt::Debug + Send + Sync + 'static + sealed::Sealed {
    /// Its dtype.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f32 => F32, f64 => F64, i32 => I32, i64 => I64, bool => Bool);

/// Evaluates `$body` with `$word` as the unsigned integer of `$size` bytes, for code that only moves data.
#[macro_export]
macro_rules! with_word {
    ($size:expr, $word:ident => $body:expr) => {
        match $size {
            8 => {
                type $word = u64;
                $body
            }
            4 => {
                type $word = u32;
                $body
            }
            1 => {
                type $word = u8;
                $body
            }
            size => unreachable!("no word has {size} bytes"),
        }
    };
}
