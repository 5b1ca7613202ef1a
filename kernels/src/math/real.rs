//! Operators over [`Lanes`], so that the maths functions read as mathematics.
//!
//! Everything is always inlined, since a kernel's instruction set does not reach into a call. For the
//! same reason the maths functions use no closures.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use super::{Lanes, Routine};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident $raw:ident;)*) => {$(
        $(#[$doc])*
        pub(super) struct $name<'l, L: Lanes>(pub &'l L, pub L::$raw);

        impl<L: Lanes> Copy for $name<'_, L> {}
        impl<L: Lanes> Clone for $name<'_, L> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )*};
}

handles! {
    /// Floats, with the arithmetic that they belong to.
    Real Float;
    /// Their bits.
    Bits Bits;
    /// A truth value for each.
    Mask Mask;
}

/// A constant for `f32`, and its counterpart for `f64`.
#[derive(Clone, Copy)]
pub(super) struct ByWidth(pub f64, pub f64);

impl ByWidth {
    /// The least positive normal number.
    pub const TINY: Self = Self(f32::MIN_POSITIVE as f64, f64::MIN_POSITIVE);
    /// The greatest finite number.
    pub const HUGE: Self = Self(f32::MAX as f64, f64::MAX);
    /// The least number whose neighbours are 1 apart.
    pub const WHOLE: Self = Self(two_to(23), two_to(52));

    /// The constant, times `factor`.
    #[inline(always)]
    pub const fn times(self, factor: f64) -> Self {
        Self(self.0 * factor, self.1 * factor)
    }
}

/// 2 to a power that leaves it normal.
#[inline(always)]
pub(super) const fn two_to(power: i64) -> f64 {
    f64::from_bits(((1023 + power) as u64) << 52)
}

/// Floats, or a constant that stands for them.
pub(super) trait Operand<L: Lanes>: Copy {
    fn lanes(self, l: &L) -> L::Float;
}

impl<L: Lanes> Operand<L> for Real<'_, L> {
    #[inline(always)]
    fn lanes(self, _: &L) -> L::Float {
        self.1
    }
}

impl<L: Lanes> Operand<L> for f64 {
    #[inline(always)]
    fn lanes(self, l: &L) -> L::Float {
        l.float(self)
    }
}

impl<L: Lanes> Operand<L> for ByWidth {
    #[inline(always)]
    fn lanes(self, l: &L) -> L::Float {
        l.float(if l.is_double() { self.1 } else { self.0 })
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl<L: Lanes, R: Operand<L>> $operator<R> for Real<'_, L> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: R) -> Self {
                Self(self.0, self.0.$method(self.1, other.lanes(self.0)))
            }
        }

        impl<'l, L: Lanes> $operator<Real<'l, L>> for f64 {
            type Output = Real<'l, L>;
            #[inline(always)]
            fn $method(self, other: Real<'l, L>) -> Real<'l, L> {
                other.constant(self).$method(other)
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

macro_rules! operators {
    ($($name:ident: $operator:ident $method:ident($other:ident: $takes:ty) = $lanes:ident($raw:expr);)*) => {$(
        impl<L: Lanes> $operator<$takes> for $name<'_, L> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, $other: $takes) -> Self {
                Self(self.0, self.0.$lanes(self.1, $raw))
            }
        }
    )*};
}

operators! {
    Bits: Add add(other: Self) = bits_add(other.1);
    Bits: Sub sub(other: Self) = bits_sub(other.1);
    Bits: BitAnd bitand(other: Self) = bits_and(other.1);
    Bits: BitOr bitor(other: Self) = bits_or(other.1);
    Bits: BitXor bitxor(other: Self) = bits_xor(other.1);
    Bits: Shl shl(count: u32) = shift_left(count);
    Bits: Shr shr(count: u32) = shift_right(count);
    Mask: BitAnd bitand(other: Self) = both(other.1);
    Mask: BitOr bitor(other: Self) = either(other.1);
}

impl<L: Lanes> Neg for Real<'_, L> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0, self.0.neg(self.1))
    }
}

