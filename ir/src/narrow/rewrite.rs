//! The ops that are not elementwise, on complex or narrow operands, in terms of ops on `f32`, `f64` and `i32`.
//!
//! They are written over [`Emit`], so that eager code computes what the pass writes.

use smallvec::SmallVec;

use crate::{Binary, DType, Dim, Marks, Op, Result, Scalar, Shape, Span, Type, Unary, dim};

/// What runs or records ops of one result, on any dtype.
pub trait Emit {
    /// An array, or what stands for one.
    type Value: Clone;

    /// The type of `x`.
    fn ty(x: &Self::Value) -> &Type;

    /// Whether the matrices of `x` are known to lie column by column.
    fn is_by_columns(x: &Self::Value) -> bool;

    /// The result of `op`.
    fn emit(&mut self, op: Op, operands: &[&Self::Value]) -> Result<Self::Value>;
}

type Few<T> = SmallVec<[T; 3]>;

fn with_pair(shape: &[Dim]) -> Shape {
    shape.iter().cloned().chain([2.into()]).collect()
}

/// An op that moves or adds complex numbers, as the same op on their pairs. A pad must fill both parts alike.
pub fn on_pairs<E: Emit>(out: &mut E, op: &Op, operands: &[&E::Value]) -> Result<E::Value> {
    let lifted = match op {
        Op::Reshape(shape) => Op::Reshape(with_pair(shape)),
        Op::Broadcast(shape) => Op::Broadcast(with_pair(shape)),
        Op::Transpose(axes) => Op::Transpose(axes.iter().copied().chain([axes.len()]).collect()),
        Op::Pad { span, fill } => {
            Op::Pad { span: span.clone(), fill: fill.parts().map_or(*fill, |[re, _]| re) }
        }
        _ => op.clone(),
    };
    let mut pairs = Few::new();
    for &x in operands {
        let ty = E::ty(x);
        pairs.push(match op {
            _ if ty.dtype.is_complex() => out.emit(Op::Pairs, &[x])?,
            Op::Gather { .. } | Op::Scatter { .. } => {
                out.emit(Op::Reshape(ty.shape.iter().cloned().chain([1.into()]).collect()), &[x])?
            }
            _ => x.clone(),
        });
    }
    let result = out.emit(lifted, &pairs.iter().collect::<Few<_>>())?;
    out.emit(Op::Pairs, &[&result])
}

/// An op that adds or compares halves or bytes, as the same op on their widened values. It rounds once.
pub fn in_wider<E: Emit>(out: &mut E, op: &Op, operands: &[&E::Value]) -> Result<E::Value> {
    let widen = |&x: &&E::Value| match E::ty(x).dtype {
        dtype if dtype.is_narrow() => out.emit(Op::Cast(dtype.widened()), &[x]),
        _ => Ok(x.clone()),
    };
    let wide = operands.iter().map(widen).collect::<Result<Few<_>>>()?;
    let result = out.emit(op.clone(), &wide.iter().collect::<Few<_>>())?;
    rounded(out, &result, E::ty(operands[0]).dtype, op.product_marks().is_some_and(|marks| marks.result))
}

/// `wide` in a narrow `dtype`. If it [is marked](Marks), a small negative number must not become −0, which is absent.
pub fn rounded<E: Emit>(out: &mut E, wide: &E::Value, dtype: DType, is_marked: bool) -> Result<E::Value> {
    let narrow = out.emit(Op::Cast(dtype), &[wide])?;
    if !is_marked {
        return Ok(narrow);
    }
    let presence = out.emit(Op::Unary(Unary::Presence), &[wide])?;
    let presence = out.emit(Op::Cast(dtype), &[&presence])?;
    out.emit(Op::Binary(Binary::MulPresent), &[&presence, &narrow])
}

