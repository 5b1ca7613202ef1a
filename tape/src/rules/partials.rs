//! The partial derivative of each unary and binary op, for tensors and for plain numbers alike.
//!
//! One entry is a whole rule. `Cos => - |d, x| d.times(x.unary(Sin))` says that the partial has a minus sign, that
//! the operand `x` must be saved for it, and that it multiplies `d`, a tangent or a cotangent, by sin x.
//!
//! The operands are `x` and `y`, and the result is `z`. A formula reuses `z` wherever that loses no accuracy.

mod arithmetic;
mod slopes;
mod special;
mod table;

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E, SQRT_2};

use wengert_ir::Binary::{self, *};
use wengert_ir::Op;
use wengert_ir::Unary::{self, *};

pub(super) use self::arithmetic::{Factor, Number, Values};
pub(super) use self::slopes::cosine;
use self::slopes::{
    base_slope, exponent_slope, one_minus_square, over_square_plus_one, root_slope, share,
    times_power_of_two, turning_rate,
};
use self::special::{
    SQRT_2_PI, digamma_gap_slope, i0e_slope, i1e_slope, j1_slope, log_ndtr_concavity, ndtr_gap_slope,
    sinc_slope,
};
pub(super) use self::table::Partial;
use self::table::partials;
use super::{NOTHING, Saves, X, Y, Z};

partials! {
    for Unary;
    of_parts: Conj | Real | Imag | Modulus | SquaredModulus | Angle,
    flat: Sign | Floor | Ceil | Round | Trunc | Exponent | Not | Presence,

    UnsignZero => + |d| d,
    Neg => - |d| d,
    Abs => + |d, x| d.times(x.unary(Sign)),
    Square => + |d, x| d.times(x * 2.0),
    // √−0 is −0, but the slope there is +∞. This product gives +0 for either zero.
    Sqrt => + |d, z| d.over(z.constant(2.0).binary(MulPresent, z)),
    NormRoot => + |d, x| d.times(root_slope(x)),
    // −z³/2 needs no division. Halving first puts off the overflow.
    Rsqrt => + |d, z| d.times(z.clone() * -0.5 * z.squared()),

    Exp => + |d, z| d.times(z),
    // z + 1 would cancel for negative x.
    ExpM1 => + |d, x| d.times(x.unary(Exp)),
    Ln => + |d, x| d.over(x),
    Ln1p => + |d, x| d.over(x + 1.0),

    Sin => + |d, x| d.times(x.unary(Cos)),
    Cos => - |d, x| d.times(x.unary(Sin)),
    Tan => + |d, z| d.times(z.squared() + 1.0),
    Asin => + |d, x| d.times(one_minus_square(x).unary(Rsqrt)),
    Acos => - |d, x| d.times(one_minus_square(x).unary(Rsqrt)),
    Atan => + |d, x| over_square_plus_one(d, x),

    Sinh => + |d, x| d.times(x.unary(Cosh)),
    Cosh => + |d, x| d.times(x.unary(Sinh)),
    // 1 − z² would cancel in both tails.
    Tanh => + |d, x| d.times(x.unary(Sech2)),
    Sech2 => + |d, x, z| d.times(x.unary(Tanh) * -2.0 * z),

    Erf => + |d, x| d.times((-x.squared()).unary(Exp) * FRAC_2_SQRT_PI),
    Erfc => + |d, x| d.times((-x.squared()).unary(Exp) * -FRAC_2_SQRT_PI),
    // z (1 − z) would cancel for positive x.
    Sigmoid => + |d, x| d.times((x * 0.5).unary(Sech2) * 0.25),
    Softplus => + |d, x| d.times(x.unary(Sigmoid)),
    LnGamma => + |d, x| d.times(x.unary(Digamma)),
    Digamma => + |d, x| d.times(x.unary(Trigamma)),
    Trigamma => + |d, x| d.times(x.constant(2.0).binary(Polygamma, x)),

    Cbrt => + |d, z| d.over(z.squared() * 3.0),
    Exp2 => + |d, z| d.times(z * LN_2),
    Log2 => + |d, x| d.times(x.constant(LOG2_E)).over(x),
    Log10 => + |d, x| d.times(x.constant(LOG10_E)).over(x),
    Asinh => + |d, x| d.over(x.constant(1.0).binary(Hypot, x)),
    // x² − 1 would cancel near 1, and overflow.
    Acosh => + |d, x| d.over((x.clone() - 1.0).unary(Sqrt) * (x + 1.0).unary(Sqrt)),
    Atanh => + |d, x| d.over(one_minus_square(x)),
    Logit => + |d, x| d.over(x.clone().one_minus() * x),
    LogSigmoid => + |d, x| d.times((-x).unary(Sigmoid)),
    // The derivatives of 1 / (eˣ − 1) would overflow for large x.
    Log1mExp => + |d, x| d.times((-x.clone()).unary(Exp)).over((-x).unary(ExpM1).unary(Abs)),
    Sinc => + |d, x, z| d.times(sinc_slope(x, z)),

    // 2 x z − 2 / √π would cancel for large x.
    Erfcx => - |d, x, z| d.times((x * -SQRT_2).unary(NdtrGap) * z * SQRT_2),
    Erfinv => + |d, z| d.times(z.squared().unary(Exp) * FRAC_2_SQRT_PI.recip()),
    Ndtr => + |d, x| d.times((x.squared() * -0.5).unary(Exp) * SQRT_2_PI.recip()),
    LogNdtr => + |d, x| d.times(x.unary(LogNdtrSlope)),
    LogNdtrSlope => - |d, x, z| d.times(log_ndtr_concavity(x, z)),
    NdtrGap => + |d, x, z| d.times(ndtr_gap_slope(x, z)),
    Ndtri => + |d, z| d.times((z.squared() * 0.5).unary(Exp) * SQRT_2_PI),

    I0e => + |d, x, z| d.times(i0e_slope(x, z)),
    I1e => + |d, x, z| d.times(i1e_slope(x, z)),
    J0 => - |d, x| d.times(x.unary(J1)),
    J1 => + |d, x, z| d.times(j1_slope(x, z)),
}

