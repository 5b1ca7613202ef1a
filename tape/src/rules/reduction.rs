//! Rules for the ops that work along axes and are not linear.

use wengert_ir::{AxisSet, Reduction, Result};
use wengert_kernels::RowOp;

use super::product::product_of_others;
use crate::Tensor;
use crate::diff::delta::Delta;
use crate::diff::record::Step;
use crate::dispatch::shortcut;
use crate::ops::reduce::{reduce, reduce_keeping};
use crate::ops::shape::restore_axes;

pub(super) fn forward(kind: Reduction, axes: AxisSet, step: &Step, d: Delta) -> Result<Delta> {
    Ok(weigh(kind, axes, step, d)?.map(|d| reduce(Reduction::Sum, d, axes)))
}

pub(super) fn reverse(kind: Reduction, axes: AxisSet, step: &Step, d: Delta) -> Result<Delta> {
    weigh(kind, axes, step, d.map(|d| restore_axes(d, axes)))
}

/// `d` times the slope of a product or an extreme in each element of `x`, to whose shape it broadcasts.
fn weigh(kind: Reduction, axes: AxisSet, step: &Step, d: Delta) -> Result<Delta> {
    let x = step.operand(0);
    if kind == Reduction::Prod {
        return Ok(d.times(product_of_others(x, axes)?));
    }
    // Tied extremes share evenly. A NaN equals nothing, so it is the loser that is tested for.
    let z = restore_axes(step.result().clone(), axes);
    let loses = if kind == Reduction::Max { x.less(z) } else { x.greater(z) };
    let ties = reduce_keeping(Reduction::Sum, loses.select(x.literal(0.0), 1.0), axes);
    Ok(d.over(ties).only_where(&loses, false, step.needs_marks(0)))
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
