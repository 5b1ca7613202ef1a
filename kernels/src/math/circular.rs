//! The circular functions and their inverses.
//!
//! Invariant: sine, cosine and tangent reduce their argument by the same operations, and the first two
//! evaluate the same polynomials, so a compiler that shares subexpressions gets both for the price of one.

use std::f64::consts::FRAC_2_PI;

use super::coefficients::{self as fitted, HALF_PI};
use super::real::{Bits, ByWidth, Mask, Real};
use super::{Lanes, Routine};

/// From here on, three floats do not hold enough of π.
const FAR: ByWidth = ByWidth(1e5, 1e12);

/// An angle, as `n` quarter turns plus `r`.
struct Turns<'l, L: Lanes> {
    n: Real<'l, L>,
    /// Its low bits are those of `n`.
    quadrant: Bits<'l, L>,
    /// `r`, with one, two and all three parts of π / 2 taken off.
    r: [Real<'l, L>; 3],
    /// r².
    z: Real<'l, L>,
    is_odd: Mask<'l, L>,
    is_far: Mask<'l, L>,
}

impl<'l, L: Lanes> Turns<'l, L> {
    #[inline(always)]
    fn of(x: Real<'l, L>) -> Self {
        let (n, shifted) = x.nearest(FRAC_2_PI, 0.0);
        let first = n.cancelling_mul_add(HALF_PI[0].times(-1.0), x);
        let second = n.cancelling_mul_add(HALF_PI[1].times(-1.0), first);
        let (quadrant, one) = (shifted.bits(), x.integer(1));
        Self {
            n,
            quadrant,
            r: [first, second, n.mul_add(HALF_PI[2].times(-1.0), second)],
            // The last part matters only where the square does not, so the polynomials need not wait for it.
            z: second * second,
            is_odd: (quadrant & one).eq(one),
            is_far: x.abs().ge(FAR),
        }
    }

    #[inline(always)]
    fn sin_cos(&self) -> (Real<'l, L>, Real<'l, L>) {
        let (r, z) = (self.r[2], self.z);
        // Adding 0 to the cube keeps the sign of a zero angle.
        (r.mul_add(z, 0.0).mul_add(fitted::sin(z), r), z.mul_add(fitted::cos(z), 1.0))
    }
}

/// `value`, negated in the last two of each four quadrants.
#[inline(always)]
fn by_half_turn<'l, L: Lanes>(value: Real<'l, L>, quadrant: Bits<'l, L>) -> Real<'l, L> {
    value.signed_by((quadrant << if value.0.is_double() { 62 } else { 30 }).real())
}

#[inline(always)]
pub fn sin<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let turns = Turns::of(x);
    let (sin, cos) = turns.sin_cos();
    by_half_turn(turns.is_odd.select(cos, sin), turns.quadrant).patched(turns.is_far, Routine::Sine, x, 0.0)
}

#[inline(always)]
pub fn cos<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let turns = Turns::of(x);
    let (sin, cos) = turns.sin_cos();
    let near = by_half_turn(turns.is_odd.select(sin, cos), turns.quadrant + x.integer(1));
    near.patched(turns.is_far, Routine::Sine, x, 1.0)
}

/// `r / c` or `−c / r`, for `c = r cot r`.
#[inline(always)]
pub fn tan<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let Turns { n, r: [first, _, r], z, is_odd, is_far, .. } = Turns::of(x);
    // The tangent magnifies the rounding of a large `r`, so `c` makes up for it, by roughly `lost / r`.
    let lost = n.mul_add(HALF_PI[2], n.cancelling_mul_add(HALF_PI[1], r - first));
    let c = z.mul_add(fitted::cot(z), lost * r * z.mul_add(-7.0, 6.2)) + 1.0;
    let dividend = is_odd.select(-c, r).patched(is_far, Routine::Sine, x, 0.0);
    dividend / is_odd.select(r, c).patched(is_far, Routine::Sine, x, 1.0)
}

/// `quarters · π / 2 + times · asin(s)`, where `s` is `|x|` if `is_small`, and otherwise `√((1 − |x|) / 2)`.
#[inline(always)]
fn arcsine<'l, L: Lanes>(
    x: Real<'l, L>,
    is_small: Mask<'l, L>,
    quarters: Real<'l, L>,
    times: Real<'l, L>,
) -> Real<'l, L> {
    let z = is_small.select(x * x, x.abs().mul_add(-0.5, 0.5));
    let lead = times * is_small.select(x.abs(), z.sqrt());
    quarters.mul_add(HALF_PI[0], lead) + (lead * z).mul_add(fitted::asin(z), quarters * HALF_PI[1])
}

#[inline(always)]
pub fn asin<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let is_small = x.abs().le(0.5);
    arcsine(x, is_small, is_small.select(0.0, 1.0), is_small.select(1.0, -2.0)).signed_by(x)
}

#[inline(always)]
pub fn acos<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let is_small = x.abs().le(0.5);
    let quarters = is_small.select(1.0, x.lt(0.0).select(2.0, 0.0));
    arcsine(x, is_small, quarters, is_small.select(-1.0, 2.0).signed_by(x))
}

/// `quarters · π / 2 + atan q`, for `|q| ≤ 1 / 2`.
#[inline(always)]
fn arctangent<'l, L: Lanes>(quarters: Real<'l, L>, q: Real<'l, L>) -> Real<'l, L> {
    let z = q * q;
    quarters.mul_add(HALF_PI[0], q + (q * z).mul_add(fitted::atan(z), quarters * HALF_PI[1]))
}

#[inline(always)]
pub fn atan<L: Lanes>(x: Real<'_, L>) -> Real<'_, L> {
    let a = x.abs();
    let (is_low, is_high) = (a.le(0.5), a.ge(2.0));
    let q = is_low.select(a, is_high.select(-1.0, a - 1.0)) / is_low.select(1.0, is_high.select(a, a + 1.0));
    arctangent(is_low.select(0.0, is_high.select(1.0, 0.5)), q).signed_by(x)
}

#[inline(always)]
pub fn atan2<'l, L: Lanes>(y: Real<'l, L>, x: Real<'l, L>) -> Real<'l, L> {
    // A NaN ends up in one or the other.
    let (less, more) = (y.abs().at_most(x.abs()), x.abs().at_least(y.abs()));
    let (is_infinite, is_middle) = (less.eq(f64::INFINITY), (less + less).gt(more));
    // Halving keeps the sum finite, but would round a subnormal.
    let scale = less.gt(1.0).select(0.5, 1.0);
    let dividend = is_infinite.select(0.0, is_middle.select((less - more) * scale, less));
    let divisor = is_middle.select(less.mul_add(scale, more * scale), more.eq(0.0).select(1.0, more));
    let (quarters, q) = ((is_middle | is_infinite).select(0.5, 0.0), dividend / divisor);

    let is_steep = y.abs().gt(x.abs());
    let (quarters, q) = (is_steep.select(1.0 - quarters, quarters), is_steep.select(-q, q));
    let is_left = x.constant(1.0).signed_by(x).lt(0.0);
    arctangent(is_left.select(2.0 - quarters, quarters), q.signed_by(x)).signed_by(y)
}
