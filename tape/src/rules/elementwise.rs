//! Elementwise rules on tensors: the [partials](super::partials), with broadcasting, casts and selects.

use std::cell::RefCell;

use wengert_ir::{Binary, Op, Result, Type, Unary};
use wengert_runtime::Counted;

use super::linear::sum_to;
use super::partials::{self, Factor, Number, Operands, saves};
use super::{NOTHING, Saves};
use crate::Tensor;
use crate::context::open_trace;
use crate::diff::delta::Delta;
use crate::diff::link::Link;
use crate::diff::record::{Operand, Saved, Step};
use crate::dispatch::{Operation, primitive};
use crate::ops::elementwise::{binary, unary};

pub(super) fn forward(op: &Op, step: &Step, k: usize, d: Delta) -> Delta {
    match op {
        &Op::Cast(dtype) => d.cast(dtype),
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

/// The rule of an op whose derivative reads no more than a mask.
pub(super) fn reverse(op: &Op, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    let operand = step.operand_type(k, &d.tensor)?;
    match op {
        Op::Cast(_) if d.tensor.element_type() == operand.dtype => Ok(d),
        Op::Cast(_) => Ok(d.cast(operand.dtype)),
        _ => sum_to(scale(op, step, k, d), &operand),
    }
}

/// Gives `add` the link and the term of each wanted operand of a unary or binary op, last operand first.
///
/// The last read of a saved value takes it, and so can reuse its buffer.
#[inline(always)]
pub(crate) fn reverse_elementwise(
    step: &mut Step,
    d: Delta,
    mut add: impl FnMut(Counted<Link>, Delta) -> Result<()>,
) -> Result<()> {
    let Step { op: Operation::Primitive(op), operands, result, .. } = step else {
        unreachable!("it is a primitive")
    };
    let operands = operands.as_mut_slice();
    let mut wanted = |k: usize| {
        let Some((link, operand)) = operands.get_mut(k).and_then(|x| Some((x.link.take()?, x))) else {
            return Ok(None);
        };
        operand.saved.type_unless_like(&d.tensor).map(|thinner| Some((link, thinner)))
    };
    let (first, second) = (wanted(0)?, wanted(1)?);
    let mut term = |k: usize, d: Delta, thinner: Option<Counted<Type>>, later: Saves| {
        let saved = Spending { operands: RefCell::new(operands), result: RefCell::new(result), later };
        let d = match *op {
            Op::Unary(op) => partials::of_one(op, &saved, d),
            Op::Binary(op) => partials::of_two(op, &saved, k, d),
            _ => unreachable!("`{}` is neither unary nor binary", op.name()),
        };
        Result::<Delta>::Ok(signed(op, k, if let Some(operand) = thinner { sum_to(d, &operand)? } else { d }))
    };
    match (first, second) {
        (Some((first, first_type)), Some((second, second_type))) => {
            // Adding waits until `d` is shared no more than it must be.
            let (second_term, first_term) = match op {
                Op::Binary(Binary::Mul)
                    if std::ptr::eq::<Link>(&*first, &*second) && open_trace().is_none() =>
                {
                    term(0, d, first_type, NOTHING).map(|both| (both.clone(), both))?
                }
                _ => (
                    term(1, d.clone(), second_type, saves(op, 0).unwrap_or(NOTHING))?,
                    term(0, d, first_type, NOTHING)?,
                ),
            };
            add(second, second_term).and_then(|()| add(first, first_term))
        }
        (Some((link, ty)), None) => add(link, term(0, d, ty, NOTHING)?),
        (None, Some((link, ty))) => add(link, term(1, d, ty, NOTHING)?),
        (None, None) => Ok(()),
    }
}

/// The saved values of a step, as one partial reads them.
struct Spending<'a> {
    operands: RefCell<&'a mut [Operand]>,
    result: RefCell<&'a mut Option<Tensor>>,
    /// What the other partial has yet to read.
    later: Saves,
}

impl Operands for Spending<'_> {
    type Number = Tensor;

    #[inline]
    fn get(&self, k: usize) -> Tensor {
        let Saved::Value(value) = &mut self.operands.borrow_mut()[k].saved else {
            unreachable!("a rule reads an operand only if it saved it")
        };
        if self.later.operand(k) { value.clone() } else { value.take_out() }
    }

    #[inline]
    fn z(&self) -> Tensor {
        let mut result = self.result.borrow_mut();
        let value = if self.later.result() { result.clone() } else { result.take() };
        value.expect("a rule reads a result only if it saved it")
    }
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
        Op::Select => d.only_where(step.operand(0), k == 1, step.needs_marks(k)),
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
        unary(op, self)
    }

    #[inline]
    fn binary(self, op: Binary, other: Self) -> Self {
        binary(op, self, other)
    }

    fn choose(self, yes: Self, no: Self) -> Self {
        primitive(Op::Select, [self, yes, no])
    }

    fn unless(self, is_rare: Self, careful: impl FnOnce() -> Self) -> Self {
        let flags =
            is_rare.array().ok().filter(|_| open_trace().is_none()).and_then(|x| x.as_slice::<bool>());
        let is_never = flags.is_some_and(|flags| !flags.iter().fold(false, |any, flag| any | flag));
        if is_never { self } else { is_rare.choose(careful(), self) }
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
        let half = self.tensor.literal(0.5);
        self.times(ties.select(half, 1.0)).only_where(&loses, false, true)
    }

    fn times_mask(self, mask: Tensor) -> Self {
        let is_zero = mask.equal(0.0);
        // Two changes of sign make −0 of the product, and keep its derivative, which a literal would lose.
        let absent = -binary(Binary::MulMasked, mask.clone(), -&self.tensor);
        Self::new(is_zero.select(absent, self.times(mask).into_marked()), true)
    }

    fn times_marked(self, marked: Tensor) -> Self {
        Delta::times_marked(self, marked)
    }
}
