//! Shifted QR steps, which chase a bulge down a small tridiagonal or bidiagonal matrix.
//!
//! The greatest entry is near 1, so an entry is negligible on that scale, and no other has a square that underflows.

use crate::basis::Basis;

const NEGLIGIBLE: f64 = f64::EPSILON / 2.0;
/// A value takes two or three.
const MOST_STEPS_FOR_EACH: usize = 40;

/// The cosine and sine that turn `(x, y)` onto the first axis, and its length.
#[inline(always)]
pub(crate) fn givens(x: f64, y: f64) -> ((f64, f64), f64) {
    const TINY: f64 = 1e-140;
    // A bulge can be tiny, and its rotation must still be orthogonal.
    let unit = if x.abs().max(y.abs()) < TINY { TINY } else { 1.0 };
    let (x, y) = if unit == 1.0 { (x, y) } else { (x / unit, y / unit) };
    let square = x * x + y * y;
    if square < TINY * TINY {
        return ((1.0, 0.0), x * unit);
    }
    let length = square.sqrt();
    ((x / length, y / length), length * unit)
}

/// The eigenvalue of `[[first, link], [link, last]]` that is nearer to `last`, which is Wilkinson's shift.
#[inline(always)]
fn shift(first: f64, link: f64, last: f64) -> f64 {
    let half_gap = (first - last) / 2.0;
    let divisor = half_gap + (half_gap * half_gap + link * link).sqrt().copysign(half_gap);
    if divisor == 0.0 { last } else { last - link * link / divisor }
}

/// The first and last rows of the last block that is not yet diagonal.
#[inline(always)]
fn unfinished(diagonal: &[f64], links: &mut [f64]) -> Option<(usize, usize)> {
    // A link below the rounding of its neighbours cannot move the shift, and so would never shrink.
    let matters = |k: usize| {
        links[k].abs() > NEGLIGIBLE.max(f64::EPSILON * (diagonal[k].abs() + diagonal[k + 1].abs()))
    };
    let last = (0..links.len()).rfind(|&k| matters(k))? + 1;
    let first = (0..last).rfind(|&k| !matters(k)).map_or(0, |before| before + 1);
    links[last..].fill(0.0);
    if first > 0 {
        links[first - 1] = 0.0;
    }
    Some((first, last))
}

/// Makes the diagonal `d` into the eigenvalues, where `e` is beside it, and rotates `vectors` along.
#[inline(always)]
pub(crate) fn tridiagonal(d: &mut [f64], e: &mut [f64], vectors: &mut Basis) -> Option<()> {
    for _ in 0..MOST_STEPS_FOR_EACH * d.len() {
        let Some((first, last)) = unfinished(d, e) else { return Some(()) };
        let (mut lead, mut bulge) = (d[first] - shift(d[last - 1], e[last - 1], d[last]), e[first]);
        for i in first..last {
            let ((cos, sin), length) = givens(lead, bulge);
            if i > first {
                e[i - 1] = length;
            }
            let moved = (d[i + 1] - d[i]) * sin + 2.0 * cos * e[i];
            (d[i], d[i + 1], e[i]) = (d[i] + sin * moved, d[i + 1] - sin * moved, cos * moved - e[i]);
            if i + 1 < last {
                (lead, bulge, e[i + 1]) = (e[i], sin * e[i + 1], cos * e[i + 1]);
            }
            vectors.rotate(i, i + 1, (cos, sin));
        }
    }
    None
}

/// Makes the diagonal `d` into the singular values, where `e` is above it, and rotates both bases along.
///
/// If `e` is as long as `d`, there is a spare column, which becomes the null vector.
#[inline(always)]
pub(crate) fn bidiagonal(d: &mut [f64], e: &mut [f64], left: &mut Basis, right: &mut Basis) -> Option<()> {
    let n = d.len();
    if e.len() == n {
        let mut bulge = e[n - 1];
        for j in (0..n).rev() {
            let (rotation, length) = givens(d[j], bulge);
            d[j] = length;
            right.rotate(j, n, rotation);
            if j > 0 {
                (bulge, e[j - 1]) = (-rotation.1 * e[j - 1], rotation.0 * e[j - 1]);
            }
        }
    }
    let e = &mut e[..n - 1];
    for _ in 0..MOST_STEPS_FOR_EACH * n {
        let Some((first, last)) = unfinished(d, e) else {
            (0..n).filter(|&k| d[k] < 0.0).for_each(|k| right.negate(k));
            d.iter_mut().for_each(|value| *value = value.abs());
            return Some(());
        };
        match (first..last).find(|&i| d[i].abs() <= NEGLIGIBLE) {
            Some(row) => clear_row(row, last, d, e, left),
            None => golub_kahan_step((first, last), d, e, left, right),
        }
    }
    None
}

/// A bulge cannot pass a 0 on the diagonal. Its row is rotated into those below instead, which splits the block.
fn clear_row(row: usize, last: usize, d: &mut [f64], e: &mut [f64], left: &mut Basis) {
    let mut bulge = e[row];
    (d[row], e[row]) = (0.0, 0.0);
    for j in row + 1..=last {
        let (rotation, length) = givens(d[j], bulge);
        d[j] = length;
        left.rotate(j, row, rotation);
        if j < last {
            (bulge, e[j]) = (-rotation.1 * e[j], rotation.0 * e[j]);
        }
    }
}

/// A QR step on `bᵀ b`, by rotations of the columns and the rows of `b` in turn.
#[inline(always)]
fn golub_kahan_step(
    (first, last): (usize, usize),
    d: &mut [f64],
    e: &mut [f64],
    left: &mut Basis,
    right: &mut Basis,
) {
    let column = |j: usize| d[j] * d[j] + if j > first { e[j - 1] * e[j - 1] } else { 0.0 };
    let shift = shift(column(last - 1), d[last - 1] * e[last - 1], column(last));
    let (mut lead, mut bulge) = (d[first] * d[first] - shift, d[first] * e[first]);
    for i in first..last {
        let ((cos, sin), length) = givens(lead, bulge);
        if i > first {
            e[i - 1] = length;
        }
        (lead, e[i], bulge, d[i + 1]) =
            (cos * d[i] + sin * e[i], cos * e[i] - sin * d[i], sin * d[i + 1], cos * d[i + 1]);
        right.rotate(i, i + 1, (cos, sin));

        let ((cos, sin), length) = givens(lead, bulge);
        (d[i], lead, d[i + 1]) = (length, cos * e[i] + sin * d[i + 1], cos * d[i + 1] - sin * e[i]);
        if i + 1 < last {
            (bulge, e[i + 1]) = (sin * e[i + 1], cos * e[i + 1]);
        }
        left.rotate(i, i + 1, (cos, sin));
    }
    e[last - 1] = lead;
}
