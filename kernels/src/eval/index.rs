//! The ops whose positions are data. Their operands have passed the shape rule, and positions are clamped.

use std::alloc::{Layout, alloc_zeroed, dealloc};

use wengert_ir::{Combine, Complex, DType, Op, Result, Scalar, Type, narrow};
use wengert_runtime::Array;
use wengert_runtime::effects::integer;
use wengert_runtime::layout::{Axis, Nest, Tiling, length};
use wengert_runtime::out_of_memory;
use wengert_runtime::pool::{self, Shared};
use wengert_runtime::with_word;

use super::narrowed::Eager;
use super::{assemble, broadcast_stride, elementwise, views};

/// The elements in a tile.
const AREA: usize = 4096;
/// A running `f32` total of more terms than this drifts.
const LONGEST_RUN: usize = 2048;

/// Counts a negative index from the end of `len`, and brings it within `0..=last`.
#[inline(always)]
fn clamped(index: i64, len: usize, last: usize) -> isize {
    (if index < 0 { index + len as i64 } else { index }).max(0).min(last as i64) as isize
}

/// A small slice is copied: a view would share the buffer, and the next update would have to copy all of it.
pub(super) fn detached_slice(x: &Array, start: &Array, axis: usize, ty: &Type) -> Result<Array> {
    let slice = dynamic_slice(x, start, axis, ty)?;
    if slice.count() <= x.count() / 4 { slice.duplicate() } else { Ok(slice) }
}

fn dynamic_slice(x: &Array, start: &Array, axis: usize, ty: &Type) -> Result<Array> {
    let len = x.len_of(axis);
    let start = clamped(integer(start.element(0)), len, len - length(&ty.shape[axis]));
    // SAFETY: the start is clamped so that the slice fits.
    unsafe { views::slice(x, axis, start as usize, 1, ty) }
}

/// A contiguous `x` that may be overwritten: itself if it is spent, and otherwise a copy.
fn writable(x: &Array, is_spent: bool) -> Result<Array> {
    if is_spent { Ok(x.clone()) } else { x.duplicate() }
}

pub(super) fn dynamic_update(
    operands: &[&Array],
    is_spent: bool,
    axis: usize,
    combine: Combine,
) -> Result<Array> {
    let (result, update) = (writable(operands[0], is_spent)?, operands[2]);
    let target = dynamic_slice(&result, operands[1], axis, update.ty())?;
    // SAFETY: the target is a part of a writable array, which the update cannot share.
    unsafe {
        match combine {
            Combine::Add => elementwise::add_into(&target, update)?,
            Combine::Replace => update.copy_to(target.data(), target.strides()),
        }
    }
    Ok(result)
}

/// The pairing of each element of `listed` with the element of `table` that its index picks.
struct Lookup<'a> {
    table: &'a Array,
    indices: Array,
    listed: &'a Array,
    /// Over the table, with no movement on the indexed axis; the indices; and the listed elements.
    nest: Nest<3>,
    len: usize,
    stride: isize,
}

impl<'a> Lookup<'a> {
    fn new(table: &'a Array, indices: &Array, listed: &'a Array, axis: usize) -> Result<Self> {
        let (indices, rank) = (elementwise::cast(indices, DType::I64)?, table.ty().rank());
        let loop_over = |k| {
            let own = if k == axis { 0 } else { broadcast_stride(table, rank, k) };
            Axis {
                len: listed.len_of(k),
                strides: [own, broadcast_stride(&indices, rank, k), listed.strides()[k]],
            }
        };
        let nest = (0..rank).map(loop_over).collect();
        Ok(Self { table, indices, listed, nest, len: table.len_of(axis), stride: table.strides()[axis] })
    }

