//! What the tests share.

use wengert_ir::{DType, Op, Span};
use wengert_runtime::Array;

use crate::eval_borrowed;
use crate::math::threefry;

/// A reproducible stream of random numbers.
#[derive(Default)]
pub struct Random(u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 += 1;
        threefry(0, self.0)
    }

    /// From 0 up to 1.
    pub fn unit(&mut self) -> f64 {
        self.next() as f64 / 2_f64.powi(64)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.next() as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// The dtypes that take arithmetic.
pub const NUMBERS: [DType; 4] = [DType::F32, DType::F64, DType::I32, DType::I64];

impl Random {
    /// Lengths around those of registers, blocks and tiles, with at most `most` elements in all.
    pub fn shape(&mut self, rank: usize, most: usize) -> Vec<usize> {
        const LENGTHS: [usize; 20] =
            [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 15, 17, 31, 33, 65, 130, 513, 1100, 4200];
        loop {
            let shape: Vec<usize> = (0..rank).map(|_| self.pick(&LENGTHS)).collect();
            if shape.iter().map(|&len| len.max(1)).product::<usize>() <= most {
                return shape;
            }
        }
    }

    /// Small whole numbers, whose sums are exact in any order, in any of the layouts that views can have.
    pub fn array(&mut self, dtype: DType, shape: &[usize]) -> Array {
        let (rank, is_plain) = (shape.len(), self.below(3) == 0);
        let mut order: Vec<usize> = (0..rank).collect();
        if !is_plain && rank > 1 && self.below(2) == 0 {
            order.swap(self.below(rank), rank - 1);
        }
        // For each stored axis, a step and a margin. A step of 0 broadcasts.
        let ways: Vec<(i64, usize)> = match is_plain {
            true => vec![(1, 0); rank],
            false => (0..rank).map(|_| (self.pick(&[1, 1, 1, 1, 2, -1, 0]), self.below(2))).collect(),
        };
        let reach = |k: usize| shape[order[k]].saturating_sub(1) * ways[k].0.unsigned_abs() as usize;
        let stored: Vec<usize> = (0..rank).map(|k| reach(k) + 1 + ways[k].1).collect();
        let values: Vec<f64> = (0..stored.iter().product()).map(|_| self.below(7) as f64 - 3.0).collect();
        let mut x = run(Op::Cast(dtype), &[&Array::from_vec(values, stored).unwrap()]);
        for (axis, &(step, margin)) in ways.iter().enumerate() {
            let start = margin + if step < 0 { reach(axis) } else { 0 };
            let len = if step == 0 { 1 } else { shape[order[axis]] };
            let span =
                Span { axis, start: start.into(), step: if step == 0 { 1 } else { step }, len: len.into() };
            x = run(Op::Slice(span), &[&x]);
        }
        // One swap is its own inverse.
        let x = run(Op::Transpose(order.into()), &[&x]);
        run(Op::Broadcast(shape.iter().map(|&len| len.into()).collect()), &[&x])
    }
}

pub fn run(op: Op, operands: &[&Array]) -> Array {
    eval_borrowed(&op, operands).unwrap()
}

pub fn shape_of(x: &Array) -> Vec<usize> {
    (0..x.ty().rank()).map(|axis| x.len_of(axis)).collect()
}

/// The elements, read one by one.
pub fn values(x: &Array) -> Vec<f64> {
    (0..x.count()).map(|position| x.element(position).to_f64()).collect()
}
