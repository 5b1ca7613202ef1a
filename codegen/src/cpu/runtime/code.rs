//! Executable memory, which lives exactly as long as the pointers into it.

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::default_libcall_names;
use wengert_ir::Result;

use crate::cpu::abi::SlowPath;
use crate::cpu::link::{link, refused};
use crate::cpu::program::Program;
use crate::cpu::target::Machine;

type Entry = unsafe extern "C" fn(*mut u8) -> i8;
type Kernel = unsafe extern "C" fn(*mut u8, usize);

pub(super) struct Native {
    pub entry: Entry,
    pub kernels: Vec<Kernel>,
    pub kernel_names: Vec<String>,
    pub slow_paths: Vec<SlowPath>,
    pub spills: usize,
    _memory: Memory,
}

/// A module leaks its memory unless it is told to free it.
struct Memory(Option<JITModule>);

// SAFETY: a shared reference gives no way to reach the module.
unsafe impl Sync for Memory {}
impl std::panic::UnwindSafe for Memory {}
impl std::panic::RefUnwindSafe for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the only pointers to the code are dropped with it.
        self.0.take().into_iter().for_each(|module| unsafe { module.free_memory() });
    }
}

impl Native {
    pub fn new(name: &str, program: &mut Program, machine: &Machine, is_timed: bool) -> Result<Self> {
        let mut memory = Memory(None);
        let module = memory
            .0
            .insert(JITModule::new(JITBuilder::with_isa(machine.isa.clone(), default_libcall_names())));
        let linked = link(module, name, program, machine, is_timed)?;
        module.finalize_definitions().map_err(refused)?;
        // SAFETY: the functions were made with these signatures.
        let (entry, kernels) = unsafe {
            let kernel = |&id| std::mem::transmute::<*const u8, Kernel>(module.get_finalized_function(id));
            let entry = std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(linked.entry));
            (entry, linked.kernels.iter().map(kernel).collect())
        };
        let kernel_names = program.kernels.drain(..).map(|kernel| kernel.name).collect();
        Ok(Self {
            entry,
            kernels,
            kernel_names,
            slow_paths: linked.slow_paths.0,
            spills: linked.spills,
            _memory: memory,
        })
    }
}
