//! The Rust types that stand for the dtypes.

use wengert_ir::{Complex, DType, bf16, f16};

/// A type that a tensor can hold.
pub trait Element: Copy + PartialEq + std::fmt::Debug + Send + Sync + 'static + sealed::Sealed {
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
elements!(Complex<f32> => C64, Complex<f64> => C128, f16 => F16, bf16 => BF16, u8 => U8);

/// Evaluates `$body` with `$element` as the [`Element`] of a dtype.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        $crate::with_type!($dtype, DType {
            F32 => f32, F64 => f64, I32 => i32, I64 => i64, Bool => bool, U8 => u8,
            C64 => $crate::__ir::Complex<f32>, C128 => $crate::__ir::Complex<f64>,
            F16 => $crate::__ir::f16, BF16 => $crate::__ir::bf16
        }, $element => $body)
    };
}

/// Evaluates `$body` with `$element` as the [`Element`] of a [`Float`](wengert_ir::Float).
#[macro_export]
macro_rules! with_float {
    ($float:expr, $element:ident => $body:expr) => {
        $crate::with_type!($float, Float { F32 => f32, F64 => f64 }, $element => $body)
    };
}

/// Evaluates `$body` with `$word` as unsigned integers of a dtype's size and alignment, for code that only moves data.
#[macro_export]
macro_rules! with_word {
    ($dtype:expr, $word:ident => $body:expr) => {
        $crate::with_type!($dtype, DType {
            F64 | I64 => u64, F32 | I32 => u32, F16 | BF16 => u16, Bool | U8 => u8, C64 => [u32; 2], C128 => [u64; 2]
        }, $word => $body)
    };
}

/// An exhaustive match on an enum of the IR, whose arms differ only in a type.
#[doc(hidden)]
#[macro_export]
macro_rules! with_type {
    ($value:expr, $enum:ident { $($($variant:ident)|+ => $type:ty),* }, $alias:ident => $body:expr) => {
        match $value {
            $($($crate::__ir::$enum::$variant)|+ => {
                type $alias = $type;
                $body
            })*
        }
    };
}
