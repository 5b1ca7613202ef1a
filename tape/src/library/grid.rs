//! Matrices that a decomposition describes entry by entry, so that one formula serves both its forms.
//!
//! ```text
//! a.map(|i, j| i.is_after(k).then(|| a.at(i, j) - a.at(k, j), || a.at(i, j)))
//! ```
//!
//! Unrolled, `i`, `j` and `k` are numbers: the closure runs for each entry, and the test picks a side at once. Looped,
//! it runs once: `i` and `j` stand for all rows and columns, `a.at(k, j)` is a row, and the test is a mask.

use wengert_ir::{self as ir, Binary, Op, Reduction, Result, Shape};

use super::Form;
use crate::dispatch::{composed, primitive};
use crate::ops::create::{iota, size};
use crate::ops::elementwise::binary;
use crate::ops::reduce::reduce_keeping;
use crate::ops::shape::{broadcast, narrow};
use crate::{Tensor, concat, keep};

/// The number of a row or a column.
#[derive(Clone)]
pub enum At {
    /// A number.
    Known(usize),
    /// The counter of a loop.
    Step(Tensor),
    /// One for each item, `[…, 1, 1]`, of which none is less than the number.
    Chosen(Tensor, usize),
    /// Every row, `[rows, 1]`.
    Rows(Tensor),
    /// Every column, `[columns]`.
    Columns(Tensor),
}

/// A comparison of rows or columns.
pub enum Test {
    /// Of numbers.
    Known(bool),
    /// Of tensors.
    Mask(Tensor),
}

impl Test {
    /// The side that it picks.
    pub fn then(self, yes: impl FnOnce() -> Tensor, no: impl FnOnce() -> Tensor) -> Tensor {
        match self {
            Self::Known(true) => yes(),
            Self::Known(false) => no(),
            Self::Mask(mask) => mask.select(yes(), no()),
        }
    }
}

impl At {
    /// It as a tensor, with the dtype of `other` if it is only a number.
    pub fn beside(&self, other: &Self) -> Tensor {
        match (self, other) {
            (&Self::Known(number), Self::Known(_)) => size(&number.into(), ir::DType::I64),
            (&Self::Known(number), other) => other.beside(self).literal(number as f64),
            (Self::Step(at) | Self::Chosen(at, _) | Self::Rows(at) | Self::Columns(at), _) => at.clone(),
        }
    }

    /// Whether it is `other`.
    pub fn is(&self, other: &Self) -> Test {
        match (self, other) {
            (Self::Known(own), Self::Known(other)) => Test::Known(own == other),
            (Self::Known(own), Self::Chosen(_, least)) if own < least => Test::Known(false),
            _ => Test::Mask(binary(Binary::Eq, self.beside(other), other.beside(self))),
        }
    }

    /// Whether it is greater than `other`.
    pub fn is_after(&self, other: &Self) -> Test {
        match (self, other) {
            (Self::Known(own), Self::Known(other)) => Test::Known(own > other),
            _ => Test::Mask(binary(Binary::Gt, self.beside(other), other.beside(self))),
        }
    }
}

/// A batch of matrices. What is read from it has the shape `[…, 1, 1]` in the place of each entry.
#[derive(Clone)]
pub enum Grid {
    /// Unrolled, row by row.
    Entries(Vec<Vec<Tensor>>),
    /// Looped.
    Whole(Tensor),
}

/// The axis of the rows of `x`. The next is that of the columns.
fn row_axis(x: &Tensor) -> usize {
    x.rank().map_or(0, |rank| rank - 2)
}

fn length(x: &Tensor, axis: isize) -> usize {
    x.dim(axis).get().unwrap_or_default()
}

impl Form {
    /// The matrices of `x`.
    pub fn matrix(self, x: &Tensor) -> Grid {
        let Grid::Entries(rows) = self.sides(x) else { return Grid::Whole(x.clone()) };
        let entry = |row: &Tensor, j: usize| narrow(row.clone(), row_axis(x) + 1, j.into(), 1.into());
        Grid::Entries(
            rows.iter().map(|row| (0..length(x, -1)).map(|j| entry(&row[0], j)).collect()).collect(),
        )
    }

