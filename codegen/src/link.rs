//! Puts the code of a program into a Cranelift module, choosing an emitter for each kernel.

use cranelift_codegen::Context;
use cranelift_module::{FuncId, Linkage, Module, ModuleError};
use wengert_ir::Result;

use crate::abi::Patches;
use crate::avx2;
use crate::clif::{self, Routine, Shared};
use crate::graph::unsupported;
use crate::loops::{outline, vectorise};
use crate::program::Program;
use crate::target::Machine;

pub(crate) struct Linked {
    pub entry: FuncId,
    pub kernels: Vec<FuncId>,
    pub patches: Patches,
    /// The bytes that the entry needs after the arena.
    pub spills: usize,
}

/// What a routine became.
pub(crate) enum Emitted<'a> {
    /// Cranelift's input, not yet compiled.
    Clif(&'a mut Context),
    /// Machine code of our own.
    Avx2(&'a avx2::Assembled),
}

/// Where routines go.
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
            Emitted::Avx2(code) => self.define_function_bytes(id, avx2::ALIGNMENT as u64, &code.bytes, &[]),
        }
        .map_err(refused)
    }
}

pub(crate) fn refused(error: ModuleError) -> wengert_ir::Error {
    unsupported(format!("this function: {error:?}"))
}

/// Emits `program`, naming its routines after `name`. If it `times_kernels`, the entry leaves every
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
    let mut declare = |suffix: &str, routine: Routine| {
        sink.declare(&format!("{name}_{suffix}"), &routine.signature(convention))
    };
    let kernels = program
        .kernels
        .iter()
        .map(|kernel| declare(&kernel.name, Routine::Kernel))
        .collect::<Result<Vec<_>>>()?;
    let parts = (0..outline.parts.len())
        .map(|part| declare(&format!("part{part}"), Routine::Entry))
        .collect::<Result<Vec<_>>>()?;
    let (entry_id, trampoline) = (declare("entry", Routine::Entry)?, declare("patch", Routine::Trampoline)?);

    let direct = calls
        .iter()
        .map(|call| call.action.direct().filter(|_| !times_kernels).map(|kernel| kernels[kernel]));
    let mut shared = Shared::new(machine, layout, direct.collect(), &parts, trampoline);
    for (kernel, &id) in program.kernels.iter().zip(&kernels) {
        let bytes = if machine.has_avx2 { avx2::VECTOR } else { clif::VECTOR };
        match kernel.has_vectors.then(|| vectorise(&kernel.code, bytes, machine.fuses)).flatten() {
            Some(code) if machine.has_avx2 => {
                sink.define(
                    id,
                    Emitted::Avx2(&avx2::assemble(&code, layout, kernel.scratch, &mut shared.patches)),
                )?;
            }
            vectors => sink.define(
                id,
                Emitted::Clif(shared.kernel(vectors.as_ref().unwrap_or(&kernel.code), kernel.scratch)),
            )?,
        }
    }
    for (body, &id) in outline.parts.iter().zip(&parts).chain([(&entry.body, &entry_id)]) {
        sink.define(id, Emitted::Clif(shared.entry(entry, body, &outline.spills)))?;
    }
    if let Some(context) = shared.trampoline() {
        sink.define(trampoline, Emitted::Clif(context))?;
    }
    Ok(Linked { entry: entry_id, kernels, patches: shared.patches, spills: 8 * outline.spills.len() })
}
