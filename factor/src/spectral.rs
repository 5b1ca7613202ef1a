//! Hermitian eigenproblems and singular values: reduce to a real band, solve that, and reflect its vectors back.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::tridiag::{tridiag_in_place, tridiag_in_place_scratch};
use faer::linalg::svd::bidiag::{bidiag_in_place, bidiag_in_place_scratch};
use faer::prelude::{Reborrow, ReborrowMut};
use faer::traits::math_utils::{abs, conj, mul, mul_real, one, real};
use faer::{Conj, MatMut, MatRef, Par};

use crate::basis::Basis;
use crate::divide::{Divide, Singular};
use crate::orthogonal::{Factors, triangulate};
use crate::work::{Entry, Share, band_width, each_part, scratch, zeros};

/// `|x|` and `x / |x|`. An `x` that is next to nothing counts as real.
fn polar<T: Entry>(x: T) -> (f64, T) {
    let length = abs(&x);
    (length, if length.is_normal() { mul_real(&x, &length.recip()) } else { one() })
}

/// The numbers of `values`, in the order in which their `key`s ascend. `out` gets them in that order.
fn sort(values: &[f64], key: fn(f64) -> f64, out: &mut [f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&i, &j| key(values[i]).total_cmp(&key(values[j])));
    out.iter_mut().zip(&order).for_each(|(value, &k)| *value = values[k]);
    order
}

/// The vectors of a real band matrix, and what takes them back to the first matrix.
struct Vectors<'a, T> {
    basis: &'a Basis,
    order: &'a [usize],
    /// The factor of each row that made the band real.
    phases: &'a [T],
}

