//! Elementwise rules on tensors: the [partials](super::partials), with broadcasting, casts and selects.

use std::cell::RefCell;

use wengert_ir::{Binary, Op, Result, Type, Unary};
use wengert_runtime::Counted;

use super::complex::Cotangent;
use super::linear::sum_to;
use super::partials::{Factor, Number, Partial, Side, Values};
use super::{NOTHING, Saves, X};
use crate::Tensor;
use crate::context::open_trace;
use crate::diff::delta::Delta;
use crate::diff::link::Link;
use crate::diff::record::{Operand, Saved, Step};
use crate::dispatch::{Operation, primitive};
use crate::ops::elementwise::{binary, unary};

/// What the partial with respect to operand `k` reads, or `None` if there is no such partial.
#[inline(always)]
pub(super) fn saves(op: &Op, k: usize) -> Option<Saves> {
    match *op {
        Op::Unary(op) => op.saves(),
        Op::Binary(op) => (op, Side::of(k)).saves(),
        Op::Select => Some(X),
        // It has the derivative of its second operand alone.
        Op::Redirect if k == 0 => None,
        Op::Redirect | Op::Cast(_) | Op::Barrier => Some(NOTHING),
        _ => unreachable!("`{}` is not elementwise", op.name()),
    }
}

/// The term of the result's tangent that comes from `d`, the tangent of operand `k`.
pub(super) fn forward(op: &Op, step: &Step, k: usize, d: Delta) -> Delta {
    match op {
        Op::Unary(_) | Op::Binary(_) => with_sign(op, k, scale(op, k, step, d)),
        Op::Select => picked(step, k, d),
        &Op::Cast(dtype) => d.cast(dtype),
        Op::Redirect | Op::Barrier => d,
        _ => unreachable!("`{}` is not elementwise", op.name()),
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

/// The cotangent of operand `k`. A unary or binary op has [`reverse_elementwise`] instead.
pub(super) fn reverse(op: &Op, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    let operand = step.operand_type(k, &d.tensor)?;
    match op {
        Op::Select => sum_to(picked(step, k, d), &operand),
        Op::Cast(_) if d.tensor.element_type() != operand.dtype => Ok(d.cast(operand.dtype)),
        Op::Cast(_) | Op::Redirect | Op::Barrier => Ok(d),
        _ => unreachable!("`{}` has no reverse rule here", op.name()),
    }
}

/// `d` where a select picked operand `k`, and absent elsewhere.
fn picked(step: &Step, k: usize, d: Delta) -> Delta {
    d.only_where(step.operand(0), k == 1, step.needs_marks(k))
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
    // The link of a wanted operand, and its type if the op broadcast it.
    let mut wanted = |k: usize| {
        let Some((link, operand)) = operands.get_mut(k).and_then(|x| Some((x.link.take()?, x))) else {
            return Ok(None);
        };
        operand.saved.type_unless_like(&d.tensor).map(|broadcast_from| Some((link, broadcast_from)))
    };
    let (first, second) = (wanted(0)?, wanted(1)?);
    let mut term = |k: usize, d: Delta, broadcast_from: Option<Counted<Type>>, read_later: Saves| {
        let values = Movable { operands: RefCell::new(operands), result: RefCell::new(result), read_later };
        let d = if d.tensor.is_complex() {
            scale_by_conjugate(op, k, &values, d)
        } else {
            scale(op, k, &values, d)
        };
        // The sign comes last, when there may be fewer elements to negate.
        let d = if let Some(operand) = broadcast_from { sum_to(d, &operand)? } else { d };
        Result::<Delta>::Ok(with_sign(op, k, d))
    };
    match (first, second) {
        (Some((first, first_type)), Some((second, second_type))) => {
            let is_square = matches!(op, Op::Binary(Binary::Mul)) && std::ptr::eq::<Link>(&*first, &*second);
            // Both terms are made before either is added, so that `add` finds no other owner of `d`'s buffer.
            let (second_term, first_term) = if is_square && open_trace().is_none() {
                let both = term(0, d, first_type, NOTHING)?;
                (both.clone(), both)
            } else {
                let second_term = term(1, d.clone(), second_type, saves(op, 0).unwrap_or(NOTHING))?;
                (second_term, term(0, d, first_type, NOTHING)?)
            };
            add(second, second_term).and_then(|()| add(first, first_term))
        }
        (Some((link, ty)), None) => add(link, term(0, d, ty, NOTHING)?),
        (None, Some((link, ty))) => add(link, term(1, d, ty, NOTHING)?),
        (None, None) => Ok(()),
    }
}

/// The saved values of a step. A partial moves out those that it is the last to read.
struct Movable<'a> {
    operands: RefCell<&'a mut [Operand]>,
    result: RefCell<&'a mut Option<Tensor>>,
    /// What the other partial has yet to read.
    read_later: Saves,
}

impl Values for Movable<'_> {
    type Number = Tensor;

    #[inline]
    fn operand(&self, k: usize) -> Tensor {
        let Saved::Value(value) = &mut self.operands.borrow_mut()[k].saved else {
            unreachable!("a rule reads an operand only if it saved it")
        };
        if self.read_later.operand(k) { value.clone() } else { value.take_out() }
    }

    #[inline]
    fn result(&self) -> Tensor {
        let mut result = self.result.borrow_mut();
        let value = if self.read_later.result() { result.clone() } else { result.take() };
        value.expect("a rule reads a result only if it saved it")
    }
}

