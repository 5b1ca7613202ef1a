//! The methods of `f64`, with their meanings, and the other elementwise ones of `Tensor`.
//!
//! None leaves a guard unless it returns a `bool`.

use std::f64::consts::PI;

use wengert_ir::{Binary, Unary};
use wengert_tape::seam::unary_value;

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
        /// −1, 0 or 1, and NaN for NaN.
        sign Sign;
        /// x².
        square Square;
        /// 1 / √x.
        rsqrt Rsqrt;
        /// The cube root.
        cbrt Cbrt;
        /// 2ˣ. It is exact at whole numbers.
        exp2 Exp2;
        /// The inverse hyperbolic sine.
        asinh Asinh;
        /// The inverse hyperbolic cosine.
        acosh Acosh;
        /// The inverse hyperbolic tangent.
        atanh Atanh;
        /// ln(x / (1 − x)), the inverse of [`sigmoid`](Self::sigmoid).
        logit Logit;
        /// The logarithm of [`sigmoid`](Self::sigmoid), accurate in both tails.
        log_sigmoid LogSigmoid;
        /// ln(1 − e⁻ˣ), for x ≥ 0.
        log1mexp Log1mExp;
        /// ψ(x), the slope of [`ln_gamma`](Self::ln_gamma).
        digamma Digamma;
        /// exp(x²) erfc(x), which does not underflow.
        erfcx Erfcx;
        /// The inverse of [`erf`](Self::erf).
        erfinv Erfinv;
        /// Φ(x), the standard normal distribution function.
        ndtr Ndtr;
        /// ln Φ(x), accurate in both tails.
        log_ndtr LogNdtr;
        /// The inverse of [`ndtr`](Self::ndtr): the standard normal quantile.
        ndtri Ndtri;
        /// The modified Bessel function I₀(x), times exp(−|x|). Its slope at 0 is 0.
        i0e I0e;
        /// The modified Bessel function I₁(x), times exp(−|x|).
        i1e I1e;
        /// The Bessel function J₀(x).
        j0 J0;
        /// The Bessel function J₁(x).
        j1 J1;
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
        /// The greater of the two. NaN wins, and a tie shares the derivative evenly.
        maximum |x, y| x.binary(Binary::Max, y);
        /// The lesser of the two. NaN wins, and a tie shares the derivative evenly.
        minimum |x, y| x.binary(Binary::Min, y);
        /// What [`floor_div`](Self::floor_div) leaves. It is exact, and has the sign of `other`.
        remainder |x, y| x.binary(Binary::Rem, y);
        /// The quotient, rounded down.
        floor_div |x, y| x.binary(Binary::FloorDiv, y);
        /// ln(eˣ + e^`other`), with no overflow on the way.
        logaddexp |x, y| {
            // Either order gives the same smooth function, so a tie is no kink.
            let leads = x.greater_equal(y);
            let (high, low) = (leads.select(x, y), leads.select(y, x));
            (x.equal(y) & x.abs().equal(f64::INFINITY)).select(0.0, low - high).softplus() + high
        };
        /// x ln `other`. Where x is 0 and `other` is not NaN, it is 0, and so is its slope in `other`.
        xlogy |x, y| x.binary(Binary::XLogY, y);
        /// x ln(1 + `other`), likewise.
        xlog1py |x, y| x.binary(Binary::XLog1pY, y);
        /// ln B(x, `other`), for positive operands.
        betaln |x, y| x.binary(Binary::BetaLn, y);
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
        self.logarithm(Unary::Ln)
    }

    /// The logarithm to base 2. It is exact at the powers of 2.
    #[inline]
    #[track_caller]
    pub fn log2(self) -> Self {
        self.logarithm(Unary::Log2)
    }

    /// The logarithm to base 10. It is exact at the powers of 10.
    #[inline]
    #[track_caller]
    pub fn log10(self) -> Self {
        self.logarithm(Unary::Log10)
    }

    #[inline(always)]
    #[track_caller]
    fn logarithm(self, op: Unary) -> Self {
        // The slope at a subnormal number may overflow, so the tape takes it as two factors.
        if self.number.is_subnormal() && self.is_eager() {
            return Self { number: unary_value(op, self.number), ..(self / f64::MIN_POSITIVE).unary(op) };
        }
        self.unary(op)
    }

    /// The derivative of [`digamma`](Self::digamma) of the order `n`. Beyond the order 170 it is NaN.
    #[inline]
    #[track_caller]
    pub fn polygamma(self, n: u32) -> Self {
        match n {
            0 => self.digamma(),
            1 => self.unary(Unary::Trigamma),
            _ => Self::new(n.into()).binary(Binary::Polygamma, self),
        }
    }

    /// x where it is positive or NaN, and 0 elsewhere. Its slope at 0 is 0.
    #[inline]
    #[track_caller]
    pub fn relu(self) -> Self {
        self.less_equal(0.0).select(0.0, self)
    }

    /// x Φ(x), where Φ is the normal distribution function.
    #[inline]
    #[track_caller]
    pub fn gelu(self) -> Self {
        // Beyond this Φ is 0 or 1 to the last bit, and its slope would meet an infinite x as 0 · ∞.
        const FLAT: f64 = 40.0;
        let x = self.less(-FLAT).select(-FLAT, self);
        self.greater(FLAT).select(self, x * x.ndtr())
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

    /// `usual`, or if one of the two is NaN, the other.
    #[inline]
    #[track_caller]
    fn unless_nan(self, other: Self, usual: Self) -> Self {
        self.not_equal(self).select(other, other.not_equal(other).select(self, usual))
    }
}

/// sin(πx) / πx. It is no method, since that would hide simba's `sinc`, which has no π.
#[inline]
#[track_caller]
pub fn sinc(x: Real) -> Real {
    x.unary(Unary::Sinc)
}
