//! The functions that need no polynomial.

use super::real::{ByWidth, Mask, Real, two_to};
use super::{Lanes, Routine};

#[inline(always)]
pub fn sign<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    x.abs().gt(0.0).select(x.constant(1.0).signed_by(x), x)
}

/// Both operands are scaled by the power of two that brings the greater near 1.
#[inline(always)]
pub fn hypot<'l, L: Lanes>(x: Real<'l, L>, y: Real<'l, L>) -> Real<'l, L> {
    let (a, b) = (x.abs(), y.abs());
    let greater = a.at_least(b).at_least(ByWidth::TINY).at_most(ByWidth(two_to(126), two_to(1022)));
    let binade = greater.bits() & x.bits_of(f64::INFINITY);
    let scale = (x.bits_of(1.0) + x.bits_of(1.0) - binade).real();
    let (p, q) = (a * scale, b * scale);
    let length = p.mul_add(p, q * q).sqrt() * binade.real();
    (a.eq(f64::INFINITY) | b.eq(f64::INFINITY)).select(f64::INFINITY, length)
}

#[inline(always)]
pub fn exponent<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let a = x.abs();
    let is_subnormal = a.lt(ByWidth::TINY);
    let field = is_subnormal.select(a * two_to(64), a).bits() >> x.fraction_bits();
    let whole = x.constant(ByWidth::WHOLE);
    let power = (field | whole.bits()).real() - whole - is_subnormal.select(x.bias() + 64.0, x.bias());
    (a.gt(0.0) & a.lt(f64::INFINITY)).select(power, 0.0)
}

/// 2ⁿ is applied in thirds, each a normal number. Together they reach from the least float to the greatest.
#[inline(always)]
pub fn ldexp<'l, L: Lanes>(x: Real<'l, L>, n: Real<'l, L>) -> Real<'l, L> {
    let reach = 3.0 * (x.bias() - 3.0);
    let n = n.at_least(-reach).at_most(reach);
    let (third, shifted) = n.nearest(1.0 / 3.0, x.bias());
    let factor = shifted.low_bits_as_exponent();
    let last = (third.mul_add(-2.0, n) + x.shift(x.bias())).low_bits_as_exponent();
    n.ne(n).select(n, x * factor * factor * last)
}

/// The exact remainder of `|x| / |y|`, and whether it is that of a negative quotient and not 0.
#[inline(always)]
fn truncated<'l, L: Lanes>(x: Real<'l, L>, y: Real<'l, L>) -> (Real<'l, L>, Mask<'l, L>) {
    let (a, b) = (x.abs(), y.abs());
    let quotient = (a / b).floor();
    // Rounding may have made the quotient one too great.
    let rest = (-quotient).mul_add(b, a);
    let rest = a.lt(b).select(a, rest.lt(0.0).select(rest + b, rest));
    let is_inexact = if x.0.fuses() { quotient.ge(ByWidth::WHOLE) } else { quotient.gt(1.0) };
    let rest = rest.patched(is_inexact, Routine::Fmod, a, b);
    (rest, rest.signed_by(x).signed_by(y).lt(0.0))
}

#[inline(always)]
pub fn remainder<'l, L: Lanes>(x: Real<'l, L>, y: Real<'l, L>) -> Real<'l, L> {
    let (rest, wraps) = truncated(x, y);
    wraps.select(y.abs() - rest, rest).signed_by(y)
}

#[inline(always)]
pub fn floor_divide<'l, L: Lanes>(x: Real<'l, L>, y: Real<'l, L>) -> Real<'l, L> {
    let (rest, wraps) = truncated(x, y);
    let whole = ((x.abs() - rest) / y.abs()).round();
    let magnitude = y.eq(0.0).select(x.abs() / y.abs(), wraps.select(whole + 1.0, whole));
    magnitude.signed_by(x).signed_by(y)
}
