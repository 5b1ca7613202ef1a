//! Means, variances and norms, whose sums can leave the range of a float while the result does not.
//!
//! Each has a plain formula and a careful one. Eagerly on the host, the careful one runs only if it is needed.

use std::ops::RangeInclusive;

use wengert_ir::dim::number;
use wengert_ir::{self as ir, AxisSet, Binary, Dim, Op, Reduction, Unary};

use super::create::size;
use super::elementwise::{binary, unary};
use super::shape::restore_axes;
use crate::dispatch::primitive;
use crate::{DType, Tensor, context};

/// 2⁻²⁰. Its square keeps a sum of 2⁴⁰ terms in range.
const SHRINKAGE: f64 = 1.0 / (1 << 20) as f64;

fn sum(x: Tensor, axes: AxisSet) -> Tensor {
    primitive(Op::Reduce { kind: Reduction::Sum, axes }, [x])
}

/// Whether the elements can be looked at for nothing, and all lie in `range`.
pub(super) fn is_known_within(x: &Tensor, range: RangeInclusive<f64>) -> bool {
    let Some(array) = x.array().ok().filter(|x| context::open_trace().is_none() && x.device().is_none())
    else {
        return false;
    };
    match (array.as_slice::<f32>(), array.as_slice::<f64>()) {
        (Some(singles), _) => singles.iter().all(|&x| range.contains(&x.into())),
        (_, Some(doubles)) => doubles.iter().all(|x| range.contains(x)),
        _ => (0..array.count()).all(|k| range.contains(&array.element(k).to_f64())),
    }
}

/// `plain`, but `careful` where it is `wanting`. Both are the same function, so every derivative is that of `plain`.
pub(super) fn mended(plain: Tensor, wanting: &Tensor, careful: Tensor) -> Tensor {
    primitive(Op::Redirect, [wanting.select(careful, plain.stop_gradient()), plain])
}

/// `Σ term(x) / divisor`, where `term` is a power of this `degree`.
fn average(
    x: &Tensor,
    (term, degree): (fn(Tensor) -> Tensor, i32),
    axes: AxisSet,
    divisor: Tensor,
) -> Tensor {
    let plain = sum(term(x.clone()), axes) / &divisor;
    if is_known_within(&plain, f64::MIN..=f64::MAX) {
        return plain;
    }
    let shrunk = sum(term(x.stop_gradient() * SHRINKAGE.powi(2 / degree)), axes);
    // Any other comparison would keep compiled code from fusing the multiply-adds that lead to it.
    let overflows = context::ignoring_nans(|| (plain.stop_gradient() * 0.0).is_nan());
    mended(plain, &overflows, shrunk / (divisor * SHRINKAGE.powi(2)))
}

/// The mean over `axes`, on which there are `count` elements.
pub(super) fn mean(x: &Tensor, axes: AxisSet, count: Dim) -> Tensor {
    average(x, (|x| x, 1), axes, size(&count, x.element_type()))
}

pub(super) fn variance(x: &Tensor, axes: AxisSet, count: Dim, ddof: usize) -> Tensor {
    average(&deviations(x, axes, count.clone()), (|x| x.square(), 2), axes, freedom(x, count - ddof))
}

/// `x` less its mean.
pub(super) fn deviations(x: &Tensor, axes: AxisSet, count: Dim) -> Tensor {
    let rough = x - restore_axes(mean(&x.stop_gradient(), axes, count.clone()), axes);
    // The mean was rounded, which matters if it is large beside the deviations. Their own mean is that error.
    &rough - restore_axes(sum(rough.clone(), axes) / &count, axes)
}

/// The degrees of freedom, which stop at 0, in the dtype of `like`.
pub(super) fn freedom(like: &Tensor, count: Dim) -> Tensor {
    match number(&count) {
        Some(count) => like.literal(count.max(0) as f64),
        None => size(&count, like.element_type()).maximum(0.0),
    }
}

pub(super) fn norm(x: &Tensor, axes: AxisSet) -> Tensor {
    // The sums of squares that no overflow or underflow can have touched, and a dtype that holds every square.
    let (safe, wider) =
        match x.element_type().float().expect("halves are widened, and complex numbers are pairs") {
            ir::Float::F32 => (1e-20..=1e20, Some(DType::F64)),
            ir::Float::F64 => (1e-200..=1e200, None),
        };
    if context::open_trace().is_none() && x.array().is_ok_and(|x| x.device().is_none()) {
        let squares = sum(x.square(), axes);
        if is_known_within(&squares, safe) {
            return unary(Unary::NormRoot, squares);
        }
    }
    let plain = |x: Tensor| unary(Unary::NormRoot, sum(x.square(), axes));
    if let Some(wider) = wider {
        return plain(x.cast(wider)).cast(crate::dtype::from_ir(x.element_type()));
    }
    let total = sum(x.stop_gradient().abs(), axes).minimum(f64::MAX);
    let exponent = unary(Unary::Exponent, total);
    // Derivatives pass through the scale too, so it is no further from 1 than it takes to square the elements.
    let excess =
        exponent.greater(400.0).select((&exponent * 0.5).ceil() + 2.0, (&exponent + 400.0).minimum(0.0));
    let power = |exponent: Tensor| binary(Binary::Ldexp, x.literal(1.0), exponent);
    plain(x * restore_axes(power(-&excess), axes)) * power(excess)
}
