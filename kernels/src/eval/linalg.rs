//! Products, factorisations and solves on the last two axes. Their operands have passed the shape rule.
//!
//! Factorisations are computed in `f64` whatever the dtype, one matrix to a thread. Threads also share the sides of a solve.

use std::sync::atomic::{AtomicBool, Ordering};

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place,
    solve_unit_upper_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{MatMut, MatRef, Par};
use smallvec::SmallVec;
use wengert_ir::{DType, Linalg, Marks, Result, Scalar, Type, Unary};

use super::{assemble, broadcast_stride, elementwise};
use crate::array::out_of_memory;
use crate::layout::{Axis, Nest, length};
use crate::matmul::{self, Batch, Matrix, Sizes};
use crate::pool::{self, Shared};
use crate::{Array, copy};

/// The right-hand sides of one solve are shared out in bands of at least so many columns and multiply-adds.
const LEAST_BAND: usize = 32;
const BAND_WORK: usize = 1 << 18;
const MOST_BANDS: usize = 8;

fn last_two(x: &Array) -> Matrix {
    let &[.., row_stride, column_stride] = x.strides() else {
        unreachable!("the shape rule admits only matrices")
    };
    Matrix { data: x.as_ptr(), row_stride, column_stride }
}

/// The leading axes of `ty`, which has a matrix or less for each pair of matrices of `a` and `b`.
fn batch_axes<'a>(a: &'a Array, b: &'a Array, ty: &'a Type) -> impl Iterator<Item = Axis<2>> + 'a {
    let rank = a.ty().rank();
    (0..rank - 2).map(move |k| Axis {
        len: length(&ty.shape[k]),
        strides: [a, b].map(|x| broadcast_stride(x, rank, k)),
    })
}

pub(super) fn matmul(a: &Array, b: &Array, marks: Marks, ty: &Type) -> Result<Array> {
    let rank = ty.rank();
    let sizes = Sizes { m: a.len_of(rank - 2), k: a.len_of(rank - 1), n: b.len_of(rank - 1) };
    let batch: SmallVec<[Batch; 4]> = batch_axes(a, b, ty)
        .map(|Axis { len, strides: [a_stride, b_stride] }| Batch { len, a_stride, b_stride })
        .collect();
    // SAFETY: the sizes and strides are the operands' own, and every element of the fresh result is written.
    unsafe {
        let result = Array::uninit(ty)?;
        matmul::batched(ty.dtype, marks, result.data(), &batch, sizes, last_two(a), last_two(b));
        Ok(result)
    }
}

pub(super) fn apply(op: Linalg, operands: &[&Array], ty: &Type) -> Result<Array> {
    let (a, b) = (operands[0], operands[operands.len() - 1]);
    let rank = a.ty().rank();
    let (n, columns) = (a.len_of(rank - 1), b.len_of(rank - 1));
    if n == 0 || ty.count() == 0 {
        let empty_product = if op == Linalg::LnAbsDet { 0.0 } else { 1.0 };
        return assemble::filled(ty, Scalar::F64(empty_product).cast(ty.dtype));
    }
    let (a, b) = (elementwise::cast(a, DType::F64)?, elementwise::cast(b, DType::F64)?);
    let batch: Nest<2> = batch_axes(&a, &b, ty).collect();
    let result = assemble::filled(&ty.with_dtype(DType::F64), Scalar::F64(0.0))?;
    let each = result.count() / batch.count();
    let refused = AtomicBool::new(false);
    pool::split(batch.count(), (n * n).saturating_mul(n + columns) + 2048, &|items| {
        let Some(mut work) = Workspace::new(n) else { return refused.store(true, Ordering::Relaxed) };
        for item in items {
            let offsets = batch.offsets(item);
            // SAFETY: the matrices are inside their operands, and no other task has this part of the result.
            let (a, b, out) = unsafe {
                let matrix = |x: &Array, offset, columns| {
                    let Matrix { data, row_stride, column_stride } = last_two(x);
                    MatRef::from_raw_parts(
                        data.cast::<f64>().offset(offset),
                        n,
                        columns,
                        row_stride,
                        column_stride,
                    )
                };
                let out = std::slice::from_raw_parts_mut(result.data().cast::<f64>().add(item * each), each);
                (matrix(&a, offsets[0], n), matrix(&b, offsets[1], columns), out)
            };
            if work.run(op, a, b, out).is_none() {
                out.fill(f64::NAN);
            }
        }
    });
    if refused.into_inner() { Err(out_of_memory(ty)) } else { elementwise::cast(&result, ty.dtype) }
}

/// What one thread needs for matrices of order `n`.
struct Workspace {
    n: usize,
    /// A matrix by columns, which is factorised in place.
    factors: Vec<f64>,
    rows: Vec<usize>,
    columns: Vec<usize>,
    stack: MemBuffer,
}

