//! Softmax, its logarithm and their derivatives along the last axis, each in one pass over memory.
//!
//! They are shortcuts for what the primitives can compute too, and decline a layout that those do better.

use wengert_ir::Result;
use wengert_runtime::{Array, pool};

use crate::math::{self, Function, Lanes};
use crate::simd::{self, Instructions, Native, Vectorised};

/// Shorter rows fill too little of a register.
const SHORTEST: usize = 8;
/// A longer row would leave the second-level cache between its sweeps, and could be shared among threads.
const LONGEST: usize = 1 << 16;
/// The registers that one running total takes in, so that it does not drift.
const RUN: usize = 64;

/// What is computed for each row.
#[derive(Clone, Copy, PartialEq)]
pub enum RowOp {
    /// `(x)`: eˣ / Σ eˣ.
    Softmax,
    /// `(x)`: x − ln Σ eˣ.
    LogSoftmax,
    /// `(z, d)`: z (d − Σ z d), the cotangent of a softmax whose result is `z`.
    SoftmaxSlope,
    /// `(z, d)`: d − eᶻ Σ d, that of its logarithm.
    LogSoftmaxSlope,
}

/// Runs `op` along the last axis, if the operands are contiguous floats of one type with rows of a middling length.
pub fn along_rows(op: RowOp, operands: &[&Array]) -> Option<Result<Array>> {
    let (&x, &y) = operands.first().zip(operands.last())?;
    let len = x.len_of(x.rank().checked_sub(1)?);
    let float = x.dtype().float()?;
    let fits = x.ty() == y.ty() && x.is_contiguous() && y.is_contiguous();
    if !fits || !(SHORTEST..=LONGEST).contains(&len) || simd::instructions() == Instructions::Baseline {
        return None;
    }
    let (kernel, bytes) = (simd::build::<Rows>(float), len * x.dtype().size());
    // SAFETY: the tasks write every row of the fresh result, each from the same row of the operands.
    Some(unsafe { x.uninit_like(x.dtype()) }.inspect(|result| {
        pool::split(x.count() / len, 8 * bytes + 256, &|rows| {
            let [out, x, y] = [result, x, y].map(|array| array.data().wrapping_add(rows.start * bytes));
            // SAFETY: the rows are inside all three, and no other task has them.
            unsafe { kernel(out, &Rows { op, x, y, len }, rows.len()) }
        });
    }))
}

struct Rows {
    op: RowOp,
    x: *const u8,
    y: *const u8,
    len: usize,
}

impl Vectorised for Rows {
    type Operands = Self;

