//! Linear algebra on small matrices as elementwise ops, which fuse and vectorise across a batch.
//!
//! An entry is a value of shape `[…, 1, 1]`, and a row of a right-hand side one of shape `[…, 1, m]`.
//! Rows are exchanged with selects, so the pivots are those of partial pivoting and nothing branches.

use wengert_ir::Binary::{Add, And, Div, Eq, Gt, Mul, Ne, Sub};
use wengert_ir::{DType, Linalg, Op, Result, Unary, Value, dim};

use crate::graph::Emit;

/// The largest order that is expanded. The code grows as its cube, and cofactors as its fifth power.
const MAX_ORDER: i64 = 4;

type Rows = Vec<Vec<Value>>;

pub(super) fn expand(out: &mut impl Emit, op: Linalg, operands: &[Value]) -> Result<Option<Value>> {
    let ty = out.graph().ty(operands[0]).clone();
    let row_axis = ty.rank() - 2;
    let Some(order @ 1..=MAX_ORDER) = dim::number(&ty.shape[row_axis]) else { return Ok(None) };
    let mut small = Small { out, dtype: ty.dtype, row_axis };
    let mut rows = small.entries(operands[0], order as usize)?;
    if let Linalg::Solve | Linalg::SolveTriangular { .. } = op {
        for (i, row) in rows.iter_mut().enumerate() {
            row.push(small.out.pick(operands[1], row_axis, i)?);
        }
    }
    let result = match op {
        Linalg::Cholesky => small.cholesky(rows)?,
        Linalg::Solve => small.eliminate(&mut rows).and_then(|_| small.substitute(&rows, false, false))?,
        Linalg::SolveTriangular { lower, unit_diagonal } => small.substitute(&rows, lower, unit_diagonal)?,
        Linalg::Cofactor => small.cofactors(&rows).and_then(|cofactors| small.matrix(&cofactors))?,
        Linalg::CofactorSlope => {
            let along = small.entries(operands[1], order as usize)?;
            small.cofactor_slope(&rows, &along)?
        }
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

    fn entries(&mut self, matrix: Value, order: usize) -> Result<Rows> {
        let row = |i| {
            let row = self.out.pick(matrix, self.row_axis, i)?;
            (0..order).map(|j| self.out.pick(row, self.row_axis + 1, j)).collect()
        };
        (0..order).map(row).collect()
    }

    /// Whether `a` is greater in magnitude than `b`.
    fn outweighs(&mut self, a: Value, b: Value) -> Result<Value> {
        let (a, b) = (self.unary(Unary::Abs, a)?, self.unary(Unary::Abs, b)?);
        self.out.binary(Gt, a, b)
    }

    fn swap_where(&mut self, mask: Value, a: &mut Value, b: &mut Value) -> Result<()> {
        (*a, *b) = (self.out.select(mask, *b, *a)?, self.out.select(mask, *a, *b)?);
        Ok(())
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
        let (mut sign, order) = (one, rows.len());
        for k in 0..order {
            let (above, below) = rows.split_at_mut(k + 1);
            let top = &mut above[k];
            for row in below.iter_mut() {
                let swap = self.outweighs(row[k], top[k])?;
                top[k..].iter_mut().zip(&mut row[k..]).try_for_each(|(a, b)| self.swap_where(swap, a, b))?;
                let flipped = self.unary(Unary::Neg, sign)?;
                sign = self.out.select(swap, flipped, sign)?;
            }
            // Below a pivot of 0 the column is 0 already.
            let usable = self.out.binary(Ne, top[k], zero)?;
            let pivot = self.out.select(usable, top[k], one)?;
            for row in below {
                let (factor, shrinkage) = self.multiplier(row[k], pivot)?;
                for j in k + 1..top.len() {
                    let shrunk = self.out.binary(Mul, top[j], shrinkage)?;
                    let mut rest = self.minus_product(row[j], factor, shrunk)?;
                    if j < order {
                        // Dividing by the pivot and multiplying by it again would keep a column from cancelling its twin.
                        let (is_twin, exact) =
                            (self.out.binary(Eq, top[j], pivot)?, self.out.binary(Sub, row[j], row[k])?);
                        rest = self.out.select(is_twin, exact, rest)?;
                    }
                    row[j] = rest;
                }
            }
        }
        Ok(sign)
    }

    /// Two factors of `entry / pivot`. The second is 1, unless the quotient would underflow: then it is the least
    /// normal number, and is applied first, to the pivot's row.
    fn multiplier(&mut self, entry: Value, pivot: Value) -> Result<(Value, Value)> {
        let least = if self.dtype == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        let [zero, one, least, growth] = [0.0, 1.0, least, 1.0 / least].map(|number| self.number(number));
        let grown = self.out.binary(Mul, entry, growth?)?;
        // Shrinking for a 0 too would make subnormals, which are slow.
        let (is_small, counts) = (self.outweighs(pivot, grown)?, self.out.binary(Ne, entry, zero?)?);
        let underflows = self.out.binary(And, is_small, counts)?;
        let dividend = self.out.select(underflows, grown, entry)?;
        Ok((self.out.binary(Div, dividend, pivot)?, self.out.select(underflows, least?, one?)?))
    }

    /// Multiplies the greatest factor by the least, again and again, which leaves the range only if the result does.
    fn product(&mut self, mut factors: Vec<Value>) -> Result<Value> {
        while let [greatest, between @ .., least] = &mut factors[..] {
            if !between.is_empty() {
                let swap = self.outweighs(*least, *greatest)?;
                self.swap_where(swap, greatest, least)?;
            }
            for other in between {
                let swap = self.outweighs(*other, *greatest)?;
                self.swap_where(swap, greatest, other)?;
                let swap = self.outweighs(*least, *other)?;
                self.swap_where(swap, least, other)?;
            }
            *greatest = self.out.binary(Mul, *greatest, *least)?;
            factors.pop();
        }
        factors.pop().map_or_else(|| self.number(1.0), Ok)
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
            _ => {
                return self.product(diagonal(&rows)).and_then(|product| self.out.binary(Mul, sign, product));
            }
        };
        diagonal(&rows).into_iter().try_fold(start, |total, pivot| {
            let term = maps.iter().try_fold(pivot, |x, &op| self.unary(op, x))?;
            self.out.binary(combine, total, term)
        })
    }

    fn cofactors(&mut self, rows: &Rows) -> Result<Rows> {
        self.with_signs(rows.len(), |small, i, j| small.determinant(minor(rows, i, j), Linalg::Det))
    }

    /// The slope of each minor's determinant is the sum of its own cofactors, weighted by what it moves `along`.
    fn cofactor_slope(&mut self, rows: &Rows, along: &Rows) -> Result<Value> {
        let slopes = self.with_signs(rows.len(), |small, i, j| {
            let (cofactors, weights) = (small.cofactors(&minor(rows, i, j))?, minor(along, i, j));
            cofactors.concat().into_iter().zip(weights.concat()).try_fold(
                small.number(0.0)?,
                |sum, (cofactor, weight)| {
                    let term = small.out.binary(Mul, cofactor, weight)?;
                    small.out.binary(Add, sum, term)
                },
            )
        })?;
        self.matrix(&slopes)
    }

    /// The matrix of `entry(i, j)`, negated where `i + j` is odd.
    fn with_signs(
        &mut self,
        order: usize,
        entry: impl Fn(&mut Self, usize, usize) -> Result<Value>,
    ) -> Result<Rows> {
        let mut signed = |i: usize, j: usize| {
            let value = entry(self, i, j)?;
            if (i + j).is_multiple_of(2) { Ok(value) } else { self.unary(Unary::Neg, value) }
        };
        (0..order).map(|i| (0..order).map(|j| signed(i, j)).collect()).collect()
    }
}

/// The matrix without row `i` and column `j`.
fn minor(rows: &Rows, i: usize, j: usize) -> Rows {
    let mut minor = rows.clone();
    minor.remove(i);
    minor.iter_mut().for_each(|row| _ = row.remove(j));
    minor
}

fn diagonal(rows: &Rows) -> Vec<Value> {
    rows.iter().enumerate().map(|(k, row)| row[k]).collect()
}
