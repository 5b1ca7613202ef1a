//! Linear algebra on small matrices as elementwise ops, which fuse and vectorise across a batch.
//!
//! An entry is a value of shape `[…, 1, 1]`, and a row of a right-hand side one of shape `[…, 1, m]`.
//! Rows are exchanged with selects, so the pivots are those of partial pivoting and nothing branches.

use wengert_ir::Binary::{Add, And, Div, Gt, Mul, Ne, Sub};
use wengert_ir::{DType, Linalg, Op, Result, Unary, Value, dim};

use crate::graph::Emit;

/// The largest order that is expanded. The code grows as its cube, and cofactors as its fifth power.
const MAX_ORDER: i64 = 4;

type Rows = Vec<Vec<Value>>;

pub(super) fn expand(out: &mut impl Emit, op: Linalg, operands: &[Value]) -> Result<Option<Value>> {
    let ty = out.graph().ty(operands[0]).clone();
    let row_axis = ty.rank() - 2;
    let Some(order @ 1..=MAX_ORDER) = dim::number(&ty.shape[row_axis]) else { return Ok(None) };
    let mut rows = Rows::new();
    for i in 0..order as usize {
        let row = out.pick(operands[0], row_axis, i)?;
        let entries = (0..order as usize).map(|j| out.pick(row, row_axis + 1, j));
        rows.push(entries.collect::<Result<_>>()?);
        if let Some(&b) = operands.get(1) {
            rows[i].push(out.pick(b, row_axis, i)?);
        }
    }
    let mut small = Small { out, dtype: ty.dtype, row_axis };
    let result = match op {
        Linalg::Cholesky => small.cholesky(rows)?,
        Linalg::Solve => small.eliminate(&mut rows).and_then(|_| small.substitute(&rows, false, false))?,
        Linalg::SolveTriangular { lower, unit_diagonal } => small.substitute(&rows, lower, unit_diagonal)?,
        Linalg::Cofactor => small.cofactors(&rows)?,
        Linalg::Det | Linalg::SignDet | Linalg::LnAbsDet => {
            let result = small.determinant(rows, op)?;
            out.reshape(result, ty.shape[..row_axis].into())?
        }
    };
    let types: Vec<_> = operands.iter().map(|&x| out.graph().ty(x)).collect();
    let shape = wengert_ir::shape::infer(&Op::Linalg(op), &types)?.shape;
    out.broadcast(result, shape).map(Some)
}

struct Small<'a, E> {
    out: &'a mut E,
    dtype: DType,
    row_axis: usize,
}

