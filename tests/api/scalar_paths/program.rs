//! Random scalar programs, which run on `Real` and on the reference alike.
//!
//! A program works on rows of values. Rows of 16 or more are packed into vectors when they are compiled,
//! and a long [`Statement::Steps`] is rolled into a scan.

use crate::seeded::Random;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Neg,
    Abs,
    Floor,
    Square,
    Sqrt,
    Exp,
    Ln,
    Log10,
    Sin,
    Cos,
    Tanh,
    Atan,
    WholePower(i32),
    Power(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    Hypot,
}

#[derive(Clone, Copy, Debug)]
pub enum Test {
    Less,
    AtMost,
    Equal,
    /// The first operand is NaN.
    Nan,
}

/// What a program computes with.
pub trait Machine {
    type Value: Copy;

    fn constant(&mut self, number: f64) -> Self::Value;
    fn unary(&mut self, op: Unary, x: Self::Value) -> Self::Value;
    fn binary(&mut self, op: Binary, x: Self::Value, y: Self::Value) -> Self::Value;
    /// One of `options`, by an `if` or else by a mask.
    fn choose(&mut self, choice: Choice, sides: [Self::Value; 2], options: [Self::Value; 2]) -> Self::Value;
}

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub test: Test,
    pub is_branch: bool,
}

/// The values that a statement reads, one for each position of its row.
#[derive(Clone, Debug)]
enum Source {
    Row { row: usize, stride: usize, shift: usize },
    Constants(Vec<f64>),
}

#[derive(Clone, Debug)]
enum Statement {
    Unary(Unary, Source),
    Binary(Binary, [Source; 2]),
    /// `a*b ± c*d`.
    Products(Binary, [Source; 4]),
    Choose(Choice, [Source; 4]),
    /// Every third value comes from the second source, so some of each are never used.
    Mix([Source; 2]),
    /// One number for the row: each `a` is added, or subtracted if its turn comes, and each `b` joins by the op.
    Total {
        turns: usize,
        second: Option<Binary>,
        sources: [Source; 2],
    },
    /// The sum of the `a` that pass a test against `b`.
    TotalOfSome(Choice, [Source; 2]),
    /// `y += (sin(y) + op(a)) / 256`, so many times, in the first position alone. A choice caps `y` at `b`.
    Steps {
        count: usize,
        op: Unary,
        cap: Option<Choice>,
        sources: [Source; 2],
    },
}

#[derive(Clone, Debug)]
pub struct Program {
    pub inputs: usize,
    width: usize,
    statements: Vec<Statement>,
    /// The row and position of each output.
    outputs: Vec<(usize, usize)>,
}

/// Numbers at which ops are singular, tie or cancel, or else any number.
pub fn number(random: &mut Random) -> f64 {
    match random.below(40) {
        0 => random.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
        1..22 => random.pick(&[0.0, 0.0, 0.0, 1.0, 1.0, -1.0, 2.0, 4.0, 0.5, 0.1, 0.7]),
        _ => 2.0 * random.real() + 0.5,
    }
}

impl Program {
    pub fn draw(random: &mut Random) -> Self {
        let width = if random.one_in(5) { 16 + random.below(8) } else { 1 + random.below(3) };
        let inputs = if width >= 16 && random.one_in(3) { width } else { 1 + random.below(4) };
        let mut program = Self { inputs, width, statements: Vec::new(), outputs: Vec::new() };
        let len = 1 + random.below(6);
        let looped = (inputs < 16 && random.one_in(40)).then(|| random.below(len));
        for line in 0..len {
            let statement = program.statement(random, looped == Some(line));
            program.statements.push(statement);
        }
        let count = if random.one_in(2) { width } else { 1 };
        program.outputs = (0..count).map(|position| (len, position)).collect();
        program.outputs.extend(random.one_in(2).then(|| (random.below(len + 1), random.below(width))));
        program
    }

    fn source(&self, random: &mut Random) -> Source {
        let last = self.statements.len();
        match random.below(8) {
            0 => Source::Constants(vec![number(random)]),
            1 => Source::Constants((0..self.width).map(|_| number(random)).collect()),
            kind => Source::Row {
                row: if kind < 5 { last } else { random.below(last + 1) },
                stride: random.pick(&[1, 1, 1, 1, 0, 2]),
                shift: random.pick(&[0, 0, 1, 2]),
            },
        }
    }

    fn sources<const N: usize>(&self, random: &mut Random) -> [Source; N] {
        let mut sources = std::array::from_fn(|_| self.source(random));
        sources[0] = Source::Row { row: self.statements.len(), stride: 1, shift: 0 };
        sources.rotate_right(random.below(N));
        sources
    }

