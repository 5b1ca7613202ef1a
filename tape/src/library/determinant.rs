//! Determinants, their signs and their logarithms, from the pivots of LU.

use smallvec::smallvec;
use wengert_ir::library::{Declaration, Signature, Slot};
use wengert_ir::{Reduction, Result};
use wengert_kernels::library::{Job, Kernel, zeros};
use wengert_kernels::scaled::Scaled;

use super::cofactor::COFACTOR;
use super::derivative::{Deltas, Point, Rule, only};
use super::lu::{LU, Lu};
use super::pivots::{Pivots, determinant};
use super::solve::{Factors, inverse_transposed};
use super::{Decomposition, Definition, with_factors};
use crate::Tensor;
use crate::dispatch::{apply, composed};
use crate::ops::args::Use;
use crate::ops::reduce::reduce;
use crate::ops::shape::restore_axes;
use crate::rules::X;
use crate::rules::matrix::matrix_axes;

const OF_MATRIX: Signature =
    Signature { results: &[Slot::of("")], factorisation: Some(&LU), ..Signature::MATRIX };

/// `(a)`: the determinant. Its slope is the matrix of cofactors.
pub(super) static DET: Declaration = Declaration {
    name: "det",
    signature: OF_MATRIX,
    kernel: &Kernel(|job| of_determinant(job, Scaled::value)),
    definition: &Definition {
        rule: Some(Rule {
            saves: X,
            forward: |at, d| forward(d, cofactors(at)),
            reverse: Some(|at, d| reverse(d, cofactors(at))),
        }),
        decomposition: Some(Decomposition {
            most_unrolled: 4,
            write: |_, form, x| scalars(Pivots::of(form, x).det()),
        }),
    },
};

/// `(a)`: the determinant's sign: −1, 0 or 1.
pub(super) static SIGN_DET: Declaration = Declaration {
    name: "sign_det",
    signature: OF_MATRIX,
    kernel: &Kernel(|job| {
        of_determinant(job, |det| if det.fraction == 0.0 { 0.0 } else { det.fraction.signum() })
    }),
    definition: &Definition {
        rule: None,
        decomposition: Some(Decomposition {
            most_unrolled: 4,
            write: |_, form, x| scalars(Pivots::of(form, x).sign()),
        }),
    },
};

/// `(a)`: the logarithm of the determinant's magnitude. Its slope is `a⁻ᵀ`.
pub(super) static LN_ABS_DET: Declaration = Declaration {
    name: "ln_abs_det",
    signature: OF_MATRIX,
    kernel: &Kernel(|job| of_determinant(job, Scaled::ln_abs)),
    definition: &Definition {
        rule: Some(Rule {
            saves: X,
            forward: |at, d| forward(d, inverse_transposed(at)?),
            reverse: Some(|at, d| reverse(d, inverse_transposed(at)?)),
        }),
        decomposition: Some(Decomposition {
            most_unrolled: 4,
            write: |_, form, x| scalars(Pivots::of(form, x).ln_abs()),
        }),
    },
};

impl Tensor {
    /// The determinant. Its gradient is the matrix of cofactors, also where it is 0.
    #[track_caller]
    pub fn det(&self) -> Tensor {
        with_factors(DET.op(), [self.clone()])
    }

    /// The determinant's sign, and the logarithm of its magnitude: 0 and −∞ if it is singular.
    #[track_caller]
    pub fn slogdet(&self) -> (Tensor, Tensor) {
        let checked = composed(|| self.order(&Use("slogdet", &[self])).map(|_| self.clone()));
        (with_factors(SIGN_DET.op(), [checked.clone()]), with_factors(LN_ABS_DET.op(), [checked]))
    }
}

impl Lu {
    /// As [`Tensor::det`] on the matrix, whose derivatives it has too.
    #[track_caller]
    pub fn det(&self) -> Tensor {
        self.given_to(&DET)
    }

    /// As [`Tensor::slogdet`] on the matrix.
    #[track_caller]
    pub fn slogdet(&self) -> (Tensor, Tensor) {
        (self.given_to(&SIGN_DET), self.given_to(&LN_ABS_DET))
    }

    #[track_caller]
    fn given_to(&self, op: &'static Declaration) -> Tensor {
        apply(op.op().into(), [self.matrix.clone()].into_iter().chain(self.factors()))
    }
}

fn of_determinant(job: &mut Job<'_>, show: fn(Scaled) -> f64) -> Result<()> {
    let n = job.last_len(0);
    job.each_item(
        n,
        || zeros(n),
        |visited, item| {
            let det = determinant(&Factors::of(item, 1), visited)?;
            let ([result], []) = item.results();
            result[0] = show(det);
            Some(())
        },
    )
}

fn cofactors(at: &Point) -> Tensor {
    apply(COFACTOR.op().into(), [at.operand(0).clone()].into_iter().chain(at.factors()))
}

/// The sum of `d` times the `slope` in each entry.
fn forward(tangents: Deltas, slope: Tensor) -> Result<Deltas> {
    let axes = matrix_axes(&slope)?;
    Ok(smallvec![Some(only(tangents).times(slope).map(|terms| reduce(Reduction::Sum, terms, axes)))])
}

fn reverse(cotangents: Deltas, slope: Tensor) -> Result<Deltas> {
    let axes = matrix_axes(&slope)?;
    Ok(smallvec![Some(only(cotangents).map(|d| restore_axes(d, axes)).times(slope))])
}

fn scalars(matrices: Tensor) -> Result<Vec<Tensor>> {
    Ok(vec![matrices.squeeze([-2, -1])])
}
