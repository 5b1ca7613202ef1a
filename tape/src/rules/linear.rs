//! Linear ops. Each is its own forward rule, and needs only a transpose.

use smallvec::SmallVec;
use wengert_ir::dim::number;
use wengert_ir::{AxisSet, Combine, DType, Dim, Op, Reduction, Result, Scalar, Span, Type};

use super::Contribution;
use super::patch::{GREATEST_SHARE, Patch, SHORTEST_WHOLE, padded};
use crate::context;
use crate::diff::delta::{ABSENT, Delta};
use crate::diff::record::Step;
use crate::dispatch::{apply, primitive};
use crate::ops::create::{filled, iota, size};
use crate::ops::shape::{broadcast, narrow, reshape, restore_axes};

/// Whether operand 1 holds positions.
#[inline]
pub(super) fn is_indexed(op: &Op) -> bool {
    matches!(op, Op::Gather { .. } | Op::Scatter { .. } | Op::DynamicSlice { .. } | Op::DynamicUpdate { .. })
}

pub(super) fn forward(op: &Op, step: &Step, mut tangents: SmallVec<[Option<Delta>; 3]>) -> Result<Delta> {
    if let (
        Op::Scatter { combine: Combine::Add, .. } | Op::DynamicUpdate { combine: Combine::Add, .. },
        [d, _, None],
    ) = (op, tangents.as_mut_slice())
        && let Some(d) = d.take()
    {
        return Ok(d);
    }
    let result = step.result().ty()?;
    let is_term = |k: usize| k != 1 || !is_indexed(op);
    let is_plain = |k: usize| tangents[k].as_ref().is_some_and(|d| !d.is_marked);
    let is_marked = match op {
        Op::Reduce { .. } if step.operand(0).count() == 0 => return Ok(Delta::absent(result)),
        Op::Pad { .. } | Op::Fold { .. } => true,
        Op::Scatter { combine: Combine::Add, .. } | Op::DynamicUpdate { combine: Combine::Add, .. } => {
            !is_plain(0)
        }
        _ => !(0..tangents.len()).filter(|&k| is_term(k)).all(is_plain),
    };
    let operand = |(k, d): (usize, Option<Delta>)| match d {
        Some(d) => Ok(if is_marked { d.into_marked() } else { d.tensor }),
        None if is_term(k) => step.operand(k).ty().map(|ty| Delta::absent(ty).tensor),
        None => Ok(step.operand(k).clone()),
    };
    let operands = tangents.into_iter().enumerate().map(operand).collect::<Result<SmallVec<[_; 3]>>>()?;
    let op = match op {
        Op::Pad { span, fill } => {
            Op::Pad { span: span.clone(), fill: Scalar::F64(ABSENT).cast(fill.dtype()) }
        }
        _ => op.clone(),
    };
    Ok(Delta::new(apply(op, operands), is_marked))
}

/// Whether the transpose of a slice is better added in place than padded.
///
/// Compiled, a pad fuses with its neighbours, so only a small part of a long axis is worth a patch.
fn is_patchable(span: &Span, whole: &Dim) -> bool {
    let Some((len, whole)) = number(&span.len).zip(number(whole)) else { return false };
    span.step == 1 && len > 0 && whole >= SHORTEST_WHOLE && len <= whole / GREATEST_SHARE
}

/// Whether a pad would be a pass over memory of its own, and one that costs more than a patch's bookkeeping.
fn is_large_and_eager(whole: &Type) -> bool {
    context::open_trace().is_none() && number(&whole.count()).is_some_and(|count| count >= 4096)
}

