//! Where a compiled function's time and memory go.

use std::fmt;
use std::panic::Location;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use wengert_ir::Result;
use wengert_runtime::Executable;
use wengert_tape::{Tensor, seam};
use wengert_tracer::{Closure, Hidden, Host};

use crate::program::Program;

/// The kernels of a compiled function, timed. It prints as a table.
///
/// ```
/// use wengert::prelude::*;
///
/// let softmax = jit(|x: &Tensor| x.softmax(-1));
/// let profile = softmax.profile(&ones([64, 1000], DType::F64), 10)?;
/// assert_eq!(profile.kernels().len(), 1);
/// println!("{profile}");
/// # Ok::<(), wengert::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Profile {
    kernels: Vec<KernelProfile>,
    call_time: Duration,
    compile_time: Duration,
    arena_bytes: usize,
    retraces: usize,
}

/// One fused loop, matrix product or precompiled op, or several that take each block of rows in turn.
#[derive(Clone, Debug)]
pub struct KernelProfile {
    totals: wengert_runtime::KernelProfile,
    calls: u32,
}

impl Profile {
    pub(crate) fn measure(
        closure: &Closure,
        program: &Program,
        arguments: &[Tensor],
        calls: u32,
        retraces: usize,
    ) -> Result<Self> {
        let hidden = closure.environment.hidden.iter().map(Hidden::argument);
        let inputs = arguments.iter().cloned().map(Ok).chain(hidden).map(|input| seam::into_array(input?));
        let (inputs, start) = (inputs.collect::<Result<Vec<_>>>()?, Instant::now());
        let device = program.device(&inputs.iter().collect::<Vec<_>>())?;
        let compiled = program.timed(device)?;
        let compile_time = start.elapsed();
        let call =
            || closure.environment.call(arguments.to_vec(), |operands| run(&*compiled, operands)).map(drop);
        // The first call faults its memory in and wakes the threads.
        if calls > 1 {
            call()?;
            compiled.take_profile();
        }
        let (calls, start) = (calls.saturating_sub(1).max(1), Instant::now());
        (0..calls).try_for_each(|_| call())?;
        device.map_or(Ok(()), |device| device.synchronize())?;
        let (call_time, totals) = (start.elapsed() / calls, compiled.take_profile());
        let kernels = totals.kernels.into_iter().map(|totals| KernelProfile { totals, calls }).collect();
        Ok(Self { kernels, call_time, compile_time, arena_bytes: totals.arena_bytes, retraces })
    }

    /// Its kernels, in program order. Arithmetic on small tensors is in none: it stays in registers.
    pub fn kernels(&self) -> &[KernelProfile] {
        &self.kernels
    }

    /// The mean time of a whole call.
    pub fn call_time(&self) -> Duration {
        self.call_time
    }

    /// The time from the traced function to machine code.
    pub fn compile_time(&self) -> Duration {
        self.compile_time
    }

    /// The size of the memory that a call keeps its intermediates in.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// How many signatures after the first it has been compiled for.
    pub fn retraces(&self) -> usize {
        self.retraces
    }
}

fn run(compiled: &dyn Executable, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let arrays = operands.into_iter().map(seam::into_array).collect::<Result<Vec<_>>>()?;
    let mut outputs = SmallVec::new();
    compiled.run(&arrays.iter().collect::<Vec<_>>(), &mut outputs, &mut Host)?;
    Ok(outputs.into_iter().map(seam::from_array).collect())
}

impl KernelProfile {
    /// Its name, which `perf` shows too.
    pub fn name(&self) -> &str {
        &self.totals.name
    }

    /// Its mean time in one call of the function, over all its runs.
    pub fn time(&self) -> Duration {
        self.totals.time / self.calls
    }

    /// How often it runs in one call of the function, on average.
    pub fn runs(&self) -> u64 {
        self.totals.runs / u64::from(self.calls)
    }

    /// The size of the tensors that one run reads and writes.
    pub fn bytes(&self) -> usize {
        self.totals.bytes
    }

    /// The lines of your program that it does the work of.
    pub fn locations(&self) -> &[&'static Location<'static>] {
        &self.totals.sites
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call_time, compile_time, arena_bytes, retraces, .. } = self;
        writeln!(
            f,
            "call {call_time:.1?}, compile {compile_time:.1?}, arena {arena_bytes} bytes, {retraces} retraces"
        )?;
        write!(f, "{:>10} {:>6} {:>8} {:>12} {:>6}  kernel", "time", "share", "runs", "bytes", "tasks")?;
        for kernel in &self.kernels {
            let (time, runs, bytes, tasks) =
                (kernel.time(), kernel.runs(), kernel.bytes(), kernel.totals.tasks);
            let share = 100.0 * time.div_duration_f64(*call_time);
            write!(f, "\n{time:>10.1?} {share:>5.0}% {runs:>8} {bytes:>12} {tasks:>6}  {}", kernel.name())?;
            for lines in kernel.locations().chunk_by(|a, b| a.file() == b.file()) {
                let numbers: Vec<String> = lines.iter().map(|site| site.line().to_string()).collect();
                write!(f, "  {}:{}", lines[0].file(), numbers.join(","))?;
            }
        }
        Ok(())
    }
}
