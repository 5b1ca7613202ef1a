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
}

impl DType {
    /// Which floating-point type it is, if any.
    #[inline]
    pub const fn float(self) -> Option<Float> {
        match self {
            Self::F32 => Some(Float::F32),
            Self::F64 => Some(Float::F64),
            Self::I32 | Self::I64 | Self::Bool => None,
        }
    }

    /// Whether this is a floating-point type, and so differentiable.
    #[inline]
    pub const fn is_float(self) -> bool {
        self.float().is_some()
    }

    /// Whether this is an integer type.
    #[inline]
    pub const fn is_integer(self) -> bool {
        match self {
            Self::I32 | Self::I64 => true,
            Self::F32 | Self::F64 | Self::Bool => false,
        }
    }

    /// Whether it has arithmetic and an order.
    #[inline]
    pub const fn is_number(self) -> bool {
        self.is_float() || self.is_integer()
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

/// A floating-point dtype. Code that takes only floats matches on this, and needs no arm for the other dtypes.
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
