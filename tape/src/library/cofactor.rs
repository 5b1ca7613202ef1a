//! The first and second derivatives of the determinant, which are right at singular matrices too.
//!
//! Complete pivoting gives `P a Q = L D U`, where `L` and `U` have unit diagonals and no entry beyond 1, so that
//! only the diagonal `D` shows how near `a` is to singular. Then `det(a + e) = ± det(D + L⁻¹ P e Q U⁻¹)`, and the
//! derivatives of the determinant at a diagonal matrix are products of pivots.

use smallvec::smallvec;
use wengert_ir::library::{Declaration, Signature, Slot};
use wengert_ir::{Library, Result};
use wengert_kernels::library::{Field, Job, MatRef, Problem, zeros};
use wengert_kernels::scaled::{Scaled, two_to};
use wengert_kernels::{kernel_for_fields, kernel_for_problem};

use super::derivative::{Point, Rule, each_wanted, only, sum_of};
use super::grid::{At, Grid};
use super::lu::{Eliminated, Elimination, LU, eliminate};
use super::pivots::{Pivots, determinant};
use super::solve::Factors;
use super::triangular::{SQUARE, solve_in_place};
use super::{Decomposition, Definition, Form};
use crate::diff::delta::Delta;
use crate::dispatch::primitive;
use crate::rules::matrix::matrix_axes;
use crate::rules::{X, Y};
use crate::{DType, Tensor, Triangle, eye, keep};

/// The greatest product of pivots is brought to 2 to this power, which leaves room for the lesser ones below it.
const HEIGHT: i64 = 300;
/// Up to this order complete pivoting costs no more than an inverse.
const LARGEST_CHEAP: usize = 4;
/// With no pivot of LU smaller than this beside the greatest, the cofactors are the determinant times the inverse.
const LEAST_PIVOT: f64 = two_to(-20);

/// The Hessian of the determinant is symmetric, and so is each higher derivative: a term serves both directions, between
/// two conjugations for a cotangent.
const SYMMETRIC: Option<Rule> = Some(Rule {
    saves: X.and(Y),
    forward: |at, tangents| Ok(smallvec![Some(sum_of(tangents, |k, d| term(at, k, d))?)]),
    reverse: Some(|at, cotangents| {
        each_wanted(at, &only(cotangents).conj(), |k, d| term(at, k, d).map(Delta::conj))
    }),
});

/// `(a)`: the matrix of cofactors.
pub(super) static COFACTOR: Declaration = Declaration {
    name: "cofactor",
    signature: Signature { factorisation: Some(&LU), ..SQUARE },
    kernel: &kernel_for_problem!(|_| Problem::Cofactor, cofactors),
    definition: &Definition {
        rule: SYMMETRIC,
        decomposition: Some(Decomposition {
            most_unrolled: 4,
            write: |_, form, x| Ok(vec![decompose(form, &x[0])?]),
        }),
    },
};

/// `(a, e)`: the derivative of `cofactor` along `e`.
pub(super) static COFACTOR_SLOPE: Declaration = Declaration {
    name: "cofactor_slope",
    signature: Signature { operands: &[Slot::of("nn"), Slot::of("nn")], linear_in: Some(1), ..SQUARE },
    kernel: &kernel_for_fields!(cofactor_slope),
    definition: &Definition {
        rule: SYMMETRIC,
        decomposition: Some(Decomposition { most_unrolled: 4, write: decompose_slope }),
    },
};

fn cofactors<T: Field>(job: &mut Job<'_>) -> Result<()> {
    let n = job.last_len(0);
    job.each_item(
        n.saturating_pow(3),
        || Workspace::<T>::new(n),
        |work, item| {
            let (a, factors) = (item.matrix_of(0), Factors::of(item, 1));
            let out = item.outputs().next();
            work.by_inverse(&factors, out).or_else(|| work.cofactors(a, out))
        },
    )
}

fn cofactor_slope<T: Field>(job: &mut Job<'_>) -> Result<()> {
    let n = job.last_len(0);
    job.each_item(
        n.saturating_pow(3),
        || Workspace::<T>::new(n),
        |work, item| {
            let (a, along) = (item.matrix_of(0), item.matrix_of(1));
            let out = item.outputs().next();
            work.cofactor_slope(a, along, out)
        },
    )
}

/// What one thread needs for matrices of order `n`.
struct Workspace<T> {
    n: usize,
    /// A matrix by columns, which is factorised in place.
    factors: Vec<T>,
    rows: Vec<i64>,
    columns: Vec<usize>,
    /// The powers of two that the rows, and then the columns, were divided by.
    powers: Vec<i64>,
    /// A matrix by rows.
    spare: Vec<T>,
    visited: Vec<bool>,
}

impl<T: Field> Workspace<T> {
    fn new(n: usize) -> Option<Self> {
        let (factors, spare) = (zeros(n * n)?, zeros(n * n)?);
        Some(Self {
            n,
            factors,
            rows: zeros(n)?,
            columns: zeros(n)?,
            powers: zeros(2 * n)?,
            spare,
            visited: zeros(n)?,
        })
    }

