//! The arithmetic that every maths function is written in, once.
//!
//! An implementation either computes (the eager kernels) or emits code (the back ends). Every
//! operation is exactly specified, so all implementations that agree on [`Lanes::fuses`] give the
//! same bits, NaN payloads aside. The set is what SSE, AVX2, NEON and PTX all do in one instruction.

/// Lanes of one float type, with integers of the same width.
#[allow(missing_docs, reason = "the undocumented methods are the IEEE or wrapping operation of that name")]
pub trait Lanes {
    /// Floats.
    type Float: Copy;
    /// Integers as wide as the floats.
    type Bits: Copy;
    /// Truth values.
    type Mask: Copy;

    /// Whether the floats are `f64` rather than `f32`.
    fn is_double(&self) -> bool;
    /// Whether [`Lanes::mul_add`] rounds once. Otherwise it rounds twice.
    fn fuses(&self) -> bool;

    /// `value`, rounded to the float type.
    fn float(&self, value: f64) -> Self::Float;
    fn add(&self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn sub(&self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn mul(&self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn div(&self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// `a * b + c`.
    fn mul_add(&self, a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float;
    fn neg(&self, a: Self::Float) -> Self::Float;
    fn abs(&self, a: Self::Float) -> Self::Float;
    fn sqrt(&self, a: Self::Float) -> Self::Float;
    fn floor(&self, a: Self::Float) -> Self::Float;
    /// To the nearest integer, halves to even.
    fn round(&self, a: Self::Float) -> Self::Float;
    /// `if a < b { a } else { b }`: `b` if either is NaN.
    fn lesser(&self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// `if a > b { a } else { b }`: `b` if either is NaN.
    fn greater(&self, a: Self::Float, b: Self::Float) -> Self::Float;

    fn eq(&self, a: Self::Float, b: Self::Float) -> Self::Mask;
    /// True if either is NaN.
    fn ne(&self, a: Self::Float, b: Self::Float) -> Self::Mask;
    fn lt(&self, a: Self::Float, b: Self::Float) -> Self::Mask;
    fn le(&self, a: Self::Float, b: Self::Float) -> Self::Mask;
    fn both(&self, a: Self::Mask, b: Self::Mask) -> Self::Mask;
    fn either(&self, a: Self::Mask, b: Self::Mask) -> Self::Mask;
    fn select(&self, mask: Self::Mask, yes: Self::Float, no: Self::Float) -> Self::Float;

    /// `value`, cut to the integer width.
    fn bits(&self, value: u64) -> Self::Bits;
    fn float_to_bits(&self, a: Self::Float) -> Self::Bits;
    fn bits_to_float(&self, a: Self::Bits) -> Self::Float;
    fn bits_add(&self, a: Self::Bits, b: Self::Bits) -> Self::Bits;
    fn bits_sub(&self, a: Self::Bits, b: Self::Bits) -> Self::Bits;
    fn bits_and(&self, a: Self::Bits, b: Self::Bits) -> Self::Bits;
    fn bits_or(&self, a: Self::Bits, b: Self::Bits) -> Self::Bits;
    fn bits_xor(&self, a: Self::Bits, b: Self::Bits) -> Self::Bits;
    fn bits_eq(&self, a: Self::Bits, b: Self::Bits) -> Self::Mask;
    fn shift_left(&self, a: Self::Bits, count: u32) -> Self::Bits;
    /// Shifts in zeros.
    fn shift_right(&self, a: Self::Bits, count: u32) -> Self::Bits;

    /// `routine(a, b)` in the lanes where `mask` holds, and `usual` in the others. The routine runs
    /// out of line and only if some lane needs it, so it is for rare or very long computations.
    fn patch(
        &self,
        mask: Self::Mask,
        routine: Routine,
        a: Self::Float,
        b: Self::Float,
        usual: Self::Float,
    ) -> Self::Float;
}

/// A rarely needed computation, which [`Lanes::patch`] runs out of line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// The remainder of `a / b` with the sign of `a`.
    Fmod,
    /// sin(`a` + `b` π / 2), for `|a|` ≥ 1 and a `b` of 0 or 1.
    Sine,
    /// ψ⁽ᵃ⁾(`b`), for a whole `a` up to 170. The order −1 is ln |Γ(`b`)|.
    Polygamma,
}
