//! Jacobi's method in core ops, for `eigh` and `svd`. It has no branches, so it runs across SIMD lanes and GPU threads.
//!
//! Each step rotates two columns. For `eigh` it rotates the two rows too, which clears the entry where they cross. For
//! `svd` it makes the columns orthogonal. A *sweep* takes every pair once. Unrolled, there is a fixed number of sweeps.
//! Looped, a step takes half of the columns against the others, and sweeps go on until one finds nothing to do.

use wengert_ir::Result;
use wengert_tape::seam::compose::{cast_like, literal, narrow};
use wengert_tape::seam::declare::{Form, Grid};
use wengert_tape::{Tensor, concat, keep};
use wengert_tracer::for_loop;

use super::composite::iterate;
use super::householder;
use super::matrices::{
    any_entry, as_row, diagonal_of, epsilon, greatest, is_diagonal, is_single, positions, scaled, unit_scale,
};

/// The greatest order that is unrolled.
pub(super) const MOST_UNROLLED: usize = 3;
/// Convergence is quadratic, and large matrices take about a dozen.
const MOST_SWEEPS: i32 = 60;

/// The ascending eigenvalues and the eigenvectors of Hermitian matrices.
pub(super) fn eigh(form: Form, a: &Tensor) -> Result<[Tensor; 2]> {
    let (a, unit) = at_unit_scale(a);
    let [values, vectors] = match form.matrix(&a) {
        Grid::Entries(rows) => unrolled_eigh(rows),
        Grid::Whole(_) => {
            let [a, vectors] = looped(&a, true)?;
            let values = as_row(&diagonal_of(&a.real()));
            sorted(&values.clone(), [values, vectors])?
        }
    };
    Ok([(values * &unit).squeeze(-2), unit.is_finite().select(vectors, f64::NAN)])
}

/// The left vectors, the descending singular values and the right vectors of matrices that are not wide.
pub(super) fn svd(form: Form, a: &Tensor) -> Result<[Tensor; 3]> {
    let (a, unit) = at_unit_scale(a);
    let [columns, right] = match form.matrix(&a) {
        Grid::Entries(rows) => unrolled_svd(rows),
        Grid::Whole(_) => {
            let [columns, right] = looped(&a, false)?;
            sorted(&-columns.abs_squared().sum_over(keep(-2)), [columns, right])?
        }
    };
    // The columns are orthogonal, so `r` is diagonal. Unlike a division by their lengths, this works at any rank.
    let [left, r] = householder::qr(form, &columns)?;
    let lengths = diagonal_of(&r.real());
    // Rounding may have put two lengths out of order.
    let (rows, columns) = positions(lengths.dim(-1));
    let values = columns.less_equal(rows).select(as_row(&lengths), f64::INFINITY).min_over(-1);
    let [left, right] = [left, right].map(|vectors| unit.is_finite().select(vectors, f64::NAN));
    Ok([left, values * unit.squeeze(-1), right])
}

/// `a` with its greatest entry near 1, so that no square overflows, and the unit of that. It is NaN unless `a` is finite.
pub(super) fn at_unit_scale(a: &Tensor) -> (Tensor, Tensor) {
    let magnitude = greatest(a, 2);
    let scale = unit_scale(&magnitude);
    (scaled(a, &scale), magnitude.is_finite().select(scale.recip(), f64::NAN))
}

/// The rotation that makes `[[a, g], [ḡ, b]]` diagonal, by the lesser angle.
struct Rotation {
    cos: Tensor,
    sin: Tensor,
    /// What it takes from `a` and adds to `b`.
    shift: Tensor,
}

impl Rotation {
    fn new(a: &Tensor, b: &Tensor, g: &Tensor) -> Self {
        let (half_gap, square) = ((b - a) * 0.5, g.abs_squared());
        let root = (half_gap.square() + &square).sqrt();
        let divisor = half_gap.less(0.0).select(&half_gap - &root, &half_gap + &root);
        // Leaving a negligible entry alone avoids 0 / 0, and keeps later sweeps clear of subnormal numbers.
        let least = if is_single(g) { 1e-36 } else { 1e-300 };
        let is_needed = square.greater((a * b).abs() * (0.25 * epsilon(is_single(g)).powi(2)) + least);
        let reciprocal = is_needed.select(divisor.recip(), 0.0);
        let shift = square * &reciprocal;
        let cos = (&shift * &reciprocal + 1.0).rsqrt();
        Self { sin: scaled(g, &(reciprocal * &cos)), cos: cast_like(&cos, g), shift }
    }

