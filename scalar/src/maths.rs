//! The methods of `f64`, with their meanings. None leaves a guard unless it returns a `bool`.

use std::f64::consts::{LN_2, LN_10, PI};

use wengert_ir::{Binary, Unary};

use crate::{Mask, Real};

macro_rules! primitives {
    ($($(#[$doc:meta])* $method:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $method(self) -> Self {
            self.unary(Unary::$op)
        }
    )*};
}

/// Methods that are made of primitives. Their numbers are `f64`'s own, except in compiled code.
macro_rules! composed {
    ($($(#[$doc:meta])* $method:ident |$x:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $method(self) -> Self {
            let ($x, number) = (self, self.number.$method());
            if self.is_constant() { Self::new(number) } else { Self { number, ..$body } }
        }
    )*};
}

macro_rules! of_two {
    ($($(#[$doc:meta])* $method:ident |$x:ident, $y:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $method(self, other: impl Into<Self>) -> Self {
            let ($x, $y): (Self, Self) = (self, other.into());
            $body
        }
    )*};
}

macro_rules! tests {
    ($($(#[$doc:meta])* $method:ident |$x:ident| $mask:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $method(self) -> bool {
            let $x = self.stop_gradient();
            if $x.is_constant() { self.number.$method() } else { $mask.decide() }
        }
    )*};
}

impl Real {
    primitives! {
        /// The magnitude. Its slope at 0 is 0.
        abs Abs;
        /// Rounds down.
        floor Floor;
        /// Rounds up.
        ceil Ceil;
        /// Rounds to the nearest integer, and halves to the even one.
        round_ties_even Round;
        /// √x.
        sqrt Sqrt;
        /// eˣ.
        exp Exp;
        /// eˣ − 1, accurate near 0.
        exp_m1 ExpM1;
        /// ln(1 + x), accurate near 0.
        ln_1p Ln1p;
        /// The sine.
        sin Sin;
        /// The cosine.
        cos Cos;
        /// The tangent.
        tan Tan;
        /// The inverse sine.
        asin Asin;
        /// The inverse cosine.
        acos Acos;
        /// The inverse tangent.
        atan Atan;
        /// The hyperbolic sine.
        sinh Sinh;
        /// The hyperbolic cosine.
        cosh Cosh;
        /// The hyperbolic tangent.
        tanh Tanh;
        /// The error function.
        erf Erf;
        /// 1 − erf(x), accurate for large x.
        erfc Erfc;
        /// 1 / (1 + e⁻ˣ).
        sigmoid Sigmoid;
        /// ln(1 + eˣ).
        softplus Softplus;
        /// ln |Γ(x)|.
        ln_gamma LnGamma;
    }

    composed! {
        /// 1 / x.
        recip |x| 1.0 / x;
        /// Rounds towards zero.
        trunc |x| x.less(0.0).select(x.ceil(), x.floor());
        /// What [`trunc`](Self::trunc) leaves.
        fract |x| x - x.trunc();
        /// Rounds to the nearest integer, and halves away from zero.
        // Adding a whole half would round the number just below it up to 1.
        round |x| x.odd(|x| (x + 0.5_f64.next_down()).floor());
        /// 1 with the sign of x, even of a zero, and NaN for NaN.
        signum |x| x.not_equal(x).select(f64::NAN, x.sign_bit().select(-1.0, 1.0));
        /// 2ˣ.
        exp2 |x| Self::new(2.0).powf(x);
        /// The cube root.
        cbrt |x| x.odd(|x| {
            // A third is inexact, so the power needs one step of Newton's method.
            let root = x.powf(1.0 / 3.0);
            (x.greater(0.0) & x.less(f64::INFINITY)).select(root + (x / (root * root) - root) / 3.0, root)
        });
        /// The inverse hyperbolic sine.
        asinh |x| x.odd(|x| x.unless_huge((x + x * (x / (1.0 + x.hypot(1.0)))).ln_1p()));
        /// The inverse hyperbolic cosine.
        acosh |x| x.unless_huge((x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()).ln_1p());
        /// The inverse hyperbolic tangent.
        atanh |x| 0.5 * (x.ln_1p() - (-x).ln_1p());
        /// Converts radians to degrees.
        to_degrees |x| x * (180.0 / PI);
        /// Converts degrees to radians.
        to_radians |x| x * (PI / 180.0);
    }

    of_two! {
        /// x to the power `other`.
        powf |x, y| x.binary(Binary::Pow, y);
        /// The logarithm to the base `other`. Compiled, it is exact at the powers of that.
        log |x, y| {
            let rough = x.ln() / y.ln();
            rough.revalued(rough.number, || {
                let whole = rough.round_ties_even();
                y.powf(whole).equal(x).select(whole, rough.stop_gradient())
            })
        };
        /// The angle of the point (`other`, x).
        atan2 |x, y| x.binary(Binary::Atan2, y);
        /// √(x² + `other`²), with no overflow on the way.
        hypot |x, y| x.binary(Binary::Hypot, y);
        /// The greater of the two. As for `f64`, a NaN loses. A tie shares the derivative evenly.
        max |x, y| x.unless_nan(y, x.binary(Binary::Max, y));
        /// The lesser of the two. As for `f64`, a NaN loses. A tie shares the derivative evenly.
        min |x, y| x.unless_nan(y, x.binary(Binary::Min, y));
        /// The magnitude of x with the sign of `other`.
        copysign |x, y| (x.sign_bit() ^ y.sign_bit()).select(-x, x);
    }

