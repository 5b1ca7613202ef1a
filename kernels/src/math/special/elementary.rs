//! The relatives of the logarithm and the exponential, the cube root and `sinc`.

use std::f64::consts::LN_2;

use super::coefficients::{self as fitted, LOG2_E, LOG10_2, LOG10_E};
use crate::math::Lanes;
use crate::math::exponential::{HEADROOM, Split, UNDERFLOW, small_exp_m1};
use crate::math::logarithm::{Logarithm, decompose, ln, ln_1p, ln_at_edges, softplus};
use crate::math::real::{ByWidth, Mask, Real, two_to};

/// Beyond this, asinh x and acosh x are ln 2x to the last bit. Its square is finite.
const FAR: ByWidth = ByWidth(two_to(30), two_to(60));

#[inline(always)]
pub fn trunc<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    x.abs().floor().signed_by(x)
}

#[inline(always)]
pub fn asinh<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let (a, square) = (x.abs(), x * x);
    let near = a + square / (1.0 + (square + 1.0).sqrt());
    (ln_1p(a.gt(FAR).select(a, near)) + a.gt(FAR).select(LN_2, 0.0)).signed_by(x)
}

#[inline(always)]
pub fn acosh<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let excess = x - 1.0;
    let near = excess + excess.mul_add(excess, excess + excess).sqrt();
    ln_1p(x.gt(FAR).select(x, near)) + x.gt(FAR).select(LN_2, x.lt(1.0).select(f64::NAN, 0.0))
}

#[inline(always)]
pub fn atanh<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let a = x.abs();
    (ln_1p((a + a) / (1.0 - a)) * 0.5).signed_by(x)
}

#[inline(always)]
pub fn log2<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    ln_at_edges(x, Logarithm::in_base(x, [ByWidth(1.0, 1.0), ByWidth(0.0, 0.0)], LOG2_E))
}

#[inline(always)]
pub fn log10<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    ln_at_edges(x, Logarithm::in_base(x, LOG10_2, LOG10_E))
}

#[inline(always)]
pub fn exp2<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let x = x.at_least(ByWidth(-151.0, -1076.0)).at_most(ByWidth(129.0, 1025.0));
    let (n, shifted) = x.nearest(1.0, 2.0 * x.bias());
    let split = Split { n, shifted, high: (x - n) * LN_2 };
    let (first, second) = split.factors();
    small_exp_m1(split.high).mul_add(first, first) * second
}

/// A first guess, and Newton's method. The last residual is exact, so a cube has its exact root.
#[inline(always)]
pub fn cbrt<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let a = x.abs();
    let (k, m) = decompose(a);
    let (third, shifted) = k.nearest(1.0 / 3.0, x.bias());
    // Taking out a power of 8 leaves the exponent −1, 0 or 1.
    let left = third.mul_add(-3.0, k);
    let (is_low, is_high) = (left.lt(0.0), left.gt(0.0));
    let cube = m * is_low.select(0.5, is_high.select(2.0, 1.0));
    let inverse = fitted::inverse_cbrt(m - 1.0) * is_low.select(1.259_921, is_high.select(0.793_700_5, 1.0));
    let rate = inverse * inverse * (-1.0 / 3.0);
    let mut root = cube * (inverse * inverse);
    if x.0.is_double() {
        root = (root * root).mul_add(root, -cube).mul_add(rate, root);
        root = (root * root).mul_add(root, -cube).mul_add(rate, root);
    }
    let (square, square_low) = root.exact_mul(root);
    let root = square_low.mul_add(root, square.cancelling_mul_add(root, -cube)).mul_add(rate, root);
    (a.gt(0.0) & a.lt(f64::INFINITY)).select((root * shifted.low_bits_as_exponent()).signed_by(x), x)
}

/// `±ln(1 + (1 − 2p) / p)`, for the lesser `p` of `x` and `1 − x`. Near ½ the difference is exact.
#[inline(always)]
pub fn logit<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let p = x.abs().at_most(1.0 - x);
    let is_subnormal = p.lt(ByWidth::TINY);
    let excess = p.mul_add(-2.0, 1.0) / is_subnormal.select(p * two_to(64), p);
    let magnitude = ln_1p(excess) + is_subnormal.select(64.0 * LN_2, 0.0);
    (x.lt(0.0) | x.gt(1.0)).select(f64::NAN, magnitude.signed_by(x - 0.5))
}

#[inline(always)]
pub fn log_sigmoid<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    -softplus(-x)
}

/// ln(1 − `p`) where `is_complement`, and ln `other` elsewhere, for the price of one logarithm.
#[inline(always)]
pub fn ln_of_complement_or<'l, L: Lanes>(
    is_complement: Mask<'l, L>,
    p: Real<'l, L>,
    other: Real<'l, L>,
) -> Real<'l, L> {
    let rounded = 1.0 - p;
    let lost = (1.0 - rounded) - p;
    // `1 + p` stands for 1 / (1 − p). They differ only where what was lost hardly counts.
    ln(is_complement.select(rounded, other)) + is_complement.select(lost.mul_add(p, lost), 0.0)
}

#[inline(always)]
pub fn log1mexp<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let split = Split::new((-x).at_least(UNDERFLOW).at_most(0.25), x.bias() + HEADROOM as f64);
    let (power, rise) = (split.shifted.low_bits_as_exponent(), small_exp_m1(split.r()));
    ln_of_complement_or(split.n.lt(0.0), rise.mul_add(power, power) * two_to(-HEADROOM), -rise)
}

/// With `x = n + r` for a whole `n`, it is `(−1)ⁿ sinc(r) r / x`.
#[inline(always)]
pub fn sinc<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let n = x.round();
    let (r, half) = (x - n, n * 0.5);
    let (z, share) = (r * r, n.eq(0.0).select(1.0, half.floor().eq(half).select(r, -r) / x));
    (z * fitted::sinc(z)).mul_add(share, share)
}

/// `x` times a logarithm of `y`, but 0 where `x` is, unless `y` is NaN.
#[inline(always)]
pub fn times_logarithm<'l, L: Lanes>(x: Real<'l, L>, y: Real<'l, L>, logarithm: Real<'l, L>) -> Real<'l, L> {
    (x.eq(0.0) & y.eq(y)).select(0.0, x * logarithm)
}
