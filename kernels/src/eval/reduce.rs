//! Reductions, as passes that each fold one run of axes in blocks of a fixed length.
//!
//! A pass leaves one partial result for each block, which the next pass folds in turn. That tree
//! keeps long sums from drifting, and gives threads independent work whatever their number.

use std::mem::MaybeUninit;

use wengert_ir::{AxisSet, Float, Op, Reduction, Result, Type};
use wengert_runtime::layout::{Axis, Nest};
use wengert_runtime::pool::{self, Shared};
use wengert_runtime::{Array, with_float};

use super::loops::{self, Loop, Stream};
use super::rows::{self, Rows};
use super::scaled::Scaled;
use super::{assemble, views};

/// The elements in a block of a contiguous row.
const ROW_BLOCK: usize = 4096;
/// The most times that an accumulator of a column is added to.
const DEPTH: usize = 64;
/// The most columns that are accumulated at once.
const BAND: usize = 1024;
/// Rows of a narrow matrix are taken several at a time, up to this many elements.
const WIDENED: usize = 256;

pub(super) fn reduce(x: &Array, kind: Reduction, axes: AxisSet, ty: &Type) -> Result<Array> {
    if x.count() == 0 {
        return assemble::filled(ty, kind.of_nothing(ty.dtype));
    }
    if kind == Reduction::Prod
        && let Some(float) = ty.dtype.float()
    {
        return multiply(x, float, axes, ty);
    }
    if let Some(mut order) = views::memory_order(x) {
        let moved = (0..order.len()).filter(|&k| axes.contains(order[k])).collect();
        let folded =
            super::eval_borrowed(&Op::Reduce { kind, axes: moved }, &[&views::permuted(x, &order)?])?;
        order.retain(|axis| !axes.contains(*axis));
        return views::sorted(&folded, &order);
    }
    // The second stride is that of the result, and so 0 just where an axis is folded.
    let mut nest = Nest::<2>::default();
    let mut kept: usize = (0..x.ty().rank()).filter(|&k| !axes.contains(k)).map(|k| x.len_of(k)).product();
    for (k, &stride) in x.strides().iter().enumerate() {
        let len = x.len_of(k);
        if !axes.contains(k) {
            kept /= len;
        }
        nest.push(Axis { len, strides: [stride, if axes.contains(k) { 0 } else { kept as isize }] });
    }
    let Some(last) = nest.axes.iter().rposition(|axis| axis.strides[1] == 0) else {
        return views::reshape(x, ty);
    };
    if last + 2 < nest.axes.len() || nest.axes[nest.axes.len() - 1].strides[0] != 1 {
        return reduce(&x.duplicate()?, kind, axes, ty);
    }
    let mut partial = None;
    loop {
        let source: &Array = partial.as_ref().unwrap_or(x);
        let inner =
            if nest.axes.last().is_some_and(|axis| axis.strides[1] != 0) { nest.pop() } else { Axis::UNIT };
        let along = nest.pop();
        let pass = Pass::new(source, &nest, along, inner.len);
        let is_last = pass.blocks == 1 && nest.axes.iter().all(|axis| axis.strides[1] != 0);
        // SAFETY: the pass writes as many elements as this holds.
        let folded = unsafe {
            let folded = match is_last {
                true => Array::uninit(ty)?,
                false => Array::uninit(&Type::new(ty.dtype, [nest.count() * pass.blocks * inner.len]))?,
            };
            if inner.len == 1 {
                pass.rows(kind, &folded)
            } else {
                pass.columns(kind, &folded)
            }
            folded
        };
        if is_last {
            return Ok(folded);
        }
        let mut stride = folded.count();
        let left = nest.axes.iter().copied().chain([Axis { len: pass.blocks, ..along }, inner]);
        nest = left
            .map(|axis| {
                stride /= axis.len;
                Axis { len: axis.len, strides: [stride as isize, axis.strides[1]] }
            })
            .collect();
        partial = Some(folded);
    }
}

/// The product of floats, in order and with an exponent that has no bounds. In lanes or blocks, one partial product
/// could overflow while another underflows.
#[allow(clippy::unnecessary_cast, reason = "one of the types is `f64` already")]
fn multiply(x: &Array, float: Float, axes: AxisSet, ty: &Type) -> Result<Array> {
    let order: Vec<usize> = (0..x.rank()).filter(|&k| !axes.contains(k)).chain(axes.iter()).collect();
    let rows = views::permuted(x, &order)?.contiguous()?;
    // SAFETY: the tasks write every element.
    let result = unsafe { Array::uninit(ty)? };
    let len = x.count() / result.count();
    pool::split(result.count(), 64 * len, &|items| {
        with_float!(float, T => {
            let rows = rows.as_slice::<T>().expect("the rows are contiguous");
            for item in items {
                let product: Scaled = rows[item * len..][..len].iter().map(|&x| x as f64).product();
                // SAFETY: the result has this dtype, and no other task has this element of it.
                unsafe { result.data().cast::<T>().add(item).write(product.value() as T) };
            }
        });
    });
    Ok(result)
}

