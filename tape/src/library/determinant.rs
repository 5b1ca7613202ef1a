//! Determinants, their signs and their logarithms, from the pivots of LU.

use smallvec::smallvec;
use wengert_ir::library::{Declaration, Signature, Slot};
use wengert_ir::{Reduction, Result};
use wengert_kernels::library::{Job, Kernel, zeros};
use wengert_kernels::scaled::Scaled;

use super::cofactor::COFACTOR;
use super::derivative::{Deltas, Point, Rule, only};
use super::grid::Grid;
use super::lu::{Eliminated, LU, Lu, eliminate, scaled};
use super::solve::{Factors, inverse_transposed};
use super::{Decomposition, Definition, Form, with_factors};
use crate::dispatch::{apply, composed};
use crate::ops::args::Use;
use crate::ops::reduce::reduce;
use crate::ops::shape::restore_axes;
use crate::rules::X;
use crate::rules::matrix::matrix_axes;
use crate::{DType, Tensor, arange, keep};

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

/// `None` if it is undefined. `visited` is room for a flag for each row.
pub(super) fn determinant(factors: &Factors<'_>, visited: &mut [bool]) -> Option<Scaled> {
    let (both, n) = (factors.both, visited.len());
    let pivots = || (0..n).map(|k| both[(k, k)]);
    if pivots().any(|pivot| pivot == 0.0) {
        // Elimination passes over a pivot of 0, so a NaN in its row reaches no other pivot.
        return (0..n).all(|j| (0..n).all(|i| !both[(i, j)].is_nan())).then_some(Scaled::of(0.0));
    }
    // A cycle of the permutation takes one exchange fewer than it has rows.
    let mut sign = 1.0;
    visited.fill(false);
    for first in 0..n {
        let mut row = first;
        while !std::mem::replace(&mut visited[row], true) {
            row = factors.row(row);
            sign *= if row == first { 1.0 } else { -1.0 };
        }
    }
    Some(pivots().chain([sign]).product::<Scaled>().shifted(factors.powers().sum()))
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

/// What a decomposition knows of a determinant. Each part has the shape `[…, 1, 1]`.
pub(super) struct Pivots {
    /// The pivots are on its diagonal. A matrix of no rows has none.
    diagonal: Option<Grid>,
    exchanges: Tensor,
    /// The power of two that balancing has taken out.
    power: Option<Tensor>,
}

impl Pivots {
    fn of(form: Form, operands: &[Tensor]) -> Self {
        match (form, operands) {
            (_, [a, ..]) if a.dim(-1) == 0 => {
                Self { diagonal: None, exchanges: a.sum_over(keep([-2, -1])).ones_like(), power: None }
            }
            (Form::Looped(_), [_, packed, rows, powers]) => {
                // Each pair of rows that is out of order takes one exchange.
                let places = arange(rows.dim(-1), DType::I64);
                let is_later = places.greater(places.expand_dims(-1));
                let pairs = (is_later & rows.expand_dims(-2).less(rows.expand_dims(-1)))
                    .select(packed.literal(-1.0), 1.0);
                let (exchanges, power) = (pairs.prod_over(keep([-2, -1])), powers.sum_over(keep([-2, -1])));
                Self { diagonal: Some(form.matrix(packed)), exchanges, power: Some(power) }
            }
            _ => Self::by_elimination(form, form.matrix(&operands[0])),
        }
    }

    pub fn by_elimination(form: Form, a: Grid) -> Self {
        let Eliminated { factors, sign, .. } = eliminate(form, a, None);
        Self { diagonal: Some(factors), exchanges: sign, power: None }
    }

    pub fn det(self) -> Tensor {
        let Some(diagonal) = self.diagonal else { return self.exchanges };
        let balanced = self.exchanges * diagonal.fold_diagonal(Reduction::Prod, |pivot| pivot);
        self.power.into_iter().fold(balanced, scaled)
    }

    fn sign(self) -> Tensor {
        let Some(diagonal) = self.diagonal else { return self.exchanges };
        self.exchanges * diagonal.fold_diagonal(Reduction::Prod, |pivot| pivot.sign())
    }

    fn ln_abs(self) -> Tensor {
        let Some(diagonal) = self.diagonal else { return self.exchanges.zeros_like() };
        let balanced = diagonal.fold_diagonal(Reduction::Sum, |pivot| pivot.abs().ln());
        self.power
            .into_iter()
            .fold(balanced, |sum, power| sum + power.cast(DType::F64) * std::f64::consts::LN_2)
    }
}

fn scalars(matrices: Tensor) -> Result<Vec<Tensor>> {
    Ok(vec![matrices.squeeze([-2, -1])])
}
