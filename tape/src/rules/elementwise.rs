//! Elementwise rules on tensors: the [partials](super::partials), with broadcasting, casts and selects.

use wengert_ir::{Binary, Op, Result, Unary};

use super::linear::sum_to;
use super::partials::{self, Factor, Number, Operands};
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
    if partials::is_negated(op, k) { d.negated() } else { d }
}

/// `d` times the partial with respect to operand `k`, but for the sign that [`signed`] gives.
#[inline]
fn scale(op: &Op, step: &Step, k: usize, d: Delta) -> Delta {
    match *op {
        Op::Unary(op) => partials::of_one(op, step, d),
        Op::Binary(op) => partials::of_two(op, step, k, d),
        Op::Select => d.only_where(step.operand(0), k == 1),
        _ => d,
    }
}

impl Number for Tensor {
    #[inline]
    fn constant(&self, value: f64) -> Self {
        self.literal(value)
    }

    #[inline]
    fn unary(self, op: Unary) -> Self {
        primitive(Op::Unary(op), [self])
    }

    #[inline]
    fn binary(self, op: Binary, other: Self) -> Self {
        binary(op, self, other)
    }

    fn choose(self, yes: Self, no: Self) -> Self {
        primitive(Op::Select, [self, yes, no])
    }
}

impl Operands for Step {
    type Number = Tensor;

    #[inline]
    fn get(&self, k: usize) -> Tensor {
        self.operand(k).clone()
    }

    #[inline]
    fn z(&self) -> Tensor {
        self.result().clone()
    }
}

impl Factor<Tensor> for Delta {
    #[inline]
    fn times(self, slope: Tensor) -> Self {
        Delta::times(self, slope)
    }

    #[inline]
    fn over(self, divisor: Tensor) -> Self {
        Delta::over(self, divisor)
    }

    fn shared(self, ties: Tensor, loses: Tensor) -> Self {
        self.map(|d| ties.select(&d * 0.5, d)).only_where(&loses, false)
    }

    fn masked(self) -> Self {
        Self::new(self.tensor, true)
    }

    fn times_mask(self, mask: Tensor) -> Self {
        // Only a factor that is not finite is replaced, so every finite derivative of the product survives.
        let mask = match self.masked {
            true => (self.tensor.equal(0.0) & !mask.is_finite()).select(0.0, mask),
            false => mask,
        };
        Self::new(binary(Binary::MulMasked, mask, self.tensor), true)
    }
}
