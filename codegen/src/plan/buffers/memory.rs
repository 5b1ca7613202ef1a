//! Buffers, their lifetimes, and the packing of temporaries into one arena.
//!
//! A buffer lives from the first step that touches it to the last, and shares its bytes with others
//! that live at other times. A loop touches what it takes from outside again when it ends.
//!
//! ```text
//! b2  1024 bytes  steps 1..=2          b2  at arena + 0
//! b3  1024 bytes  steps 2..=3    =>    b3  at arena + 1024
//! b4  1024 bytes  steps 3..=4          b4  at arena + 0
//! ```

use wengert_ir::Constant;

use super::arena::Arena;
use super::verify::{Event, verify};
use super::{Contents, Footprint, Held, LINE, Place, Placement};
use crate::plan::loops::Buffer;
use crate::plan::verifier::{Verdict, debug_verify};

#[derive(Clone, Copy)]
enum State {
    /// A temporary, which will be in the arena unless it finds a better place.
    Unplaced,
    Placed(Place),
    /// It is another name for this buffer.
    Merged(Buffer),
    /// At this offset in the arena of each thread.
    InThreadArena(usize),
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
    /// The number of the present step.
    now: usize,
    slots: usize,
    constants: Vec<(usize, Constant)>,
    pointers: Vec<Buffer>,
    /// The size of the largest thread arena.
    thread_arena: usize,
    /// How many contents have been numbered.
    contents: u32,
    /// The inputs and constants, which must outlast the call.
    lent: Vec<Held>,
    /// What the verifier replays. It stays empty without debug assertions.
    log: Vec<Event>,
}

impl Memory {
    /// The memory of a function whose first `slots` slots are spoken for.
    pub fn new(slots: usize) -> Self {
        Self { slots, ..Self::default() }
    }

    /// Moves on to the next step, and returns its number.
    pub fn tick(&mut self) -> usize {
        self.now += 1;
        self.now
    }

    pub(super) fn now(&self) -> usize {
        self.now
    }

    fn add(&mut self, state: State, bytes: usize) -> Buffer {
        self.entries.push(Entry { state, bytes, born: self.now, last: self.now });
        Buffer(self.entries.len() as u32 - 1)
    }

    /// A buffer in the arena that lives from now.
    pub fn temporary(&mut self, bytes: usize) -> Buffer {
        let buffer = self.add(State::Unplaced, bytes);
        self.write(buffer).buffer
    }

    /// A buffer in the arena that has lived since the step `born`, and is reached only through pointers.
    pub(super) fn temporary_since(&mut self, bytes: usize, born: usize) -> Buffer {
        let buffer = self.add(State::Unplaced, bytes);
        self.entries[buffer.index()].born = born;
        buffer
    }

    /// Another name for `buffer`.
    pub(super) fn alias(&mut self, buffer: Buffer) -> Buffer {
        self.add(State::Merged(buffer), 0)
    }

    /// A buffer that lies wherever the entry has last pointed it.
    pub(super) fn pointer(&mut self) -> Buffer {
        let buffer = self.add(State::Unplaced, 0);
        self.make_pointer(buffer);
        buffer
    }

    /// Makes an alias or a temporary have been a pointer all along.
    pub(super) fn make_pointer(&mut self, buffer: Buffer) {
        self.entries[buffer.index()].state = State::Placed(Place::Slot(self.slots));
        self.slots += 1;
        self.pointers.push(buffer);
    }

    pub fn at(&mut self, place: Place) -> Buffer {
        self.add(State::Placed(place), 0)
    }

    pub fn in_thread_arena(&mut self, offset: usize, bytes: usize) -> Buffer {
        self.thread_arena = self.thread_arena.max(offset + bytes);
        self.add(State::InThreadArena(offset), bytes)
    }

    /// A new slot, and the buffer that it points at.
    pub fn slot(&mut self) -> (usize, Buffer) {
        self.slots += 1;
        (self.slots - 1, self.at(Place::Slot(self.slots - 1)))
    }

    /// What the caller has put in `slot`, and nothing may overwrite.
    pub fn lend(&mut self, slot: usize) -> Held {
        let buffer = self.at(Place::Slot(slot));
        let held = self.write(buffer);
        self.lent.push(held);
        held
    }

    pub fn constant(&mut self, constant: &Constant) -> Held {
        self.constants.push((self.slots, constant.clone()));
        self.slots += 1;
        self.lend(self.slots - 1)
    }

    /// Notes that the present step fills `buffer` with something new.
    pub fn write(&mut self, buffer: Buffer) -> Held {
        self.contents += 1;
        self.put(Held { buffer, contents: Contents(self.contents) })
    }

    /// Notes that a buffer now has contents that were numbered before, as after a copy.
    pub(super) fn put(&mut self, held: Held) -> Held {
        self.record(Event::Write(held));
        held
    }

