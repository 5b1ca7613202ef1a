//! Loop nests over several strided operands at once, and their division into tiles.

use std::ops::Range;

use smallvec::SmallVec;
use wengert_ir::{Dim, dim};

/// The distance, in elements, between neighbours on each axis.
pub type Strides = SmallVec<[isize; 3]>;

/// A size that is known to be a number.
#[inline]
pub fn length(dim: &Dim) -> usize {
    dim::number(dim).unwrap_or(0) as usize
}

/// One loop: its trip count, and how far each of `N` operands moves in a trip.
#[derive(Clone, Copy)]
pub struct Axis<const N: usize> {
    /// The trip count.
    pub len: usize,
    /// In elements.
    pub strides: [isize; N],
}

impl<const N: usize> Axis<N> {
    /// A loop of one trip.
    pub const UNIT: Self = Self { len: 1, strides: [0; N] };

    /// `offsets`, moved on by `trips`.
    #[inline]
    pub fn advance(&self, mut offsets: [isize; N], trips: usize) -> [isize; N] {
        (0..N).for_each(|k| offsets[k] += self.strides[k] * trips as isize);
        offsets
    }
}

/// Nested loops, outermost first. None has one trip, and no two neighbours could be one loop.
#[derive(Clone, Default)]
pub struct Nest<const N: usize> {
    /// The loops.
    pub axes: SmallVec<[Axis<N>; 4]>,
}

impl<const N: usize> FromIterator<Axis<N>> for Nest<N> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Axis<N>>>(axes: I) -> Self {
        let mut nest = Self::default();
        axes.into_iter().for_each(|axis| nest.push(axis));
        nest
    }
}

impl<const N: usize> Nest<N> {
    /// Adds a loop inside the others.
    pub fn push(&mut self, axis: Axis<N>) {
        match self.axes.last_mut() {
            _ if axis.len == 1 => {}
            Some(outer) if outer.strides == axis.advance([0; N], axis.len) => {
                *outer = Axis { len: outer.len * axis.len, ..axis };
            }
            _ => self.axes.push(axis),
        }
    }

    /// Takes the innermost loop away.
    #[inline]
    pub fn pop(&mut self) -> Axis<N> {
        self.axes.pop().unwrap_or(Axis::UNIT)
    }

    /// The number of trips of the whole nest.
    #[inline]
    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// The operands' offsets on a trip.
    #[inline]
    pub fn offsets(&self, mut trip: usize) -> [isize; N] {
        let Some((outermost, inner)) = self.axes.split_first() else { return [0; N] };
        let mut offsets = [0; N];
        for axis in inner.iter().rev() {
            offsets = axis.advance(offsets, trip % axis.len);
            trip /= axis.len;
        }
        outermost.advance(offsets, trip)
    }
}

/// A nest, none of whose loops is empty, with its two innermost loops cut into tiles.
pub struct Tiling<const N: usize> {
    /// The loops that are not cut.
    pub outer: Nest<N>,
    /// The loop next to the innermost.
    pub rows: Axis<N>,
    /// The innermost loop.
    pub columns: Axis<N>,
    /// The rows of a whole tile.
    pub height: usize,
    /// The columns of a whole tile.
    pub width: usize,
}

impl<const N: usize> Tiling<N> {
    /// Tiles of at most `area` elements and `width` columns.
    #[inline]
    pub fn new(mut outer: Nest<N>, area: usize, width: usize) -> Self {
        let (columns, rows) = (outer.pop(), outer.pop());
        let width = width.min(columns.len);
        let height = if rows.len == 1 { 1 } else { (area / width).min(rows.len) };
        Self { outer, rows, columns, height, width }
    }

    /// The number of tiles.
    #[inline]
    pub fn count(&self) -> usize {
        self.outer.count() * self.rows.len.div_ceil(self.height) * self.columns.len.div_ceil(self.width)
    }

    /// Calls `visit` with the offsets, the rows and the columns of each of these tiles, in order.
    #[inline]
    pub fn visit(&self, tiles: Range<usize>, mut visit: impl FnMut([isize; N], usize, usize)) {
        let (mut plane, mut row, mut column) = (0, 0, 0);
        if tiles.start > 0 {
            let (down, across) = (self.rows.len.div_ceil(self.height), self.columns.len.div_ceil(self.width));
            column = tiles.start % across * self.width;
            row = tiles.start / across % down * self.height;
            plane = tiles.start / across / down;
        }
        let mut corner = self.outer.offsets(plane);
        for _ in tiles {
            if row >= self.rows.len {
                (plane, row) = (plane + 1, 0);
                corner = self.outer.offsets(plane);
            }
            let offsets = self.columns.advance(self.rows.advance(corner, row), column);
            visit(offsets, self.height.min(self.rows.len - row), self.width.min(self.columns.len - column));
            column += self.width;
            if column >= self.columns.len {
                (row, column) = (row + self.height, 0);
            }
        }
    }
}
