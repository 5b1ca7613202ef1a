//! The functions of `libcuda` that wengert calls, with the names and signatures of `cuda.h`.
//!
//! Work runs as it is queued, or is kept while its stream is captured. A handle is a number: a GPU's
//! context, stream and cuBLAS session are all its ordinal plus 1.
//!
//! # Safety
//! For each function: its pointers are valid as `cuda.h` requires.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::code::{Function, Module};
use crate::machine::Machine;
use crate::memory::{Region, address_of, find, number_of};
use crate::{Fault, Result, refuse};

const OUT_OF_MEMORY: c_int = 2;
const NO_DEVICE: c_int = 100;

/// Something queued on a stream.
pub type Work = Arc<dyn Fn(&mut Machine) -> Result<()> + Send + Sync>;

enum Object {
    Module(Module),
    /// A function, and the module that it is in.
    Function(Arc<Function>, usize),
    /// Its work, and the modules that it needs.
    Graph(Vec<(Work, Option<usize>)>),
    Event(Option<Instant>),
}

#[derive(Default)]
pub struct Gpu {
    machine: Machine,
    used: usize,
    objects: HashMap<usize, Object>,
    handles: usize,
    capture: Option<Vec<(Work, Option<usize>)>>,
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(default)
}

static GPUS: LazyLock<Vec<Mutex<Gpu>>> =
    LazyLock::new(|| (0..setting("SIMULATOR_GPUS", 1)).map(|_| Mutex::default()).collect());
static CAPACITY: LazyLock<usize> = LazyLock::new(|| setting("SIMULATOR_BYTES", 4 << 30));
static LOG: LazyLock<Option<std::fs::File>> = LazyLock::new(|| {
    std::fs::File::options().create(true).append(true).open(std::env::var_os("SIMULATOR_LOG")?).ok()
});

thread_local! {
    static CONTEXT: Cell<usize> = const { Cell::new(0) };
    static LAST_FAULT: RefCell<CString> = RefCell::default();
}

fn log(line: &str) {
    if let Some(mut file) = LOG.as_ref() {
        let _ = file.write_all(format!("{line}\n").as_bytes());
    }
}

/// Runs `call` on the thread's GPU, and gives its outcome as a `CUresult`. A `stream` must be that GPU's.
pub fn on_gpu(stream: Option<usize>, call: impl FnOnce(&mut Gpu) -> Result<()>) -> c_int {
    let gpu =
        GPUS.get(CONTEXT.get().wrapping_sub(1)).filter(|_| stream.is_none_or(|own| own == CONTEXT.get()));
    let locked: Option<MutexGuard<'_, Gpu>> =
        gpu.map(|gpu| gpu.lock().unwrap_or_else(PoisonError::into_inner));
    let Err((fault, why)) =
        locked.map_or_else(|| refuse("the context is not current"), |mut gpu| call(&mut gpu))
    else {
        return 0;
    };
    LAST_FAULT.set(CString::new(format!("{fault:?}: {why}")).unwrap_or_default());
    match fault {
        Fault::Refused => 1,
        Fault::OutOfBounds => 700,
        Fault::Misaligned => 716,
        Fault::Unwritten | Fault::Race | Fault::Divergent | Fault::Undefined => 719,
    }
}

pub fn current() -> usize {
    CONTEXT.get()
}

impl Gpu {
    fn add(&mut self, object: Object) -> usize {
        self.handles += 1;
        self.objects.insert(self.handles, object);
        self.handles
    }

    fn remove(&mut self, handle: usize) -> Result<()> {
        self.objects.remove(&handle).map_or_else(|| refuse("no such handle"), |_| Ok(()))
    }

    /// Refuses what the driver does not allow during a capture.
    fn idle(&mut self) -> Result<&mut Self> {
        if self.capture.is_some() { refuse("the stream is being captured") } else { Ok(self) }
    }

    pub fn queue(&mut self, name: &str, work: Work, module: Option<usize>) -> Result<()> {
        if let Some(captured) = &mut self.capture {
            captured.push((work, module));
            return Ok(());
        }
        log(name);
        self.perform(&work, module)
    }

    fn perform(&mut self, work: &Work, module: Option<usize>) -> Result<()> {
        match module.is_none_or(|module| self.objects.contains_key(&module)) {
            true => work(&mut self.machine),
            false => refuse("the module has been unloaded"),
        }
    }
}

