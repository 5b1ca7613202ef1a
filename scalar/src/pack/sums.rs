//! Writes long sums, side by side.
//!
//! A vector reduction adds in another order than the closure did. That is harmless among terms of one sign.
//! Otherwise it can cancel where the closure did not: the lanes of `1e16, -1e16, 1, …` each grow huge.
//! So the closure's order is kept, by a scan, wherever it could show.
//!
//! Invariant: the derivative is always that of the reduction, which is one op in either direction.

use indexmap::IndexMap;
use wengert_ir::{Binary, Builder, DType, Function, Op, Reduction, Result, Scalar, Scan, Type, Unary, Value};

use super::forms::{Batch, Order, Sum};
use crate::writer::Writer;

/// A sum that is this much smaller than its terms is added up again in order.
const CANCELLED: f64 = 1.0 / 4096.0;

/// Sums of one form. The operand for a batch holds its terms for each sum in turn.
pub(super) fn write(writer: &mut Writer, sums: &[&Sum], operands: &[Value]) -> Result<Value> {
    let (count, batches) = (sums.len(), &sums[0].batches[..]);
    let reduced = reduce(writer, count, batches, operands, true)?;
    let order = sums.iter().map(|sum| sum.order).max().expect("a pack has members");
    if order == Order::Any {
        return Ok(reduced);
    }
    // No derivative is taken of what follows.
    let mut detached = Vec::new();
    for &value in [reduced].iter().chain(operands) {
        detached.push(writer.op(Op::StopGradient, &[value])?);
    }
    let types: Vec<Type> = detached.iter().map(|&value| writer.builder.ty(value).clone()).collect();
    let ordered = in_order(sums, &types, writer)?;
    let value = if order == Order::Kept {
        writer.op(Op::Call(ordered), &detached)?
    } else {
        let is_sound = is_sound(writer, count, batches, detached[0], &detached[1..])?;
        let as_it_is = Builder::new(types);
        let first = as_it_is.params().take(1).collect();
        detached.insert(0, is_sound);
        writer.op(Op::Switch([ordered, as_it_is.finish("as_reduced", first)?].into()), &detached)?
    };
    writer.op(Op::Redirect, &[value, reduced])
}

/// Batches of one length are joined term by term before they are reduced, so that `a[i] - b[i]` cancels first.
fn reduce(
    writer: &mut Writer,
    count: usize,
    batches: &[Batch],
    operands: &[Value],
    is_signed: bool,
) -> Result<Value> {
    let mut by_length = IndexMap::new();
    for (batch, &term) in batches.iter().zip(operands) {
        let total = by_length.get(&batch.terms.len()).copied();
        let total = match (total, is_signed && batch.is_negated) {
            (None, false) => term,
            (None, true) => writer.op(Op::Unary(Unary::Neg), &[term])?,
            (Some(total), false) => writer.op(Op::Binary(Binary::Add), &[total, term])?,
            (Some(total), true) => writer.op(Op::Binary(Binary::Sub), &[total, term])?,
        };
        by_length.insert(batch.terms.len(), total);
    }
    let mut total = None;
    for (len, mut terms) in by_length {
        if len > 1 {
            terms = writer.vector(terms, count * len)?;
            if count > 1 {
                terms = writer.reshape(terms, [count, len])?;
            }
            let axes = [usize::from(count > 1)].into_iter().collect();
            terms = writer.op(Op::Reduce { kind: Reduction::Sum, axes }, &[terms])?;
        }
        total = Some(match total {
            None => terms,
            Some(total) => writer.op(Op::Binary(Binary::Add), &[total, terms])?,
        });
    }
    Ok(total.expect("a sum has terms"))
}

/// Whether every one of the sums `reduced` is finite, and not far below the magnitudes of its terms.
fn is_sound(
    writer: &mut Writer,
    count: usize,
    batches: &[Batch],
    reduced: Value,
    operands: &[Value],
) -> Result<Value> {
    let magnitudes = operands
        .iter()
        .map(|&terms| writer.op(Op::Unary(Unary::Abs), &[terms]))
        .collect::<Result<Vec<_>>>()?;
    let bound = reduce(writer, count, batches, &magnitudes, false)?;
    let fraction = writer.op(Op::Scalar(Scalar::F64(CANCELLED)), &[])?;
    let least = writer.op(Op::Binary(Binary::Mul), &[bound, fraction])?;
    let magnitude = writer.op(Op::Unary(Unary::Abs), &[reduced])?;
    let is_sound = writer.op(Op::Binary(Binary::Lt), &[least, magnitude])?;
    writer.all(is_sound)
}

/// `(the reductions, operands…) -> the sums`, each added up in the closure's order.
fn in_order(sums: &[&Sum], types: &[Type], outer: &Writer) -> Result<Function> {
    let mut writer = Writer { builder: Builder::new(types.iter().cloned()), site: outer.site };
    let (count, batches, len) = (sums.len(), &sums[0].batches, sums[0].sequence.len());
    // A row for each term, batch by batch, and a column for each sum.
    let mut blocks = Vec::new();
    for (batch, mut terms) in batches.iter().zip(writer.builder.params().skip(1)) {
        if batch.is_negated {
            terms = writer.op(Op::Unary(Unary::Neg), &[terms])?;
        }
        terms = writer.vector(terms, count * batch.terms.len())?;
        if count > 1 {
            terms = writer.reshape(terms, [count, batch.terms.len()])?;
            terms = writer.op(Op::Transpose([1, 0].into_iter().collect()), &[terms])?;
        }
        blocks.push(terms);
    }
    let mut rows = writer.op(Op::Concat { axis: 0 }, &blocks)?;
    let mut start = writer.op(Op::Scalar(Scalar::F64(-0.0)), &[])?;
    if count == 1 {
        rows = writer.pick(rows, &rows_in_order(sums))?;
    } else {
        start = writer.vector(start, count)?;
        if !sums.iter().all(|sum| sum.sequence.is_sorted()) {
            let indices: Vec<_> = rows_in_order(sums).into_iter().map(Scalar::I64).collect();
            let indices = writer.constants(DType::I64, &indices)?;
            let indices = writer.reshape(indices, [len, count])?;
            rows = writer.op(Op::Gather { axis: 0 }, &[rows, indices])?;
        }
    }
    let body = addition(if count > 1 { Type::new(DType::F64, [count]) } else { Type::scalar(DType::F64) })?;
    let scan = Scan { body, len: len.into(), carries: 1, xs: 1, reverse: false };
    let totals = writer.op(Op::Scan(scan.into()), &[start, rows])?;
    writer.builder.finish("in_order", vec![totals])
}

/// For each step, and within it each sum: where the term that is added then lies when the batches are joined.
fn rows_in_order(sums: &[&Sum]) -> Vec<i64> {
    let mut batch_starts = vec![0];
    for batch in &sums[0].batches {
        batch_starts.push(batch_starts[batch_starts.len() - 1] + batch.terms.len() as i64);
    }
    let mut rows = vec![0; sums[0].sequence.len() * sums.len()];
    for (column, sum) in sums.iter().enumerate() {
        let mut next = batch_starts.clone();
        for (step, &batch) in sum.sequence.iter().enumerate() {
            rows[step * sums.len() + column] = next[batch as usize];
            next[batch as usize] += 1;
        }
    }
    rows
}

fn addition(ty: Type) -> Result<Function> {
    let mut builder = Builder::new([ty.clone(), ty]);
    let operands: Vec<Value> = builder.params().collect();
    let sum = builder.push(Op::Binary(Binary::Add), &operands, None)?;
    builder.finish("add", sum.into_vec())
}
