//! Logarithms and powers.
//!
//! Each writes its argument as `2ᵏ (1 + f)`, with `1 + f` between √½ and √2. Then
//! `ln(1 + f) = 2 atanh s` for `s = f / (2 + f)`, a short odd series.

use std::f64::consts::FRAC_1_SQRT_2;

use super::Lanes;
use super::coefficients::{self as fitted, LN_2, TWO_THIRDS};
use super::exponential::{HEADROOM, OVERFLOW, Split, UNDERFLOW, small_exp_m1};
use super::real::{Bits, ByWidth, Real, two_to};

/// The bits of a positive normal `x`, moved so that the exponent field steps at √2 rather than at 2.
#[inline(always)]
fn centred<L: Lanes>(x: Real<'_, L>) -> Bits<'_, L> {
    x.bits() + (x.bits_of(1.0) - x.bits_of(FRAC_1_SQRT_2))
}

/// The exponent field, as a float from which [`exponent_origin`] is yet to be subtracted.
#[inline(always)]
fn exponent_field<L: Lanes>(bits: Bits<'_, L>) -> Real<'_, L> {
    let x = bits.real();
    ((bits >> x.fraction_bits()) | x.bits_of(x.shift(0.0))).real()
}

#[inline(always)]
fn exponent_origin<L: Lanes>(x: Real<'_, L>) -> f64 {
    x.shift(x.bias())
}

/// `k` and `1 + f`, for a positive `x` that may be subnormal.
#[inline(always)]
pub fn decompose<L: Lanes>(x: Real<'_, L>) -> (Real<'_, L>, Real<'_, L>) {
    let is_subnormal = x.lt(ByWidth::TINY);
    let bits = centred(is_subnormal.select(x * two_to(64), x));
    let k = exponent_field(bits) - is_subnormal.select(exponent_origin(x) + 64.0, exponent_origin(x));
    (k, ((bits & x.integer((1 << x.fraction_bits()) - 1)) + x.bits_of(FRAC_1_SQRT_2)).real())
}

/// A logarithm, as `k LN_2[0] + f + tail`.
pub struct Logarithm<'l, L: Lanes> {
    k: Real<'l, L>,
    f: Real<'l, L>,
    tail: Real<'l, L>,
}

impl<'l, L: Lanes> Logarithm<'l, L> {
    /// That of a positive, finite `x`.
    #[inline(always)]
    pub fn of(x: Real<'l, L>) -> Self {
        let (k, m) = decompose(x);
        Self::from_parts(k, m - 1.0)
    }

    /// Since `2s = f − s f`, the rounding of `s` touches only a small part of the result.
    #[inline(always)]
    fn from_parts(k: Real<'l, L>, f: Real<'l, L>) -> Self {
        let minus_s = f / (-2.0 - f);
        let z = minus_s * minus_s;
        Self { k, f, tail: minus_s.mul_add(z.mul_add(fitted::atanh(z), f), k * LN_2[1]) }
    }

    #[inline(always)]
    pub fn value(&self) -> Real<'l, L> {
        self.k.mul_add(LN_2[0], self.f) + self.tail
    }

    /// That of a positive, finite `x` to another base, given those of 2 and of e in two parts each. It is rounded
    /// so well that a power of the base gives a whole number.
    #[inline(always)]
    pub fn in_base(x: Real<'l, L>, of_two: [ByWidth; 2], of_e: [ByWidth; 2]) -> Real<'l, L> {
        let (k, m) = decompose(x);
        let Self { f, tail, .. } = Self::from_parts(x.constant(0.0), m - 1.0);
        let whole = k * of_two[0];
        let sum = f.mul_add(of_e[0], whole);
        // The two are within a factor of 2 unless `k` is 0, so their difference is exact.
        let sum_low = f.cancelling_mul_add(of_e[0], whole - sum);
        sum + tail.mul_add(of_e[0], f.mul_add(of_e[1], k.mul_add(of_two[1], sum_low)))
    }

    /// Its value less that of `other`, with no error from the cancelling of their exponents.
    #[inline(always)]
    pub fn minus(&self, other: &Self) -> Real<'l, L> {
        (self.k - other.k).mul_add(LN_2[0], self.f - other.f) + (self.tail - other.tail)
    }

    /// Its value plus an `addend` of few bits, with no error from their cancelling.
    #[inline(always)]
    pub fn plus(&self, addend: f64) -> Real<'l, L> {
        self.k.mul_add(LN_2[0], addend) + (self.f + self.tail)
    }
}

