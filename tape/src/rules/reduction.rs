//! Rules for the ops that work along axes and are not linear.

use wengert_ir::{AxisSet, Linalg, Op, Reduction, Result};
use wengert_kernels::RowOp;

use super::determinant;
use super::product::product_of_others;
use crate::Tensor;
use crate::diff::delta::Delta;
use crate::diff::record::Step;
use crate::dispatch::shortcut;
use crate::ops::reduce::{reduce, reduce_keeping};
use crate::ops::shape::restore_axes;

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
