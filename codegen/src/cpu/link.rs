//! Puts the code of a program into a Cranelift module, choosing an emitter for each kernel.

use cranelift_codegen::Context;
use cranelift_module::{FuncId, Linkage, Module, ModuleError};
use wengert_ir::Result;
use wengert_runtime::locals::{Witness, run_beside};

use crate::cpu::abi::SlowPaths;
use crate::cpu::avx;
use crate::cpu::clif::{Role, Shared};
use crate::cpu::program::Program;
use crate::cpu::target::{Machine, VECTOR};
use crate::plan::graph::unsupported;
use crate::plan::loops::outline;

pub(crate) struct Linked {
    pub entry: FuncId,
    pub kernels: Vec<FuncId>,
    pub slow_paths: SlowPaths,
    /// The bytes that the entry needs after the arena.
    pub spills: usize,
}

/// What a function became.
pub(crate) enum Emitted<'a> {
    /// Cranelift's input, not yet compiled.
    Clif(&'a mut Context),
    /// Machine code of our own.
    Avx(&'a avx::Assembled),
}

/// Where functions go.
pub(crate) trait Sink {
    fn declare(&mut self, name: &str, signature: &cranelift_codegen::ir::Signature) -> Result<FuncId>;
    fn define(&mut self, id: FuncId, emitted: Emitted<'_>) -> Result<()>;
}

impl<M: Module> Sink for M {
    fn declare(&mut self, name: &str, signature: &cranelift_codegen::ir::Signature) -> Result<FuncId> {
        self.declare_function(name, Linkage::Local, signature).map_err(refused)
    }

    fn define(&mut self, id: FuncId, emitted: Emitted<'_>) -> Result<()> {
        match emitted {
            Emitted::Clif(context) => self.define_function(id, context),
            Emitted::Avx(code) => self.define_function_bytes(id, avx::ALIGNMENT as u64, &code.bytes, &[]),
        }
        .map_err(refused)
    }
}

/// Runs `work`, which calls Cranelift. Each of its passes uses a thread-local profiler.
pub(crate) fn with_cranelift<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    thread_local! {
        static PROFILER: Witness = {
            drop(cranelift_codegen::timing::compile());
            Witness::of_earlier_locals()
        };
    }
    run_beside(&PROFILER, work)
}

pub(crate) fn refused(error: ModuleError) -> wengert_ir::Error {
    unsupported(format!("this function: {error:?}"))
}

/// Emits `program`, naming its functions after `name`. If it `times_kernels`, the entry leaves every
/// call to the runtime.
pub(crate) fn link(
    sink: &mut dyn Sink,
    name: &str,
    program: &mut Program,
    machine: &Machine,
    times_kernels: bool,
) -> Result<Linked> {
    let outline = outline(&mut program.entry);
    let Program { entry, layout, calls, .. } = &*program;
    let convention = machine.isa.default_call_conv();
    let mut declare =
        |suffix: &str, role: Role| sink.declare(&format!("{name}_{suffix}"), &role.signature(convention));
    let kernels = program
        .kernels
        .iter()
        .map(|kernel| declare(&kernel.name, Role::Kernel))
        .collect::<Result<Vec<_>>>()?;
    let parts = (0..outline.parts.len())
        .map(|part| declare(&format!("part{part}"), Role::Entry))
        .collect::<Result<Vec<_>>>()?;
    let (entry_id, trampoline) = (declare("entry", Role::Entry)?, declare("slow_path", Role::Trampoline)?);

    let direct = calls
        .iter()
        .map(|call| call.action.direct().filter(|_| !times_kernels).map(|kernel| kernels[kernel.index()]));
    let mut shared = Shared::new(machine, layout, direct.collect(), &parts, trampoline);
    for (kernel, &id) in program.kernels.iter().zip(&kernels) {
        match machine.vectorise(kernel) {
            Some((code, vectors)) if vectors.bytes > VECTOR => {
                sink.define(
                    id,
                    Emitted::Avx(&avx::assemble(
                        &code,
                        vectors,
                        convention,
                        layout,
                        kernel.scratch,
                        &mut shared.slow_paths,
                    )),
                )?;
            }
            Some((code, _)) => sink.define(id, Emitted::Clif(shared.kernel(&code, kernel.scratch)))?,
            None => sink.define(id, Emitted::Clif(shared.kernel(&kernel.code, kernel.scratch)))?,
        }
    }
    for (body, &id) in outline.parts.iter().zip(&parts).chain([(&entry.body, &entry_id)]) {
        sink.define(id, Emitted::Clif(shared.entry(entry, body, &outline.spills)))?;
    }
    if let Some(context) = shared.trampoline() {
        sink.define(trampoline, Emitted::Clif(context))?;
    }
    Ok(Linked {
        entry: entry_id,
        kernels,
        slow_paths: shared.slow_paths,
        spills: VECTOR * outline.spills.len(),
    })
}
