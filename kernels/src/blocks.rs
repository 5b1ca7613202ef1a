//! Recycled blocks of memory, in four size classes for each doubling.
//!
//! A small block goes back to a free list of the thread that drops it. A large one goes to a shared
//! pool, so that the system does not have to fault its pages in again. Both are bounded.

use std::alloc::{Layout, alloc, dealloc};
use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::{NonNull, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Blocks up to this size are aligned only as `malloc` aligns, which is much cheaper to ask for.
pub(crate) const TINY: usize = 256;
/// The alignment of every other block.
pub(crate) const LINE: usize = 64;
const SMALLEST: usize = 160;
const LARGEST_LOCAL: usize = 32 << 10;
const LOCAL_CLASSES: usize = class_of(LARGEST_LOCAL).0 + 1;
/// The bytes that one thread keeps in each tiny class: a long tape of scalars frees them all at once.
const TINY_BUDGET: usize = 4 << 20;
/// The bytes that one thread keeps in each of its other classes.
const LOCAL_BUDGET: usize = 512 << 10;
const SHARED_BUDGET: usize = 256 << 20;
const SHARED_BLOCKS: usize = 256;

/// The index and the size of the least class that holds `bytes`.
#[inline]
const fn class_of(bytes: usize) -> (usize, usize) {
    let last = if bytes < SMALLEST { SMALLEST } else { bytes } - 1;
    let shift = last.ilog2() - 2;
    let quarters = last >> shift;
    (shift as usize * 4 + quarters - 24, (quarters + 1) << shift)
}

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size, if size <= TINY { 16 } else { LINE }).ok()
}

/// A block that nobody uses. Dropping it returns it to the system.
struct Idle {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: an idle block is plain memory with one owner.
unsafe impl Send for Idle {}

impl Drop for Idle {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout, which therefore exists.
        unsafe { dealloc(self.start.as_ptr(), layout(self.size).unwrap_unchecked()) }
    }
}

/// Idle blocks of one class, each of which begins with the address of the next.
struct FreeList {
    head: Cell<*mut u8>,
    bytes: Cell<usize>,
    size: Cell<usize>,
}

impl FreeList {
    #[inline]
    fn pop(&self) -> Option<NonNull<u8>> {
        let block = NonNull::new(self.head.get())?;
        // SAFETY: `push` wrote the link.
        self.head.set(unsafe { block.cast().read() });
        self.bytes.set(self.bytes.get() - self.size.get());
        Some(block)
    }

    /// Keeps the block unless the list is full.
    ///
    /// # Safety
    /// The block is idle and of this list's class, whose size is `size`.
    #[inline]
    unsafe fn push(&self, block: NonNull<u8>, size: usize) -> bool {
        let has_room = self.bytes.get() < if size <= TINY { TINY_BUDGET } else { LOCAL_BUDGET };
        if has_room {
            // SAFETY: the block is ours, and large and aligned enough for a pointer.
            unsafe { block.cast().write(self.head.replace(block.as_ptr())) };
            self.bytes.set(self.bytes.get() + size);
            self.size.set(size);
        }
        has_room
    }
}

impl Drop for FreeList {
    fn drop(&mut self) {
        while let Some(start) = self.pop() {
            drop(Idle { start, size: self.size.get() });
        }
    }
}

thread_local! {
    static LOCAL: [FreeList; LOCAL_CLASSES] = const {
        [const { FreeList { head: Cell::new(null_mut()), bytes: Cell::new(0), size: Cell::new(0) } }; _]
    };
}

/// Large idle blocks, oldest first.
struct Shared {
    blocks: VecDeque<Idle>,
    bytes: usize,
}

fn shared() -> MutexGuard<'static, Shared> {
    static SHARED: Mutex<Shared> = Mutex::new(Shared { blocks: VecDeque::new(), bytes: 0 });
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A block of at least `bytes`, unless the system refuses it.
#[inline]
pub(crate) fn take(bytes: usize) -> Option<NonNull<u8>> {
    if bytes <= LARGEST_LOCAL
        && let Ok(Some(block)) = LOCAL.try_with(|lists| lists[class_of(bytes).0].pop())
    {
        return Some(block);
    }
    take_elsewhere(bytes)
}

fn allocated_size(bytes: usize) -> usize {
    if bytes > SHARED_BUDGET { bytes } else { class_of(bytes).1 }
}

fn take_elsewhere(bytes: usize) -> Option<NonNull<u8>> {
    let size = allocated_size(bytes);
    if size > LARGEST_LOCAL {
        let mut pool = shared();
        // The newest is the likeliest to be in cache.
        let newest = pool.blocks.iter().rposition(|block| block.size == size);
        if let Some(block) = newest.and_then(|position| pool.blocks.remove(position)) {
            pool.bytes -= size;
            return Some(std::mem::ManuallyDrop::new(block).start);
        }
    }
    let layout = layout(size)?;
    // SAFETY: the size is not 0.
    let ask = || NonNull::new(unsafe { alloc(layout) });
    ask().or_else(|| {
        *shared() = Shared { blocks: VecDeque::new(), bytes: 0 };
        ask()
    })
}

/// Takes a block back.
///
/// # Safety
/// `take(bytes)` gave it, and it is not used again.
#[inline]
pub(crate) unsafe fn give(block: NonNull<u8>, bytes: usize) {
    if bytes <= LARGEST_LOCAL {
        let (class, size) = class_of(bytes);
        // SAFETY: the block is idle and of this class.
        if LOCAL.try_with(|lists| unsafe { lists[class].push(block, size) }) == Ok(true) {
            return;
        }
    }
    give_elsewhere(Idle { start: block, size: allocated_size(bytes) });
}

fn give_elsewhere(block: Idle) {
    if block.size <= LARGEST_LOCAL || block.size > SHARED_BUDGET {
        return;
    }
    let mut pool = shared();
    pool.bytes += block.size;
    pool.blocks.push_back(block);
    while pool.bytes > SHARED_BUDGET || pool.blocks.len() > SHARED_BLOCKS {
        pool.bytes -= pool.blocks.pop_front().map_or(0, |oldest| oldest.size);
    }
}
