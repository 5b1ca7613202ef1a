//! The ops that lay elements out in a fresh buffer. Their operands have passed the shape rule.

use wengert_ir::{DType, Reduction, Result, Scalar, Span, Type, Window};
use wengert_runtime::layout::{Axis, Strides, length};
use wengert_runtime::{Array, copy};

use super::{elementwise, sides, views};

/// A fresh, contiguous array of one value.
pub(super) fn filled(ty: &Type, value: Scalar) -> Result<Array> {
    views::broadcast(&Array::scalar(value), ty)?.duplicate()
}

pub(super) fn iota(ty: &Type) -> Result<Array> {
    // SAFETY: every element is written.
    let positions = unsafe {
        let positions = Array::uninit(&ty.with_dtype(DType::I64))?;
        (0..positions.count()).for_each(|k| positions.data().cast::<i64>().add(k).write(k as i64));
        positions
    };
    elementwise::cast(&positions, ty.dtype)
}

pub(super) fn pad(x: &Array, span: &Span, fill: Scalar, ty: &Type) -> Result<Array> {
    let (axis, count) = (span.axis, x.len_of(span.axis));
    // SAFETY: the shape rule found the span inside the result, and every position outside it is filled.
    unsafe {
        let result = Array::uninit(ty)?;
        let (outer, len, inner) = sides(&result, axis);
        let (size, bits) = (ty.dtype.size(), fill.to_words());
        let fill = |from: usize, to: usize| {
            let rows = Axis { len: outer, strides: [(len * inner) as isize, 0] };
            let columns = Axis { len: (to - from) * inner, strides: [1, 0] };
            copy::plane(
                ty.dtype,
                result.data().wrapping_add(from * inner * size),
                (&raw const bits).cast(),
                rows,
                columns,
            );
        };
        if x.count() == 0 {
            fill(0, len);
            return Ok(result);
        }
        let (start, step) = (length(&span.start), if count > 1 { span.step as isize } else { 1 });
        if step == 1 {
            fill(0, start);
            fill(start + count, len);
        } else {
            fill(0, len);
        }
        let mut strides = Strides::from_slice(result.strides());
        strides[axis] *= step;
        x.copy_to(result.data().add(start * inner * size), &strides);
        Ok(result)
    }
}

pub(super) fn concat(operands: &[&Array], axis: usize, ty: &Type) -> Result<Array> {
    // SAFETY: the operands tile the result.
    unsafe {
        let result = Array::uninit(ty)?;
        let mut target = result.data();
        for x in operands {
            x.copy_to(target, result.strides());
            target = target.wrapping_add(x.len_of(axis) * result.strides()[axis] as usize * ty.dtype.size());
        }
        Ok(result)
    }
}

pub(super) fn fold(y: &Array, window: &Window, ty: &Type) -> Result<Array> {
    let result = filled(ty, Reduction::Sum.identity(ty.dtype))?;
    if y.count() == 0 {
        return Ok(result);
    }
    // One strided addition for each window or for each place in a window, whichever are fewer.
    let (windows, places) = ((window.axis, window.step), (window.axis + 1, window.dilation));
    let ((looped, shift), (kept, step)) =
        if y.len_of(windows.0) < y.len_of(places.0) { (windows, places) } else { (places, windows) };
    let part = ty.with_len(window.axis, y.len_of(kept).into());
    let mut strides = Strides::from_slice(y.strides());
    let stride = strides.remove(looped);
    for k in 0..y.len_of(looped) {
        // SAFETY: the shape rule found that the windows fit, and the result is fresh.
        unsafe {
            let addend = y.view(&part, k as isize * stride, Some(strides.clone()))?;
            elementwise::add_into(
                &views::slice(&result, window.axis, k * shift, step as isize, &part)?,
                &addend,
            )?;
        }
    }
    Ok(result)
}
