//! Turns a plain product of [marked](Marks) operands into the product of their present elements.
//!
//! An absent element is a zero, so the plain product is already right unless one meets an infinity or a NaN.
//! Such a factor spoils a whole column or row of the result. So one row or column tells whether there is work.

use std::ops::{Add, Mul};

use wengert_ir::{DType, Marks};

use super::{Matrix, Sizes};

trait Float: Copy + Add<Output = Self> + Mul<Output = Self> + PartialEq + Into<f64> {
    const DTYPE: DType;
    const ZERO: Self;
    const ABSENT: Self;

    fn is_absent(self) -> bool {
        self.into().to_bits() == (-0.0_f64).to_bits()
    }
}

impl Float for f32 {
    const DTYPE: DType = DType::F32;
    const ZERO: Self = 0.0;
    const ABSENT: Self = -0.0;
}

impl Float for f64 {
    const DTYPE: DType = DType::F64;
    const ZERO: Self = 0.0;
    const ABSENT: Self = -0.0;
}

/// # Safety
/// `out` holds the plain product of `a` and `b`, in rows that are `pitch` elements apart, and is apart from them.
#[inline]
pub(super) unsafe fn amend(
    dtype: DType,
    marks: Marks,
    out: *mut u8,
    pitch: usize,
    sizes: Sizes,
    [a, b]: [Matrix; 2],
) {
    if marks == Marks::default() || sizes.m * sizes.n == 0 {
        return;
    }
    let (lines, lens, terms) = ([a, b.transposed()], [sizes.m, sizes.n], sizes.k);
    match dtype {
        DType::F32 => Product::<f32> { marks, out: out.cast(), pitch, lines, lens, terms }.amend(),
        DType::F64 => Product::<f64> { marks, out: out.cast(), pitch, lines, lens, terms }.amend(),
        DType::I32 | DType::I64 | DType::Bool => unreachable!("only floats are marked"),
        DType::C64 | DType::C128 | DType::F16 | DType::BF16 | DType::U8 => {
            unreachable!("{dtype} is narrowed first")
        }
    }
}

/// Only [`amend`] makes one, from memory that its caller vouches for.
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

impl<T: Float> Product<T> {
    fn factor(&self, side: usize, line: usize, term: usize) -> T {
        assert!(line < self.lens[side] && term < self.terms);
        let Matrix { data, row_stride, column_stride } = self.lines[side];
        // SAFETY: the position is inside the operand.
        unsafe { data.cast::<T>().offset(line as isize * row_stride + term as isize * column_stride).read() }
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
    fn amend(mut self) {
        let is_finite = |x: &T| (*x).into().is_finite();
        let [left, right] = self.marks.operands;
        let spoils_columns = left && !self.row(0).iter().fold(true, |all, x| all & is_finite(x));
        if spoils_columns || right && !(0..self.lens[0]).all(|row| is_finite(&self.row(row)[0])) {
            self.multiply_live_terms();
            self.sum_nans_again();
        }
        if self.marks.result {
            self.mark();
        }
    }

    /// Multiplies again without the terms that are absent from every element, such as a row of data that is
    /// masked out. That keeps the commonest case at the speed of a product.
    #[cold]
    fn multiply_live_terms(&mut self) {
        let is_dead = |side: usize, term| (0..self.lens[side]).all(|line| self.is_absent(side, line, term));
        let live: Vec<usize> =
            (0..self.terms).filter(|&term| !is_dead(0, term) && !is_dead(1, term)).collect();
        if live.len() == self.terms {
            return;
        }
        let packed = [0, 1].map(|side| -> Vec<T> {
            let positions = (0..self.lens[side]).flat_map(|line| live.iter().map(move |&term| (line, term)));
            positions.map(|(line, term)| self.factor(side, line, term)).collect()
        });
        let [a, b] = packed.each_ref().map(|lines| Matrix {
            data: lines.as_ptr().cast(),
            row_stride: live.len() as isize,
            column_stride: 1,
        });
        let sizes = Sizes { m: self.lens[0], k: live.len(), n: self.lens[1] };
        // SAFETY: the packed operands have these sizes, and the result has as many rows and columns.
        unsafe { super::product(T::DTYPE, self.out.cast(), self.pitch, sizes, a, b.transposed()) };
    }

    #[cold]
    fn sum_nans_again(&mut self) {
        for row in 0..self.lens[0] {
            for column in 0..self.lens[1] {
                if self.row(row)[column].into().is_nan() {
                    self.row(row)[column] = self.sum_of_present_terms(row, column);
                }
            }
        }
    }

    fn sum_of_present_terms(&self, row: usize, column: usize) -> T {
        let mut sum = T::ZERO;
        for term in self.present_terms(row, column) {
            sum = sum + self.factor(0, row, term) * self.factor(1, column, term);
            if sum.into().is_nan() {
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
