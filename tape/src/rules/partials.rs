//! The partial derivative of each elementwise op, for tensors and for plain numbers alike.
//!
//! A rule multiplies `d`, a tangent or a cotangent, by one partial. The operands are `x` and `y`, and the
//! result is `z`. A rule reuses `z` wherever that loses no accuracy.

use std::f64::consts::FRAC_2_SQRT_PI;
use std::ops::{Add, Div, Mul, Neg, Sub};

use wengert_ir::{Binary, Op, Unary};

use super::{NOTHING, Saves, X, Y, Z};

/// What a rule computes with.
pub(super) trait Number:
    Clone
    + Neg<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
{
    /// `value`, in its dtype.
    fn constant(&self, value: f64) -> Self;
    fn unary(self, op: Unary) -> Self;
    fn binary(self, op: Binary, other: Self) -> Self;
    /// Selects by the result of a comparison.
    fn choose(self, yes: Self, no: Self) -> Self;

    /// It, but `careful()` where the comparison `is_rare` holds. That is not computed if it is known not to.
    fn unless(self, is_rare: Self, careful: impl FnOnce() -> Self) -> Self;

    #[inline(always)]
    fn compared(&self, op: Binary, value: f64) -> Self {
        self.clone().binary(op, self.constant(value))
    }

    /// It, but `value` where `mask` holds.
    #[inline(always)]
    fn replaced(self, mask: Self, value: f64) -> Self {
        let value = self.constant(value);
        self.unless(mask, || value)
    }

    #[inline(always)]
    fn squared(self) -> Self {
        self.unary(Unary::Square)
    }

    #[inline(always)]
    fn taken_from_one(self) -> Self {
        self.constant(1.0).binary(Binary::Sub, self)
    }
}

/// The values of one application of an op. A rule asks for each at most once, so it may be moved out.
pub(super) trait Operands {
    type Number: Number;

    fn get(&self, k: usize) -> Self::Number;
    fn z(&self) -> Self::Number;
}

/// What a partial multiplies.
pub(super) trait Factor<N> {
    fn times(self, slope: N) -> Self;
    fn over(self, divisor: N) -> Self;
    /// Half of it where `ties`, and absent where `loses`.
    fn shared(self, ties: N, loses: N) -> Self;
    /// The product with a factor whose zeros are absent.
    fn times_mask(self, mask: N) -> Self;
    /// The product with a factor that is absent where it is −0.
    fn times_marked(self, marked: N) -> Self;
}

/// Whether the op is constant where it is defined, or has no float result.
#[inline(always)]
pub fn is_flat(op: &Op) -> bool {
    match op {
        Op::Unary(op) => matches!(
            op,
            Unary::Sign
                | Unary::Floor
                | Unary::Ceil
                | Unary::Round
                | Unary::Exponent
                | Unary::Not
                | Unary::Presence
        ),
        Op::Binary(op) => {
            op.is_comparison() || matches!(op, Binary::FloorDiv | Binary::And | Binary::Or | Binary::Xor)
        }
        _ => false,
    }
}

/// What the partial with respect to operand `k` reads, or `None` if there is no such partial.
#[inline(always)]
pub(super) fn saves(op: &Op, k: usize) -> Option<Saves> {
    use {Binary as B, Unary as U};
    Some(match op {
        Op::Unary(U::Neg | U::UnsignZero) | Op::Binary(B::Add | B::Sub) | Op::Cast(_) | Op::Barrier => {
            NOTHING
        }
        Op::Unary(U::Sqrt | U::Rsqrt | U::Exp | U::Tan) => Z,
        Op::Unary(U::Sech2) => X | Z,
        Op::Unary(_) | Op::Select => X,
        Op::Binary(B::Mul | B::MulMasked | B::MulPresent) => [Y, X][k],
        Op::Binary(B::Div | B::DivPresent) => [Y, Y | Z][k],
        Op::Binary(B::Rem) => [NOTHING, X | Y][k],
        Op::Binary(B::Pow | B::Hypot) => X | Y | Z,
        Op::Binary(B::Ldexp) if k == 1 => return None,
        Op::Binary(B::Ldexp) => Y,
        Op::Binary(B::Polygamma) | Op::Redirect if k == 0 => return None,
        Op::Redirect => NOTHING,
        _ => X | Y,
    })
}

/// Whether the partial with respect to operand `k` has a minus sign, which its rule leaves out.
#[inline(always)]
pub(super) fn is_negated(op: &Op, k: usize) -> bool {
    matches!(
        (op, k),
        (Op::Unary(Unary::Neg | Unary::Cos | Unary::Acos), _)
            | (Op::Binary(Binary::Sub | Binary::Div | Binary::DivPresent | Binary::Rem | Binary::Atan2), 1)
    )
}

