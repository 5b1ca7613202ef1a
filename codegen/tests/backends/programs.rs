//! Random programs, large enough to be fused, vectorised and threaded.
//!
//! Every float is a small whole number, so no order of addition rounds and results must be equal.
//! `WENGERT_PROGRAMS=FIRST..END` runs other seeds.

use std::panic::{AssertUnwindSafe, catch_unwind};

use wengert_codegen::{Stage, Target, describe};
use wengert_ir::{
    Binary, Builder, Combine, DType, Dim, Function, Op, Reduction, Scalar, Scan, Span, Type, Unary, Value,
    While, Window, shape,
};
use wengert_runtime::Array;

use super::random::{Random, range_in};

/// No kept value is greater than this.
const BOUND: f64 = 40.0;
const MOST_ELEMENTS: usize = 100_000;

#[derive(Clone, Copy)]
struct Known {
    value: Value,
    bound: f64,
}

struct Generator<'a> {
    random: &'a mut Random,
    b: Builder,
    pool: Vec<Known>,
    depth: usize,
}

impl Generator<'_> {
    fn shape(&self, x: Known) -> Vec<usize> {
        self.b.ty(x.value).shape.iter().map(|dim| dim.get().unwrap()).collect()
    }

    fn dtype(&self, x: Known) -> DType {
        self.b.ty(x.value).dtype
    }

    fn push(&mut self, op: Op, operands: &[Known], bound: f64) -> Option<Known> {
        let values: Vec<Value> = operands.iter().map(|x| x.value).collect();
        let ty = shape::infer(&op, &values.iter().map(|&value| self.b.ty(value)).collect::<Vec<_>>()).ok()?;
        let fits = bound < 1e7 && ty.count().get().ok()? <= MOST_ELEMENTS;
        fits.then(|| Known { value: self.b.push(op, &values, None).unwrap()[0], bound })
    }

    fn scalar(&mut self, value: i64, dtype: DType) -> Known {
        self.push(Op::Scalar(Scalar::I64(value).cast(dtype)), &[], value.abs() as f64).unwrap()
    }

    fn cast(&mut self, x: Known, dtype: DType) -> Known {
        if self.dtype(x) == dtype { x } else { self.push(Op::Cast(dtype), &[x], x.bound).unwrap() }
    }

    /// Brings a value within the bound.
    fn tame(&mut self, x: Known) -> Option<Known> {
        let dtype = self.dtype(x);
        if x.bound <= BOUND || dtype == DType::Bool {
            return Some(Known { bound: x.bound.min(BOUND), ..x });
        }
        if !dtype.is_float() {
            let divisor = self.random.pick(&[8, 16, 16, 13]);
            let divisor = self.scalar(divisor, dtype);
            return self.push(Op::Binary(Binary::Rem), &[x, divisor], 16.0);
        }
        let modulus = self.scalar(16, dtype);
        let quotient = self.push(Op::Binary(Binary::Div), &[x, modulus], x.bound)?;
        let whole = self.push(Op::Unary(Unary::Round), &[quotient], x.bound)?;
        let covered = self.push(Op::Binary(Binary::Mul), &[whole, modulus], x.bound)?;
        self.push(Op::Binary(Binary::Sub), &[x, covered], 8.0)
    }

    /// A value, most likely a recent one.
    fn any(&mut self) -> Known {
        let reach = self.random.pick(&[1, 2, 4, 100]).min(self.pool.len());
        self.pool[self.pool.len() - 1 - self.random.below(reach)]
    }

    /// A value of `dtype` that broadcasts to `shape`.
    fn fitting(&mut self, dtype: DType, shape: &[usize]) -> Known {
        for _ in 0..8 {
            let x = self.any();
            let own = self.shape(x);
            if own.len() <= shape.len()
                && own.iter().rev().zip(shape.iter().rev()).all(|(a, b)| a == b || *a == 1)
            {
                return self.cast(x, dtype);
            }
        }
        let axis = self.random.below(shape.len());
        let Some(&len) = shape.get(axis) else { return self.scalar(3, dtype) };
        let counted = self.push(Op::Iota { dtype: DType::I32, len: len.into() }, &[], len as f64).unwrap();
        let column = (axis..shape.len()).map(|k| Dim::from(if k == axis { len } else { 1 })).collect();
        let column = self.push(Op::Reshape(column), &[counted], len as f64).unwrap();
        let tamed = self.tame(column).unwrap();
        self.cast(tamed, dtype)
    }

    fn exactly(&mut self, dtype: DType, shape: &[usize]) -> Option<Known> {
        let x = self.fitting(dtype, shape);
        self.push(Op::Broadcast(shape.iter().map(|&len| len.into()).collect()), &[x], x.bound)
    }

    fn step(&mut self) -> Option<Known> {
        let x = self.any();
        let (shape, dtype) = (self.shape(x), self.dtype(x));
        let axis = self.random.below(shape.len());
        let with_len = |len: usize| [&shape[..axis], &[len], shape.get(axis + 1..).unwrap_or(&[])].concat();
        let combine =
            if dtype != DType::Bool && self.random.one_in(2) { Combine::Add } else { Combine::Replace };
        match self.random.below(35) {
            0..=7 => {
                use Binary::*;
                let op = self
                    .random
                    .pick(&[Add, Add, Sub, Sub, Mul, Mul, Max, Min, MulMasked, Lt, Ge, Ne, Xor, And]);
                let y = self.fitting(dtype, &shape);
                let operands = if self.random.one_in(2) { [x, y] } else { [y, x] };
                self.push(
                    Op::Binary(op),
                    &operands,
                    if matches!(op, Mul | MulMasked) { x.bound * y.bound } else { 2.0 * (x.bound + y.bound) },
                )
            }
            8 => {
                let op = self.random.pick(&[Unary::Neg, Unary::Abs, Unary::Square, Unary::Sign, Unary::Not]);
                self.push(Op::Unary(op), &[x], x.bound * x.bound + 1.0)
            }
            9 => {
                let op = self.random.pick(&[Unary::Sin, Unary::Tanh, Unary::Sigmoid]);
                let (smooth, scale) = (self.push(Op::Unary(op), &[x], 1.0)?, self.scalar(9, dtype));
                let scaled = self.push(Op::Binary(Binary::Mul), &[smooth, scale], 9.0)?;
                self.push(Op::Unary(Unary::Floor), &[scaled], 9.0)
            }
            10 => {
                let (mask, y) = (self.fitting(DType::Bool, &shape), self.fitting(dtype, &shape));
                self.push(Op::Select, &[mask, x, y], x.bound.max(y.bound))
            }
            11 => {
                let to = self.random.pick(&[DType::F32, DType::F64, DType::I32, DType::I64]);
                Some(self.cast(x, to))
            }
            12..=15 => {
                use Reduction::*;
                let kind = self.random.pick(&if dtype == DType::Bool {
                    [Any, All, Any, All]
                } else {
                    [Sum, Sum, Max, Min]
                });
                let axes: Vec<usize> =
                    (0..shape.len()).filter(|&k| k == axis || self.random.one_in(4)).collect();
                let terms = if kind == Sum { axes.iter().map(|&k| shape[k]).product() } else { 1 };
                let total = self.push(
                    Op::Reduce { kind, axes: axes.iter().copied().collect() },
                    &[x],
                    x.bound * terms as f64,
                )?;
                let kept = (0..shape.len())
                    .map(|k| Dim::from(if axes.contains(&k) { 1 } else { shape[k] }))
                    .collect();
                if self.random.one_in(3) {
                    Some(total)
                } else {
                    self.push(Op::Reshape(kept), &[total], total.bound)
                }
            }
            16 => {
                let mut axes: Vec<usize> = (0..shape.len()).collect();
                (!axes.is_empty()).then(|| axes.swap(axis, self.random.below(shape.len())));
                self.push(Op::Transpose(axes.into()), &[x], x.bound)
            }
            17 | 34 => {
                let count: usize = shape.iter().product();
                let first = self
                    .random
                    .pick(&(1..=count.clamp(1, 70)).filter(|&k| count.is_multiple_of(k)).collect::<Vec<_>>());
                self.push(
                    Op::Reshape([first, count / first].map(Dim::from).into_iter().collect()),
                    &[x],
                    x.bound,
                )
            }
            18 => {
                let mut wider = shape.clone();
                wider.insert(self.random.below(shape.len() + 1), 1);
                let x =
                    self.push(Op::Reshape(wider.iter().map(|&len| len.into()).collect()), &[x], x.bound)?;
                let stretched = wider
                    .iter()
                    .map(|&len| Dim::from(if len == 1 { extent(self.random) } else { len }))
                    .collect();
                self.push(Op::Broadcast(stretched), &[x], x.bound)
            }
            19..=21 => {
                let (len, step) = (*shape.get(axis)?, self.random.pick(&[1, 1, 1, -1, 2, -3i64]));
                let kept = (len - self.random.below(len.min(4))).div_ceil(step.unsigned_abs() as usize);
                let reach = kept.checked_sub(1)? * step.unsigned_abs() as usize;
                let start = |random: &mut Random| {
                    Dim::from(random.below(len - reach) + if step < 0 { reach } else { 0 })
                };
                let span = Span { axis, start: start(self.random), step, len: kept.into() };
                let part = self.push(Op::Slice(span), &[x], x.bound)?;
                let span = Span { axis, start: start(self.random), step, len: len.into() };
                let pad = Op::Pad { span, fill: Scalar::I32(self.random.below(2) as i32).cast(dtype) };
                if self.random.one_in(3) { Some(part) } else { self.push(pad, &[part], x.bound.max(1.0)) }
            }
            22 => {
                let (len, first) = (extent(self.random), self.random.below(2));
                let y = self.exactly(dtype, &with_len(len))?;
                self.push(Op::Concat { axis }, &[y, x, y][first..], x.bound.max(y.bound))
            }
            23 => {
                let len = self.random.pick(&[*shape.get(axis)?, 1, 11]);
                let indices = self.exactly(DType::I64, &with_len(len))?;
                let found = self.push(Op::Gather { axis }, &[x, indices], x.bound)?;
                let bound = x.bound * (1 + len) as f64;
                if self.random.one_in(2) {
                    Some(found)
                } else {
                    self.push(Op::Scatter { axis, combine }, &[x, indices, found], bound)
                }
            }
            24 | 25 => {
                let (len, start) = (1 + self.random.below(*shape.get(axis)?), self.fitting(DType::I64, &[]));
                let len = self.random.pick(&[1, len]);
                let part = self.push(Op::DynamicSlice { axis, len: len.into() }, &[x, start], x.bound)?;
                let (start, other) = (self.fitting(DType::I32, &[]), self.exactly(dtype, &with_len(len))?);
                let values = self.random.pick(&[part, other]);
                let update = Op::DynamicUpdate { axis, combine };
                if self.random.one_in(3) {
                    Some(part)
                } else {
                    self.push(update, &[x, start, values], x.bound + values.bound)
                }
            }
            26 | 27 | 32 | 33 => {
                let rank = shape.len().checked_sub(2)? + 2;
                let columns = extent(self.random);
                let swap = Op::Transpose((0..rank - 2).chain([rank - 1, rank - 2]).collect());
                let y = match self.random.one_in(2) {
                    true => {
                        self.exactly(dtype, &[&shape[..rank - 2], &[shape[rank - 1], columns]].concat())?
                    }
                    false => self.exactly(dtype, &shape).and_then(|y| self.push(swap, &[y], y.bound))?,
                };
                self.push(Op::MatMul, &[x, y], x.bound * y.bound * shape[rank - 1] as f64)
            }
            28 => {
                let (len, size) = (*shape.get(axis)?, 2 + self.random.below(2));
                let window = Window { axis, step: 1 + self.random.below(2), dilation: 1 };
                let count = (len.checked_sub(size)? / window.step + 1).into();
                let windows = self.push(Op::Unfold { window, count, size }, &[x], x.bound)?;
                let fold = Op::Fold { window, len: len.into() };
                if self.random.one_in(2) { Some(windows) } else { self.push(fold, &[windows], 3.0 * x.bound) }
            }
            29 => self.push(
                wengert_tape::seam::library_op("cumsum").along(axis).into(),
                &[x],
                x.bound * *shape.get(axis)? as f64,
            ),
            _ if self.depth < 2 => self.control(x),
            _ => None,
        }
    }

    /// A function of values like `params`, whose first results are like `results`.
    fn nested(&mut self, params: &[Type], results: &[Type], more: usize) -> Option<(Builder, Vec<Value>)> {
        let mut inner = generate(self.random, params, self.depth + 1);
        let like = |ty: &Type| {
            let shape: Vec<usize> = ty.shape.iter().map(|dim| dim.get().unwrap()).collect();
            let same: Vec<Known> = inner.pool.iter().copied().filter(|x| inner.b.ty(x.value) == ty).collect();
            let is_same = !same.is_empty() && inner.random.one_in(2);
            Some(if is_same { inner.random.pick(&same) } else { inner.exactly(ty.dtype, &shape)? }.value)
        };
        let mut values = results.iter().map(like).collect::<Option<Vec<_>>>()?;
        values.extend((0..more).map(|_| inner.any().value));
        Some((inner.b, values))
    }

    fn control(&mut self, x: Known) -> Option<Known> {
        let mut operands: Vec<Value> = [self.any(), self.any(), x, self.any()].map(|x| x.value).into();
        let mut params: Vec<Type> = operands.iter().map(|&value| self.b.ty(value).clone()).collect();
        let carries = params[..2].to_vec();
        let op = match self.random.below(3) {
            0 => {
                operands.insert(0, self.fitting(DType::I32, &[]).value);
                let branches = 2 + self.random.below(2);
                let branch = |_| {
                    self.nested(&params, &carries, 0)
                        .and_then(|(b, results)| b.finish("branch", results).ok())
                };
                Op::Switch((0..branches).map(branch).collect::<Option<_>>()?)
            }
            1 => {
                let len = self.shape(x).first().copied().filter(|&len| len < 40)?;
                params[2].shape.remove(0);
                let (b, results) = self.nested(&params, &carries, 1)?;
                let (body, reverse) = (b.finish("step", results).ok()?, self.random.one_in(2));
                Op::Scan(Scan { body, len: len.into(), carries: 2, xs: 1, reverse }.into())
            }
            _ => {
                let trips = self.random.below(4) as i64;
                (operands[2], params[2]) = (self.scalar(trips, DType::I64).value, Type::scalar(DType::I64));
                let with_counter = |b: &mut Builder, op, value| {
                    let (counter, value) = (
                        b.params().nth(2).unwrap(),
                        b.push(Op::Scalar(Scalar::I64(value)), &[], None).unwrap()[0],
                    );
                    b.push(Op::Binary(op), &[counter, value], None).unwrap()[0]
                };
                let ((mut body, mut results), mut test) =
                    (self.nested(&params, &carries, 0)?, Builder::new(params));
                results.push(with_counter(&mut body, Binary::Sub, 1));
                let goes_on = with_counter(&mut test, Binary::Gt, 0);
                Op::While(
                    While {
                        test: test.finish("test", vec![goes_on]).ok()?,
                        body: body.finish("body", results).ok()?,
                    }
                    .into(),
                )
            }
        };
        let results = self.b.push(op, &operands, None).ok()?;
        let is_small = |value: &Value| self.b.ty(*value).count().get().unwrap() <= MOST_ELEMENTS;
        self.pool.extend(
            results
                .into_iter()
                .filter(is_small)
                .map(|value| Known { value, bound: BOUND })
                .collect::<Vec<_>>(),
        );
        None
    }
}