    /// Calls `visit(picked, listed)` for each pair of these tiles, in order, with all offsets moved by `origin`.
    ///
    /// # Safety
    /// The tiles are of this lookup's nest, the indexed axis is not empty, and `T` has the elements' size.
    #[inline(always)]
    unsafe fn pairs<T>(
        &self,
        tiling: &Tiling<3>,
        tiles: std::ops::Range<usize>,
        origin: [isize; 3],
        visit: impl Fn(*mut T, *mut T),
    ) {
        let (len, stride, along) = (self.len, self.stride, tiling.columns.strides);
        let table = Shared::new(self.table.as_ptr().cast::<T>()).offset(origin[0]);
        let indices = Shared::new(self.indices.as_ptr().cast::<i64>()).offset(origin[1]);
        let listed = Shared::new(self.listed.as_ptr().cast::<T>()).offset(origin[2]);
        // SAFETY: the offsets are inside their arrays, and so is a clamped index.
        tiling.visit(tiles, |corner, rows, columns| unsafe {
            for row in 0..rows {
                let [table_at, index_at, listed_at] = tiling.rows.advance(corner, row);
                let (table, listed) = (table.offset(table_at), listed.offset(listed_at));
                let picked =
                    |k: isize| clamped(indices.offset(index_at + k * along[1]).read(), len, len - 1) * stride;
                if along == [1, 0, 1] {
                    let table = table.offset(picked(0));
                    (0..columns).for_each(|k| visit(table.add(k), listed.add(k)));
                } else {
                    for k in 0..columns as isize {
                        visit(table.offset(k * along[0] + picked(k)), listed.offset(k * along[2]));
                    }
                }
            }
        });
    }

    /// Sets each picked element to `combine(itself, listed)`, in row-major order of the listed.
    ///
    /// # Safety
    /// As for [`Lookup::pairs`], and the table is writable.
    unsafe fn update<T>(&self, combine: impl Fn(T, T) -> T + Sync) {
        // SAFETY: the caller's promise.
        unsafe { self.in_order::<T>(|picked, listed| picked.write(combine(picked.read(), listed.read()))) }
    }

    /// Whether more than [`LONGEST_RUN`] of the listed elements might be paired with one element of the table.
    fn is_crowded(&self) -> Result<bool> {
        let count = |is_still: fn([isize; 3]) -> bool| -> usize {
            self.nest.axes.iter().filter(|axis| is_still(axis.strides)).map(|axis| axis.len).product()
        };
        if count(|[table, ..]| table == 0) <= LONGEST_RUN {
            return Ok(false);
        }
        // Positions that share a counter only make the bound a looser one.
        let (mut hits, indices) = ([0_usize; 4093], self.indices.contiguous()?);
        for &index in indices.as_slice().expect("the indices are i64") {
            hits[clamped(index, self.len, self.len - 1) as usize % hits.len()] += 1;
        }
        let repeats = count(|[table, index, _]| table == 0 && index == 0);
        Ok(hits.iter().any(|hits| hits.saturating_mul(repeats) > LONGEST_RUN))
    }

    /// Adds `f32`s, and keeps beside each total what its rounding has added, to take it off the next term.
    ///
    /// # Safety
    /// As for [`Lookup::update`], and the table is contiguous and not empty.
    unsafe fn add_without_drift(&self) -> Result<()> {
        let layout = Layout::array::<f32>(self.table.count()).expect("the table is as large");
        // SAFETY: the errors lie as the table's elements do, so each is touched by one thread.
        unsafe {
            // These zeros cost only the pages that are touched, which may be few of a large table's.
            let errors = alloc_zeroed(layout);
            if errors.is_null() {
                return Err(out_of_memory(self.table.ty()));
            }
            let (table, shared) =
                (Shared::new(self.table.as_ptr().cast::<f32>()), Shared::new(errors.cast::<f32>()));
            self.in_order::<f32>(|picked, listed| {
                let error = shared.offset(picked.offset_from(table.offset(0)));
                // Subtracting +0 keeps the sign of a zero.
                let sum = f64::from(*picked) + f64::from(*listed) - f64::from(*error);
                *picked = sum as f32;
                *error = if (*picked).is_finite() { (f64::from(*picked) - sum) as f32 } else { 0.0 };
            });
            dealloc(errors, layout);
        }
        Ok(())
    }

