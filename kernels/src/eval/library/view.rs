//! The little of faer's `MatRef` that the plain kernels use, for a build without faer.

use std::marker::PhantomData;
use std::ops::Index;

/// A borrowed matrix with any strides.
#[derive(Clone, Copy)]
pub struct MatRef<'a, T> {
    start: *const T,
    lengths: [usize; 2],
    strides: [isize; 2],
    elements: PhantomData<&'a T>,
}

impl<'a, T> MatRef<'a, T> {
    /// # Safety
    /// Each position is that of an element which is not written during `'a`.
    pub(super) unsafe fn from_raw_parts(
        start: *const T,
        rows: usize,
        columns: usize,
        row_stride: isize,
        column_stride: isize,
    ) -> Self {
        Self { start, lengths: [rows, columns], strides: [row_stride, column_stride], elements: PhantomData }
    }

    /// The matrix whose columns follow each other in `elements`.
    ///
    /// # Panics
    /// If they do not fill it.
    pub fn from_column_major_slice(elements: &'a [T], rows: usize, columns: usize) -> Self {
        assert_eq!(Some(elements.len()), rows.checked_mul(columns));
        // SAFETY: the positions are those of the slice.
        unsafe { Self::from_raw_parts(elements.as_ptr(), rows, columns, 1, rows as isize) }
    }

    /// As [`from_column_major_slice`](Self::from_column_major_slice), for rows.
    pub fn from_row_major_slice(elements: &'a [T], rows: usize, columns: usize) -> Self {
        Self::from_column_major_slice(elements, columns, rows).transpose()
    }

    /// The same elements, with rows for columns.
    pub fn transpose(mut self) -> Self {
        self.lengths.reverse();
        self.strides.reverse();
        self
    }

    /// The number of rows.
    pub fn nrows(&self) -> usize {
        self.lengths[0]
    }

    /// The number of columns.
    pub fn ncols(&self) -> usize {
        self.lengths[1]
    }

    pub(super) fn row_stride(&self) -> isize {
        self.strides[0]
    }

    pub(super) fn col_stride(&self) -> isize {
        self.strides[1]
    }

    pub(super) fn as_ptr(&self) -> *const T {
        self.start
    }
}

impl<T> Index<(usize, usize)> for MatRef<'_, T> {
    type Output = T;

    fn index(&self, (row, column): (usize, usize)) -> &T {
        assert!(row < self.nrows() && column < self.ncols(), "the position is outside the matrix");
        // SAFETY: the position is inside.
        unsafe { &*self.start.offset(row as isize * self.strides[0] + column as isize * self.strides[1]) }
    }
}
