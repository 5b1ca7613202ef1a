//! Finds where a few elements of a view lie in what it is a view of, in time that does not depend on its size.

use smallvec::smallvec;
use wengert_ir::{Binary, DType, Dim, Op, Result, Type};

use crate::Tensor;
use crate::diff::record::{Saved, Step};
use crate::dispatch::{Operation, composed, primitive};
use crate::ops::create::{iota, size};
use crate::ops::elementwise::binary;
use crate::ops::shape::reshape;

/// An op whose every element is one of its first operand's.
#[derive(Clone)]
pub(crate) struct View {
    pub(super) op: Op,
    pub(super) positions: Option<Tensor>,
    pub(super) operand: Type,
}

/// For each axis, a vector with the position on it of each element that is followed.
type Coordinates = Vec<Tensor>;

impl View {
    pub fn of(step: &Step) -> Result<Option<Self>> {
        let Operation::Primitive(op) = &step.op else { return Ok(None) };
        let positions = match op {
            Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_) | Op::Unfold { .. } => None,
            Op::Gather { .. } | Op::DynamicSlice { .. } => Some(step.operand(1).clone()),
            _ => return Ok(None),
        };
        let operand = match &step.operands[0].saved {
            Saved::Value(value) => value.ty()?.clone(),
            Saved::Type(ty) => (**ty).clone(),
            Saved::Nothing => return Ok(None),
        };
        Ok(Some(Self { op: op.clone(), positions, operand }))
    }

    /// Turns coordinates in its result into coordinates in its operand. `zeros` is a coordinate on an axis of 1.
    fn follow(&self, mut at: Coordinates, zeros: &Tensor) -> Result<Coordinates> {
        let shape = &self.operand.shape;
        match (&self.op, &self.positions) {
            (Op::Reshape(result), _) => return Ok(unravel(ravel(&at, result, zeros), shape, zeros)),
            (Op::Transpose(axes), _) => {
                at.clone().into_iter().zip(axes).for_each(|(position, &axis)| at[axis] = position);
            }
            (Op::Broadcast(_), _) => drop(at.drain(..at.len() - shape.len())),
            (Op::Slice(span), _) => at[span.axis] = &at[span.axis] * span.step + integer(&span.start),
            (Op::Unfold { window, .. }, _) => {
                let tap = at.remove(window.axis + 1);
                at[window.axis] = &at[window.axis] * window.step as i64 + tap * window.dilation as i64;
            }
            (&Op::DynamicSlice { axis, ref len }, Some(start)) => {
                at[axis] = &at[axis] + clamped(start.clone(), &shape[axis], len);
            }
            (&Op::Gather { axis }, Some(indices)) => {
                let places = ravel(&at, &indices.ty()?.shape, zeros);
                let indices = primitive(Op::Gather { axis: 0 }, [flattened(indices.clone()), places]);
                at[axis] = clamped(indices, &shape[axis], &1.into());
            }
            (op, _) => unreachable!("`{}` is no view", op.name()),
        }
        // An axis of 1 may have been broadcast.
        Ok(at.into_iter().zip(shape).map(|(own, len)| if *len == 1 { zeros.clone() } else { own }).collect())
    }
}

/// For each element of `read`, its row-major position in the operand of the last of `views`. The first gave `read`.
pub(super) fn flat_positions(views: &[View], read: &Tensor) -> Tensor {
    composed(|| {
        let elements = iota(DType::I64, read.count());
        let zeros = elements.zeros_like();
        let mut at = unravel(elements, &read.ty()?.shape, &zeros);
        for view in views {
            at = view.follow(at, &zeros)?;
        }
        Ok(ravel(&at, &views[views.len() - 1].operand.shape, &zeros))
    })
}

pub(super) fn flattened(x: Tensor) -> Tensor {
    let count = x.count();
    reshape(x, smallvec![count])
}

fn integer(dim: &Dim) -> Tensor {
    size(dim, DType::I64)
}

/// Row-major positions in `shape`, whose axes of 1 are broadcast.
fn ravel(at: &[Tensor], shape: &[Dim], zeros: &Tensor) -> Tensor {
    let axes = at.iter().zip(shape).filter(|(_, len)| **len != 1);
    axes.fold(zeros.clone(), |flat, (position, len)| flat * integer(len) + position)
}

fn unravel(mut flat: Tensor, shape: &[Dim], zeros: &Tensor) -> Coordinates {
    let mut at = vec![zeros.clone(); shape.len()];
    let mut axes = (0..shape.len()).rev().filter(|&axis| shape[axis] != 1).peekable();
    while let Some(axis) = axes.next() {
        at[axis] = flat.clone();
        if axes.peek().is_some() {
            flat = binary(Binary::FloorDiv, flat, integer(&shape[axis]));
            at[axis] = &at[axis] - &flat * integer(&shape[axis]);
        }
    }
    at
}

/// Where `count` elements from `start` begin on an axis of length `len`, as a gather or a dynamic slice has it.
fn clamped(start: Tensor, len: &Dim, count: &Dim) -> Tensor {
    let start = primitive(Op::Cast(DType::I64), [start]);
    start.less(0).select(&start + integer(len), &start).minimum(integer(&(len - count))).maximum(0)
}
