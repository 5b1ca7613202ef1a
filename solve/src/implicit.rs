//! The derivatives of a solution, by the implicit function theorem. No iteration is ever differentiated.

use wengert_tape::{Result, Tensor};
use wengert_tracer::{Linearised, root_by};

use crate::layout::greatest;
use crate::status::{Reporter, Status};
use crate::traced::Map;

/// Divides a vector by the Jacobian of a residual at its root, or by the transpose.
pub(crate) type Inverse<'a> = &'a dyn Fn(Linearised<'_>, &Tensor) -> Result<Tensor>;

/// `x`, with the derivatives that it has as a root of `residual`.
pub(crate) fn as_root(reporter: &Reporter, x: &Tensor, residual: Map, inverse: Inverse) -> Result<Tensor> {
    let mut residual = |x: Vec<Tensor>| Ok(vec![residual(&x[0])?]);
    let inverse = |at: Linearised<'_>, b: Vec<Tensor>| Ok(vec![inverse(at, &b[0])?]);
    Ok(root_by(reporter.name, std::slice::from_ref(x), &mut residual, &inverse)?.swap_remove(0))
}

pub(crate) fn product(at: Linearised<'_>, vector: &Tensor) -> Result<Tensor> {
    Ok(at.times(vec![vector.clone()])?.swap_remove(0))
}

/// `solved`, which a factorisation has made of `b`. If that is NaN, the matrix is singular, which is an error.
pub(crate) fn unless_singular(reporter: &Reporter, b: &Tensor, solved: Tensor) -> Result<Tensor> {
    // A delta that is absent is 0 here, and one that is NaN is no fault of this solver's.
    let size = greatest(&b.stop_gradient());
    let is_singular = size.greater(0.0) & size.is_finite() & !solved.is_finite().all();
    let cause = (
        Status::Singular,
        "has no derivative where its matrix is singular, and leaves a residual of {f64}",
        "the solution is not unique there, or does not move smoothly",
    );
    reporter.check(&Status::first([(is_singular, Status::Singular)], Status::Solved), &size, &[cause])?;
    Ok(solved)
}
