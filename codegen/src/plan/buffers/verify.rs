//! Verifies a plan of buffers on its final addresses, so it trusts no decision about ownership, merging or packing.
//!
//! The planner logs what each step writes, and what it relies on having survived. The invariants:
//!
//! - Every read finds what was written for it: nothing has been written over any of its bytes since. A step's
//!   operands count as read at its end, so no result overlaps an operand unless the step has taken that over.
//! - So do a loop's captures, which therefore survive each turn, and the function's inputs and constants.
//! - A body leaves each result in its target, and the function each in its slot.
//! - Buffers that live in the same step share no byte of the arena, and all lie inside it, aligned.
//!
//! It does not look inside a kernel. Whether one may write over its operand is `Kernel::may_overwrite`.

use std::collections::BTreeMap;

use super::{Footprint, Held, LINE, Place, Placement};
use crate::plan::verifier::{Verdict, require};

#[derive(Clone, Copy)]
pub(super) enum Event {
    Write(Held),
    /// With the number of its step.
    Read(Held, usize),
}

pub(super) fn verify(placement: &Placement, log: &[Event]) -> Verdict {
    // Offsets that have saturated mean nothing, and such a function is refused before it runs.
    if isize::try_from(placement.arena).is_err() {
        return Ok(());
    }
    verify_contents(placement, log)?;
    verify_lifetimes(placement)
}

/// A byte of the memory behind a slot, or of the arena if there is no slot.
type Address = (Option<usize>, usize);

/// Ranges that do not overlap, by their starts, each with its end and a value.
struct Ranges<T>(BTreeMap<Address, (Address, T)>);

impl<T: Copy> Ranges<T> {
    /// Adds a range, and returns the values of those that it displaces.
    fn insert(&mut self, (start, end): (Address, Address), value: T) -> Vec<T> {
        let mut displaced = Vec::new();
        while let Some((&other, &(_, old))) =
            self.0.range(..end).next_back().filter(|(_, (own_end, _))| *own_end > start)
        {
            self.0.remove(&other);
            displaced.push(old);
        }
        self.0.insert(start, (end, value));
        displaced
    }
}

/// The start and the end of a buffer. Those in a slot all start there, so one byte stands for each.
fn range(footprint: &Footprint) -> (Address, Address) {
    match footprint.place {
        Place::Arena(offset) => ((None, offset), (None, offset + footprint.bytes.max(1))),
        Place::Slot(slot) => ((Some(slot), 0), (Some(slot), 1)),
        Place::Scratch(_) => unreachable!("scratch never leaves its kernel"),
    }
}

fn verify_contents(placement: &Placement, log: &[Event]) -> Verdict {
    let mut intact = Ranges(BTreeMap::new());
    let range_of = |held: Held| range(&placement.footprints[held.buffer.index()]);
    for &event in log {
        match event {
            Event::Write(held) => _ = intact.insert(range_of(held), held.contents),
            Event::Read(held, step) => {
                let found = intact.0.get(&range_of(held).0).map(|&(_, contents)| contents);
                require!(
                    found == Some(held.contents),
                    "step {step} needs b{}, which has been overwritten",
                    held.buffer.0
                );
            }
        }
    }
    Ok(())
}

fn verify_lifetimes(placement: &Placement) -> Verdict {
    let is_own = |(number, each): &(usize, &Footprint)| {
        each.owner.index() == *number && matches!(each.place, Place::Arena(_))
    };
    let mut buffers: Vec<(usize, &Footprint)> =
        placement.footprints.iter().enumerate().filter(is_own).collect();
    buffers.sort_by_key(|(_, footprint)| footprint.born);
    let mut latest = Ranges(BTreeMap::new());
    for (number, footprint) in buffers {
        let (start, end) = range(footprint);
        require!(
            start.1.is_multiple_of(LINE) && end.1 <= placement.arena,
            "b{number} lies outside the arena or askew"
        );
        for (other, last) in latest.insert((start, end), (number, footprint.last)) {
            require!(last < footprint.born, "b{other} and b{number} share bytes in step {}", footprint.born);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::Memory;
    use super::*;
    use crate::plan::verifier::assert_rejected;

    fn verdict(mut memory: Memory) -> Verdict {
        let placement = memory.pack();
        memory.verify(&placement)
    }

    fn written(memory: &mut Memory) -> Held {
        memory.tick();
        let buffer = memory.temporary(256);
        memory.write(buffer)
    }

    #[test]
    #[cfg_attr(not(debug_assertions), ignore = "nothing is logged")]
    fn a_buffer_that_is_not_kept_alive_loses_its_bytes() {
        for is_touched in [true, false] {
            let mut memory = Memory::new(0);
            let [first, _] = [(); 2].map(|()| written(&mut memory));
            memory.expect(first);
            if is_touched {
                memory.touch(first.buffer);
                assert_eq!(verdict(memory), Ok(()));
            } else {
                assert_rejected(verdict(memory), "step 2 needs b0");
            }
        }
    }

    #[test]
    #[cfg_attr(not(debug_assertions), ignore = "nothing is logged")]
    fn a_merge_into_a_buffer_that_is_read_later_is_rejected() {
        let mut memory = Memory::new(0);
        let [carry, next] = [(); 2].map(|()| written(&mut memory));
        assert!(memory.try_merge(next.buffer, carry.buffer, 0));
        memory.expect(carry);
        assert_rejected(verdict(memory), "needs b0");
    }

    #[test]
    #[cfg_attr(not(debug_assertions), ignore = "nothing is logged")]
    fn a_write_to_an_input_is_rejected() {
        let mut memory = Memory::new(1);
        let (_, result) = (memory.lend(0), written(&mut memory));
        assert!(memory.try_place(result.buffer, Place::Slot(0)));
        assert_rejected(verdict(memory), "needs b0");
    }

    #[test]
    fn temporaries_of_one_step_lie_apart_and_inside_the_arena() {
        for (offset, words) in [(192, "b0 and b1 share bytes"), (320, "outside the arena"), (200, "askew")] {
            let mut memory = Memory::new(0);
            _ = [(); 2].map(|()| memory.temporary(256));
            let mut placement = memory.pack();
            placement.footprints[1].place = Place::Arena(offset);
            assert_rejected(memory.verify(&placement), words);
        }
    }
}
