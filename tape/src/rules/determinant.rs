//! The derivatives of the determinant.

use wengert_ir::{Linalg, Op};

use super::matrix::product;
use crate::dispatch::primitive;
use crate::{Tensor, keep};

/// `∂ det(a) / ∂a`, the matrix of cofactors.
pub(super) fn slope(a: &Tensor) -> Tensor {
    primitive(Op::Linalg(Linalg::Cofactor), [a.clone()])
}

/// `∂ ln |det(a)| / ∂a = a⁻ᵀ`.
pub(super) fn slope_of_logarithm(a: &Tensor) -> Tensor {
    a.inv().t()
}

/// For `c = det(a) a⁻ᵀ`: `dc = ⟨a⁻ᵀ, d⟩ c − c dᵀ a⁻ᵀ`. It is the Hessian of the determinant, and so
/// serves both directions.
pub(super) fn curvature(a: &Tensor, c: &Tensor, d: Tensor) -> Tensor {
    let inverse = a.inv().t();
    (&inverse * &d).sum_over(keep([-2, -1])) * c - product(product(c.clone(), d.t()), inverse)
}
