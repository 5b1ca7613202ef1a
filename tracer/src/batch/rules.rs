//! The batching rule of each primitive. At least one operand varies from example to example.

use smallvec::smallvec;
use wengert_ir::error::report;
use wengert_ir::library::Core;
use wengert_ir::{
    Binary, DType, Dim, ErrorKind, Exchange, Foreign, Library, Op, Operands, Part, Reduction, Result, Shape,
    Span, Type, Value, Window, dim,
};

use super::{Batcher, Lanes};
use crate::flow::{is_greatest, is_probed};
use crate::graph::{Emit, Few};

impl Batcher {
    pub(super) fn rule(&mut self, op: &Op, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let x = operands[0];
        let after = |shape: &Shape| [&self.size].into_iter().chain(shape).cloned().collect();
        let span = |span: &Span| Span { axis: span.axis + 1, ..span.clone() };
        let window = |window: Window| Window { axis: window.axis + 1, ..window };
        // Most ops become the same op, one axis further on.
        let shifted = match *op {
            Op::Reduce { kind, axes } => {
                Op::Reduce { kind, axes: axes.iter().map(|axis| axis + 1).collect() }
            }
            Op::Library(op) if op.signature().core != Core::Last => op.along(op.axis + 1).into(),
            Op::Reshape(ref shape) => Op::Reshape(after(shape)),
            Op::Transpose(ref axes) => {
                Op::Transpose([0].into_iter().chain(axes.iter().map(|k| k + 1)).collect())
            }
            Op::Slice(ref positions) => Op::Slice(span(positions)),
            Op::Pad { span: ref positions, fill } => Op::Pad { span: span(positions), fill },
            Op::Concat { axis } => Op::Concat { axis: axis + 1 },
            Op::Unfold { window: old, ref count, size } => {
                Op::Unfold { window: window(old), count: count.clone(), size }
            }
            Op::Fold { window: old, ref len } => Op::Fold { window: window(old), len: len.clone() },
            Op::Pairs | Op::Redirect | Op::Assert(_) => op.clone(),

            Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_) | Op::StopGradient | Op::Barrier => {
                return self.elementwise(op, operands).map(|result| smallvec![result]);
            }
            Op::Broadcast(ref shape) => {
                let (target, value) = (after(shape), self.with_rank(x, shape.len())?);
                return first(self.graph.broadcast(value, target));
            }
            Op::Gather { axis } => return first(self.broadcasting(Op::Gather { axis: axis + 1 }, operands)),
            Op::Scatter { axis, combine } => {
                let lifted =
                    [self.on_axis(x, 0)?, self.lifted(operands[1], 0)?, self.on_axis(operands[2], 0)?];
                return first(self.graph.emit(Op::Scatter { axis: axis + 1, combine }, &lifted));
            }
            Op::DynamicSlice { axis, ref len } => {
                return first(self.dynamic_slice(axis, len, x, operands[1]));
            }
            Op::DynamicUpdate { axis, combine } => {
                let (start, len) = (operands[1], self.lane_shape(operands[2])[axis].clone());
                let (op, place) = match start.varies() {
                    true => (Op::Scatter { axis: axis + 1, combine }, self.positions(x, start, axis, &len)?),
                    false => (Op::DynamicUpdate { axis: axis + 1, combine }, start.value),
                };
                let lifted = [self.on_axis(x, 0)?, place, self.on_axis(operands[2], 0)?];
                return first(self.graph.emit(op, &lifted));
            }
            Op::MatMul | Op::MatMulPresent(_) if !x.varies() && self.has_few_columns(operands[1]) => {
                return self.more_columns(op, operands, 1);
            }
            Op::MatMul | Op::MatMulPresent(_) => return first(self.matmul(op, x, operands[1])),
            Op::Convolve(ref convolution) => return self.convolution(op, convolution.gives, operands),
            Op::Foreign(ref foreign) if foreign.takes_batch && !x.varies() => {
                return self.foreign(foreign, operands);
            }
            Op::Foreign(_) => return self.lane_by_lane(op, operands),
            Op::Library(ref op) => return self.library(op, operands),

            Op::Call(ref callee) => return self.inline(callee, operands).map(Into::into),
            Op::Checkpoint(_) => return self.call(op, operands, 0),
            Op::Custom(_) if is_greatest(op) => return self.reduced(Reduction::Max, x).map(|x| smallvec![x]),
            Op::Custom(ref custom) if is_probed(custom) => return self.probed(custom, operands),
            Op::Custom(ref custom) => return self.custom(custom, operands),
            Op::Switch(ref branches) if x.varies() => return self.diverging_switch(op, branches, operands),
            Op::WithSize(ref sized) if x.varies() => return self.diverging_size(op, sized, operands),
            Op::Switch(_) | Op::WithSize(_) => return self.call(op, operands, 1),
            Op::While(ref repeat) => return self.repeat(op, repeat, operands),
            Op::Scan(ref scan) => return self.scan(scan, operands),

            Op::Print(_) => {
                let shown =
                    self.arrange(operands, &operands.iter().map(Lanes::varies).collect::<Few<_>>())?;
                return self.graph.push(op.clone(), &shown).map(|_| Few::new());
            }
            Op::Collective(ref collective) => {
                let (value, axis) = (self.graph.push(op.clone(), &[x.value])?[0], x.axis);
                let axis = match collective.exchange {
                    Exchange::Rank => None,
                    Exchange::Gather => axis.map(|axis| axis + 1),
                    Exchange::Sum | Exchange::Broadcast(_) | Exchange::Send(_) => axis,
                };
                return Ok(smallvec![Lanes { value, axis }]);
            }
            Op::Transfer => return self.transfer(x, operands[1]).map(|result| smallvec![result]),
            Op::DeviceOf => return Ok(smallvec![Lanes::shared(self.graph.emit(Op::DeviceOf, &[x.value])?)]),
            Op::Assign(_) => return Err(self.diverging_assignment()),
            Op::Scalar(_) | Op::Constant(_) | Op::Size(_) | Op::Iota { .. } => {
                unreachable!("it has no operands")
            }
        };
        let values = operands.iter().map(|&x| self.on_axis(x, 0)).collect::<Result<Operands>>()?;
        Ok(self.graph.push(shifted, &values)?.into_iter().map(Lanes::first).collect())
    }

    /// The examples lie on one device, so a handle varies only because a loop has stacked it beside values that do. The
    /// greatest is the real one, since a lane that made no step has 0.
    fn transfer(&mut self, x: Lanes, handle: Lanes) -> Result<Lanes> {
        let greatest = Op::Reduce { kind: wengert_ir::Reduction::Max, axes: [0].into_iter().collect() };
        let handle = if handle.varies() { self.graph.emit(greatest, &[handle.value])? } else { handle.value };
        Ok(Lanes { value: self.graph.emit(Op::Transfer, &[x.value, handle])?, ..x })
    }

    pub(super) fn diverging_assignment(&self) -> wengert_ir::Error {
        report(ErrorKind::Trace, "`vmap` cannot assign a variable differently for each example")
            .at(self.graph.site)
            .help("return the values, and assign outside `vmap`")
            .into()
    }

    /// Leaves the examples on the axis that they are on, if the operands agree on it.
    fn elementwise(&mut self, op: &Op, operands: &[Lanes]) -> Result<Lanes> {
        let ranks: Few<_> = operands.iter().map(|&x| self.lane_shape(x).len()).collect();
        let rank = ranks.iter().copied().max().unwrap_or(0);
        let axis = operands.iter().find_map(|x| x.axis).unwrap_or(0);
        let agrees = |(x, &own): (&Lanes, &usize)| x.axis.is_none_or(|at| at == axis && own == rank);
        let axis = if operands.iter().zip(&ranks).all(agrees) { axis } else { 0 };
        let aligned = |(&x, &own): (&Lanes, &usize)| match x.axis {
            Some(_) if axis == 0 => self.with_rank(x, rank),
            None if own + axis > rank => self.lifted(x, own + axis - rank),
            _ => Ok(x.value),
        };
        let values = operands.iter().zip(&ranks).map(aligned).collect::<Result<Operands>>()?;
        Ok(Lanes { value: self.graph.emit(op.clone(), &values)?, axis: Some(axis) })
    }

    /// For an op that broadcasts its operands' first axes itself.
    fn broadcasting(&mut self, op: Op, operands: &[Lanes]) -> Result<Value> {
        let values = operands.iter().map(|&x| self.lifted(x, 0)).collect::<Result<Operands>>()?;
        self.graph.emit(op, &values)
    }

    fn dynamic_slice(&mut self, axis: usize, len: &Dim, x: Lanes, start: Lanes) -> Result<Value> {
        let (op, place) = match start.varies() {
            true => (Op::Gather { axis: axis + 1 }, self.positions(x, start, axis, len)?),
            false => (Op::DynamicSlice { axis: axis + 1, len: len.clone() }, start.value),
        };
        let source = self.lifted(x, 0)?;
        self.graph.emit(op, &[source, place])
    }

    /// For each example, the `len` positions from its `start`, as indices for `axis` of `x`.
    fn positions(&mut self, x: Lanes, start: Lanes, axis: usize, len: &Dim) -> Result<Value> {
        let shape = self.lane_shape(x);
        let start = self.with_rank(start, shape.len())?;
        let graph = &mut self.graph;
        let start = graph.emit(Op::Cast(DType::I64), &[start])?;
        let (zero, end, last) =
            (graph.size(0.into())?, graph.size(shape[axis].clone())?, graph.size(&shape[axis] - len)?);
        let (negative, from_end) =
            (graph.binary(Binary::Lt, start, zero)?, graph.binary(Binary::Add, start, end)?);
        let start = graph.select(negative, from_end, start)?;
        let start = graph.binary(Binary::Max, start, zero)?;
        let start = graph.binary(Binary::Min, start, last)?;
        let offsets = graph.emit(Op::Iota { dtype: DType::I64, len: len.clone() }, &[])?;
        let along_axis = (axis..shape.len()).map(|k| if k == axis { len.clone() } else { 1.into() });
        let offsets = graph.reshape(offsets, along_axis.collect())?;
        graph.binary(Binary::Add, start, offsets)
    }

    /// With one shared matrix, the examples become more rows of a single product.
    fn matmul(&mut self, op: &Op, a: Lanes, b: Lanes) -> Result<Value> {
        let (left, right) = (self.lane_shape(a), self.lane_shape(b));
        let (rows, shared) = match (left.len(), a.varies(), b.varies()) {
            (2, true, false) => (a, b.value),
            (2, false, true) if right[1] == 1 => (b, self.graph.move_axis(a.value, 0, 1)?),
            _ => return self.broadcasting(op.clone(), &[a, b]),
        };
        let count = if a.varies() { &self.size * &left[0] } else { self.size.clone() };
        let rows = self.on_axis(rows, 0)?;
        let rows = self.graph.reshape(rows, smallvec![count, left[1].clone()])?;
        let op = match *op {
            Op::MatMulPresent(marks) if !a.varies() => Op::MatMulPresent(marks.transposed()),
            _ => op.clone(),
        };
        let product = self.graph.emit(op, &[rows, shared])?;
        self.graph.reshape(product, smallvec![self.size.clone(), left[0].clone(), right[1].clone()])
    }

    /// The examples become more of the axis that only the varying operand shares with the result, or else more groups.
    fn convolution(&mut self, op: &Op, gives: Part, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let parts = gives.others();
        let shared = (0..2).find(|&k| !operands[k].varies()).map(|k| parts[k]);
        let letter = shared
            .and_then(|shared| gives.letters().into_iter().find(|&letter| shared.axis_of(letter).is_none()))
            .unwrap_or('g');
        let (mut values, mut each): (Operands, _) =
            (operands.iter().map(|x| x.value).collect(), Dim::from(1));
        for (k, part) in parts.into_iter().enumerate() {
            let Some(axis) = part.axis_of(letter) else { continue };
            let mut shape = self.lane_shape(operands[k]);
            each = shape[axis].clone();
            shape[axis] = &self.size * &each;
            let beside = self.on_axis(operands[k], axis)?;
            values[k] = self.graph.reshape(beside, shape)?;
        }
        let result = self.graph.emit(op.clone(), &values)?;
        let (mut shape, axis) =
            (self.graph.shape(result), gives.axis_of(letter).expect("it is the result's"));
        shape[axis] = each;
        shape.insert(axis, self.size.clone());
        Ok(smallvec![Lanes { value: self.graph.reshape(result, shape)?, axis: Some(axis) }])
    }

    /// Whether a product by each example's matrix alone would be too narrow to fill a vector.
    fn has_few_columns(&self, b: Lanes) -> bool {
        matches!(&self.lane_shape(b)[..], [_, columns] if dim::number(columns).is_some_and(|n| (2..=4).contains(&n)))
    }

    /// One call for all the examples, which come first in every operand but the handle.
    fn foreign(&mut self, op: &Foreign, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let batched = |ty: &Type| Type::new(ty.dtype, [&self.size].into_iter().chain(&ty.shape));
        let op =
            Op::Foreign(Foreign { results: op.results.iter().map(batched).collect(), ..op.clone() }.into());
        let values = self.arrange(operands, &(0..operands.len()).map(|k| k > 0).collect::<Few<_>>())?;
        Ok(self.graph.push(op, &values)?.into_iter().map(Lanes::first).collect())
    }

    /// For an op whose core axes come last, the examples are one more batch axis, or else more right-hand sides.
    fn library(&mut self, op: &Library, operands: &[Lanes]) -> Result<Few<Lanes>> {
        let mut varying = (0..operands.len()).filter(|&k| operands[k].varies());
        if let (Some(k), None) = (varying.next(), varying.next())
            && op.signature().linear_in == Some(k)
            && op.signature().has_sides(k)
        {
            return self.more_columns(&Op::Library(*op), operands, k);
        }
        let values = operands.iter().map(|&x| self.lifted(x, 0)).collect::<Result<Operands>>()?;
        Ok(self.graph.push(Op::Library(*op), &values)?.into_iter().map(Lanes::first).collect())
    }

    /// Only operand `k` varies, so the others are read or factorised once, and the examples become more of its columns.
    fn more_columns(&mut self, op: &Op, operands: &[Lanes], k: usize) -> Result<Few<Lanes>> {
        let mut shape = self.lane_shape(operands[k]);
        let axis = shape.len() - 1;
        let columns = shape[axis].clone();
        shape[axis] = &self.size * &columns;
        // The examples go after a product's few columns, so that they are the axis that is vectorised.
        let after = usize::from(op.product_marks().is_some());
        let mut values: Operands = operands.iter().map(|x| x.value).collect();
        values[k] = self.on_axis(operands[k], axis + after)?;
        values[k] = self.graph.reshape(values[k], shape)?;
        let results = self.graph.push(op.clone(), &values)?;
        let split = |result: Value| {
            let mut shape = self.graph.shape(result);
            let last = shape.len() - 1;
            shape[last] = columns.clone();
            shape.insert(last + after, self.size.clone());
            Ok(Lanes { value: self.graph.reshape(result, shape)?, axis: Some(last + after) })
        };
        results.into_iter().map(split).collect()
    }
}

fn first(value: Result<Value>) -> Result<Few<Lanes>> {
    Ok(smallvec![Lanes::first(value?)])
}
