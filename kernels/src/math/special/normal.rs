//! The normal distribution function Φ, its relatives and their inverses.
//!
//! Invariant: the functions of Φ start with the same operations, so compiled code that needs one and its slope
//! computes those once.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::coefficients as fitted;
use super::elementary::ln_of_complement_or;
use crate::math::Lanes;
use crate::math::exponential::exp;
use crate::math::logarithm::Logarithm;
use crate::math::real::{ByWidth, Real};

/// The normal density at 0.
const PEAK: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

/// `(x − centre) / (x + centre)`, which takes all x ≥ 0, infinity included, to the range from −1 to 1.
#[inline(always)]
fn compressed<L: Lanes>(x: Real<'_, L>, centre: f64) -> Real<'_, L> {
    let x = x.at_most(1e30);
    (x - centre) / (x + centre)
}

/// `exp(factor x²)`, for a power of two as the factor. The square's rounding, which would be magnified, is undone.
#[inline(always)]
fn exp_of_square<L: Lanes>(x: Real<'_, L>, factor: f64) -> Real<'_, L> {
    let x = x.abs().at_most(64.0);
    let (high, low) = x.exact_mul(x * factor);
    let rough = exp(high);
    rough.at_most(ByWidth::HUGE).mul_add(low, rough)
}

#[inline(always)]
fn positive_erfcx<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    fitted::erfcx(compressed(x, 4.0)) / (x + 0.5)
}

#[inline(always)]
pub fn erfcx<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let mirrored = positive_erfcx(x.abs());
    x.le(0.0).select(x.eq(0.0).select(1.0, exp_of_square(x, 1.0).mul_add(2.0, -mirrored)), mirrored)
}

/// Φ(−|x|), as the product of `exp(−x² / 2)` and a factor that does not underflow.
struct Tail<'l, L: Lanes> {
    bell: Real<'l, L>,
    factor: Real<'l, L>,
}

impl<'l, L: Lanes> Tail<'l, L> {
    #[inline(always)]
    fn of(x: Real<'l, L>) -> Self {
        let factor = x.eq(0.0).select(0.5, positive_erfcx(x.abs() * FRAC_1_SQRT_2) * 0.5);
        Self { bell: exp_of_square(x, -0.5), factor }
    }

    #[inline(always)]
    fn value(&self) -> Real<'l, L> {
        self.bell * self.factor
    }
}

#[inline(always)]
pub fn ndtr<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let tail = Tail::of(x).value();
    x.gt(0.0).select(1.0 - tail, tail)
}

#[inline(always)]
pub fn log_ndtr<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let (tail, below) = (Tail::of(x), x.at_most(0.0));
    below.mul_add(below * -0.5, ln_of_complement_or(x.gt(0.0), tail.value(), tail.factor))
}

/// φ(x) / Φ(x).
#[inline(always)]
pub fn log_ndtr_slope<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let (tail, is_above) = (Tail::of(x), x.gt(0.0));
    is_above.select(tail.bell * PEAK, PEAK) / is_above.select(1.0 - tail.value(), tail.factor)
}

/// x + φ(x) / Φ(x), whose terms would cancel for negative x.
#[inline(always)]
pub fn ndtr_gap<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    x.lt(0.0).select(fitted::ndtr_gap(compressed(-x, 5.0)) / (1.25 - x), x + log_ndtr_slope(x))
}

/// erfinv(`x`), given `1 − x²` without its cancellation. It is nearly √w, for `w = −ln(1 − x²)`.
///
/// `goes_far` says whether that complement can be less than any `x` that is a float would leave.
#[inline(always)]
fn inverse<'l, L: Lanes>(x: Real<'l, L>, complement: Real<'l, L>, goes_far: bool) -> Real<'l, L> {
    let ln = Logarithm::of(complement);
    let (w, near) = (-ln.value(), x * fitted::erfinv_near(-ln.plus(3.0)));
    let root = w.sqrt();
    let mut tail = root + fitted::erfinv_middle(root - 4.25);
    if goes_far {
        tail = w.lt(36.0).select(tail, root * fitted::erfinv_far(1.0 / root - 3.0 / 32.0));
    }
    let edge = complement.eq(0.0).select(f64::INFINITY, f64::NAN);
    (complement.gt(0.0) & w.lt(6.25)).select(near, complement.gt(0.0).select(tail, edge).signed_by(x))
}

#[inline(always)]
pub fn erfinv<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    inverse(x, (1.0 - x) * (1.0 + x), false)
}

#[inline(always)]
pub fn ndtri<L: Lanes>(p: Real<'_, L>) -> Real<'_, L> {
    inverse(p.mul_add(2.0, -1.0), p * 4.0 * (1.0 - p), true) * SQRT_2
}