impl Workspace {
    fn new(n: usize) -> Option<Self> {
        let mut factors = Vec::new();
        factors.try_reserve_exact(n * n).ok()?;
        let lu = lu_in_place_scratch::<usize, f64>(n, n, Par::Seq, Default::default());
        let stack =
            MemBuffer::try_new(lu.or(cholesky_in_place_scratch::<f64>(n, Par::Seq, Default::default())));
        Some(Self { n, factors, rows: vec![0; n], columns: vec![0; n], stack: stack.ok()? })
    }

    /// Writes the row-major result over zeros, or gives `None` if it is all NaN.
    fn run(&mut self, op: Linalg, a: MatRef<'_, f64>, b: MatRef<'_, f64>, out: &mut [f64]) -> Option<()> {
        let n = self.n;
        if !matches!(op, Linalg::SolveTriangular { .. }) {
            self.load(a);
        }
        match op {
            Linalg::Cholesky => {
                let matrix = MatMut::from_column_major_slice_mut(&mut self.factors, n, n);
                let stack = MemStack::new(&mut self.stack);
                cholesky_in_place(matrix, Default::default(), Par::Seq, stack, Default::default()).ok()?;
                self.diagonal().all(|pivot| pivot > 0.0).then_some(())?;
                (0..n).for_each(|i| (0..=i).for_each(|j| out[i * n + j] = self.factors[j * n + i]));
            }
            Linalg::Solve => {
                self.factorise();
                copy_rows(out, b, |i| self.rows[i]);
                substitute(self.matrix(), true, true, out)?;
                substitute(self.matrix(), false, false, out)?;
            }
            Linalg::SolveTriangular { lower, unit_diagonal } => {
                copy_rows(out, b, |i| i);
                substitute(a, lower, unit_diagonal, out)?;
            }
            Linalg::Det => out[0] = self.determinant()?.value(),
            Linalg::SignDet => out[0] = scalar(Unary::Sign, self.determinant()?.fraction),
            Linalg::LnAbsDet => out[0] = self.determinant()?.ln_abs(),
            Linalg::Cofactor => self.cofactors(out)?,
        }
        Some(())
    }

    fn load(&mut self, a: MatRef<'_, f64>) {
        let n = self.n;
        let [rows, columns] =
            [[n as isize, a.col_stride()], [1, a.row_stride()]].map(|strides| Axis { len: n, strides });
        self.factors.clear();
        // SAFETY: the room for a matrix was reserved, and all of it is written.
        unsafe {
            copy::plane(size_of::<f64>(), self.factors.as_mut_ptr().cast(), a.as_ptr().cast(), rows, columns);
            self.factors.set_len(n * n);
        }
    }

    fn matrix(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.factors, self.n, self.n)
    }

    fn diagonal(&self) -> impl Iterator<Item = f64> {
        self.factors.iter().copied().step_by(self.n + 1)
    }

    /// LU with row pivoting. Gives the sign of the permutation.
    fn factorise(&mut self) -> f64 {
        let matrix = MatMut::from_column_major_slice_mut(&mut self.factors, self.n, self.n);
        let stack = MemStack::new(&mut self.stack);
        let (info, _) =
            lu_in_place(matrix, &mut self.rows, &mut self.columns, Par::Seq, stack, Default::default());
        if info.transposition_count % 2 == 0 { 1.0 } else { -1.0 }
    }

    fn determinant(&mut self) -> Option<Product> {
        self.factors.iter().all(|x| !x.is_nan()).then_some(())?;
        let sign = Product::of(self.factorise());
        // What follows a zero pivot is not defined.
        Some(if self.diagonal().any(|pivot| pivot == 0.0) {
            Product::of(0.0)
        } else {
            self.diagonal().fold(sign, Product::times)
        })
    }

    /// LU with complete pivoting, which leaves any zero pivot for last. Gives the determinant without
    /// the last pivot, which is 0 if the rank falls short by two or more.
    fn factorise_completely(&mut self) -> Product {
        let (n, a) = (self.n, &mut self.factors);
        (0..n).for_each(|k| (self.rows[k], self.columns[k]) = (k, k));
        let mut minor = Product::of(1.0);
        for k in 0..n - 1 {
            let (mut pivot, mut row, mut column) = (0.0_f64, k, k);
            for j in k..n {
                for (i, &x) in a[j * n..][..n].iter().enumerate().skip(k) {
                    if x.abs() > pivot.abs() {
                        (pivot, row, column) = (x, i, j);
                    }
                }
            }
            minor = minor.times(if (row == k) == (column == k) { pivot } else { -pivot });
            if pivot == 0.0 {
                break;
            }
            self.rows.swap(k, row);
            self.columns.swap(k, column);
            (0..n).for_each(|j| a.swap(j * n + k, j * n + row));
            (0..n).for_each(|i| a.swap(k * n + i, column * n + i));
            let (done, rest) = a.split_at_mut((k + 1) * n);
            let multipliers = &mut done[k * n + k + 1..];
            multipliers.iter_mut().for_each(|x| *x /= pivot);
            for column in rest.chunks_exact_mut(n) {
                let top = column[k];
                column[k + 1..]
                    .iter_mut()
                    .zip(&*multipliers)
                    .for_each(|(x, multiplier)| *x -= multiplier * top);
            }
        }
        minor
    }

    /// The adjugate of `U = [V u; 0 d]` is `det V · [V u; 0 1]⁻¹ · diag(d, …, d, 1)`, which never divides by `d`.
    fn cofactors(&mut self, out: &mut [f64]) -> Option<()> {
        let n = self.n;
        (n == 1 || self.factors.iter().all(|x| !x.is_nan())).then_some(())?;
        let minor = self.factorise_completely();
        if minor.fraction == 0.0 {
            return Some(());
        }
        (0..n).for_each(|i| out[i * n + self.rows[i]] = 1.0);
        substitute(self.matrix(), true, true, out)?;
        let last_pivot = std::mem::replace(&mut self.factors[n * n - 1], 1.0);
        out[..n * (n - 1)].iter_mut().for_each(|x| *x *= last_pivot);
        substitute(self.matrix(), false, false, out)?;
        self.factors.copy_from_slice(out);
        for (adjugate_row, &column) in self.factors.chunks_exact(n).zip(&self.columns) {
            adjugate_row.iter().enumerate().for_each(|(i, &x)| out[i * n + column] = minor.times(x).value());
        }
        Some(())
    }
}

