//! Divide and conquer, for a symmetric tridiagonal matrix (Cuppen) and a bidiagonal one (Gu and Eisenstat).
//!
//! In the bases of its two halves, the matrix is a diagonal and one vector `z`, which is a [`Secular`] problem. An entry
//! *deflates* first if its `z` is negligible, or can be made so by a rotation: its value and vector are then known.
//!
//! The values come in no particular order.

use crate::basis::{Basis, Joined, Rows};
use crate::chase::{self, givens};
use crate::secular::{Poles, Secular};
use crate::work::{Share, each_part, with_wide_vectors};

/// What deflation may change, beside the norm of the two halves.
const NEGLIGIBLE: f64 = 2.0 * f64::EPSILON;
/// Up to this order, QR steps are quicker than dividing.
const MOST_UNDIVIDED: usize = 16;
/// From this order on, the halves may go to different threads.
const LEAST_SHARED: usize = 48;

#[derive(Clone, Copy)]
pub(crate) struct Divide {
    pub has_vectors: bool,
    pub share: Share,
}

/// The decomposition of a bidiagonal matrix. If that has a spare column, the last of `right` is its null vector.
pub(crate) struct Singular {
    pub values: Vec<f64>,
    pub left: Basis,
    pub right: Basis,
}

/// The cosine and sine that take all of `cleared` into `kept`, which they do.
fn gather(z: &mut [f64], kept: usize, cleared: usize) -> (f64, f64) {
    let (rotation, length) = givens(z[kept], z[cleared]);
    (z[kept], z[cleared]) = (length, 0.0);
    rotation
}

/// The power of two at or below the greatest of `magnitudes`, within the normal range.
fn unit_of<'a>(magnitudes: impl Iterator<Item = &'a f64>) -> f64 {
    let greatest = magnitudes.fold(f64::MIN_POSITIVE, |greatest, x| x.abs().max(greatest));
    f64::from_bits(greatest.to_bits() >> 52 << 52)
}

/// The diagonal after `solve`, which is given it and its `links` with the greatest entry near 1.
fn at_unit_scale(
    diagonal: &[f64],
    links: &[f64],
    solve: impl FnOnce(&mut [f64], &mut [f64]) -> Option<()>,
) -> Option<Vec<f64>> {
    let unit = unit_of(diagonal.iter().chain(links));
    let mut entries: Vec<f64> = diagonal.iter().chain(links).map(|x| x / unit).collect();
    let (d, e) = entries.split_at_mut(diagonal.len());
    solve(d, e)?;
    entries.truncate(diagonal.len());
    entries.iter_mut().for_each(|x| *x *= unit);
    Some(entries)
}

fn ascending(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
    order
}

fn picked(values: &[f64], numbers: &[usize]) -> Vec<f64> {
    numbers.iter().map(|&k| values[k]).collect()
}

impl Divide {
    fn halves<P: Send, R: Send>(
        self,
        n: usize,
        parts: [P; 2],
        solve: impl Fn(P) -> Option<R> + Sync,
    ) -> Option<[R; 2]> {
        let mut results = [None, None];
        if n < LEAST_SHARED {
            results = parts.map(solve);
        } else {
            each_part(self.share, parts.into_iter().zip(&mut results), |_, (part, result)| {
                solve(part).map(|found| *result = Some(found))
            })?;
        }
        let [first, second] = results;
        Some([first?, second?])
    }

    fn rows(self) -> Rows {
        if self.has_vectors { Rows::All } else { Rows::Ends }
    }

    /// The eigenvalues and vectors, if no entry `beside` the diagonal is negative. It overwrites the diagonal.
    pub(crate) fn tridiagonal(self, diagonal: &mut [f64], beside: &[f64]) -> Option<(Vec<f64>, Basis)> {
        let (n, half) = (diagonal.len(), diagonal.len() / 2);
        if n <= MOST_UNDIVIDED {
            let mut basis = Basis::identity(n, self.rows())?;
            let values = at_unit_scale(diagonal, beside, |d, e| {
                with_wide_vectors(
                    #[inline(always)]
                    || chase::tridiagonal(d, e, &mut basis),
                )
            })?;
            return Some((values, basis));
        }
        // The link between the halves is `link` times the outer square of two ones.
        let link = beside[half - 1];
        diagonal[half - 1..=half].iter_mut().for_each(|x| *x -= link);
        let (upper, lower) = diagonal.split_at_mut(half);
        let parts = [(upper, &beside[..half - 1]), (lower, &beside[half..])];
        let [(mut values, upper), (later, lower)] =
            self.halves(n, parts, |(own, beside)| self.tridiagonal(own, beside))?;
        values.extend(later);
        let unit = unit_of(values.iter().chain([&link]));
        values.iter_mut().for_each(|x| *x /= unit);
        let (scale, length) = ((link / unit).sqrt(), (2.0 * link / unit).sqrt());
        let mut z: Vec<f64> = upper.last_row().chain(lower.first_row()).map(|x| x * scale).collect();
        let mut joined = Joined::new(&[&upper, &lower], self.rows())?;
        drop((upper, lower));

        let (mut active, mut deflated) = (Vec::<usize>::with_capacity(n), Vec::new());
        for k in ascending(&values) {
            if z[k].abs() * length <= NEGLIGIBLE {
                deflated.push(k);
                continue;
            }
            // Rotating two entries leaves `gap cos sin` off the diagonal.
            let is_near = |&mut j: &mut usize| {
                ((values[k] - values[j]) * z[j] * z[k]).abs() <= NEGLIGIBLE * (z[j] * z[j] + z[k] * z[k])
            };
            if let Some(j) = active.pop_if(is_near) {
                let (cos, sin) = gather(&mut z, k, j);
                joined.rotate(k, j, (cos, sin));
                let moved = (values[k] - values[j]) * sin * sin;
                (values[j], values[k]) = (values[j] + moved, values[k] - moved);
                deflated.push(j);
            }
            active.push(k);
        }
        let poles = picked(&values, &active);
        let secular =
            Secular::solve(Poles { values: &poles, are_squared: false }, &picked(&z, &active), self.share)?;
        let basis = joined
            .combine(&active, deflated.iter().copied(), self.share, &|k, out| secular.vector(k, out))?;
        Some((secular.values().chain(picked(&values, &deflated)).map(|x| x * unit).collect(), basis))
    }