macro_rules! comparisons {
    ($($name:ident = $lanes:ident($a:tt, $b:tt);)*) => {$(
        #[inline(always)]
        pub fn $name(self, other: impl Operand<L>) -> Mask<'l, L> {
            let operands = (self.1, other.lanes(self.0));
            Mask(self.0, self.0.$lanes(operands.$a, operands.$b))
        }
    )*};
}

macro_rules! functions {
    ($($name:ident)*) => {$(
        #[inline(always)]
        pub fn $name(self) -> Self {
            Self(self.0, self.0.$name(self.1))
        }
    )*};
}

impl<'l, L: Lanes> Real<'l, L> {
    functions!(abs sqrt floor round);

    comparisons! {
        eq = eq(0, 1);
        ne = ne(0, 1);
        lt = lt(0, 1);
        le = le(0, 1);
        gt = lt(1, 0);
        ge = le(1, 0);
    }

    /// A constant in the same arithmetic.
    #[inline(always)]
    pub fn constant(self, value: impl Operand<L>) -> Self {
        Self(self.0, value.lanes(self.0))
    }

    /// An integer in the same arithmetic.
    #[inline(always)]
    pub fn integer(self, value: u64) -> Bits<'l, L> {
        Bits(self.0, self.0.bits(value))
    }

    /// The number of bits after the leading one.
    #[inline(always)]
    pub fn fraction_bits(self) -> u32 {
        if self.0.is_double() { 52 } else { 23 }
    }

    /// What is added to an exponent in its field.
    #[inline(always)]
    pub fn bias(self) -> f64 {
        if self.0.is_double() { 1023.0 } else { 127.0 }
    }

    #[inline(always)]
    pub fn bits(self) -> Bits<'l, L> {
        Bits(self.0, self.0.float_to_bits(self.1))
    }

    /// The bits of a constant in the same arithmetic.
    #[inline(always)]
    pub fn bits_of(self, value: f64) -> Bits<'l, L> {
        self.integer(if self.0.is_double() { value.to_bits() } else { (value as f32).to_bits().into() })
    }

    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<L>, addend: impl Operand<L>) -> Self {
        Self(self.0, self.0.mul_add(self.1, factor.lanes(self.0), addend.lanes(self.0)))
    }

    /// As [`Real::mul_add`], for an addend that nearly cancels the product, whose rounding would then show.
    #[inline(always)]
    pub fn cancelling_mul_add(self, factor: impl Operand<L>, addend: Self) -> Self {
        if self.0.fuses() {
            return self.mul_add(factor, addend);
        }
        // Dekker's product: the products of the halves are exact.
        let factor = self.constant(factor);
        let (product, (a, b), (c, d)) = (self * factor, self.halves(), factor.halves());
        (addend + product) - (product - a * c - a * d - b * c - b * d)
    }

    #[inline(always)]
    fn halves(self) -> (Self, Self) {
        let cut = self.fraction_bits() / 2 + 1;
        let high = ((self.bits() + self.integer(1 << (cut - 1))) & self.integer(!0 << cut)).real();
        (high, self - high)
    }

    /// The rounded product, and what it lacks.
    #[inline(always)]
    pub fn exact_mul(self, factor: Self) -> (Self, Self) {
        let product = self * factor;
        (product, self.cancelling_mul_add(factor, -product))
    }

    /// The rounded sum, and what it lacks. `smaller` is no greater in magnitude, unless this is 0.
    #[inline(always)]
    pub fn exact_add(self, smaller: Self) -> (Self, Self) {
        let sum = self + smaller;
        (sum, smaller - (sum - self))
    }

    /// The lesser of it and `bound`. It stays NaN if it is, and ignores a NaN bound.
    #[inline(always)]
    pub fn at_most(self, bound: impl Operand<L>) -> Self {
        Self(self.0, self.0.lesser(bound.lanes(self.0), self.1))
    }

    /// As [`Real::at_most`], the greater.
    #[inline(always)]
    pub fn at_least(self, bound: impl Operand<L>) -> Self {
        Self(self.0, self.0.greater(bound.lanes(self.0), self.1))
    }

    /// Its sign bit alone.
    #[inline(always)]
    pub fn sign_bit(self) -> Bits<'l, L> {
        self.bits() & self.bits_of(-0.0)
    }

    /// Itself, negated where the sign bit of `other` is set.
    #[inline(always)]
    pub fn signed_by(self, other: Self) -> Self {
        (self.bits() ^ other.sign_bit()).real()
    }

    /// The whole number nearest to `self * factor`, and a float whose low bits hold that plus `offset`.
    #[inline(always)]
    pub fn nearest(self, factor: f64, offset: f64) -> (Self, Self) {
        let shift = self.shift(offset);
        let shifted = self.mul_add(factor, shift);
        (shifted - shift, shifted)
    }

    /// The float whose low bits hold `offset`, and whose neighbours are 1 apart.
    #[inline(always)]
    pub fn shift(self, offset: f64) -> f64 {
        1.5 * two_to(self.fraction_bits().into()) + offset
    }

    /// The power of two whose exponent field is in the low bits.
    #[inline(always)]
    pub fn low_bits_as_exponent(self) -> Self {
        (self.bits() << self.fraction_bits()).real()
    }

    /// `routine(a, b)` where `mask` holds, and itself elsewhere.
    #[inline(always)]
    pub fn patched(
        self,
        mask: Mask<'l, L>,
        routine: Routine,
        a: impl Operand<L>,
        b: impl Operand<L>,
    ) -> Self {
        Self(self.0, self.0.patch(mask.1, routine, a.lanes(self.0), b.lanes(self.0), self.1))
    }
}