/// Solves with one triangle of a matrix, in place, unless it has a zero on its diagonal.
fn substitute(triangle: MatRef<'_, f64>, lower: bool, unit_diagonal: bool, sides: &mut [f64]) -> Option<()> {
    let n = triangle.nrows();
    (unit_diagonal || (0..n).all(|k| triangle[(k, k)] != 0.0)).then_some(())?;
    let (columns, sides) = (sides.len() / n, Shared::new(sides.as_mut_ptr()));
    let width = columns.div_ceil(MOST_BANDS).max(LEAST_BAND.max(BAND_WORK / (n * n))).next_multiple_of(16);
    pool::run(columns.div_ceil(width), &|band| {
        let first = band * width;
        // SAFETY: the band is inside the sides, and no other task has it.
        let band = unsafe {
            MatMut::from_raw_parts_mut(
                sides.offset(first as isize),
                n,
                width.min(columns - first),
                columns as isize,
                1,
            )
        };
        match (lower, unit_diagonal) {
            (true, true) => solve_unit_lower_triangular_in_place(triangle, band, Par::Seq),
            (true, false) => solve_lower_triangular_in_place(triangle, band, Par::Seq),
            (false, true) => solve_unit_upper_triangular_in_place(triangle, band, Par::Seq),
            (false, false) => solve_upper_triangular_in_place(triangle, band, Par::Seq),
        }
    });
    Some(())
}

fn copy_rows(out: &mut [f64], from: MatRef<'_, f64>, source_of: impl Fn(usize) -> usize) {
    for (i, row) in out.chunks_exact_mut(from.ncols()).enumerate() {
        row.iter_mut().enumerate().for_each(|(j, x)| *x = from[(source_of(i), j)]);
    }
}

fn scalar(op: Unary, x: f64) -> f64 {
    super::loops::of_scalar(op, x)
}

/// `fraction · SCALE^power`: a product that cannot overflow or underflow on the way.
#[derive(Clone, Copy)]
struct Product {
    fraction: f64,
    power: i32,
}

impl Product {
    /// 2⁵⁰⁰. The product of two fractions within this factor of 1 is a normal number.
    const SCALE: f64 = f64::from_bits((1023 + 500) << 52);

    fn of(value: f64) -> Self {
        let mut product = Self { fraction: value, power: 0 };
        while product.fraction.is_finite() && product.fraction.abs() > Self::SCALE {
            product = Self { fraction: product.fraction / Self::SCALE, power: product.power + 1 };
        }
        while product.fraction != 0.0 && product.fraction.abs() < 1.0 / Self::SCALE {
            product = Self { fraction: product.fraction * Self::SCALE, power: product.power - 1 };
        }
        product
    }

    fn times(self, factor: f64) -> Self {
        let factor = Self::of(factor);
        let product = Self::of(self.fraction * factor.fraction);
        Self { power: self.power + factor.power + product.power, ..product }
    }

    fn value(self) -> f64 {
        let scale = if self.power < 0 { 1.0 / Self::SCALE } else { Self::SCALE };
        (0..self.power.abs().min(4)).fold(self.fraction, |value, _| value * scale)
    }

    fn ln_abs(self) -> f64 {
        match self.value().abs() {
            value if value.is_normal() => scalar(Unary::Ln, value),
            _ => {
                scalar(Unary::Ln, self.fraction.abs())
                    + f64::from(self.power) * scalar(Unary::Ln, Self::SCALE)
            }
        }
    }
}
