//! Draws a program from a seed, and the points at which it runs.
//!
//! Numbers are multiples of ¼, often 0, so that singular points and ties are hit exactly. The reference runs
//! alongside, so that a step can be drawn again if rounding decides it, and guarded if it is not finite.

use super::jet::Jet;
use super::program::{
    Along, Binary, Block, Custom, Linalg, Op, Program, Reduction, Rule, Shape, Step, Test, Unary,
};
use super::reference::{self, Scope};
use super::total::Class;
use crate::seeded::Random;

const SMALL_SHAPES: [Shape; 8] =
    [[1, 1, 1], [2, 1, 1], [3, 1, 1], [1, 2, 2], [1, 2, 2], [2, 2, 2], [2, 2, 2], [1, 3, 3]];

/// Compiled code keeps the small shapes in registers, and has loops and calls for these.
const LARGE_SHAPES: [Shape; 4] = [[19, 1, 1], [5, 2, 2], [2, 3, 3], [1, 5, 5]];

/// Compiled code calls the library's kernel for a product of this shape.
const WIDE_SHAPE: Shape = [1, 9, 9];

const EINSUMS: [&str; 4] = ["bij,bjk->bki", "bij,bkj->bik", "bij,bik->jk", "bij,bji->ij"];

pub struct Drawn {
    pub program: Program,
    /// The program is steered by the first. The second is another lane's under `vmap`.
    pub points: [Vec<f64>; 2],
}

/// A finite number: 0 one time in four, and more often positive than negative.
pub fn number(random: &mut Random) -> f64 {
    match random.below(8) {
        0 | 1 => 0.0,
        2 => random.pick(&[1.0, 1.0, -1.0, 4.0]),
        _ => random.pick(&[0.25, 0.5, 0.75, 1.25, 1.5, 1.75, 2.0, 2.25, 3.0, -0.5, -0.75, -1.5, -2.0]),
    }
}

/// As [`number`], but not finite one time in `odds`.
fn wild_number(random: &mut Random, odds: usize) -> f64 {
    let wild = [f64::NAN, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    if random.one_in(odds) { random.pick(&wild) } else { number(random) }
}

pub fn draw(random: &mut Random) -> Drawn {
    let full = match random.below(200) {
        0 => WIDE_SHAPE,
        1..20 => random.pick(&LARGE_SHAPES),
        _ => random.pick(&SMALL_SHAPES),
    };
    let count = full.iter().product::<usize>();
    let (inputs, odds) = (if count < 9 { 1 + random.below(2) } else { 1 }, random.pick(&[6, 1000, 1000]));
    let points = [(); 2].map(|()| Vec::from_iter((0..inputs * count).map(|_| wild_number(random, odds))));
    let mut writer = Writer { random, full, scope: inputs, depth: 0, block: Vec::new() };
    let mut seen = Scope::new(full, &points[0], 0);
    let mut rounds = if full == WIDE_SHAPE { 3 } else { 2 + writer.random.below(4) };
    while rounds > 0 {
        if full == WIDE_SHAPE && rounds == 2 {
            writer.product()
        } else {
            writer.anything()
        }
        rounds -= usize::from(writer.keep_if_known(&mut seen));
        let last = &seen.values[seen.values.len() - 1].elements;
        if last.iter().any(|x| !x.value.is_finite()) && writer.random.one_in(3) {
            let test = writer.random.pick(&[Test::Finite, Test::Finite, Test::NotNan]);
            writer.guard(test, writer.last(), writer.last());
            writer.keep_if_known(&mut seen);
        }
    }
    if writer.random.one_in(2) {
        let program = Program { full, inputs, body: writer.block.clone() };
        writer.hide_singular_results(&program, &points[0]);
    }
    Drawn { program: Program { full, inputs, body: writer.block }, points }
}

struct Writer<'a> {
    random: &'a mut Random,
    full: Shape,
    /// How many values are in scope before the block's first step.
    scope: usize,
    depth: usize,
    block: Block,
}

