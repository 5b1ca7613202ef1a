//! A lowered function: the code of its entry and of its kernels, the calls that the entry makes, and
//! where every buffer lies. It is what the CPU's emitters translate and its runtime runs.
//!
//! All of a call's state is in its *frame*: the address of the runtime's context, then a slot with the
//! address of each input, result, constant, growing stack and pointer, then the arena, then the entry's spills.

use std::sync::Arc;

use wengert_ir::{Assertion, Site};

use crate::plan::affine::Affine;
use crate::plan::buffers::{Place, Placement};
use crate::plan::gemm::Gemm;
use crate::plan::graph::Host;
use crate::plan::loops::{Access, Buffer, Code, Val};

pub(crate) struct Program {
    pub entry: Code,
    pub kernels: Vec<Kernel>,
    pub calls: Vec<Call>,
    pub layout: Layout,
}

/// The frame's contents.
pub(crate) struct Layout {
    /// The inputs' slots come first, then the results'. The arena has yet to grow by one thread arena for each
    /// thread but the first.
    pub memory: Placement,
    /// The slots that point at growing stacks, and so change while the entry runs.
    pub stacks: Vec<usize>,
    /// The bytes of each temporary that the caller supplies. Their slots follow the results'.
    pub exposed: Vec<usize>,
}

/// The position of a kernel in its program's list.
#[derive(Clone, Copy)]
pub(crate) struct KernelId(pub u32);

impl KernelId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A function of the frame and the number of a task.
pub(crate) struct Kernel {
    pub name: String,
    pub code: Code,
    pub scratch: usize,
    /// Whether it may be vectorised.
    pub has_vectors: bool,
}

pub(crate) struct Call {
    pub action: Action,
    /// The user's lines that it does the work of.
    pub sites: Vec<Site>,
    /// The size of what it reads and writes.
    pub bytes: usize,
}

pub(crate) enum Action {
    /// Each task runs each phase on its own block, in order. Then the finishing kernels run.
    Run { phases: Vec<Phase>, partition: Partition, finish: Vec<KernelId> },
    /// The same, for phases that pass blocks on through thread arenas.
    Pipeline { phases: Vec<Phase>, partition: Partition, finish: Vec<KernelId>, thread_arenas: ThreadArenas },
    /// A GEMM, whose kernel spreads it over threads.
    Gemm(Gemm),
    /// Comes before a loop. Forgets the operands that later calls have packed, which may since have changed.
    Unpack,
    /// An op that the graph does not look into.
    Host { host: Arc<Host>, operands: Vec<Buffer>, results: Vec<Buffer> },
    /// Reports a failed assertion. The argument is the witness, if it has one.
    Fail { assertion: Arc<Assertion>, has_witness: bool },
    /// Fails if the call has been cancelled.
    Poll,
    /// Points a slot at as many rows of this size as the argument says.
    Reserve { slot: usize, row_bytes: usize },
}

/// How an outermost loop is cut into tasks.
#[derive(Clone, Copy)]
pub(crate) struct Partition {
    pub tasks: usize,
    /// The positions in each task but the last.
    pub block: usize,
}

/// The memory in which each thread passes its block from phase to phase.
pub(crate) struct ThreadArenas {
    /// The number of each task's thread arena.
    pub table: Buffer,
    /// The bytes from one thread arena to the next.
    pub pitch: usize,
    /// The buffers in the first thread arena, with the elements in a block of each.
    pub buffers: Vec<(Buffer, usize)>,
}

/// What a task does to its block before the next phase does.
pub(crate) enum Phase {
    Kernel(KernelId),
    Gemm(Gemm),
}

impl Layout {
    pub fn new(memory: Placement, stacks: Vec<usize>, exposed: Vec<usize>) -> Self {
        Self { memory, stacks, exposed }
    }

    pub fn place(&self, buffer: Buffer) -> Place {
        self.memory.place(buffer)
    }

    /// Where one lane of `access` lies: in the frame, the scratch or a slot's memory, and at which byte.
    pub fn address(&self, access: &Access, lane: usize) -> (Place, Affine<Val>) {
        let (origin, start) = match self.place(access.buffer) {
            Place::Arena(offset) => (Place::Arena(0), self.arena_offset().wrapping_add(offset)),
            Place::Scratch(offset) => (Place::Scratch(0), offset),
            slot => (slot, 0),
        };
        let element = access.index.clone().shifted(access.stride.wrapping_mul(lane as i64));
        (origin, Affine::constant(start as i64).plus(&element, access.dtype.size() as i64))
    }

    /// The offset of a slot in the frame.
    pub fn slot_offset(slot: usize) -> usize {
        8 * (1 + slot)
    }

    pub fn arena_offset(&self) -> usize {
        Self::slot_offset(self.memory.slots).next_multiple_of(64)
    }

    pub fn spill_offset(&self) -> usize {
        self.arena_offset().saturating_add(self.memory.arena)
    }
}

impl Action {
    /// The kernel, if this is one task of one kernel, which the entry can call by itself.
    pub fn direct(&self) -> Option<KernelId> {
        match self {
            Self::Run { phases, partition, finish } if partition.tasks == 1 && finish.is_empty() => {
                match phases[..] {
                    [Phase::Kernel(kernel)] => Some(kernel),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
