//! The orthogonal matrices of divide and conquer, or those of their rows that are needed.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use crate::work::{Floats, Share, band_width, each_part, with_wide_vectors};

/// Some rows of a square matrix, column by column.
pub(crate) struct Basis {
    rows: usize,
    columns: usize,
    elements: Floats,
}

impl Basis {
    /// Those rows of the identity that are `kept`.
    pub(crate) fn identity(order: usize, kept: Rows) -> Option<Self> {
        let rows = match kept {
            Rows::All => order,
            Rows::Ends => order.min(2),
            Rows::None => 0,
        };
        let mut elements = Floats::zeros(rows * order)?;
        (0..rows).for_each(|i| elements[if i + 1 == rows { order - 1 } else { i } * rows + i] = 1.0);
        Some(Self { rows, columns: order, elements })
    }

    /// Replaces column `kept` by `cos` times it plus `sin` times column `cleared`, and that by the one at right angles.
    #[inline(always)]
    pub(crate) fn rotate(&mut self, kept: usize, cleared: usize, (cos, sin): (f64, f64)) {
        let (rows, split) = (self.rows, kept.max(cleared) * self.rows);
        let (earlier, later) = self.elements.split_at_mut(split);
        let (earlier, later) = (&mut earlier[kept.min(cleared) * rows..][..rows], &mut later[..rows]);
        let sin = if kept < cleared { sin } else { -sin };
        for (x, y) in earlier.iter_mut().zip(later) {
            (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x);
        }
    }

    pub(crate) fn negate(&mut self, column: usize) {
        self.elements[column * self.rows..][..self.rows].iter_mut().for_each(|x| *x = -*x);
    }

    pub(crate) fn column(&self, k: usize) -> &[f64] {
        &self.elements[k * self.rows..][..self.rows]
    }

    pub(crate) fn first_row(&self) -> impl Iterator<Item = f64> {
        (0..self.columns).map(|k| self.column(k)[0])
    }

    pub(crate) fn last_row(&self) -> impl Iterator<Item = f64> {
        (0..self.columns).map(|k| self.column(k)[self.rows - 1])
    }
}

/// Which rows of two bases are kept when they are joined.
#[derive(Clone, Copy)]
pub(crate) enum Rows {
    All,
    /// The first and the last, which are all that later merges read.
    Ends,
    None,
}

/// Where a column of two joined bases is not zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Upper,
    Both,
    Lower,
}

/// Bases along a diagonal, whose columns may then have been rotated into each other.
pub(crate) struct Joined {
    basis: Basis,
    upper_rows: usize,
    reaches: Vec<Reach>,
}

impl Joined {
    /// The last of `parts` is the lower one.
    pub(crate) fn new(parts: &[&Basis], kept: Rows) -> Option<Self> {
        let last = parts.len() - 1;
        let range = |k: usize| -> Range<usize> {
            let own = parts[k].rows;
            match kept {
                Rows::All => 0..own,
                Rows::Ends if k == 0 => 0..1,
                Rows::Ends if k == last => own - 1..own,
                Rows::Ends | Rows::None => 0..0,
            }
        };
        let rows: usize = (0..parts.len()).map(|k| range(k).len()).sum();
        let columns: usize = parts.iter().map(|part| part.columns).sum();
        let (mut elements, mut reaches, mut top) =
            (Floats::zeros(rows * columns)?, Vec::with_capacity(columns), 0);
        for (k, part) in parts.iter().enumerate() {
            let own = range(k);
            for j in 0..part.columns {
                elements[reaches.len() * rows + top..][..own.len()]
                    .copy_from_slice(&part.column(j)[own.clone()]);
                reaches.push(if k == last { Reach::Lower } else { Reach::Upper });
            }
            top += own.len();
        }
        let upper_rows = rows - range(last).len();
        Some(Self { basis: Basis { rows, columns, elements }, upper_rows, reaches })
    }

    /// As [`Basis::rotate`].
    pub(crate) fn rotate(&mut self, kept: usize, cleared: usize, rotation: (f64, f64)) {
        self.basis.rotate(kept, cleared, rotation);
        if self.reaches[kept] != self.reaches[cleared] {
            (self.reaches[kept], self.reaches[cleared]) = (Reach::Both, Reach::Both);
        }
    }

    /// The basis whose first columns are combinations of the `active` ones, and whose others are the `rest`.
    ///
    /// `weights(k, out)` gives the weight of each active column in column `k`. They are then scaled to length 1.
    pub(crate) fn combine(
        &self,
        active: &[usize],
        rest: impl Iterator<Item = usize>,
        share: Share,
        weights: &(dyn Fn(usize, &mut [f64]) + Sync),
    ) -> Option<Basis> {
        let (rows, columns, count) = (self.basis.rows, self.basis.columns, active.len());
        let mut elements = Floats::new(rows * columns)?;
        if rows == 0 {
            return Some(Basis { rows, columns, elements });
        }
        let (combined, copied) = elements.split_at_mut(rows * count);
        // With the columns grouped by their reach, each half of the rows needs about half of the product.
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_key(|&j| self.reaches[active[j]]);
        let before = |reach: Reach| order.partition_point(|&j| self.reaches[active[j]] < reach);
        let halves = [
            (0..self.upper_rows, 0..before(Reach::Lower)),
            (self.upper_rows..rows, before(Reach::Both)..count),
        ];
        let mut grouped = Floats::new(rows * count)?;
        let sources = order.iter().map(|&j| active[j]).chain(rest);
        for (column, k) in grouped.chunks_exact_mut(rows).chain(copied.chunks_exact_mut(rows)).zip(sources) {
            column.copy_from_slice(self.basis.column(k));
        }
        let (grouped, width) = (MatRef::from_column_major_slice(&grouped, rows, count), band_width(count));
        each_part(share, combined.chunks_mut(rows * width), |number, band| {
            let own = band.len() / rows;
            let mut buffer = Floats::new(count * (own + 1))?;
            let (unsorted, matrix) = buffer.split_at_mut(count);
            for (k, column) in matrix.chunks_exact_mut(count).enumerate() {
                weights(number * width + k, unsorted);
                let scale = with_wide_vectors(
                    #[inline(always)]
                    || squared_length(unsorted),
                )
                .sqrt()
                .recip();
                column.iter_mut().zip(&order).for_each(|(x, &j)| *x = unsorted[j] * scale);
            }
            let matrix = MatRef::from_column_major_slice(matrix, count, own);
            for (half, inner) in halves.clone() {
                let out = MatMut::from_column_major_slice_mut(band, rows, own).get_mut(half.clone(), ..);
                matmul(
                    out,
                    Accum::Replace,
                    grouped.get(half, inner.clone()),
                    matrix.get(inner, ..),
                    1.0,
                    Par::Seq,
                );
            }
            Some(())
        })?;
        Some(Basis { rows, columns, elements })
    }
}

#[inline(always)]
fn squared_length(x: &[f64]) -> f64 {
    let (chunks, tail) = x.as_chunks::<4>();
    let mut sums = [0.0; 4];
    for x in chunks {
        for k in 0..4 {
            sums[k] += x[k] * x[k];
        }
    }
    sums.iter().sum::<f64>() + tail.iter().map(|x| x * x).sum::<f64>()
}
