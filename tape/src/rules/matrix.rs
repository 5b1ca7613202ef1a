//! Rules for matrix products, solves and factorisations.
//!
//! A product leaves out each term with an absent factor. A solve knows which right-hand sides are absent, and
//! a factorisation whether its whole delta is.

use wengert_ir::{AxisSet, DType, Linalg, Marks, Op, Reduction, Result};

use super::determinant;
use super::linear::sum_to;
use crate::Tensor;
use crate::diff::delta::Delta;
use crate::diff::record::Step;
use crate::dispatch::primitive;
use crate::ops::create::iota;
use crate::ops::reduce::reduce_keeping;

pub(super) fn product(a: Tensor, b: Tensor) -> Tensor {
    primitive(Op::MatMul, [a, b])
}

/// The product of two factors, of which one is a delta and the other may have been one.
fn product_of_present(a: Delta, b: Delta, needs_marks: bool) -> Delta {
    if !a.is_marked && !b.is_marked {
        return Delta::plain(product(a.tensor, b.tensor));
    }
    let marks = Marks { operands: [a.is_marked, b.is_marked], result: needs_marks };
    Delta::new(primitive(Op::MatMulPresent(marks), [a.tensor, b.tensor]), needs_marks)
}

/// `d` in the place of operand `k`, times `other` in the place of the other operand.
fn product_with(marks: Marks, k: usize, d: Delta, other: Tensor, needs_marks: bool) -> Delta {
    let other = Delta::new(other, marks.operands[1 - k]);
    if k == 0 { product_of_present(d, other, needs_marks) } else { product_of_present(other, d, needs_marks) }
}

/// For `z = a b`: `dz = da b + a db`.
pub(super) fn product_forward(marks: Marks, step: &Step, k: usize, d: Delta) -> Delta {
    product_with(marks, k, d, step.operand(1 - k).clone(), true)
}

/// For `z = a b`: `ā = d bᵀ` and `b̄ = aᵀ d`.
pub(super) fn product_reverse(marks: Marks, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    let own = step.operand_type(k, &d.tensor)?;
    sum_to(product_with(marks, k, d, step.operand(1 - k).t(), step.needs_marks(k)), &own)
}

fn solve(op: Linalg, a: Tensor, b: Tensor) -> Tensor {
    primitive(Op::Linalg(op), [a, b])
}

/// `a⁻¹ d`. A column is absent if that of `d` is; in a triangular system, so is each row until one of `d` is present.
pub(super) fn solve_for(op: Linalg, a: Tensor, d: Delta) -> Result<Delta> {
    let axis = d.tensor.rank()? - 2;
    let presence = d.presence_after(|d| match op {
        Linalg::SolveTriangular { lower, .. } => crate::library::running::cumsum(d, axis, !lower),
        _ => reduce_keeping(Reduction::Sum, d, [axis].into_iter().collect()),
    });
    Ok(Delta::within(presence, solve(op, a, d.tensor)))
}

/// One triangle of `d`, with or without the diagonal. The rest is absent.
fn triangle(d: Delta, lower: bool, has_diagonal: bool, needs_marks: bool) -> Delta {
    let columns = iota(DType::I64, d.tensor.dim(-1));
    let rows = columns.expand_dims(-1);
    let (far, near) = if lower { (rows, columns) } else { (columns, rows) };
    d.only_where(&if has_diagonal { far.greater_equal(near) } else { far.greater(near) }, true, needs_marks)
}

/// The entries of a matrix's delta that a solve reads.
fn read_part(op: Linalg, d: Delta, needs_marks: bool) -> Delta {
    match op {
        Linalg::SolveTriangular { lower, unit_diagonal } => triangle(d, lower, !unit_diagonal, needs_marks),
        _ => d,
    }
}

/// For `a z = b`: `a dz = db − da z`. This is operand `k`'s term on the right.
pub(super) fn solve_residual(op: Linalg, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    Ok(match k {
        0 => product_of_present(read_part(op, d, true), Delta::plain(-step.result()), true),
        _ => d,
    })
}

/// `a⁻ᵀ d`, from which both cotangents follow.
pub(super) fn solve_transposed(op: Linalg, step: &Step, d: Delta) -> Result<Delta> {
    let transposed = match op {
        Linalg::SolveTriangular { lower, unit_diagonal } => {
            Linalg::SolveTriangular { lower: !lower, unit_diagonal }
        }
        _ => op,
    };
    solve_for(transposed, step.operand(0).t(), d)
}

/// With `g = a⁻ᵀ d`: `b̄ = g` and `ā = −g zᵀ`.
pub(super) fn solve_reverse(op: Linalg, step: &Step, k: usize, g: Delta) -> Result<Delta> {
    let (own, needs_marks) = (step.operand_type(k, &g.tensor)?, step.needs_marks(k));
    if k == 1 {
        return sum_to(g, &own);
    }
    let outer = product_of_present(g.negated(), Delta::plain(step.result().t()), needs_marks);
    Ok(read_part(op, sum_to(outer, &own)?, needs_marks))
}

/// The last two axes of `x`.
pub(crate) fn matrix_axes(x: &Tensor) -> Result<AxisSet> {
    x.rank().map(|rank| (rank - 2..rank).collect())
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
pub(super) fn cholesky_forward(l: &Tensor, d: Delta) -> Result<Delta> {
    let slope = |d: Tensor| product(l.clone(), half_lower(&whiten(l, true, d.tril(-1).t() + d)));
    Ok(triangle(triangle(d, true, true, false).mixed(matrix_axes(l)?, slope), true, true, true))
}

/// The transpose of [`cholesky_forward`], factor by factor.
pub(super) fn cholesky_reverse(step: &Step, d: Delta) -> Result<Delta> {
    let l = step.result();
    let slope = |d: Tensor| {
        let full = whiten(&l.t(), false, half_lower(&product(l.t(), d)));
        full.t().tril(-1) + full
    };
    Ok(triangle(
        triangle(d, true, true, false).mixed(matrix_axes(l)?, slope),
        true,
        true,
        step.needs_marks(0),
    ))
}

/// The Hessian of the determinant is symmetric, so this serves both directions.
pub(super) fn cofactor(step: &Step, k: usize, d: Delta) -> Result<Delta> {
    let a = step.operand(0);
    Ok(d.mixed(matrix_axes(a)?, |d| determinant::curvature(step, k, d)))
}
