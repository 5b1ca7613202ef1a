//! LU with row pivoting, and the solves and determinants that come from it.
//!
//! faer's is blocked and multiplies by each pivot's reciprocal, so it leaves a rounding error where equal rows should
//! leave 0. A matrix for which that could matter is factorised again, by plain elimination.
//!
//! Invariant: a matrix with two equal rows, or two equal columns, has a pivot of exactly 0.

use faer::dyn_stack::MemStack;
use faer::linalg::lu::partial_pivoting::factor::lu_in_place;
use faer::{MatMut, MatRef, Par};

use super::{Workspace, copy_rows, substitute};
use crate::scaled::{Scaled, two_to};

/// Up to this order faer does not block, and so is no quicker.
const LARGEST_PLAIN: usize = 16;
/// A pivot that is this small beside the terms that were taken from it may be their rounding errors alone.
const CANCELLED: f64 = two_to(-36);
/// A row or column whose greatest entry is beyond this factor of 1 can take a multiplier or a pivot out of range.
const EXTREME: f64 = two_to(400);

impl Workspace {
    pub(super) fn solve(&mut self, a: MatRef<'_, f64>, b: MatRef<'_, f64>, out: &mut [f64]) -> Option<()> {
        self.factorise(a);
        copy_rows(out, b, |i| self.rows[i]);
        self.divide_rows(out, |i| self.rows[i]);
        substitute(self.matrix(), true, true, out)?;
        substitute(self.matrix(), false, false, out)?;
        self.divide_rows(out, |i| self.n + i);
        Some(())
    }

    pub(super) fn determinant(&mut self, a: MatRef<'_, f64>) -> Option<Scaled> {
        self.is_defined().then_some(())?;
        let sign = self.factorise(a);
        Some(match self.diagonal().any(|pivot| pivot == 0.0) {
            true => Scaled::of(0.0),
            false => self.diagonal().chain([sign]).product::<Scaled>().shifted(self.balance.iter().sum()),
        })
    }

    /// Divides row `i` of `sides` by the power of two at `place(i)` of the balance.
    fn divide_rows(&self, sides: &mut [f64], place: impl Fn(usize) -> usize) {
        if !self.balance.is_empty() {
            for (i, row) in sides.chunks_exact_mut(sides.len() / self.n).enumerate() {
                row.iter_mut().for_each(|x| *x = Scaled::of(*x).shifted(-self.balance[place(i)]).value());
            }
        }
    }

    /// Brings the greatest entry of each row, and then of each column, near 1, if any is extreme.
    pub(super) fn balance(&mut self) {
        let (n, a) = (self.n, &mut self.factors);
        // The first entry that is not small settles a line, and that is most often its diagonal one.
        let is_tiny = |k: usize, first: usize, stride: usize| {
            (k..n).chain(0..k).all(|at| a[first + at * stride].abs() < 1.0 / EXTREME)
        };
        let has_huge = a.iter().fold(false, |any, x| any | (x.abs() > EXTREME));
        self.balance.clear();
        if !has_huge && !(0..n).any(|k| is_tiny(k, k, n) || is_tiny(k, k * n, 1)) {
            return;
        }
        let exponent = |i: usize, j: usize| Scaled::of(a[j * n + i]).exponent();
        let rows: Vec<i64> =
            (0..n).map(|i| (0..n).filter_map(|j| exponent(i, j)).max().unwrap_or(0)).collect();
        let column = |j| (0..n).filter_map(|i| Some(exponent(i, j)? - rows[i])).max().unwrap_or(0);
        self.balance.extend(rows.iter().copied().chain((0..n).map(column)));
        for (at, x) in a.iter_mut().enumerate() {
            *x = Scaled::of(*x).shifted(-self.balance[at % n] - self.balance[n + at / n]).value();
        }
    }

    /// Factorises `a`, which is loaded. Gives the sign of the permutation.
    fn factorise(&mut self, a: MatRef<'_, f64>) -> f64 {
        self.balance();
        if self.n > LARGEST_PLAIN {
            let matrix = MatMut::from_column_major_slice_mut(&mut self.factors, self.n, self.n);
            let stack = MemStack::new(&mut self.stack);
            let (info, _) =
                lu_in_place(matrix, &mut self.rows, &mut self.columns, Par::Seq, stack, Default::default());
            let sign = if info.transposition_count % 2 == 0 { 1.0 } else { -1.0 };
            if (0..self.n).all(|k| self.is_sure_of_pivot(k)) {
                return sign;
            }
            self.load(a);
            self.balance();
        }
        self.eliminate_by_rows()
    }

    fn is_sure_of_pivot(&self, k: usize) -> bool {
        let (above, pivot) = (&self.factors[k * self.n..][..k], self.factors[k * self.n + k].abs());
        let taken = above.iter().enumerate().map(|(j, u)| (self.factors[j * self.n + k] * u).abs());
        // No multiplier passes 1, so the column alone, which is contiguous, most often settles it.
        let is_clear = above.iter().fold(true, |all, u| all & (u.abs() * k as f64 * CANCELLED < pivot));
        pivot.is_normal() && (is_clear || taken.sum::<f64>() * CANCELLED < pivot)
    }

    /// Gives the sign of the permutation.
    fn eliminate_by_rows(&mut self) -> f64 {
        let (n, mut sign) = (self.n, 1.0);
        (0..n).for_each(|k| self.rows[k] = k);
        for k in 0..n {
            let column = &self.factors[k * n..][..n];
            let row = (k..n).fold(k, |best, i| if column[i].abs() > column[best].abs() { i } else { best });
            if row != k {
                self.swap_rows(k, row);
                sign = -sign;
            }
            self.eliminate(k);
        }
        sign
    }

    pub(super) fn swap_rows(&mut self, i: usize, k: usize) {
        self.rows.swap(i, k);
        self.factors.chunks_exact_mut(self.n).for_each(|column| column.swap(i, k));
    }

    /// Takes multiples of row `k` from the rows below, and leaves the multipliers in column `k`.
    pub(super) fn eliminate(&mut self, k: usize) {
        let n = self.n;
        let (done, rest) = self.factors.split_at_mut((k + 1) * n);
        let (&mut pivot, below) = done[k * n + k..].split_first_mut().expect("a column has its pivot");
        // Below a pivot of 0 the column is 0 already.
        if pivot == 0.0 {
            return;
        }
        // Dividing by the pivot and multiplying by it again would keep a column from cancelling its twin.
        for column in rest.chunks_exact_mut(n).filter(|column| column[k] == pivot) {
            column[k + 1..].iter_mut().zip(&*below).for_each(|(x, entry)| *x -= entry);
        }
        below.iter_mut().for_each(|x| *x /= pivot);
        for column in rest.chunks_exact_mut(n).filter(|column| column[k] != pivot) {
            let top = column[k];
            column[k + 1..].iter_mut().zip(&*below).for_each(|(x, multiplier)| *x -= multiplier * top);
        }
    }
}
