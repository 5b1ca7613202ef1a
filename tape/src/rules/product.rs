//! The slope of a product of many elements, and the product itself where they are complex.

use std::f64::consts::LOG2_E;

use wengert_ir::dim::number;
use wengert_ir::{AxisSet, Binary, Dim, Reduction, Result};

use crate::library::running::{cumprod, cumsum};
use crate::ops::elementwise::binary;
use crate::ops::reduce::reduce_keeping;
use crate::ops::shape::{drop_axes, narrow, permute, reshape, shift};
use crate::{DType, Tensor, concat, ones};

/// `x` with `axes` as one last axis, and the order that its axes have been put in.
fn as_rows(x: &Tensor, axes: AxisSet) -> Result<(Tensor, Vec<usize>)> {
    let shape = &x.ty()?.shape;
    let kept = (0..shape.len()).filter(|&k| !axes.contains(k));
    let order: Vec<usize> = kept.clone().chain(axes.iter()).collect();
    let count = axes.iter().fold(Dim::from(1), |count, k| count * &shape[k]);
    let lengths = kept.map(|k| shape[k].clone()).chain([count]).collect();
    Ok((reshape(permute(x.clone(), order.iter().copied()), lengths), order))
}

/// The last of the running products, which stay in range and are differentiable at zeros.
pub(crate) fn of_complex(x: Tensor, axes: AxisSet) -> Result<Tensor> {
    let (rows, _) = as_rows(&x, axes)?;
    let (ty, axis) = (rows.ty()?, rows.rank()? - 1);
    // A leading 1 is the product of no elements.
    let first = ones(ty.with_len(axis, 1.into()).shape.to_vec(), x.dtype()?);
    let running = cumprod(concat([&first, &rows], -1), axis, false)?;
    Ok(drop_axes(narrow(running, axis, ty.shape[axis].clone(), 1.into()), [axis].into_iter().collect()))
}

/// For each element, the product of those before it times that of those after. Nothing is divided, so
/// zeros are no obstacle.
pub(super) fn product_of_others(x: &Tensor, axes: AxisSet) -> Result<Tensor> {
    let (shape, (rows, order)) = (&x.ty()?.shape, as_rows(x, axes)?);
    let axis = rows.rank()? - 1;
    let others = reshape(along_rows(rows, axis)?, order.iter().map(|&k| shape[k].clone()).collect());
    Ok(permute(others, (0..shape.len()).filter_map(|k| order.iter().position(|&from| from == k))))
}

fn along_rows(x: Tensor, axis: usize) -> Result<Tensor> {
    let others = |x: &Tensor| {
        let partial = |reverse| cumprod(shift(x, axis, reverse, 1.0)?, axis, reverse);
        Result::<Tensor>::Ok(partial(false)? * partial(true)?)
    };
    // Two factors have no partial product to overflow.
    if number(&x.ty()?.shape[axis]).is_some_and(|len| len <= 3) {
        return others(&x);
    }
    let (dtype, wide) = (x.dtype()?, x.cast(DType::F64));
    let powers = levelling_powers(&wide, axis)?;
    let levelled = others(&binary(Binary::Ldexp, wide, -&powers))?;
    let total = reduce_keeping(Reduction::Sum, powers.clone(), [axis].into_iter().collect());
    Ok(binary(Binary::Ldexp, levelled, total - powers).cast(dtype))
}

/// A power of two to divide each element by, which keeps the running product near 1. Zeros and infinities aside, so
/// is then the product of any stretch.
fn levelling_powers(x: &Tensor, axis: usize) -> Result<Tensor> {
    let magnitude = x.stop_gradient().abs();
    let logarithms = (magnitude.greater(0.0) & magnitude.is_finite()).select(magnitude, 1.0).ln() * LOG2_E;
    let running = cumsum(logarithms, axis, false).round();
    Ok(&running - shift(&running, axis, false, 0.0)?)
}
