//! The eager meaning of every primitive that has one result and no effect.
//!
//! Invariant: a kernel runs only on operands that pass the op's shape rule, which keeps it in bounds.

mod along;
mod assemble;
mod elementwise;
mod index;
mod linalg;
mod loops;
mod reduce;
#[cfg(test)]
mod tests;
mod views;

use elementwise::Kernel;
use smallvec::SmallVec;
use wengert_ir::{Op, Result, Scalar, Type, dim, shape};

use crate::Array;
use crate::layout::length;

/// The positions of the operands that may be overwritten.
#[derive(Clone, Copy)]
struct Spent(u8);

impl Spent {
    #[inline]
    fn has(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }
}

/// Runs an op's shape rule and its kernel.
///
/// The operands are spent: one that [is exclusive](Array::is_exclusive) may have become the result.
/// Whoever needs an operand afterwards keeps a clone of it, or calls [`eval_borrowed`].
pub fn eval(op: &Op, operands: &mut [Array]) -> Result<Array> {
    let exclusive = operands.iter_mut().take(3).enumerate().map(|(k, x)| u8::from(x.is_exclusive()) << k);
    let spent = Spent(exclusive.sum());
    match &*operands {
        [x] => evaluate(op, &[x], spent),
        [x, y] => evaluate(op, &[x, y], spent),
        others => evaluate(op, &others.iter().collect::<SmallVec<[&Array; 4]>>(), spent),
    }
}

/// As [`eval`], but it leaves every operand as it is.
#[inline]
pub fn eval_borrowed(op: &Op, operands: &[&Array]) -> Result<Array> {
    evaluate(op, operands, Spent(0))
}

fn evaluate(op: &Op, operands: &[&Array], spent: Spent) -> Result<Array> {
    #[inline(always)]
    fn small<const N: usize>(op: &Op, operands: [&Array; N], spent: Spent) -> Option<Result<Array>> {
        elementwise::try_small(Kernel::find(op, &operands)?, &operands, spent)
    }
    let quick = match *operands {
        [x] => small(op, [x], spent),
        [x, y] => small(op, [x, y], spent),
        [x, y, z] => small(op, [x, y, z], spent),
        _ => None,
    };
    quick.unwrap_or_else(|| by_rule(op, operands, spent))
}

#[inline(never)]
fn by_rule(op: &Op, operands: &[&Array], spent: Spent) -> Result<Array> {
    let ty = &match *operands {
        [x] => shape::infer(op, &[x.ty()]),
        _ => shape::infer(op, &operands.iter().map(|x| x.ty()).collect::<SmallVec<[&Type; 4]>>()),
    }?;
    // The rule does not judge bounds on named sizes.
    ty.shape.iter().try_for_each(|len| len.get().map(drop))?;
    if let Op::Slice(span) | Op::Pad { span, .. } = op
        && dim::number(&span.start).is_none()
    {
        span.start.get()?;
    }
    match *op {
        Op::Scalar(value) => Ok(Array::scalar(value)),
        Op::Constant(ref constant) => Array::from_constant(constant),
        Op::Size(ref size) => {
            let size = dim::number(size).map_or_else(|| size.get().map(|size| size as i64), Ok)?;
            Ok(Array::scalar(Scalar::I64(size)))
        }
        Op::Iota { .. } => assemble::iota(ty),
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_) => {
            elementwise::apply(op, operands, spent, ty)
        }
        Op::Reduce { kind, axes } => reduce::reduce(operands[0], kind, axes, ty),
        Op::CumSum { axis, reverse } => along::cumulative_sum(operands[0], axis, reverse),
        Op::Recurrence { axis, reverse } => along::recurrence([operands[0], operands[1]], axis, reverse),
        Op::ArgSort { axis } => along::argsort(operands[0], axis),
        Op::Reshape(_) => views::reshape(operands[0], ty),
        Op::Transpose(ref axes) => views::transpose(operands[0], axes, ty),
        Op::Broadcast(_) => views::broadcast(operands[0], ty),
        // SAFETY: the rule found the span inside the axis.
        Op::Slice(ref span) => unsafe {
            views::slice(operands[0], span.axis, length(&span.start), span.step as isize, ty)
        },
        Op::Pad { ref span, fill } => assemble::pad(operands[0], span, fill, ty),
        Op::Concat { axis } => assemble::concat(operands, axis, ty),
        Op::Unfold { ref window, .. } => views::unfold(operands[0], window, ty),
        Op::Fold { ref window, .. } => assemble::fold(operands[0], window, ty),
        Op::Gather { axis } => index::gather(operands[0], operands[1], axis, ty),
        Op::Scatter { axis, combine } => index::scatter(operands, spent.has(0), axis, combine),
        Op::DynamicSlice { axis, .. } => index::detached_slice(operands[0], operands[1], axis, ty),
        Op::DynamicUpdate { axis, combine } => index::dynamic_update(operands, spent.has(0), axis, combine),
        Op::MatMul => linalg::matmul(operands[0], operands[1], ty),
        Op::Linalg(op) => linalg::apply(op, operands, ty),
        Op::StopGradient | Op::Redirect | Op::Barrier => Ok(operands[0].clone()),
        Op::Call(_)
        | Op::Checkpoint(_)
        | Op::Custom(_)
        | Op::Switch(_)
        | Op::While(_)
        | Op::Scan(_)
        | Op::WithSize(_)
        | Op::Assert(_)
        | Op::Print(_)
        | Op::Assign => unreachable!("the shape rule for one result refuses `{}`", op.name()),
    }
}