    fn of_columns(&self, p: &Tensor, q: &Tensor) -> (Tensor, Tensor) {
        (&self.cos * p - self.sin.conj() * q, &self.sin * p + &self.cos * q)
    }

    fn apply(&self, rows: &mut [Vec<Tensor>], p: usize, q: usize) {
        rows.iter_mut().for_each(|row| (row[p], row[q]) = self.of_columns(&row[p], &row[q]));
    }
}

/// The pairs of all the sweeps of an unrolled matrix with `n` columns.
fn pairs(n: usize, like: &Tensor) -> impl Iterator<Item = (usize, usize)> + use<> {
    let sweeps = match (n, is_single(like)) {
        (..=2, _) => 2,
        (_, true) => 4,
        (_, false) => 5,
    };
    (0..sweeps).flat_map(move |_| (0..n).flat_map(move |p| (p + 1..n).map(move |q| (p, q))))
}

fn identity(n: usize, like: &Tensor) -> Vec<Vec<Tensor>> {
    (0..n).map(|i| (0..n).map(|j| literal(like, f64::from(i == j))).collect()).collect()
}

/// Sorts columns by exchanging neighbours, until their `keys` ascend.
fn sort_columns(keys: &mut [Tensor], mut matrices: Vec<&mut Vec<Vec<Tensor>>>) {
    for p in (1..keys.len()).rev().flat_map(|end| 0..end) {
        let is_wrong = keys[p].greater(&keys[p + 1]);
        let rows = matrices.iter_mut().flat_map(|rows| rows.iter_mut().map(Vec::as_mut_slice));
        for row in rows.chain([&mut *keys]) {
            (row[p], row[p + 1]) =
                (is_wrong.select(&row[p + 1], &row[p]), is_wrong.select(&row[p], &row[p + 1]));
        }
    }
}

fn unrolled_eigh(mut a: Vec<Vec<Tensor>>) -> [Tensor; 2] {
    let (n, like) = (a.len(), a[0][0].clone());
    let (mut values, mut vectors): (Vec<Tensor>, _) =
        ((0..n).map(|k| a[k][k].real()).collect(), identity(n, &like));
    for (p, q) in pairs(n, &like) {
        let rotation = Rotation::new(&values[p], &values[q], &a[p][q]);
        (values[p], values[q]) = (&values[p] - &rotation.shift, &values[q] + &rotation.shift);
        (a[p][q], a[q][p]) = (literal(&like, 0.0), literal(&like, 0.0));
        for k in (0..n).filter(|&k| k != p && k != q) {
            (a[k][p], a[k][q]) = rotation.of_columns(&a[k][p], &a[k][q]);
            (a[p][k], a[q][k]) = (a[k][p].conj(), a[k][q].conj());
        }
        rotation.apply(&mut vectors, p, q);
    }
    sort_columns(&mut values, vec![&mut vectors]);
    [vec![values], vectors].map(|rows| Grid::Entries(rows).tensor())
}

fn unrolled_svd(mut a: Vec<Vec<Tensor>>) -> [Tensor; 2] {
    let (n, like) = (a[0].len(), a[0][0].clone());
    let sum = |a: &[Vec<Tensor>], term: &dyn Fn(&[Tensor]) -> Tensor| {
        a.iter().map(|row| term(row)).reduce(|x, y| x + y).expect("there is a row")
    };
    let square = |a: &[Vec<Tensor>], j: usize| sum(a, &|row| row[j].abs_squared());
    let mut right = identity(n, &like);
    for (p, q) in pairs(n, &like) {
        let rotation =
            Rotation::new(&square(&a, p), &square(&a, q), &sum(&a, &|row| row[p].conj() * &row[q]));
        rotation.apply(&mut a, p, q);
        rotation.apply(&mut right, p, q);
    }
    let mut keys: Vec<Tensor> = (0..n).map(|j| -square(&a, j)).collect();
    sort_columns(&mut keys, vec![&mut a, &mut right]);
    [a, right].map(|rows| Grid::Entries(rows).tensor())
}