    /// `det(a) a⁻ᵀ` from the factors that other ops share, unless `a` is near singular.
    fn by_inverse(&mut self, factors: &Factors<'_, T>, out: &mut [T]) -> Option<()> {
        let n = self.n;
        let pivots = || (0..n).map(|k| factors.both[(k, k)].greatest_part());
        let least = pivots().fold(0.0, f64::max) * LEAST_PIVOT;
        (n > LARGEST_CHEAP && !factors.is_balanced() && pivots().all(|pivot| pivot > least)).then_some(())?;
        self.factors.iter_mut().enumerate().for_each(|(at, x)| *x = T::of_real(f64::from(at % (n + 1) == 0)));
        factors.solve_transposed(MatRef::from_row_major_slice(&self.factors, n, n), out, &mut self.spare)?;
        out.iter().fold(true, |all, x| all & x.all_finite()).then_some(())?;
        let det = determinant(factors, &mut self.visited)?;
        out.iter_mut().for_each(|x| *x = Scaled::of(*x).times(det).value());
        Some(())
    }

    /// Whether `factors` holds no NaN.
    fn is_defined(&self) -> bool {
        self.factors.iter().all(|x| !x.greatest_part().is_nan())
    }

    /// At `D`, entry `(i, i)` is the product of the other pivots.
    fn cofactors(&mut self, a: MatRef<'_, T>, out: &mut [T]) -> Option<()> {
        let n = self.n;
        self.powers.fill(0);
        Elimination { n, columns: &mut self.factors, rows: &mut self.rows }.load(a, &mut self.powers);
        (n == 1 || self.is_defined()).then_some(())?;
        let (before, after) = self.diagonalise();
        let power = before[n - 1].exponent().unwrap_or(0) - HEIGHT;
        self.spare.fill(T::ZERO);
        (0..n).for_each(|i| self.spare[i * n + i] = before[i].times(after[i]).shifted(-power).value());
        self.restore(power, out)
    }