/// `usual`, unless `x` is not positive and finite, and then its logarithm.
#[inline(always)]
pub fn ln_at_edges<'l, L: Lanes>(x: Real<'l, L>, usual: Real<'l, L>) -> Real<'l, L> {
    // The difference is below any logarithm, unless it is infinite or NaN.
    let positive = (x - ByWidth::HUGE).at_least(usual);
    x.le(0.0).select(x.lt(0.0).select(f64::NAN, f64::NEG_INFINITY), positive)
}

#[inline(always)]
pub fn ln<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    ln_at_edges(x, Logarithm::of(x).value())
}

/// Only `k` comes from the rounded `1 + x`.
#[inline(always)]
pub fn ln_1p<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let sum = x + 1.0;
    let bits = centred(sum);
    // 2⁻ᵏ may be subnormal, but 4 / 2ᵏ is not.
    let scale = (x.bits_of(2.0) + x.bits_of(2.0) - (bits & x.bits_of(f64::INFINITY))).real() * 0.25;
    let ln = Logarithm::from_parts(exponent_field(bits) - exponent_origin(x), x.mul_add(scale, scale - 1.0));
    (ln_at_edges(sum, ln.value()).bits() | x.sign_bit()).real()
}

/// ln(1 + x), for `x` from 0 to 1.
#[inline(always)]
pub fn ln_1p_up_to_1<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let minus_s = x / (-2.0 - x);
    let z = minus_s * minus_s;
    minus_s.mul_add(z.mul_add(fitted::atanh_wide(z), x), x)
}

/// The logarithm of a positive, finite `x` as a sum of two floats, with some 11 bits more than one holds.
#[inline(always)]
fn fine_ln<L: Lanes>(x: Real<'_, L>) -> (Real<'_, L>, Real<'_, L>) {
    let (k, m) = decompose(x);
    let f = m - 1.0;
    let (divisor, divisor_low) = x.constant(2.0).exact_add(f);
    let inverse = 1.0 / divisor;
    let s = f * inverse;
    let s_low = (-s).mul_add(divisor_low, (-s).cancelling_mul_add(divisor, f)) * inverse;

    // 2 atanh s = 2s + s³ c, and its slope is 2 (1 + z + z² + …).
    let (z, z_low) = s.exact_mul(s);
    let (cube, cube_low) = s.exact_mul(z);
    let (c, c_low) = x.constant(TWO_THIRDS[0]).exact_add(z.mul_add(fitted::atanh_fine(z), TWO_THIRDS[1]));
    let (rest, rest_low) = cube.exact_mul(c);
    let rest_low = s.mul_add(z_low, cube_low).mul_add(c, cube.mul_add(c_low, rest_low));
    let low = (s_low + s_low).mul_add(z.mul_add(z, z) + 1.0, rest_low);

    let (series, series_low) = (s + s).exact_add(rest);
    let (high, high_low) = (k * LN_2[0]).exact_add(series);
    (high, k.mul_add(LN_2[1], high_low + (series_low + low)))
}

/// `e^(high + low)`, with well under half a unit of error before its last rounding.
#[inline(always)]
fn fine_exp<'l, L: Lanes>(high: Real<'l, L>, low: Real<'l, L>) -> Real<'l, L> {
    let clamped = high.at_least(UNDERFLOW).at_most(OVERFLOW);
    let split = Split::new(clamped, 2.0 * high.bias());
    let low = split.n.mul_add(LN_2[1].times(-1.0), clamped.eq(high).select(low, 0.0));
    let r = split.high + low;
    let (sum, sum_low) = high.constant(1.0).exact_add(split.high);
    let (first, second) = split.factors();
    (sum + (r * r).mul_add(fitted::exp(r), sum_low + low)) * first * second
}

/// A power that a float can hold, such as 3², comes out exact.
#[inline(always)]
pub fn pow<'l, L: Lanes>(x: Real<'l, L>, y: Real<'l, L>) -> Real<'l, L> {
    let base = x.abs();
    let (ln, ln_low) = fine_ln(base);
    let (high, low) = y.exact_mul(ln_at_edges(base, ln));
    let magnitude = (y.eq(0.0) | base.eq(1.0)).select(1.0, fine_exp(high, y.mul_add(ln_low, low)));

    let half = y * 0.5;
    let is_odd = y.floor().eq(y) & half.floor().ne(half);
    let is_complex = y.floor().ne(y) & x.lt(0.0) & x.gt(f64::NEG_INFINITY);
    is_complex.select(f64::NAN, magnitude.signed_by(is_odd.select(x, 0.0)))
}

#[inline(always)]
pub fn softplus<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let split = Split::new((-x.abs()).at_least(UNDERFLOW), x.bias() + HEADROOM as f64);
    let power = split.shifted.low_bits_as_exponent();
    x.at_least(0.0) + ln_1p_up_to_1(small_exp_m1(split.r()).mul_add(power, power) * two_to(-HEADROOM))
}
