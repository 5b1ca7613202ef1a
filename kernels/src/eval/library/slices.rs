//! The driver of the ops whose core axes come last, and that compare or move elements in their own dtype.

use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;
use wengert_ir::Result;
use wengert_ir::library::Core;
use wengert_runtime::layout::{Axis, Nest, length};
use wengert_runtime::pool::{self, Shared};
use wengert_runtime::{Array, Element, out_of_memory};

use super::Job;

/// The work of starting on an item, in bytes moved.
const ITEM_COST: usize = 256;

/// A contiguous operand, and the way from item to item.
struct Operand {
    array: Array,
    batch: Nest<1>,
    /// The elements of one item.
    count: usize,
}

/// The operands at one position of the batch axes.
pub struct Slices<'a> {
    operands: &'a [Operand],
    number: usize,
}

impl<'a> Slices<'a> {
    /// Operand `k`, in row-major order.
    ///
    /// # Panics
    /// If it does not hold `T`s.
    pub fn get<T: Element>(&self, k: usize) -> &'a [T] {
        let Operand { array, batch, count } = &self.operands[k];
        let elements = array.as_slice().expect("the operand has this dtype");
        if *count == 0 { &[] } else { &elements[batch.offsets(self.number)[0] as usize..][..*count] }
    }
}

impl Job<'_> {
    /// Calls `run` for each item, with a workspace and that item of the one result, which starts as zeros.
    ///
    /// `cost` is the work of one item, in bytes moved. `run` gives `None` if memory is short.
    pub fn each_slice<U: Element + Default, W: Default>(
        &mut self,
        cost: usize,
        run: impl Fn(&mut W, &Slices<'_>, &mut [U]) -> Option<()> + Sync,
    ) -> Result<()> {
        let (signature, [result]) = (self.op.signature(), self.results) else {
            panic!("the op has one result")
        };
        assert!(signature.core == Core::Last && result.dtype == U::DTYPE);
        let (batch, core) = result.shape.split_at(result.rank() - signature.results[0].axes.len());
        let batch: SmallVec<[usize; 4]> = batch.iter().map(length).collect();
        let operands =
            self.operands.iter().map(|x| operand(x, &batch)).collect::<Result<SmallVec<[_; 3]>>>()?;
        let (count, out, is_short) =
            (core.iter().map(length).product(), &self.outs[0], AtomicBool::new(false));
        pool::split(batch.iter().product(), cost.saturating_add(ITEM_COST), &|numbers| {
            let mut work = W::default();
            for number in numbers {
                // SAFETY: the item is inside the result, and is this task's.
                let item = unsafe { zeroed(out.offset(0).cast::<U>().add(number * count), count) };
                if run(&mut work, &Slices { operands: &operands, number }, item).is_none() {
                    return is_short.store(true, Ordering::Relaxed);
                }
            }
        });
        self.is_written = !is_short.into_inner();
        if self.is_written { Ok(()) } else { Err(out_of_memory(self.operands[0].ty())) }
    }
}

/// # Safety
/// There is room for `count` elements at `start`, and nothing else reaches them during `'a`.
unsafe fn zeroed<'a, T: Element>(start: *mut T, count: usize) -> &'a mut [T] {
    // SAFETY: the caller's promise. Every dtype has an element whose bits are zeros.
    unsafe {
        start.write_bytes(0, count);
        std::slice::from_raw_parts_mut(start, count)
    }
}

fn operand(x: &Array, batch: &[usize]) -> Result<Operand> {
    let array = x.contiguous()?;
    let from = |axis: usize| (axis..array.rank()).map(|axis| array.len_of(axis)).product::<usize>();
    let stride = |axis: usize| if array.len_of(axis) == 1 { 0 } else { from(axis + 1) as isize };
    let steps = batch.iter().enumerate().map(|(axis, &len)| Axis { len, strides: [stride(axis)] }).collect();
    Ok(Operand { count: from(batch.len()), batch: steps, array })
}

/// Calls `work(start, part)` for parts that cover `elements`. Threads share them if the `cost` of each element, in bytes
/// moved, makes that pay.
pub fn each_part<T: Element>(elements: &mut [T], cost: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
    let first = Shared::new(elements.as_mut_ptr());
    pool::split(elements.len(), cost, &|part| {
        // SAFETY: the part is inside `elements`, and no other task has it.
        work(part.start, unsafe {
            std::slice::from_raw_parts_mut(first.offset(part.start as isize), part.len())
        });
    });
}
