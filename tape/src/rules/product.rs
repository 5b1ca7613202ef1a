//! The slope of a product of many elements.

use wengert_ir::{AxisSet, Dim, Result};

use super::reduction::shift;
use crate::Tensor;
use crate::ops::reduce::cumprod;
use crate::ops::shape::{permute, reshape};

/// For each element, the product of those before it times that of those after. Nothing is divided, so
/// zeros are no obstacle.
pub(super) fn product_of_others(x: &Tensor, axes: AxisSet) -> Result<Tensor> {
    let shape = &x.ty()?.shape;
    let kept = (0..shape.len()).filter(|&k| !axes.contains(k));
    let order: Vec<usize> = kept.clone().chain(axes.iter()).collect();
    let count = axes.iter().fold(Dim::from(1), |count, k| count * &shape[k]);
    let axis = kept.clone().count();
    let rows = reshape(
        permute(x.clone(), order.iter().copied()),
        kept.map(|k| shape[k].clone()).chain([count]).collect(),
    );
    let partial = |reverse| cumprod(shift(&rows, axis, reverse, 1.0)?, axis, reverse);
    let others = reshape(partial(false)? * partial(true)?, order.iter().map(|&k| shape[k].clone()).collect());
    Ok(permute(others, (0..shape.len()).filter_map(|k| order.iter().position(|&from| from == k))))
}
