//! Rules for matrix products, solves and factorisations.

use wengert_ir::{Linalg, Op, Result};

use super::linear::sum_to;
use crate::Tensor;
use crate::diff::delta::Delta;
use crate::diff::record::Step;
use crate::dispatch::primitive;

pub(super) fn product(a: Tensor, b: Tensor) -> Tensor {
    primitive(Op::MatMul, [a, b])
}

pub(super) fn product_forward(step: &Step, k: usize, d: Delta) -> Delta {
    let other = step.operand(1 - k).clone();
    d.map(|d| if k == 0 { product(d, other) } else { product(other, d) })
}

/// For `z = a b`: `ā = d bᵀ` and `b̄ = aᵀ d`.
pub(super) fn product_reverse(step: &Step, k: usize, d: Delta) -> Result<Delta> {
    let own = step.operand_type(k, &d.tensor)?;
    let other = step.operand(1 - k).t();
    sum_to(d.map(|d| if k == 0 { product(d, other) } else { product(other, d) }), &own)
}

pub(super) fn solve(op: Linalg, a: Tensor, b: Tensor) -> Tensor {
    primitive(Op::Linalg(op), [a, b])
}

/// The entries of `a` that a solve reads.
fn read_part(op: Linalg, a: Tensor) -> Tensor {
    match op {
        Linalg::SolveTriangular { lower: true, unit_diagonal } => a.tril(-isize::from(unit_diagonal)),
        Linalg::SolveTriangular { lower: false, unit_diagonal } => a.triu(isize::from(unit_diagonal)),
        _ => a,
    }
}

/// For `a z = b`: `a dz = db − da z`. This is operand `k`'s term on the right.
pub(super) fn solve_residual(op: Linalg, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    Ok(if k == 0 { d.map(|da| -product(read_part(op, da), step.result().clone())) } else { d })
}

/// `a⁻ᵀ d`, from which both cotangents follow.
pub(super) fn solve_transposed(op: Linalg, step: &Step, d: Delta) -> Delta {
    let transposed = match op {
        Linalg::SolveTriangular { lower, unit_diagonal } => {
            Linalg::SolveTriangular { lower: !lower, unit_diagonal }
        }
        _ => op,
    };
    d.map(|d| solve(transposed, step.operand(0).t(), d))
}

/// With `g = a⁻ᵀ d`: `b̄ = g` and `ā = −g zᵀ`.
pub(super) fn solve_reverse(op: Linalg, step: &Step, k: usize, g: Delta) -> Result<Delta> {
    let own = step.operand_type(k, &g.tensor)?;
    match k {
        0 => Ok(sum_to(g.map(|g| product(-g, step.result().t())), &own)?.map(|a| read_part(op, a))),
        _ => sum_to(g, &own),
    }
}

/// The lower triangle, with its diagonal halved.
fn half_lower(x: &Tensor) -> Tensor {
    (x.tril(0) + x.tril(-1)) * 0.5
}

/// `t⁻¹ x t⁻ᵀ` for a triangular `t`.
fn whiten(t: &Tensor, lower: bool, x: Tensor) -> Tensor {
    let op = Linalg::SolveTriangular { lower, unit_diagonal: false };
    solve(op, t.clone(), solve(op, t.clone(), x).t()).t()
}

/// For `a = l lᵀ`: `dl = l Φ(l⁻¹ da l⁻ᵀ)`, where Φ is [`half_lower`] and `da` is the symmetric matrix
/// with the given lower triangle.
pub(super) fn cholesky_forward(l: &Tensor, d: Delta) -> Delta {
    d.map(|d| product(l.clone(), half_lower(&whiten(l, true, d.tril(0) + d.tril(-1).t()))))
}

/// The transpose of [`cholesky_forward`], factor by factor.
pub(super) fn cholesky_reverse(l: &Tensor, d: Delta) -> Delta {
    d.map(|d| {
        let full = whiten(&l.t(), false, half_lower(&product(l.t(), d.tril(0))));
        full.tril(0) + full.t().tril(-1)
    })
}
