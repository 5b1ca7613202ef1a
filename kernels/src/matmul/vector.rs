//! Products of a matrix and a vector, which are bound by memory and by overheads rather than by arithmetic.
//!
//! A long sum is halved until it is short, so it does not drift. Its top pieces can go to different threads.

use std::mem::MaybeUninit;

use wengert_ir::{Float, Result};
use wengert_runtime::copy;
use wengert_runtime::layout::Axis;
use wengert_runtime::pool::{self, Shared};

use super::blocked::Tile;
use super::{Matrix, Sizes};
use crate::math;
use crate::simd::{self, Instructions, Native, Vectorised};
use crate::tiles::{Landing, Number, Scratch};

/// The most results that are computed together.
const BAND: usize = 512;
/// With so many results, a matrix whose columns are contiguous is better read from end to end, as a strip does.
const WIDE: usize = 64;
/// The most terms in one running total.
const TERMS: usize = 128;
/// The most in a sum whose lanes each keep a total.
const TERMS_IN_LANES: usize = 1024;
/// The pieces of a sum that threads share.
pub(super) const PIECES: usize = 8;
/// The independent sums that a kernel keeps going, to hide the latency of an addition.
const CHAINS: usize = 4;

#[repr(align(64))]
struct Room<const N: usize>(MaybeUninit<[u64; N]>);

impl<const N: usize> Room<N> {
    const EMPTY: Self = Self(MaybeUninit::uninit());

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// `out[i] = Σ matrix[i][p] · vector[p]`, over `terms` values of `p`.
#[derive(Clone, Copy)]
pub(super) struct Product {
    float: Float,
    matrix: Matrix,
    /// One row.
    vector: Matrix,
    terms: usize,
}

impl Product {
    /// The product as one of a matrix and a vector, if the matrix is dense one way and strips would be no quicker.
    pub fn of<T: Number>(&Tile { sizes: Sizes { m, k, n }, a, b, pitch, .. }: &Tile<'_, T>) -> Option<Self> {
        let is_column = n == 1 && (m > 1 || a.column_stride == 1);
        let (matrix, vector) = if is_column { (a, b.transposed()) } else { (b.transposed(), a) };
        let has_dense_results = m == 1 || pitch == 1;
        let suits = matrix.column_stride == 1 || (matrix.row_stride == 1 && m * n < WIDE);
        (m.min(n) == 1 && k > 0 && suits && has_dense_results).then_some(Self {
            float: T::DTYPE.float()?,
            matrix,
            vector,
            terms: k,
        })
    }

    /// Lands the results on those of `tile`, whose product it is. `may_share` lets it use the pool, and changes no bit.
    ///
    /// # Safety
    /// Both operands are readable. The results are contiguous, writable and apart from them.
    pub unsafe fn land<T: Number>(self, tile: Tile<'_, T>, may_share: bool) -> Result<()> {
        let len = tile.sizes.m * tile.sizes.n;
        // SAFETY: the caller's promise, and the sums are written before they are read.
        unsafe {
            if tile.landing == Landing::Replace {
                self.write(tile.out.cast(), len, may_share);
            } else {
                let sums = Scratch::<T>::new(len)?;
                self.write(sums.start().cast(), len, may_share);
                tile.land(|i, j| sums.start().add(i + j).read());
            }
        }
        Ok(())
    }

    fn starting_at_row(self, row: usize) -> Self {
        Self { matrix: self.matrix.moved(row as isize * self.matrix.row_stride, self.float.dtype()), ..self }
    }

    fn part(self, start: usize, end: usize) -> Self {
        let moved = |x: Matrix| x.moved(start as isize * x.column_stride, self.float.dtype());
        Self { matrix: moved(self.matrix), vector: moved(self.vector), terms: end - start, ..self }
    }

    /// Writes `len` contiguous results.
    ///
    /// # Safety
    /// The matrix has that many rows, both operands are readable, and `out` is writable and apart from them.
    unsafe fn write(self, out: *mut u8, len: usize, may_share: bool) {
        let (size, out) = (self.float.dtype().size(), Shared::new(out));
        // Whole rows can be dealt out a few at a time, but a narrow band of columns would waste cache lines.
        let step = if self.matrix.column_stride == 1 && len > 8 * CHAINS { CHAINS } else { BAND };
        let rows = |steps: std::ops::Range<usize>| {
            let end = len.min(steps.end * step);
            for row in (steps.start * step..end).step_by(BAND) {
                let (band, out) = (self.starting_at_row(row), out.offset((row * size) as isize));
                // SAFETY: the band is inside the matrix, and no other task has its results.
                unsafe {
                    match len <= step && pool::pays(self.terms, len * size / 2) {
                        true => band.in_pieces(out, len, may_share),
                        false => band.by_halves(out, BAND.min(end - row)),
                    }
                }
            }
        };
        match may_share {
            true => pool::split(len.div_ceil(step), self.terms.saturating_mul(step * size / 2), &rows),
            false => rows(0..len.div_ceil(step)),
        }
    }

