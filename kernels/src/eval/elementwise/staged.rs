//! Runs an elementwise op on complex numbers, halves or bytes by its formula in [`wengert_ir::narrow`].
//!
//! A formula runs a block at a time, each step by the loop of a basic op, so what lies between its steps stays in the
//! first-level cache.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use smallvec::SmallVec;
use wengert_ir::narrow::{self, Formula};
use wengert_ir::{Binary, DType, Op, Unary};

use super::Kernel;
use crate::eval::loops::{CHUNK, Loop, Stream};

/// The elements in a block.
const BLOCK: usize = 128;
/// The most values of a formula that are needed at once.
const MOST_SLOTS: usize = 24;

/// Where a value of a formula is.
enum Place {
    Operand(usize),
    /// [`CHUNK`] copies of a literal.
    Literal(Box<[u64; CHUNK]>),
    Slot(usize),
}

/// A formula, with a loop for each step.
pub(super) struct Staged {
    places: Vec<(Place, DType)>,
    /// The loop, the numbers of its operands, and its slot. The last step writes the result instead.
    steps: Vec<(Loop, SmallVec<[usize; 3]>, usize)>,
    /// The work for an element, in bytes moved.
    pub cost: usize,
}

impl Staged {
    /// That of an elementwise op on operands of `dtype`, which has a formula.
    pub fn of(op: &Op, dtype: DType) -> &'static Self {
        const OPS: usize = Unary::ALL.len() + Binary::ALL.len() + DType::ALL.len();
        static KNOWN: [[OnceLock<Box<Staged>>; DType::ALL.len()]; OPS] =
            [const { [const { OnceLock::new() }; _] }; _];
        let row = match *op {
            Op::Unary(op) => op as usize,
            Op::Binary(op) => Unary::ALL.len() + op as usize,
            Op::Cast(to) => Unary::ALL.len() + Binary::ALL.len() + to as usize,
            _ => unreachable!("`{}` has no formula", op.name()),
        };
        let stage = || Box::new(Self::new(&narrow::formula(op, dtype).expect("a basic op has a loop")));
        KNOWN[row][dtype as usize].get_or_init(stage)
    }

    fn new(formula: &Formula) -> Self {
        let Formula { dtypes, steps } = formula;
        let places = (0..formula.arity()).map(|k| (Place::Operand(k), dtypes[k])).collect();
        let mut staged = Self { places, steps: Vec::new(), cost: 0 };
        // For each slot, the last step that reads what it holds.
        let mut busy_until = [None; MOST_SLOTS];
        for (position, step) in steps.iter().enumerate() {
            let (number, dtype) = (staged.places.len(), dtypes[staged.places.len()]);
            if let Op::Scalar(value) = step.op {
                let (mut copies, bytes) = (Box::new([0; CHUNK]), value.to_bytes());
                let room = bytemuck::cast_slice_mut(&mut copies[..]);
                room.iter_mut().zip(bytes.iter().cycle()).for_each(|(byte, own)| *byte = *own);
                staged.places.push((Place::Literal(copies), dtype));
                continue;
            }
            let slot =
                busy_until.iter().position(|&last| last < Some(position)).expect("there are slots enough");
            busy_until[slot] = steps.iter().rposition(|later| later.operands.contains(&number));
            let operands: SmallVec<[DType; 3]> = step.operands.iter().map(|&k| dtypes[k]).collect();
            let kernel = Kernel::of(&step.op, &operands).expect("a basic op has a loop");
            assert!(
                dtype.size() <= 8 || position + 1 == steps.len(),
                "only the result may be too wide for a slot"
            );
            staged.cost += kernel.cost();
            staged.places.push((Place::Slot(slot), dtype));
            staged.steps.push((kernel.run, step.operands.clone(), slot));
        }
        staged
    }

    /// # Safety
    /// As for a [`Loop`].
    pub unsafe fn run(&self, out: *mut u8, operands: &[Stream; 3], len: usize) {
        #[repr(align(64))]
        struct Slots(MaybeUninit<[[u64; BLOCK]; MOST_SLOTS]>);
        let mut slots = Slots(MaybeUninit::uninit());
        let slots = slots.0.as_mut_ptr().cast::<[u64; BLOCK]>();
        let gives = self.places[self.places.len() - 1].1;
        for done in (0..len).step_by(BLOCK) {
            for (position, (run, numbers, slot)) in self.steps.iter().enumerate() {
                let mut streams = [Stream::NONE; 3];
                for (stream, &number) in streams.iter_mut().zip(numbers) {
                    *stream = match &self.places[number] {
                        &(Place::Operand(k), dtype) => operands[k].after(done * dtype.size()),
                        (Place::Literal(copies), _) => Stream::repeating(copies.as_ptr().cast()),
                        &(Place::Slot(slot), _) => Stream::dense(slots.wrapping_add(slot).cast()),
                    };
                }
                let is_last = position + 1 == self.steps.len();
                let to = if is_last {
                    out.wrapping_add(done * gives.size())
                } else {
                    slots.wrapping_add(*slot).cast()
                };
                // SAFETY: each operand is the caller's, a literal, or a slot that an earlier step has filled and that
                // is not this step's. A block of the result is written only once its operands have been read.
                unsafe { run(to, &streams, BLOCK.min(len - done)) };
            }
        }
    }
}
