//! The slopes of the special functions whose textbook formulas are 0 / 0 at the origin, or cancel far from it.
//!
//! There a series takes over. It has more terms than the slope needs, since its derivatives are the higher ones.

use std::f64::consts::PI;

use wengert_ir::{Binary, Unary};

use super::arithmetic::Number;

/// √(2π).
pub(super) const SQRT_2_PI: f64 = 2.506_628_274_631_000_5;

/// `Σ cₖ wᵏ` over `k` below `TERMS`, where `c₀` is `first` and `ratio(k)` is `cₖ₊₁ / cₖ`.
fn series<const TERMS: usize, N: Number>(w: N, first: f64, ratio: impl Fn(f64) -> f64) -> N {
    let mut coefficients = [first; TERMS];
    for k in 1..TERMS {
        coefficients[k] = coefficients[k - 1] * ratio((k - 1) as f64);
    }
    let (&last, others) = coefficients.split_last().expect("a series has terms");
    others.iter().rev().fold(w.constant(last), |sum, &coefficient| sum * w.clone() + coefficient)
}

fn magnitude_is<N: Number>(x: &N, comparison: Binary, bound: f64) -> N {
    x.clone().unary(Unary::Abs).compared(comparison, bound)
}

/// `(cos πx − z) / x`, for `z = sinc x`.
pub(super) fn sinc_slope<N: Number>(x: N, z: N) -> N {
    // Whole periods come off exactly before π multiplies.
    let phase = x.clone().minus((x.clone() * 0.5).unary(Unary::Round) * 2.0) * PI;
    let usual = phase.unary(Unary::Cos).minus(z) / x.clone();
    usual.unless(magnitude_is(&x, Binary::Lt, 0.5), || {
        let ratio = |k: f64| -PI * PI / ((2.0 * k + 2.0) * (2.0 * k + 5.0));
        series::<14, N>(x.clone().squared(), -PI * PI / 3.0, ratio) * x
    })
}

/// Within this of 0, a Bessel function of the order 1 over `x` comes from its series.
const NEAR: f64 = 1.5;

/// I₁(x) / x for `w = x²`, and J₁(x) / x for `w = −x²`.
fn first_order_over_x<N: Number>(w: N) -> N {
    series::<13, N>(w, 0.5, |k| 0.25 / ((k + 1.0) * (k + 2.0)))
}

/// `J₀(x) − z / x`, for `z = J₁(x)`.
pub(super) fn j1_slope<N: Number>(x: N, z: N) -> N {
    let is_near = magnitude_is(&x, Binary::Lt, NEAR);
    let quotient = (z / x.clone()).unless(is_near, || first_order_over_x(-x.clone().squared()));
    x.unary(Unary::J0).minus(quotient)
}

/// `usual` for a moderate `x`. Beyond, `sign` times the slope of the asymptotic series of Iₙ(|x|) / exp |x|.
fn unless_far<N: Number>(usual: N, n: f64, x: N, sign: impl FnOnce() -> N) -> N {
    // Where the series' least term is below the last place.
    let far = if x.is_double() { 25.0 } else { 10.0 };
    usual.unless(magnitude_is(&x, Binary::Gt, far), || {
        let x = x.unary(Unary::Abs);
        let ratio = |k: f64| {
            ((2.0 * k + 1.0).powi(2) - 4.0 * n * n) / (8.0 * far * (k + 1.0)) * (k + 1.5) / (k + 0.5)
        };
        let sum = series::<21, N>(x.constant(far) / x.clone(), -0.5 / SQRT_2_PI, ratio);
        sum * sign() * x.clone().unary(Unary::Rsqrt) / x
    })
}

/// `i1e(x) − z sign x`, for `z = i0e(x)`.
pub(super) fn i0e_slope<N: Number>(x: N, z: N) -> N {
    let sign = x.clone().unary(Unary::Sign);
    unless_far(x.clone().unary(Unary::I1e).minus(z * sign.clone()), 0.0, x, || sign)
}

/// `i0e(x) − z / x − z sign x`, for `z = i1e(x)`.
pub(super) fn i1e_slope<N: Number>(x: N, z: N) -> N {
    let quotient = (z.clone() / x.clone()).unless(magnitude_is(&x, Binary::Lt, NEAR), || {
        first_order_over_x(x.clone().squared()) * (-x.clone().unary(Unary::Abs)).unary(Unary::Exp)
    });
    let usual = x.clone().unary(Unary::I0e).minus(quotient).minus(z * x.clone().unary(Unary::Sign));
    let one = x.constant(1.0);
    unless_far(usual, 1.0, x, || one)
}

/// `usual`, but far to the left `of_slope` of the slope of `gap = x + Φ′(x) / Φ(x)`.
///
/// There `gap` is `1 / (−x + h)`, for Laplace's continued fraction `h = 2 / (−x + 3 / (−x + …))`, and its slope is
/// `gap (h − gap)`. Neither that nor its derivatives cancel.
fn unless_far_left<N: Number>(usual: N, x: N, gap: N, of_slope: impl FnOnce(N) -> N) -> N {
    usual.unless(x.compared(Binary::Lt, -8.0), || {
        let h = (2..=20).rev().fold(x.constant(0.0), |h, k| x.constant(k.into()) / h.minus(x.clone()));
        of_slope(h.minus(gap.clone()) * gap)
    })
}

/// `z (x + z)`, which is minus the slope of `z = Φ′(x) / Φ(x)`.
pub(super) fn log_ndtr_concavity<N: Number>(x: N, z: N) -> N {
    let gap = x.clone().unary(Unary::NdtrGap);
    unless_far_left(z * gap.clone(), x, gap, N::one_minus)
}

/// `1 − z (z − x)`, for `z = x + Φ′(x) / Φ(x)`.
pub(super) fn ndtr_gap_slope<N: Number>(x: N, z: N) -> N {
    unless_far_left((x.clone().unary(Unary::LogNdtrSlope) * z.clone()).one_minus(), x, z, |slope| slope)
}

/// `ψ′(a + b) − ψ′(a)`: the difference of the poles at 0, and that of the rest, which is ψ′ one further on.
///
/// Where `b` is small the second would cancel, and is expanded about the midpoint.
pub(super) fn digamma_gap_slope<N: Number>(a: N, b: N) -> N {
    let (sum, next) = (a.clone().plus(b.clone()), a.clone() + 1.0);
    let poles = b.clone() / sum.clone() / a.clone()
        * (a.constant(1.0) / a.clone()).plus(a.constant(1.0) / sum.clone());
    let rest = (sum + 1.0).unary(Unary::Trigamma).minus(next.clone().unary(Unary::Trigamma));
    let rest = rest.unless((b.clone() * 128.0).binary(Binary::Lt, next.clone()), || {
        let middle = next.plus(b.clone() * 0.5);
        let [second, fourth, sixth] =
            [2.0, 4.0, 6.0].map(|order| b.constant(order).binary(Binary::Polygamma, middle.clone()));
        let inner = (sixth * b.clone() * b.clone() * (1.0 / 80.0)).plus(fourth);
        (inner * b.clone() * b.clone() * (1.0 / 24.0)).plus(second) * b
    });
    rest.minus(poles)
}
