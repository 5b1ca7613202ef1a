//! A determinant as a product of pivots, for kernels and for decompositions.

use wengert_ir::Reduction;
use wengert_kernels::library::Field;
use wengert_kernels::scaled::Scaled;

use super::Form;
use super::grid::Grid;
use super::lu::{Eliminated, eliminate, scaled};
use super::solve::Factors;
use crate::ops::complex::{by_parts, cast_like};
use crate::{DType, Tensor, arange, keep};

/// The determinant, unless it is undefined. `visited` is room for a flag for each row.
pub(super) fn determinant<T: Field>(factors: &Factors<'_, T>, visited: &mut [bool]) -> Option<Scaled<T>> {
    let (both, n) = (factors.both, visited.len());
    let pivots = || (0..n).map(|k| both[(k, k)]);
    if pivots().any(|pivot| pivot == T::ZERO) {
        // Elimination passes over a pivot of 0, so a NaN in its row reaches no other pivot.
        return (0..n)
            .all(|j| (0..n).all(|i| !both[(i, j)].greatest_part().is_nan()))
            .then_some(Scaled::of(T::ZERO));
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
    Some(pivots().chain([T::of_real(sign)]).product::<Scaled<T>>().shifted(factors.powers().sum()))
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
    pub fn of(form: Form, operands: &[Tensor]) -> Self {
        match (form, operands) {
            (_, [a, ..]) if a.dim(-1) == 0 => {
                Self { diagonal: None, exchanges: a.sum_over(keep([-2, -1])).ones_like(), power: None }
            }
            (Form::Looped(_), [_, packed, rows, powers]) => {
                // Each pair of rows that is out of order takes one exchange.
                let places = arange(rows.dim(-1), DType::I64);
                let is_later = places.greater(places.expand_dims(-1));
                let pairs = (is_later & rows.expand_dims(-2).less(rows.expand_dims(-1)))
                    .select(packed.real().literal(-1.0), 1.0);
                let (exchanges, power) =
                    (cast_like(&pairs.prod_over(keep([-2, -1])), packed), powers.sum_over(keep([-2, -1])));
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

    pub fn sign(self) -> Tensor {
        let Some(diagonal) = self.diagonal else { return self.exchanges };
        let sign = |pivot: Tensor| match pivot.is_complex() {
            true => by_parts(pivot.clone(), |part| part / pivot.equal(0.0).select(1.0, pivot.abs())),
            false => pivot.sign(),
        };
        self.exchanges * diagonal.fold_diagonal(Reduction::Prod, sign)
    }

    pub fn ln_abs(self) -> Tensor {
        let Some(diagonal) = self.diagonal else { return self.exchanges.real().zeros_like() };
        let balanced = diagonal.fold_diagonal(Reduction::Sum, |pivot| pivot.abs().ln());
        self.power
            .into_iter()
            .fold(balanced, |sum, power| sum + power.cast(DType::F64) * std::f64::consts::LN_2)
    }
}