/// A complex matrix product, as one real product of four times the terms. The larger operand is read as it lies.
pub fn product<E: Emit>(out: &mut E, op: &Op, a: &E::Value, b: &E::Value) -> Result<E::Value> {
    let (marks, rank) = (op.product_marks().expect("the op is a product"), E::ty(a).rank());
    let [m, n] = [&E::ty(a).shape[rank - 2], &E::ty(b).shape[rank - 1]].map(dim::number);
    if m == n || !E::is_by_columns(if m > n { a } else { b }) {
        return product_by_rows(out, op, a, b);
    }
    let transpose = Op::Transpose((0..rank - 2).chain([rank - 1, rank - 2]).collect());
    let (left, right) = (out.emit(transpose.clone(), &[b])?, out.emit(transpose.clone(), &[a])?);
    let op = if *op == Op::MatMul { Op::MatMul } else { Op::MatMulPresent(marks.transposed()) };
    let transposed = product_by_rows(out, &op, &left, &right)?;
    out.emit(transpose, &[&transposed])
}

/// As [`product`], which copies the larger operand unless it lies row by row.
fn product_by_rows<E: Emit>(out: &mut E, op: &Op, a: &E::Value, b: &E::Value) -> Result<E::Value> {
    let marks: Marks = op.product_marks().expect("the op is a product");
    let (rows, columns) = (E::ty(a).rank() - 2, E::ty(a).rank() - 1);
    let (m, n) = (E::ty(a).shape[rows].clone(), E::ty(b).shape[columns].clone());
    if dim::number(&m) >= dim::number(&n) {
        // The real part of an entry of `a` meets a row of `b`, and its imaginary part the same row times i.
        let turned = times_i(out, b, marks.operands[1])?;
        let both = out.emit(Op::Concat { axis: columns }, &[b, &turned])?;
        let (left, both) = (interleaved(out, a)?, out.emit(Op::Pairs, &[&both])?);
        let doubled = E::ty(b).with_len(rows, &E::ty(b).shape[rows] * 2).with_len(columns, &n * 2);
        let right = out.emit(Op::Reshape(doubled.shape), &[&both])?;
        let real = out.emit(op.clone(), &[&left, &right])?;
        return paired(out, &real, n);
    }
    // The real parts of `a` are stacked on its imaginary parts, whose product is then turned by i and added.
    let ([re, im], right) = (parts(out, a)?, interleaved(out, b)?);
    let left = out.emit(Op::Concat { axis: rows }, &[&re, &im])?;
    let real = out.emit(op.clone(), &[&left, &right])?;
    let both = paired(out, &real, n)?;
    let mut half =
        |start: Dim| out.emit(Op::Slice(Span { axis: rows, start, step: 1, len: m.clone() }), &[&both]);
    let (upper, lower) = (half(0.into())?, half(m.clone())?);
    let turned = times_i(out, &lower, marks.result)?;
    out.emit(Op::Binary(Binary::Add), &[&upper, &turned])
}

fn parts<E: Emit>(out: &mut E, z: &E::Value) -> Result<[E::Value; 2]> {
    Ok([out.emit(Op::Unary(Unary::Real), &[z])?, out.emit(Op::Unary(Unary::Imag), &[z])?])
}

fn times_i<E: Emit>(out: &mut E, z: &E::Value, is_marked: bool) -> Result<E::Value> {
    let [re, im] = parts(out, z)?;
    let negated = if is_marked {
        let minus_one = out.emit(Op::Scalar(Scalar::F64(-1.0).cast(E::ty(&im).dtype)), &[])?;
        out.emit(Op::Binary(Binary::MulPresent), &[&im, &minus_one])?
    } else {
        out.emit(Op::Unary(Unary::Neg), &[&im])?
    };
    out.emit(Op::Binary(Binary::Complex), &[&negated, &re])
}

/// Complex `[…, n]` as real `[…, 2n]`.
fn interleaved<E: Emit>(out: &mut E, z: &E::Value) -> Result<E::Value> {
    let (ty, pairs) = (E::ty(z), out.emit(Op::Pairs, &[z])?);
    let last = ty.rank() - 1;
    out.emit(Op::Reshape(ty.with_len(last, &ty.shape[last] * 2).shape), &[&pairs])
}

/// The inverse of [`interleaved`].
fn paired<E: Emit>(out: &mut E, x: &E::Value, n: Dim) -> Result<E::Value> {
    let ty = E::ty(x);
    let pairs = out.emit(Op::Reshape(with_pair(&ty.with_len(ty.rank() - 1, n).shape)), &[x])?;
    out.emit(Op::Pairs, &[&pairs])
}
