//! Products, factorisations and solves on the last two axes. Their operands have passed the shape rule.
//!
//! Factorisations are computed in `f64` whatever the dtype, one matrix to a thread. Threads also share the sides of a solve.

mod cofactors;
mod lu;

use std::sync::atomic::{AtomicBool, Ordering};

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::lu::partial_pivoting::factor::lu_in_place_scratch;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place,
    solve_unit_upper_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{MatMut, MatRef, Par};
use smallvec::SmallVec;
use wengert_ir::{DType, Linalg, Marks, Result, Scalar, Type, Unary};
use wengert_runtime::layout::{Axis, Nest, length};
use wengert_runtime::out_of_memory;
use wengert_runtime::pool::{self, Shared};
use wengert_runtime::{Array, copy};

use super::loops::of_scalar;
use super::{assemble, broadcast_stride, elementwise};
use crate::matmul::{self, Batch, Matrix, Sizes};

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
        let Some(mut work) = Workspace::new(n, op) else { return refused.store(true, Ordering::Relaxed) };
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
    /// The powers of two that the rows, and then the columns, were divided by. It is empty if they were not.
    balance: Vec<i64>,
    /// A matrix by rows, for the ops that need a second one.
    spare: Vec<f64>,
    stack: MemBuffer,
}

impl Workspace {
    fn new(n: usize, op: Linalg) -> Option<Self> {
        let (mut factors, mut spare) = (Vec::new(), Vec::new());
        factors.try_reserve_exact(n * n).ok()?;
        if matches!(op, Linalg::Cofactor | Linalg::CofactorSlope) {
            spare.try_reserve_exact(n * n).ok()?;
            spare.resize(n * n, 0.0);
        }
        let lu = lu_in_place_scratch::<usize, f64>(n, n, Par::Seq, Default::default());
        let stack =
            MemBuffer::try_new(lu.or(cholesky_in_place_scratch::<f64>(n, Par::Seq, Default::default())));
        Some(Self {
            n,
            factors,
            rows: vec![0; n],
            columns: vec![0; n],
            balance: Vec::new(),
            spare,
            stack: stack.ok()?,
        })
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
            Linalg::Solve => self.solve(a, b, out)?,
            Linalg::SolveTriangular { lower, unit_diagonal } => {
                copy_rows(out, b, |i| i);
                substitute(a, lower, unit_diagonal, out)?;
            }
            Linalg::Det => out[0] = self.determinant(a)?.value(),
            Linalg::SignDet => out[0] = of_scalar(Unary::Sign, self.determinant(a)?.fraction),
            Linalg::LnAbsDet => out[0] = self.determinant(a)?.ln_abs(),
            Linalg::Cofactor => self.cofactors(out)?,
            Linalg::CofactorSlope => self.cofactor_slope(b, out)?,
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
            copy::plane(DType::F64, self.factors.as_mut_ptr().cast(), a.as_ptr().cast(), rows, columns);
            self.factors.set_len(n * n);
        }
    }

    fn matrix(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.factors, self.n, self.n)
    }

    fn diagonal(&self) -> impl Iterator<Item = f64> {
        self.factors.iter().copied().step_by(self.n + 1)
    }

    /// Whether `factors` holds no NaN.
    fn is_defined(&self) -> bool {
        self.factors.iter().all(|x| !x.is_nan())
    }
}

/// Solves with one triangle of a matrix, in place, unless it has a zero on its diagonal.
fn substitute(triangle: MatRef<'_, f64>, lower: bool, unit_diagonal: bool, sides: &mut [f64]) -> Option<()> {
    let n = triangle.nrows();
    (unit_diagonal || (0..n).all(|k| triangle[(k, k)] != 0.0)).then_some(())?;
    // faer multiplies by reciprocals, which the least and the greatest numbers lack.
    if !unit_diagonal && (0..n).any(|k| !triangle[(k, k)].recip().is_normal()) {
        substitute_by_dividing(triangle, lower, sides);
        return Some(());
    }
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

fn substitute_by_dividing(triangle: MatRef<'_, f64>, lower: bool, sides: &mut [f64]) {
    let n = triangle.nrows();
    let columns = sides.len() / n;
    for step in 0..n {
        let (i, known) = if lower { (step, 0..step) } else { (n - 1 - step, n - step..n) };
        for j in 0..columns {
            let rest = known
                .clone()
                .fold(sides[i * columns + j], |x, k| x - triangle[(i, k)] * sides[k * columns + j]);
            sides[i * columns + j] = rest / triangle[(i, i)];
        }
    }
}

fn copy_rows(out: &mut [f64], from: MatRef<'_, f64>, source_of: impl Fn(usize) -> usize) {
    for (i, row) in out.chunks_exact_mut(from.ncols()).enumerate() {
        row.iter_mut().enumerate().for_each(|(j, x)| *x = from[(source_of(i), j)]);
    }
}
