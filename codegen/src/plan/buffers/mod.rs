//! Decides where each stored node lies and what may be overwritten, for every back end.
//!
//! A back end takes the steps of a fusion plan in order, and asks here for each buffer as it writes the code.
//!
//! | Module | Job |
//! |---|---|
//! | `scope` | Where the nodes of one region are, and how many readers each has left |
//! | `planner` | What a back end supplies, and the buffers of operands, updates and host ops |
//! | `reuse` | Lets a kernel write over what it reads for the last time |
//! | `control` | The carries of a loop and the results of a switch |
//! | `rings`, `rows` | Pointers, by which a loop on the CPU copies neither its carries nor its rows |
//! | `boundary`, `donation` | A function's inputs and results, and the order that lets a result take an input's memory |
//! | `memory`, `arena` | Lifetimes, and the packing of temporaries |
//! | `verify` | Replays every write and read on the final addresses |
//!
//! Invariant: a buffer is overwritten only by the last step that reads it, and only in a region that owns it.

mod arena;
mod boundary;
mod control;
mod donation;
mod memory;
mod planner;
mod reuse;
mod rings;
mod rows;
mod scope;
mod verify;

use std::fmt;

use wengert_ir::Constant;

pub(crate) use self::boundary::Boundary;
pub(crate) use self::control::Control;
pub use self::donation::Donation;
pub(crate) use self::memory::Memory;
pub(crate) use self::planner::{HostBuffers, Planner};
pub(crate) use self::reuse::place_written;
pub(crate) use self::scope::{Location, Registers, Scope};
use crate::plan::loops::Buffer;

/// The bytes of a cache line, to which everything in the arena is aligned.
pub(crate) const LINE: usize = 64;

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// At this offset in the arena.
    Arena(usize),
    /// At the address in this slot of the frame: an input, a result, a constant, a growing stack or a pointer.
    Slot(usize),
    /// At this offset on the stack of the thread that runs a kernel.
    Scratch(usize),
}

/// The bytes that a buffer covers, and the first and last steps in which it does.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub place: Place,
    /// It is 0 for a buffer that was never a temporary.
    pub bytes: usize,
    pub born: usize,
    pub last: usize,
    /// The buffer that it has been merged into, or itself.
    pub owner: Buffer,
}

/// Names what one write has left in a buffer. A copy has the name of its original.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Contents(u32);

/// A buffer, and what it should hold.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub buffer: Buffer,
    contents: Contents,
}

/// Where everything lies, once all the code is written.
#[derive(Default)]
pub(crate) struct Placement {
    /// One for each buffer.
    pub footprints: Vec<Footprint>,
    pub slots: usize,
    /// The slots that the entry points at other buffers as it runs, in order.
    pub pointers: Vec<usize>,
    /// The constants, each with its slot.
    pub constants: Vec<(usize, Constant)>,
    /// The size of the arena, which ends with the arena of the first thread.
    pub arena: usize,
    pub thread_arena: usize,
}

impl Placement {
    pub fn place(&self, buffer: Buffer) -> Place {
        self.footprints[buffer.index()].place
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, &Footprint { place, bytes, born, last, owner }) in self.footprints.iter().enumerate() {
            match place {
                _ if owner.index() != number => writeln!(f, "b{number}: the same as b{}", owner.0),
                Place::Slot(slot) => writeln!(f, "b{number}: slot {slot}"),
                Place::Scratch(offset) => writeln!(f, "b{number}: scratch + {offset}"),
                Place::Arena(offset) => {
                    writeln!(f, "b{number}: arena + {offset}, {bytes} bytes, steps {born} to {last}")
                }
            }?;
        }
        writeln!(f, "arena: {} bytes", self.arena)
    }
}