#[inline(always)]
pub(super) fn of_one<N: Number, D: Factor<N>>(op: Unary, at: &impl Operands<Number = N>, d: D) -> D {
    use Unary as U;
    let (x, z) = (|| at.get(0), || at.z());
    match op {
        U::Neg | U::UnsignZero => d,
        U::Abs => d.times(x().unary(U::Sign)),
        U::Square => d.times(x() * 2.0),
        U::Sqrt => d.over(z() * 2.0),
        U::NormRoot => d.times(root_slope(x())),
        // −z³/2 needs no division. Halving first puts off the overflow.
        U::Rsqrt => {
            let z = z();
            d.times(z.clone() * -0.5 * z.squared())
        }
        U::Exp => d.times(z()),
        // z + 1 would cancel for negative x.
        U::ExpM1 => d.times(x().unary(U::Exp)),
        U::Ln => d.over(x()),
        U::Ln1p => d.over(x() + 1.0),
        U::Sin => d.times(x().unary(U::Cos)),
        U::Cos => d.times(x().unary(U::Sin)),
        U::Tan => d.times(z().squared() + 1.0),
        // 1 − x² would cancel near ±1, and the slope of (1 − x)(1 + x) near 0.
        U::Asin | U::Acos => {
            let x = x();
            let square = x.clone().squared();
            let is_far = square.compared(Binary::Gt, 0.25);
            let gap = square.taken_from_one().unless(is_far, || x.clone().taken_from_one() * (x + 1.0));
            d.times(gap.unary(U::Rsqrt))
        }
        // Where the 1 of x² + 1 no longer counts, dividing twice by x avoids the square.
        U::Atan => {
            let x = x();
            let is_huge = x.clone().unary(U::Abs).compared(Binary::Gt, 1e9);
            let first = x.constant(1.0).unless(is_huge.clone(), || x.clone());
            d.over(first).over((x.clone().squared() + 1.0).unless(is_huge, || x))
        }
        U::Sinh => d.times(x().unary(U::Cosh)),
        U::Cosh => d.times(x().unary(U::Sinh)),
        // 1 − z² would cancel in both tails.
        U::Tanh => d.times(x().unary(U::Sech2)),
        U::Sech2 => d.times(x().unary(U::Tanh) * -2.0 * z()),
        U::Erf => d.times((-x().squared()).unary(U::Exp) * FRAC_2_SQRT_PI),
        U::Erfc => d.times((-x().squared()).unary(U::Exp) * -FRAC_2_SQRT_PI),
        // z (1 − z) would cancel for positive x.
        U::Sigmoid => d.times((x() * 0.5).unary(U::Sech2) * 0.25),
        U::Softplus => d.times(x().unary(U::Sigmoid)),
        U::LnGamma => {
            let x = x();
            d.times(x.constant(0.0).binary(Binary::Polygamma, x))
        }
        U::Sign | U::Floor | U::Ceil | U::Round | U::Exponent | U::Not | U::Presence => {
            unreachable!("{op:?} is flat")
        }
    }
}

#[inline(always)]
pub(super) fn of_two<N: Number, D: Factor<N>>(
    op: Binary,
    at: &impl Operands<Number = N>,
    k: usize,
    d: D,
) -> D {
    use Binary as B;
    let (x, y, z) = (|| at.get(0), || at.get(1), || at.z());
    let (own, other) = (|| at.get(k), || at.get(1 - k));
    match (op, k) {
        (B::Add | B::Sub, _) | (B::Rem, 0) => d,
        (B::Mul, _) => d.times(other()),
        (B::MulPresent | B::MulMasked, 0) => d.times(y()),
        (B::MulPresent, _) => d.times_marked(x()),
        (B::DivPresent, 0) => d.over(y()),
        (B::DivPresent, _) => d.times_marked(z()).over(y()),
        (B::MulMasked, _) => d.times_mask(x()),
        (B::Div, 0) => d.over(y()),
        // Reusing z avoids y², and dividing last avoids 1 / y. Either can overflow while the derivative is finite.
        (B::Div, _) => d.times(z()).over(y()),
        (B::Rem, _) => d.times(x().binary(B::FloorDiv, y())),
        (B::Pow, 0) => d.times(base_slope(x(), y(), z())),
        (B::Pow, _) => d.times(exponent_slope(x(), y(), z())),
        (B::Atan2, _) => d.times(turning_rate(own(), other())),
        (B::Hypot, _) => d.times(cosine(own(), other(), z())),
        // The whole power could overflow while the derivative is finite.
        (B::Ldexp, _) => {
            let n = y();
            let half = (n.clone() * 0.5).unary(Unary::Floor);
            let power = |n: N| n.constant(1.0).binary(B::Ldexp, n);
            d.times(power(half.clone())).times(power(n.binary(B::Sub, half)))
        }
        (B::Polygamma, _) => d.times((x() + 1.0).binary(B::Polygamma, y())),
        (B::Max | B::Min, _) => {
            let (own, other) = (own(), other());
            let loses = own.clone().binary(if op == B::Max { B::Lt } else { B::Gt }, other.clone());
            d.shared(own.binary(B::Eq, other), loses)
        }
        (B::FloorDiv | B::And | B::Or | B::Xor | B::Shl | B::Shr | B::Threefry, _)
        | (B::Eq | B::Ne | B::Lt | B::Le | B::Gt | B::Ge, _) => unreachable!("{op:?} is flat"),
    }
}

