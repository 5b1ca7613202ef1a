//! The element types, as users name them. The IR has its own list, which matches may exhaust.

use std::fmt;

use wengert_ir as ir;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `bool`.
    Bool,
}

/// The IR's name for `dtype`.
pub fn to_ir(dtype: DType) -> ir::DType {
    match dtype {
        DType::F32 => ir::DType::F32,
        DType::F64 => ir::DType::F64,
        DType::I32 => ir::DType::I32,
        DType::I64 => ir::DType::I64,
        DType::Bool => ir::DType::Bool,
    }
}

/// The users' name for `dtype`.
pub fn from_ir(dtype: ir::DType) -> DType {
    match dtype {
        ir::DType::F32 => DType::F32,
        ir::DType::F64 => DType::F64,
        ir::DType::I32 => DType::I32,
        ir::DType::I64 => DType::I64,
        ir::DType::Bool => DType::Bool,
    }
}

impl DType {
    /// Whether it is a floating-point type, and so has derivatives.
    pub fn is_float(self) -> bool {
        to_ir(self).is_float()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        to_ir(*self).fmt(f)
    }
}

/// A type that a tensor can hold: `f32`, `f64`, `i32`, `i64` or `bool`.
pub trait Element: wengert_runtime::Element + Literal {}

impl<T: wengert_runtime::Element + Literal> Element for T {}

/// An element, as the IR holds it.
pub trait Literal {
    /// The element.
    #[doc(hidden)]
    fn scalar(self) -> ir::Scalar;
}

macro_rules! literals {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Literal for $rust {
            fn scalar(self) -> ir::Scalar {
                ir::Scalar::$dtype(self)
            }
        }
    )*};
}

literals!(f32 => F32, f64 => F64, i32 => I32, i64 => I64, bool => Bool);
