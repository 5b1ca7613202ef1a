//! Turns a plain product of [marked](Marks) operands into the product of their present elements.
//!
//! An absent element is a zero, so the plain product is already right unless one meets an infinity or a NaN.
//! Such a factor spoils a whole column or row of the result. So one row or column tells whether there is work.

use wengert_ir::{Marks, Result};

use super::blocked::{Plan, Tile};
use super::{Matrix, Sizes};
use crate::tiles::{Landing, Number};

/// # Safety
/// The operands of `tile` are readable, and its results hold their plain product and are apart from them.
pub(super) unsafe fn amend<T: Number>(marks: Marks, tile: Tile<'_, T>) -> Result<()> {
    Product::of(marks, tile).amend()
}

/// Whether the operands alone show that [`amend`] would find nothing to do.
///
/// # Safety
/// They are readable.
pub(super) unsafe fn is_plain<T: Number>(marks: Marks, tile: Tile<'_, T>) -> bool {
    let product = Product::of(marks, tile);
    !marks.result && (0..2).all(|side| !marks.operands[1 - side] || product.is_finite(side))
}

/// Only the functions above make one, from memory that their callers vouch for.
struct Product<T> {
    marks: Marks,
    out: *mut T,
    pitch: usize,
    /// The rows of the left operand and the columns of the right, each as a row.
    lines: [Matrix; 2],
    /// How many of each there are.
    lens: [usize; 2],
    terms: usize,
}

impl<T: Number> Product<T> {
    fn of(marks: Marks, Tile { sizes, a, b, out, pitch, .. }: Tile<'_, T>) -> Self {
        Self { marks, out, pitch, lines: [a, b.transposed()], lens: [sizes.m, sizes.n], terms: sizes.k }
    }

    fn is_finite(&self, side: usize) -> bool {
        let (mut x, mut lens) = (self.lines[side], [self.lens[side], self.terms]);
        if x.row_stride == 1 {
            (x, lens) = (x.transposed(), [lens[1], lens[0]]);
        }
        // SAFETY: each position is inside the operand.
        (0..lens[0])
            .all(|i| (0..lens[1]).fold(true, |all, j| all & unsafe { x.element::<T>(i, j) }.is_finite()))
    }

    fn factor(&self, side: usize, line: usize, term: usize) -> T {
        assert!(line < self.lens[side] && term < self.terms);
        // SAFETY: the position is inside the operand.
        unsafe { self.lines[side].element(line, term) }
    }

    fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.lens[0]);
        // SAFETY: the row is inside the result, which is written and which nothing else borrows.
        unsafe { std::slice::from_raw_parts_mut(self.out.add(row * self.pitch), self.lens[1]) }
    }

    fn is_absent(&self, side: usize, line: usize, term: usize) -> bool {
        self.marks.operands[side] && self.factor(side, line, term).is_absent()
    }

    /// The terms of one element of the result that have no absent factor.
    fn present_terms(&self, row: usize, column: usize) -> impl Iterator<Item = usize> {
        (0..self.terms).filter(move |&term| !self.is_absent(0, row, term) && !self.is_absent(1, column, term))
    }

    #[inline(never)]
    fn amend(mut self) -> Result<()> {
        let is_finite = |x: &T| x.is_finite();
        let [left, right] = self.marks.operands;
        let spoils_columns = left && !self.row(0).iter().fold(true, |all, x| all & is_finite(x));
        if spoils_columns || right && !(0..self.lens[0]).all(|row| is_finite(&self.row(row)[0])) {
            self.multiply_live_terms()?;
            self.sum_nans_again();
        }
        if self.marks.result {
            self.mark();
        }
        Ok(())
    }

    /// Multiplies again without the terms that are absent from every element, such as a row of data that is
    /// masked out. That keeps the commonest case at the speed of a product.
    #[cold]
    fn multiply_live_terms(&mut self) -> Result<()> {
        let is_dead = |side: usize, term| (0..self.lens[side]).all(|line| self.is_absent(side, line, term));
        let live: Vec<usize> =
            (0..self.terms).filter(|&term| !is_dead(0, term) && !is_dead(1, term)).collect();
        if live.len() == self.terms {
            return Ok(());
        }
        let packed = [0, 1].map(|side| -> Vec<T> {
            let positions = (0..self.lens[side]).flat_map(|line| live.iter().map(move |&term| (line, term)));
            positions.map(|(line, term)| self.factor(side, line, term)).collect()
        });
        let [a, b] = packed.each_ref().map(|lines| Matrix::dense(lines.as_ptr(), live.len()));
        let (sizes, b) = (Sizes { m: self.lens[0], k: live.len(), n: self.lens[1] }, b.transposed());
        let tile =
            Tile { sizes, a, b, packed: None, out: self.out, pitch: self.pitch, landing: Landing::Replace };
        // SAFETY: the packed operands have these sizes, and the result has as many rows and columns.
        unsafe { Plan::of::<T>(sizes, a, b).multiply(tile) }
    }

    #[cold]
    fn sum_nans_again(&mut self) {
        for row in 0..self.lens[0] {
            for column in 0..self.lens[1] {
                if self.row(row)[column].is_nan() {
                    self.row(row)[column] = self.sum_of_present_terms(row, column);
                }
            }
        }
    }

    fn sum_of_present_terms(&self, row: usize, column: usize) -> T {
        let mut sum = T::ZERO;
        for term in self.present_terms(row, column) {
            sum = sum + self.factor(0, row, term) * self.factor(1, column, term);
            if sum.is_nan() {
                break;
            }
        }
        sum
    }

    /// Makes each zero of the result −0 if all its terms are absent, and +0 if not.
    fn mark(&mut self) {
        let [left, right] = self.marks.operands;
        // Only a line of zeros can be absent, so its first element spares most searches.
        let is_empty = |this: &Self, side, line, first: T| {
            first == T::ZERO && (0..this.terms).all(|term| this.is_absent(side, line, term))
        };
        let mut empty_columns = Vec::new();
        if right {
            let first_row = self.row(0).to_vec();
            empty_columns
                .extend((0..).zip(first_row).map(|(column, first)| is_empty(self, 1, column, first)));
        }
        for row in 0..self.lens[0] {
            let first = self.row(row)[0];
            if left && is_empty(self, 0, row, first) {
                self.row(row).fill(T::ABSENT);
            } else if right {
                for (x, &is_empty) in self.row(row).iter_mut().zip(&empty_columns) {
                    *x = if is_empty { T::ABSENT } else { *x + T::ZERO };
                }
                if left {
                    self.mark_disjoint(row);
                }
            } else {
                self.row(row).iter_mut().for_each(|x| *x = *x + T::ZERO);
            }
        }
    }

    /// Marks the elements of a row whose two lines have present elements, but never in the same term.
    fn mark_disjoint(&mut self, row: usize) {
        let is_plain_zero = |x: T| (x == T::ZERO) & !x.is_absent();
        if !self.row(row).iter().fold(false, |any, &x| any | is_plain_zero(x)) {
            return;
        }
        let own: Vec<usize> = (0..self.terms).filter(|&term| !self.is_absent(0, row, term)).collect();
        for column in 0..self.lens[1] {
            if is_plain_zero(self.row(row)[column]) && own.iter().all(|&term| self.is_absent(1, column, term))
            {
                self.row(row)[column] = T::ABSENT;
            }
        }
    }
}
