//! What compiled code asks of the runtime: tasks on the pool, products, precompiled ops and effects.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use smallvec::SmallVec;
use wengert_ir::error::locate;
use wengert_ir::{DType, Error, Result, Type};
use wengert_kernels::matmul::{self, Matrix, Sizes};
use wengert_runtime::{Array, Effects, cancel, pool};

use super::Compiled;
use super::thread_arenas::Claims;
use crate::cpu::abi::{SLOW_PATH_PITCH, SlowPath};
use crate::cpu::program::{Action, Layout, Phase, ThreadArenas};
use crate::plan::buffers::Place;
use crate::plan::gemm::Gemm;
use crate::plan::graph::Host;
use crate::plan::loops::{Buffer, Ty};

/// The state of one call. It begins with the table that [`crate::cpu::abi`] describes.
#[repr(C)]
pub(super) struct Context<'a> {
    call: unsafe extern "C" fn(*mut u8, usize, i64) -> i8,
    slow_path: unsafe extern "C" fn(*mut u8, usize, *mut u8),
    compiled: &'a Compiled,
    state: State<'a>,
}

/// What only the calling thread touches.
struct State<'a> {
    effects: &'a mut dyn Effects,
    /// The memory of each growing stack.
    stacks: Vec<Option<Array>>,
    failure: Option<Box<Failure>>,
}

enum Failure {
    Error(Error),
    /// It cannot unwind through generated code, so it is carried around it.
    Panic(Box<dyn Any + Send>),
}

impl<'a> Context<'a> {
    #[inline]
    pub fn new(compiled: &'a Compiled, effects: &'a mut dyn Effects) -> Self {
        Self { call, slow_path, compiled, state: State { effects, stacks: Vec::new(), failure: None } }
    }

    #[cold]
    pub fn into_failure(self) -> Error {
        match *self.state.failure.expect("the entry fails only if a call did") {
            Failure::Error(error) => error,
            Failure::Panic(panic) => resume_unwind(panic),
        }
    }
}

/// The frame of a running call.
#[derive(Clone, Copy)]
struct Frame<'a> {
    start: *mut u8,
    compiled: &'a Compiled,
}

// SAFETY: the tasks of a call write to different elements.
unsafe impl Sync for Frame<'_> {}

/// # Safety
/// Only the entry calls it, with its own frame.
unsafe extern "C" fn call(start: *mut u8, number: usize, argument: i64) -> i8 {
    // SAFETY: the frame begins with the address of its context, whose state no task touches.
    let (compiled, state) = unsafe {
        let context = start.cast::<*mut Context<'_>>().read();
        ((*context).compiled, &mut (*context).state)
    };
    let call = &compiled.calls[number];
    let _timing = compiled.timers.as_ref().map(|timers| timers[number].start());
    // SAFETY: lowering has put each call after the steps that fill its operands.
    let act = || unsafe { Frame { start, compiled }.act(&call.action, argument, state) };
    let failure = match catch_unwind(AssertUnwindSafe(act)) {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => Failure::Error(locate(error, call.sites.first().copied())),
        Err(panic) => Failure::Panic(panic),
    };
    state.failure = Some(Box::new(failure));
    1
}

