//! The driver of the ops that map each line of one operand to a line of one result.
//!
//! A line whose elements are not neighbours is copied, with the lines beside it: a *band*. So each cache line is
//! read or written once.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use wengert_ir::Result;
use wengert_ir::library::Core;
use wengert_runtime::layout::{Axis, Nest, length};
use wengert_runtime::{Element, out_of_memory, pool};

use super::{Job, zeros};

/// The bytes of one element of each line of a band: two cache lines.
const BAND_BYTES: usize = 128;
const MOST_LINES: usize = 32;
/// A band of long lines is narrower, to keep its copy within this.
const MOST_BYTES: usize = 4 << 20;

/// The lines of the operand or of the result.
struct Side<T> {
    start: *mut T,
    len: usize,
    /// From one element of a line to the next.
    step: isize,
    /// A row for each line of a band, or nothing if the lines are used where they lie.
    copy: Vec<T>,
}

impl<T: Element + Default> Side<T> {
    fn new(start: *mut T, len: usize, step: isize, width: usize) -> Option<Self> {
        let side = Self { start, len, step, copy: Vec::new() };
        Some(if step == 1 || len <= 1 { side } else { Self { copy: zeros(width * side.pitch())?, ..side } })
    }

    /// The rows of the copy are a cache line more than their length apart, so a power of two fills no set of the cache.
    fn pitch(&self) -> usize {
        self.len + 64 / size_of::<T>()
    }

    /// Calls `visit` with each element of the lines at `offsets` and its copy, if there is a copy.
    #[inline]
    fn each_pair(&mut self, offsets: &[isize], visit: impl Fn(*mut T, &mut T)) {
        if self.copy.is_empty() {
            return;
        }
        let pitch = self.pitch();
        for k in 0..self.len {
            let across = self.start.wrapping_offset(k as isize * self.step);
            for (line, &offset) in offsets.iter().enumerate() {
                visit(across.wrapping_offset(offset), &mut self.copy[line * pitch + k]);
            }
        }
    }

    /// The first element of a line of the band, or of its copy.
    fn line(&mut self, line: usize, offset: isize) -> *mut T {
        let row = line * self.pitch();
        if self.copy.is_empty() { self.start.wrapping_offset(offset) } else { self.copy[row..].as_mut_ptr() }
    }
}

impl Job<'_> {
    fn line_axis(&self) -> usize {
        if self.op.signature().core == Core::Last { self.operands[0].rank() - 1 } else { self.op.axis }
    }

    /// The length of a line of the first operand.
    pub fn line_len(&self) -> usize {
        self.operands[0].len_of(self.line_axis())
    }

    /// Calls `map` for each line of the one operand, with a workspace and the same line of the result, to overwrite.
    ///
    /// `workspace` is given the length of the operand's lines, and gives `None` if memory is short. `cost` is the work
    /// for each of their elements, in bytes moved.
    pub fn each_line<T: Element + Default, U: Element + Default, W>(
        &mut self,
        cost: usize,
        workspace: impl Fn(usize) -> Option<W> + Sync,
        map: impl Fn(&mut W, &[T], &mut [U]) + Sync,
    ) -> Result<()> {
        let (x, axis, len) = (self.operands[0], self.line_axis(), self.line_len());
        let [result] = self.results else { panic!("`{}` has several results", self.op.declaration.name) };
        let shape: Vec<usize> = result.shape.iter().map(length).collect();
        let others = || (0..x.rank()).filter(|&other| other != axis);
        assert!((x.dtype(), result.dtype, x.rank()) == (T::DTYPE, U::DTYPE, shape.len()));
        assert!(others().all(|other| x.len_of(other) == shape[other]));

        let out_stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
        let lines: Nest<2> =
            others().map(|k| Axis { len: shape[k], strides: [x.strides()[k], out_stride(k)] }).collect();
        let (step, out_step, out) = (x.strides()[axis], out_stride(axis), &self.outs[0]);
        let widest = MOST_BYTES / (len.max(shape[axis]) * size_of::<T>().max(size_of::<U>()));
        let width = match (step, out_step) {
            (1, 1) => 1,
            _ => (BAND_BYTES / size_of::<T>()).min(widest).min(lines.count()).clamp(1, MOST_LINES),
        };
        let task = |bands: Range<usize>| {
            let mut work = workspace(len)?;
            let mut from = Side::new(x.as_ptr().cast::<T>().cast_mut(), len, step, width)?;
            let mut to = Side::new(out.offset(0).cast::<U>(), shape[axis], out_step, width)?;
            let (mut sources, mut targets) = ([0; MOST_LINES], [0; MOST_LINES]);
            for first in bands.map(|band| band * width) {
                let width = width.min(lines.count() - first);
                (0..width).for_each(|line| [sources[line], targets[line]] = lines.offsets(first + line));
                // SAFETY: the elements are the operand's.
                from.each_pair(&sources[..width], |element, copy| *copy = unsafe { element.read() });
                for line in 0..width {
                    let (source, target) = (from.line(line, sources[line]), to.line(line, targets[line]));
                    // SAFETY: each is a dense line. The target is this task's, and is filled before it is borrowed.
                    unsafe {
                        if to.copy.is_empty() {
                            target.write_bytes(0, to.len);
                        }
                        let mapped = std::slice::from_raw_parts_mut(target, to.len);
                        map(&mut work, std::slice::from_raw_parts(source, len), mapped);
                    }
                }
                // SAFETY: the elements are in this task's lines of the result.
                to.each_pair(&targets[..width], |element, copy| unsafe { element.write(*copy) });
            }
            Some(())
        };
        let refused = AtomicBool::new(false);
        pool::split(lines.count().div_ceil(width), (width * len).saturating_mul(cost), &|bands| {
            if task(bands).is_none() {
                refused.store(true, Ordering::Relaxed);
            }
        });
        self.is_written = !refused.into_inner();
        if self.is_written { Ok(()) } else { Err(out_of_memory(result)) }
    }
}
