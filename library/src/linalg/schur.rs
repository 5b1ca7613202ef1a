//! The eigenproblem of any complex matrix in core ops, for targets that lack the kernel.
//!
//! Shifted QR steps on the whole matrix clear one row after another, from the last. That takes about `n⁴` operations.

use wengert_ir::{Complex, DType, Result};
use wengert_tape::seam::compose::{cast_like, iota};
use wengert_tape::seam::declare::Form;
use wengert_tape::{Tensor, keep};
use wengert_tracer::for_loop;

use super::composite::iterate;
use super::householder;
use super::jacobi::at_unit_scale;
use super::matrices::{any_entry, as_column, as_row, diagonal_of, greatest, is_diagonal, scaled};

/// A row takes about six steps, and one with a defective value some dozens.
const MOST_STEPS_FOR_EACH: usize = 200;
/// Every so many steps on one row, the shift is moved aside. That breaks a symmetry which would stall it.
const MOVED_EVERY: f64 = 8.0;

/// The sorted eigenvalues, and a row for each one's vector.
pub(super) fn eig(form: Form, a: &Tensor) -> Result<[Tensor; 2]> {
    let (a, unit) = at_unit_scale(a);
    let [triangle, basis] = triangulate(form, &a)?;
    let vectors = basis.matmul(&vectors_of_triangle(&triangle)?);
    let vectors = scaled(&vectors, &vectors.abs_squared().sum_over(keep(-2)).rsqrt());
    let values = diagonal_of(&triangle);
    let is_complex = any_entry(&a.imag().not_equal(0.0)).squeeze(-1);
    let values = is_complex.select(&values, in_conjugate_pairs(&values));

    let by_imaginary = values.imag().argsort(-1);
    let order =
        by_imaginary.take_along_axis(&values.real().take_along_axis(&by_imaginary, -1).argsort(-1), -1);
    let rows = vectors.t().take_along_axis(&as_column(&order).broadcast_to(a.shape()?), -2);
    let values = scaled(&values.take_along_axis(&order, -1), &unit.squeeze(-1));
    Ok([values, unit.is_finite().select(rows, f64::NAN)])
}

/// The upper triangular `t` and the unitary `z` with `a = z t zᴴ`. `t` is NaN if they have not converged.
fn triangulate(form: Form, a: &Tensor) -> Result<[Tensor; 2]> {
    let n = a.dim(-1).get()?;
    let (columns, identity) = (iota(DType::F64, n.into()), cast_like(&is_diagonal(n.into()), a));
    let (rows, norm) = (as_column(&columns), a.norm_over(keep([-2, -1])));
    // `last` is the row that is being cleared, and `steps` counts the steps on it.
    let step = |[t, z, last, steps]: &[Tensor; 4]| {
        let is_left = rows.equal(last) & columns.less(last);
        let rest = greatest(&is_left.select(t, 0.0), 2);
        let is_clear = !rest.greater(&norm * f64::EPSILON);
        let corner = (rows.equal(last) & columns.equal(last)).select(t, 0.0).sum_over(keep([-2, -1]));
        let aside = steps.remainder(MOVED_EVERY).equal(0.0).select(rest, 0.0);
        let shift = corner + cast_like(&aside, a) * Complex::new(0.45, 0.6);
        let shifted =
            (rows.less_equal(last) & columns.less_equal(last)).select(t - shift * &identity, &identity);
        let q = householder::qr(form, &shifted).map_or_else(wengert_tape::seam::failed, |[q, _]| q);
        let next = is_clear.select(is_left.select(0.0, t), q.adjoint().matmul(t).matmul(&q));
        [
            next,
            is_clear.select(z, z.matmul(&q)),
            is_clear.select(last - 1.0, last),
            is_clear.select(0.0, steps + 1.0),
        ]
    };
    let start = [a.clone(), a.zeros_like() + &identity, norm.full_like((n - 1) as f64), norm.zeros_like()];
    let limit = i32::try_from(n.saturating_mul(MOST_STEPS_FOR_EACH)).unwrap_or(i32::MAX);
    let [t, z, last, _] = iterate(limit, start, |[_, _, last, _]| last.greater(0.0), step);
    Ok([last.greater(0.0).select(f64::NAN, t), z])
}

/// The eigenvectors of an upper triangular matrix, row by row from the last.
fn vectors_of_triangle(t: &Tensor) -> Result<Tensor> {
    let n = t.dim(-1).get()?;
    let (columns, values) = (iota(DType::I64, n.into()), as_row(&diagonal_of(t)));
    let start = t.zeros_like() + cast_like(&is_diagonal(n.into()), t);
    Ok(for_loop(n, &start, |done, x: &Tensor| {
        let i = -done.cast(wengert_tape::DType::I64) + (n as i64 - 1);
        let gaps = &values - values.dynamic_slice(&i, 1, -1);
        let gaps = gaps.abs().less(f64::EPSILON).select(f64::EPSILON, &gaps);
        let row = t.dynamic_slice(&i, 1, -2).matmul(x) / gaps;
        (as_column(&columns).equal(&i) & columns.greater(&i)).select(row, x)
    }))
}

/// The eigenvalues of a real matrix, where each has been averaged with the conjugate that is nearest to it.
///
/// One that is not the nearest to its partner in turn stays as it is.
fn in_conjugate_pairs(values: &Tensor) -> Tensor {
    let partners = (as_column(values) - as_row(&values.conj())).abs().argmin_over(-1);
    let is_mutual = partners.take_along_axis(&partners, -1).equal(iota(DType::I64, values.dim(-1)));
    is_mutual.select((values + values.take_along_axis(&partners, -1).conj()) * 0.5, values)
}