    /// The matrix has a row for each entry of the `diagonal`, and as many `columns` or one more.
    pub(crate) fn bidiagonal(self, diagonal: &[f64], above: &[f64], columns: usize) -> Option<Singular> {
        let (n, middle) = (diagonal.len(), diagonal.len() / 2);
        let left_rows = if self.has_vectors { Rows::All } else { Rows::None };
        if n <= MOST_UNDIVIDED {
            let (mut left, mut right) =
                (Basis::identity(n, left_rows)?, Basis::identity(columns, self.rows())?);
            let values = at_unit_scale(diagonal, above, |d, e| {
                with_wide_vectors(
                    #[inline(always)]
                    || chase::bidiagonal(d, e, &mut left, &mut right),
                )
            })?;
            return Some(Singular { values, left, right });
        }
        // The middle row links the halves. It becomes `z`, and its own entry on the diagonal is 0.
        let parts = [
            (&diagonal[..middle], &above[..middle], middle + 1),
            (&diagonal[middle + 1..], &above[middle + 1..], columns - middle - 1),
        ];
        let [upper, lower] =
            self.halves(n, parts, |(diagonal, above, columns)| self.bidiagonal(diagonal, above, columns))?;
        let mut values = [&upper.values[..], &[0.0], &lower.values].concat();
        let from_lower = lower.right.first_row().map(|x| x * above[middle]);
        let mut z: Vec<f64> =
            upper.right.last_row().map(|x| x * diagonal[middle]).chain(from_lower).collect();
        let unit = unit_of(values.iter().chain(&z));
        values.iter_mut().chain(&mut z).for_each(|x| *x /= unit);
        let mut left = Joined::new(&[&upper.left, &Basis::identity(1, left_rows)?, &lower.left], left_rows)?;
        let mut right = Joined::new(&[&upper.right, &lower.right], self.rows())?;
        drop((upper, lower));
        if columns > n {
            right.rotate(middle, n, gather(&mut z, middle, n));
        }

        let (mut active, mut deflated) = (vec![middle], Vec::new());
        for k in ascending(&values).into_iter().filter(|&k| k != middle) {
            let j = active[active.len() - 1];
            if z[k].abs() <= NEGLIGIBLE {
                deflated.push(k);
            } else if values[k] - values[j] > NEGLIGIBLE {
                active.push(k);
            } else {
                let rotation = gather(&mut z, j, k);
                right.rotate(j, k, rotation);
                // A row that is as good as 0 needs no rotation, and the middle one must stay `z`.
                if j != middle {
                    left.rotate(j, k, rotation);
                }
                deflated.push(k);
            }
        }
        // The middle entry cannot deflate. Alone it is its own value, and else it must not vanish.
        let (own, is_alone) = (z[middle].abs(), active.len() == 1);
        z[middle] = own.max(NEGLIGIBLE).copysign(z[middle]);
        let poles = picked(&values, &active);
        let secular =
            Secular::solve(Poles { values: &poles, are_squared: true }, &picked(&z, &active), self.share)?;
        let left = left.combine(&active, deflated.iter().copied(), self.share, &|k, out| {
            secular.vector(k, out);
            out.iter_mut().zip(&poles).for_each(|(x, pole)| *x *= pole);
            out[0] = -1.0;
        })?;
        let rest = deflated.iter().copied().chain(n..columns);
        let right = right.combine(&active, rest, self.share, &|k, out| secular.vector(k, out))?;
        let found = secular.values().map(|value| if is_alone { own } else { value });
        Some(Singular {
            values: found.chain(picked(&values, &deflated)).map(|x| x * unit).collect(),
            left,
            right,
        })
    }
}