    tests! {
        /// Whether it is NaN.
        is_nan |x| x.not_equal(x);
        /// Whether it is infinite.
        is_infinite |x| x.abs().equal(f64::INFINITY);
        /// Whether it is neither infinite nor NaN.
        is_finite |x| x.abs().less(f64::INFINITY);
        /// Whether it is finite, and neither zero nor subnormal.
        is_normal |x| x.abs().less(f64::INFINITY) & x.abs().greater_equal(f64::MIN_POSITIVE);
        /// Whether it is below 0, or is −0.
        is_sign_negative |x| x.sign_bit();
        /// Whether it is above 0, or is +0.
        is_sign_positive |x| !x.sign_bit();
    }

    /// The sine and the cosine.
    #[inline]
    #[track_caller]
    pub fn sin_cos(self) -> (Self, Self) {
        (self.sin(), self.cos())
    }

    /// x to the power `n`. x⁰ is 1, and flat.
    #[inline]
    #[track_caller]
    pub fn powi(self, n: i32) -> Self {
        let factors = n.unsigned_abs();
        match n {
            0.. => self.power(factors),
            -1 => self.recip(),
            // Inverting last is exact more often, but could overflow in the derivative.
            _ => {
                let inverted = |x: Self| x.power(factors).recip();
                let number = inverted(Self::new(self.number)).number;
                self.recip().power(factors).revalued(number, || inverted(self.stop_gradient()))
            }
        }
    }

    /// Multiplies in the order that `f64::powi` does.
    #[inline]
    #[track_caller]
    fn power(self, mut factors: u32) -> Self {
        let (mut square, mut product) = (self, None);
        while factors > 0 {
            if factors & 1 == 1 {
                product = Some(match product {
                    Some(product) => product * square,
                    None => square,
                });
            }
            factors >>= 1;
            if factors > 0 {
                square = square.unary(Unary::Square);
            }
        }
        product.unwrap_or(Self::new(1.0))
    }

    /// The natural logarithm.
    #[inline]
    #[track_caller]
    pub fn ln(self) -> Self {
        // The slope at a subnormal number may overflow, so the tape takes it as two factors.
        if self.number.is_subnormal() && self.is_eager() {
            return Self { number: self.number.ln(), ..(self / f64::MIN_POSITIVE).unary(Unary::Ln) };
        }
        self.unary(Unary::Ln)
    }

    /// The logarithm to base 2. It is exact at the powers of 2.
    #[inline]
    #[track_caller]
    pub fn log2(self) -> Self {
        self.logarithm(self.number.log2(), 2.0, LN_2, [-1074.0, 1023.0])
    }

    /// The logarithm to base 10. It is exact at the powers of 10.
    #[inline]
    #[track_caller]
    pub fn log10(self) -> Self {
        self.logarithm(self.number.log10(), 10.0, LN_10, [-307.0, 308.0])
    }

    /// Compiled, it is the nearest of the `exponents`, plus the logarithm of what that power leaves.
    #[inline]
    #[track_caller]
    fn logarithm(self, number: f64, base: f64, ln_base: f64, exponents: [f64; 2]) -> Self {
        let rough = self.ln() / ln_base;
        rough.revalued(number, || {
            let whole = rough.stop_gradient().round_ties_even().clamp(exponents[0], exponents[1]);
            whole + (self.stop_gradient() / Self::new(base).powf(whole)).ln() / ln_base
        })
    }

    /// `self * factor + term`, which may be rounded once or twice.
    #[inline]
    #[track_caller]
    pub fn mul_add(self, factor: impl Into<Self>, term: impl Into<Self>) -> Self {
        self * factor.into() + term.into()
    }

    /// The nearest value from `low` to `high`, and NaN for NaN.
    #[inline]
    #[track_caller]
    pub fn clamp(self, low: impl Into<Self>, high: impl Into<Self>) -> Self {
        self.binary(Binary::Max, low.into()).binary(Binary::Min, high.into())
    }

    /// Whether its sign is negative. That of a NaN is not looked at.
    #[inline]
    #[track_caller]
    fn sign_bit(self) -> Mask {
        let x = self.stop_gradient();
        (x + 1.0 / x).less(0.0)
    }

    /// Extends `f` from positive numbers to an odd function. Unlike `abs`, it keeps the slope at 0.
    #[inline]
    #[track_caller]
    pub(crate) fn odd(self, f: impl FnOnce(Self) -> Self) -> Self {
        let sign = self.sign_bit().select(-1.0, 1.0);
        f(self * sign) * sign
    }

    /// `usual`, or ln 2x where that is both exact and safe from overflow.
    #[inline]
    #[track_caller]
    fn unless_huge(self, usual: Self) -> Self {
        self.greater(1e150).select(self.ln() + LN_2, usual)
    }

    /// `usual`, or if one of the two is NaN, the other.
    #[inline]
    #[track_caller]
    fn unless_nan(self, other: Self, usual: Self) -> Self {
        self.not_equal(self).select(other, other.not_equal(other).select(self, usual))
    }
}