/// `d` times the partial of a unary or binary op with respect to operand `k`, without its sign.
#[inline(always)]
fn scale<D: Factor<Tensor>>(op: &Op, k: usize, values: &impl Values<Number = Tensor>, d: D) -> D {
    match *op {
        Op::Unary(op) => op.scale(values, d),
        Op::Binary(op) => (op, Side::of(k)).scale(values, d),
        _ => unreachable!("`{}` is neither unary nor binary", op.name()),
    }
}

#[inline(never)]
fn scale_by_conjugate(op: &Op, k: usize, values: &Movable<'_>, d: Delta) -> Delta {
    scale(op, k, values, Cotangent(d)).0
}

/// Applies the sign that [`scale`] leaves out.
#[inline]
fn with_sign(op: &Op, k: usize, d: Delta) -> Delta {
    let is_negated = match *op {
        Op::Unary(op) => op.is_negated(),
        Op::Binary(op) => (op, Side::of(k)).is_negated(),
        _ => unreachable!("`{}` is neither unary nor binary", op.name()),
    };
    if is_negated { d.negated() } else { d }
}

impl Number for Tensor {
    fn is_real(&self) -> bool {
        !self.is_complex()
    }

    #[inline]
    fn constant(&self, value: f64) -> Self {
        self.literal(value)
    }

    fn is_double(&self) -> bool {
        self.element_type() == wengert_ir::DType::F64
    }

    #[inline]
    fn unary(self, op: Unary) -> Self {
        unary(op, self)
    }

    #[inline]
    fn binary(self, op: Binary, other: Self) -> Self {
        binary(op, self, other)
    }

    fn unless(self, is_rare: Self, careful: impl FnOnce() -> Self) -> Self {
        let flags =
            is_rare.array().ok().filter(|_| open_trace().is_none()).and_then(|x| x.as_slice::<bool>());
        let is_never = flags.is_some_and(|flags| !flags.iter().fold(false, |any, flag| any | flag));
        if is_never { self } else { primitive(Op::Select, [is_rare, careful(), self]) }
    }
}

impl Values for Step {
    type Number = Tensor;

    #[inline]
    fn operand(&self, k: usize) -> Tensor {
        Step::operand(self, k).clone()
    }

    #[inline]
    fn result(&self) -> Tensor {
        Step::result(self).clone()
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
