//! QR by Householder reflections, in core ops.

use wengert_ir::{DType, Result};
use wengert_tape::seam::compose::{broadcast, cast_like, iota, literal, narrow};
use wengert_tape::seam::declare::{At, Form, Grid};
use wengert_tape::seam::type_of;
use wengert_tape::{Tensor, keep};

use super::matrices::{as_column, greatest, is_single, phase, scaled, unit_scale};

/// `q`, and `r` with a real diagonal that is not negative. Both are NaN unless the matrix is finite.
pub(super) fn qr(form: Form, a: &Tensor) -> Result<[Tensor; 2]> {
    let (axis, m, n) = (a.rank()? - 2, a.dim(-2).get()?, a.dim(-1).get()?);
    let steps = m.min(n);
    // Scaling a column changes only that column of `r`, and keeps its squares in range.
    let magnitudes = greatest(&a.t(), 1).t();
    let scales = unit_scale(&magnitudes);
    let (zero, thin) = (literal(a, 0.0), type_of(a)?.with_len(axis + 1, steps.into()).shape);
    let blank = form.matrix(&broadcast(zero.clone(), thin));

    // Column `k` of `normals` has the length √2, or is 0, and its entries above row `k` are not read.
    let start = [form.matrix(&scaled(a, &scales)), blank.clone()];
    let [r, normals] = form.repeat((steps, false), start, |k, [r, normals]| {
        let (head, rest) =
            (r.at(k, k), sum_down(&r, k, |i| i.is(k).then(|| zero.real(), || r.at(i, k).abs_squared())));
        let is_done = rest.less(if is_single(a) { 1e-30 } else { 1e-280 });
        let length = (head.abs_squared() + rest).sqrt();
        // The column goes to the side that is far from it, so that nothing cancels.
        let target = -scaled(&phase(&head), &length);
        let scale = is_done.select(0.0, (&length * (&length + head.abs())).rsqrt());
        let normal = |i: &At| scaled(&i.is(k).then(|| &head - &target, || r.at(i, k)), &scale);
        let normals = normals.map(|i, j| j.is(k).then(|| normal(i), || normals.at(i, j)));
        let pivot = is_done.select(&head, &target);
        let r = r.map(|i, j| {
            let in_column =
                || i.is(k).then(|| pivot.clone(), || k.is_after(i).then(|| r.at(i, j), || zero.clone()));
            j.is_after(k).then(|| reflected(&r, &normals, k, i, j), || j.is(k).then(in_column, || r.at(i, j)))
        });
        [r, normals]
    });
    // `q` starts as the phases of the diagonal, which `r` gives up.
    let phases = blank.map(|i, j| i.is(j).then(|| phase(&diagonal_entry(&r, j)), || zero.clone()));
    let [q] = form.repeat((steps, true), [phases], |k, [q]| {
        [q.map(|i, j| k.is_after(j).then(|| q.at(i, j), || reflected(&q, &normals, k, i, j)))]
    });
    let upper = match r {
        Grid::Entries(ref rows) => Grid::Entries(rows[..steps].to_vec()),
        Grid::Whole(ref whole) => Grid::Whole(narrow(whole.clone(), axis, 0.into(), steps.into())),
    };
    let r = upper.map(|i, j| {
        let turned = || upper.at(i, j) * phase(&diagonal_entry(&r, i)).conj();
        i.is(j).then(|| cast_like(&upper.at(i, j).abs(), a), || i.is_after(j).then(|| zero.clone(), turned))
    });
    let is_finite = magnitudes.is_finite().all_over(keep(-1));
    Ok([q.tensor(), scaled(&r.tensor(), &scales.recip())].map(|factor| is_finite.select(factor, f64::NAN)))
}

/// An entry of `x` after reflection `k`.
fn reflected(x: &Grid, normals: &Grid, k: &At, i: &At, j: &At) -> Tensor {
    let projection = || sum_down(x, k, |row| normals.at(row, k).conj() * x.at(row, j));
    k.is_after(i).then(|| x.at(i, j), || x.at(i, j) - normals.at(i, k) * projection())
}

/// The sum of `term` over the rows of `x` from `first` on.
fn sum_down(x: &Grid, first: &At, term: impl Fn(&At) -> Tensor) -> Tensor {
    if let &At::Known(first) = first {
        return (first..x.rows()).map(|i| term(&At::Known(i))).reduce(|a, b| a + b).expect("there is a row");
    }
    let rows = At::Rows(as_column(&iota(DType::I64, x.rows().into())));
    let terms = term(&rows);
    first.is_after(&rows).then(|| literal(&terms, 0.0), || terms.clone()).sum_over(keep(-2))
}

/// The entry on the diagonal of `x` in a row or a column.
fn diagonal_entry(x: &Grid, at: &At) -> Tensor {
    let Grid::Whole(whole) = x else { return x.at(at, at) };
    let diagonal = whole.diagonal(0, [-2, -1]);
    diagonal.expand_dims(if matches!(at, At::Rows(_)) { -1 } else { -2 })
}