    /// Calls `visit(picked, listed)` for every pair. Those that pick one element come in order, on one thread.
    ///
    /// # Safety
    /// As for [`Lookup::pairs`].
    unsafe fn in_order<T>(&self, visit: impl Fn(*mut T, *mut T) + Sync) {
        let mut nest = self.nest.clone();
        // Trips of an outer loop that moves in the table never meet, so threads can share them.
        let is_apart = nest.axes.len() > 1 && nest.axes[0].strides[0] != 0;
        let shared = if is_apart { nest.axes.remove(0) } else { Axis::UNIT };
        let cost = nest.count() * 4 * size_of::<T>();
        let tiling = Tiling::new(nest, AREA, AREA);
        pool::split(shared.len, cost, &|trips| {
            for trip in trips {
                // SAFETY: the caller's promise.
                unsafe {
                    self.pairs::<T>(&tiling, 0..tiling.count(), shared.advance([0; 3], trip), &visit);
                }
            }
        });
    }
}

pub(super) fn gather(x: &Array, indices: &Array, axis: usize, ty: &Type) -> Result<Array> {
    if x.count() == 0 || indices.count() == 0 {
        return assemble::filled(ty, Scalar::zero(ty.dtype));
    }
    // SAFETY: every element of the fresh result is in one pair, and the axis is not empty.
    unsafe {
        let result = Array::uninit(ty)?;
        let lookup = Lookup::new(x, indices, &result, axis)?;
        let tiling = Tiling::new(lookup.nest.clone(), AREA, AREA);
        pool::split(tiling.count(), tiling.height * tiling.width * 4 * ty.dtype.size(), &|tiles| {
            with_word!(ty.dtype, Word => {
                lookup.pairs::<Word>(&tiling, tiles, [0; 3], |picked, listed| listed.write(picked.read()));
            });
        });
        Ok(result.clone())
    }
}

pub(super) fn scatter(operands: &[&Array], is_spent: bool, axis: usize, combine: Combine) -> Result<Array> {
    let (x, indices, updates) = (operands[0], operands[1], operands[2]);
    if x.count() == 0 || updates.count() == 0 {
        return Ok(x.clone());
    }
    let result = writable(x, is_spent)?;
    let lookup = Lookup::new(&result, indices, updates, axis)?;
    // SAFETY: the table is writable, its axis is not empty, and each type is that of the elements.
    unsafe {
        match (combine, x.dtype()) {
            (Combine::Add, DType::F32) if lookup.is_crowded()? => lookup.add_without_drift()?,
            (Combine::Add, DType::F32) => lookup.update(|old: f32, new| old + new),
            (Combine::Add, DType::F64) => lookup.update(|old: f64, new| old + new),
            (Combine::Add, DType::I32) => lookup.update(i32::wrapping_add),
            (Combine::Add, DType::I64) => lookup.update(i64::wrapping_add),
            (Combine::Add, DType::U8) => lookup.update(u8::wrapping_add),
            (Combine::Add, DType::C64) if lookup.is_crowded()? => {
                return narrow::on_pairs(&mut Eager, &Op::Scatter { axis, combine }, operands);
            }
            (Combine::Add, DType::C64) => lookup.update(|old: Complex<f32>, new| old + new),
            (Combine::Add, DType::C128) => lookup.update(|old: Complex<f64>, new| old + new),
            (Combine::Add, DType::F16 | DType::BF16) => unreachable!("halves are widened to be added up"),
            (Combine::Add, DType::Bool) => unreachable!("the shape rule adds only numbers"),
            (Combine::Replace, dtype) => with_word!(dtype, Word => lookup.update(|_: Word, new| new)),
        }
    }
    Ok(result.clone())
}
