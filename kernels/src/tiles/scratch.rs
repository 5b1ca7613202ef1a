//! Memory for packed operands. A thread keeps its small blocks, so that they stay in its own cache.

use std::cell::RefCell;
use std::marker::PhantomData;

use wengert_ir::{DType, Result, Type};
use wengert_runtime::Array;

const LINE: usize = 64;
/// A larger block goes back to the process's pool.
const LARGEST_KEPT: usize = 1 << 20;
const MOST_KEPT: usize = 6;

thread_local! {
    /// Idle blocks, the smallest first.
    static KEPT: RefCell<Vec<Array>> = const { RefCell::new(Vec::new()) };
}

/// Room for some `T`s, which start at a cache line and have yet to be written.
pub(crate) struct Scratch<T>(Option<Array>, PhantomData<T>);

impl<T> Scratch<T> {
    pub fn new(count: usize) -> Result<Self> {
        if count == 0 {
            return Ok(Self(None, PhantomData));
        }
        let words = count.saturating_mul(size_of::<T>()).saturating_add(LINE).div_ceil(8);
        let take = |kept: &RefCell<Vec<Array>>| {
            let mut kept = kept.borrow_mut();
            kept.iter().position(|block| block.count() >= words).map(|position| kept.remove(position))
        };
        // While a thread ends, its list may be gone.
        let block = match KEPT.try_with(take).ok().flatten() {
            Some(block) => block,
            // SAFETY: nothing reads the block as an array.
            None => unsafe { Array::uninit(&Type::new(DType::I64, [words])) }?,
        };
        Ok(Self(Some(block), PhantomData))
    }

    pub fn start(&self) -> *mut T {
        let Some(block) = &self.0 else { return std::ptr::dangling_mut() };
        block.data().map_addr(|address| address.next_multiple_of(LINE)).cast()
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        let Some(block) = self.0.take().filter(|block| block.count() * 8 <= LARGEST_KEPT) else { return };
        _ = KEPT.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            let position = kept.partition_point(|other| other.count() < block.count());
            kept.insert(position, block);
            if kept.len() > MOST_KEPT {
                kept.remove(0);
            }
        });
    }
}
