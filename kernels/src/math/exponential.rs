//! The exponential, and the functions that are made of it.
//!
//! Each writes its argument as `n ln 2 + r` with a whole `n`, and makes 2ⁿ from bits.

use std::f64::consts::{self, LOG2_E};

use super::Lanes;
use super::coefficients::{self as fitted, LN_2};
use super::real::{ByWidth, Real, two_to};

/// Below this, eˣ rounds to 0.
pub const UNDERFLOW: ByWidth = ByWidth(-104.0, -746.0);
/// Above this, eˣ / 2 overflows.
pub const OVERFLOW: ByWidth = ByWidth(90.0, 711.0);
/// A power of two that may be subnormal is built this many binades too high, and then multiplied down.
pub const HEADROOM: i64 = 64;
/// From 2 to this power on, adding 1 changes nothing.
const ABSORBING: f64 = 60.0;

/// An argument, as `n ln 2 + r`.
pub struct Split<'l, L: Lanes> {
    pub n: Real<'l, L>,
    /// Its low bits hold `n` plus an offset.
    pub shifted: Real<'l, L>,
    /// The larger part of `r`, which is exact.
    pub high: Real<'l, L>,
}

impl<'l, L: Lanes> Split<'l, L> {
    #[inline(always)]
    pub fn new(x: Real<'l, L>, offset: f64) -> Self {
        let (n, shifted) = x.nearest(LOG2_E, offset);
        Self { n, shifted, high: n.mul_add(LN_2[0].times(-1.0), x) }
    }

    #[inline(always)]
    pub fn r(&self) -> Real<'l, L> {
        self.n.mul_add(LN_2[1].times(-1.0), self.high)
    }

    /// Two normal numbers whose product is 2ⁿ, which need not be one. The offset is twice the bias.
    #[inline(always)]
    pub fn factors(&self) -> (Real<'l, L>, Real<'l, L>) {
        let first = (self.shifted.bits() >> 1).real().low_bits_as_exponent();
        (first, (self.shifted.low_bits_as_exponent().bits() - first.bits()).real())
    }

    /// Caps `n` where 1 no longer counts beside 2ⁿ. Gives 2 to the power of what was cut off.
    #[inline(always)]
    fn cap(&mut self, offset: f64) -> Real<'l, L> {
        let whole = self.shifted;
        self.shifted = whole.at_most(whole.shift(offset + ABSORBING));
        (((whole.bits() - self.shifted.bits()) << whole.fraction_bits()) + whole.bits_of(1.0)).real()
    }
}

/// eʳ − 1, for |r| ≤ ln 2 / 2.
#[inline(always)]
pub fn small_exp_m1<L: Lanes>(r: Real<'_, L>) -> Real<'_, L> {
    (r * r).mul_add(fitted::exp(r), r)
}

#[inline(always)]
pub fn exp<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let split = Split::new(x.at_least(UNDERFLOW).at_most(OVERFLOW), 2.0 * x.bias());
    let (first, second) = split.factors();
    small_exp_m1(split.r()).mul_add(first, first) * second
}

#[inline(always)]
pub fn exp_m1<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let mut split = Split::new(x.at_least(-40.0).at_most(OVERFLOW), x.bias());
    let (r, excess) = (split.r(), split.cap(x.bias()));
    let power = split.shifted.low_bits_as_exponent();
    let tail = (r * r).mul_add(fitted::exp(r), split.n * LN_2[1].times(-1.0));
    let result = power.mul_add(tail, power.mul_add(split.high, power - 1.0)) * excess;
    (result.bits() | x.sign_bit()).real()
}