/// Defines functions with C's names and conventions, whose bodies may follow the caller's pointers.
macro_rules! exported {
    ($(fn $name:ident($($param:tt: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "some follow no pointer")]
        unsafe extern "C" fn $name($($param: $ty),*) -> c_int {
            // SAFETY: the caller's pointers are valid as the header requires.
            unsafe { $body }
        }
    )*};
}
pub(crate) use exported;

/// # Safety
/// `place` may be written.
pub unsafe fn give<T>(place: *mut T, value: T) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { place.write(value) };
    0
}

exported! {
    fn cuInit(_: c_uint) { if GPUS.is_empty() { NO_DEVICE } else { 0 } }
    fn cuDriverGetVersion(version: *mut c_int) { give(version, 12000) }
    fn cuGetErrorString(_: c_int, text: *mut *const c_char) { give(text, LAST_FAULT.with_borrow(|why| why.as_ptr())) }
    fn cuDeviceGetCount(count: *mut c_int) { give(count, GPUS.len() as c_int) }
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int) { give(device, ordinal) }
    fn cuDeviceTotalMem_v2(bytes: *mut usize, _: c_int) { give(bytes, *CAPACITY) }
    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int) { give(context, device as usize + 1) }
    fn cuStreamCreate(stream: *mut usize, _: c_uint) { give(stream, CONTEXT.get()) }
    fn cuStreamSynchronize(stream: usize) { on_gpu(Some(stream), |gpu| gpu.idle().map(drop)) }
    fn cuGraphDestroy(graph: usize) { on_gpu(None, |gpu| gpu.remove(graph)) }
    fn cuGraphExecDestroy(graph: usize) { on_gpu(None, |gpu| gpu.remove(graph)) }

    fn cuCtxSetCurrent(context: usize) {
        CONTEXT.set(context);
        0
    }

    fn cuDeviceGetName(name: *mut c_char, len: c_int, _: c_int) {
        let own = c"PTX simulator";
        name.copy_from(own.as_ptr(), (own.count_bytes() + 1).min(len as usize));
        0
    }

    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, _: c_int) {
        // The two halves of the compute capability.
        match attribute {
            75 => give(value, 7),
            76 => give(value, 5),
            _ => 1,
        }
    }

    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) {
        let mut is_full = false;
        let result = on_gpu(None, |gpu| {
            is_full = bytes > *CAPACITY - gpu.used;
            if bytes == 0 || is_full {
                return refuse(format!("cannot allocate {bytes} bytes"));
            }
            gpu.used += bytes;
            address.write(address_of(gpu.machine.global.len()));
            gpu.machine.global.push(Some(Region::new(bytes)));
            Ok(())
        });
        if is_full { OUT_OF_MEMORY } else { result }
    }

    fn cuMemFree_v2(address: u64) {
        on_gpu(None, |gpu| {
            let bytes = find(&mut gpu.idle()?.machine.global, address, 0)?.0.bytes.len();
            (gpu.used, gpu.machine.global[number_of(address)]) = (gpu.used - bytes, None);
            Ok(())
        })
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: usize) {
        on_gpu(Some(stream), |gpu| {
            let (region, range) = find(&mut gpu.idle()?.machine.global, to, bytes)?;
            log("upload");
            region.bytes[range.clone()].copy_from_slice(std::slice::from_raw_parts(from, bytes));
            region.is_written[range].fill(true);
            Ok(())
        })
    }

    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: usize) {
        on_gpu(Some(stream), |gpu| {
            let (region, range) = find(&mut gpu.idle()?.machine.global, from, bytes)?;
            log("download");
            if let Some(byte) = range.clone().find(|&byte| !region.is_written[byte]) {
                return Err((Fault::Unwritten, format!("byte {byte} is copied to the host, but is unwritten")));
            }
            to.copy_from(region.bytes[range].as_ptr(), bytes);
            Ok(())
        })
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) {
        let copy = move |machine: &mut Machine| {
            if to.abs_diff(from) < bytes as u64 {
                return refuse("a copy overlaps itself");
            }
            let (region, range) = find(&mut machine.global, from, bytes)?;
            let (data, is_written) = (region.bytes[range.clone()].to_vec(), region.is_written[range].to_vec());
            let (region, range) = find(&mut machine.global, to, bytes)?;
            region.bytes[range.clone()].copy_from_slice(&data);
            region.is_written[range].copy_from_slice(&is_written);
            Ok(())
        };
        on_gpu(Some(stream), |gpu| gpu.queue("copy", Arc::new(copy), None))
    }

    fn cuModuleLoadDataEx(module: *mut usize, text: *const c_char, _: c_uint, _: *mut c_int, _: *mut *mut c_void) {
        let parsed = Module::parse(&CStr::from_ptr(text).to_string_lossy());
        on_gpu(None, |gpu| parsed.map(|parsed| module.write(gpu.add(Object::Module(parsed)))))
    }

    fn cuModuleUnload(module: usize) {
        on_gpu(None, |gpu| {
            gpu.objects.retain(|_, object| !matches!(object, Object::Function(_, owner) if *owner == module));
            gpu.remove(module)
        })
    }

    fn cuModuleGetFunction(function: *mut usize, module: usize, name: *const c_char) {
        on_gpu(None, |gpu| {
            let Some(Object::Module(found)) = gpu.objects.get(&module) else { return refuse("no such module") };
            let entry = found.functions.get(&*CStr::from_ptr(name).to_string_lossy()).filter(|entry| entry.is_entry);
            let Some(entry) = entry.cloned() else { return refuse("no such entry") };
            function.write(gpu.add(Object::Function(entry, module)));
            Ok(())
        })
    }

    fn cuLaunchKernel(
        function: usize,
        blocks: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared: c_uint, stream: usize, params: *const *const u64, extra: *const c_void
    ) {
        on_gpu(Some(stream), |gpu| {
            let is_known = [blocks_y, blocks_z, threads_y, threads_z] == [1; 4] && shared == 0 && extra.is_null();
            let (Some(Object::Function(entry, module)), true) = (gpu.objects.get(&function), is_known) else {
                return refuse("unknown kind of launch");
            };
            let values: Vec<u64> = (0..entry.params.len()).map(|k| params.add(k).read().read()).collect();
            let (name, entry, module) = (format!("launch {}", entry.name), entry.clone(), *module);
            let size = [blocks as usize, threads as usize];
            gpu.queue(&name, Arc::new(move |machine| machine.launch(&entry, size, &values)), Some(module))
        })
    }

    fn cuStreamBeginCapture_v2(stream: usize, _: c_int) {
        on_gpu(Some(stream), |gpu| gpu.idle().map(|gpu| gpu.capture = Some(Vec::new())))
    }

    fn cuStreamEndCapture(stream: usize, graph: *mut usize) {
        on_gpu(Some(stream), |gpu| {
            let Some(captured) = gpu.capture.take() else { return refuse("the stream is not being captured") };
            graph.write(gpu.add(Object::Graph(captured)));
            Ok(())
        })
    }

    fn cuGraphInstantiateWithFlags(ready: *mut usize, graph: usize, _: u64) {
        on_gpu(None, |gpu| {
            let Some(Object::Graph(work)) = gpu.objects.get(&graph) else { return refuse("no such graph") };
            let copy = Object::Graph(work.clone());
            ready.write(gpu.add(copy));
            Ok(())
        })
    }

    fn cuGraphLaunch(graph: usize, stream: usize) {
        on_gpu(Some(stream), |gpu| {
            let Some(Object::Graph(work)) = gpu.idle()?.objects.get(&graph) else { return refuse("no such graph") };
            log("graph");
            work.clone().iter().try_for_each(|(work, module)| gpu.perform(work, *module))
        })
    }

    fn cuEventCreate(event: *mut usize, _: c_uint) {
        on_gpu(None, |gpu| gpu.idle().map(|gpu| event.write(gpu.add(Object::Event(None)))))
    }

    fn cuEventRecord(event: usize, stream: usize) {
        on_gpu(Some(stream), |gpu| {
            let Some(Object::Event(time)) = gpu.idle()?.objects.get_mut(&event) else { return refuse("no such event") };
            *time = Some(Instant::now());
            Ok(())
        })
    }

    fn cuEventElapsedTime(milliseconds: *mut f32, start: usize, end: usize) {
        on_gpu(None, |gpu| {
            let [Some(Object::Event(Some(start))), Some(Object::Event(Some(end)))] = [start, end].map(|event| gpu.objects.get(&event)) else {
                return refuse("an event has not been recorded");
            };
            milliseconds.write(end.duration_since(*start).as_secs_f32() * 1e3);
            Ok(())
        })
    }
}