/// `matrices`, with their columns in the order in which the row of `keys` ascends.
fn sorted(keys: &Tensor, matrices: [Tensor; 2]) -> Result<[Tensor; 2]> {
    let order = keys.argsort(-1);
    let sort = |x: &Tensor| Result::<Tensor>::Ok(x.take_along_axis(&order.broadcast_to(x.shape()?), -1));
    Ok([sort(&matrices[0])?, sort(&matrices[1])?])
}

/// `a` after all rotations, and their product. Both are NaN if they have not converged.
fn looped(a: &Tensor, is_two_sided: bool) -> Result<[Tensor; 2]> {
    let (mut shape, axis) = (a.shape()?, a.rank()? - 1);
    let (m, n) = (shape[axis - 1], shape[axis]);
    // An odd number of columns gets one of zeros, which no rotation changes.
    let half = n.div_ceil(2);
    let even = |x: &Tensor| concat([x.clone(), narrow(x.zeros_like(), axis, 0.into(), (n % 2).into())], -1);
    let padded = if is_two_sided { even(&even(a).t()).t() } else { even(a) };
    shape[axis - 1..].fill(2 * half);
    let identity = cast_like(&is_diagonal((2 * half).into()), a).broadcast_to(shape);

    let halves = |x: &Tensor| [0, half].map(|start| narrow(x.clone(), axis, start.into(), half.into()));
    let noise = 4.0 * (m as f64).sqrt() * epsilon(is_single(a));
    let step = |[a, vectors, is_active]: &[Tensor; 3]| {
        let [left, right] = halves(a);
        let (first, second, g, matters) = if is_two_sided {
            let [first, second] = halves(&as_row(&diagonal_of(&a.real())));
            let g = as_row(&diagonal_of(&narrow(right, axis - 1, 0.into(), half.into())));
            let matters = g.abs().greater(greatest(a, 2) * noise);
            (first, second, g, matters)
        } else {
            let [first, second] = [&left, &right].map(|x| x.abs_squared().sum_over(keep(-2)));
            let g = (left.conj() * right).sum_over(keep(-2));
            // A column of rounding errors shrinks for ever, and never becomes orthogonal.
            let is_long = first.minimum(&second).greater(epsilon(is_single(a)).powi(3));
            let matters = is_long & g.abs().greater((&first * &second).sqrt() * noise);
            (first, second, g, matters)
        };
        let rotation = Rotation::new(&first, &second, &g);
        let turn = |x: &Tensor| {
            let [left, right] = halves(x);
            next_round(rotation.of_columns(&left, &right), axis, half)
        };
        let turned = if is_two_sided { turn(&turn(a).adjoint()) } else { turn(a) };
        [turned, turn(vectors), is_active | any_entry(&matters)]
    };
    let sweep = |[a, vectors, was_active]: &[Tensor; 3]| {
        let start = [a.clone(), vectors.clone(), was_active.zeros_like()];
        let [turned, product, is_active] =
            for_loop(2 * half - 1, &start, |_, state: &[Tensor; 3]| step(state));
        [was_active.select(turned, a), was_active.select(product, vectors), was_active & is_active]
    };
    let start = [padded, identity, greatest(a, 2).is_finite()];
    let [turned, vectors, is_active] = iterate(MOST_SWEEPS, start, |state| state[2].clone(), sweep);
    let unpadded = |x: Tensor, rows: usize| {
        is_active
            .select(f64::NAN, narrow(narrow(x, axis, 0.into(), n.into()), axis - 1, 0.into(), rows.into()))
    };
    Ok([unpadded(turned, m), unpadded(vectors, n)])
}

/// Joins two halves of columns, which have moved on as in a round-robin tournament. After a sweep all are back.
fn next_round((left, right): (Tensor, Tensor), axis: usize, half: usize) -> Tensor {
    if half == 1 {
        return concat([left, right], -1);
    }
    let parts =
        [(&left, 0, 1), (&right, 0, 1), (&left, 1, half - 2), (&right, 1, half - 1), (&left, half - 1, 1)];
    concat(parts.map(|(x, start, len)| narrow(x.clone(), axis, start.into(), len.into())), -1)
}
