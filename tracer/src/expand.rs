//! Writes the ops that have a precompiled kernel as loops of simpler ones, for code that must run without it.
//!
//! Invariant: the meaning is the kernel's, and so is the order of growth of the time, but for a factor of
//! log n in sorting, and of n in the slope of cofactors. Factorisations and running sums are computed in `f64`, as there.

use wengert_ir::{Binary, Function, Linalg, Marks, Op, Result, Type, Unary};
use wengert_tape::seam::{self, apply};
use wengert_tape::{DType, Tensor, arange, concat, eye, keep, tensor};

use crate::graph::rebuild;
use crate::passes::Rewritten;
use crate::record::stage_closed;
use crate::{Scan, cond, for_loop, scan};

/// `function` without the products, factorisations, running sums, recurrences and sorts that `picks` picks.
/// Its sizes must be numbers.
pub fn expand(function: &Function, picks: fn(&Op) -> bool) -> Result<Function> {
    seam::outside_traces(|| seam::ignoring_nans(|| expand_within(function, picks, &mut Rewritten::default())))
}

fn expand_within(function: &Function, picks: fn(&Op) -> bool, callees: &mut Rewritten) -> Result<Function> {
    rebuild(function, |graph, node, operands| {
        if !picks(&node.op) {
            let op = callees.callees(&node.op, |callee, callees| expand_within(callee, picks, callees))?;
            return graph.push(op, &operands);
        }
        let result = function.ty(node.results().next().expect("these ops have one result"));
        let params = operands.iter().map(|&x| graph.ty(x).clone());
        let body = stage_closed("expanded", params, |x| {
            Ok(vec![match node.op {
                Op::MatMulPresent(marks) if !picks(&Op::MatMul) => checked_product(&x[0], &x[1], marks),
                _ => expansion(&node.op, &x, result)?,
            }])
        })?;
        graph.inline(&body, &operands).map(Into::into)
    })
}

fn expansion(op: &Op, x: &[Tensor], result: &Type) -> Result<Tensor> {
    if x.iter().any(|x| x.count() == 0) {
        return Ok(seam::filled(result, f64::from(matches!(op, Op::Linalg(Linalg::Det | Linalg::SignDet)))));
    }
    let wide = |x: &Tensor| if result.dtype.is_float() { x.cast(DType::F64) } else { x.clone() };
    let last = &x[x.len() - 1];
    let value = match *op {
        Op::MatMul => product(&x[0], last),
        Op::MatMulPresent(marks) => present_product(&x[0], last, marks),
        Op::CumSum { axis, reverse } => running(&[wide(last)], axis as isize, reverse, |y, x| y + &x[0]),
        Op::Recurrence { axis, reverse } => running(x, axis as isize, reverse, |y, x| &x[0] * y + &x[1]),
        Op::ArgSort { axis } => sorting(&last.swap_axes(axis as isize, -1))?.swap_axes(axis as isize, -1),
        Op::Linalg(op @ (Linalg::Solve | Linalg::SolveTriangular { .. })) => {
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
        Op::Linalg(Linalg::CofactorSlope) => seam::slope_by_rows(&wide(&x[0]), &wide(last), |a| {
            Matrices::like(&a).unary(Linalg::Cofactor, &a).unwrap_or_else(seam::failed)
        }),
        Op::Linalg(op) => Matrices::like(last).unary(op, &wide(last))?,
        _ => apply(op.clone(), x.to_vec()),
    };
    Ok(value.cast(seam::from_ir(result.dtype)))
}

fn product(a: &Tensor, b: &Tensor) -> Tensor {
    (a.expand_dims(-1) * b.expand_dims(-3)).sum_over(-2)
}

/// A sum of the terms that have no absent factor.
fn present_product(a: &Tensor, b: &Tensor, marks: Marks) -> Tensor {
    let factors = [a.expand_dims(-1), b.expand_dims(-3)];
    let marked = factors.iter().zip(marks.operands).filter(|(_, is_marked)| *is_marked);
    let terms = marked.fold(unsign_zero(&factors[0] * &factors[1]), |terms, (factor, _)| {
        presence(factor).equal(0.0).select(-0.0, terms)
    });
    if marks.result { terms.sum_over(-2) } else { unsign_zero(terms.sum_over(-2)) }
}

/// As [`present_product`], for a target with a fast plain product, which is right unless it holds a NaN.
fn checked_product(a: &Tensor, b: &Tensor, marks: Marks) -> Tensor {
    let plain = apply(Op::MatMul, [a.clone(), b.clone()]);
    let values = cond(&plain.is_nan().any(), || present_product(a, b, marks), || plain.clone());
    let counted = |x: &Tensor, is_marked| if is_marked { presence(x) } else { x.ones_like() };
    let term_counts = match marks.operands {
        _ if !marks.result => return values,
        [true, false] => presence(a).sum_over(keep(-1)),
        [false, true] => presence(b).sum_over(keep(-2)),
        [left, right] => apply(Op::MatMul, [counted(a, left), counted(b, right)]),
    };
    term_counts.equal(0.0).select(-0.0, unsign_zero(values))
}

fn presence(x: &Tensor) -> Tensor {
    apply(Op::Unary(Unary::Presence), [x.clone()])
}

fn unsign_zero(x: Tensor) -> Tensor {
    apply(Op::Unary(Unary::UnsignZero), [x])
}

/// Starts with the first row of the last of `x`, and goes on by `step`.
fn running(x: &[Tensor], axis: isize, reverse: bool, step: fn(&Tensor, &[Tensor]) -> Tensor) -> Tensor {
    let rows: Vec<Tensor> = x.iter().map(|x| x.swap_axes(0, axis)).collect();
    let start = (tensor(true), rows[0].slice(0));
    let way = if reverse { Scan::new().reverse() } else { Scan::new() };
    let (_, ys) = way.run(&start, &rows, |(is_first, y): &(Tensor, Tensor), row: &Vec<Tensor>| {
        let y = is_first.select(&row[row.len() - 1], step(y, row));
        ((tensor(false), y.clone()), y)
    });
    ys.swap_axes(0, axis)
}

/// A bitonic network whose every comparison ascends, so that partners past the end can be left out.
fn sorting(x: &Tensor) -> Result<Tensor> {
    let (shape, len) = (x.shape()?, x.dim(-1).get()? as i64);
    let rounds = 1..=(len as u64).next_power_of_two().ilog2();
    let masks = rounds
        .flat_map(|round| [(1 << round) - 1].into_iter().chain((0..round - 1).rev().map(|k| 1_i64 << k)));
    let (axis, own) = (shape.len() - 1, arange(len, DType::I64).broadcast_to(&shape));
    let ((_, order), ()) = scan(
        (x, &own),
        tensor(masks.collect::<Vec<_>>()),
        |(key, order): &(Tensor, Tensor), mask: &Tensor| {
            let partner = apply(Op::Binary(Binary::Xor), [own.clone(), mask.clone()]);
            let [other_key, other] = [key, order].map(|x| gather(x, &partner, axis));
            let less = |a: &Tensor, b: &Tensor| a.less(b) | (a.equal(a) & b.not_equal(b));
            let comes_first = less(&other_key, key) | (!less(key, &other_key) & other.less(order));
            let swaps = partner.less(len) & comes_first.equal(own.less(&partner));
            ((swaps.select(other_key, key), swaps.select(other, order)), ())
        },
    );
    Ok(order)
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