pub(super) fn transpose(op: &Op, step: &Step, k: usize, d: Delta) -> Result<Contribution> {
    let own = step.operand_type(k, &d.tensor)?;
    let needs_marks = step.needs_marks(k);
    let patch = |op, positions, values, pad| {
        let patch = Patch::new(op, positions, values, own.clone(), (needs_marks, step.site));
        Ok(Contribution::Patch(Box::new(patch.or_padded(pad))))
    };
    let combine = Combine::Add;
    Ok(Contribution::Dense(match *op {
        Op::Reduce { axes, .. } => d.rearrange(|d| broadcast(restore_axes(d, axes), own.shape)),
        Op::Pairs => d.map(|d| primitive(Op::Pairs, [d])),
        Op::Reshape(_) => d.rearrange(|d| reshape(d, own.shape)),
        Op::Transpose(ref axes) => {
            let mut inverse = axes.clone();
            axes.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
            d.rearrange(|d| primitive(Op::Transpose(inverse), [d]))
        }
        Op::Broadcast(_) => sum_to(d, &own)?,
        Op::Slice(ref span) if is_patchable(span, &own.shape[span.axis]) => {
            return patch(
                Op::DynamicUpdate { axis: span.axis, combine },
                size(&span.start, DType::I64),
                d,
                None,
            );
        }
        Op::Slice(ref span) => {
            let whole = Span { len: own.shape[span.axis].clone(), ..span.clone() };
            if span.step == 1 && is_large_and_eager(&own) {
                let update = Op::DynamicUpdate { axis: span.axis, combine };
                return patch(update, size(&span.start, DType::I64), d, Some(whole));
            }
            padded(d, whole, needs_marks)
        }
        Op::Pad { ref span, .. } => {
            let span = Span { len: own.shape[span.axis].clone(), ..span.clone() };
            d.rearrange(|d| primitive(Op::Slice(span), [d]))
        }
        Op::Concat { axis } => unreachable!("a concatenation on axis {axis} is split in one pass"),
        Op::Unfold { window, .. } => {
            let fold = Op::Fold { window, len: own.shape[window.axis].clone() };
            // A fold leaves −0 between the windows. Without marks that is only a zero, and becomes +0 at the edge.
            let d = if needs_marks { d.into_marked() } else { d.tensor };
            Delta::new(primitive(fold, [d]), true)
        }
        Op::Fold { window, .. } => {
            let (count, size) = (own.shape[window.axis].clone(), own.shape[window.axis + 1].get()?);
            d.rearrange(|d| primitive(Op::Unfold { window, count, size }, [d]))
        }
        Op::Gather { axis } => return patch(Op::Scatter { axis, combine }, step.operand(1).clone(), d, None),
        Op::DynamicSlice { axis, .. } => {
            return patch(Op::DynamicUpdate { axis, combine }, step.operand(1).clone(), d, None);
        }
        Op::Scatter { combine: Combine::Add, .. } | Op::DynamicUpdate { combine: Combine::Add, .. }
            if k == 0 =>
        {
            d
        }
        Op::Scatter { .. } | Op::DynamicUpdate { .. } if k == 0 => {
            let updates = step.operand_type(2, &d.tensor)?;
            d.with_gaps(needs_marks, |d, gap| {
                primitive(op.clone(), [d, step.operand(1).clone(), filled(&updates, gap)])
            })
        }
        Op::Scatter { axis, combine } => {
            let indices = step.operand(1);
            let whole = d.tensor.ty()?.clone();
            let gather =
                |x| broadcast(primitive(Op::Gather { axis }, [x, indices.clone()]), own.shape.clone());
            let d = d.map(gather);
            if combine == Combine::Add {
                return Ok(Contribution::Dense(d));
            }
            // Of the updates to one position, only the last survives. Scattering their numbers finds it.
            let numbers = reshape(iota(DType::I64, own.count()), own.shape.clone());
            let blank = filled(&whole.with_dtype(DType::I64), -1.0);
            d.only_where(
                &gather(primitive(op.clone(), [blank, indices.clone(), numbers.clone()])).equal(numbers),
                true,
                needs_marks,
            )
        }
        Op::DynamicUpdate { axis, .. } => {
            let slice = Op::DynamicSlice { axis, len: own.shape[axis].clone() };
            d.map(|d| primitive(slice, [d, step.operand(1).clone()]))
        }
        _ => unreachable!("`{}` is not linear", op.name()),
    }))
}

/// The transpose of a concatenation: a piece of `d` for each wanted operand.
pub(super) fn split(step: &Step, axis: usize, d: &Delta, mut piece: impl FnMut(usize, Delta)) -> Result<()> {
    let mut start = Dim::from(0);
    for k in 0..step.operands.len() {
        let len = step.operand_type(k, &d.tensor)?.shape.swap_remove(axis);
        if step.wants(k) {
            piece(k, d.clone().rearrange(|d| narrow(d, axis, start.clone(), len.clone())));
        }
        start = start + len;
    }
    Ok(())
}

/// The transpose of broadcasting from `operand`: sums `d` over the axes that were added or stretched.
pub(crate) fn sum_to(d: Delta, operand: &Type) -> Result<Delta> {
    let shape = &d.tensor.ty()?.shape;
    let added = shape.len() - operand.rank();
    let axes: AxisSet =
        (0..shape.len()).filter(|&k| k < added || operand.shape[k - added] != shape[k]).collect();
    if axes.is_empty() {
        return Ok(d);
    }
    Ok(d.map(|d| reshape(primitive(Op::Reduce { kind: Reduction::Sum, axes }, [d]), operand.shape.clone())))
}