/// # Safety
/// Only generated code calls it, with its own frame and a whole block.
unsafe extern "C" fn slow_path(frame: *mut u8, number: usize, block: *mut u8) {
    // SAFETY: the frame begins with the address of its context, and each lane is inside the block.
    unsafe {
        let compiled = (*frame.cast::<*const Context<'_>>().read()).compiled;
        let SlowPath { routine, ty, lanes } = compiled.native.slow_paths[number];
        for lane in 0..lanes {
            let [mask, a, b, result] =
                [0, 1, 2, 3].map(|row| block.add(row * SLOW_PATH_PITCH + lane * ty.bytes()));
            match ty {
                _ if mask.read() == 0 => {}
                Ty::F32 => result.cast::<f32>().write(routine.evaluate_f32(*a.cast(), *b.cast())),
                Ty::F64 => result.cast::<f64>().write(routine.evaluate(*a.cast(), *b.cast())),
                Ty::I32 | Ty::I64 | Ty::Mask32 | Ty::Mask64 => unreachable!("only floats have slow paths"),
            }
        }
    }
}

/// # Safety
/// For each method: the arguments come from the frame's own program, and its operands are written.
impl Frame<'_> {
    unsafe fn act(self, action: &Action, argument: i64, state: &mut State<'_>) -> Result<()> {
        let kernels = &self.compiled.native.kernels;
        // SAFETY: the caller's promise.
        unsafe {
            match action {
                Action::Run { phases, partition, finish } => {
                    pool::run(partition.tasks, &|task| {
                        phases.iter().for_each(|phase| self.phase(phase, task, partition.block, None));
                    });
                    finish.iter().for_each(|&kernel| kernels[kernel.index()](self.start, 0));
                }
                Action::Pipeline { phases, partition, finish, thread_arenas } => {
                    let claims = Claims::new(pool::threads());
                    pool::run(partition.tasks, &|task| {
                        claims.with_thread_arena(|thread_arena| {
                            self.address(thread_arenas.table).cast::<usize>().add(task).write(thread_arena);
                            phases.iter().for_each(|phase| {
                                self.phase(phase, task, partition.block, Some((thread_arenas, thread_arena)))
                            });
                        });
                    });
                    finish.iter().for_each(|&kernel| kernels[kernel.index()](self.start, 0));
                }
                Action::Gemm(product) => {
                    let [a, b] = self.matrices(product, [0, 0]);
                    matmul::batched(
                        product.dtype,
                        product.marks,
                        self.address(product.result),
                        &product.batch,
                        product.sizes,
                        a,
                        b,
                    );
                }
                Action::Host { host, operands, results } => {
                    self.host(host, operands, results, state.effects)?
                }
                Action::Fail { assertion, has_witness } => {
                    return Err(assertion.failure(has_witness.then_some(argument)));
                }
                Action::Poll => cancel::check()?,
                &Action::Reserve { slot, row_bytes } => {
                    self.reserve(slot, argument, row_bytes, &mut state.stacks)?
                }
            }
        }
        Ok(())
    }

    fn slot(self, slot: usize) -> *mut *mut u8 {
        self.start.wrapping_add(Layout::slot_offset(slot)).cast()
    }

    unsafe fn address(self, buffer: Buffer) -> *mut u8 {
        match self.compiled.layout.place(buffer) {
            Place::Arena(offset) => self.start.wrapping_add(self.compiled.layout.arena_offset() + offset),
            // SAFETY: the slot has been set.
            Place::Slot(slot) => unsafe { self.slot(slot).read() },
            Place::Scratch(_) => unreachable!("scratch never leaves its kernel"),
        }
    }

    /// The operands of a product, each moved by some elements.
    unsafe fn matrices(self, product: &Gemm, distances: [isize; 2]) -> [Matrix; 2] {
        [0, 1].map(|side| {
            let operand = &product.operands[side];
            let bytes = (operand.offset + distances[side]) * product.dtype.size() as isize;
            // SAFETY: the caller's promise.
            let data = unsafe { self.address(operand.buffer) }.wrapping_offset(bytes);
            Matrix { data, row_stride: operand.row_stride, column_stride: operand.column_stride }
        })
    }

    /// Runs one task of a phase. A product's task is a block of its rows, or of its batch if it has one.
    unsafe fn phase(
        self,
        phase: &Phase,
        task: usize,
        block: usize,
        thread_arena: Option<(&ThreadArenas, usize)>,
    ) {
        let product = match phase {
            &Phase::Kernel(kernel) => {
                // SAFETY: the caller's promise.
                return unsafe { self.compiled.native.kernels[kernel.index()](self.start, task) };
            }
            Phase::Gemm(product) => product,
        };
        let (Sizes { m, k, n }, first) = (product.sizes, task * block);
        // The elements from where a buffer's rows would be to where this task has them.
        let shift = |buffer: Buffer| {
            let Some((thread_arenas, thread_arena)) = thread_arena else { return 0 };
            let own = thread_arenas.buffers.iter().find(|known| known.0 == buffer);
            own.map_or(0, |&(_, block)| {
                (thread_arena * thread_arenas.pitch / product.dtype.size()) as isize - (task * block) as isize
            })
        };
        // SAFETY: the rows are inside the product, and no other task has them.
        let multiply = |row: usize, m: usize, distances: [isize; 2]| unsafe {
            let [a, b] = self
                .matrices(product, [0, 1].map(|side| distances[side] + shift(product.operands[side].buffer)));
            let elements = (row * n) as isize + shift(product.result);
            let out = self.address(product.result).offset(elements * product.dtype.size() as isize);
            matmul::single(product.dtype, product.marks, out, Sizes { m, k, n }, a, b);
        };
        match product.batch.first() {
            None => {
                multiply(first, block.min(m - first), [first as isize * product.operands[0].row_stride, 0])
            }
            Some(batch) => (first..batch.len.min(first + block)).for_each(|item| {
                multiply(item * m, m, [batch.a_stride, batch.b_stride].map(|stride| item as isize * stride))
            }),
        }
    }

    unsafe fn host(
        self,
        host: &Host,
        operands: &[Buffer],
        results: &[Buffer],
        effects: &mut dyn Effects,
    ) -> Result<()> {
        // SAFETY: each buffer holds its type, and each result's was planned apart from all the others.
        unsafe {
            let borrow = |(&buffer, ty): (&Buffer, &Type)| Array::borrowed(ty.clone(), self.address(buffer));
            let operands: SmallVec<[Array; 2]> = operands.iter().zip(&host.operands).map(borrow).collect();
            let outs: SmallVec<[*mut u8; 3]> = results.iter().map(|&buffer| self.address(buffer)).collect();
            crate::host::run(&host.op, &operands, &outs, effects)
        }
    }

    unsafe fn reserve(
        self,
        slot: usize,
        rows: i64,
        row_bytes: usize,
        stacks: &mut Vec<Option<Array>>,
    ) -> Result<()> {
        let slots = &self.compiled.layout.stacks;
        stacks.resize(slots.len(), None);
        let stack = &mut stacks[slots.partition_point(|&earlier| earlier < slot)];
        let (rows, words) = (rows as usize, row_bytes.div_ceil(8));
        if stack.as_ref().is_none_or(|stack| stack.count() < rows.saturating_mul(words)) {
            *stack = None;
            // SAFETY: a loop writes each row before another reads it, and nothing reads the array as one.
            *stack = Some(unsafe { Array::uninit(&Type::new(DType::I64, [rows, words])) }?);
        }
        // SAFETY: the slot is inside the frame.
        stack.iter_mut().for_each(|stack| unsafe { self.slot(slot).write(stack.as_mut_ptr()) });
        Ok(())
    }
}
