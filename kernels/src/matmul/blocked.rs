//! One product of floats on one thread, in blocks that fit the caches.
//!
//! A block of the right operand stays in the second cache while every strip of the left one passes over it. A strip
//! stays in the first cache while it meets each panel of that block.
//!
//! Invariant: a [`Plan`] fixes the order of every sum. It is made for a whole product, and serves any tile of it.

use std::mem::MaybeUninit;
use std::ops::Range;

use wengert_ir::Result;

use super::panels::{self, Panels, pack_left, pack_right};
use super::{Matrix, Sizes};
use crate::tiles::{DEPTH, DOT_LINES, Dots, Landing, Number, STRIP_ROWS, Scratch, Strip};

/// The bytes of a block of the right operand: half of a small second cache.
const BLOCK_BYTES: usize = 256 << 10;
/// An operand that spans no more bytes than this is read where it lies, since the first cache holds it.
const NEAR_BYTES: usize = 32 << 10;
/// With no more rows than this, packing the right operand would cost as much as it saves.
const FEW_ROWS: usize = 2 * STRIP_ROWS;
/// The rows of a large right operand that are then read side by side.
const STREAMS: usize = 16;
/// The rows of the left operand that are packed at a time.
const PACKED_ROWS: usize = 16 * STRIP_ROWS;
/// The terms in a dot product, whose lanes each keep a total.
const DOT_DEPTH: usize = 1024;
/// The blocks of terms that are added up in `f32`. A running total of many more drifts.
const RUN_BLOCKS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Strips { packs_left: bool, packs_right: bool },
    Dots,
}

/// How a product is computed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    method: Method,
    /// Whether the method is applied to the transposed product.
    is_turned: bool,
    /// The terms that are summed in registers.
    depth: usize,
}

/// A product, or a tile of one.
#[derive(Clone, Copy)]
pub(crate) struct Tile<'a, T> {
    pub sizes: Sizes,
    pub a: Matrix,
    pub b: Matrix,
    /// All of the right operand, if it is packed already, and the term and the column there at which `b` starts.
    pub packed: Option<(&'a Panels<T>, [usize; 2])>,
    pub out: *mut T,
    /// The distance between the rows of `out`.
    pub pitch: usize,
    pub landing: Landing,
}

// SAFETY: it has only addresses, and using them is unsafe.
unsafe impl<T> Sync for Tile<'_, T> {}

impl<T: Number> Tile<'_, T> {
    pub fn part(self, rows: Range<usize>, terms: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            sizes: Sizes { m: rows.len(), k: terms.len(), n: columns.len() },
            a: self.a.starting_at::<T>(rows.start, terms.start),
            b: self.b.starting_at::<T>(terms.start, columns.start),
            packed: self
                .packed
                .map(|(all, [term, column])| (all, [term + terms.start, column + columns.start])),
            out: self.out.wrapping_add(rows.start * self.pitch + columns.start),
            ..self
        }
    }

    /// The same product, written to `out` in dense rows.
    pub fn written_to(self, out: *mut T) -> Self {
        Self { out, pitch: self.sizes.n, landing: Landing::Replace, ..self }
    }

    /// Lands `sum(row, column)` on each result.
    ///
    /// # Safety
    /// The results are writable.
    #[inline]
    pub unsafe fn land(&self, sum: impl Fn(usize, usize) -> T) {
        for i in 0..self.sizes.m {
            // SAFETY: the caller's promise.
            (0..self.sizes.n)
                .for_each(|j| unsafe { self.landing.land(self.out.add(i * self.pitch + j), sum(i, j)) });
        }
    }
}

/// Covers `0..len` with as few ranges of at most `most` as can be, of nearly equal lengths that are whole `unit`s.
pub(crate) fn pieces(len: usize, most: usize, unit: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let each = if len <= most { len.max(1) } else { len.div_ceil(len.div_ceil(most)).next_multiple_of(unit) };
    std::iter::successors(Some(0), move |start| Some(start + each))
        .take_while(move |&start| start < len)
        .map(move |start| start..len.min(start + each))
}

/// The rows of each strip. The last two share theirs evenly, since a low strip is slow.
pub(crate) fn strips(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let (start, rest) = (next, rows - next);
        next +=
            if rest > STRIP_ROWS && rest < 2 * STRIP_ROWS { rest.div_ceil(2) } else { rest.min(STRIP_ROWS) };
        (rest > 0).then_some(start..next)
    })
}

impl Plan {
    pub fn of<T: Number>(Sizes { m, k, n }: Sizes, a: Matrix, b: Matrix) -> Self {
        let (width, panel) = (T::kernels().width, T::kernels().panel);
        // A dot product ends in a sum across its lanes, which only many terms repay.
        let is_long = |few: usize| k >= 2 * width * few;
        let dots = |is_turned| Self { method: Method::Dots, is_turned, depth: DOT_DEPTH };
        if m <= 2 * DOT_LINES && b.row_stride == 1 && b.column_stride != 1 && is_long(m) {
            dots(false)
        } else if 2 * n <= width && a.column_stride == 1 && is_long(2 * n) {
            dots(true)
        } else if n < panel && m > 2 * n && a.row_stride == 1 && a.column_stride != 1 && k >= 2 * n {
            Self {
                is_turned: true,
                ..Self::in_strips::<T>(Sizes { m: n, k, n: m }, b.transposed(), a.transposed())
            }
        } else {
            Self::in_strips::<T>(Sizes { m, k, n }, a, b)
        }
    }

