//! What the densities of `stats` and the samplers of `random` share.

mod argument;
mod stirling;

use wengert_tape::Tensor;
use wengert_tape::seam::compose::{axis_of, composed, literal, narrow};
use wengert_tape::seam::type_of;

pub(crate) use self::argument::{Argument, common_dtype, common_shape, with_core_axes};
pub(crate) use self::stirling::Pivot;

/// `x`, but NaN where it is not valid. A product, unlike a `select`, makes the derivatives NaN as well.
pub(crate) fn only_if(is_valid: &Tensor, x: &Tensor) -> Tensor {
    x * is_valid.select(literal(x, 1.0), f64::NAN)
}

/// Position `k` of an axis, as a view that lacks the axis.
pub(crate) fn entry(x: &Tensor, k: i64, axis: isize) -> Tensor {
    composed(|| Ok(narrow(x.clone(), axis_of("entry", type_of(x)?, axis)?, k.into(), 1.into()).squeeze(axis)))
}

pub(crate) fn is_positive(x: &Tensor) -> Tensor {
    x.greater(0.0) & x.less(f64::INFINITY)
}

pub(crate) fn is_non_negative(x: &Tensor) -> Tensor {
    x.greater_equal(0.0) & x.less(f64::INFINITY)
}

pub(crate) fn is_probability(x: &Tensor) -> Tensor {
    x.greater_equal(0.0) & x.less_equal(1.0)
}

pub(crate) fn is_count(x: &Tensor) -> Tensor {
    is_non_negative(x) & x.equal(x.floor())
}

/// `x` where it is positive and finite, and NaN elsewhere.
pub(crate) fn positive(x: &Tensor) -> Tensor {
    only_if(&is_positive(x), x)
}