    /// A matrix whose columns are all treated alike, and may be many. Unrolled, each row is one entry.
    pub fn sides(self, x: &Tensor) -> Grid {
        let row = |i: usize| vec![narrow(x.clone(), row_axis(x), i.into(), 1.into())];
        match self {
            Self::Unrolled => Grid::Entries((0..length(x, -2)).map(row).collect()),
            Self::Looped(_) => Grid::Whole(x.clone()),
        }
    }

    /// Applies `step` for each `k` below `steps`, downwards if `reverse`.
    pub fn repeat<const N: usize>(
        self,
        (steps, reverse): (usize, bool),
        state: [Grid; N],
        step: impl Fn(&At, [Grid; N]) -> [Grid; N],
    ) -> [Grid; N] {
        let Self::Looped(scan) = self else {
            return (0..steps)
                .fold(state, |state, k| step(&At::Known(if reverse { steps - 1 - k } else { k }), state));
        };
        let grids = |carries: &[Tensor]| std::array::from_fn(|k| Grid::Whole(carries[k].clone()));
        let tensors = |state: [Grid; N]| state.iter().map(Grid::tensor).collect();
        let counters = vec![iota(ir::DType::I64, steps.into())];
        let next = |carries: &[Tensor], k: &[Tensor]| {
            (tensors(step(&At::Step(k[0].clone()), grids(carries))), Vec::new())
        };
        grids(&scan(tensors(state), counters, reverse, &next).0)
    }
}

impl Grid {
    /// The number of its rows.
    pub fn rows(&self) -> usize {
        match self {
            Self::Entries(rows) => rows.len(),
            Self::Whole(x) => length(x, -2),
        }
    }

    /// The entry in row `i` and column `j`.
    pub fn at(&self, i: &At, j: &At) -> Tensor {
        match (self, i, j) {
            (Self::Entries(rows), &At::Known(i), &At::Known(j)) => rows[i][j].clone(),
            (Self::Entries(rows), &At::Chosen(_, least), &At::Known(j)) => {
                let later = (least + 1..rows.len()).map(|row| (At::Known(row), &rows[row][j]));
                later.fold(rows[least][j].clone(), |found, (row, x)| row.is(i).then(|| x.clone(), || found))
            }
            (Self::Entries(_), ..) => unreachable!("an unrolled step has numbers for its rows and columns"),
            (Self::Whole(x), At::Columns(_), _) => picked(x.clone(), row_axis(x) + 1, j).t(),
            (Self::Whole(x), ..) => picked(picked(x.clone(), row_axis(x) + 1, j), row_axis(x), i),
        }
    }

    /// The matrix of the same shape whose entries are `entry(i, j)`.
    pub fn map(&self, entry: impl Fn(&At, &At) -> Tensor) -> Self {
        match self {
            Self::Entries(rows) => {
                let row =
                    |i: usize| (0..rows[i].len()).map(|j| entry(&At::Known(i), &At::Known(j))).collect();
                Self::Entries((0..rows.len()).map(row).collect())
            }
            Self::Whole(x) => Self::Whole(composed(|| {
                let [rows, columns] = [-2, -1].map(|axis| iota(ir::DType::I64, x.dim(axis)));
                let entries = entry(&At::Rows(rows.expand_dims(-1)), &At::Columns(columns));
                let shape = ir::shape::broadcast(&x.ty()?.shape, &entries.ty()?.shape).unwrap_or_default();
                Ok(broadcast(entries, shape))
            })),
        }
    }

    /// Its entries as one tensor.
    pub fn tensor(&self) -> Tensor {
        match self {
            Self::Entries(rows) => joined(&rows.iter().map(|row| joined(row, -1)).collect::<Vec<_>>(), -2),
            Self::Whole(x) => x.clone(),
        }
    }

