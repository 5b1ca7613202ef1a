//! Large LU factors with row pivoting. The columns are halved again and again, so nearly all the work is in products.

use std::ops::Range;

use wengert_ir::{DType, Marks, Result};
use wengert_runtime::Element;
use wengert_runtime::layout::Nest;
use wengert_runtime::pool::{self, Shared};

use super::{moderate, triangular};
use crate::matmul::blocked::Tile;
use crate::matmul::{Matrix, Sizes, floats};
use crate::tiles::{Landing, Number};

/// So many columns are eliminated one by one.
const NARROW: usize = 8;

/// Factorises a matrix in place, and says whether it was ordinary and memory sufficed. `rows` gets where each row of the factors came from.
///
/// If the entries are `f32`s that have been widened, and `in_singles`, it computes in `f32`. It then leaves alone a
/// matrix that may have two equal rows or columns, since rounding could hide that.
///
/// # Panics
/// Unless `columns` has a matrix of `f64`s column by column, and `rows` has an element for each row.
pub fn factorise_large<T: Element>(columns: &mut [T], rows: &mut [i64], in_singles: bool) -> bool {
    assert!(T::DTYPE == DType::F64);
    // SAFETY: only `f64` has that dtype.
    let columns =
        unsafe { std::slice::from_raw_parts_mut(columns.as_mut_ptr().cast::<f64>(), columns.len()) };
    if !in_singles {
        return factorise(columns, rows);
    }
    let mut singles = Vec::new();
    if singles.try_reserve_exact(columns.len()).is_err() {
        return false;
    }
    singles.extend(columns.iter().map(|&x| x as f32));
    let is_ordinary = !may_have_twins(&singles, rows.len()) && factorise(&mut singles, rows);
    columns.iter_mut().zip(singles).for_each(|(wide, x)| *wide = x.into());
    is_ordinary
}

/// Whether two rows, or two columns, have the same checksum.
fn may_have_twins(columns: &[f32], n: usize) -> bool {
    let weight = |k: usize| (k as u32).wrapping_mul(0x9E37_79B9) | 1;
    let term = |x: f32, weight: u32| u64::from((x + 0.0).to_bits()) * u64::from(weight);
    let (weights, mut of_rows, mut of_columns) =
        (Vec::from_iter((0..n).map(weight)), vec![0_u64; n], Vec::new());
    for (column, &own) in columns.chunks_exact(n).zip(&weights) {
        of_rows.iter_mut().zip(column).for_each(|(sum, &x)| *sum = sum.wrapping_add(term(x, own)));
        of_columns.push(
            column.iter().zip(&weights).fold(0_u64, |sum, (&x, &weight)| sum.wrapping_add(term(x, weight))),
        );
    }
    [of_rows, of_columns].into_iter().any(|mut sums| {
        sums.sort_unstable();
        sums.windows(2).any(|pair| pair[0] == pair[1])
    })
}

fn factorise<T: Number>(columns: &mut [T], rows: &mut [i64]) -> bool {
    let n = rows.len();
    assert_eq!(n.checked_mul(n), Some(columns.len()));
    let mut matrix = Elimination { start: Shared::new(columns.as_mut_ptr()), n, pivots: vec![0; n] };
    // SAFETY: the matrix has these columns, and is borrowed.
    let is_ordinary = unsafe { matrix.factorise(0..n) }.unwrap_or(false);
    rows.iter_mut().zip(0..).for_each(|(row, own)| *row = own);
    matrix.pivots.iter().enumerate().for_each(|(k, &pivot)| rows.swap(k, pivot));
    is_ordinary
}

/// A column-major matrix that is being factorised.
///
/// # Safety
/// For each method: the columns are the matrix's, and nothing else borrows them.
struct Elimination<T> {
    start: Shared<T>,
    n: usize,
    /// The row that each was exchanged with, in turn.
    pivots: Vec<usize>,
}

