//! The three ways to a tail that both families share: a continued fraction, a power series and a normal limit.

use wengert_ir::Unary::{Ln1p, Sqrt};

use super::number::{Base, Mask, Number, Progress, is_below, reaches, recip};

/// Below this shape, a lower tail may be so near 1 that only the power series keeps the digits of the upper one.
pub const SMALL_SHAPE: f64 = 0.25;

/// A fraction takes about 7 ∛shape steps at the mean. From this shape on, the normal limit serves there instead.
const HUGE_SHAPE: f64 = 1e7;

/// Several times the steps that any expansion takes where it is used. An element that is still open then is NaN.
const MOST_STEPS: f64 = 8192.0;

/// Adds terms to `values[0]`, until one no longer counts in it or in its derivatives.
///
/// `next` takes the number of a step, from 2, and the last values. It gives the next term as `values[1]`.
#[cfg_attr(not(debug_assertions), inline(always))]
fn converge<N: Number, const K: usize>(
    values: [N; K],
    is_open: Mask<N>,
    tolerance: f64,
    next: impl Fn(N::Base, [N; K]) -> [N; K],
) -> N {
    let end = N::Base::repeat(
        Progress { count: values[0].base().constant(1.0), is_open, values },
        #[inline(always)]
        |last| {
            let count = last.count + 1.0;
            let mut values = next(count, last.values);
            values[1] = N::select(last.is_open, values[1], values[1].constant(0.0));
            values[0] = last.values[0] + values[1];
            let is_open = values[1].exceeds(values[0] * tolerance) & is_below(count, MOST_STEPS);
            Progress { count, is_open, values }
        },
    );
    let (nan, [sum, term]) = (end.count.constant(f64::NAN), [end.values[0], end.values[1]]);
    N::select(is_open & term.exceeds(sum * tolerance), N::uniform(nan, nan), sum)
}

/// What the terms of a continued fraction for the shape `a` are made of, at step `m`.
pub struct Step<N: Number> {
    pub m: N::Base,
    /// `a + m − 1`. At the first step it is 1 instead, which takes the factor `a` out of the whole fraction.
    pub lead: N,
    /// `1 / (a + 2m − 1)`.
    pub before: N,
    /// `1 / (a + 2m + 1)`.
    pub after: N,
}

/// `first + p₁ / (q₁ + p₂ / (q₂ + …))` by Steed's method, where `terms` gives each `[p, q]`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn fraction<N: Number>(
    a: N,
    first: N,
    is_open: Mask<N>,
    tolerance: f64,
    terms: impl Fn(Step<N>) -> [N; 2],
) -> N {
    let (one, after) = (a.constant(1.0), recip(a + 3.0));
    let [p, q] = terms(Step { m: one.base(), lead: one, before: recip(a + 1.0), after });
    let ratio = recip(q);
    converge(
        [p.mul_add(ratio, first), p * ratio, ratio, after],
        is_open,
        tolerance,
        #[inline(always)]
        |m, [sum, term, ratio, before]| {
            let after = recip(a.plus(m * 2.0 + 1.0));
            let [p, q] = terms(Step { m, lead: a.plus(m + -1.0), before, after });
            let next_ratio = recip(p.mul_add(ratio, q));
            [sum, -(p * ratio * next_ratio) * term, next_ratio, after]
        },
    )
}

/// `ln(1 + a Σ tₙ / (a + n))` over n ≥ 1, where `tₙ = tₙ₋₁ (x − pull / n)` and `t₀ = 1`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn ln_power_series<N: Number>(a: N, x: N, pull: N, is_open: Mask<N>, tolerance: f64) -> N {
    let first = (x - pull) / (a + 1.0);
    let sum = converge(
        [first, first, x - pull],
        is_open,
        tolerance,
        #[inline(always)]
        |n, [sum, _, power]| {
            let power = power * (x - pull.times(recip(n)));
            [sum, power / a.plus(n), power]
        },
    );
    (a * sum).apply(Ln1p)
}

/// Whether the normal limit serves, for a distribution of that `variance` and a point `gap` below its mean.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn is_nearly_normal<B: Base>(variance: B, gap: B) -> B::Mask {
    reaches(variance, HUGE_SHAPE) & (gap * (1.0 / 16.0) * gap).less(variance)
}

/// The z at which Φ(z) is the lower tail: Barndorff-Nielsen's `r + ln(u / r) / r`, expanded about the mean.
///
/// `p` is `b / (a + b)`, which is 1 for a gamma distribution, and `q` is `1 − p`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn normal_score<N: Number>(variance: N, gap: N, p: N, q: N) -> N {
    let spread = variance.apply(Sqrt);
    let (u, step) = (-gap / spread, -gap / variance);
    // r² = u² (1 + e), and `rate` is e / u.
    let (p2, q2) = (p * p, q * q);
    let inner = ((p2 * p2 - q2 * q2) * -0.4).mul_add(step, (p2 * p + q2 * q) * 0.5);
    let rate = inner.mul_add(step, (p2 - q2) * (-2.0 / 3.0)) / spread;
    let e = rate * u;
    let stretch = (e + 1.0).apply(Sqrt);
    u * stretch - rate * ((e * (1.0 / 6.0) + -0.25) * e + 0.5) / stretch
}
