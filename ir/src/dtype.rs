//! The types of elements.
//!
//! Invariant: no match on a dtype has a default arm, so the compiler points at every place that a new one concerns.

use std::fmt;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $size:literal,)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every dtype, each at the position `dtype as usize`.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// Its name in the text form.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The bytes in one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }
        }
    };
}

dtypes! {
    F32 "f32" 4,
    F64 "f64" 8,
    I32 "i32" 4,
    I64 "i64" 8,
    /// It is stored as a byte that is 0 or 1.
    Bool "bool" 1,
    /// A real and an imaginary `f32`.
    C64 "c64" 8,
    /// A real and an imaginary `f64`.
    C128 "c128" 16,
    F16 "f16" 2,
    BF16 "bf16" 2,
    U8 "u8" 1,
}

/// The families of dtypes, which the predicates tell apart.
enum Class {
    Wide(Float),
    Half,
    Complex(Float),
    Index,
    Byte,
    Bool,
}

impl DType {
    #[inline(always)]
    const fn class(self) -> Class {
        match self {
            Self::F32 => Class::Wide(Float::F32),
            Self::F64 => Class::Wide(Float::F64),
            Self::F16 | Self::BF16 => Class::Half,
            Self::C64 => Class::Complex(Float::F32),
            Self::C128 => Class::Complex(Float::F64),
            Self::I32 | Self::I64 => Class::Index,
            Self::U8 => Class::Byte,
            Self::Bool => Class::Bool,
        }
    }

    /// Which of `f32` and `f64` it is, if either.
    #[inline]
    pub const fn float(self) -> Option<Float> {
        if let Class::Wide(float) = self.class() { Some(float) } else { None }
    }

    /// Whether it is a real floating-point type, of any width.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self.class(), Class::Wide(_) | Class::Half)
    }

    /// Whether it is `f16` or `bf16`.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self.class(), Class::Half)
    }

    /// Whether it is `c64` or `c128`.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self.class(), Class::Complex(_))
    }

    /// Whether it is a float or complex, and so has derivatives.
    #[inline]
    pub const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// Whether it is `f32` or `f64`.
    #[inline]
    pub const fn is_wide_float(self) -> bool {
        self.float().is_some()
    }

    /// Whether it is `f32`, `f64` or complex.
    #[inline]
    pub const fn is_wide_inexact(self) -> bool {
        self.is_wide_float() || self.is_complex()
    }

    /// Whether this is an integer type.
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self.class(), Class::Index | Class::Byte)
    }

    /// Whether it is `i32` or `i64`, which can hold positions.
    #[inline]
    pub const fn is_index(self) -> bool {
        matches!(self.class(), Class::Index)
    }

    /// Whether it has arithmetic and an order.
    #[inline]
    pub const fn is_number(self) -> bool {
        self.is_float() || self.is_integer()
    }

    /// Whether it has arithmetic: it is a number, or complex.
    #[inline]
    pub const fn is_arithmetic(self) -> bool {
        self.is_number() || self.is_complex()
    }

    /// Whether it is only stored, and is [widened](Self::widened) for any computation.
    #[inline]
    pub const fn is_narrow(self) -> bool {
        matches!(self.class(), Class::Half | Class::Byte)
    }

    /// What it is computed in: `f32` for a half, `i32` for `u8`, and otherwise itself.
    #[inline]
    pub const fn widened(self) -> Self {
        match self.class() {
            Class::Half => Self::F32,
            Class::Byte => Self::I32,
            Class::Wide(_) | Class::Complex(_) | Class::Index | Class::Bool => self,
        }
    }

    /// The dtype of each part if it is complex, and otherwise itself.
    #[inline]
    pub const fn real(self) -> Self {
        if let Class::Complex(float) = self.class() { float.dtype() } else { self }
    }

    /// `c128` for itself and for `f64`, and otherwise `c64`.
    #[inline]
    pub const fn complex(self) -> Self {
        if matches!(self.real(), Self::F64) { Self::C128 } else { Self::C64 }
    }

    /// The widest dtype of its kind, which holds all its values: `f64`, `c128` or `i64`.
    #[inline]
    pub const fn widest(self) -> Self {
        match self.class() {
            Class::Wide(_) | Class::Half => Self::F64,
            Class::Complex(_) => Self::C128,
            Class::Index | Class::Byte | Class::Bool => Self::I64,
        }
    }

    /// If it is inexact: the binary digits of a significand, and the exponent of the least normal number.
    pub const fn precision(self) -> Option<(u32, i32)> {
        match self {
            Self::F32 | Self::C64 => Some((24, -126)),
            Self::F64 | Self::C128 => Some((53, -1022)),
            Self::F16 => Some((11, -14)),
            Self::BF16 => Some((8, -126)),
            Self::I32 | Self::I64 | Self::U8 | Self::Bool => None,
        }
    }

    /// Whether it is an integer type or `bool`, which have bitwise ops.
    #[inline]
    pub const fn is_discrete(self) -> bool {
        self.is_integer() || matches!(self, Self::Bool)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A dtype that floats are computed in. Code that takes only floats matches on this, and needs no arm for the other dtypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Float {
    /// `f32`.
    F32,
    /// `f64`.
    F64,
}

impl Float {
    /// It as a dtype.
    #[inline]
    pub const fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        }
    }

    /// The signed integers of its width.
    pub const fn integers(self) -> DType {
        match self {
            Self::F32 => DType::I32,
            Self::F64 => DType::I64,
        }
    }

    /// The binary digits of its significand, counting the one that is not stored.
    pub const fn digits(self) -> u32 {
        match self {
            Self::F32 => f32::MANTISSA_DIGITS,
            Self::F64 => f64::MANTISSA_DIGITS,
        }
    }

    /// What is added to an exponent before it is stored.
    pub const fn exponent_bias(self) -> u32 {
        let exponent_bits = 8 * self.dtype().size() as u32 - self.digits();
        (1 << (exponent_bits - 1)) - 1
    }
}
