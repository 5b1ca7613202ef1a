//! The first and second derivatives of the determinant, which need no inverse.
//!
//! Complete pivoting gives `P a Q = L D U`, where `L` and `U` have unit diagonals and no entry beyond 1, so that
//! only the diagonal `D` shows how near `a` is to singular. Then `det(a + e) = ± det(D + L⁻¹ P e Q U⁻¹)`, and the
//! derivatives of the determinant at a diagonal matrix are products of pivots.

use faer::MatRef;

use super::{Workspace, substitute};
use crate::scaled::Scaled;

/// The greatest product of pivots is brought to 2 to this power, which leaves room for the lesser ones below it.
const HEIGHT: i64 = 300;

impl Workspace {
    /// At `D`, entry `(i, i)` is the product of the other pivots.
    pub(super) fn cofactors(&mut self, out: &mut [f64]) -> Option<()> {
        let n = self.n;
        (n == 1 || self.is_defined()).then_some(())?;
        self.balance();
        let (before, after) = self.diagonalise();
        let power = before[n - 1].exponent().unwrap_or(0) - HEIGHT;
        self.spare.fill(0.0);
        (0..n).for_each(|i| self.spare[i * n + i] = before[i].times(after[i]).shifted(-power).value());
        self.restore(power, out)
    }

    /// At `D` and along `e`, entry `(i, j)` is `−e[j][i] p[i][j]`, where `p[i][j]` is the product of the pivots
    /// other than those two. Entry `(i, i)` is the sum over `j ≠ i` of `e[j][j] p[i][j]`.
    pub(super) fn cofactor_slope(&mut self, along: MatRef<'_, f64>, out: &mut [f64]) -> Option<()> {
        let n = self.n;
        (n <= 2 || self.is_defined()).then_some(())?;
        let (before, after) = self.diagonalise();
        let power = before[n.saturating_sub(2)].exponent().unwrap_or(0) - HEIGHT;
        let (factors, e) = (MatRef::from_column_major_slice(&self.factors, n, n), &mut self.spare);
        e.iter_mut().enumerate().for_each(|(at, x)| *x = along[(self.rows[at / n], self.columns[at % n])]);
        substitute(factors, true, true, e)?;
        transpose(e, n);
        substitute(factors.transpose(), true, true, e)?;
        let diagonal: Vec<f64> = (0..n).map(|i| std::mem::take(&mut e[i * n + i])).collect();
        for i in 0..n {
            let mut leading = before[i];
            for j in i + 1..n {
                let others = leading.times(after[j]).shifted(-power).value();
                for (own, other) in [(i, j), (j, i)] {
                    e[own * n + other] *= -others;
                    e[own * n + own] += diagonal[other] * others;
                }
                leading = leading.times(Scaled::of(factors[(j, j)]));
            }
        }
        self.restore(power, out)
    }

    /// Leaves `L`, `D` and `U` in `factors`. For each pivot, gives the product of those before it, with the sign of
    /// the permutations, and the product of those after it.
    fn diagonalise(&mut self) -> (Vec<Scaled>, Vec<Scaled>) {
        let (n, mut sign) = (self.n, 1.0);
        (0..n).for_each(|k| (self.rows[k], self.columns[k]) = (k, k));
        for k in 0..n - 1 {
            let (mut pivot, mut row, mut column) = (0.0_f64, k, k);
            for j in k..n {
                for (i, &x) in self.factors[j * n..][..n].iter().enumerate().skip(k) {
                    if x.abs() > pivot.abs() {
                        (pivot, row, column) = (x, i, j);
                    }
                }
            }
            if pivot == 0.0 {
                break;
            }
            sign *= if (row == k) == (column == k) { 1.0 } else { -1.0 };
            self.swap_rows(k, row);
            self.columns.swap(k, column);
            (0..n).for_each(|i| self.factors.swap(k * n + i, column * n + i));
            self.eliminate(k);
            (k + 1..n).for_each(|j| self.factors[j * n + k] /= pivot);
        }
        let (mut before, mut after) = (vec![Scaled::of(sign); n], vec![Scaled::ONE; n]);
        let pivot = |k: usize| Scaled::of(self.factors[k * n + k]);
        for k in 1..n {
            before[k] = before[k - 1].times(pivot(k - 1));
            after[n - 1 - k] = after[n - k].times(pivot(n - k));
        }
        (before, after)
    }

    /// Turns `spare`, a gradient with respect to `D` but for a factor of 2 to the `power`, into one with respect to `a`.
    fn restore(&mut self, power: i64, out: &mut [f64]) -> Option<()> {
        let (n, power) = (self.n, power + self.balance.iter().sum::<i64>());
        let factors = MatRef::from_column_major_slice(&self.factors, n, n);
        substitute(factors.transpose(), false, true, &mut self.spare)?;
        transpose(&mut self.spare, n);
        substitute(factors, false, true, &mut self.spare)?;
        let balance = |place: usize| self.balance.get(place).copied().unwrap_or(0);
        for (gradients, &j) in self.spare.chunks_exact(n).zip(&self.columns) {
            for (&x, &i) in gradients.iter().zip(&self.rows) {
                out[i * n + j] = Scaled::of(x).shifted(power - balance(i) - balance(n + j)).value();
            }
        }
        Some(())
    }
}

fn transpose(matrix: &mut [f64], n: usize) {
    (0..n).for_each(|i| (0..i).for_each(|j| matrix.swap(i * n + j, j * n + i)));
}
