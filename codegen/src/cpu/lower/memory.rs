//! Buffers, and the plan that packs them into one arena.
//!
//! A buffer lives from the first step that touches it to the last, and shares its bytes with others
//! that live at other times. A loop touches what it takes from outside again when it ends.

use std::collections::BTreeMap;

use crate::cpu::program::Place;
use crate::plan::loops::Buffer;

/// The alignment of every buffer that fills a cache line.
pub(super) const LINE: usize = 64;

#[derive(Clone, Copy)]
enum State {
    Unplaced,
    Placed(Place),
    Merged(Buffer),
    /// At this offset in a bay.
    InBay(usize),
}

struct Entry {
    state: State,
    bytes: usize,
    born: usize,
    last: usize,
}

#[derive(Default)]
pub(crate) struct Memory {
    entries: Vec<Entry>,
    now: usize,
    /// The size of the largest bay.
    pub bay: usize,
}

impl Memory {
    /// Moves on to the next step, and returns its time.
    pub fn tick(&mut self) -> usize {
        self.now += 1;
        self.now
    }

    fn add(&mut self, state: State, bytes: usize) -> Buffer {
        self.entries.push(Entry { state, bytes, born: self.now, last: self.now });
        Buffer(self.entries.len() as u32 - 1)
    }

    /// A buffer in the arena that lives from now.
    pub fn temporary(&mut self, bytes: usize) -> Buffer {
        self.add(State::Unplaced, bytes)
    }

    pub fn at(&mut self, place: Place) -> Buffer {
        self.add(State::Placed(place), 0)
    }

    pub fn in_bay(&mut self, offset: usize, bytes: usize) -> Buffer {
        self.bay = self.bay.max(offset + bytes);
        self.add(State::InBay(offset), bytes)
    }

    /// The buffer that `buffer` has been merged into, or itself.
    pub fn resolve(&self, mut buffer: Buffer) -> Buffer {
        while let State::Merged(other) = self.entries[buffer.0 as usize].state {
            buffer = other;
        }
        buffer
    }

    fn entry(&mut self, buffer: Buffer) -> &mut Entry {
        let buffer = self.resolve(buffer);
        &mut self.entries[buffer.0 as usize]
    }

    pub fn touch(&mut self, buffer: Buffer) {
        self.entry(buffer).last = self.now;
    }

    /// Puts a temporary at `place` for its whole life. Fails if it has a place already.
    pub fn try_place(&mut self, buffer: Buffer, place: Place) -> bool {
        let entry = self.entry(buffer);
        let is_free = matches!(entry.state, State::Unplaced);
        if is_free {
            entry.state = State::Placed(place);
        }
        is_free
    }

    /// Makes `source` have been in `target` all along. Fails unless it is a temporary that was born
    /// after `since` and after the last use of `target`.
    pub fn try_merge(&mut self, source: Buffer, target: Buffer, since: usize) -> bool {
        let (target, vacated) = (self.resolve(target), self.entry(target).last);
        let entry = self.entry(source);
        let can = matches!(entry.state, State::Unplaced) && entry.born > since.max(vacated);
        if can {
            entry.state = State::Merged(target);
            self.touch(target);
        }
        can
    }

    /// Gives each temporary a slot, from `first` on, and moves the later slots up. Returns their sizes.
    pub fn expose(&mut self, first: usize) -> Vec<usize> {
        let count = self.entries.iter().filter(|entry| matches!(entry.state, State::Unplaced)).count();
        let mut sizes = Vec::new();
        for entry in &mut self.entries {
            match &mut entry.state {
                State::Placed(Place::Slot(slot)) if *slot >= first => *slot += count,
                State::Unplaced => {
                    entry.state = State::Placed(Place::Slot(first + sizes.len()));
                    sizes.push(entry.bytes);
                }
                _ => {}
            }
        }
        sizes
    }

    /// The place of each buffer, and the size of the arena.
    pub fn plan(mut self) -> (Vec<Place>, usize) {
        let temporaries =
            (0..self.entries.len()).filter(|&k| matches!(self.entries[k].state, State::Unplaced));
        let mut events: Vec<_> = temporaries
            .flat_map(|k| [(self.entries[k].born, false, k), (self.entries[k].last, true, k)])
            .collect();
        events.sort_unstable();
        let mut arena = Arena::default();
        for (_, ends, k) in events {
            let entry = &mut self.entries[k];
            let bytes = entry.bytes.max(1).checked_next_multiple_of(LINE).unwrap_or(usize::MAX);
            match entry.state {
                State::Placed(Place::Arena(offset)) if ends => arena.release(offset, bytes),
                _ => entry.state = State::Placed(Place::Arena(arena.take(bytes))),
            }
        }
        let place = |k: usize| match self.entries[self.resolve(Buffer(k as u32)).0 as usize].state {
            State::Placed(place) => place,
            State::InBay(offset) => Place::Arena(arena.size.saturating_add(offset)),
            _ => unreachable!("every temporary has been placed"),
        };
        ((0..self.entries.len()).map(place).collect(), arena.size.saturating_add(self.bay))
    }
}

/// A best-fit allocator of offsets.
#[derive(Default)]
struct Arena {
    size: usize,
    by_offset: BTreeMap<usize, usize>,
    by_length: std::collections::BTreeSet<(usize, usize)>,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> usize {
        let fitting = self.by_length.range((bytes, 0)..).next().map(|&(_, offset)| offset);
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

    fn release(&mut self, mut offset: usize, bytes: usize) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_of_temporaries_takes_turns_in_two_places() {
        let mut memory = Memory::default();
        let mut last = memory.temporary(1024);
        for _ in 0..10 {
            memory.tick();
            memory.touch(last);
            last = memory.temporary(1024);
        }
        let (places, size) = memory.plan();
        assert_eq!(size, 2048);
        assert!(places.windows(2).all(|pair| pair[0] != pair[1]));
    }
}
