//! The derivatives of the determinant.

use wengert_ir::{Linalg, Op};

use crate::diff::record::Step;
use crate::dispatch::primitive;
use crate::{DType, Tensor, eye};

/// `∂ det(a) / ∂a`, the matrix of cofactors.
pub(super) fn slope(a: &Tensor) -> Tensor {
    primitive(Op::Linalg(Linalg::Cofactor), [a.clone()])
}

/// `∂ ln |det(a)| / ∂a = a⁻ᵀ`.
pub(super) fn slope_of_logarithm(a: &Tensor) -> Tensor {
    a.inv().t()
}

/// Operand `k`'s term of the derivative of `cofactor(a)` or `cofactor_slope(a, e)`.
///
/// Both are derivatives of the determinant, and so symmetric: one rule serves both directions.
pub(super) fn curvature(step: &Step, k: usize, d: Tensor) -> Tensor {
    let a = step.operand(0).clone();
    match (step.operands.len(), k) {
        (2, 0) => slope_by_rows(&a, &d, |a| {
            // The row that is replaced no longer moves along `e`.
            cofactor_slope(a, is_replaced(step.operand(0)).select(0.0, step.operand(1).expand_dims(-3)))
        }),
        _ => cofactor_slope(a, d),
    }
}

fn cofactor_slope(a: Tensor, d: Tensor) -> Tensor {
    primitive(Op::Linalg(Linalg::CofactorSlope), [a, d])
}

/// `[n, n, 1]`: whether copy `i` of a matrix has its row `j` replaced.
fn is_replaced(a: &Tensor) -> Tensor {
    eye(a.dim(-1), DType::Bool).expand_dims(-1)
}

/// The derivative along `d` of `f(a)`, where `f` is a derivative of the determinant.
///
/// The determinant is linear in each row, so this is the sum over `i` of `f` at `a` with row `i` taken from `d`,
/// but for row `i` of each result. Nothing is divided, but it takes `n` times as long as `f`.
pub fn slope_by_rows(a: &Tensor, d: &Tensor, f: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    let is_replaced = is_replaced(a);
    let copies = is_replaced.select(d.expand_dims(-3), a.expand_dims(-3));
    is_replaced.select(0.0, f(copies)).sum_over(-3)
}
