//! The cost of a clustering, and Newton's step for its centroids.

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use crate::fields::{Fields, nested, unknown};
use crate::runs::Runs;

fn cost(centroids: &Tensor, points: &Tensor) -> Tensor {
    // A point's own length is the same for every centroid, so it has no say in which is nearest.
    let nearest = (0.5 * centroids.square().sum_over(1) - points.matmul(&centroids.t())).argmin_over(1);
    (points - centroids.take(nearest, 0)).square().sum()
}

/// The Hessian is diagonal, so its product with ones is that diagonal.
fn newton_step((centroids, points): &(Tensor, Tensor)) -> Tensor {
    let (slope, curvature) = jvp(grad(|centroids| cost(centroids, points)), centroids, centroids.ones_like());
    slope / curvature
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let x = (input.reals("centroids")?, input.reals("points")?);
    match function {
        "cost" => nested(&runs.compiled(|(centroids, points)| cost(centroids, points), &x)?),
        "dir" => nested(&runs.compiled(newton_step, &x)?),
        _ => Err(unknown(function)),
    }
}