impl<'l, L: Lanes> Bits<'l, L> {
    #[inline(always)]
    pub fn real(self) -> Real<'l, L> {
        Real(self.0, self.0.bits_to_float(self.1))
    }

    #[inline(always)]
    pub fn eq(self, other: Self) -> Mask<'l, L> {
        Mask(self.0, self.0.bits_eq(self.1, other.1))
    }
}

impl<'l, L: Lanes> Mask<'l, L> {
    #[inline(always)]
    pub fn select(self, yes: impl Operand<L>, no: impl Operand<L>) -> Real<'l, L> {
        Real(self.0, self.0.select(self.1, yes.lanes(self.0), no.lanes(self.0)))
    }
}

/// A polynomial, from its constant term up, in the fewest operations.
macro_rules! horner {
    ($x:ident; $only:expr) => { $only };
    ($x:ident; $first:expr, $($rest:expr),+) => { $x.mul_add(horner!($x; $($rest),+), $first) };
}

/// A polynomial by Estrin's scheme, whose latency grows with the logarithm of the degree.
macro_rules! estrin {
    (@pairs $x:ident [$($done:expr),*] $a:expr, $b:expr $(, $rest:expr)*) => {
        estrin!(@pairs $x [$($done,)* $x.mul_add($b, $a)] $($rest),*)
    };
    (@pairs $x:ident [$only:expr]) => { $only };
    (@pairs $x:ident [$($done:expr),+] $($last:expr)?) => {{
        let square = $x * $x;
        estrin!(square; $($done),+ $(, $last)?)
    }};
    ($x:ident; $($coefficient:expr),+) => { estrin!(@pairs $x [] $($coefficient),+) };
}

/// As [`estrin`], but the two leading terms are added last, so that they meet few roundings.
macro_rules! led {
    ($x:ident; $first:expr, $second:expr, $($rest:expr),+) => {
        horner!($x; $first, $second, estrin!($x; $($rest),+))
    };
}

/// Defines a function for each polynomial, from a scheme and coefficients for each width.
macro_rules! polynomials {
    ($($(#[$doc:meta])* $name:ident: $narrow:ident [$($single:expr,)+], $wide:ident [$($double:expr,)+];)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
            if x.0.is_double() { $wide!(x; $($double),+) } else { $narrow!(x; $($single),+) }
        }
    )*};
}

pub(super) use {estrin, horner, led, polynomials};