/// The operand of a binary op that a partial is taken with respect to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Left,
    Right,
}

use Side::{Left, Right};

impl Side {
    /// That of operand `k`, which is 0 or 1.
    #[inline(always)]
    pub fn of(k: usize) -> Self {
        if k == 0 { Left } else { Right }
    }
}

partials! {
    for (Binary, Side);
    of_parts: (Complex, _),
    flat: (Eq | Ne | Lt | Le | Gt | Ge | And | Or | Xor | Shl | Shr | Threefry | FloorDiv, _)
        | (Ldexp | Copysign, Right)
        | (Polygamma, Left),

    (Add, _) | (Sub, Left) => + |d| d,
    (Sub, Right) => - |d| d,

    (Mul | MulPresent | MulMasked, Left) => + |d, y| d.times(y),
    (Mul, Right) => + |d, x| d.times(x),
    (MulPresent, Right) => + |d, x| d.times_marked(x),
    (MulMasked, Right) => + |d, x| d.times_mask(x),

    (Div | DivPresent, Left) => + |d, y| d.over(y),
    // Reusing z avoids y², and dividing last avoids 1 / y. Either can overflow while the derivative is finite.
    (Div, Right) => - |d, y, z| d.times(z).over(y),
    (DivPresent, Right) => - |d, y, z| d.times_marked(z).over(y),

    (Rem, Left) => + |d| d,
    (Rem, Right) => - |d, x, y| d.times(x.binary(FloorDiv, y)),

    (Pow, Left) => + |d, x, y, z| d.times(base_slope(x, y, z)),
    (Pow, Right) => + |d, x, y, z| d.times(exponent_slope(x, y, z)),

    (Atan2, Left) => + |d, x, y| d.times(turning_rate(x, y)),
    (Atan2, Right) => - |d, x, y| d.times(turning_rate(y, x)),

    (Hypot, Left) => + |d, x, y, z| d.times(cosine(x, y, z)),
    (Hypot, Right) => + |d, x, y, z| d.times(cosine(y, x, z)),

    (Max, Left) => + |d, x, y| share(d, x, Lt, y),
    (Max, Right) => + |d, x, y| share(d, y, Lt, x),
    (Min, Left) => + |d, x, y| share(d, x, Gt, y),
    (Min, Right) => + |d, x, y| share(d, y, Gt, x),

    (Ldexp, Left) => + |d, y| times_power_of_two(d, y),
    (Polygamma, Right) => + |d, x, y| d.times((x + 1.0).binary(Polygamma, y)),

    (Copysign, Left) => + |d, x, y| d.times(y.constant(1.0).binary(Copysign, y) * x.unary(Sign)),
    (XLogY, Left) => + |d, y| d.times(y.unary(Ln)),
    (XLogY, Right) => + |d, x, y| d.times_mask(x).over(y),
    (XLog1pY, Left) => + |d, y| d.times(y.unary(Ln1p)),
    (XLog1pY, Right) => + |d, x, y| d.times_mask(x).over(y + 1.0),

    (BetaLn, Left) => - |d, x, y| d.times(x.binary(DigammaGap, y)),
    (BetaLn, Right) => - |d, x, y| d.times(y.binary(DigammaGap, x)),
    (DigammaGap, Left) => + |d, x, y| d.times(digamma_gap_slope(x, y)),
    (DigammaGap, Right) => + |d, x, y| d.times(x.plus(y).unary(Trigamma)),
}

/// Whether `op` is a unary or binary op through which no derivative passes.
#[inline(always)]
pub fn is_flat(op: &Op) -> bool {
    match *op {
        Op::Unary(op) => op.is_flat(),
        Op::Binary(op) => (op, Left).is_flat() && (op, Right).is_flat(),
        _ => false,
    }
}
