//! The powers and gamma functions in front of each expansion, in forms whose large terms do not cancel.

use std::f64::consts::TAU;

use wengert_ir::Unary::{Ln, Ln1p, LnGamma};

use super::number::{Base, Number, is_below, recip};
use crate::math::BERNOULLI;

/// From here on, Stirling's series reaches the last bit.
const LARGE: u32 = 10;

/// Term `k` of Stirling's series for ln Γ(x) is this, over x to the power `2k + 1`.
#[inline(always)]
fn stirling(k: usize) -> f64 {
    BERNOULLI[k] / ((2 * k + 1) * (2 * k + 2)) as f64
}

/// ln Γ(1 + a), also for an `a` that the sum would round away.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn ln_factorial<N: Number>(a: N) -> N {
    const SLOPE_AT_0: f64 = -0.577_215_664_901_532_9;
    let sum = a + 1.0;
    sum.apply(LnGamma).plus((a.base() - (sum.base() + -1.0)) * SLOPE_AT_0)
}

/// `a ln(a / x) + x − a`, where `gap` is `a − x`.
#[cfg_attr(not(debug_assertions), inline(always))]
fn deviance<N: Number>(a: N, x: N, gap: N) -> N {
    // ln(a / x) is 2 atanh v, whose first term cancels most of the gap.
    let v = gap * 0.5 / (a - gap * 0.5);
    let (z, mut series) = (v * v, v.constant(1.0 / 25.0));
    for k in (1..12).rev() {
        series = series * z + 1.0 / f64::from(2 * k + 1);
    }
    let near = (z * series * 2.0).mul_add(a, gap) * v;
    N::select(is_below(z, 0.04), near, -a.mul_add((x / a).apply(Ln), gap))
}

/// The logarithm of Poisson's weight `xᵃ e⁻ˣ / Γ(1 + a)`, where `gap` is `a − x`. If `is_lowered`, that is over `x`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn ln_poisson<N: Number>(a: N, x: N, gap: N, is_lowered: bool) -> N {
    let (is_small, mut small, mut large) = (is_below(a, LARGE.into()), a, a);
    if N::Base::may_hold(is_small) {
        small = (a + -f64::from(is_lowered)).mul_add(x.apply(Ln), -x) - ln_factorial(a);
    }
    if N::Base::may_hold(!is_small) {
        let (inverse, mut series) = (recip(a), a.constant(stirling(BERNOULLI.len() - 1)));
        for k in (0..BERNOULLI.len() - 1).rev() {
            series = series * (inverse * inverse) + stirling(k);
        }
        large = -series.mul_add(inverse, deviance(a, x, gap)) - (a.apply(Ln) + TAU.ln()) * 0.5;
        if is_lowered {
            large = large - x.apply(Ln);
        }
    }
    N::select(is_small, small, large)
}

/// ln Γ(b + a) − ln Γ(b), for a small `a`. Every term has the factor `a`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn ln_rising<N: Number>(b: N, a: N) -> N {
    // Each step up from `b` divides by 1 + a / (b + k). This is the product of those, less 1.
    let mut excess = a.constant(0.0);
    for k in (1..LARGE).rev() {
        excess = (a / (b + f64::from(k))).mul_add(excess + 1.0, excess);
    }
    let y = b + f64::from(LARGE);
    let (u, v) = (recip(y), recip(y + a));
    // The difference of Stirling's series, by Horner's rule for divided differences.
    let (mut value, mut divided) = (a.constant(0.0), a.constant(0.0));
    for k in (0..BERNOULLI.len()).rev() {
        divided = divided.mul_add(u * u, value);
        value = value * (v * v) + stirling(k);
    }
    let series = -(a * u * v) * (u * (u + v)).mul_add(divided, value);
    let leading = (y + -0.5).mul_add((a * u).apply(Ln1p), a * ((y + a).apply(Ln) + -1.0));
    leading + series - excess.apply(Ln1p) - (a / b).apply(Ln1p)
}
