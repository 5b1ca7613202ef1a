//! A lowered function: the code of its entry and of its kernels, the calls that the entry makes, and
//! where every buffer lies. It is what the CPU's emitters translate and its runtime runs.
//!
//! All of a call's state is in its *frame*: the address of the runtime's context, then a slot with the
//! address of each input, result, constant and growing stack, then the arena, then the entry's spills.

use std::sync::Arc;

use wengert_ir::{Assertion, Constant, DType, Site};
use wengert_kernels::matmul::{Batch, Sizes};

use crate::plan::affine::Affine;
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
    pub places: Vec<Place>,
    /// The inputs' slots come first, then the results'.
    pub slots: usize,
    pub constants: Vec<(usize, Constant)>,
    /// The slots that point at growing stacks, and so change while the entry runs.
    pub stacks: Vec<usize>,
    /// The bytes of each temporary that the caller supplies. Their slots follow the results'.
    pub exposed: Vec<usize>,
    pub arena: usize,
    /// The size of a bay. The arena ends with the first, and has yet to grow by one for each other thread.
    pub bay: usize,
}

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// At this offset in the arena.
    Arena(usize),
    /// At the address in this slot of the frame: an input, a result, a constant or a growing stack.
    Slot(usize),
    /// At this offset on the stack of the thread that runs a kernel.
    Scratch(usize),
}

/// A routine of the frame and the number of a task.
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
    /// Each task runs each stage on its own block, in order. Then the finishing kernels run.
    Run { stages: Vec<Stage>, partition: Partition, finish: Vec<usize> },
    /// The same, for stages that pass blocks on through bays.
    Pipeline { stages: Vec<Stage>, partition: Partition, finish: Vec<usize>, bays: Bays },
    /// A product that the library spreads over threads.
    Product(Product),
    /// An op for a precompiled kernel, or an effect.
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

pub(crate) struct Bays {
    /// The number of each task's bay.
    pub table: Buffer,
    /// The bytes from one bay to the next.
    pub pitch: usize,
    /// The buffers in the first bay, with the elements in a block of each.
    pub buffers: Vec<(Buffer, usize)>,
}

pub(crate) enum Stage {
    Kernel(usize),
    Product(Product),
}

pub(crate) struct Product {
    pub dtype: DType,
    pub marks: wengert_ir::Marks,
    pub batch: Vec<Batch>,
    pub sizes: Sizes,
    pub operands: [Strided; 2],
    pub result: Buffer,
}

/// A matrix in a buffer, in elements.
pub(crate) struct Strided {
    pub buffer: Buffer,
    pub offset: isize,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl Layout {
    pub fn place(&self, buffer: Buffer) -> Place {
        self.places[buffer.0 as usize]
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
        Self::slot_offset(self.slots).next_multiple_of(64)
    }

    pub fn spill_offset(&self) -> usize {
        self.arena_offset().saturating_add(self.arena)
    }
}

impl Action {
    /// The kernel, if this is one task of one kernel, which the entry can call by itself.
    pub fn direct(&self) -> Option<usize> {
        match self {
            Self::Run { stages, partition, finish } if partition.tasks == 1 && finish.is_empty() => {
                match stages[..] {
                    [Stage::Kernel(kernel)] => Some(kernel),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
