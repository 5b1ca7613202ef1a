//! Factorisations and solves as loops of simpler ops.

use wengert_ir::{Linalg, Op, Result, Type};
use wengert_tape::seam::{self, apply};
use wengert_tape::{DType, Tensor, arange, concat, eye, keep, tensor};

use super::products::product;
use crate::for_loop;

pub(super) fn expansion(op: Linalg, x: &[Tensor], result: &Type) -> Result<Tensor> {
    if x.iter().any(|x| x.count() == 0) {
        return Ok(seam::filled(result, f64::from(matches!(op, Linalg::Det | Linalg::SignDet))));
    }
    let wide = |x: &Tensor| if result.dtype.is_float() { x.cast(DType::F64) } else { x.clone() };
    let last = &x[x.len() - 1];
    let value = match op {
        Linalg::Solve | Linalg::SolveTriangular { .. } => {
            let (a, b) = (wide(&x[0]), wide(last).broadcast_to(&result.shape[..]));
            let matrices = Matrices::like(&a);
            match op {
                Linalg::SolveTriangular { lower, unit_diagonal } => {
                    matrices.substitute(&a, &b, lower, unit_diagonal)
                }
                _ => {
                    let (upper, b, _) = matrices.eliminate(&a, &b)?;
                    matrices.substitute(&upper, &b, false, false)
                }
            }
        }
        Linalg::CofactorSlope => seam::slope_by_rows(&wide(&x[0]), &wide(last), |a| {
            Matrices::like(&a).unary(Linalg::Cofactor, &a).unwrap_or_else(seam::failed)
        }),
        _ => Matrices::like(last).unary(op, &wide(last))?,
    };
    Ok(value.cast(seam::from_ir(result.dtype)))
}

/// A gather with no check of its indices.
fn gather(x: &Tensor, indices: &Tensor, axis: usize) -> Tensor {
    apply(Op::Gather { axis }, [x.clone(), indices.clone()])
}

fn row(x: &Tensor, k: &Tensor) -> Tensor {
    x.dynamic_slice(k, 1, -2)
}

fn column(x: &Tensor, k: &Tensor) -> Tensor {
    x.dynamic_slice(k, 1, -1)
}

/// Batches of square matrices of one order. Each step of a loop rewrites a whole matrix, under a mask.
struct Matrices {
    n: usize,
    /// The numbers of the rows, down a column.
    rows: Tensor,
    columns: Tensor,
}

impl Matrices {
    fn like(a: &Tensor) -> Self {
        let columns = arange(a.dim(-1), DType::I64);
        Self { n: a.dim(-1).get().unwrap_or_default(), rows: columns.expand_dims(-1), columns }
    }

    /// The diagonals, as rows.
    fn diagonal(&self, a: &Tensor) -> Tensor {
        a.diagonal(0, [-2, -1]).expand_dims(-2)
    }

    fn unary(&self, op: Linalg, a: &Tensor) -> Result<Tensor> {
        let sides = if op == Linalg::Cofactor { self.n } else { 0 };
        if op == Linalg::Cholesky {
            return Ok(self.cholesky(a));
        }
        let identity =
            eye(self.n, DType::F64).slice((.., ..sides)).broadcast_to(batch_with(a, [self.n, sides])?);
        let (upper, steps, sign) = self.eliminate(a, &identity)?;
        let (pivots, scalar_sign) = (self.diagonal(&upper), sign.squeeze([-2, -1]));
        Ok(match op {
            Linalg::Det => pivots.prod_over([-2, -1]) * scalar_sign,
            Linalg::SignDet => pivots.sign().prod_over([-2, -1]) * scalar_sign,
            Linalg::LnAbsDet => pivots.abs().ln().sum_over([-2, -1]),
            _ => (product(&self.adjugate(&upper, &sign), &steps)).swap_axes(-2, -1),
        })
    }

    fn cholesky(&self, a: &Tensor) -> Tensor {
        let factor = for_loop(self.n, a, |k, a| {
            let lower = column(a, k) / row(&column(a, k), k).sqrt();
            let rest = self.columns.greater(k).select(a - &lower * lower.swap_axes(-2, -1), a);
            self.columns.equal(k).select(lower, rest)
        });
        self.diagonal(&factor).greater(0.0).all_over(keep(-1)).select(factor.tril(0), f64::NAN)
    }

    /// Gaussian elimination with row pivoting. Gives a matrix whose upper triangle is what `a` becomes, what
    /// `b` becomes, and the sign of the exchanges.
    fn eliminate(&self, a: &Tensor, b: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
        let (rows, axis) = (&self.rows, a.rank()? - 2);
        let both = concat([&a.broadcast_to(batch_with(b, [self.n, self.n])?), b], -1);
        let sign = tensor(1.0).broadcast_to(batch_with(b, [1, 1])?);
        let (both, sign) = for_loop(self.n, (&both, &sign), |k, (m, sign): &(Tensor, Tensor)| {
            let best = rows.less(k).select(-1.0, column(m, k).abs()).argmax_over(keep(-2));
            let top = gather(m, &best, axis);
            let m = rows.equal(k).select(&top, rows.equal(&best).select(row(m, k), m));
            let (entries, pivot) = (column(&m, k), column(&top, k));
            // The quotient is taken on the side where it does not underflow, or is exactly 1.
            let factors = &entries / &pivot;
            let is_turned =
                (factors.abs().less(f64::MIN_POSITIVE) & entries.not_equal(0.0)) | top.equal(&pivot);
            let taken = is_turned.select(entries * (&top / &pivot), factors * top);
            (
                rows.greater(k).select(&m - pivot.equal(0.0).select(0.0, taken), &m),
                best.equal(k).select(sign, -sign),
            )
        });
        Ok((both.dynamic_slice(0, self.n, -1), both.dynamic_slice(self.n as i64, b.dim(-1), -1), sign))
    }

    fn substitute(&self, a: &Tensor, b: &Tensor, lower: bool, unit_diagonal: bool) -> Tensor {
        let x = for_loop(self.n, b, |step, b| {
            let k = &if lower { step.clone() } else { -step + (self.n as i64 - 1) };
            let known = if unit_diagonal { row(b, k) } else { row(b, k) / row(&column(a, k), k) };
            let is_open = if lower { self.rows.greater(k) } else { self.rows.less(k) };
            self.rows.equal(k).select(&known, is_open.select(b - column(a, k) * &known, b))
        });
        if unit_diagonal { x } else { self.diagonal(a).equal(0.0).any_over(keep(-1)).select(f64::NAN, x) }
    }

    /// The adjugate of an upper triangle, times `scale`. It grows by a row and a column at a time, and never
    /// divides, so a singular matrix is no special case.
    fn adjugate(&self, upper: &Tensor, scale: &Tensor) -> Tensor {
        let grow = |k: &Tensor, (adjugate, det): &(Tensor, Tensor)| {
            let pivot = row(&column(upper, k), k);
            let edge = self.rows.equal(k).select(det, -product(adjugate, &column(upper, k)));
            (self.columns.equal(k).select(edge, adjugate * &pivot), det * pivot)
        };
        for_loop(self.n, (&upper.zeros_like(), scale), grow).0
    }
}

/// The shape of `x`, with other lengths on its last two axes.
fn batch_with(x: &Tensor, last: [usize; 2]) -> Result<Vec<usize>> {
    x.shape().map(|shape| [&shape[..shape.len() - 2], &last].concat())
}