    fn in_strips<T: Number>(Sizes { m, k, n }: Sizes, a: Matrix, b: Matrix) -> Self {
        let term_bytes = [a.column_stride, b.row_stride].map(|stride| stride.unsigned_abs() * size_of::<T>());
        let is_near = term_bytes.map(|bytes| bytes.saturating_mul(k.min(DEPTH)) <= NEAR_BYTES);
        let packs_right = (b.column_stride != 1 && n > 1) || !(is_near[1] || m <= FEW_ROWS);
        let packs_left = !is_near[0] && m > FEW_ROWS;
        let most = if packs_right || is_near[1] { DEPTH } else { STREAMS.max(NEAR_BYTES / term_bytes[1]) };
        let depth = pieces(k, most, 1).next().map_or(1, |first| first.len());
        Self { method: Method::Strips { packs_left, packs_right }, is_turned: false, depth }
    }

    /// If the right operand is packed: into blocks of how many terms.
    pub fn packed_depth(&self) -> Option<usize> {
        matches!(self.method, Method::Strips { packs_right: true, .. } if !self.is_turned)
            .then_some(self.depth)
    }

    /// # Safety
    /// The operands are readable and have the plan's strides. The results are writable and apart from them, and are
    /// written unless they are to be replaced. If the right operand is packed, the tile starts at a block and a panel.
    pub unsafe fn multiply<T: Number>(&self, tile: Tile<'_, T>) -> Result<()> {
        let Sizes { m, k, n } = tile.sizes;
        // SAFETY: the caller's promise.
        unsafe {
            match k {
                0 => tile.land(|_, _| T::ZERO),
                _ if size_of::<T>() == 8 || k <= RUN_BLOCKS * self.depth => self.multiply_run(tile)?,
                _ => {
                    for rows in pieces(m, DEPTH, 1) {
                        pieces(n, DEPTH, T::kernels().panel)
                            .try_for_each(|columns| self.add_runs(tile.part(rows.clone(), 0..k, columns)))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Computes a run of each long sum at a time, and adds the runs up in `f64`.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply).
    #[inline(never)]
    unsafe fn add_runs<T: Number>(&self, tile: Tile<'_, T>) -> Result<()> {
        let (Sizes { m, k, n }, run) = (tile.sizes, RUN_BLOCKS * self.depth);
        let (mut totals, sums) = (vec![0.0; m * n], Scratch::<T>::new(m * n)?);
        // SAFETY: each run is inside the operands, and writes all the sums.
        unsafe {
            for first in (0..k).step_by(run) {
                self.multiply_run(tile.part(0..m, first..k.min(first + run), 0..n).written_to(sums.start()))?;
                let sums = std::slice::from_raw_parts(sums.start(), m * n);
                totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum.into());
            }
            tile.land(|i, j| T::rounded(totals[i * n + j]));
        }
        Ok(())
    }

    /// # Safety
    /// As for [`multiply`](Self::multiply), and there is a term.
    unsafe fn multiply_run<T: Number>(&self, tile: Tile<'_, T>) -> Result<()> {
        let Sizes { m, k, n } = tile.sizes;
        // SAFETY: the caller's promise.
        unsafe {
            match self.method {
                Method::Dots => self.by_dots(tile),
                Method::Strips { packs_left, packs_right } if !self.is_turned => {
                    self.by_strips(tile, packs_left, packs_right)
                }
                Method::Strips { packs_left, packs_right } => {
                    let most = NEAR_BYTES / size_of::<T>() / 8;
                    let sums = Scratch::<T>::new(n * m.min(most))?;
                    for rows in pieces(m, most, 1) {
                        let part = tile.part(rows.clone(), 0..k, 0..n);
                        let (a, b, sizes) =
                            (part.b.transposed(), part.a.transposed(), Sizes { m: n, k, n: rows.len() });
                        let turned = Tile { sizes, a, b, packed: None, ..part }.written_to(sums.start());
                        self.by_strips(turned, packs_left, packs_right)?;
                        part.land(|i, j| turned.out.add(j * turned.pitch + i).read());
                    }
                    Ok(())
                }
            }
        }
    }

    /// # Safety
    /// As for [`multiply_run`](Self::multiply_run).
    unsafe fn by_strips<T: Number>(
        &self,
        tile: Tile<'_, T>,
        packs_left: bool,
        packs_right: bool,
    ) -> Result<()> {
        let (Sizes { m, k, n }, kernels, depth) = (tile.sizes, T::kernels(), self.depth.min(tile.sizes.k));
        let (panel, shared) = (kernels.panel, tile.packed.filter(|_| packs_right));
        let block_columns = if n * depth * size_of::<T>() <= BLOCK_BYTES {
            n.next_multiple_of(panel)
        } else {
            (BLOCK_BYTES / size_of::<T>() / depth).next_multiple_of(panel)
        };
        let block_rows = if packs_left { PACKED_ROWS } else { m };
        let right =
            Scratch::<T>::new(if packs_right && shared.is_none() { depth * block_columns } else { 0 })?;
        let left = Scratch::<T>::new(if packs_left { depth * block_rows } else { 0 })?;

        let mut offsets = [MaybeUninit::<isize>::uninit(); DEPTH];
        let term_stride = if packs_left { STRIP_ROWS as isize } else { tile.a.column_stride };
        (0..).zip(&mut offsets[..depth]).for_each(|(term, offset)| _ = offset.write(term * term_stride));

        // SAFETY: each block is inside its operand, and is packed before it is read. So many offsets are written.
        unsafe {
            for columns in pieces(n, block_columns, panel) {
                for term in (0..k).step_by(depth) {
                    let block = tile.part(0..m, term..k.min(term + depth), columns.clone());
                    let terms = block.sizes.k;
                    let panels = (panel as isize, (terms * panel) as isize);
                    let (start, (term_pitch, panel_pitch)) = match block.packed.filter(|_| packs_right) {
                        Some((all, [term, column])) => (all.block(term, column).0.cast_const(), panels),
                        None if packs_right => {
                            pack_right(right.start(), block.b, terms, columns.len());
                            (right.start().cast_const(), panels)
                        }
                        None => (block.b.data.cast(), (block.b.row_stride, panel as isize)),
                    };
                    let mut strip = Strip {
                        rows: [std::ptr::null(); STRIP_ROWS],
                        height: 0,
                        terms: std::slice::from_raw_parts(offsets.as_ptr().cast(), terms),
                        right: start,
                        term_pitch,
                        panel_pitch,
                        columns: columns.len(),
                        out: block.out,
                        out_pitch: tile.pitch as isize,
                        landing: tile.landing.at_term(term),
                    };
                    let mut run = |rows: Range<usize>, first: *const T, stride: isize| {
                        strip.rows = std::array::from_fn(|i| first.wrapping_offset(i as isize * stride));
                        (strip.height, strip.out) = (rows.len(), block.out.add(rows.start * tile.pitch));
                        (kernels.strip)(&strip);
                    };
                    if !packs_left {
                        let row = |row| block.a.starting_at::<T>(row, 0).data.cast();
                        strips(m).for_each(|rows| run(rows.clone(), row(rows.start), block.a.row_stride));
                        continue;
                    }
                    for rows in pieces(m, block_rows, STRIP_ROWS) {
                        pack_left(left.start(), block.a.starting_at::<T>(rows.start, 0), rows.len(), terms);
                        for row in rows.clone().step_by(STRIP_ROWS) {
                            run(
                                row..rows.end.min(row + STRIP_ROWS),
                                left.start().add((row - rows.start) * terms),
                                1,
                            );
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`multiply_run`](Self::multiply_run).
    unsafe fn by_dots<T: Number>(&self, tile: Tile<'_, T>) -> Result<()> {
        /// So many of the many lines meet all of the few while they are in cache.
        const BAND: usize = 12;
        let Sizes { m, k, n } = tile.sizes;
        let mut sides = [(tile.a, m, tile.pitch as isize), (tile.b.transposed(), n, 1)];
        if self.is_turned {
            sides.reverse();
        }
        let [(few, few_count, few_stride), (many, many_count, many_stride)] = sides;
        let copy = Scratch::<T>::new(if few.column_stride == 1 { 0 } else { few_count * self.depth.min(k) })?;
        let band = if few_count > DOT_LINES { BAND } else { many_count };
        // SAFETY: each block is inside its operand, and is copied before it is read.
        unsafe {
            for term in (0..k).step_by(self.depth) {
                let (terms, mut few) = (self.depth.min(k - term), few.starting_at::<T>(0, term));
                if few.column_stride != 1 {
                    panels::copy(copy.start(), terms, few, few_count, terms);
                    few = Matrix::dense(copy.start(), terms);
                }
                for others in pieces(many_count, band, BAND) {
                    for lines in pieces(few_count, DOT_LINES, 1) {
                        let starts =
                            [few.starting_at::<T>(lines.start, 0), many.starting_at::<T>(others.start, term)];
                        (T::kernels().dots)(&Dots {
                            starts: starts.map(|lines| lines.data.cast()),
                            pitches: [few.row_stride, many.row_stride],
                            counts: [lines.len(), others.len()],
                            terms,
                            out: tile.out.offset(
                                lines.start as isize * few_stride + others.start as isize * many_stride,
                            ),
                            out_strides: [few_stride, many_stride],
                            landing: tile.landing.at_term(term),
                        });
                    }
                }
            }
        }
        Ok(())
    }
}
