//! The arithmetic that the formulas are written in, so that each serves tensors and plain numbers.

use std::ops::{Add, Div, Mul, Neg, Sub};

use wengert_ir::{Binary, Unary};

/// What a formula computes with: a tensor, or an `f64`.
pub(in crate::rules) trait Number:
    Clone
    + Neg<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
{
    /// Whether it is not complex.
    fn is_real(&self) -> bool;
    /// `value`, in its dtype.
    fn constant(&self, value: f64) -> Self;
    /// Whether it has the digits of `f64`.
    fn is_double(&self) -> bool;
    fn unary(self, op: Unary) -> Self;
    fn binary(self, op: Binary, other: Self) -> Self;

    /// `careful()` where the comparison `is_rare` holds, and `self` elsewhere.
    ///
    /// `careful` is not called if `is_rare` is known to be false everywhere.
    fn unless(self, is_rare: Self, careful: impl FnOnce() -> Self) -> Self;

    #[inline(always)]
    fn compared(&self, op: Binary, value: f64) -> Self {
        self.clone().binary(op, self.constant(value))
    }

    /// `value` where `mask` holds, and `self` elsewhere.
    #[inline(always)]
    fn replaced(self, mask: Self, value: f64) -> Self {
        let value = self.constant(value);
        self.unless(mask, || value)
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.binary(Binary::Add, other)
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        self.binary(Binary::Sub, other)
    }

    #[inline(always)]
    fn squared(self) -> Self {
        self.unary(Unary::Square)
    }

    #[inline(always)]
    fn one_minus(self) -> Self {
        self.constant(1.0).binary(Binary::Sub, self)
    }
}

/// The saved values of one application of an op. Each is asked for at most once, so it may be moved out.
pub(in crate::rules) trait Values {
    type Number: Number;

    fn operand(&self, k: usize) -> Self::Number;
    fn result(&self) -> Self::Number;
}

/// What a partial multiplies: a tangent or a cotangent.
pub(in crate::rules) trait Factor<N> {
    fn times(self, slope: N) -> Self;
    fn over(self, divisor: N) -> Self;
    /// Half of it where `ties`, and absent where `loses`.
    fn shared(self, ties: N, loses: N) -> Self;
    /// The product with a factor whose zeros are absent.
    fn times_mask(self, mask: N) -> Self;
    /// The product with a factor that is absent where it is −0.
    fn times_marked(self, marked: N) -> Self;
}
