//! The gradients of decompositions: of one large matrix, and of many small ones.

use wengert::DType::{F32, F64};
use wengert::linalg::{eigh, qr, svd};
use wengert::prelude::*;

use super::{Described, floats, gradient};

/// A name is an op, and then the order of one matrix or the dtype of 100,000 of order 3: `qr-500` or `svd-3x3-f32`.
pub(super) fn described(name: &str) -> Option<Described> {
    let (op, size) = name.split_once('-')?;
    let (shape, dtype) = match size {
        "3x3-f32" => (vec![100_000, 3, 3], F32),
        "3x3-f64" => (vec![100_000, 3, 3], F64),
        order => (vec![order.parse().ok()?; 2], F64),
    };
    let program = gradient(match op {
        "eigh" => |[a]: &[Tensor; 1], [w]: &[Tensor; 1]| weighed(eigh(&(a + a.t())).into_parts(), w),
        "svd" => |[a]: &[Tensor; 1], [w]: &[Tensor; 1]| weighed(svd(a).into_parts(), w),
        "qr" => |[a]: &[Tensor; 1], [w]: &[Tensor; 1]| weighed(qr(a).into_parts(), w),
        _ => return None,
    });
    Some((program, dtype, vec![floats(&shape, 1.0), floats(&shape, 1.0)]))
}

/// It reads every factor, and none of their signs.
fn weighed(factors: impl Tree, weights: &Tensor) -> Tensor {
    let term = |factor: &Tensor| match factor.rank().ok() == weights.rank().ok() {
        true => (factor.square() * weights).sum(),
        false => (factor.square() * weights.take(0, -1)).sum(),
    };
    factors.leaves().into_iter().map(term).reduce(|a, b| a + b).expect("there are factors")
}