    /// The first row, from `k` on, that has the greatest magnitude in column `k`.
    pub fn pivot_row(&self, k: &At) -> At {
        match (self, k) {
            (Self::Entries(rows), &At::Known(k)) if k + 1 == rows.len() => At::Known(k),
            (Self::Entries(rows), &At::Known(k)) => {
                // The row's number is kept as a float, so that it takes the lanes that the entries take.
                let (mut best, mut greatest) =
                    (rows[k][k].real().literal(k as f64), size_of_pivot(&rows[k][k]));
                for (i, row) in rows.iter().enumerate().skip(k + 1) {
                    let size = size_of_pivot(&row[k]);
                    let is_greater = size.greater(&greatest);
                    (best, greatest) = (is_greater.select(i as f64, best), is_greater.select(size, greatest));
                }
                At::Chosen(best, k)
            }
            _ => {
                let rows = At::Rows(iota(ir::DType::I64, self.rows().into()).expand_dims(-1));
                let magnitudes = size_of_pivot(&self.at(&rows, k));
                let candidates = k.is_after(&rows).then(|| magnitudes.literal(-1.0), || magnitudes.clone());
                At::Chosen(candidates.argmax_over(keep(-2)), 0)
            }
        }
    }

    /// It with row `k` and `other`, which is not above it, exchanged.
    pub fn exchanged(&self, k: &At, other: &At) -> Self {
        self.map(|i, j| {
            i.is(k).then(|| self.at(other, j), || i.is(other).then(|| self.at(k, j), || self.at(i, j)))
        })
    }

    /// Combines `term` of each entry of the diagonal. A product leaves the range of a float only if its result does.
    pub fn fold_diagonal(&self, kind: Reduction, term: impl Fn(Tensor) -> Tensor) -> Tensor {
        match self {
            Self::Entries(rows) => {
                let terms: Vec<Tensor> =
                    rows.iter().enumerate().map(|(k, row)| term(row[k].clone())).collect();
                match kind {
                    Reduction::Prod => product_in_range(terms),
                    _ => terms
                        .into_iter()
                        .reduce(|a, b| binary(kind.combiner(), a, b))
                        .expect("there is a row"),
                }
            }
            Self::Whole(x) => {
                let terms = term(x.diagonal(0, [-2, -1]).expand_dims(-2));
                reduce_keeping(kind, terms, [row_axis(x) + 1].into_iter().collect())
            }
        }
    }
}

/// What pivots are compared by: the magnitude, or the greater of those of the parts, as in the kernels.
pub fn size_of_pivot(x: &Tensor) -> Tensor {
    if x.is_complex() { x.real().abs().maximum(x.imag().abs()) } else { x.abs() }
}

/// The part of `x` that `at` stands for on `axis`.
fn picked(x: Tensor, axis: usize, at: &At) -> Tensor {
    match at {
        &At::Known(number) => narrow(x, axis, number.into(), 1.into()),
        At::Step(counter) => primitive(Op::DynamicSlice { axis, len: 1.into() }, [x, counter.clone()]),
        At::Chosen(numbers, _) => primitive(Op::Gather { axis }, [x, numbers.clone()]),
        At::Rows(_) | At::Columns(_) => x,
    }
}

/// `parts` end to end, once they have been broadcast to one shape.
fn joined(parts: &[Tensor], axis: isize) -> Tensor {
    composed(|| {
        let mut shape = Shape::from_iter([1.into(), 1.into()]);
        for part in parts {
            shape = ir::shape::broadcast(&shape, &part.ty()?.shape).unwrap_or_default();
        }
        Result::Ok(concat(parts.iter().map(|part| broadcast(part.clone(), shape.clone())), axis))
    })
}

/// Multiplies the greatest factor by the least, again and again.
fn product_in_range(mut factors: Vec<Tensor>) -> Tensor {
    let order = |greater: &mut Tensor, lesser: &mut Tensor| {
        let is_wrong = size_of_pivot(lesser).greater(size_of_pivot(greater));
        (*greater, *lesser) = (is_wrong.select(&*lesser, &*greater), is_wrong.select(&*greater, &*lesser));
    };
    while let [greatest, between @ .., least] = &mut factors[..] {
        if !between.is_empty() {
            order(greatest, least);
        }
        for other in between {
            order(greatest, other);
            order(other, least);
        }
        *greatest = &*greatest * &*least;
        factors.pop();
    }
    factors.pop().expect("there is a factor")
}