fn extent(random: &mut Random) -> usize {
    let most = random.pick(&[3, 5, 12, 40, 70, 300]);
    1 + random.below(most)
}

fn generate<'a>(random: &'a mut Random, params: &[Type], depth: usize) -> Generator<'a> {
    let b = Builder::new(params.to_vec());
    let pool = b.params().map(|value| Known { value, bound: BOUND }).collect();
    let mut generator = Generator { random, b, pool, depth };
    for _ in 0..2 + generator.random.below(24 >> depth) {
        let kept = generator.step().and_then(|x| generator.tame(x));
        generator.pool.extend(kept);
    }
    generator
}

fn program(random: &mut Random) -> Function {
    let dtype = random.pick(&[DType::F32, DType::F32, DType::F64, DType::F64, DType::I32, DType::I64]);
    let mut shape: Vec<usize> = (0..1 + random.below(3)).map(|_| extent(random)).collect();
    if random.one_in(12) {
        shape[0] = MOST_ELEMENTS / shape[1..].iter().product::<usize>() / (2 + random.below(3));
    }
    while shape.iter().product::<usize>() > MOST_ELEMENTS / 2 || shape.contains(&0) {
        shape.remove(0);
    }
    let params = [&shape[shape.len() - 1..], &shape, &shape].map(|shape| Type::new(dtype, shape.to_vec()));
    let mut generator = generate(random, &params, 0);
    let results = (0..1 + generator.random.below(4)).map(|_| generator.any().value).collect();
    generator.b.finish("random", results).unwrap()
}

/// Asserts that `disagreement` finds none in the program of any of these seeds.
pub fn try_programs(seeds: std::ops::Range<u64>, disagreement: fn(&Function, &[Array]) -> Option<String>) {
    let mut failed = Vec::new();
    for seed in range_in("WENGERT_PROGRAMS").unwrap_or(seeds) {
        let mut random = Random(seed);
        let function = program(&mut random);
        let input = |ty| random.array(ty, |random| Scalar::I64(random.below(19) as i64 - 9));
        let inputs: Vec<_> = function.param_types().iter().map(input).collect();
        if let Some(fault) = catch_unwind(AssertUnwindSafe(|| disagreement(&function, &inputs)))
            .unwrap_or(Some("a panic".into()))
        {
            println!("seed {seed}: {fault}");
            if failed.is_empty() {
                println!("{function}\n{}", describe(&function, Stage::Fused, Target::X86_64V3).unwrap());
            }
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
