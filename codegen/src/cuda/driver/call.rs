//! One call of a function on a GPU. The host waits only where it needs a value: for a loop or a branch on
//! large tensors, for an op of its own, and at the end if a check could have failed.
//!
//! Invariant: the call does not hold the GPU while the host runs an op, so the op may use the GPU too.
//! Invariant: kernels run only with each slot pointing at memory of the type that they were compiled for.

use std::ops::Range;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use wengert_ir::error::{locate, report};
use wengert_ir::{DType, ErrorKind, Op, Result, Type};
use wengert_runtime::{Array, Effects, Executable, Profile, cancel};

use super::loaded::Loaded;
use super::memory::{Allocation, KEEPS};
use super::{State, address, bytes_of, fetch, lock};
use crate::cuda::kernels::{Action, Command, SMALL_INPUT};
use crate::plan::buffers::Place;
use crate::plan::loops::Buffer;

/// How many sets of addresses a run of jobs keeps a graph for.
const MOST_REPLAYS: usize = 8;

impl Executable for Loaded {
    fn run(
        &self,
        inputs: &[&Array],
        outputs: &mut SmallVec<[Array; 4]>,
        effects: &mut dyn Effects,
    ) -> Result<()> {
        if !inputs.iter().map(|input| input.ty()).eq(&self.params) {
            let message = format!("`{}` needs arguments of the types {:?}", self.name, self.params);
            return Err(report(ErrorKind::Shape, message).into());
        }
        if let Some(input) = inputs.iter().find(|input| input.device().is_some() && !self.gpu.owns(input)) {
            return Err(self.gpu.stranger(input));
        }
        Call::run(self, inputs, effects).map(|results| outputs.extend(results))
    }

    fn take_profile(&self) -> Profile {
        self.drain_timers()
    }
}

struct Call<'a> {
    code: &'a Loaded,
    /// It is `None` only while the host runs an op.
    state: Option<MutexGuard<'a, State>>,
    inputs: &'a [&'a Array],
    effects: &'a mut dyn Effects,
    frame: u64,
    slots: Vec<u64>,
    /// The memory that the call has taken for each slot.
    held: Vec<Option<Arc<Allocation>>>,
}

impl<'a> Call<'a> {
    /// Runs `code` on inputs of its types, each its GPU's or the host's.
    fn run(code: &'a Loaded, inputs: &'a [&'a Array], effects: &'a mut dyn Effects) -> Result<Vec<Array>> {
        let (program, gpu) = (&code.program, &code.gpu);
        let mut state = gpu.enter()?;
        let bytes = program.header.saturating_add(program.memory.arena);
        let kept = state.frame.take().filter(|frame| *KEEPS && frame.bytes >= bytes);
        if kept.is_none() {
            state.header.clear();
        }
        let frame = kept.map_or_else(|| gpu.allocate(&state.stream, bytes), Ok)?;
        let frame = state.frame.insert(frame).address;
        let (slots, held) = (vec![0; program.memory.slots], vec![None; program.memory.slots]);
        let mut call = Self { code, state: Some(state), inputs, effects, frame, slots, held };
        call.fill_frame()?;
        call.commands(&program.commands)?;
        call.check()?;
        (inputs.len()..).zip(&code.results).map(|(slot, ty)| call.array(ty, slot)).collect()
    }

    fn state(&self) -> &State {
        self.state.as_ref().expect("the call holds the GPU")
    }

    fn state_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("the call holds the GPU")
    }

    /// Runs `work` without holding the GPU, so that it may use the GPU itself.
    ///
    /// The call takes its frame along, and any call that runs meanwhile gets another.
    fn released(&mut self, work: impl FnOnce(&mut dyn Effects) -> Result<()>) -> Result<()> {
        let state = self.state_mut();
        let (frame, header) = (state.frame.take(), std::mem::take(&mut state.header));
        self.state = None;
        work(self.effects)?;
        let state = self.state.insert(self.code.gpu.enter()?);
        (state.frame, state.header) = (frame, header);
        Ok(())
    }

