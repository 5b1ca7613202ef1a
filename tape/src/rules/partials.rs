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
            Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Not | Unary::Presence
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
        Op::Unary(U::Sqrt | U::Rsqrt | U::Exp | U::Tan | U::Tanh) => Z,
        Op::Unary(U::Sigmoid) => X | Z,
        Op::Unary(_) | Op::Select => X,
        Op::Binary(B::Mul | B::MulMasked | B::MulPresent) => [Y, X][k],
        Op::Binary(B::Div | B::DivPresent) => [Y, Y | Z][k],
        Op::Binary(B::Rem) => [NOTHING, X | Y][k],
        Op::Binary(B::Pow) => [X | Y, X | Z][k],
        Op::Binary(B::Hypot) => [X | Z, Y | Z][k],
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
        // 1 − x² would cancel near ±1.
        U::Asin | U::Acos => {
            let x = x();
            d.times((x.clone().taken_from_one() * (x + 1.0)).unary(U::Rsqrt))
        }
        U::Atan => d.over(x().squared() + 1.0),
        U::Sinh => d.times(x().unary(U::Cosh)),
        U::Cosh => d.times(x().unary(U::Sinh)),
        U::Tanh => d.times(z().squared().taken_from_one()),
        U::Erf => d.times((-x().squared()).unary(U::Exp) * FRAC_2_SQRT_PI),
        U::Erfc => d.times((-x().squared()).unary(U::Exp) * -FRAC_2_SQRT_PI),
        // z (1 − z) would cancel for positive x.
        U::Sigmoid => d.times((-x()).unary(U::Sigmoid) * z()),
        U::Softplus => d.times(x().unary(U::Sigmoid)),
        U::LnGamma => {
            let x = x();
            d.times(x.constant(0.0).binary(Binary::Polygamma, x))
        }
        U::Sign | U::Floor | U::Ceil | U::Round | U::Not | U::Presence => unreachable!("{op:?} is flat"),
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
        // Reusing z avoids y², which can overflow while the derivative is finite.
        (B::Div, _) => d.over(y()).times(z()),
        (B::Rem, _) => d.times(x().binary(B::FloorDiv, y())),
        // y xʸ⁻¹ is 0 where y is, and z ln x is 0 where z is, although the other factor is infinite at x = 0.
        (B::Pow, 0) => {
            let y = y();
            d.times(y.clone().binary(B::MulMasked, x().binary(B::Pow, y - 1.0)))
        }
        (B::Pow, _) => d.times(z().binary(B::MulMasked, x().unary(Unary::Ln))),
        // Dividing twice by the radius avoids its square.
        (B::Atan2, _) => {
            let sides = [x(), y()];
            let radius = sides[0].clone().binary(B::Hypot, sides[1].clone());
            d.times(sides[1 - k].clone() / radius.clone() / radius)
        }
        // Like `abs`, it is flat at the origin.
        (B::Hypot, _) => {
            let z = z();
            d.times(own() / z.clone().binary(B::Eq, z.constant(0.0)).choose(z.constant(1.0), z))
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
