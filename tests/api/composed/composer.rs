//! Composes functions from any ops, sizes and nested functions. It proposes, and the shape rules choose.
//!
//! Invariant: floats stay small whole numbers, so that every order of evaluation gives the same result.

use wengert_ir::{
    Binary, Builder, Combine, DType, Dim, Function, Op, Reduction, Result, Scalar, Scan, Shape, Span, Type,
    Unary, Value, While, Window, WithSize, dim, shape,
};
use wengert_tape::seam::library_op;

use crate::seeded::Random;

/// The signature has the first. A `with_size` binds any, and so may hide another.
pub const NAMES: [&str; 3] = ["n", "t", "u"];
/// The greatest value of a name.
pub const LONGEST: i64 = 6;
const MOST_ELEMENTS: i64 = 3000;
const DTYPES: [DType; DType::ALL.len()] = DType::ALL;
const HUGE: [i64; 5] = [1 << 31, 1 << 32, 1 << 40, 1 << 62, i64::MAX];

/// A function of a few random types, an `i64` and a vector of the size `n`.
pub fn compose(random: &mut Random) -> Result<Function> {
    let mut composer =
        Composer { random, builder: Builder::default(), values: Vec::new(), late: None, depth: 0 };
    let mut types = vec![Type::scalar(DType::I64), Type::new(DType::F64, [dim::named(NAMES[0])])];
    for _ in 0..2 {
        let shape: Vec<i64> = (0..composer.random.below(4)).map(|_| composer.length()).collect();
        types.push(Type::new(composer.random.pick(&DTYPES), shape));
    }
    composer.nested(&types, None, |inner| {
        let last = inner.values.iter().rev().take(3).copied().collect::<Vec<_>>();
        Ok([vec![inner.digest()?], last].concat())
    })
}

struct Composer<'a> {
    random: &'a mut Random,
    builder: Builder,
    /// What later ops may take.
    values: Vec<Value>,
    /// The size that the nearest `with_size` binds.
    late: Option<&'static str>,
    depth: usize,
}

/// Whether a value of this type is quick to compute. An empty one may have any other lengths.
fn is_small(ty: &Type) -> bool {
    let longest = |len: &Dim| dim::number(&dim::substitute(len, &|_| Some(LONGEST.into())));
    let count = ty.shape.iter().try_fold(1_i64, |count, len| count.checked_mul(longest(len)?.max(1)));
    ty.rank() <= 5 && (ty.shape.contains(&0.into()) || count.is_some_and(|count| count <= MOST_ELEMENTS))
}