    /// Notes that the code relies on `held` being intact now.
    pub(super) fn expect(&mut self, held: Held) {
        self.record(Event::Read(held, self.now));
    }

    fn record(&mut self, event: Event) {
        if cfg!(debug_assertions) {
            self.log.push(event);
        }
    }

    /// The buffer that `buffer` has been merged into, or itself.
    pub(super) fn resolve(&self, mut buffer: Buffer) -> Buffer {
        while let State::Merged(other) = self.entries[buffer.index()].state {
            buffer = other;
        }
        buffer
    }

    fn entry(&mut self, buffer: Buffer) -> &mut Entry {
        let buffer = self.resolve(buffer);
        &mut self.entries[buffer.index()]
    }

    /// Keeps `buffer` alive until now.
    pub(super) fn touch(&mut self, buffer: Buffer) {
        self.entry(buffer).last = self.now;
    }

    /// The last step so far that has used `buffer`.
    pub(super) fn last_use(&self, buffer: Buffer) -> usize {
        self.entries[self.resolve(buffer).index()].last
    }

    /// Whether `buffer` was born after the step `since`, and has no place yet.
    pub(super) fn is_temporary_since(&self, buffer: Buffer, since: usize) -> bool {
        let entry = &self.entries[self.resolve(buffer).index()];
        matches!(entry.state, State::Unplaced) && entry.born > since
    }

    /// Whether `buffer` lies outside the arena.
    pub(super) fn is_in_slot(&self, buffer: Buffer) -> bool {
        matches!(self.entries[self.resolve(buffer).index()].state, State::Placed(Place::Slot(_)))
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
    /// after the step `since` and after the last use of `target`.
    pub(super) fn try_merge(&mut self, source: Buffer, target: Buffer, since: usize) -> bool {
        let can = self.is_temporary_since(source, since.max(self.last_use(target)));
        if can {
            // The target is not resolved, since an alias may yet become a pointer.
            self.entry(source).state = State::Merged(target);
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
                State::Placed(_) | State::Merged(_) | State::InThreadArena(_) => {}
            }
        }
        self.constants.iter_mut().for_each(|(slot, _)| *slot += count);
        self.slots += count;
        sizes
    }

    /// Gives every buffer its place.
    pub fn finish(mut self) -> Placement {
        let placement = self.pack();
        debug_verify("plan of buffers", || self.verify(&placement));
        placement
    }

    pub(super) fn verify(mut self, placement: &Placement) -> Verdict {
        std::mem::take(&mut self.lent).into_iter().for_each(|held| self.expect(held));
        verify(placement, &self.log)
    }

    pub(super) fn pack(&mut self) -> Placement {
        let shared = self.pack_temporaries();
        let footprint = |number: usize| {
            let owner = self.resolve(Buffer(number as u32));
            let Entry { state, bytes, born, last } = self.entries[owner.index()];
            let place = match state {
                State::Placed(place) => place,
                State::InThreadArena(offset) => Place::Arena(shared.saturating_add(offset)),
                State::Unplaced | State::Merged(_) => unreachable!("every temporary has been placed"),
            };
            Footprint { place, bytes, born, last, owner }
        };
        let footprints: Vec<Footprint> = (0..self.entries.len()).map(footprint).collect();
        let slot = |pointer: &Buffer| match footprints[pointer.index()].place {
            Place::Slot(slot) => slot,
            Place::Arena(_) | Place::Scratch(_) => unreachable!("a pointer has a slot"),
        };
        Placement {
            pointers: self.pointers.iter().map(slot).collect(),
            footprints,
            slots: self.slots,
            constants: std::mem::take(&mut self.constants),
            arena: shared.saturating_add(self.thread_arena),
            thread_arena: self.thread_arena,
        }
    }

    /// Replays the births and deaths of the temporaries on an allocator, and returns the bytes that it needed.
    fn pack_temporaries(&mut self) -> usize {
        let mut events = Vec::new();
        for (number, entry) in self.entries.iter().enumerate() {
            if matches!(entry.state, State::Unplaced) {
                events.extend([(entry.born, false, number), (entry.last, true, number)]);
            }
        }
        // Within a step, births sort first, so a result never takes the bytes of an operand.
        events.sort_unstable();
        let mut arena = Arena::default();
        for (_, dies, number) in events {
            let entry = &mut self.entries[number];
            let bytes = entry.bytes.max(1).checked_next_multiple_of(LINE).unwrap_or(usize::MAX);
            match entry.state {
                State::Placed(Place::Arena(offset)) if dies => arena.release(offset, bytes),
                _ => entry.state = State::Placed(Place::Arena(arena.take(bytes))),
            }
        }
        arena.size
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
        let Placement { footprints, arena, .. } = memory.finish();
        assert_eq!(arena, 2048);
        assert!(footprints.windows(2).all(|pair| pair[0].place != pair[1].place));
    }
}