impl<E: Emit> Small<'_, E> {
    fn number(&mut self, number: f64) -> Result<Value> {
        self.out.number(self.dtype, number)
    }

    fn unary(&mut self, op: Unary, x: Value) -> Result<Value> {
        self.out.emit(Op::Unary(op), &[x])
    }

    /// `x - a * b`.
    fn minus_product(&mut self, x: Value, a: Value, b: Value) -> Result<Value> {
        let product = self.out.binary(Mul, a, b)?;
        self.out.binary(Sub, x, product)
    }

    /// Joins values along an axis, after broadcasting them to one shape.
    fn join(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let widen = |shape, &part: &Value| {
            wengert_ir::shape::broadcast(&self.out.shape(part), &Vec::from_iter(shape)).unwrap_or_default()
        };
        let shape = parts.iter().fold(std::iter::repeat_n(1.into(), self.row_axis + 2).collect(), widen);
        let parts = parts.iter().map(|&part| self.out.broadcast(part, shape.clone()));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        self.out.emit(Op::Concat { axis }, &parts)
    }

    fn matrix(&mut self, rows: &Rows) -> Result<Value> {
        let rows = rows.iter().map(|row| self.join(row, self.row_axis + 1)).collect::<Result<Vec<_>>>()?;
        self.join(&rows, self.row_axis)
    }

    /// Makes NaNs of `entries` unless every one of `tested` compares with 0 by `test`.
    fn spoil_unless(
        &mut self,
        test: wengert_ir::Binary,
        tested: &[Value],
        entries: &mut [Value],
    ) -> Result<()> {
        let (zero, nan) = (self.number(0.0)?, self.number(f64::NAN)?);
        let mut ok = self.out.number(DType::Bool, 1.0)?;
        for &value in tested {
            let passes = self.out.binary(test, value, zero)?;
            ok = self.out.binary(And, ok, passes)?;
        }
        entries.iter_mut().try_for_each(|entry| self.out.select(ok, *entry, nan).map(|kept| *entry = kept))
    }

    /// Gaussian elimination, which leaves the upper triangle. Returns the sign of the row exchanges.
    fn eliminate(&mut self, rows: &mut Rows) -> Result<Value> {
        let (zero, one) = (self.number(0.0)?, self.number(1.0)?);
        let mut sign = one;
        for k in 0..rows.len() {
            let (above, below) = rows.split_at_mut(k + 1);
            let top = &mut above[k];
            for row in below.iter_mut() {
                let (held, offered) = (self.unary(Unary::Abs, top[k])?, self.unary(Unary::Abs, row[k])?);
                let swap = self.out.binary(Gt, offered, held)?;
                for (a, b) in top[k..].iter_mut().zip(&mut row[k..]) {
                    (*a, *b) = (self.out.select(swap, *b, *a)?, self.out.select(swap, *a, *b)?);
                }
                let flipped = self.unary(Unary::Neg, sign)?;
                sign = self.out.select(swap, flipped, sign)?;
            }
            // Below a pivot of 0 the column is 0 already.
            let usable = self.out.binary(Ne, top[k], zero)?;
            let pivot = self.out.select(usable, top[k], one)?;
            for row in below {
                let factor = self.out.binary(Div, row[k], pivot)?;
                for j in k + 1..top.len() {
                    row[j] = self.minus_product(row[j], factor, top[j])?;
                }
            }
        }
        Ok(sign)
    }

    /// Solves a triangular system, whose right-hand side is the last of each row.
    fn substitute(&mut self, rows: &Rows, lower: bool, unit_diagonal: bool) -> Result<Value> {
        let n = rows.len();
        let order: Vec<usize> = (0..n).map(|k| if lower { k } else { n - 1 - k }).collect();
        let mut x: Vec<Value> = rows.iter().map(|row| row[n]).collect();
        for (done, &i) in order.iter().enumerate() {
            for &j in &order[..done] {
                x[i] = self.minus_product(x[i], rows[i][j], x[j])?;
            }
            if !unit_diagonal {
                x[i] = self.out.binary(Div, x[i], rows[i][i])?;
            }
        }
        if !unit_diagonal {
            self.spoil_unless(Ne, &diagonal(rows), &mut x)?;
        }
        self.join(&x, self.row_axis)
    }

    fn cholesky(&mut self, mut rows: Rows) -> Result<Value> {
        let mut squares = Vec::new();
        for i in 0..rows.len() {
            for j in 0..=i {
                let rest =
                    (0..j).try_fold(rows[i][j], |x, k| self.minus_product(x, rows[i][k], rows[j][k]))?;
                rows[i][j] = if i == j {
                    squares.push(rest);
                    self.unary(Unary::Sqrt, rest)?
                } else {
                    self.out.binary(Div, rest, rows[j][j])?
                };
            }
            rows[i][i + 1..].fill(self.number(0.0)?);
        }
        rows.iter_mut().try_for_each(|row| self.spoil_unless(Gt, &squares, row))?;
        self.matrix(&rows)
    }

    fn determinant(&mut self, mut rows: Rows, part: Linalg) -> Result<Value> {
        let sign = self.eliminate(&mut rows)?;
        let (start, combine, maps): (_, _, &[Unary]) = match part {
            Linalg::LnAbsDet => (self.number(0.0)?, Add, &[Unary::Abs, Unary::Ln]),
            Linalg::SignDet => (sign, Mul, &[Unary::Sign]),
            _ => (sign, Mul, &[]),
        };
        diagonal(&rows).into_iter().try_fold(start, |total, pivot| {
            let term = maps.iter().try_fold(pivot, |x, &op| self.unary(op, x))?;
            self.out.binary(combine, total, term)
        })
    }

    fn cofactors(&mut self, rows: &Rows) -> Result<Value> {
        let mut cofactors = rows.clone();
        for (i, row) in cofactors.iter_mut().enumerate() {
            for (j, cofactor) in row.iter_mut().enumerate() {
                let mut minor = rows.clone();
                minor.remove(i);
                minor.iter_mut().for_each(|row| _ = row.remove(j));
                let minor = self.determinant(minor, Linalg::Det)?;
                *cofactor = if (i + j) % 2 == 0 { minor } else { self.unary(Unary::Neg, minor)? };
            }
        }
        self.matrix(&cofactors)
    }
}

fn diagonal(rows: &Rows) -> Vec<Value> {
    rows.iter().enumerate().map(|(k, row)| row[k]).collect()
}