    #[inline(always)]
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, &Self { op, x, y, len }: &Self, rows: usize) {
        /// Runs `$body` for each register of a row, which has `$count` elements from `$at` on.
        macro_rules! sweep {
            ($range:expr, |$at:ident, $count:ident| $body:expr) => {{
                let std::ops::Range { start: mut $at, end } = $range;
                while end - $at >= L::WIDTH {
                    let $count = L::WIDTH;
                    $body;
                    $at += L::WIDTH;
                }
                if $at < end {
                    let $count = (end - $at) % L::WIDTH;
                    $body;
                }
            }};
        }
        /// As `sweep`, giving the sum of the body's values in every lane.
        macro_rules! sum {
            (|$at:ident, $count:ident| $body:expr) => {{
                let (mut total, mut start) = (l.float(0.0), 0);
                while start < len {
                    let (mut run, end) = (l.float(0.0), len.min(start + RUN * L::WIDTH));
                    sweep!(start..end, |$at, $count| run =
                        l.add(run, l.select(l.prefix($count), $body, l.float(0.0))));
                    (total, start) = (l.add(total, run), end);
                }
                simd::fold::<L, math::Add>(l, total)
            }};
        }
        if const { L::WIDTH == 1 } {
            unreachable!("the baseline is declined");
        }
        for row in 0..rows {
            // SAFETY: every access is within the row.
            unsafe {
                let (x, y) = (x.cast::<L::Element>().add(row * len), y.cast::<L::Element>().add(row * len));
                let out = out.add(row * len);
                match op {
                    RowOp::Softmax | RowOp::LogSoftmax => {
                        // A NaN need not win here, since it spoils the sum.
                        let mut peak = l.float(f64::NEG_INFINITY);
                        sweep!(0..len, |at, n| peak =
                            l.greater(l.select(l.prefix(n), l.load(x.add(at), n), peak), peak));
                        let peak = simd::fold::<L, math::Max>(l, peak);
                        let total = sum!(|at, n| {
                            let weight = apply::<L, math::Exp>(l, l.sub(l.load(x.add(at), n), peak));
                            l.store(out.add(at), n, weight);
                            weight
                        });
                        if op == RowOp::Softmax {
                            let scale = l.div(l.float(1.0), total);
                            sweep!(0..len, |at, n| l.store(
                                out.add(at),
                                n,
                                l.mul(l.load(out.add(at), n), scale)
                            ));
                        } else {
                            // A weight of 1 that is nearly all of the total has rounded the others away.
                            let others = sum!(|at, n| {
                                let weight = l.load(out.add(at), n);
                                l.select(l.lt(weight, l.float(1.0)), weight, l.float(0.0))
                            });
                            let rest =
                                l.select(l.lt(total, l.float(1.5)), others, l.sub(total, l.float(1.0)));
                            let ln = apply::<L, math::Ln1p>(l, rest);
                            sweep!(0..len, |at, n| l.store(
                                out.add(at),
                                n,
                                l.sub(l.sub(l.load(x.add(at), n), peak), ln)
                            ));
                        }
                    }
                    RowOp::SoftmaxSlope => {
                        let mean = sum!(|at, n| l.mul(l.load(x.add(at), n), l.load(y.add(at), n)));
                        sweep!(0..len, |at, n| {
                            l.store(
                                out.add(at),
                                n,
                                l.mul(l.sub(l.load(y.add(at), n), mean), l.load(x.add(at), n)),
                            )
                        });
                    }
                    RowOp::LogSoftmaxSlope => {
                        let total = sum!(|at, n| l.load(y.add(at), n));
                        sweep!(0..len, |at, n| {
                            let share = l.mul(total, apply::<L, math::Exp>(l, l.load(x.add(at), n)));
                            l.store(out.add(at), n, l.sub(l.load(y.add(at), n), share))
                        });
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn apply<L: Lanes, F: Function>(l: &L, x: L::Float) -> L::Float {
    F::apply(l, x, x)
}

#[cfg(test)]
mod tests {
    use wengert_ir::{DType, Op};

    use super::*;
    use crate::testing::{Random, run, values};

    #[test]
    fn rows_of_any_length_follow_their_formulas() {
        let mut random = Random::default();
        for len in (SHORTEST..70).chain([1000, 1025, 40_001]) {
            for (dtype, tolerance) in [(DType::F32, 1e-6), (DType::F64, 1e-12)] {
                let [x, d] = [(); 2].map(|()| {
                    let noise = (0..3 * len).map(|_| -4.0 * random.unit()).collect();
                    run(Op::Cast(dtype), &[&Array::from_vec(noise, [3, len]).unwrap()])
                });
                let (all_x, all_d) = (values(&x), values(&d));
                for op in [RowOp::Softmax, RowOp::LogSoftmax, RowOp::SoftmaxSlope, RowOp::LogSoftmaxSlope] {
                    let Some(got) = along_rows(op, &[&x, &d]) else {
                        return assert!(simd::instructions() == Instructions::Baseline);
                    };
                    let got = values(&got.unwrap());
                    for ((x, d), got) in all_x.chunks(len).zip(all_d.chunks(len)).zip(got.chunks(len)) {
                        let weights: f64 = x.iter().map(|x| x.exp()).sum();
                        let (total, dot): (f64, f64) =
                            (d.iter().sum(), x.iter().zip(d).map(|(x, d)| x * d).sum());
                        for ((x, d), got) in x.iter().zip(d).zip(got) {
                            let (want, scale) = match op {
                                RowOp::Softmax => (x.exp() / weights, 0.0),
                                RowOp::LogSoftmax => (x - weights.ln(), 1.0),
                                RowOp::SoftmaxSlope => (x * (d - dot), 0.0),
                                RowOp::LogSoftmaxSlope => (d - x.exp() * total, 4.0),
                            };
                            assert!(
                                (got - want).abs() <= tolerance * (want.abs() + scale),
                                "{dtype} rows of {len}"
                            );
                        }
                    }
                }
            }
        }
    }

    #[test]
    fn a_nan_spoils_only_its_row_and_minus_infinity_weighs_nothing() {
        let mut x = [0.0_f32; 18];
        (x[0], x[17]) = (f32::NEG_INFINITY, f32::NAN);
        if let Some(z) = along_rows(RowOp::Softmax, &[&Array::from_slice(&x, [2, 9]).unwrap()]) {
            let z = values(&z.unwrap());
            assert!(z[0] == 0.0 && z[1..9] == [0.125; 8] && z[9..].iter().all(|z| z.is_nan()), "{z:?}");
        }
    }
}