impl Composer<'_> {
    fn one_in(&mut self, odds: usize) -> bool {
        self.random.one_in(odds)
    }

    fn length(&mut self) -> i64 {
        self.random.pick(&[0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 9, 12])
    }

    /// A step or a distance.
    fn stride(&mut self) -> i64 {
        if self.one_in(8) { self.random.pick(&HUGE) } else { self.random.pick(&[1, 1, 1, 2, 3]) }
    }

    /// A name that is in scope, or rarely any.
    fn name(&mut self) -> Dim {
        let own = self.late.unwrap_or(NAMES[0]);
        dim::named(if self.one_in(30) { self.random.pick(&NAMES) } else { own })
    }

    fn size(&mut self) -> Dim {
        match self.random.below(if self.late.is_some() { 90 } else { 16 }) {
            0 => self.name(),
            1 => self.name() * self.stride() - self.length(),
            2 => (self.name() + 1) / 2,
            _ if self.one_in(15) => self.random.pick(&HUGE).into(),
            _ => self.length().into(),
        }
    }

    /// The length of a scan or of a first axis.
    fn rows(&mut self) -> Dim {
        let is_named = self.one_in(4) != self.late.is_some();
        if is_named { self.name() } else { self.length().min(5).into() }
    }

    fn ty(&self, value: Value) -> Type {
        self.builder.ty(value).clone()
    }

    fn is_late(&self, value: Value) -> bool {
        self.late.is_some_and(|name| self.ty(value).shape.iter().any(|len| dim::mentions(len, name)))
    }

    /// Any value, and more often a recent one.
    fn any(&mut self) -> Value {
        let recent = self.values.len().saturating_sub(3) * usize::from(self.one_in(2));
        self.random.pick(&self.values[recent..])
    }

    /// Up to `most` values. Few are sized at run time, unless they `may_be_late`.
    fn some(&mut self, most: usize, may_be_late: bool) -> Vec<Value> {
        let (mut values, is_rare) = ((0..most).map(|_| self.any()).collect::<Vec<_>>(), self.one_in(20));
        values.retain(|&value| may_be_late || is_rare || !self.is_late(value));
        values
    }

    fn emit(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.builder.push(op, operands, None)?[0])
    }

    fn with_number(&mut self, op: Binary, x: Value, number: i64) -> Result<Value> {
        let number = self.emit(Op::Scalar(Scalar::I64(number).cast(self.ty(x).dtype)), &[])?;
        self.emit(Op::Binary(op), &[x, number])
    }

    /// `x` in any dtype. A complex number and a real one stand for each other in a way that shows both parts.
    fn converted(&mut self, mut x: Value, dtype: DType) -> Result<Value> {
        if self.ty(x).dtype.is_complex() && !dtype.is_complex() {
            let (re, im) =
                (self.emit(Op::Unary(Unary::Real), &[x])?, self.emit(Op::Unary(Unary::Imag), &[x])?);
            let weighted = self.with_number(Binary::Mul, im, 3)?;
            x = self.emit(Op::Binary(Binary::Add), &[re, weighted])?;
        } else if dtype.is_complex() && !self.ty(x).dtype.is_complex() {
            let re = self.emit(Op::Cast(dtype.real()), &[x])?;
            let im = self.with_number(Binary::Rem, re, 3)?;
            x = self.emit(Op::Binary(Binary::Complex), &[re, im])?;
        }
        self.emit(Op::Cast(dtype), &[x])
    }

    /// `x` modulo 13, in each part.
    fn bounded(&mut self, x: Value) -> Result<Value> {
        if !self.ty(x).dtype.is_complex() {
            return self.with_number(Binary::Rem, x, 13);
        }
        if self.one_in(2) {
            let pairs = self.emit(Op::Pairs, &[x])?;
            return self.bounded(pairs).and_then(|pairs| self.emit(Op::Pairs, &[pairs]));
        }
        let [re, im] = [Unary::Real, Unary::Imag]
            .map(|part| self.emit(Op::Unary(part), &[x]).and_then(|x| self.bounded(x)));
        self.emit(Op::Binary(Binary::Complex), &[re?, im?])
    }

    /// An `i64` scalar that depends on the place of every element of `x`.
    fn summary(&mut self, x: Value) -> Result<Value> {
        let ty = self.ty(x);
        if self.is_late(x) {
            let params = [Type::scalar(DType::I64), Type::new(ty.dtype, &ty.shape[1..])];
            let body = self.function(&params, None, |inner| Ok(vec![inner.digest()?]))?;
            let zero = self.emit(Op::Scalar(Scalar::I64(0)), &[])?;
            let scan = Scan { body, len: ty.shape[0].clone(), carries: 1, xs: 1, reverse: false };
            return self.emit(Op::Scan(scan.into()), &[zero, x]);
        }
        let flat = self.emit(Op::Reshape([ty.count()].into_iter().collect()), &[x])?;
        let terms = self.converted(flat, DType::I64)?;
        let places = self.emit(Op::Iota { dtype: DType::I64, len: ty.count() }, &[])?;
        let weights = self.with_number(Binary::Add, places, 1)?;
        let terms = self.emit(Op::Binary(Binary::Mul), &[terms, weights])?;
        self.emit(Op::Reduce { kind: Reduction::Sum, axes: [0].into_iter().collect() }, &[terms])
    }

    /// An `i64` scalar that depends on most values, so that a wrong one shows.
    fn digest(&mut self) -> Result<Value> {
        let mut digest = self.emit(Op::Scalar(Scalar::I64(1)), &[])?;
        for value in self.values.clone() {
            let (shifted, summary) = (self.with_number(Binary::Mul, digest, 31)?, self.summary(value)?);
            digest = self.emit(Op::Binary(Binary::Add), &[shifted, summary])?;
        }
        Ok(digest)
    }

    /// A value of the type `ty`: often one that is there, and otherwise made from one.
    fn of_type(&mut self, ty: &Type) -> Result<Value> {
        let alike: Vec<Value> = self.values.iter().copied().filter(|&value| self.ty(value) == *ty).collect();
        if !alike.is_empty() && !self.one_in(4) {
            return Ok(self.random.pick(&alike));
        }
        let source = self.any();
        let mut number = self.summary(source)?;
        if let Some(len) = ty.shape.last().filter(|len| dim::number(len).is_some_and(|len| len < 100)) {
            let places = self.emit(Op::Iota { dtype: DType::I64, len: len.clone() }, &[])?;
            number = self.emit(Op::Binary(Binary::Add), &[number, places])?;
        }
        let number = self.with_number(Binary::Rem, number, 11)?;
        let number = self.with_number(Binary::Sub, number, 3)?;
        let number = self.converted(number, ty.dtype)?;
        self.emit(Op::Broadcast(ty.shape.clone()), &[number])
    }

    fn function(
        &mut self,
        params: &[Type],
        late: Option<&'static str>,
        results: impl FnOnce(&mut Composer<'_>) -> Result<Vec<Value>>,
    ) -> Result<Function> {
        let builder = Builder::new(params.to_vec());
        let values = builder.params().collect();
        let mut inner = Composer { random: self.random, builder, values, late, depth: self.depth + 1 };
        let results = results(&mut inner)?;
        inner.builder.finish("f", results)
    }

    /// A function of random ops.
    fn nested(
        &mut self,
        params: &[Type],
        late: Option<&'static str>,
        results: impl FnOnce(&mut Composer<'_>) -> Result<Vec<Value>>,
    ) -> Result<Function> {
        self.function(params, late, |inner| {
            let scalar = inner.emit(Op::Scalar(Scalar::F64(2.0)), &[])?;
            inner.values.insert(0, scalar);
            for _ in 0..inner.random.below(20 / inner.depth) {
                // A proposal that a rule refuses leaves only unused nodes behind.
                let is_control = inner.depth < 4 && inner.one_in(2 + inner.depth);
                let made = if is_control { inner.control() } else { inner.primitive() };
                inner.values.extend(made.unwrap_or_default());
            }
            results(inner)
        })
    }

    fn primitive(&mut self) -> Result<Vec<Value>> {
        let x = self.any();
        let (op, mut operands) = self.proposal(x)?;
        let types: Vec<Type> = operands.iter().map(|&value| self.ty(value)).collect();
        let ty = shape::infer(&op, &types.iter().collect::<Vec<_>>())?;
        if !is_small(&ty) {
            return Ok(Vec::new());
        }
        let grows = matches!(
            op,
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul)
                | Op::Cast(_)
                | Op::Reduce { .. }
                | Op::Library(_)
                | Op::Fold { .. }
                | Op::Scatter { combine: Combine::Add, .. }
                | Op::DynamicUpdate { combine: Combine::Add, .. }
                | Op::MatMul
        );
        if matches!(op, Op::Cast(_)) && types[0].dtype.is_integer() {
            operands[0] = self.with_number(Binary::Rem, x, 13)?;
        }
        let result = self.emit(op, &operands)?;
        Ok(vec![if grows && ty.dtype.is_inexact() { self.bounded(result)? } else { result }])
    }

    /// An op on `x`, and all its operands.
    fn proposal(&mut self, x: Value) -> Result<(Op, Vec<Value>)> {
        let ty = self.ty(x);
        // Most ops on a value that is sized at run time work by row, since the compiler refuses the others.
        let first = usize::from(self.is_late(x) && !self.one_in(20));
        let axis = first + self.random.below(ty.rank().saturating_sub(first).max(1));
        let combine = self.random.pick(&[Combine::Add, Combine::Replace]);
        let unary = |op| Ok((op, vec![x]));
        match self.random.below(if first == 1 || axis >= ty.rank() { 11 } else { 20 }) {
            0 if ty.dtype.is_complex() => unary(self.random.pick(&[
                Op::Unary(Unary::Neg),
                Op::Unary(Unary::Conj),
                Op::Unary(Unary::Imag),
                Op::Pairs,
            ])),
            0 => unary(Op::Unary(self.random.pick(&[Unary::Neg, Unary::Abs, Unary::Not]))),
            1 | 2 => {
                use Binary::{Add, And, Lt, Max, Mul, Sub};
                let suffix = Type::new(ty.dtype, &ty.shape[self.random.below(ty.rank() + 1)..]);
                Ok((
                    Op::Binary(self.random.pick(&[Add, Sub, Mul, Max, Lt, And])),
                    vec![x, self.of_type(&suffix)?],
                ))
            }
            3 => Ok((Op::Select, vec![self.of_type(&ty.with_dtype(DType::Bool))?, x, self.of_type(&ty)?])),
            4 if ty.dtype.is_wide_float() && self.one_in(2) => {
                Ok((Op::Binary(Binary::Complex), vec![x, self.of_type(&ty)?]))
            }
            4 => unary(Op::Cast(self.random.pick(&DTYPES))),
            5 => {
                let kind =
                    self.random.pick(&[Reduction::Sum, Reduction::Sum, Reduction::Max, Reduction::Any]);
                unary(Op::Reduce { kind, axes: (first..ty.rank()).filter(|_| self.one_in(2)).collect() })
            }
            6 => {
                let (kept, rest) = ty.shape.split_at(axis.min(ty.rank()));
                let (count, part) = (Type::new(ty.dtype, rest).count(), self.size());
                let parts = if self.one_in(2) { vec![count] } else { vec![&count / &part, part] };
                unary(Op::Reshape(kept.iter().cloned().chain(parts).collect()))
            }
            7 if axis < ty.rank() && self.one_in(2) => {
                let mut axes: Vec<usize> = (0..ty.rank()).collect();
                axes.swap(axis, ty.rank() - 1);
                unary(Op::Transpose(axes.into()))
            }
            7 | 8 => {
                let mut shape: Shape =
                    ty.shape.iter().map(|len| if *len == 1 { self.size() } else { len.clone() }).collect();
                if first == 0 {
                    shape.insert(0, self.rows());
                }
                unary(Op::Broadcast(shape))
            }
            9 => {
                let step = self.stride() * self.random.pick(&[1, 1, -1]);
                let span = Span { axis, start: self.size() / 2, step, len: self.size() };
                let fill = Scalar::I64(1).cast(ty.dtype);
                unary(if self.one_in(2) { Op::Slice(span) } else { Op::Pad { span, fill } })
            }
            10 => Ok((Op::Concat { axis }, vec![x, self.of_type(&ty)?])),
            11..=13 => {
                let window = Window { axis, step: self.stride() as usize, dilation: self.stride() as usize };
                let (len, size) = (self.size(), self.length().min(3) as usize);
                unary(if self.one_in(2) {
                    Op::Unfold { window, count: len / 2, size }
                } else {
                    Op::Fold { window, len: len * 3 }
                })
            }
            14 | 15 => {
                let picked = ty.with_len(axis, self.length().into());
                let indices = self.of_small(&picked.with_dtype(DType::I64), x)?;
                match self.one_in(2) {
                    true => Ok((Op::Gather { axis }, vec![x, indices])),
                    false => {
                        Ok((Op::Scatter { axis, combine }, vec![x, indices, self.of_small(&picked, x)?]))
                    }
                }
            }
            16 | 17 => {
                let (start, len) = (self.of_type(&Type::scalar(DType::I64))?, self.size() / 2);
                match self.one_in(2) {
                    true => Ok((Op::DynamicSlice { axis, len }, vec![x, start])),
                    false => Ok((
                        Op::DynamicUpdate { axis, combine },
                        vec![x, start, self.of_small(&ty.with_len(axis, len), x)?],
                    )),
                }
            }
            18 if ty.rank() >= 2 => {
                let (rows, columns) = (ty.rank() - 2, ty.rank() - 1);
                let right = ty.with_len(rows, ty.shape[columns].clone()).with_len(columns, self.size());
                Ok((Op::MatMul, vec![x, self.of_small(&right, x)?]))
            }
            _ if self.one_in(2) => {
                unary(library_op("cumsum").along(axis).with("reverse", self.one_in(2)).into())
            }
            _ => unary(library_op("argsort").along(axis).into()),
        }
    }

    /// A value of the type `ty`, unless that is too large to compute, and then `fallback`.
    fn of_small(&mut self, ty: &Type, fallback: Value) -> Result<Value> {
        if is_small(ty) { self.of_type(ty) } else { Ok(fallback) }
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// A function of `params` that returns a digest, and then values of the types `results`.
    fn returning(&mut self, params: &[Type], results: &[Type]) -> Result<Function> {
        self.nested(params, self.late, |inner| {
            let digest = inner.digest();
            [digest].into_iter().chain(results.iter().map(|ty| inner.of_type(ty))).collect()
        })
    }

    fn control(&mut self) -> Result<Vec<Value>> {
        let (number, captures) = (self.of_type(&Type::scalar(DType::I64))?, self.some(2, true));
        let (op, operands) = match self.random.below(if self.late.is_some() { 9 } else { 12 }) {
            0 => {
                let callee =
                    self.nested(&self.types(&captures), self.late, |inner| Ok(inner.some(2, true)))?;
                (if self.one_in(2) { Op::Call(callee) } else { Op::Checkpoint(callee) }, captures)
            }
            1 => {
                let (likes, params) = (self.some(2, false), self.types(&captures));
                let branches =
                    (0..=self.random.below(3)).map(|_| self.returning(&params, &self.types(&likes)));
                (Op::Switch(branches.collect::<Result<_>>()?), [vec![number], captures].concat())
            }
            2 => self.repeat(number, captures)?,
            3..=7 => self.scan(number, captures)?,
            _ => {
                let (name, passed) = (self.random.pick(&NAMES), self.some(2, false));
                let body = self.nested(&self.types(&passed), Some(name), |inner| {
                    Ok([vec![inner.digest()?], inner.some(1, false)].concat())
                })?;
                let size = self.with_number(Binary::Rem, number, LONGEST + 2)?;
                let size = self.with_number(Binary::Sub, size, 1)?;
                (Op::WithSize(WithSize { name: name.into(), body }.into()), [vec![size], passed].concat())
            }
        };
        Ok(self.builder.push(op, &operands, None)?.into_vec())
    }

    fn scan(&mut self, number: Value, captures: Vec<Value>) -> Result<(Op, Vec<Value>)> {
        let (len, carries) = (self.rows(), self.some(2, false));
        let mut xs = self.some(4, true);
        xs.retain(|&x| self.ty(x).shape.first() == Some(&len));
        let operands = [&[number], &carries[..], &xs, &captures].concat();
        let (mut params, carried) = (self.types(&operands), self.types(&carries));
        params[1 + carries.len()..][..xs.len()].iter_mut().for_each(|row| drop(row.shape.remove(0)));
        let body = self.nested(&params, self.late, |inner| {
            let mut results = vec![inner.digest()?];
            for ty in &carried {
                results.push(inner.of_type(ty)?);
            }
            let mut rows = inner.some(2, false);
            rows.retain(|&row| {
                is_small(&Type::new(DType::Bool, [&len].into_iter().chain(&inner.ty(row).shape)))
            });
            Ok([results, rows].concat())
        })?;
        let scan = Scan { body, len, carries: 1 + carries.len(), xs: xs.len(), reverse: self.one_in(3) };
        Ok((Op::Scan(scan.into()), operands))
    }

    /// A loop whose first carry counts down.
    fn repeat(&mut self, number: Value, captures: Vec<Value>) -> Result<(Op, Vec<Value>)> {
        let (trips, carries) = (self.with_number(Binary::Rem, number, 4)?, self.some(2, false));
        let operands = [&[trips, number], &carries[..], &captures].concat();
        let (params, carried) = (self.types(&operands), self.types(&carries));
        let test = self.function(&params, self.late, |inner| {
            Ok(vec![inner.with_number(Binary::Gt, inner.values[0], 0)?])
        })?;
        let body = self.nested(&params, self.late, |inner| {
            let left = inner.builder.params().next().expect("the count is a parameter");
            let first = [inner.with_number(Binary::Sub, left, 1), inner.digest()];
            first.into_iter().chain(carried.iter().map(|ty| inner.of_type(ty))).collect()
        })?;
        Ok((Op::While(While { test, body }.into()), operands))
    }
}
