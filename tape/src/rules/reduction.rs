//! Rules for the ops that work along axes and are not linear.

use wengert_ir::{AxisSet, DType, Linalg, Op, Reduction, Result, Scalar, Span};
use wengert_kernels::RowOp;

use super::determinant;
use super::product::product_of_others;
use crate::Tensor;
use crate::diff::delta::Delta;
use crate::diff::record::Step;
use crate::dispatch::{primitive, shortcut};
use crate::ops::create::iota;
use crate::ops::reduce::{reduce, reduce_keeping};
use crate::ops::shape::{narrow, reshape, restore_axes};

pub(super) fn forward(op: &Op, step: &Step, d: Delta) -> Result<Delta> {
    let axes = reduced_axes(op, step)?;
    Ok(weigh(op, step, d)?.map(|d| reduce(Reduction::Sum, d, axes)))
}

pub(super) fn reverse(op: &Op, step: &Step, d: Delta) -> Result<Delta> {
    let axes = reduced_axes(op, step)?;
    weigh(op, step, d.map(|d| restore_axes(d, axes)))
}

fn reduced_axes(op: &Op, step: &Step) -> Result<AxisSet> {
    match op {
        Op::Reduce { axes, .. } => Ok(*axes),
        _ => step.operand(0).rank().map(|rank| (rank - 2..rank).collect()),
    }
}

/// `d` times the slope of the result in each element of `x`, to whose shape it broadcasts.
fn weigh(op: &Op, step: &Step, d: Delta) -> Result<Delta> {
    let x = step.operand(0);
    Ok(match *op {
        Op::Reduce { kind: Reduction::Prod, axes } => d.times(product_of_others(x, axes)?),
        // Tied extremes share evenly. A NaN equals nothing, so it is the loser that is tested for.
        Op::Reduce { kind, axes } => {
            let z = restore_axes(step.result().clone(), axes);
            let loses = if kind == Reduction::Max { x.less(z) } else { x.greater(z) };
            let ties = reduce_keeping(Reduction::Sum, loses.select(x.literal(0.0), 1.0), axes);
            d.over(ties).only_where(&loses, false, step.needs_marks(0))
        }
        Op::Linalg(Linalg::Det) => d.times(determinant::slope(x)),
        _ => d.times(determinant::slope_of_logarithm(x)),
    })
}

/// Moves each element one place along `axis`, towards its start if `reverse`, and fills the gap.
pub(super) fn shift(x: &Tensor, axis: usize, reverse: bool, fill: f64) -> Result<Tensor> {
    let ty = x.ty()?;
    let len = ty.shape[axis].clone();
    if len == 0 {
        return Ok(x.clone());
    }
    let moved = narrow(x.clone(), axis, i32::from(reverse).into(), &len - 1);
    let span = Span { axis, start: i32::from(!reverse).into(), step: 1, len };
    Ok(primitive(Op::Pad { span, fill: Scalar::F64(fill).cast(ty.dtype) }, [moved]))
}

/// `y[i] = a[i] y[i-1] + d[i]`, which is absent until an element of `d` is present.
pub(super) fn recur(mut a: Tensor, d: Delta, axis: usize, reverse: bool) -> Result<Delta> {
    let presence = d.presence_after(|d| primitive(Op::CumSum { axis, reverse }, [d]));
    if let Some(presence) = &presence {
        a = shift(presence, axis, reverse, 0.0)?.equal(0.0).select(0.0, a);
    }
    Ok(Delta::within(presence, primitive(Op::Recurrence { axis, reverse }, [a, d.tensor])))
}

/// For `z[i] = a[i] z[i-1] + b[i]`, the tangent follows the same recurrence with `da[i] z[i-1] + db[i]`
/// in place of `b`. This is operand `k`'s term of that.
pub(super) fn recurrence_source(
    step: &Step,
    axis: usize,
    reverse: bool,
    k: usize,
    d: Delta,
) -> Result<Delta> {
    if k == 1 {
        return Ok(d);
    }
    // The first element of `a` is never read.
    let (z, len) = (step.result(), step.result().dim(axis as isize));
    let is_first = iota(DType::I64, len.clone()).equal(if reverse { &len - 1 } else { 0.into() });
    let is_first = reshape(
        is_first,
        (axis..z.rank()?).map(|k| if k == axis { len.clone() } else { 1.into() }).collect(),
    );
    Ok(d.times(shift(z, axis, reverse, 1.0)?).only_where(&is_first, false, step.needs_marks(0)))
}

/// The transpose of a recurrence in `b` runs the other way: `g[i] = a[i+1] g[i+1] + d[i]`.
pub(super) fn recurrence_transpose(step: &Step, axis: usize, reverse: bool, d: Delta) -> Result<Delta> {
    let a = shift(step.operand(0), axis, !reverse, 0.0)?;
    recur(a, d, axis, !reverse)
}

/// `z (d − Σ z d)`. The Jacobian is symmetric, so this serves both directions.
pub(super) fn softmax(step: &Step, axis: usize, d: Delta) -> Delta {
    let z = step.result();
    d.mixed([axis].into_iter().collect(), |d| {
        shortcut(RowOp::SoftmaxSlope, [z, &d], axis).unwrap_or_else(|| (&d - sum_along(&d * z, axis)) * z)
    })
}

/// `d − Σ eᶻ d`.
pub(super) fn log_softmax_forward(step: &Step, axis: usize, d: Delta) -> Delta {
    d.mixed([axis].into_iter().collect(), |d| &d - sum_along(&d * step.result().exp(), axis))
}

/// `d − eᶻ Σ d`.
pub(super) fn log_softmax_reverse(step: &Step, axis: usize, d: Delta) -> Delta {
    let z = step.result();
    d.mixed([axis].into_iter().collect(), |d| {
        shortcut(RowOp::LogSoftmaxSlope, [z, &d], axis)
            .unwrap_or_else(|| &d - sum_along(d.clone(), axis) * z.exp())
    })
}

fn sum_along(x: Tensor, axis: usize) -> Tensor {
    reduce_keeping(Reduction::Sum, x, [axis].into_iter().collect())
}