/// The folding of `[outer…, along, inner]`, whose last loop is contiguous, to `[outer…, blocks, inner]`.
struct Pass<'a> {
    source: &'a Array,
    outer: &'a Nest<2>,
    along: Axis<2>,
    inner: usize,
    /// How many rows are accumulated side by side.
    group: usize,
    block: usize,
    blocks: usize,
}

impl<'a> Pass<'a> {
    fn new(source: &'a Array, outer: &'a Nest<2>, along: Axis<2>, inner: usize) -> Self {
        let group =
            if inner > 1 && along.strides[0] == inner as isize { (WIDENED / inner).max(1) } else { 1 };
        let block = if inner == 1 { ROW_BLOCK } else { DEPTH * group };
        Self { source, outer, along, inner, group, block, blocks: along.len.div_ceil(block) }
    }

    /// The address and the length of a block.
    fn block(&self, outer: usize, block: usize) -> (*const u8, usize) {
        let [offset, _] = self.along.advance(self.outer.offsets(outer), block * self.block);
        let start = self.source.as_ptr().wrapping_offset(offset * self.source.dtype().size() as isize);
        (start, self.block.min(self.along.len - block * self.block))
    }

    /// # Safety
    /// `out` is fresh and of the size of the pass's result.
    unsafe fn rows(&self, kind: Reduction, out: &Array) {
        let (fold, size) = (rows::kernel(kind, out.dtype(), self.along.len), out.dtype().size());
        // Whole rows that are evenly spaced go in one call.
        let run = self.outer.axes.last().filter(|_| self.blocks == 1).unwrap_or(&Axis::UNIT);
        pool::split(out.count(), self.along.len.min(self.block) * size + 16, &|mut items| {
            while !items.is_empty() {
                let (from, len) = self.block(items.start / self.blocks, items.start % self.blocks);
                let rows = items.len().min(run.len - items.start % run.len);
                // SAFETY: the rows are inside the source, and no other task has their results.
                unsafe {
                    fold(
                        out.data().add(items.start * size),
                        &Rows { from, stride: run.strides[0], len },
                        rows,
                    )
                };
                items.start += rows;
            }
        });
    }

    /// # Safety
    /// As for [`Pass::rows`].
    unsafe fn columns(&self, kind: Reduction, out: &Array) {
        let (run, _) = loops::binary(kind.combiner(), out.dtype()).expect("the shape rule checked the dtype");
        let (size, bands) = (out.dtype().size(), self.inner.div_ceil(BAND));
        let cost = self.along.len.min(self.block) * self.inner.min(BAND) * size + 256;
        let target = Shared::new(out.as_ptr());
        pool::split(out.count() / self.inner * bands, cost, &|items| {
            for item in items {
                let (row, column) = (item / bands, item % bands * BAND);
                let (from, len) = self.block(row / self.blocks, row % self.blocks);
                let to = target.offset(((row * self.inner + column) * size) as isize);
                // SAFETY: the band is inside the source, and no other task has its results.
                unsafe { self.band(run, to, from.add(column * size), len, BAND.min(self.inner - column)) };
            }
        });
    }

    /// Folds `len` rows of `width` elements to one.
    ///
    /// # Safety
    /// The rows are inside the source, and `width` elements of `to` are writable.
    unsafe fn band(&self, run: Loop, to: *mut u8, from: *const u8, len: usize, width: usize) {
        let size = self.source.dtype().size();
        let mut room = MaybeUninit::<[u64; WIDENED]>::uninit();
        let mut group = self.group.min(len);
        let sums = if group > 1 { room.as_mut_ptr().cast() } else { to };
        // SAFETY: a group of several rows is contiguous and fits the room.
        unsafe {
            let absorb = |from: *const u8, rows: usize| {
                run(sums, &[Stream::dense(sums), Stream::dense(from), Stream::NONE], rows * width);
            };
            sums.copy_from_nonoverlapping(from, group * width * size);
            for row in (group..len).step_by(group) {
                absorb(
                    from.offset(row as isize * self.along.strides[0] * size as isize),
                    group.min(len - row),
                );
            }
            while group > 1 {
                let half = group / 2;
                group -= half;
                absorb(sums.add(group * width * size), half);
            }
            to.copy_from(sums, width * size);
        }
    }
}