    /// # Safety
    /// As for [`Product::write`], with a band at most and a term for each piece.
    #[inline(never)]
    unsafe fn in_pieces(self, out: *mut u8, len: usize, may_share: bool) {
        let mut rooms = [Room::<BAND>::EMPTY; PIECES];
        let rooms = Shared::new(rooms.as_mut_ptr());
        let target = Shared::new(out);
        let place =
            |piece: usize| if piece == 0 { target.offset(0) } else { rooms.offset(piece as isize).cast() };
        let start = |piece: usize| self.terms / PIECES * piece + (self.terms % PIECES).min(piece);
        // SAFETY: each piece has its own room.
        unsafe {
            let sum = |piece: usize| self.part(start(piece), start(piece + 1)).by_halves(place(piece), len);
            if may_share {
                pool::run(PIECES, &sum)
            } else {
                (0..PIECES).for_each(sum)
            }
            (1..PIECES).for_each(|piece| simd::build::<Accumulate>(self.float)(out, &place(piece), len));
        }
    }

    /// # Safety
    /// As for [`Product::write`], with a band at most.
    unsafe fn by_halves(self, out: *mut u8, len: usize) {
        let is_along_rows = self.matrix.column_stride == 1 && (self.terms > 1 || self.matrix.row_stride != 1);
        let kernel =
            if is_along_rows { simd::build::<AlongRows> } else { simd::build::<DownColumns> }(self.float);
        let has_lanes = is_along_rows && simd::instructions() != Instructions::Baseline;
        let most = if has_lanes { TERMS_IN_LANES } else { TERMS };
        let mut room = Room::<TERMS_IN_LANES>::EMPTY;
        // SAFETY: the room holds a band of results, or a short vector.
        unsafe {
            if self.terms > most {
                let middle = self.terms.div_ceil(2 * most) * most;
                self.part(0, middle).by_halves(out, len);
                self.part(middle, self.terms).by_halves(room.start(), len);
                simd::build::<Accumulate>(self.float)(out, &room.start(), len);
            } else if self.vector.column_stride == 1 {
                kernel(out, &self, len);
            } else {
                let terms = Axis { len: self.terms, strides: [1, self.vector.column_stride] };
                copy::block(self.float.dtype(), room.start(), self.vector.data, Axis::UNIT, terms);
                kernel(out, &Self { vector: Matrix { data: room.start(), ..self.vector }, ..self }, len);
            }
        }
    }
}

/// Adds as many contiguous elements to the results.
struct Accumulate;

impl Vectorised for Accumulate {
    type Operands = *mut u8;

    #[inline(always)]
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, addend: &*mut u8, len: usize) {
        for at in (0..len).step_by(L::WIDTH) {
            let count = L::WIDTH.min(len - at);
            // SAFETY: both sides have `len` elements.
            unsafe {
                let sum =
                    l.add(l.load(out.add(at), count), l.load(addend.cast::<L::Element>().add(at), count));
                l.store(out.add(at), count, sum);
            }
        }
    }
}

/// For a matrix whose rows are contiguous, and a contiguous vector.
struct AlongRows;

impl Vectorised for AlongRows {
    type Operands = Product;

    #[inline(always)]
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, product: &Product, len: usize) {
        let Product { matrix, vector, terms, .. } = *product;
        let (vector, whole) = (vector.data.cast::<L::Element>(), terms - terms % L::WIDTH);
        let tail = l.prefix(terms - whole);
        // SAFETY: every position is inside its operand, or masked.
        unsafe {
            let last = l.load_masked(vector.add(whole), tail);
            for first in (0..len).step_by(CHAINS) {
                let (mut rows, mut sums) = ([vector; CHAINS], [last; CHAINS]);
                for k in 0..CHAINS {
                    // A chain with no row of its own repeats the last.
                    let row = (first + k).min(len - 1) as isize;
                    rows[k] = matrix.data.cast::<L::Element>().offset(row * matrix.row_stride);
                    sums[k] = l.mul_add(l.load_masked(rows[k].add(whole), tail), last, l.float(0.0));
                }
                let mut at = 0;
                while at < whole {
                    let factor = l.load(vector.add(at), L::WIDTH);
                    for k in 0..CHAINS {
                        sums[k] = l.mul_add(l.load(rows[k].add(at), L::WIDTH), factor, sums[k]);
                    }
                    at += L::WIDTH;
                }
                for (k, sum) in sums.into_iter().enumerate() {
                    l.store(out.add((first + k).min(len - 1)), 1, simd::fold::<L, math::Add>(l, sum));
                }
            }
        }
    }
}

/// For a matrix whose columns are contiguous, and a contiguous vector.
struct DownColumns;

impl Vectorised for DownColumns {
    type Operands = Product;

    #[inline(always)]
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, product: &Product, len: usize) {
        let Product { matrix, vector, terms, .. } = *product;
        for first in (0..len).step_by(CHAINS * L::WIDTH) {
            let (mut starts, mut counts) = ([first; CHAINS], [0; CHAINS]);
            let (mut masks, mut sums) = ([l.prefix(0); CHAINS], [l.float(0.0); CHAINS]);
            for k in 0..CHAINS {
                // A chain with no rows of its own repeats the first.
                starts[k] += if first + k * L::WIDTH < len { k * L::WIDTH } else { 0 };
                counts[k] = L::WIDTH.min(len - starts[k]);
                masks[k] = l.prefix(counts[k]);
            }
            // SAFETY: every position is inside its operand, or masked.
            unsafe {
                for p in 0..terms {
                    let column = matrix.data.cast::<L::Element>().offset(p as isize * matrix.column_stride);
                    let factor = l.load(vector.data.cast::<L::Element>().add(p), 1);
                    for k in 0..CHAINS {
                        sums[k] = l.mul_add(l.load_masked(column.add(starts[k]), masks[k]), factor, sums[k]);
                    }
                }
                for k in 0..CHAINS {
                    l.store(out.add(starts[k]), counts[k], sums[k]);
                }
            }
        }
    }
}