/// 1 / 2√x, for a sum of squares.
///
/// At 0 it is 0 by convention. That 0 is given as a square root, so that every higher derivative is NaN: a constant
/// would make the Hessian of a squared norm 0.
#[inline(always)]
fn root_slope<N: Number>(x: N) -> N {
    let root = x.unary(Unary::Sqrt);
    (root.constant(0.5) / root.clone()).unless(root.compared(Binary::Eq, 0.0), || root)
}

/// `own / length`, where `length = hypot(own, other)`. At the origin it is 0, in the way of [`root_slope`].
#[inline(always)]
fn cosine<N: Number>(own: N, other: N, length: N) -> N {
    use Binary as B;
    // A length that has overflowed, or has lost digits as a subnormal, is found again at another scale.
    let (is_huge, is_tiny) = (length.compared(B::Eq, f64::INFINITY), length.compared(B::Lt, 1e-30));
    let is_zero = length.compared(B::Eq, 0.0);
    let scale = length.constant(1.0).replaced(is_huge.clone(), 0.5).replaced(is_tiny.clone(), 2_f64.powi(60));
    let (own, other) = (own * scale.clone(), other * scale);
    let divisor =
        length.clone().unless(is_huge.binary(B::Or, is_tiny), || own.clone().binary(B::Hypot, other.clone()));
    let [is_infinite, rivals] =
        [own.clone(), other.clone()].map(|side| side.unary(Unary::Abs).compared(B::Eq, f64::INFINITY));
    let dominates = is_infinite.binary(B::And, rivals.unary(Unary::Not));
    // Where `own` alone is infinite, the limit is its sign. That has no derivative, so `other / length` is added:
    // a 0 whose derivatives are computed zeros, which give NaN where they meet an infinite slope.
    let quotient = own.clone().unless(dominates.clone(), || other) / divisor.replaced(is_zero.clone(), 1.0);
    (quotient.clone())
        .unless(dominates, || own.unary(Unary::Sign).binary(B::Add, quotient))
        .unless(is_zero, || length.unary(Unary::Sqrt))
}

/// `other / (own² + other²)`, which is 0 at infinity. Dividing twice by the radius avoids its square.
#[inline(always)]
fn turning_rate<N: Number>(own: N, other: N) -> N {
    // The radius itself may overflow, but not half of it.
    let reach = own.clone().unary(Unary::Abs).binary(Binary::Add, other.clone().unary(Unary::Abs));
    let scale = reach.constant(1.0).replaced(reach.compared(Binary::Eq, f64::INFINITY), 0.5);
    let other = other * scale.clone();
    let radius = (own * scale.clone()).binary(Binary::Hypot, other.clone());
    other.replaced(radius.compared(Binary::Eq, f64::INFINITY), 0.0) / radius.clone() / radius * scale
}

/// `y xʸ⁻¹`, the slope of `z = xʸ` in `x`. It is 0 where `y` is, although the power is infinite at x = 0.
#[inline(always)]
fn base_slope<N: Number>(x: N, y: N, z: N) -> N {
    use Binary as B;
    let power = x.clone().binary(B::Pow, y.clone() - 1.0);
    // For a tiny x the power may overflow by less than a small y makes up for.
    let is_tiny = x.compared(B::Gt, 0.0).binary(B::And, x.compared(B::Lt, 1.0));
    let overflows = is_tiny.binary(B::And, power.compared(B::Eq, f64::INFINITY));
    y.clone().binary(B::MulMasked, power).unless(overflows, || y * z / x)
}

/// `z ln x`, the slope of `z = xʸ` in `y`. It is 0 where `z` is.
#[inline(always)]
fn exponent_slope<N: Number>(x: N, y: N, z: N) -> N {
    let is_zero = x.compared(Binary::Eq, 0.0);
    let usual = z.binary(Binary::MulMasked, x.clone().unary(Unary::Ln));
    // At x = 0 the derivatives of that product would meet as 0 · ∞. But towards 0, ln x grows more slowly than any
    // power, so each has the limit of the same derivative of −x^(y − ε): 0 or an infinity.
    usual.unless(is_zero, || -x.binary(Binary::Pow, y * (1.0 - f64::from(f32::EPSILON)) - 1e-37))
}
