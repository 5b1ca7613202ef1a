//! The inverse of a positive definite matrix, from its Cholesky factor. It takes a third of the work of two solves.

#[cfg(feature = "faer")]
use faer::dyn_stack::{MemBuffer, MemStack};
#[cfg(feature = "faer")]
use faer::linalg::cholesky::llt::inverse::{inverse, inverse_scratch};
#[cfg(feature = "faer")]
use faer::{MatMut, Par};
use smallvec::smallvec;
use wengert_ir::Result;
use wengert_ir::library::{Declaration, Signature};
use wengert_kernels::library::{Job, Kernel};

use super::derivative::{Deltas, Point, Rule, only};
#[cfg(not(feature = "faer"))]
use super::triangular::solve_in_place;
use super::{Decomposition, Definition};
use crate::dispatch::primitive;
use crate::rules::matrix::{matrix_axes, product};
use crate::rules::{X, Z};
use crate::{Tensor, Triangle, eye};

/// `(l)`: `(l lᵀ)⁻¹`, from the lower triangle of `l`. All NaN if its diagonal holds a 0.
pub(super) static CHOLESKY_INVERSE: Declaration = Declaration {
    name: "cholesky_inverse",
    signature: Signature::MATRIX,
    kernel: &Kernel(invert),
    definition: &Definition {
        rule: Some(Rule { saves: X.and(Z), forward, reverse: None }),
        decomposition: Some(Decomposition {
            most_unrolled: 0,
            write: |_, _, x| {
                let root = x[0].solve_triangular(&eye(x[0].dim(-1), x[0].dtype()?), Triangle::Lower);
                Ok(vec![root.t().matmul(&root)])
            },
        }),
    },
};

/// `(l lᵀ)⁻¹`, from the lower triangle of `l`.
#[track_caller]
pub fn cholesky_inverse(l: &Tensor) -> Tensor {
    primitive(CHOLESKY_INVERSE.op().into(), [l.clone()])
}

#[cfg(feature = "faer")]
fn invert(job: &mut Job<'_>) -> Result<()> {
    let n = job.last_len(0);
    job.each_item(
        n.saturating_pow(3),
        || MemBuffer::try_new(inverse_scratch::<f64>(n, Par::Seq)).ok(),
        |stack, item| {
            let l = item.matrix(0);
            (0..n).all(|k| l[(k, k)] != 0.0).then_some(())?;
            let ([z], []) = item.results();
            // The lower triangle of the columns is the upper one of the rows.
            inverse(MatMut::from_column_major_slice_mut(z, n, n), l, Par::Seq, MemStack::new(stack));
            (0..n).for_each(|i| (0..i).for_each(|j| z[i * n + j] = z[j * n + i]));
            Some(())
        },
    )
}

#[cfg(not(feature = "faer"))]
fn invert(job: &mut Job<'_>) -> Result<()> {
    let n = job.last_len(0);
    job.each_item(
        n.saturating_pow(3),
        || Some(()),
        |(), item| {
            let l = item.matrix(0);
            let ([z], []) = item.results();
            z.iter_mut().step_by(n + 1).for_each(|entry| *entry = 1.0);
            solve_in_place(l, Triangle::Lower, z)?;
            solve_in_place(l.transpose(), Triangle::Upper, z)
        },
    )
}

/// For `z = (l lᵀ)⁻¹`: `dz = −(h + hᵀ)`, where `h = z dl lᵀ z`.
fn forward(at: &Point, tangents: Deltas) -> Result<Deltas> {
    let (l, z) = (at.operand(0).tril(0), at.result(0));
    let tangent = Triangle::Lower.part_of(only(tangents), false).mixed(matrix_axes(z)?, |d| {
        let half = product(product(z.clone(), d), product(l.t(), z.clone()));
        -(half.t() + half)
    });
    Ok(smallvec![Some(tangent)])
}