    fn statement(&self, random: &mut Random, is_loop: bool) -> Statement {
        use Binary::{Add, Div, Hypot, Max, Min, Mul, Sub};
        use Unary::{Abs, Atan, Cos, Exp, Floor, Ln, Log10, Neg, Power, Sin, Sqrt, Square, Tanh, WholePower};
        let power = Power(random.pick(&[0.5, 1.5, 2.0, 3.0, -1.0]));
        let op = match random.one_in(2) {
            true => random.pick(&[Sqrt, Sqrt, Sqrt, Ln, Log10, power, WholePower(-2)]),
            false => random.pick(&[Neg, Abs, Floor, Square, Exp, Sin, Cos, Tanh, Atan, WholePower(3)]),
        };
        let test = random.pick(&[Test::Less, Test::Less, Test::AtMost, Test::Equal, Test::Nan]);
        let choice = Choice { test, is_branch: random.one_in(2) };
        if is_loop {
            let cap = random.one_in(2).then_some(choice);
            return Statement::Steps {
                count: 420 + random.below(50),
                op,
                cap,
                sources: self.sources(random),
            };
        }
        match random.below(16) {
            0..5 => Statement::Unary(op, Source::Row { row: self.statements.len(), stride: 1, shift: 0 }),
            5..9 => {
                let op = random.pick(&[Add, Sub, Mul, Mul, Div, Div, Max, Min, Hypot]);
                Statement::Binary(op, self.sources(random))
            }
            9 => Statement::Products(random.pick(&[Add, Sub]), self.sources(random)),
            10..13 => Statement::Choose(choice, self.sources(random)),
            13 => Statement::Mix(self.sources(random)),
            14 => Statement::TotalOfSome(choice, self.sources(random)),
            _ => Statement::Total {
                turns: random.pick(&[1, 2, usize::MAX]),
                second: random.pick(&[None, Some(Add), Some(Sub)]),
                sources: self.sources(random),
            },
        }
    }

    /// The outputs, and last their sum.
    pub fn run<M: Machine>(&self, m: &mut M, x: &[M::Value]) -> Vec<M::Value> {
        let mut rows = vec![x.to_vec()];
        for statement in &self.statements {
            rows.push(Line { m: &mut *m, rows: &rows, width: self.width }.run(statement));
        }
        let mut outputs: Vec<_> =
            self.outputs.iter().map(|&(row, k)| rows[row][k % rows[row].len()]).collect();
        outputs.extend(outputs.iter().copied().reduce(|sum, term| m.binary(Binary::Add, sum, term)));
        outputs
    }
}

struct Line<'a, M: Machine> {
    m: &'a mut M,
    rows: &'a [Vec<M::Value>],
    width: usize,
}

impl<M: Machine> Line<'_, M> {
    fn read<const N: usize>(&mut self, sources: &[Source; N], k: usize) -> [M::Value; N] {
        sources.each_ref().map(|source| match source {
            &Source::Row { row, stride, shift } => {
                self.rows[row][(k * stride + shift) % self.rows[row].len()]
            }
            Source::Constants(numbers) => self.m.constant(numbers[k % numbers.len()]),
        })
    }

    fn run(&mut self, statement: &Statement) -> Vec<M::Value> {
        match statement {
            Statement::Total { .. } | Statement::TotalOfSome(..) => {
                let zero = self.m.constant(0.0);
                vec![(0..self.width).fold(zero, |total, k| self.add_item(statement, total, k))]
            }
            &Statement::Steps { count, op, cap, ref sources } => {
                let ([a, b], rate) = (self.read(sources, 0), self.m.constant(1.0 / 256.0));
                let step = |y, _| {
                    let (wave, force) = (self.m.unary(Unary::Sin, y), self.m.unary(op, a));
                    let slope = self.m.binary(Binary::Add, wave, force);
                    let change = self.m.binary(Binary::Mul, slope, rate);
                    let next = self.m.binary(Binary::Add, y, change);
                    cap.map_or(next, |choice| self.m.choose(choice, [b, next], [b, next]))
                };
                vec![(0..count).fold(b, step), a]
            }
            _ => (0..self.width).map(|k| self.element(statement, k)).collect(),
        }
    }

    fn add_item(&mut self, statement: &Statement, total: M::Value, k: usize) -> M::Value {
        match statement {
            Statement::Total { turns, second, sources } => {
                let [a, b] = self.read(sources, k);
                let total = self.m.binary(
                    if (k + 1).is_multiple_of(*turns) { Binary::Sub } else { Binary::Add },
                    total,
                    a,
                );
                second.map_or(total, |op| self.m.binary(op, total, b))
            }
            Statement::TotalOfSome(choice, sources) => {
                let ([a, b], zero) = (self.read(sources, k), self.m.constant(0.0));
                let term = self.m.choose(*choice, [a, b], [zero, a]);
                self.m.binary(Binary::Add, total, term)
            }
            _ => unreachable!("{statement:?} is no total"),
        }
    }

    fn element(&mut self, statement: &Statement, k: usize) -> M::Value {
        match statement {
            Statement::Unary(op, source) => {
                let [a] = self.read(std::array::from_ref(source), k);
                self.m.unary(*op, a)
            }
            Statement::Binary(op, sources) => {
                let [a, b] = self.read(sources, k);
                self.m.binary(*op, a, b)
            }
            Statement::Products(op, sources) => {
                let [a, b, c, d] = self.read(sources, k);
                let (first, second) = (self.m.binary(Binary::Mul, a, b), self.m.binary(Binary::Mul, c, d));
                self.m.binary(*op, first, second)
            }
            Statement::Choose(choice, sources) => {
                let [a, b, yes, no] = self.read(sources, k);
                self.m.choose(*choice, [a, b], [yes, if k.is_multiple_of(2) { no } else { a }])
            }
            Statement::Mix(sources) => self.read(sources, k)[usize::from(k % 3 == 2)],
            _ => unreachable!("{statement:?} does not work element by element"),
        }
    }
}
