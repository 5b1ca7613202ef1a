//! NVIDIA's driver, as cudarc loads it: one context and one stream for each GPU.
//!
//! Invariant: every call that touches a GPU is a method of its [`Stream`], which is behind a lock. So work
//! runs in the order that it was queued, and no other thread's can stray into a graph being captured.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use wengert_ir::error::report;
use wengert_ir::{Error, ErrorKind, Result};

/// The first driver with all the calls made here, as 1000 · major + 10 · minor.
const OLDEST_DRIVER: i32 = 11040;
const OLDEST_GPU: [i32; 2] = [7, 5];

pub(super) fn fault(message: impl Into<String>) -> Error {
    report(ErrorKind::Device, message).into()
}

fn check(result: CUresult, what: &str) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text: *const c_char = std::ptr::null();
    // SAFETY: the driver gives a string that ends in a zero, or leaves the pointer null.
    let why = unsafe {
        let _ = sys::cuGetErrorString(result, &mut text);
        if text.is_null() { "".into() } else { CStr::from_ptr(text).to_string_lossy() }
    };
    let kind =
        if result == CUresult::CUDA_ERROR_OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    Err(report(kind, format!("the GPU's driver failed in `{what}`: {why} ({result:?})")).into())
}

/// Calls the driver, and makes an error of a failure.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(sys::$function($($argument),*), stringify!($function))
    };
}

/// Loads the driver, and returns how many GPUs it has.
pub(super) fn start() -> Result<usize> {
    let (mut version, mut count) = (0, 0);
    // SAFETY: loading the driver runs only its own initialisers, and it writes one integer to each pointer.
    unsafe {
        if !sys::is_culib_present() {
            let missing = report(ErrorKind::Device, "there is no GPU: NVIDIA's driver was not found");
            return Err(missing.help("install the driver, or put `libcuda.so.1` on the library path").into());
        }
        call!(cuDriverGetVersion(&mut version))?;
        if version < OLDEST_DRIVER {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return Err(fault(format!(
                "NVIDIA's driver is for CUDA {major}.{minor}, but 11.4 or later is needed"
            )));
        }
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
            result => check(result, "cuInit")?,
        }
        call!(cuDeviceGetCount(&mut count))?;
    }
    Ok(count as usize)
}

/// One of the driver's objects.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the driver takes its handles from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

pub(super) type Module = Handle<sys::CUmod_st>;
pub(super) type Entry = Handle<sys::CUfunc_st>;
pub(super) type Graph = Handle<sys::CUgraphExec_st>;

pub(super) struct Stream {
    context: Handle<sys::CUctx_st>,
    pub raw: Handle<sys::CUstream_st>,
    /// The two ends of whatever is being timed.
    events: [Handle<sys::CUevent_st>; 2],
}

impl Stream {
    /// The stream of a GPU that the driver has, and that GPU's model and memory.
    pub fn open(ordinal: usize) -> Result<(Self, String)> {
        let (mut device, mut name, mut bytes, mut level) = (0, [0u8; 256], 0, [0; 2]);
        let (mut context, mut raw, mut events) = (null_mut(), null_mut(), [null_mut(); 2]);
        // SAFETY: each pointer has room for what the driver writes.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
            call!(cuDeviceTotalMem_v2(&mut bytes, device))?;
            call!(cuDeviceGetAttribute(
                &mut level[0],
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                device
            ))?;
            call!(cuDeviceGetAttribute(
                &mut level[1],
                Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                device
            ))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let model = format!("{name}, sm_{}{}, {} MiB", level[0], level[1], bytes >> 20);
        if level < OLDEST_GPU {
            return Err(fault(format!("gpu:{ordinal} ({model}) is too old: sm_75 or later is needed")));
        }
        // SAFETY: as above.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(cuCtxSetCurrent(context))?;
            call!(cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            events.iter_mut().try_for_each(|event| call!(cuEventCreate(event, 0)))?;
        }
        Ok((Self { context: Handle(context), raw: Handle(raw), events: events.map(Handle) }, model))
    }