    fn status_slot(&self) -> usize {
        self.inputs.len() + self.code.results.len()
    }

    fn hold(&mut self, slot: usize, allocation: Allocation) {
        self.slots[slot] = allocation.address;
        self.held[slot] = Some(Arc::new(allocation));
    }

    /// The array of a result whose kernels have been queued.
    fn array(&self, ty: &Type, slot: usize) -> Result<Array> {
        let storage = self.held[slot].clone().expect("a result has its memory");
        // SAFETY: whatever reads it is queued after what writes it.
        unsafe { Array::on_device(ty, self.code.gpu.clone(), storage) }
    }

    /// Writes the slots, a clear status and the small inputs, unless the frame has them from the last call.
    fn fill_frame(&mut self) -> Result<()> {
        let (Loaded { program, gpu, .. }, status) = (self.code, self.status_slot());
        let words = program.memory.slots + 1 + program.checks.len();
        let mut header = vec![0; (8 * words).next_multiple_of(SMALL_INPUT)];
        for (slot, input) in self.inputs.iter().enumerate() {
            if let Some(address) = address(input) {
                self.slots[slot] = address;
                continue;
            }
            let dense = input.contiguous()?;
            let bytes = dense.bytes().unwrap_or_default();
            if bytes.len() > SMALL_INPUT {
                self.hold(slot, gpu.holding(&self.state().stream, bytes)?);
                continue;
            }
            self.slots[slot] = self.frame + header.len() as u64;
            header.extend(bytes);
            header.resize(header.len().next_multiple_of(SMALL_INPUT), 0);
        }
        for (slot, ty) in (self.inputs.len()..).zip(&self.code.results) {
            self.hold(slot, gpu.allocate(&self.state().stream, bytes_of(ty)?)?);
        }
        for ((slot, _), constant) in program.memory.constants.iter().zip(&self.code.constants) {
            self.slots[*slot] = constant.address;
        }
        self.slots[status] = self.frame + 8 * program.memory.slots as u64;
        let clear =
            [i64::MAX].into_iter().chain(program.checks.iter().map(|_| i64::MIN)).map(i64::cast_unsigned);
        for (room, word) in header.chunks_exact_mut(8).zip(self.slots.iter().copied().chain(clear)) {
            room.copy_from_slice(&word.to_le_bytes());
        }
        if header != std::mem::take(&mut self.state_mut().header) {
            // SAFETY: the frame has room for the words and for every input.
            unsafe { self.state().stream.upload(&header, self.frame) }?;
        }
        if program.checks.is_empty() {
            self.state_mut().header = header;
        }
        Ok(())
    }

    fn address(&self, buffer: Buffer) -> u64 {
        match self.code.program.place(buffer) {
            Place::Slot(slot) => self.slots[slot],
            Place::Arena(offset) | Place::Scratch(offset) => {
                self.frame + (self.code.program.header + offset) as u64
            }
        }
    }

    /// Fails if a check has, which it waits to learn.
    fn check(&self) -> Result<()> {
        let checks = &self.code.program.checks;
        if checks.is_empty() {
            return Ok(());
        }
        let ty = Type::new(DType::I64, [1 + checks.len()]);
        // SAFETY: the status has that many words.
        let status =
            unsafe { fetch(&self.state().stream, &ty, self.slots[self.status_slot()]) }?.to_vec::<i64>()?;
        let Some(failed) = usize::try_from(status[0]).ok().filter(|&number| number < checks.len()) else {
            return Ok(());
        };
        let check = &checks[failed];
        Err(locate(check.assertion.failure(check.has_witness.then_some(status[1 + failed])), check.site))
    }