    /// At `D` and along `e`, entry `(i, j)` is `−e[j][i] p[i][j]`, where `p[i][j]` is the product of the pivots
    /// other than those two. Entry `(i, i)` is the sum over `j ≠ i` of `e[j][j] p[i][j]`.
    fn cofactor_slope(&mut self, a: MatRef<'_, T>, along: MatRef<'_, T>, out: &mut [T]) -> Option<()> {
        let n = self.n;
        Elimination { n, columns: &mut self.factors, rows: &mut self.rows }.load_as_it_is(a);
        (n <= 2 || self.is_defined()).then_some(())?;
        let (before, after) = self.diagonalise();
        let power = before[n.saturating_sub(2)].exponent().unwrap_or(0) - HEIGHT;
        let (factors, e) = (MatRef::from_column_major_slice(&self.factors, n, n), &mut self.spare);
        e.iter_mut()
            .enumerate()
            .for_each(|(at, x)| *x = along[(self.rows[at / n] as usize, self.columns[at % n])]);
        solve_in_place(factors, Triangle::UnitLower, e)?;
        transpose(e, n);
        solve_in_place(factors.transpose(), Triangle::UnitLower, e)?;
        let diagonal: Vec<T> = (0..n).map(|i| std::mem::take(&mut e[i * n + i])).collect();
        for (i, mut leading) in before.into_iter().enumerate() {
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
    fn diagonalise(&mut self) -> (Vec<Scaled<T>>, Vec<Scaled<T>>) {
        let (n, mut sign) = (self.n, 1.0);
        (0..n).for_each(|k| self.columns[k] = k);
        for k in 0..n - 1 {
            let (mut pivot, mut row, mut column) = (T::ZERO, k, k);
            for j in k..n {
                for (i, &x) in self.factors[j * n..][..n].iter().enumerate().skip(k) {
                    if x.greatest_part() > pivot.greatest_part() {
                        (pivot, row, column) = (x, i, j);
                    }
                }
            }
            if pivot == T::ZERO {
                break;
            }
            sign *= if (row == k) == (column == k) { 1.0 } else { -1.0 };
            self.columns.swap(k, column);
            (0..n).for_each(|i| self.factors.swap(k * n + i, column * n + i));
            let mut matrix = Elimination { n, columns: &mut self.factors, rows: &mut self.rows };
            matrix.swap_rows(k, row);
            matrix.eliminate(k);
            (k + 1..n).for_each(|j| self.factors[j * n + k] = self.factors[j * n + k].over(pivot));
        }
        let (mut before, mut after) = (vec![Scaled::of(T::of_real(sign)); n], vec![Scaled::ONE; n]);
        let pivot = |k: usize| Scaled::of(self.factors[k * n + k]);
        for k in 1..n {
            before[k] = before[k - 1].times(pivot(k - 1));
            after[n - 1 - k] = after[n - k].times(pivot(n - k));
        }
        (before, after)
    }

    /// Turns `spare`, a gradient with respect to `D` but for a factor of 2 to the `power`, into one with respect to `a`.
    fn restore(&mut self, power: i64, out: &mut [T]) -> Option<()> {
        let (n, power) = (self.n, power + self.powers.iter().sum::<i64>());
        let factors = MatRef::from_column_major_slice(&self.factors, n, n);
        solve_in_place(factors.transpose(), Triangle::UnitUpper, &mut self.spare)?;
        transpose(&mut self.spare, n);
        solve_in_place(factors, Triangle::UnitUpper, &mut self.spare)?;
        for (gradients, &j) in self.spare.chunks_exact(n).zip(&self.columns) {
            for (&x, i) in gradients.iter().zip(self.rows.iter().map(|&i| i as usize)) {
                out[i * n + j] = Scaled::of(x).shifted(power - self.powers[i] - self.powers[n + j]).value();
            }
        }
        Some(())
    }
}

fn transpose<T>(matrix: &mut [T], n: usize) {
    (0..n).for_each(|i| (0..i).for_each(|j| matrix.swap(i * n + j, j * n + i)));
}

/// Operand `k`'s term of the derivative of either op, which is absent if all of `d` is.
fn term(at: &Point, k: usize, d: Delta) -> Result<Delta> {
    let a = at.operand(0);
    let slope = |a: Tensor, d: Tensor| primitive(COFACTOR_SLOPE.op().into(), [a, d]);
    Ok(d.mixed(matrix_axes(a)?, |d| match k {
        // The row that is replaced no longer moves along `e`.
        0 if at.op == COFACTOR_SLOPE.op() => slope_by_rows(a, &d, |copies| {
            slope(copies, is_replaced(a).select(0.0, at.operand(1).expand_dims(-3)))
        }),
        _ => slope(a.clone(), d),
    }))
}

/// `[n, n, 1]`: whether copy `i` of a matrix has its row `j` replaced.
fn is_replaced(a: &Tensor) -> Tensor {
    eye(a.dim(-1), DType::Bool).expand_dims(-1)
}

/// The derivative along `d` of `f(a)`, where `f` is a derivative of the determinant.
///
/// The determinant is linear in each row, so this is the sum over `i` of `f` at `a` with row `i` taken from `d`,
/// but for row `i` of each result. Nothing is divided, but it takes `n` times as long as `f`.
fn slope_by_rows(a: &Tensor, d: &Tensor, f: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    let is_replaced = is_replaced(a);
    let copies = is_replaced.select(d.expand_dims(-3), a.expand_dims(-3));
    is_replaced.select(0.0, f(copies)).sum_over(-3)
}

fn decompose_slope(_: Library, form: Form, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let cofactors = |copies: Tensor| decompose(form, &copies).unwrap_or_else(crate::tensor::failed);
    Ok(vec![slope_by_rows(&operands[0], &operands[1], cofactors)])
}

fn decompose(form: Form, a: &Tensor) -> Result<Tensor> {
    match form.matrix(a) {
        Grid::Entries(rows) => Ok(by_minors(&rows)),
        whole => {
            // With `e a = u`, where `det(e)` is the sign, the adjugate of `a` is the sign times `adj(u) e`.
            let identity = eye(a.dim(-1), a.dtype()?).broadcast_to(a.shape()?);
            let Eliminated { factors, sides, sign, .. } = eliminate(form, whole, Some(form.sides(&identity)));
            Ok(adjugate(form, &factors, &sign).matmul(&sides.tensor()).t())
        }
    }
}

/// The definition, which takes the fifth power of the order, and gives a 2 × 2 matrix its own entries.
fn by_minors(rows: &[Vec<Tensor>]) -> Tensor {
    let cofactor = |i: usize, j: usize| {
        let mut minor = rows.to_vec();
        minor.remove(i);
        minor.iter_mut().for_each(|row| _ = row.remove(j));
        if minor.is_empty() {
            return rows[0][0].ones_like();
        }
        let det = Pivots::by_elimination(Form::Unrolled, Grid::Entries(minor)).det();
        if (i + j).is_multiple_of(2) { det } else { -det }
    };
    Grid::Entries((0..rows.len()).map(|i| (0..rows.len()).map(|j| cofactor(i, j)).collect()).collect())
        .tensor()
}

/// The adjugate of an upper triangle, times `scale`. It grows by a row and a column at a time, and never divides, so a
/// singular matrix is no special case.
fn adjugate(form: Form, upper: &Grid, scale: &Tensor) -> Tensor {
    let start = [form.matrix(&upper.tensor().zeros_like()), form.matrix(scale)];
    let [adjugate, _] = form.repeat((upper.rows(), false), start, |k, [adjugate, det]| {
        let (pivot, det) = (upper.at(k, k), det.tensor());
        let edge = |i: &At, j: &At| -(adjugate.at(i, j) * upper.at(j, k)).sum_over(keep(-1));
        let grown = |i: &At, j: &At| {
            j.is(k).then(|| i.is(k).then(|| det.clone(), || edge(i, j)), || adjugate.at(i, j) * &pivot)
        };
        [adjugate.map(grown), form.matrix(&(&det * &pivot))]
    });
    adjugate.tensor()
}
