//! The traits of `num-traits`. Each method is `Real`'s own, so no default branches where it need not.

use std::num::FpCategory;

use num_traits::{
    Bounded, ConstOne, ConstZero, Float, FloatConst, FromPrimitive, Inv, MulAdd, Num, NumCast, One, Pow,
    Signed, ToPrimitive, Zero,
};

use crate::Real;

/// Trait methods that call the inherent method of the same name.
macro_rules! inherent {
    ($($($method:ident)+ : $arguments:tt -> $result:ty;)*) => {
        $($(inherent!(@one $method $arguments $result);)+)*
    };
    (@one $method:ident ($($argument:ident: $ty:ty),*) $result:ty) => {
        #[inline]
        #[track_caller]
        fn $method(self, $($argument: $ty),*) -> $result {
            Real::$method(self, $($argument),*)
        }
    };
}
#[cfg(any(feature = "simba-0_9", feature = "simba-0_10"))]
pub(crate) use inherent;

/// Trait methods that give what `f64`'s do.
macro_rules! constants {
    ($source:path: $($method:ident)*) => {$(
        #[inline]
        fn $method() -> Self {
            Self::new(<f64 as $source>::$method())
        }
    )*};
}
#[cfg(any(feature = "simba-0_9", feature = "simba-0_10"))]
pub(crate) use constants;

impl Float for Real {
    constants!(Float: nan infinity neg_infinity neg_zero min_value max_value min_positive_value epsilon);

    inherent! {
        is_nan is_infinite is_finite is_normal is_sign_positive is_sign_negative: () -> bool;
        floor ceil round trunc fract abs signum recip sqrt cbrt to_degrees to_radians: () -> Self;
        exp exp2 exp_m1 ln ln_1p log2 log10: () -> Self;
        sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh: () -> Self;
        sin_cos: () -> (Self, Self);
        powi: (n: i32) -> Self;
        powf log max min hypot atan2 copysign: (other: Self) -> Self;
        mul_add clamp: (a: Self, b: Self) -> Self;
    }

    #[track_caller]
    fn classify(self) -> FpCategory {
        match () {
            () if self.is_normal() => FpCategory::Normal,
            () if self == 0.0 => FpCategory::Zero,
            () if self.is_nan() => FpCategory::Nan,
            () if self.is_infinite() => FpCategory::Infinite,
            () => FpCategory::Subnormal,
        }
    }

    #[inline]
    #[track_caller]
    fn abs_sub(self, other: Self) -> Self {
        self.less_equal(other).select(0.0, self - other)
    }

    #[track_caller]
    fn integer_decode(self) -> (u64, i16, i8) {
        self.value().integer_decode()
    }
}

impl FloatConst for Real {
    constants!(FloatConst: E PI TAU SQRT_2 LN_2 LN_10 LOG2_E LOG10_E LOG2_10 LOG10_2);
    constants!(FloatConst: FRAC_1_PI FRAC_2_PI FRAC_1_SQRT_2 FRAC_2_SQRT_PI);
    constants!(FloatConst: FRAC_PI_2 FRAC_PI_3 FRAC_PI_4 FRAC_PI_6 FRAC_PI_8);
}

impl Bounded for Real {
    constants!(Bounded: min_value max_value);
}

impl Zero for Real {
    constants!(Zero: zero);

    #[inline]
    #[track_caller]
    fn is_zero(&self) -> bool {
        *self == 0.0
    }
}

impl One for Real {
    constants!(One: one);

    #[inline]
    #[track_caller]
    fn is_one(&self) -> bool {
        *self == 1.0
    }
}

impl ConstZero for Real {
    const ZERO: Self = Self::new(0.0);
}

impl ConstOne for Real {
    const ONE: Self = Self::new(1.0);
}

impl Num for Real {
    type FromStrRadixErr = <f64 as Num>::FromStrRadixErr;

    fn from_str_radix(text: &str, radix: u32) -> Result<Self, Self::FromStrRadixErr> {
        f64::from_str_radix(text, radix).map(Self::new)
    }
}

impl Signed for Real {
    #[inline]
    #[track_caller]
    fn abs(&self) -> Self {
        Real::abs(*self)
    }

    #[inline]
    #[track_caller]
    fn abs_sub(&self, other: &Self) -> Self {
        Float::abs_sub(*self, *other)
    }

    #[inline]
    #[track_caller]
    fn signum(&self) -> Self {
        Real::signum(*self)
    }

    #[inline]
    #[track_caller]
    fn is_positive(&self) -> bool {
        Real::is_sign_positive(*self)
    }

    #[inline]
    #[track_caller]
    fn is_negative(&self) -> bool {
        Real::is_sign_negative(*self)
    }
}

impl Inv for Real {
    type Output = Self;

    #[inline]
    #[track_caller]
    fn inv(self) -> Self {
        self.recip()
    }
}

impl MulAdd for Real {
    type Output = Self;

    inherent!(mul_add: (a: Self, b: Self) -> Self;);
}

macro_rules! powers {
    ($($exponent:ty => $method:ident),*) => {$(
        impl Pow<$exponent> for Real {
            type Output = Self;

            #[inline]
            #[track_caller]
            fn pow(self, exponent: $exponent) -> Self {
                self.$method(exponent)
            }
        }
    )*};
}

powers!(i32 => powi, f64 => powf, Real => powf);

/// An integer has no derivative to lose, so taking one only leaves a guard.
macro_rules! integers {
    ($($method:ident $integer:ty),*) => {$(
        #[inline]
        #[track_caller]
        fn $method(&self) -> Option<$integer> {
            self.trunc().value().$method()
        }
    )*};
}

impl ToPrimitive for Real {
    integers!(to_i32 i32, to_i64 i64, to_i128 i128, to_isize isize);
    integers!(to_u32 u32, to_u64 u64, to_u128 u128, to_usize usize);

    #[inline]
    #[track_caller]
    fn to_f32(&self) -> Option<f32> {
        self.value().to_f32()
    }

    #[inline]
    #[track_caller]
    fn to_f64(&self) -> Option<f64> {
        Some(self.value())
    }
}

impl FromPrimitive for Real {
    #[inline]
    fn from_i64(n: i64) -> Option<Self> {
        NumCast::from(n)
    }

    #[inline]
    fn from_u64(n: u64) -> Option<Self> {
        NumCast::from(n)
    }

    #[inline]
    fn from_f64(n: f64) -> Option<Self> {
        Some(Self::new(n))
    }
}

impl NumCast for Real {
    #[inline]
    #[track_caller]
    fn from<T: ToPrimitive>(n: T) -> Option<Self> {
        n.to_f64().map(Self::new)
    }
}