    /// Makes this GPU the one that the thread's calls go to.
    pub fn bind(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(self.context.0)) }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        unsafe { call!(cuStreamSynchronize(self.raw.0)) }
    }

    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the driver writes one address.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }.map(|()| address)
    }

    /// The module of some PTX, and its entries of these names.
    pub fn load<'a>(&self, ptx: &str, names: impl Iterator<Item = &'a str>) -> Result<(Module, Vec<Entry>)> {
        let text = |text: &str| CString::new(text).expect("PTX has no zero byte");
        let (mut module, mut log) = (null_mut(), vec![0u8; 4096]);
        let mut options = [
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast::<c_void>(), std::ptr::without_provenance_mut(log.len() - 1)];
        let ptx = text(ptx);
        // SAFETY: the text ends in a zero, and the log has the size that is given.
        let loaded = unsafe {
            call!(cuModuleLoadDataEx(
                &mut module,
                ptx.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        loaded.map_err(|error| {
            wengert_ir::error::explain(error, format!("cannot load PTX {log}").trim_end())
        })?;
        let entry = |name: &str| {
            let mut entry = null_mut();
            // SAFETY: the module is loaded, and the name ends in a zero.
            unsafe { call!(cuModuleGetFunction(&mut entry, module, text(name).as_ptr())) }
                .map(|()| Handle(entry))
        };
        Ok((Handle(module), names.map(entry).collect::<Result<_>>()?))
    }

    /// Frees a module and some graphs once the stream is done with them.
    pub fn unload(&self, module: Option<Module>, graphs: impl IntoIterator<Item = Graph>) {
        let _ = self.synchronize();
        // SAFETY: each is given up here, and no queued work is left.
        unsafe {
            graphs.into_iter().for_each(|graph| _ = sys::cuGraphExecDestroy(graph.0));
            module.into_iter().for_each(|module| _ = sys::cuModuleUnload(module.0));
        }
    }

    /// The graph of what `queue` queues. None of it runs.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let (mut graph, mut ready) = (null_mut(), null_mut());
        // SAFETY: the capture always ends, and the graph is destroyed once.
        unsafe {
            call!(cuStreamBeginCapture_v2(
                self.raw.0,
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
            ))?;
            let queued = queue();
            call!(cuStreamEndCapture(self.raw.0, &mut graph))?;
            let made = queued.and_then(|()| call!(cuGraphInstantiateWithFlags(&mut ready, graph, 0)));
            let _ = sys::cuGraphDestroy(graph);
            made.map(|()| Handle(ready))
        }
    }

    /// The time that the GPU takes over what `queue` queues.
    pub fn time(&self, queue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let ([start, end], mut milliseconds) = (&self.events, 0.0);
        // SAFETY: the events are never destroyed.
        unsafe {
            call!(cuEventRecord(start.0, self.raw.0))?;
            queue()?;
            call!(cuEventRecord(end.0, self.raw.0))?;
            self.synchronize()?;
            call!(cuEventElapsedTime(&mut milliseconds, start.0, end.0))?;
        }
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

/// # Safety
/// For each method: every address that it or its kernels touch lies in a live allocation of this GPU.
impl Stream {
    /// Also: no queued work uses the allocation.
    pub unsafe fn free(&self, address: u64) {
        // SAFETY: the caller's promise.
        let _ = unsafe { sys::cuMemFree_v2(address) };
    }

    pub unsafe fn upload(&self, bytes: &[u8], to: u64) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the driver has taken its own copy of pageable memory by the time that it returns.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), self.raw.0)) }
    }

    /// Also: `to` has room for the bytes.
    pub unsafe fn download(&self, from: u64, to: *mut u8, bytes: usize) -> Result<()> {
        if bytes > 0 {
            // SAFETY: the caller's promise. The copy is over when the stream is.
            unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.raw.0)) }?;
        }
        self.synchronize()
    }

    pub unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.raw.0)) }
    }

    pub unsafe fn launch(&self, entry: &Entry, [blocks, threads]: [u32; 2], mut frame: u64) -> Result<()> {
        let mut params = [(&raw mut frame).cast::<c_void>()];
        // SAFETY: every entry takes one address.
        unsafe {
            call!(cuLaunchKernel(
                entry.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.raw.0,
                params.as_mut_ptr(),
                null_mut()
            ))
        }
    }

    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphLaunch(graph.0, self.raw.0)) }
    }
}
