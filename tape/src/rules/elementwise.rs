//! Elementwise rules. Each multiplies `d`, a tangent or a cotangent, by one partial derivative.
//!
//! The operands are `x` and `y`, and the result is `z`. A rule reuses `z` wherever that loses no accuracy.

use std::f64::consts::FRAC_2_SQRT_PI;

use wengert_ir::{Binary, Op, Result, Unary};

use super::linear::sum_to;
use super::{NOTHING, Saves, X, Y, Z};
use crate::Tensor;
use crate::diff::delta::Delta;
use crate::diff::record::Step;
use crate::dispatch::primitive;
use crate::ops::elementwise::binary;

#[inline]
pub(super) fn saves(op: &Op, k: usize) -> Option<Saves> {
    use {Binary as B, Unary as U};
    Some(match op {
        Op::Unary(U::Neg) | Op::Binary(B::Add | B::Sub) | Op::Cast(_) | Op::Barrier => NOTHING,
        Op::Unary(U::Sqrt | U::Rsqrt | U::Exp | U::Tan | U::Tanh) => Z,
        Op::Unary(U::Sigmoid) => X | Z,
        Op::Unary(_) | Op::Select => X,
        Op::Binary(B::Mul | B::MulMasked) => [Y, X][k],
        Op::Binary(B::Div) => [Y, Y | Z][k],
        Op::Binary(B::Rem) => [NOTHING, X | Y][k],
        Op::Binary(B::Pow) => [X | Y, X | Z][k],
        Op::Binary(B::Hypot) => [X | Z, Y | Z][k],
        Op::Binary(B::Polygamma) | Op::Redirect if k == 0 => return None,
        Op::Redirect => NOTHING,
        _ => X | Y,
    })
}

pub(super) fn forward(op: &Op, step: &Step, k: usize, d: Delta) -> Delta {
    match op {
        &Op::Cast(dtype) => d.rearrange(|d| primitive(Op::Cast(dtype), [d])),
        _ => signed(op, k, scale(op, step, k, d)),
    }
}

/// Broadcasts a tangent to the result's shape.
pub(super) fn spread(step: &Step, d: Delta) -> Result<Delta> {
    if d.tensor.same_type(step.result()) {
        return Ok(d);
    }
    let shape = step.result().ty()?.shape.clone();
    Ok(d.rearrange(|d| primitive(Op::Broadcast(shape), [d])))
}

#[inline]
pub(super) fn reverse(op: &Op, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    if step.is_like_result(k, &d.tensor) {
        return Ok(signed(op, k, scale(op, step, k, d)));
    }
    let operand = step.operand_type(k, &d.tensor)?;
    Ok(match op {
        Op::Cast(_) => d.rearrange(|d| primitive(Op::Cast(operand.dtype), [d])),
        _ => signed(op, k, sum_to(scale(op, step, k, d), &operand)?),
    })
}

/// The minus sign of a partial. It is kept apart so that it can follow the sum over a broadcast.
#[inline]
fn signed(op: &Op, k: usize, d: Delta) -> Delta {
    match (op, k) {
        (Op::Unary(Unary::Neg | Unary::Cos | Unary::Acos), _)
        | (Op::Binary(Binary::Sub | Binary::Div | Binary::Rem | Binary::Atan2), 1) => d.negated(),
        _ => d,
    }
}

/// `d` times the partial with respect to operand `k`, but for the sign that [`signed`] gives.
#[inline]
fn scale(op: &Op, step: &Step, k: usize, d: Delta) -> Delta {
    match *op {
        Op::Unary(op) => unary(op, step, d),
        Op::Binary(op) => of_two(op, step, k, d),
        Op::Select => d.only_where(step.operand(0), k == 1),
        _ => d,
    }
}

