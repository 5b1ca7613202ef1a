//! Writes long sums, side by side.
//!
//! A vector reduction adds in another order than the closure did. That is harmless among terms of one sign.
//! Otherwise it can cancel where the closure did not: the lanes of `1e16, -1e16, 1, …` each grow huge.
//! So the closure's order is kept, by a scan, wherever it could show.
//!
//! Invariant: the derivative is always that of the reduction, which is one op in either direction.

use indexmap::IndexMap;
use wengert_ir::{Binary, Builder, DType, Function, Op, Reduction, Result, Scalar, Scan, Type, Unary, Value};

use super::forms::{Order, Run, Sum};
use crate::writer::Writer;

/// A sum that is this much smaller than its terms is added up again in order.
const CANCELLED: f64 = 1.0 / 4096.0;

/// Sums of one form. The operand for a run holds its terms for each sum in turn.
pub(super) fn write(writer: &mut Writer, sums: &[&Sum], operands: &[Value]) -> Result<Value> {
    let (count, runs) = (sums.len(), &sums[0].runs[..]);
    let quick = reduce(writer, count, runs, operands, true)?;
    let order = sums.iter().map(|sum| sum.order).max().expect("a pack has members");
    if order == Order::Any {
        return Ok(quick);
    }
    // No derivative is taken of what follows.
    let mut fixed = Vec::new();
    for &value in [quick].iter().chain(operands) {
        fixed.push(writer.op(Op::StopGradient, &[value])?);
    }
    let types: Vec<Type> = fixed.iter().map(|&value| writer.builder.ty(value).clone()).collect();
    let careful = in_order(sums, &types, writer)?;
    let value = if order == Order::Kept {
        writer.op(Op::Call(careful), &fixed)?
    } else {
        let is_sound = is_sound(writer, count, runs, fixed[0], &fixed[1..])?;
        let as_it_is = Builder::new(types);
        let first = as_it_is.params().take(1).collect();
        fixed.insert(0, is_sound);
        writer.op(Op::Switch([careful, as_it_is.finish("as_reduced", first)?].into()), &fixed)?
    };
    writer.op(Op::Redirect, &[value, quick])
}

/// Runs of one length are joined term by term before they are reduced, so that `a[i] - b[i]` cancels first.
fn reduce(
    writer: &mut Writer,
    count: usize,
    runs: &[Run],
    operands: &[Value],
    is_signed: bool,
) -> Result<Value> {
    let mut by_length = IndexMap::new();
    for (run, &term) in runs.iter().zip(operands) {
        let total = by_length.get(&run.terms.len()).copied();
        let total = match (total, is_signed && run.is_negated) {
            (None, false) => term,
            (None, true) => writer.op(Op::Unary(Unary::Neg), &[term])?,
            (Some(total), false) => writer.op(Op::Binary(Binary::Add), &[total, term])?,
            (Some(total), true) => writer.op(Op::Binary(Binary::Sub), &[total, term])?,
        };
        by_length.insert(run.terms.len(), total);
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

/// Whether every one of the sums `quick` is finite, and not far below the magnitudes of its terms.
fn is_sound(
    writer: &mut Writer,
    count: usize,
    runs: &[Run],
    quick: Value,
    operands: &[Value],
) -> Result<Value> {
    let magnitudes = operands
        .iter()
        .map(|&terms| writer.op(Op::Unary(Unary::Abs), &[terms]))
        .collect::<Result<Vec<_>>>()?;
    let bound = reduce(writer, count, runs, &magnitudes, false)?;
    let fraction = writer.op(Op::Scalar(Scalar::F64(CANCELLED)), &[])?;
    let least = writer.op(Op::Binary(Binary::Mul), &[bound, fraction])?;
    let magnitude = writer.op(Op::Unary(Unary::Abs), &[quick])?;
    let is_sound = writer.op(Op::Binary(Binary::Lt), &[least, magnitude])?;
    writer.all(is_sound)
}

/// `(the reductions, operands…) -> the sums`, each added up in the closure's order.
fn in_order(sums: &[&Sum], types: &[Type], outer: &Writer) -> Result<Function> {
    let mut writer = Writer { builder: Builder::new(types.iter().cloned()), site: outer.site };
    let (count, runs, len) = (sums.len(), &sums[0].runs, sums[0].sequence.len());
    let (mut pieces, mut starts) = (Vec::new(), vec![0]);
    for (run, mut terms) in runs.iter().zip(writer.builder.params().skip(1)) {
        if run.is_negated {
            terms = writer.op(Op::Unary(Unary::Neg), &[terms])?;
        }
        starts.push(starts[pieces.len()] + count * run.terms.len());
        pieces.push(writer.vector(terms, count * run.terms.len())?);
    }
    // A row for each step, and a column for each sum.
    let mut positions = vec![0; len * count];
    for (column, sum) in sums.iter().enumerate() {
        let mut next: Vec<usize> =
            runs.iter().zip(&starts).map(|(run, start)| start + column * run.terms.len()).collect();
        for (row, &run) in sum.sequence.iter().enumerate() {
            positions[row * count + column] = next[run as usize] as i64;
            next[run as usize] += 1;
        }
    }
    let joined = writer.op(Op::Concat { axis: 0 }, &pieces)?;
    let (mut rows, mut start) =
        (writer.pick(joined, &positions)?, writer.op(Op::Scalar(Scalar::F64(-0.0)), &[])?);
    if count > 1 {
        (rows, start) = (writer.reshape(rows, [len, count])?, writer.vector(start, count)?);
    }
    let body = addition(if count > 1 { Type::new(DType::F64, [count]) } else { Type::scalar(DType::F64) })?;
    let scan = Scan { body, len: len.into(), carries: 1, xs: 1, reverse: false };
    let totals = writer.op(Op::Scan(scan.into()), &[start, rows])?;
    writer.builder.finish("in_order", vec![totals])
}

fn addition(ty: Type) -> Result<Function> {
    let mut builder = Builder::new([ty.clone(), ty]);
    let operands: Vec<Value> = builder.params().collect();
    let sum = builder.push(Op::Binary(Binary::Add), &operands, None)?;
    builder.finish("add", sum.into_vec())
}
