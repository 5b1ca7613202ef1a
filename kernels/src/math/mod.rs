//! The maths functions, each written once over [`Lanes`]. `docs/accuracy.md` has their bounds.
//!
//! Invariant: no function branches on its data, but through [`Lanes::patch`].

mod algebraic;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod circular;
mod coefficients;
mod exponential;
mod lanes;
mod logarithm;
mod native;
mod real;
mod routine;
mod special;
#[cfg(test)]
mod tests;
mod threefry;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
pub use lanes::Lanes;
pub(crate) use native::{Native, Single};
use real::Real;
pub use routine::Routine;
pub use threefry::{THREEFRY_PARITY, THREEFRY_ROTATIONS, threefry};
use wengert_ir::{Binary, Unary};

/// Whether the eager kernels round a multiply-add once. A back end must do the same to give their bits.
#[inline]
pub fn host_fuses() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    cfg!(target_arch = "aarch64")
}

/// An op from floats to floats, as a type, so that a kernel is compiled with that op alone.
pub(crate) trait Function {
    /// Whether it reads its second operand.
    const IS_BINARY: bool;

    fn apply<L: Lanes>(l: &L, x: L::Float, y: L::Float) -> L::Float;
}

/// Something to do with whichever [`Function`] an op turns out to be.
pub(crate) trait Visitor {
    type Output;

    fn visit<F: Function>(self) -> Self::Output;
}

macro_rules! functions {
    ($(#[$doc:meta])* $visit:ident($family:ident, $is_binary:literal, $x:ident, $y:ident) {
        $($name:ident => $body:expr,)*
    }) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $visit<V: Visitor>(op: $family, visitor: V) -> Option<V::Output> {
            match op {
                $($family::$name => {
                    struct $name;
                    impl Function for $name {
                        const IS_BINARY: bool = $is_binary;

                        #[inline(always)]
                        fn apply<L: Lanes>(l: &L, x: L::Float, y: L::Float) -> L::Float {
                            let ($x, $y) = (Real(l, x), Real(l, y));
                            let result = $body;
                            result.1
                        }
                    }
                    Some(visitor.visit::<$name>())
                })*
                _ => None,
            }
        }
    };
}

functions! {
    /// Visits a unary op, if it takes floats.
    visit_unary(Unary, false, x, _y) {
        Neg => -x,
        Abs => x.abs(),
        Sign => algebraic::sign(x),
        Square => x * x,
        Floor => x.floor(),
        Ceil => -(-x).floor(),
        Round => x.round(),
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Exp => exponential::exp(x),
        ExpM1 => exponential::exp_m1(x),
        Ln => logarithm::ln(x),
        Ln1p => logarithm::ln_1p(x),
        Sin => circular::sin(x),
        Cos => circular::cos(x),
        Tan => circular::tan(x),
        Asin => circular::asin(x),
        Acos => circular::acos(x),
        Atan => circular::atan(x),
        Sinh => exponential::sinh(x),
        Cosh => exponential::cosh(x),
        Tanh => exponential::tanh(x),
        Erf => special::erf(x),
        Erfc => special::erfc(x),
        Sigmoid => exponential::sigmoid(x),
        Softplus => exponential::softplus(x),
        LnGamma => special::ln_gamma(x),
    }
}

functions! {
    /// Visits a binary op, if it takes floats and gives one.
    visit_binary(Binary, true, x, y) {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        MulMasked => x.eq(0.0).select(0.0, x * y),
        Div => x / y,
        FloorDiv => algebraic::floor_divide(x, y),
        Rem => algebraic::remainder(x, y),
        Pow => logarithm::pow(x, y),
        Atan2 => circular::atan2(x, y),
        Hypot => algebraic::hypot(x, y),
        Polygamma => special::polygamma(x, y),
        Max => y.ne(y).select(y, x.at_least(y)),
        Min => y.ne(y).select(y, x.at_most(y)),
    }
}

struct Apply<'l, L: Lanes>(&'l L, L::Float, L::Float);

impl<L: Lanes> Visitor for Apply<'_, L> {
    type Output = L::Float;

    #[inline(never)]
    fn visit<F: Function>(self) -> L::Float {
        F::apply(self.0, self.1, self.2)
    }
}

/// Applies an op from floats to floats.
///
/// # Panics
/// If the op is not one.
pub fn unary<L: Lanes>(l: &L, op: Unary, x: L::Float) -> L::Float {
    visit_unary(op, Apply(l, x, x)).expect("the op takes floats")
}

/// Applies an op from two floats to a float.
///
/// # Panics
/// If the op is not one.
pub fn binary<L: Lanes>(l: &L, op: Binary, x: L::Float, y: L::Float) -> L::Float {
    visit_binary(op, Apply(l, x, y)).expect("the op takes floats and gives one")
}