impl<T: Number> Elimination<T> {
    fn at(&self, row: usize, column: usize) -> Matrix {
        Matrix::dense(self.start.offset((column * self.n + row) as isize), self.n).transposed()
    }

    unsafe fn column<'a>(&self, column: usize) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.offset((column * self.n) as isize), self.n) }
    }

    /// Factorises `columns` from the row of the first down, and exchanges rows only in them.
    unsafe fn factorise(&mut self, columns: Range<usize>) -> Result<bool> {
        // SAFETY: the caller's promise. The three blocks of the product are apart, as are the triangle and its sides.
        unsafe {
            if columns.len() <= NARROW {
                return Ok(columns.clone().all(|k| self.eliminate(k, columns.clone())));
            }
            let (first, middle) =
                (columns.start, columns.start + (columns.len() / 2).next_multiple_of(NARROW));
            let (left, right) = (first..middle, middle..columns.end);
            if !self.factorise(left.clone())? {
                return Ok(false);
            }
            self.exchange(left.clone(), right.clone());
            let upper = self.at(first, middle);
            if !triangular::solve::<T>(
                self.at(first, first),
                [upper; 2],
                [left.len(), right.len()],
                true,
                false,
            )? {
                return Ok(false);
            }
            let rest = Tile {
                sizes: Sizes { m: right.len(), k: left.len(), n: self.n - middle },
                a: upper.transposed(),
                b: self.at(middle, first).transposed(),
                packed: None,
                out: self.start.offset((middle * self.n + middle) as isize),
                pitch: self.n,
                landing: Landing::Subtract,
            };
            floats::multiply(rest, &Nest::default(), Marks::default(), true)?;
            let is_ordinary = self.factorise(right.clone())?;
            if is_ordinary {
                self.exchange(right, left);
            }
            Ok(is_ordinary)
        }
    }

    /// Makes the exchanges of some `rows` in some `columns`.
    unsafe fn exchange(&self, rows: Range<usize>, columns: Range<usize>) {
        pool::split(columns.len(), 32 * rows.len(), &|own| {
            // SAFETY: the caller's promise, and each task has its own columns.
            for column in own.map(|k| unsafe { self.column(columns.start + k) }) {
                rows.clone().for_each(|row| column.swap(row, self.pivots[row]));
            }
        });
    }

    /// Chooses the pivot of column `k`, and takes multiples of its row from the rows below, within `columns`.
    unsafe fn eliminate(&mut self, k: usize, columns: Range<usize>) -> bool {
        // SAFETY: the caller's promise. No column is borrowed twice at once.
        unsafe {
            let (row, size) = greatest(&self.column(k)[k..]);
            self.pivots[k] = k + row;
            columns.clone().for_each(|j| self.column(j).swap(k, k + row));
            let (&mut pivot, below) = self.column(k)[k..].split_first_mut().expect("a column has its pivot");
            below.iter_mut().for_each(|x| *x = *x / pivot);
            for j in k + 1..columns.end {
                let (&mut top, rest) = self.column(j)[k..].split_first_mut().expect("it is as long");
                rest.iter_mut().zip(&*below).for_each(|(x, &multiplier)| *x = *x - multiplier * top);
            }
            (1.0 / moderate(size_of::<T>())..moderate(size_of::<T>())).contains(&size)
        }
    }
}

/// The position of the first of the greatest magnitudes, and that magnitude.
fn greatest<T: Number>(column: &[T]) -> (usize, f64) {
    const CHUNK: usize = 16;
    let (mut position, mut size) = (0, T::ZERO);
    for (first, chunk) in (0..).step_by(CHUNK).zip(column.chunks(CHUNK)) {
        if chunk.iter().fold(false, |any, &x| any | (x > size) | (x < -size)) {
            for (k, &x) in (first..).zip(chunk) {
                let own = if x < T::ZERO { -x } else { x };
                (position, size) = if own > size { (k, own) } else { (position, size) };
            }
        }
    }
    (position, size.into())
}
