//! Rules for matrix products. A product leaves out each term with an absent factor.

use wengert_ir::dim::number;
use wengert_ir::{AxisSet, Marks, Op, Result, Type};

use super::linear::sum_to;
use crate::Tensor;
use crate::diff::delta::Delta;
use crate::diff::record::Step;
use crate::dispatch::primitive;

/// The product of matrices of one rank.
pub fn product(a: Tensor, b: Tensor) -> Tensor {
    primitive(Op::MatMul, [a, b])
}

/// The product of two factors, of which one is a delta and the other may have been one.
pub fn product_of_present(a: Delta, b: Delta, needs_marks: bool) -> Delta {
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

/// For `z = a b`: `ā = d bᴴ` and `b̄ = aᴴ d`, where ᴴ is the conjugate transpose.
pub(super) fn product_reverse(marks: Marks, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    let own = step.operand_type(k, &d.tensor)?;
    let (other, needs_marks) =
        (Delta::new(step.operand(1 - k).clone(), marks.operands[1 - k]), step.needs_marks(k));
    // Conjugating a matrix costs more than its product with a vector, so then the vector and the result are conjugated.
    let count = |ty: &Type| number(&ty.count()).unwrap_or(i64::MAX);
    if own.dtype.is_complex()
        && count(other.tensor.ty()?) / 2 > count(&own).saturating_add(count(d.tensor.ty()?))
    {
        return sum_to(product_with(marks, k, d.conj(), other.tensor.t(), needs_marks), &own)
            .map(Delta::conj);
    }
    sum_to(product_with(marks, k, d, other.adjoint().tensor, needs_marks), &own)
}

/// The last two axes of `x`.
pub fn matrix_axes(x: &Tensor) -> Result<AxisSet> {
    x.rank().map(|rank| (rank - 2..rank).collect())
}
