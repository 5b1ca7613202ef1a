//! Seeded random programs with branches, loops, maps and calls.
//!
//! Every value between steps is an `f64` whose axes have one length. Programs are smooth but for their choices, which
//! compare against random thresholds, so rounding all but never changes a path.

#![allow(dead_code, reason = "each test binary uses a part of it")]

use wengert::prelude::*;
use wengert::{bounded_while_loop, complex, custom_jvp};

use super::seeded::{Random, range_in};

/// The seeds that `WENGERT_SEEDS` names, or else these.
pub fn seeds(default: std::ops::Range<u64>) -> std::ops::Range<u64> {
    range_in("WENGERT_SEEDS").unwrap_or(default)
}

/// How a program's control flow is carried out.
#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    /// By `cond`, `scan` and the rest.
    Traced,
    /// By Rust's `if` and `for` on the host, as an independent reference.
    Host,
}

impl Random {
    pub fn tensor(&mut self, shape: &[usize]) -> Tensor {
        Tensor::from_vec((0..shape.iter().product()).map(|_| self.real()).collect(), shape)
    }
}

/// A function from a scalar, a vector and a matrix to a vector. The seed is all that there is to it.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    seed: u64,
    len: usize,
    /// The depth of its outermost block. Blocks get shorter as they get deeper, and the fourth nests nothing.
    depth: usize,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        Self { seed, len: [2, 3, 5, 18][Random(!seed).below(4)], depth: 0 }
    }

    /// For long runs: a program with more kinds of length. Most are a few steps around one branch, loop or map.
    pub fn varied(seed: u64) -> Self {
        let depth = [64, 8].into_iter().take_while(|&odds| !seed.is_multiple_of(odds)).count();
        Self { seed, len: [2, 3, 5, 7, 11, 17, 23, 33][Random(!seed).below(8)], depth }
    }

    /// Random arguments, each with the axes of `batch` in front.
    pub fn arguments(&self, random: &mut Random, batch: &[usize]) -> Vec<Tensor> {
        (0..3).map(|rank| random.tensor(&[batch, &vec![self.len; rank]].concat())).collect()
    }

    pub fn run(&self, control: Control, arguments: &[Tensor]) -> Tensor {
        let mut block = Block {
            control,
            len: self.len,
            depth: self.depth,
            random: Random(self.seed),
            values: arguments.into(),
        };
        if self.depth < 2 {
            return block.result(1);
        }
        let made = block.nested();
        let first = block.fit(&made[0], 1);
        block.values.extend(made);
        block.result(1) + first
    }
}

/// A straight line of steps, which may use every value that is in scope.
#[derive(Clone)]
struct Block {
    control: Control,
    len: usize,
    depth: usize,
    random: Random,
    values: Vec<Tensor>,
}

type Carry = (Tensor, Tensor);

fn rank(x: &Tensor) -> usize {
    x.rank().unwrap()
}

impl Block {
    fn fit(&self, x: &Tensor, to: usize) -> Tensor {
        (to..rank(x)).fold(x.clone(), |x, _| x.mean_over(0)).broadcast_to(vec![self.len; to])
    }

    /// A value in scope, more likely a recent one.
    fn any(&mut self) -> Tensor {
        let count = self.values.len();
        self.values[self.random.below(count).max(self.random.below(count))].clone()
    }

    fn pick(&mut self, rank: usize) -> Tensor {
        let x = self.any();
        self.fit(&x, rank)
    }

    /// An integer in `0..count` that depends on the data.
    fn choice(&mut self, count: i64) -> Tensor {
        (self.pick(0) * 7.0 + self.random.real()).floor().cast(DType::I64).remainder(count)
    }

    /// A block to nest in this one. Each run of it makes the same steps.
    fn inner(&mut self) -> Self {
        Self { depth: self.depth + 1, random: Random(self.random.bits()), ..self.clone() }
    }

    fn with(&self, more: &[&Tensor]) -> Self {
        let mut block = self.clone();
        block.values.extend(more.iter().copied().cloned());
        block
    }

    fn fill(&mut self) {
        // A program that nests nothing runs the same ops under both kinds of control, and so tests neither.
        let mut must_nest = self.depth == 0;
        for steps_left in (0..1 + self.random.below([6, 3, 2, 2][self.depth])).rev() {
            let nests = self.random.below(5) < [3, 2, 1, 0][self.depth] || (must_nest && steps_left == 0);
            must_nest &= !nests;
            let made = if nests { self.nested() } else { vec![self.plain()] };
            self.values.extend(made);
        }
    }

    fn result(mut self, rank: usize) -> Tensor {
        let first = self.values.len();
        self.fill();
        let made = self.values[first..].iter().map(|x| self.fit(x, rank));
        made.reduce(|sum, x| sum * 0.5 + x).unwrap()
    }

