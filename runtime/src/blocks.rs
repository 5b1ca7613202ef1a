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
/// The least alignment of every other block.
pub(crate) const LINE: usize = 64;
/// Blocks of this size ask for huge pages, which take fewer faults and fewer walks of the page table.
const HUGE_PAGE: usize = 2 << 20;
const SMALLEST: usize = 160;
const LARGEST_LOCAL: usize = 32 << 10;
const LOCAL_CLASSES: usize = class_of(LARGEST_LOCAL).0 + 1;
/// The bytes that one thread keeps in each tiny class: a long tape of scalars frees them all at once.
const TINY_BUDGET: usize = 8 << 20;
/// The bytes that one thread keeps in each of its other classes.
const LOCAL_BUDGET: usize = 512 << 10;
const SHARED_BUDGET: usize = 256 << 20;
const SHARED_BLOCKS: usize = 2048;

/// The index and the size of the least class that holds `bytes`.
#[inline]
const fn class_of(bytes: usize) -> (usize, usize) {
    let last = if bytes < SMALLEST { SMALLEST } else { bytes } - 1;
    let shift = last.ilog2() - 2;
    let quarters = last >> shift;
    (shift as usize * 4 + quarters - 24, (quarters + 1) << shift)
}

fn layout(size: usize) -> Option<Layout> {
    let alignment = match size {
        ..=TINY => 16,
        HUGE_PAGE.. => HUGE_PAGE,
        _ => LINE,
    };
    Layout::from_size_align(size, alignment).ok()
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
    /// How many more it may keep: none before the thread has a [`Keeper`], or after.
    room: Cell<usize>,
}

impl FreeList {
    #[inline]
    fn pop(&self) -> Option<NonNull<u8>> {
        let block = NonNull::new(self.head.get())?;
        // SAFETY: `push` wrote the link.
        self.head.set(unsafe { block.cast().read() });
        self.room.set(self.room.get() + 1);
        Some(block)
    }

    /// Keeps the block unless the list is full.
    ///
    /// # Safety
    /// The block is idle and of this list's class.
    #[inline]
    unsafe fn push(&self, block: NonNull<u8>) -> bool {
        let Some(room) = self.room.get().checked_sub(1) else { return false };
        // SAFETY: the block is ours, and large and aligned enough for a pointer.
        unsafe { block.cast().write(self.head.replace(block.as_ptr())) };
        self.room.set(room);
        true
    }
}

/// Opens a thread's lists, and empties them when it ends. With no destructor of their own, they need no
/// test of whether they still exist.
struct Keeper;

impl Keeper {
    fn each_list(visit: impl Fn(&FreeList, usize)) {
        let sizes = std::iter::successors(Some(SMALLEST), |size| Some(class_of(size + 1).1));
        LOCAL.with(|lists| lists.iter().zip(sizes).for_each(|(list, size)| visit(list, size)));
    }

    fn new() -> Self {
        Self::each_list(|list, size| {
            list.room.set(if size <= TINY { TINY_BUDGET } else { LOCAL_BUDGET } / size)
        });
        Self
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        Self::each_list(|list, size| {
            std::iter::from_fn(|| list.pop()).for_each(|start| drop(Idle { start, size }));
            list.room.set(0);
        });
    }
}

thread_local! {
    static LOCAL: [FreeList; LOCAL_CLASSES] =
        const { [const { FreeList { head: Cell::new(null_mut()), room: Cell::new(0) } }; _] };
    static KEEPER: Keeper = Keeper::new();
    /// How many more bytes of large blocks this thread may hold, if that is limited.
    static ALLOWANCE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `body`, in which a large array is refused if this thread would then hold `bytes` more than it does now.
pub fn with_allowance<R>(bytes: usize, body: impl FnOnce() -> R) -> R {
    struct Restore(Option<usize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            ALLOWANCE.set(self.0);
        }
    }
    let _restore = Restore(ALLOWANCE.replace(Some(bytes)));
    body()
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
        && let Some(block) = LOCAL.with(|lists| lists[class_of(bytes).0].pop())
    {
        return Some(block);
    }
    take_elsewhere(bytes)
}

fn allocated_size(bytes: usize) -> usize {
    if bytes > SHARED_BUDGET { bytes } else { class_of(bytes).1 }
}

#[inline(never)]
fn take_elsewhere(bytes: usize) -> Option<NonNull<u8>> {
    let (size, _) = (allocated_size(bytes), KEEPER.try_with(|_| ()));
    if size > LARGEST_LOCAL {
        if let Some(allowance) = ALLOWANCE.get() {
            ALLOWANCE.set(Some(allowance.checked_sub(bytes)?));
        }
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
    let block = ask().or_else(|| {
        *shared() = Shared { blocks: VecDeque::new(), bytes: 0 };
        ask()
    })?;
    #[cfg(all(target_os = "linux", not(miri)))]
    if size >= HUGE_PAGE {
        unsafe extern "C" {
            fn madvise(start: *mut u8, len: usize, advice: i32) -> i32;
        }
        const MADV_HUGEPAGE: i32 = 14;
        // SAFETY: the pages are the block's own, and this advice changes no contents. It may be refused.
        unsafe { madvise(block.as_ptr(), size - size % HUGE_PAGE, MADV_HUGEPAGE) };
    }
    Some(block)
}

/// Takes a block back.
///
/// # Safety
/// `take(bytes)` gave it, and it is not used again.
#[inline]
pub(crate) unsafe fn give(block: NonNull<u8>, bytes: usize) {
    // SAFETY: the block is idle and of this class.
    if bytes > LARGEST_LOCAL || !LOCAL.with(|lists| unsafe { lists[class_of(bytes).0].push(block) }) {
        give_elsewhere(Idle { start: block, size: allocated_size(bytes) }, bytes);
    }
}

#[inline(never)]
fn give_elsewhere(block: Idle, bytes: usize) {
    if block.size <= LARGEST_LOCAL {
        return;
    }
    ALLOWANCE.set(ALLOWANCE.get().map(|allowance| allowance.saturating_add(bytes)));
    if block.size > SHARED_BUDGET {
        return;
    }
    let mut pool = shared();
    pool.bytes += block.size;
    pool.blocks.push_back(block);
    while pool.bytes > SHARED_BUDGET || pool.blocks.len() > SHARED_BLOCKS {
        pool.bytes -= pool.blocks.pop_front().map_or(0, |oldest| oldest.size);
    }
}
