//! Hands out ranges of one block of memory, each time from the smallest gap that fits.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Arena {
    pub size: usize,
    /// The gaps, as the length at each offset, and again as pairs of a length and an offset.
    by_offset: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Arena {
    pub fn take(&mut self, bytes: usize) -> usize {
        let fitting = self.by_length.range((bytes, 0)..).next().map(|&(_, offset)| offset);
        // If no gap fits, one at the end saves part of the growth.
        let at_end =
            self.by_offset.last_key_value().filter(|(offset, len)| offset.saturating_add(**len) == self.size);
        let offset = fitting.or(at_end.map(|(offset, _)| *offset)).unwrap_or(self.size);
        let spare = self.remove(offset).saturating_sub(bytes);
        if spare > 0 {
            self.insert(offset + bytes, spare);
        }
        self.size = self.size.max(offset.saturating_add(bytes));
        offset
    }

    /// Frees a range, and joins it to the gaps on both sides.
    pub fn release(&mut self, mut offset: usize, bytes: usize) {
        let mut len = bytes.saturating_add(self.remove(offset.saturating_add(bytes)));
        let before = self.by_offset.range(..offset).next_back();
        if let Some((&start, _)) = before.filter(|(start, len)| start.saturating_add(**len) == offset) {
            (offset, len) = (start, len.saturating_add(self.remove(start)));
        }
        self.insert(offset, len);
    }

    fn insert(&mut self, offset: usize, len: usize) {
        self.by_offset.insert(offset, len);
        self.by_length.insert((len, offset));
    }

    /// Removes the gap that starts at `offset`, and returns its length, or 0 if there is none.
    fn remove(&mut self, offset: usize) -> usize {
        let len = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_length.remove(&(len, offset));
        len
    }
}