    /// The next carry, in which a part may stay as it is or come from the other, and a row.
    fn step(mut self, (a, b): &Carry) -> (Carry, Tensor) {
        self.values.extend([a.clone(), b.clone()]);
        self.fill();
        let first = self.fit(&self.values[self.values.len() - 1], rank(a)).tanh();
        let second = [b.clone(), self.fit(a, rank(b)), self.pick(rank(b))][self.random.below(3)].clone();
        ((first, second), self.pick(1))
    }

    fn plain(&mut self) -> Tensor {
        let (x, y, number) = (self.any(), self.any(), self.random.real());
        match self.random.below(16) {
            0 => (x * 1.5 + number).sin(),
            1 => (x.tanh() * y.cos()).exp(),
            2 => x * y.tanh(),
            3 => x - y * number,
            4 => x / (y.square() + 1.0),
            5 => x.greater(number).select((&x - number).sqrt() * (&x - number).tanh(), y),
            6 => self.pick(2).t().matmul(&self.pick(1)).tanh(),
            7 => self.pick(1).take(self.choice(self.len as i64), 0) * y.tanh(),
            8 => self.pick(1).dynamic_update(self.choice(self.len as i64), &self.fit(&x, 0).flatten(), 0),
            9 => concat([self.pick(1).slice(1..), self.pick(1).slice(..1)], 0),
            10 => self.pick(2).softmax(-1),
            11 => self.pick(1).cumsum(0).sin(),
            12 if self.control == Control::Host => x.sin(),
            12 => custom_jvp(Tensor::sin, |x, _, t| x.cos() * t)(&x),
            14 => (complex(x.tanh(), y).exp() / complex(2.0, x)).sin().imag(),
            15 => {
                let (matrix, vector) = (complex(self.pick(2), number), complex(number, self.pick(1)));
                (matrix.adjoint().matmul(&vector).cumsum(0).abs_squared() + 1.0).recip()
            }
            _ => tensor(number),
        }
    }

    fn nested(&mut self) -> Vec<Tensor> {
        let (inner, other, rank, on_host) =
            (self.inner(), self.inner(), self.random.below(3), self.control == Control::Host);
        let init = (self.pick(rank), self.any());
        let trips = |count: &Tensor| 0..count.item::<i64>().unwrap();
        let advance = |carry: &Carry| inner.clone().step(carry).0;
        let (a, b) = match self.random.below(8) {
            0 | 1 => {
                let (index, branch) =
                    (self.choice(3), |k: usize| [&inner, &other][k % 2].clone().step(&init));
                let is_cond = self.random.below(2) == 0;
                match (on_host, is_cond) {
                    (true, _) => branch(trips(&index).count()).0,
                    (false, true) => cond(&index.equal(1), || branch(1).0, || branch(0).0),
                    (false, false) => switch(&index, 3, branch).0,
                }
            }
            2 | 3 => return self.scanned(&inner, init),
            4 | 5 => {
                let (count, is_bounded) = (self.choice(4), self.random.below(3) == 0);
                let test = |(i, _): &(Tensor, Carry)| i.less(&count);
                let body = |(i, carry): &(Tensor, Carry)| (i + 1, advance(carry));
                match (on_host, is_bounded) {
                    (true, _) => trips(&count).fold(init, |carry, _| advance(&carry)),
                    (false, true) => bounded_while_loop(3, (tensor(0_i64), &init), test, body).1,
                    (false, false) => while_loop((tensor(0_i64), &init), test, body).1,
                }
            }
            6 => match (self.random.below(2), on_host) {
                (_, true) => advance(&init),
                (0, _) => checkpoint(advance)(&init),
                _ => jit(advance).call(&init).unwrap(),
            },
            _ => {
                let (rows, axis) = (self.pick(2).slice(..2).t(), self.random.below(2) as isize);
                let each = |row: &Tensor| inner.with(&[row]).result(1);
                let mapped = match on_host {
                    true => stack([0, 1].map(|k| each(&rows.take(k, 1))), axis),
                    false => vmap_axes(each, 1, axis)(&rows),
                };
                (mapped.take(0, axis), mapped.mean_over(axis))
            }
        };
        vec![a, b]
    }

    fn scanned(&mut self, inner: &Self, init: Carry) -> Vec<Tensor> {
        let (steps, reverse) = (self.len.min(3), self.random.below(2) == 0);
        let (xs, options) = (self.pick(2).slice(..steps as isize), self.random.below(4));
        let step = |carry: &Carry, x: &Tensor| inner.with(&[x]).step(carry);
        let ((a, b), ys) = if self.control == Control::Host {
            let (mut carry, mut ys) = (init, vec![xs.clone(); steps]);
            for k in (0..steps).map(|k| if reverse { steps - 1 - k } else { k }) {
                (carry, ys[k]) = step(&carry, &xs.take(k as i64, 0));
            }
            (carry, stack(ys, 0))
        } else {
            let scan = if options == 0 { Scan::new().checkpoint() } else { Scan::new() };
            if reverse { scan.reverse() } else { scan }.run(&init, &xs, step)
        };
        let mut made = vec![a, b, (ys * xs).mean_over(0)];
        _ = made.remove(options % 3);
        made
    }
}
