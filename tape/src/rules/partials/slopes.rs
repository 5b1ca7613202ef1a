//! The partials whose plain formulas would overflow, cancel or be singular.

use wengert_ir::{Binary, Unary};

use super::arithmetic::{Factor, Number};

/// 1 − x².
#[inline(always)]
pub(super) fn one_minus_square<N: Number>(x: N) -> N {
    // The plain form would cancel near ±1, and the slope of (1 − x)(1 + x) near 0.
    let square = x.clone().squared();
    let is_far = square.compared(Binary::Gt, 0.25);
    square.one_minus().unless(is_far, || x.clone().one_minus() * (x + 1.0))
}

/// `d / (x² + 1)`. Where the 1 no longer counts, dividing twice by `x` avoids the square.
#[inline(always)]
pub(super) fn over_square_plus_one<N: Number, D: Factor<N>>(d: D, x: N) -> D {
    let is_huge = x.clone().unary(Unary::Abs).compared(Binary::Gt, 1e9);
    let first = x.constant(1.0).unless(is_huge.clone(), || x.clone());
    d.over(first).over((x.clone().squared() + 1.0).unless(is_huge, || x))
}

/// `d 2ⁿ`, in two steps. The whole power could overflow while the product is finite.
#[inline(always)]
pub(super) fn times_power_of_two<N: Number, D: Factor<N>>(d: D, n: N) -> D {
    let half = (n.clone() * 0.5).unary(Unary::Floor);
    let power = |n: N| n.constant(1.0).binary(Binary::Ldexp, n);
    d.times(power(half.clone())).times(power(n.binary(Binary::Sub, half)))
}

/// The part of `d` that goes to `own` in a maximum or minimum. It loses where `own loses_if other` holds.
#[inline(always)]
pub(super) fn share<N: Number, D: Factor<N>>(d: D, own: N, loses_if: Binary, other: N) -> D {
    let loses = own.clone().binary(loses_if, other.clone());
    d.shared(own.binary(Binary::Eq, other), loses)
}

/// 1 / 2√x, for a sum of squares.
///
/// At 0 it is 0 by convention. That 0 is given as a square root, so that every higher derivative is NaN: a constant
/// would make the Hessian of a squared norm 0.
#[inline(always)]
pub(super) fn root_slope<N: Number>(x: N) -> N {
    let root = x.unary(Unary::Sqrt);
    (root.constant(0.5) / root.clone()).unless(root.compared(Binary::Eq, 0.0), || root)
}

/// `own / length`, where `length = hypot(own, other)`. At the origin it is 0, in the way of [`root_slope`].
#[inline(always)]
pub(in crate::rules) fn cosine<N: Number>(own: N, other: N, length: N) -> N {
    use Binary as B;
    // A length that has overflowed, or has lost digits as a subnormal, is found again at another scale.
    let (is_huge, is_tiny) = (length.compared(B::Eq, f64::INFINITY), length.compared(B::Lt, 1e-30));
    let is_zero = length.compared(B::Eq, 0.0);
    let scale = length.constant(1.0).replaced(is_huge.clone(), 0.5).replaced(is_tiny.clone(), 2_f64.powi(60));
    let (own, other) = (own * scale.clone(), other * scale);
    let divisor =
        length.clone().unless(is_huge.binary(B::Or, is_tiny), || own.clone().binary(B::Hypot, other.clone()));

    // Where `own` alone is infinite, the limit is its sign. That has no derivative, so `other / length` is added:
    // a 0 whose derivatives are computed zeros, which give NaN where they meet an infinite slope.
    let [own_is_infinite, other_is_infinite] =
        [own.clone(), other.clone()].map(|side| side.unary(Unary::Abs).compared(B::Eq, f64::INFINITY));
    let dominates = own_is_infinite.binary(B::And, other_is_infinite.unary(Unary::Not));
    let quotient = own.clone().unless(dominates.clone(), || other) / divisor.replaced(is_zero.clone(), 1.0);
    let cosine = quotient.clone().unless(dominates, || own.unary(Unary::Sign).binary(B::Add, quotient));
    cosine.unless(is_zero, || length.unary(Unary::Sqrt))
}

/// `other / (own² + other²)`, which is 0 at infinity. Dividing twice by the radius avoids its square.
#[inline(always)]
pub(super) fn turning_rate<N: Number>(own: N, other: N) -> N {
    // The radius itself may overflow, but not half of it.
    let reach = own.clone().unary(Unary::Abs).binary(Binary::Add, other.clone().unary(Unary::Abs));
    let scale = reach.constant(1.0).replaced(reach.compared(Binary::Eq, f64::INFINITY), 0.5);
    let other = other * scale.clone();
    let radius = (own * scale.clone()).binary(Binary::Hypot, other.clone());
    other.replaced(radius.compared(Binary::Eq, f64::INFINITY), 0.0) / radius.clone() / radius * scale
}

/// `y xʸ⁻¹`, the slope of `z = xʸ` in `x`. It is 0 where `y` is, although the power is infinite at x = 0.
#[inline(always)]
pub(super) fn base_slope<N: Number>(x: N, y: N, z: N) -> N {
    use Binary as B;
    let power = x.clone().binary(B::Pow, y.clone() - 1.0);
    if !x.is_real() {
        return y.binary(B::MulMasked, power);
    }
    // For a tiny x the power may overflow by less than a small y makes up for.
    let is_tiny = x.compared(B::Gt, 0.0).binary(B::And, x.compared(B::Lt, 1.0));
    let overflows = is_tiny.binary(B::And, power.compared(B::Eq, f64::INFINITY));
    y.clone().binary(B::MulMasked, power).unless(overflows, || y * z / x)
}

/// `z ln x`, the slope of `z = xʸ` in `y`. It is 0 where `z` is.
#[inline(always)]
pub(super) fn exponent_slope<N: Number>(x: N, y: N, z: N) -> N {
    let is_zero = x.compared(Binary::Eq, 0.0);
    let usual = z.binary(Binary::MulMasked, x.clone().unary(Unary::Ln));
    if !x.is_real() {
        return usual;
    }
    // At x = 0 the derivatives of that product would meet as 0 · ∞. But towards 0, ln x grows more slowly than any
    // power, so each has the limit of the same derivative of −x^(y − ε): 0 or an infinity.
    usual.unless(is_zero, || -x.binary(Binary::Pow, y * (1.0 - f64::from(f32::EPSILON)) - 1e-37))
}