fn unary(op: Unary, step: &Step, d: Delta) -> Delta {
    let (x, z) = (|| step.operand(0), || step.result());
    match op {
        Unary::Neg => d,
        Unary::Abs => d.times(x().sign()),
        Unary::Square => d.times(x() * 2.0),
        Unary::Sqrt => d.over(z() * 2.0),
        // −z³/2 needs no division. Halving first puts off the overflow.
        Unary::Rsqrt => d.times(z() * -0.5 * z().square()),
        Unary::Exp => d.times(z().clone()),
        // z + 1 would cancel for negative x.
        Unary::ExpM1 => d.times(x().exp()),
        Unary::Ln => d.over(x().clone()),
        Unary::Ln1p => d.over(x() + 1.0),
        Unary::Sin => d.times(x().cos()),
        Unary::Cos => d.times(x().sin()),
        Unary::Tan => d.times(z().square() + 1.0),
        // 1 − x² would cancel near ±1.
        Unary::Asin | Unary::Acos => d.times(((1.0 - x()) * (1.0 + x())).rsqrt()),
        Unary::Atan => d.over(x().square() + 1.0),
        Unary::Sinh => d.times(x().cosh()),
        Unary::Cosh => d.times(x().sinh()),
        Unary::Tanh => d.times(1.0 - z().square()),
        Unary::Erf => d.times((-x().square()).exp() * FRAC_2_SQRT_PI),
        Unary::Erfc => d.times((-x().square()).exp() * -FRAC_2_SQRT_PI),
        // z (1 − z) would cancel for positive x.
        Unary::Sigmoid => d.times((-x()).sigmoid() * z()),
        Unary::Softplus => d.times(x().sigmoid()),
        Unary::LnGamma => d.times(binary(Binary::Polygamma, x().literal(0.0), x().clone())),
        Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Not => {
            unreachable!("{op:?} is flat")
        }
    }
}

#[inline]
fn of_two(op: Binary, step: &Step, k: usize, d: Delta) -> Delta {
    let (x, y, z) = (|| step.operand(0), || step.operand(1), || step.result());
    let other = || step.operand(1 - k);
    match (op, k) {
        (Binary::Add | Binary::Sub, _) | (Binary::Rem, 0) => d,
        (Binary::Mul, _) => d.times(other().clone()),
        (Binary::MulMasked, 0) => Delta::new(d.tensor, true).times(y().clone()),
        (Binary::MulMasked, _) => masked_both_ways(x(), d),
        (Binary::Div, 0) => d.over(y().clone()),
        // Reusing z avoids y², which can overflow while the derivative is finite.
        (Binary::Div, _) => d.over(y().clone()).times(z().clone()),
        (Binary::Rem, _) => d.times(x().floor_div(y())),
        // y xʸ⁻¹ is 0 where y is, and z ln x is 0 where z is, although the other factor is infinite at x = 0.
        (Binary::Pow, 0) => d.times(binary(Binary::MulMasked, y().clone(), x().powf(y() - 1.0))),
        (Binary::Pow, _) => d.times(binary(Binary::MulMasked, z().clone(), x().ln())),
        // Dividing twice by the radius avoids its square.
        (Binary::Atan2, _) => {
            let radius = x().hypot(y());
            d.times(other() / &radius / &radius)
        }
        // Like `abs`, it is flat at the origin.
        (Binary::Hypot, _) => d.times(step.operand(k) / z().equal(0.0).select(1.0, z())),
        (Binary::Polygamma, _) => d.times(binary(Binary::Polygamma, x() + 1.0, y().clone())),
        (Binary::Max | Binary::Min, _) => {
            let own = step.operand(k);
            let loses = if op == Binary::Max { own.less(other()) } else { own.greater(other()) };
            d.map(|d| own.equal(other()).select(&d * 0.5, d)).only_where(&loses, false)
        }
        (
            Binary::FloorDiv
            | Binary::And
            | Binary::Or
            | Binary::Xor
            | Binary::Shl
            | Binary::Shr
            | Binary::Threefry
            | Binary::Eq
            | Binary::Ne
            | Binary::Lt
            | Binary::Le
            | Binary::Gt
            | Binary::Ge,
            _,
        ) => unreachable!("{op:?} is flat"),
    }
}

/// `mask * d`, which is 0 where `mask` is, and also where `d` is if that is masked too.
fn masked_both_ways(mask: &Tensor, d: Delta) -> Delta {
    // Only a factor that is not finite is replaced, so every finite derivative of the product survives.
    let mask = match d.masked {
        true => (d.tensor.equal(0.0) & !mask.is_finite()).select(0.0, mask),
        false => mask.clone(),
    };
    Delta::new(binary(Binary::MulMasked, mask, d.tensor), true)
}
