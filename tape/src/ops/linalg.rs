//! Matrix products, solves and factorisations. Matrices are the last two axes, and the others broadcast.

use wengert_ir::{Dim, ErrorKind, Linalg, Op, Result, Shape, shape};

use super::args::Use;
use super::shape::{drop_axes, raise, reshape, restore_axes};
use crate::dispatch::{composed, primitive};
use crate::dtype::from_ir;
use crate::{Tensor, eye};

/// Applies an op on two stacks of matrices, once a vector `b` has been made a column.
fn on_matrices(this: &Use, op: Op, a: Tensor, b: &Tensor) -> Result<Tensor> {
    let is_vector = b.rank()? == 1;
    let b = if is_vector { restore_axes(b.clone(), [1].into_iter().collect()) } else { b.clone() };
    let (left, right) = (a.ty()?, b.ty()?);
    let [(left_batch, left_matrix), (right_batch, right_matrix)] =
        [left, right].map(|ty| ty.shape.split_at(ty.rank() - 2));
    let inner = || "as many columns on the left as rows on the right";
    this.need(left_matrix[1] == right_matrix[0], ErrorKind::Shape, inner)?;
    let batch = shape::broadcast(left_batch, right_batch);
    let rank =
        batch.ok_or_else(|| this.refusal(ErrorKind::Shape, "leading axes that broadcast together"))?.len()
            + 2;
    let result = if op == Op::MatMul && right_batch.is_empty() && !left_batch.is_empty() {
        // One tall product, whose gradient for `b` needs no sum over the batch.
        let rows = left_batch.iter().fold(left_matrix[0].clone(), |rows, len| rows * len);
        let shape = left.with_len(rank - 1, right_matrix[1].clone()).shape;
        let tall = Shape::from_iter([rows, left_matrix[1].clone()]);
        reshape(primitive(op, [reshape(a, tall), b]), shape)
    } else {
        primitive(op, [raise(a, rank), raise(b, rank)])
    };
    Ok(if is_vector { drop_axes(result, [rank - 1].into_iter().collect()) } else { result })
}

/// The part of a matrix that [`Tensor::solve_triangular`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Triangle {
    /// The diagonal, and what is below it.
    Lower,
    /// The diagonal, and what is above it.
    Upper,
    /// What is below the diagonal, which is taken to be ones.
    UnitLower,
    /// What is above the diagonal, which is taken to be ones.
    UnitUpper,
}

impl Tensor {
    /// The matrix product. A vector counts as a row on the left or a column on the right, and that axis
    /// is dropped from the result.
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        composed(|| {
            let this = Use("matmul", &[self, other]);
            this.numbers()?;
            this.need(self.rank()? > 0 && other.rank()? > 0, ErrorKind::Shape, || "vectors or matrices")?;
            let product = on_matrices(&this, Op::MatMul, raise(self.clone(), 2), other)?;
            if self.rank()? > 1 {
                return Ok(product);
            }
            Ok(drop_axes(product, [other.rank()?.saturating_sub(2)].into_iter().collect()))
        })
    }

    /// The `x` with `self x = b`, where `b` is a vector or matrices. All NaN if `self` is singular.
    #[track_caller]
    pub fn solve(&self, b: &Tensor) -> Tensor {
        self.solving("solve", Linalg::Solve, b)
    }

    /// As [`solve`](Self::solve), reading only one triangle.
    #[track_caller]
    pub fn solve_triangular(&self, b: &Tensor, triangle: Triangle) -> Tensor {
        let lower = matches!(triangle, Triangle::Lower | Triangle::UnitLower);
        let unit_diagonal = matches!(triangle, Triangle::UnitLower | Triangle::UnitUpper);
        self.solving("solve_triangular", Linalg::SolveTriangular { lower, unit_diagonal }, b)
    }

    #[track_caller]
    fn solving(&self, name: &'static str, op: Linalg, b: &Tensor) -> Tensor {
        composed(|| {
            let this = Use(name, &[self, b]);
            self.order(&this)?;
            this.need(b.rank()? > 0, ErrorKind::Shape, || "a vector or matrices on the right")?;
            on_matrices(&this, Op::Linalg(op), self.clone(), b)
        })
    }

    /// The number of rows, once it is known to hold square matrices of floats.
    pub(crate) fn order(&self, this: &Use) -> Result<Dim> {
        this.floats()?;
        match self.ty()?.shape.as_slice() {
            [.., rows, columns] if rows == columns => Ok(rows.clone()),
            _ => Err(this.refusal(ErrorKind::Shape, "a square matrix").into()),
        }
    }

    /// The inverse. All NaN if it is singular. [`solve`](Self::solve) is quicker and more accurate.
    #[track_caller]
    pub fn inv(&self) -> Tensor {
        composed(|| Ok(self.solve(&eye(self.order(&Use("inv", &[self]))?, from_ir(self.element_type())))))
    }

    /// The lower factor `l` with `l lᵀ = self`, from the lower triangle. All NaN unless it is positive definite.
    #[track_caller]
    pub fn cholesky(&self) -> Tensor {
        primitive(Op::Linalg(Linalg::Cholesky), [self.clone()])
    }

    /// The determinant. Its gradient is the matrix of cofactors, also where it is 0.
    #[track_caller]
    pub fn det(&self) -> Tensor {
        primitive(Op::Linalg(Linalg::Det), [self.clone()])
    }

    /// The determinant's sign, and the logarithm of its magnitude: 0 and −∞ if it is singular.
    #[track_caller]
    pub fn slogdet(&self) -> (Tensor, Tensor) {
        let checked = composed(|| self.order(&Use("slogdet", &[self])).map(|_| self.clone()));
        (
            primitive(Op::Linalg(Linalg::SignDet), [checked.clone()]),
            primitive(Op::Linalg(Linalg::LnAbsDet), [checked]),
        )
    }
}
