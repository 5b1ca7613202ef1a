//! A fixed point by Anderson's acceleration: each iterate is the mixture of the last few whose residuals cancel best.

use wengert_ir::dim;
use wengert_tape::{Result, Tensor, concat, eye, tensor};
use wengert_tracer::while_loop;

use crate::layout::either;
use crate::settings::Limits;
use crate::solution::Solution;
use crate::status::Status;
use crate::traced::Map;
use crate::tree::tree;

/// How many steps are remembered.
const DEPTH: usize = 8;
/// A mixture whose residual is this many times the last is dropped, for a plain step.
const MOST_GROWTH: f64 = 2.0;

tree! {
    struct Iterate {
        x: Tensor,
        image: Tensor,
        /// A row for each step that is remembered: how the residual changed, as a unit vector, and how the image did, on the
        /// same scale. The other rows are 0.
        residual_changes: Tensor,
        image_changes: Tensor,
        is_plain: Tensor,
    }
}

pub(super) fn solve(step: Map, start: &Tensor, limits: &Limits) -> Result<Solution<Tensor>> {
    let depth = dim::number(&start.dim(0)).map_or(DEPTH, |len| DEPTH.min(len.max(1) as usize));
    let nothing = start.zeros_like().broadcast_to((depth, start.dim(0)));
    let afresh = |x: &Tensor, image: &Tensor| Iterate {
        x: x.clone(),
        image: image.clone(),
        residual_changes: nothing.clone(),
        image_changes: nothing.clone(),
        is_plain: tensor(true),
    };
    let ridge = eye(depth, limits.precision.dtype()) * (limits.precision.epsilon() * 1e3);
    let advance = |(steps, now): &(Tensor, Iterate)| -> Result<(Tensor, Iterate)> {
        let (residual, changes) = (&now.image - &now.x, &now.residual_changes);
        let weights = (changes.matmul(&changes.t()) + &ridge).solve(&changes.matmul(&residual));
        let x = &now.image - weights.matmul(&now.image_changes);
        let image = step(&x)?;
        let change = &image - &x - &residual;
        let size = change.norm();
        let remember = |rows: &Tensor, row: Tensor| {
            concat([size.greater(0.0).select(row / &size, 0.0).expand_dims(0), rows.slice(..-1)], 0)
        };
        let is_kept = &now.is_plain | (&image - &x).norm().less_equal(residual.norm() * MOST_GROWTH);
        let next = Iterate {
            residual_changes: remember(changes, change),
            image_changes: remember(&now.image_changes, &image - &now.image),
            x,
            image,
            is_plain: tensor(false),
        };
        Ok((steps + 1_i64, either(&is_kept, &next, &afresh(&now.x, &now.image))))
    };
    let status = |now: &Iterate| {
        let residual = &now.image - &now.x;
        let cases = [
            (!residual.is_finite().all(), Status::NotFinite),
            (limits.allow(&residual, &now.x), Status::Solved),
        ];
        Status::first(cases, Status::TooManySteps)
    };
    let goes_on = |(steps, now): &(Tensor, Iterate)| {
        Status::TooManySteps.is(&status(now)) & steps.less(limits.max_steps)
    };
    let (steps, last) = while_loop((tensor(0_i64), &afresh(start, &step(start)?)), goes_on, advance)?;
    Ok(Solution { status: status(&last), steps, residual: (&last.image - &last.x).norm(), value: last.x })
}
