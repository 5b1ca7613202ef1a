//! The runtime's allocator, as one that fails on a leak, a second release, and a use that races with a release.
//!
//! No block is reused, and its memory lasts as long as the run, so a faulty use does no harm before it is reported.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr::NonNull;

use loom::cell::Cell;

struct Block {
    addresses: Range<*const u8>,
    _memory: Vec<u128>,
    /// Each use reads this and the release writes it, so loom fails unless the release comes after them all.
    is_released: Cell<bool>,
}

thread_local! {
    /// loom runs all the threads of a model on one of the system's, so they share this.
    static BLOCKS: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
}

/// Runs `model` in every interleaving, and checks that it gives back each block that it takes.
pub fn check(model: fn()) {
    loom::model(move || {
        model();
        assert!(BLOCKS.take().iter().all(|block| block.is_released.get()), "a block has leaked");
    });
}

/// A block of at least `bytes`.
pub fn take(bytes: usize) -> Option<NonNull<u8>> {
    let mut memory = vec![0_u128; bytes.div_ceil(16)];
    let start = memory.as_mut_ptr().cast::<u8>();
    let addresses = start.cast_const()..start.wrapping_add(bytes).cast_const();
    BLOCKS
        .with_borrow_mut(|all| all.push(Block { addresses, _memory: memory, is_released: Cell::new(false) }));
    NonNull::new(start)
}

/// Takes a block back.
///
/// # Safety
/// It asks nothing. It is `unsafe` because the runtime's is.
pub unsafe fn give(start: NonNull<u8>, bytes: usize) {
    let addresses = start.as_ptr().cast_const()..start.as_ptr().wrapping_add(bytes).cast_const();
    BLOCKS.with_borrow(|all| {
        let block = all.iter().find(|block| block.addresses == addresses).expect("the block was taken");
        assert!(!block.is_released.replace(true), "a block is released twice");
    });
}

/// Notes a use of `address`, if that is in a block.
pub(crate) fn touch(address: *const u8) {
    BLOCKS.with_borrow(|all| {
        let block = all.iter().find(|block| block.addresses.contains(&address));
        assert!(!block.is_some_and(|block| block.is_released.get()), "a block is used after its release");
    });
}