impl Writer<'_> {
    fn last(&self) -> usize {
        self.scope + self.block.len() - 1
    }

    /// Most often the last value, so that few steps are dead.
    fn recent(&mut self) -> usize {
        if self.random.one_in(6) { self.any() } else { self.last() }
    }

    fn any(&mut self) -> usize {
        self.random.below(self.last() + 1)
    }

    /// Two operands in either order, one of them recent. The other may be a new constant.
    fn pair(&mut self) -> [usize; 2] {
        let first = self.recent();
        let second =
            if self.random.one_in(3) { self.constant(|random| wild_number(random, 4)) } else { self.any() };
        if self.random.one_in(2) { [first, second] } else { [second, first] }
    }

    fn push(&mut self, op: Op, operands: &[usize]) -> usize {
        self.block.push(Step { op, operands: operands.into(), blocks: Vec::new() });
        self.last()
    }

    /// Runs the steps that `seen` lacks, and drops them if the last has an element that is unknown.
    fn keep_if_known(&mut self, seen: &mut Scope) -> bool {
        let before = seen.values.len();
        for step in &self.block[before - self.scope..] {
            seen.values.push(seen.step(step));
        }
        let is_known = seen.values[self.last()].elements.iter().all(|x| x.value.is_known());
        if !is_known {
            seen.values.truncate(before);
            self.block.truncate(before - self.scope);
        }
        is_known
    }

    /// Picks the results whose slopes are all finite, so that the gradient of their sum must be finite too.
    fn hide_singular_results(&mut self, program: &Program, point: &[f64]) {
        let is_regular = |y: &Jet| (0..point.len()).all(|k| y.slope(k).class() <= Class::Finite);
        let mask = reference::run(program, point, 1).iter().map(|y| f64::from(is_regular(y))).collect();
        let result = self.last();
        let mask = self.push(Op::Constant(self.full, mask), &[]);
        self.guard(Test::NotZero, mask, result);
    }

    fn constant(&mut self, mut element: impl FnMut(&mut Random) -> f64) -> usize {
        let shape = self.full.map(|len| if self.random.one_in(4) { 1 } else { len });
        let elements = (0..shape.iter().product()).map(|_| element(self.random)).collect();
        self.push(Op::Constant(shape, elements), &[])
    }

    fn test(&mut self) -> Test {
        let threshold = self.random.pick(&[0.0, 0.0, 0.5, 1.0]);
        self.random.pick(&[
            Test::Above(threshold),
            Test::Above(threshold),
            Test::NotZero,
            Test::Finite,
            Test::NotNan,
        ])
    }

    /// `value` where `tested` passes, and something else elsewhere.
    fn guard(&mut self, test: Test, tested: usize, value: usize) -> usize {
        let fallback = if self.random.one_in(2) { self.constant(number) } else { self.any() };
        self.push(Op::Select(test), &[tested, value, fallback])
    }

    fn anything(&mut self) {
        match self.random.below([22, 19, 17][self.depth]) {
            0..3 => _ = self.singular(),
            3 => {
                let (test, operand) = (self.test(), self.last());
                let value = self.singular();
                self.guard(test, operand, value);
            }
            4..8 => self.elementwise(),
            8 | 9 => self.choice(),
            10 | 11 => self.reduction(),
            12 | 13 => self.rearrangement(),
            14 => self.product(),
            15 => self.factorisation(),
            16 => self.custom(),
            _ => self.nested(),
        }
    }

    /// An op with a pole or an infinite slope at a number that is often drawn.
    fn singular(&mut self) -> usize {
        use Unary::{Asin, Ln, Ln1p, Recip, Rsqrt, Sqrt};
        let op = match self.random.below(6) {
            0 | 1 => {
                let (op, operands) =
                    (self.random.pick(&[Binary::Div, Binary::Div, Binary::Pow, Binary::Hypot]), self.pair());
                return self.push(Op::Binary(op), &operands);
            }
            2 => Op::WithLiteral(Binary::Pow, self.random.pick(&[0.0, 0.5, 1.0, 1.5, 2.0, 3.0, -1.0])),
            _ => Op::Unary(self.random.pick(&[Sqrt, Sqrt, Sqrt, Ln, Ln, Rsqrt, Recip, Ln1p, Asin])),
        };
        let x = self.recent();
        self.push(op, &[x])
    }

    fn elementwise(&mut self) {
        use Unary::{Abs, Cos, Exp, Neg, Sigmoid, Sin, Square, StopGradient, Tanh};
        let arithmetic = self.random.pick(&[Binary::Add, Binary::Sub, Binary::Mul, Binary::Mul]);
        let (op, operands) = match self.random.below(6) {
            0..3 => (Op::Binary(arithmetic), self.pair().to_vec()),
            3 => (Op::WithLiteral(arithmetic, wild_number(self.random, 12)), vec![self.recent()]),
            _ => {
                let op =
                    self.random.pick(&[Neg, Square, Square, Exp, Sin, Cos, Tanh, Sigmoid, Abs, StopGradient]);
                (Op::Unary(op), vec![if op == StopGradient { self.any() } else { self.recent() }])
            }
        };
        self.push(op, &operands);
    }

    fn choice(&mut self) {
        let extreme = self.random.pick(&[Binary::Maximum, Binary::Minimum]);
        let (op, operands) = match self.random.below(8) {
            0 | 1 => (Op::Unary(Unary::Relu), vec![self.recent()]),
            2 => (Op::Binary(extreme), self.pair().to_vec()),
            3 => (Op::WithLiteral(extreme, number(self.random)), vec![self.recent()]),
            4 => (Op::Clamp(self.random.pick(&[-1.0, 0.0, 0.5]), 2.0), vec![self.recent()]),
            5 => (Op::Select(self.test()), [&[self.any()], &self.pair()[..]].concat()),
            _ => {
                let sides = self.pair();
                let mask = self.constant(|random| f64::from(random.one_in(2)));
                (Op::Select(Test::NotZero), vec![mask, sides[0], sides[1]])
            }
        };
        self.push(op, &operands);
    }

    /// An axis, if possible one that is longer than 1.
    fn axis(&mut self) -> usize {
        let long = Vec::from_iter((0..3).filter(|&axis| self.full[axis] > 1));
        if long.is_empty() { 0 } else { self.random.pick(&long) }
    }

    fn reduction(&mut self) {
        use Along::{CumProd, CumSum, LogSoftmax, Softmax, Sort};
        use Reduction::{LogSumExp, Max, Min, Norm, Prod, Sum};
        let (axis, x) = (self.axis(), self.recent());
        let op = if self.random.one_in(2) {
            Op::Along(self.random.pick(&[CumSum, CumProd, CumProd, Softmax, Softmax, LogSoftmax, Sort]), axis)
        } else {
            let axes = Vec::from_iter((0..3).filter(|&other| other == axis || self.random.one_in(4)));
            Op::Reduce(self.random.pick(&[Sum, Sum, Prod, Max, Min, Norm, LogSumExp]), axes)
        };
        self.push(op, &[x]);
    }

    fn rearrangement(&mut self) {
        let axis = self.axis();
        let (len, count) = (self.full[axis], self.full.iter().product());
        let at = self.random.below(len);
        let mut indices = |count: usize| Vec::from_iter((0..count).map(|_| self.random.below(len)));
        let (few, indices) = (indices(len), indices(count));
        let op = match self.random.below(11) {
            0 => Op::Flip(axis),
            1 => Op::Transpose,
            2 => self.random.pick(&[Op::Tril, Op::Diagonal]),
            3 | 4 => Op::Slice { axis, at, is_dynamic: self.random.one_in(2) },
            5 => Op::Shift { axis, fill: wild_number(self.random, 3) },
            6 => Op::Take { axis, indices: few },
            7 => Op::TakeAlong { axis, indices },
            8 => Op::Concat { axis, at: at.max(1) },
            9 => Op::Update { axis, at },
            _ => Op::ScatterAdd { axis, indices },
        };
        let is_binary = matches!(op, Op::Concat { .. } | Op::Update { .. } | Op::ScatterAdd { .. });
        let operands = if is_binary { self.pair().to_vec() } else { vec![self.recent()] };
        self.push(op, &operands);
    }

    fn product(&mut self) {
        let (einsum, operands) = (Op::Einsum(self.random.pick(&EINSUMS)), self.pair());
        let op = self.random.pick(&[Op::MatMul, Op::MatMul, einsum, Op::Conv]);
        self.push(op, &operands);
    }

    /// Makes most matrices regular, spoils some, factorises them all, and picks those that it has not spoilt.
    fn factorisation(&mut self) {
        use Linalg::{Cholesky, Det, Inv, LnAbsDet, Solve, SolveLower};
        let ([batch, side, _], ops) = (self.full, [Solve, SolveLower, Inv, Cholesky, Det, LnAbsDet]);
        // The reference's determinant takes factorial time.
        let op = self.random.pick(&ops[..if self.full == WIDE_SHAPE { 4 } else { 6 }]);
        let (mut a, b) = (self.recent(), self.any());
        if !self.random.one_in(4) {
            let diagonal =
                (0..side * side).map(|k| if k.is_multiple_of(side + 1) { 4.0 } else { 0.0 }).collect();
            let diagonal = self.push(Op::Constant([1, side, side], diagonal), &[]);
            a = self.push(Op::Binary(Binary::Add), &[a, diagonal]);
        }
        let scales =
            Vec::from_iter((0..batch).map(|_| self.random.pick(&[1.0, 1.0, 1.0, 1.0, 0.0, -1.0, f64::NAN])));
        let is_spoilt = scales.iter().any(|&scale| scale != 1.0);
        let scales = is_spoilt.then(|| self.push(Op::Constant([batch, 1, 1], scales), &[]));
        let a = scales.map_or(a, |scales| self.push(Op::Binary(Binary::Mul), &[a, scales]));
        let result =
            self.push(Op::Linalg(op), &[a, b][..if matches!(op, Solve | SolveLower) { 2 } else { 1 }]);
        if let Some(scales) = scales.filter(|_| !self.random.one_in(4)) {
            self.guard(Test::Above(0.0), scales, result);
        }
    }

    fn custom(&mut self) {
        let (rule, x) =
            (self.random.pick(&[Rule::Jvp, Rule::Vjp, Rule::Both, Rule::SparseVjp]), self.recent());
        let function = self.random.pick(&[Custom::Sqrt, Custom::Ln, Custom::Scaled]);
        match self.random.below(6) {
            0 => self.push(Op::Root, &[x]),
            1 => {
                let positive = self.push(Op::Unary(Unary::Exp), &[x]);
                self.push(Op::Root, &[positive])
            }
            _ => self.push(Op::Custom(rule, function), &[x]),
        };
    }

    fn nested(&mut self) {
        let (axis, test) = (self.axis(), self.test());
        let op = match self.random.below(10) {
            0..3 => Op::Cond(test),
            3 => Op::For { trips: self.random.below(3) + usize::from(self.depth == 0) },
            4 => Op::While { test, is_bounded: self.random.one_in(4) },
            5 | 6 if self.full[axis] <= 5 => {
                let [is_reversed, gives_rows, is_checkpointed] =
                    [2, 2, 4].map(|odds| self.random.one_in(odds));
                Op::Scan { axis, is_reversed, gives_rows, is_checkpointed }
            }
            7 => self.random.pick(&[Op::Checkpoint, Op::Checkpoint, Op::Jit]),
            _ => Op::Vmap { axis },
        };
        let operands = match op {
            Op::Cond(_) => vec![self.any()],
            Op::While { .. } | Op::Scan { .. } => self.pair().to_vec(),
            _ => vec![self.recent()],
        };
        let (full, scope, depth) = (self.full, self.last() + 1 + op.parameters(), self.depth + 1);
        let block = |_| {
            let mut inner = Writer { random: &mut *self.random, full, scope, depth, block: Vec::new() };
            if op.parameters() == 2 {
                // Both the carry and the row take part.
                let join = inner.random.pick(&[Binary::Add, Binary::Mul, Binary::Maximum]);
                inner.push(Op::Binary(join), &[scope - 2, scope - 1]);
            }
            (0..1 + inner.random.below(2)).for_each(|_| inner.anything());
            inner.block
        };
        let blocks = (0..if matches!(op, Op::Cond(_)) { 2 } else { 1 }).map(block).collect();
        self.block.push(Step { op, operands, blocks });
    }
}
