//! The Cholesky factorisation.

#[cfg(feature = "faer")]
use faer::dyn_stack::{MemBuffer, MemStack};
#[cfg(feature = "faer")]
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
#[cfg(feature = "faer")]
use faer::{MatMut, MatRef, Par};
use smallvec::smallvec;
use wengert_ir::library::{Declaration, Signature};
use wengert_ir::{Library, Reduction, Result};
#[cfg(feature = "faer")]
use wengert_kernels::library::zeros;
use wengert_kernels::library::{Job, Kernel, copy_matrix};

use super::derivative::{Deltas, Point, Rule, only};
use super::grid::At;
use super::{Decomposition, Definition, Form};
use crate::dispatch::primitive;
use crate::rules::Z;
use crate::rules::matrix::{matrix_axes, product};
use crate::{Tensor, Triangle};

/// `(a)`: the lower factor, from the lower triangle of `a`. All NaN unless `a` is positive definite.
pub(super) static CHOLESKY: Declaration = Declaration {
    name: "cholesky",
    signature: Signature::MATRIX,
    kernel: &Kernel(factorise),
    definition: &Definition {
        rule: Some(Rule { saves: Z, forward, reverse: Some(reverse) }),
        decomposition: Some(Decomposition { most_unrolled: 4, write: decompose }),
    },
};

impl Tensor {
    /// The lower factor `l` with `l lᵀ = self`, from the lower triangle. All NaN unless it is positive definite.
    #[track_caller]
    pub fn cholesky(&self) -> Tensor {
        primitive(CHOLESKY.op().into(), [self.clone()])
    }
}

#[cfg(feature = "faer")]
fn factorise(job: &mut Job<'_>) -> Result<()> {
    let n = job.last_len(0);
    let stack = || MemBuffer::try_new(cholesky_in_place_scratch::<f64>(n, Par::Seq, Default::default())).ok();
    job.each_item(
        n.saturating_pow(3),
        || zeros(n * n).zip(stack()),
        |(columns, stack), item| {
            // faer is quickest on columns.
            copy_matrix(columns, item.matrix(0).transpose());
            let matrix = MatMut::from_column_major_slice_mut(columns, n, n);
            cholesky_in_place(matrix, Default::default(), Par::Seq, MemStack::new(stack), Default::default())
                .ok()?;
            columns.iter().step_by(n + 1).all(|&pivot| pivot > 0.0).then_some(())?;
            let ([lower], []) = item.results();
            copy_matrix(lower, MatRef::from_column_major_slice(columns, n, n));
            lower.chunks_exact_mut(n).enumerate().for_each(|(i, row)| row[i + 1..].fill(0.0));
            Some(())
        },
    )
}

/// Row by row: each entry is that of `a`, less the product of two rows of `l` so far, over a pivot.
#[cfg(not(feature = "faer"))]
fn factorise(job: &mut Job<'_>) -> Result<()> {
    let n = job.last_len(0);
    job.each_item(
        n.saturating_pow(3),
        || Some(()),
        |(), item| {
            let a = item.matrix(0);
            let ([l], []) = item.results();
            copy_matrix(l, a);
            for i in 0..n {
                for j in 0..=i {
                    let rest =
                        l[i * n..][..j].iter().zip(&l[j * n..]).fold(l[i * n + j], |x, (p, q)| x - p * q);
                    l[i * n + j] = if j < i {
                        rest / l[j * n + j]
                    } else {
                        (rest > 0.0 && rest.is_finite()).then(|| rest.sqrt())?
                    };
                }
                l[i * n..][i + 1..n].fill(0.0);
            }
            Some(())
        },
    )
}

/// For `a = l lᵀ`: `dl = l Φ(l⁻¹ da l⁻ᵀ)`, where Φ is [`half_lower`] and `da` is the symmetric matrix with the given
/// lower triangle.
fn forward(at: &Point, tangents: Deltas) -> Result<Deltas> {
    let l = at.result(0);
    on_lower(at, tangents, |d| {
        product(l.clone(), half_lower(&whiten(l, Triangle::Lower, &(d.tril(-1).t() + d))))
    })
}

/// The transpose of [`forward`], factor by factor.
fn reverse(at: &Point, cotangents: Deltas) -> Result<Deltas> {
    let l = at.result(0);
    on_lower(at, cotangents, |d| {
        let full = whiten(&l.t(), Triangle::Upper, &half_lower(&product(l.t(), d)));
        full.t().tril(-1) + full
    })
}

/// Applies a linear map from one lower triangle to another, which is absent if all of the first is.
fn on_lower(at: &Point, deltas: Deltas, map: impl FnOnce(Tensor) -> Tensor) -> Result<Deltas> {
    let mapped = Triangle::Lower.part_of(only(deltas), false).mixed(matrix_axes(at.result(0))?, map);
    Ok(smallvec![Some(Triangle::Lower.part_of(mapped, at.needs_marks(0)))])
}

/// The lower triangle, with its diagonal halved.
fn half_lower(x: &Tensor) -> Tensor {
    (x.tril(0) + x.tril(-1)) * 0.5
}

/// `t⁻¹ x t⁻ᵀ` for one `triangle` of `t`.
fn whiten(t: &Tensor, triangle: Triangle, x: &Tensor) -> Tensor {
    t.solve_triangular(&t.solve_triangular(x, triangle).t(), triangle).t()
}

/// Each step finishes a column, and takes its outer product from the columns after it.
fn decompose(_: Library, form: Form, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let a = form.matrix(&operands[0]);
    let [l] = form.repeat((a.rows(), false), [a], |k, [a]| {
        let root = a.at(k, k).sqrt();
        let column = |i: &At| a.at(i, k) / &root;
        let rest = |i: &At, j: &At| j.is_after(k).then(|| a.at(i, j) - column(i) * column(j), || a.at(i, j));
        [a.map(|i, j| j.is(k).then(|| i.is(k).then(|| root.clone(), || column(i)), || rest(i, j)))]
    });
    let is_definite = l.fold_diagonal(Reduction::All, |pivot| pivot.greater(0.0));
    let lower = |i: &At, j: &At| j.is_after(i).then(|| operands[0].literal(0.0), || l.at(i, j));
    Ok(vec![l.map(|i, j| is_definite.select(lower(i, j), f64::NAN)).tensor()])
}
