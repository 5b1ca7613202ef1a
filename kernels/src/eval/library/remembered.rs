//! Keeps the last few factorisations of each thread, so that eager ops on one matrix share one.
//!
//! Invariant: an entry holds its matrix, whose elements therefore stay where they are, and are not overwritten.

use std::cell::RefCell;

use wengert_ir::{Library, Result};
use wengert_runtime::Array;

use super::{Results, factorise};

/// Fewer elements are factorised about as quickly as they are looked up.
const LEAST_ELEMENTS: usize = 100;
const MOST_ENTRIES: usize = 4;
/// The most that one thread keeps alive, in matrices and factors.
const MOST_BYTES: usize = 64 << 20;

struct Entry {
    op: Library,
    matrix: Array,
    factors: Results,
    bytes: usize,
}

impl Entry {
    fn is_for(&self, op: Library, matrix: &Array) -> bool {
        let own = &self.matrix;
        (self.op, own.as_ptr(), own.ty(), own.strides())
            == (op, matrix.as_ptr(), matrix.ty(), matrix.strides())
    }
}

thread_local! {
    /// The one that was last used comes first.
    static ENTRIES: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

/// The results of `op` on `matrix`, which this thread may have computed before.
pub fn factors(op: Library, matrix: &Array) -> Result<Results> {
    let Some(matrix_bytes) = matrix.retained_bytes().filter(|_| matrix.count() >= LEAST_ELEMENTS) else {
        return factorise(op, matrix);
    };
    let recall = |entries: &RefCell<Vec<Entry>>| {
        let mut entries = entries.borrow_mut();
        let position = entries.iter().position(|entry| entry.is_for(op, matrix))?;
        entries[..=position].rotate_right(1);
        Some(entries[0].factors.clone())
    };
    if let Ok(Some(factors)) = ENTRIES.try_with(recall) {
        return Ok(factors);
    }
    let factors = factorise(op, matrix)?;
    let bytes = matrix_bytes + factors.iter().filter_map(Array::retained_bytes).sum::<usize>();
    if bytes <= MOST_BYTES {
        // What is evicted is dropped after the borrow, since a matrix may belong to a user's code.
        drop(ENTRIES.try_with(|entries| {
            admit(
                &mut entries.borrow_mut(),
                Entry { op, matrix: matrix.clone(), factors: factors.clone(), bytes },
            )
        }));
    }
    Ok(factors)
}

/// Puts `entry` first, and returns those that there is no longer room for.
fn admit(entries: &mut Vec<Entry>, entry: Entry) -> Vec<Entry> {
    entries.insert(0, entry);
    let totals = entries.iter().take(MOST_ENTRIES).scan(0, |total, entry| {
        *total += entry.bytes;
        Some(*total)
    });
    let kept = totals.take_while(|&total| total <= MOST_BYTES).count();
    entries.split_off(kept)
}
