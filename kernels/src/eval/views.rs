//! The ops that only change how a buffer is read. Their operands have passed the shape rule.

use smallvec::SmallVec;
use wengert_ir::{Result, Type, Window};
use wengert_runtime::Array;
use wengert_runtime::layout::{Axis, Nest, Strides, length};

use super::broadcast_stride;

pub(super) fn broadcast(x: &Array, ty: &Type) -> Result<Array> {
    if x.ty() == ty {
        return Ok(x.clone());
    }
    let strides = (0..ty.rank()).map(|axis| broadcast_stride(x, ty.rank(), axis)).collect();
    // SAFETY: each axis is one of `x`, or does not move.
    unsafe { x.view(ty, 0, Some(strides)) }
}

pub(super) fn transpose(x: &Array, axes: &[usize], ty: &Type) -> Result<Array> {
    // SAFETY: the axes are those of `x`.
    unsafe { x.view(ty, 0, Some(axes.iter().map(|&axis| x.strides()[axis]).collect())) }
}

/// The axes from the greatest stride to the least, if `x` is large and walking it so would touch fewer cache lines.
pub(super) fn memory_order(x: &Array) -> Option<SmallVec<[usize; 4]>> {
    if x.count() < 1024 || x.is_contiguous() || x.strides().last() == Some(&1) {
        return None;
    }
    let mut order: SmallVec<[usize; 4]> = (0..x.rank()).collect();
    order.sort_by_key(|&axis| (x.len_of(axis) > 1, -x.strides()[axis]));
    (!order.is_sorted() && permuted(x, &order).is_ok_and(|x| x.is_contiguous())).then_some(order)
}

/// `order` has each axis once.
pub(super) fn permuted(x: &Array, order: &[usize]) -> Result<Array> {
    transpose(x, order, &Type::new(x.dtype(), order.iter().map(|&axis| x.len_of(axis))))
}

/// Puts the axes of `x`, which have these distinct labels, in the order of their labels.
pub(super) fn sorted(x: &Array, labels: &[usize]) -> Result<Array> {
    let mut order: SmallVec<[usize; 4]> = (0..labels.len()).collect();
    order.sort_by_key(|&axis| labels[axis]);
    permuted(x, &order)
}

/// The positions `start`, `start + step`, … of `axis`, as many as `ty` has there.
///
/// # Safety
/// They are inside the axis, and `ty` is otherwise that of `x`.
pub(super) unsafe fn slice(x: &Array, axis: usize, start: usize, step: isize, ty: &Type) -> Result<Array> {
    let mut strides = Strides::from_slice(x.strides());
    // A start with no positions, or a step with one, may be anything.
    let offset = if ty.shape[axis] == 0 { 0 } else { strides[axis] * start as isize };
    strides[axis] = if length(&ty.shape[axis]) > 1 { strides[axis] * step } else { 0 };
    // SAFETY: the caller's promise.
    unsafe { x.view(ty, offset, Some(strides)) }
}

pub(super) fn unfold(x: &Array, window: &Window, ty: &Type) -> Result<Array> {
    let mut strides = Strides::from_slice(x.strides());
    let own = strides[window.axis];
    let stride =
        |axis: usize, step: usize| if ty.shape[axis] == 1 { 0 } else { own.wrapping_mul(step as isize) };
    strides[window.axis] = stride(window.axis, window.step);
    strides.insert(window.axis + 1, stride(window.axis + 1, window.dilation));
    // SAFETY: the shape rule found that the windows fit.
    unsafe { x.view(ty, 0, Some(strides)) }
}

/// Complex numbers as pairs of floats, or the reverse, for which the pairs are copied unless they are contiguous.
pub(super) fn pairs(x: &Array, ty: &Type) -> Result<Array> {
    let halved = || x.strides().iter().map(|stride| stride.wrapping_mul(2)).chain([1]).collect();
    // SAFETY: a complex number is two adjacent floats, and is aligned as they are.
    unsafe {
        if x.dtype().is_complex() { x.view(ty, 0, Some(halved())) } else { x.contiguous()?.view(ty, 0, None) }
    }
}

/// A view if strides can express it, and otherwise a copy.
pub(super) fn reshape(x: &Array, ty: &Type) -> Result<Array> {
    // SAFETY: the count is the same, and the strides visit the elements in the same order.
    unsafe {
        if x.is_contiguous() {
            return x.view(ty, 0, None);
        }
        match restrided(x, ty) {
            Some(strides) => x.view(ty, 0, Some(strides)),
            None => x.duplicate()?.view(ty, 0, None),
        }
    }
}

/// The strides of `ty`, if each of its axes is a part of one evenly spaced run of `x`, which is not empty.
fn restrided(x: &Array, ty: &Type) -> Option<Strides> {
    let axes = x.strides().iter().enumerate();
    let mut runs: Nest<1> = axes.map(|(k, &stride)| Axis { len: x.len_of(k), strides: [stride] }).collect();
    let mut strides = Strides::from_elem(0, ty.rank());
    let mut run = runs.pop();
    for (stride, len) in strides.iter_mut().zip(ty.shape.iter().map(length)).rev().filter(|(_, len)| *len > 1)
    {
        if run.len == 1 {
            run = runs.pop();
        }
        if !run.len.is_multiple_of(len) {
            return None;
        }
        *stride = run.strides[0];
        run = Axis { len: run.len / len, strides: [*stride * len as isize] };
    }
    Some(strides)
}