/// `a cosh r + b sinh r`, where `a` and `b` are the sinh and cosh of `n ln 2`, or if `is_even` the reverse.
#[inline(always)]
fn hyperbolic<L: Lanes>(x: Real<'_, L>, is_even: bool) -> Real<'_, L> {
    let offset = x.bias() - 1.0;
    let mut split = Split::new(x.abs().at_most(OVERFLOW), offset);
    let (r, excess) = (split.r(), split.cap(offset));
    let up = split.shifted.low_bits_as_exponent();
    let down = (x.bits_of(0.5) + x.bits_of(0.5) - up.bits()).real();
    let (a, b) = if is_even { (up + down, up - down) } else { (up - down, up + down) };
    let z = r * r;
    let odd = (r * z).mul_add(fitted::sinh(z), split.n * LN_2[1].times(-1.0));
    let rest = (a * z).mul_add(fitted::cosh(z), b * odd);
    // The sinh's first two terms may cancel, and then do so exactly.
    excess * if is_even { a + b.mul_add(split.high, rest) } else { b.mul_add(split.high, a) + rest }
}

#[inline(always)]
pub fn sinh<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    hyperbolic(x, false).signed_by(x)
}

#[inline(always)]
pub fn cosh<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    hyperbolic(x, true)
}

/// `tanh |x|` as a quotient. Compiled code that needs both it and its slope computes this once.
///
/// With `|x| = n ln 2 / 2 + r` and `c = r coth r`, whose series is very short, `e^|2x| = 2ⁿ (c + r) / (c − r)`.
struct Tangent<'l, L: Lanes> {
    dividend: Real<'l, L>,
    /// The dividend plus a positive term, so the quotient never passes 1.
    divisor: Real<'l, L>,
    /// Half of that term, which is `c − r`.
    half_gap: Real<'l, L>,
    /// `n` is capped, which the quotient cannot tell. This is 4, over 2 to the power of what was cut off.
    shrinkage: Real<'l, L>,
}

impl<'l, L: Lanes> Tangent<'l, L> {
    /// Beyond this, the slope rounds to 0.
    const FLAT: ByWidth = ByWidth(53.0, 374.0);

    #[inline(always)]
    fn new(x: Real<'l, L>) -> Self {
        let (magnitude, offset) = (x.abs().at_most(Self::FLAT), x.bias() - 1.0);
        let (n, shifted) = magnitude.nearest(2.0 * LOG2_E, offset);
        // The nearest `f32` to ln 2 happens to be near enough by itself, if its product is not rounded.
        let r = match x.0.is_double() || !x.0.fuses() {
            true => n.mul_add(LN_2[1].times(-0.5), n.mul_add(LN_2[0].times(-0.5), magnitude)),
            false => n.mul_add(-consts::LN_2 / 2.0, magnitude),
        };
        let (z, capped) = (r * r, shifted.at_most(x.shift(offset + ABSORBING)));
        // (2ⁿ − 1) / 2, and c + r − 1.
        let (half, rise) = (capped.low_bits_as_exponent() - 0.5, z.mul_add(fitted::coth(z), r));
        let (dividend, fall) = (half.mul_add(rise, half + r), r.mul_add(-2.0, rise));
        let shrinkage = (((capped.bits() - shifted.bits()) << x.fraction_bits()) + x.bits_of(4.0)).real();
        Self { dividend, divisor: dividend + fall + 1.0, half_gap: fall.mul_add(0.5, 0.5), shrinkage }
    }
}

#[inline(always)]
pub fn tanh<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let tangent = Tangent::new(x);
    (tangent.dividend / tangent.divisor).signed_by(x)
}

/// `4 h (1 − h)`, where `h = (1 − tanh |x|) / 2` comes from no subtraction.
#[inline(always)]
pub fn sech2<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let tangent = Tangent::new(x);
    let h = tangent.half_gap / tangent.divisor;
    (-h).mul_add(h, h) * tangent.shrinkage
}

/// `2ⁿ / (2ⁿ + e⁻ʳ)`, whose dividend is exact.
#[inline(always)]
pub fn sigmoid<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let split = Split::new(x.at_least(UNDERFLOW).at_most(40.0), x.bias() + HEADROOM as f64);
    let power = split.shifted.low_bits_as_exponent() * two_to(-HEADROOM);
    power / (power + small_exp_m1(-split.r()) + 1.0)
}