    /// The contents of a buffer on the host. The call must have been checked since it was written.
    fn read(&self, buffer: Buffer, ty: &Type) -> Result<Array> {
        let input = if let Place::Slot(slot) = self.code.program.place(buffer) {
            self.inputs.get(slot)
        } else {
            None
        };
        match input.filter(|input| input.device().is_none() && input.ty() == ty) {
            Some(&input) => Ok(input.clone()),
            // SAFETY: the buffer holds a `ty`, which was written since no check has failed.
            None => unsafe { fetch(&self.state().stream, ty, self.address(buffer)) },
        }
    }

    fn number(&self, buffer: Buffer, dtype: DType) -> Result<u64> {
        self.check()?;
        Ok(self.read(buffer, &Type::scalar(dtype))?.element(0).to_bits())
    }

    fn commands(&mut self, commands: &[Command]) -> Result<()> {
        for command in commands {
            match command {
                Command::Queue(jobs) => self.queue(jobs.clone())?,
                &Command::Host(job) => {
                    self.check()?;
                    let start = Instant::now();
                    self.host(job)
                        .map_err(|error| locate(error, self.code.program.jobs[job].sites.first().copied()))?;
                    self.record(job, start.elapsed());
                }
                &Command::Reserve { slot, rows, row_bytes } => {
                    let bytes = (self.number(rows, DType::I64)? as usize).saturating_mul(row_bytes);
                    if self.held[slot].take_if(|stack| stack.bytes < bytes).is_some()
                        || self.held[slot].is_none()
                    {
                        self.hold(slot, self.code.gpu.allocate(&self.state().stream, bytes)?);
                        self.state_mut().header.clear();
                        // SAFETY: the slot is in the frame.
                        unsafe {
                            self.state()
                                .stream
                                .upload(&self.slots[slot].to_le_bytes(), self.frame + 8 * slot as u64)
                        }?;
                    }
                }
                Command::While { test, goes_on, body } => {
                    while self.commands(test).and_then(|()| self.number(*goes_on, DType::Bool))? != 0 {
                        self.commands(body)?;
                        // The test's kernels come before the body's checks, and so do not look at them.
                        self.check().and_then(|()| cancel::check())?;
                    }
                }
                Command::Switch { choice, branches } => {
                    self.commands(&branches[self.number(*choice, DType::I64)? as usize])?
                }
                Command::Repeat { times, body } => {
                    (0..*times).try_for_each(|_| cancel::check().and_then(|()| self.commands(body)))?
                }
            }
        }
        Ok(())
    }

    fn record(&self, job: usize, time: Duration) {
        if let Some(timers) = &self.code.timers {
            let timer = &mut lock(timers)[job];
            *timer = (timer.0 + 1, timer.1 + time);
        }
    }

    /// Queues a run of jobs: one by one, or as a graph if it has been queued with the same addresses before.
    fn queue(&self, jobs: Range<usize>) -> Result<()> {
        let stream = &self.state().stream;
        if self.code.timers.is_some() {
            return jobs
                .into_iter()
                .try_for_each(|job| stream.time(|| self.job(job)).map(|time| self.record(job, time)));
        }
        let each = || jobs.clone().try_for_each(|job| self.job(job));
        if jobs.len() == 1 {
            return each();
        }
        // Kernels find their buffers through the frame, so only the others fix addresses in a graph.
        let fixed = self.code.program.jobs[jobs.clone()].iter().flat_map(|job| buffers(&job.action));
        let key: Vec<u64> = fixed.map(|buffer| self.address(buffer)).chain([self.frame]).collect();
        let mut replays = lock(&self.code.replays);
        let known = replays.entry(jobs.start).or_default();
        let Some((_, graph)) = known.iter_mut().find(|replay| replay.0 == key) else {
            if let Some(graph) = (known.len() == MOST_REPLAYS).then(|| known.remove(0).1).flatten() {
                stream.unload(None, [graph]);
            }
            known.push((key, None));
            return each();
        };
        let graph = match graph {
            Some(graph) => graph,
            None => graph.insert(stream.capture(each)?),
        };
        // SAFETY: the graph has the addresses of this call.
        unsafe { stream.replay(graph) }
    }

