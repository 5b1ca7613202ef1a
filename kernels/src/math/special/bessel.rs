//! Bessel functions of the orders 0 and 1: a polynomial in x² near 0, and one in 1 / x beyond.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::coefficients as fitted;
use crate::math::Lanes;
use crate::math::circular::{cos, sin};
use crate::math::exponential::exp;
use crate::math::real::Real;

#[inline(always)]
pub fn i0e<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let (a, z) = (x.abs(), x * x);
    let (decay, inverse) = (exp(-a.at_most(8.0)), 1.0 / a);
    let far = fitted::i0_far(inverse.mul_add(8.0, -0.5)) / a.sqrt();
    a.le(8.0).select((z * fitted::i0_near(z)).mul_add(decay, decay), far)
}

#[inline(always)]
pub fn i1e<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let (a, z) = (x.abs(), x * x);
    let (lead, inverse) = (exp(-a.at_most(8.0)) * (a * 0.5), 1.0 / a);
    let far = fitted::i1_far(inverse.mul_add(8.0, -0.5)) / a.sqrt();
    a.le(8.0).select((z * fitted::i1_near(z)).mul_add(lead, lead), far).signed_by(x)
}

/// What Hankel's form `√(2 / πx) (P cos χ − Q sin χ)` is made of, for x > 0.
///
/// The phase χ is x less an odd multiple of π / 4. That difference would be rounded, so sin x and cos x are mixed.
struct Wave<'l, L: Lanes> {
    /// The argument of the polynomials for P and Q.
    v: Real<'l, L>,
    inverse: Real<'l, L>,
    /// sin x + cos x.
    sum: Real<'l, L>,
    /// sin x − cos x.
    difference: Real<'l, L>,
    /// 1 / √(πx).
    height: Real<'l, L>,
}

impl<'l, L: Lanes> Wave<'l, L> {
    #[inline(always)]
    fn at(x: Real<'l, L>) -> Self {
        let (sin, cos, inverse) = (sin(x), cos(x), 1.0 / x);
        let (v, height) = ((inverse * inverse).mul_add(16.0, -0.5), (FRAC_2_SQRT_PI / 2.0) / x.sqrt());
        Self { v, inverse, sum: sin + cos, difference: sin - cos, height }
    }
}

#[inline(always)]
pub fn j0<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let (wave, z) = (Wave::at(x.abs()), x * x);
    let (p, q) = (fitted::j0_even(wave.v), fitted::j0_odd(wave.v) * wave.inverse);
    let far = p.mul_add(wave.sum, -q * wave.difference) * wave.height;
    x.abs().le(4.0).select(z.mul_add(fitted::j0_near(z - 8.0), 1.0), far)
}

#[inline(always)]
pub fn j1<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let (a, z) = (x.abs(), x * x);
    let wave = Wave::at(a);
    let (p, q) = (fitted::j1_even(wave.v), fitted::j1_odd(wave.v) * wave.inverse);
    let far = p.mul_add(wave.difference, q * wave.sum) * wave.height;
    a.le(4.0).select(z.mul_add(fitted::j1_near(z - 8.0), 1.0) * (a * 0.5), far).signed_by(x)
}
