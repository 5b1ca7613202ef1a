//! The two kinds of number that the kernels of library ops compute in.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use wengert_ir::Complex;
use wengert_runtime::Element;

/// What faer asks of a number, where there is faer.
#[cfg(feature = "faer")]
pub trait Factorisable: faer::traits::ComplexField<Real = f64> {}
/// What faer asks of a number, where there is faer.
#[cfg(not(feature = "faer"))]
pub trait Factorisable {}

impl Factorisable for f64 {}
impl Factorisable for Complex<f64> {}

/// `f64` or `Complex<f64>`, so that one kernel serves both.
pub trait Field:
    Element
    + Factorisable
    + Default
    + Sum
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Mul<f64, Output = Self>
    + Div<f64, Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
{
    /// 0.
    const ZERO: Self;
    /// 1.
    const ONE: Self;
    /// Whether it has an imaginary part.
    const IS_COMPLEX: bool;

    /// A real type drops `im`.
    fn of_parts(re: f64, im: f64) -> Self;
    /// The real part.
    fn re(self) -> f64;
    /// The imaginary part.
    fn im(self) -> f64;
    /// The absolute value, with no overflow or underflow on the way.
    fn modulus(self) -> f64;
    /// The square of the absolute value.
    fn modulus_squared(self) -> f64;
    /// The greater magnitude of its parts, or NaN if either is. It is within a factor of √2 of the modulus.
    fn greatest_part(self) -> f64;
    /// The quotient. Unlike `/`, it squares no modulus, and gives exactly 1 for equal operands.
    fn over(self, divisor: Self) -> Self;

    /// The same number.
    #[inline]
    fn of_real(x: f64) -> Self {
        Self::of_parts(x, 0.0)
    }

    /// The conjugate.
    #[inline]
    fn conjugate(self) -> Self {
        Self::of_parts(self.re(), -self.im())
    }

    /// Whether both parts are finite.
    #[inline]
    fn all_finite(self) -> bool {
        self.re().is_finite() & self.im().is_finite()
    }
}

macro_rules! methods {
    ($z:pat => $($name:ident = $body:expr;)*) => {$(
        #[inline]
        fn $name(self) -> f64 {
            #[allow(unused_variables)]
            let $z = self;
            $body
        }
    )*};
}

impl Field for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    const IS_COMPLEX: bool = false;

    methods! { x =>
        re = x;
        im = 0.0;
        modulus = x.abs();
        modulus_squared = x * x;
        greatest_part = x.abs();
    }

    #[inline]
    fn of_parts(re: f64, _: f64) -> Self {
        re
    }

    #[inline]
    fn over(self, divisor: Self) -> Self {
        self / divisor
    }
}

impl Field for Complex<f64> {
    const ZERO: Self = Self::new(0.0, 0.0);
    const ONE: Self = Self::new(1.0, 0.0);
    const IS_COMPLEX: bool = true;

    methods! { Self { re, im } =>
        re = re;
        im = im;
        modulus = re.hypot(im);
        modulus_squared = re * re + im * im;
        greatest_part = if re.abs() > im.abs() || re.is_nan() { re.abs() } else { im.abs() };
    }

    #[inline]
    fn of_parts(re: f64, im: f64) -> Self {
        Self::new(re, im)
    }

    #[inline]
    fn over(self, divisor: Self) -> Self {
        if self == divisor && self.greatest_part().is_normal() {
            return <Self as Field>::ONE;
        }
        // Smith's quotient: both sides are multiplied by the divisor's conjugate over its greater part.
        let conjugate =
            divisor.conj() / divisor.greatest_part() * if divisor.greatest_part() > 1.0 { 0.5 } else { 1.0 };
        self * conjugate / (divisor * conjugate).re
    }
}