    fn job(&self, job: usize) -> Result<()> {
        let (stream, program) = (&self.state().stream, &self.code.program);
        // SAFETY: every slot has been set, and lowering keeps each access inside its buffer.
        unsafe {
            match &program.jobs[job].action {
                &Action::Launch(kernel) => {
                    let size =
                        [program.kernels[kernel].blocks as u32, program.kernels[kernel].threads as u32];
                    stream.launch(&self.code.entries[kernel], size, self.frame)
                }
                action @ Action::Blas(gemm) => {
                    let (blas, buffers) = (self.state().blas.iter().flatten().next(), buffers(action));
                    blas.expect("cuBLAS was there when it was compiled")
                        .multiply(gemm, [0, 1, 2].map(|k| self.address(buffers[k])))
                }
                &Action::Copy { from, to, bytes } => stream.copy(self.address(from), self.address(to), bytes),
                Action::Host { .. } => unreachable!("the host's work is not queued"),
            }
        }
    }

    fn host(&mut self, job: usize) -> Result<()> {
        let Action::Host { host, operands, results, is_final } = &self.code.program.jobs[job].action else {
            unreachable!("the job is the host's")
        };
        // A variable's value stays on the GPU.
        if let Op::Assign(combine) = host.op {
            let variable = crate::host::variable(&self.read(operands[0], &host.operands[0])?);
            let value = self.assigned(operands[1], &host.operands[1], *is_final)?;
            return self.released(|effects| effects.assign(variable, value, combine));
        }
        let read = |(&buffer, ty): (&Buffer, &Type)| self.read(buffer, ty)?.contiguous();
        let operands = operands.iter().zip(&host.operands).map(read).collect::<Result<Vec<_>>>()?;
        // SAFETY: the values are fresh and have the results' types. They are read only if the op has written them.
        let mut values =
            host.results.iter().map(|ty| unsafe { Array::uninit(ty) }).collect::<Result<Vec<_>>>()?;
        let outs: Vec<*mut u8> = values.iter_mut().map(Array::as_mut_ptr).collect();
        // SAFETY: the operands have the types that the op was compiled for.
        self.released(|effects| unsafe { crate::host::run(host, &operands, &outs, effects) })?;
        for (value, &buffer) in values.iter().zip(results) {
            // SAFETY: the buffer was planned for this result.
            unsafe { self.state().stream.upload(value.bytes().unwrap_or_default(), self.address(buffer)) }?;
        }
        Ok(())
    }

    /// A variable's new value: the buffer itself if it was computed as a result, and otherwise a copy.
    fn assigned(&mut self, buffer: Buffer, ty: &Type, is_final: bool) -> Result<Array> {
        match self.code.program.place(buffer) {
            Place::Slot(slot) if is_final && (self.inputs.len()..self.status_slot()).contains(&slot) => {
                self.array(ty, slot)
            }
            _ => {
                let (stream, bytes) = (&self.state().stream, bytes_of(ty)?);
                let copy = self.code.gpu.allocate(stream, bytes)?;
                // SAFETY: both hold a `ty`.
                unsafe {
                    stream.copy(self.address(buffer), copy.address, bytes)?;
                    Array::on_device(ty, self.code.gpu.clone(), Arc::new(copy))
                }
            }
        }
    }
}

/// The buffers whose addresses the host gives to the driver or to cuBLAS.
fn buffers(action: &Action) -> SmallVec<[Buffer; 3]> {
    match action {
        Action::Blas(gemm) => {
            [gemm.product.operands[0].buffer, gemm.product.operands[1].buffer, gemm.product.result].into()
        }
        &Action::Copy { from, to, .. } => SmallVec::from_slice(&[from, to]),
        Action::Launch(_) | Action::Host { .. } => SmallVec::new(),
    }
}