impl<T: Entry> Vectors<'_, T> {
    /// Fills the columns of `out`, band by band, and has each band reflected.
    fn write(
        &self,
        out: &mut [T],
        share: Share,
        reflect: &(dyn Fn(MatMut<'_, T>) -> Option<()> + Sync),
    ) -> Option<()> {
        let (rows, width) = (out.len() / self.order.len(), band_width(self.order.len()));
        each_part(share, out.chunks_mut(rows * width).zip(self.order.chunks(width)), |_, (band, order)| {
            for (column, &k) in band.chunks_exact_mut(rows).zip(order) {
                let (own, padding) = column.split_at_mut(self.phases.len());
                own.iter_mut()
                    .zip(self.phases)
                    .zip(self.basis.column(k))
                    .for_each(|((x, phase), y)| *x = mul_real(phase, y));
                padding.fill(T::default());
            }
            reflect(MatMut::from_column_major_slice_mut(band, rows, order.len()))
        })
    }
}

pub(crate) fn eigh<T: Entry>(
    a: &mut [T],
    values: &mut [f64],
    vectors: Option<&mut [T]>,
    share: Share,
) -> Option<()> {
    let n = values.len();
    let (mut a, mut factors) = (MatMut::from_column_major_slice_mut(a, n, n), Factors::new(n - 1, n, n)?);
    if n > 1 {
        let mut scratch = scratch(tridiag_in_place_scratch::<T>(n, Par::Seq, Default::default()))?;
        tridiag_in_place(
            a.rb_mut(),
            factors.as_mut(),
            Par::Seq,
            MemStack::new(&mut scratch),
            Default::default(),
        );
    }
    let (mut diagonal, mut beside, mut phases) =
        (zeros::<f64>(n)?, zeros::<f64>(n - 1)?, vec![one::<T>(); n]);
    (0..n).for_each(|k| diagonal[k] = real(&a[(k, k)]));
    (1..n).for_each(|k| (beside[k - 1], phases[k]) = polar(mul(&a[(k, k - 1)], &phases[k - 1])));

    let (found, basis) =
        Divide { has_vectors: vectors.is_some(), share }.tridiagonal(&mut diagonal, &beside)?;
    let (order, normals) = (sort(&found, |value| value, values), a.rb().submatrix(1, 0, n - 1, n - 1));
    let Some(vectors) = vectors else { return Some(()) };
    let reflect = |band: MatMut<'_, T>| factors.apply(normals, Conj::No, band.subrows_mut(1, n - 1));
    Vectors { basis: &basis, order: &order, phases: &phases }.write(vectors, share, &reflect)
}

pub(crate) fn svd<T: Entry>(
    a: &mut [T],
    m: usize,
    values: &mut [f64],
    vectors: Option<[&mut [T]; 2]>,
    share: Share,
) -> Option<()> {
    let n = a.len() / m;
    if m < n {
        let mut adjoint = zeros::<T>(m * n)?;
        MatMut::from_column_major_slice_mut(&mut adjoint, n, m)
            .copy_from(MatRef::from_column_major_slice(a, m, n).adjoint());
        return svd(&mut adjoint, n, values, vectors.map(|[u, v]| [v, u]), share);
    }
    let mut a = MatMut::from_column_major_slice_mut(a, m, n);
    if m < 2 * n {
        return by_bidiagonal(a, values, vectors, share, &|_| Some(()));
    }
    // QR is made of products, and leaves a much smaller matrix for the slower reduction.
    let (factors, mut r) = (triangulate(a.rb_mut(), share)?, zeros::<T>(n * n)?);
    let (mut r, normals) = (MatMut::from_column_major_slice_mut(&mut r, n, n), a.rb());
    r.copy_from_triangular_upper(normals.subrows(0, n));
    by_bidiagonal(r, values, vectors, share, &|band| factors.apply(normals, Conj::No, band))
}

/// `a` is not wide. The left vectors may have more rows than it, and are then given to `expand`.
fn by_bidiagonal<T: Entry>(
    mut a: MatMut<'_, T>,
    values: &mut [f64],
    vectors: Option<[&mut [T]; 2]>,
    share: Share,
    expand: &(dyn Fn(MatMut<'_, T>) -> Option<()> + Sync),
) -> Option<()> {
    let (m, n) = a.shape();
    let (mut on_left, mut on_right) = (Factors::new(n, m, n)?, Factors::new(n - 1, m, n)?);
    let mut scratch = scratch(bidiag_in_place_scratch::<T>(m, n, Par::Seq, Default::default()))?;
    let stack = MemStack::new(&mut scratch);
    bidiag_in_place(a.rb_mut(), on_left.as_mut(), on_right.as_mut(), Par::Seq, stack, Default::default());
    let (mut diagonal, mut beside) = (zeros::<f64>(n)?, zeros::<f64>(n - 1)?);
    let (mut left_phases, mut right_phases) = (vec![one::<T>(); n], vec![one::<T>(); n]);
    for k in 0..n {
        (diagonal[k], left_phases[k]) = polar(mul(&a[(k, k)], &right_phases[k]));
        if k + 1 < n {
            (beside[k], right_phases[k + 1]) = polar(mul(&conj(&a[(k, k + 1)]), &left_phases[k]));
        }
    }

    let Singular { values: found, left, right } =
        Divide { has_vectors: vectors.is_some(), share }.bidiagonal(&diagonal, &beside, n)?;
    let (order, normals) = (sort(&found, |value| -value, values), a.rb());
    let Some([u, v]) = vectors else { return Some(()) };
    Vectors { basis: &left, order: &order, phases: &left_phases }.write(u, share, &|mut band| {
        on_left.apply(normals, Conj::No, band.rb_mut().subrows_mut(0, m))?;
        expand(band)
    })?;
    // The normals on the right are rows, and products are quicker on columns.
    let mut columns = zeros::<T>((n - 1) * (n - 1))?;
    MatMut::from_column_major_slice_mut(&mut columns, n - 1, n - 1)
        .copy_from(normals.submatrix(0, 1, n - 1, n - 1).transpose());
    let normals = MatRef::from_column_major_slice(&columns, n - 1, n - 1);
    let reflect = |band: MatMut<'_, T>| on_right.apply(normals, Conj::Yes, band.subrows_mut(1, n - 1));
    Vectors { basis: &right, order: &order, phases: &right_phases }.write(v, share, &reflect)
}
