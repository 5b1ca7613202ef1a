//! The arithmetic that the incomplete functions are written in.
//!
//! An optimised build inlines all of it, since a kernel's instruction set does not reach into a call. Any other build
//! does not, since it would give each temporary a place of its own on the stack.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use wengert_ir::Unary;

/// The truth values of a number.
pub type Mask<N> = <<N as Number>::Base as Base>::Mask;

/// Elements of `f64`, with or without derivatives. Its *parts* are the value and each derivative.
pub trait Number:
    Copy
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f64, Output = Self>
    + Mul<f64, Output = Self>
{
    /// What each part is.
    type Base: Base;

    /// Its value.
    fn base(self) -> Self::Base;
    /// `value`, with `slopes` as every derivative.
    fn uniform(value: Self::Base, slopes: Self::Base) -> Self;
    /// A constant in the same arithmetic.
    fn constant(self, value: f64) -> Self;
    /// The sum with what has no derivative.
    fn plus(self, addend: Self::Base) -> Self;
    /// The product with what has no derivative.
    fn times(self, factor: Self::Base) -> Self;
    /// `self * factor + addend`, rounded once or twice.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `yes` where `mask` holds, and `no` elsewhere.
    fn select(mask: Mask<Self>, yes: Self, no: Self) -> Self;
    /// A maths function of it.
    fn apply(self, op: Unary) -> Self;
    /// Whether any of its parts is greater in magnitude than that of `bound`.
    fn exceeds(self, bound: Self) -> Mask<Self>;
    /// Visits its parts, always in the same order.
    fn each_part(&mut self, visit: &mut dyn FnMut(&mut Self::Base));
}

/// A number without derivatives.
pub trait Base: Number<Base = Self> {
    /// A truth value for each element.
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;

    /// `self < other`.
    fn less(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn less_equal(self, other: Self) -> Self::Mask;
    /// False only if `mask` is known to hold for no element.
    fn may_hold(mask: Self::Mask) -> bool;
    /// Takes `step` after `step`, while any element is open.
    fn repeat<N: Number<Base = Self>, const K: usize>(
        start: Progress<N, K>,
        step: impl Fn(Progress<N, K>) -> Progress<N, K>,
    ) -> Progress<N, K>;
}

/// The state of an iteration.
#[derive(Clone, Copy)]
pub struct Progress<N: Number, const K: usize> {
    /// The number of the last step.
    pub count: N::Base,
    /// Whether an element has yet to converge.
    pub is_open: Mask<N>,
    /// What one step passes to the next.
    pub values: [N; K],
}

/// 1 / x.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn recip<N: Number>(x: N) -> N {
    x.constant(1.0) / x
}

/// Whether the value of `x` is below `bound`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn is_below<N: Number>(x: N, bound: f64) -> Mask<N> {
    x.base().less(x.base().constant(bound))
}

/// Whether the value of `x` is at least `bound`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn reaches<N: Number>(x: N, bound: f64) -> Mask<N> {
    x.base().constant(bound).less_equal(x.base())
}
