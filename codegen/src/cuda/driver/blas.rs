//! cuBLAS, if it loads. cudarc looks for one version only, so this finds the library and its functions.

use std::ffi::{OsString, c_int, c_void};
use std::sync::LazyLock;

use libloading::Library;
use wengert_ir::{DType, Result};

use super::api::{Handle, Stream, fault};
use super::memory::Allocation;
use crate::cuda::kernels::BlasCall;

/// With a workspace of its own, cuBLAS allocates nothing while a graph is captured. Hopper wants this much.
pub(super) const WORKSPACE: usize = 32 << 20;
const NAMES: [&str; 4] = ["libcublas.so.13", "libcublas.so.12", "cublas64_13.dll", "cublas64_12.dll"];
/// `CUBLAS_TF32_TENSOR_OP_MATH`. The default mode keeps the full precision of `f32`.
const TF32: c_int = 3;

type Session = *mut c_void;
/// `cublasSgemmStridedBatched` and `cublasDgemmStridedBatched`, in which each matrix is an address, a pitch and a stride.
#[rustfmt::skip]
type Multiply = unsafe extern "C" fn(
    Session, c_int, c_int, c_int, c_int, c_int,
    *const c_void, u64, c_int, i64, u64, c_int, i64,
    *const c_void, u64, c_int, i64, c_int,
) -> c_int;

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    let names: Vec<OsString> = match std::env::var_os("WENGERT_CUBLAS") {
        Some(setting) if setting == "0" => Vec::new(),
        Some(path) => vec![path],
        None => NAMES.map(Into::into).into(),
    };
    // SAFETY: loading cuBLAS runs only its own initialisers.
    names.iter().find_map(|name| unsafe { Library::new(name.as_os_str()) }.ok())
});

pub(super) struct Blas {
    session: Handle<c_void>,
    multiply: [Multiply; 2],
    _workspace: Allocation,
}

pub(super) fn is_present() -> bool {
    LIBRARY.is_some()
}

impl Blas {
    /// A session on `stream`, unless cuBLAS is missing or refuses this GPU or its driver.
    pub fn open(stream: &Stream, workspace: Allocation) -> Option<Self> {
        let (library, mut session) = (LIBRARY.as_ref()?, std::ptr::null_mut());
        let mode =
            if std::env::var_os("WENGERT_TF32").is_some_and(|setting| setting == "1") { TF32 } else { 0 };
        // SAFETY: these are the signatures in cuBLAS's header, and the library is never unloaded.
        unsafe {
            let create =
                library.get::<unsafe extern "C" fn(*mut Session) -> c_int>("cublasCreate_v2").ok()?;
            let set_stream = library
                .get::<unsafe extern "C" fn(Session, *mut c_void) -> c_int>("cublasSetStream_v2")
                .ok()?;
            let set_workspace = library
                .get::<unsafe extern "C" fn(Session, u64, usize) -> c_int>("cublasSetWorkspace_v2")
                .ok()?;
            let set_mode =
                library.get::<unsafe extern "C" fn(Session, c_int) -> c_int>("cublasSetMathMode").ok()?;
            let multiply = [
                *library.get("cublasSgemmStridedBatched").ok()?,
                *library.get("cublasDgemmStridedBatched").ok()?,
            ];
            let is_ready = create(&mut session) == 0
                && set_stream(session, stream.raw.0.cast()) == 0
                && set_workspace(session, workspace.address, WORKSPACE) == 0
                && set_mode(session, mode) == 0;
            is_ready.then_some(Self { session: Handle(session), multiply, _workspace: workspace })
        }
    }

    /// Queues a product of the buffers at these addresses. cuBLAS goes by columns, so it gets `bᵀ aᵀ`.
    ///
    /// # Safety
    /// The buffers are live, and hold the matrices.
    pub unsafe fn multiply(
        &self,
        BlasCall { product, batch, sides }: &BlasCall,
        [a, b, result]: [u64; 3],
    ) -> Result<()> {
        let (single, double) = ([1f32, 0.0], [1f64, 0.0]);
        let (multiply, [one, zero]): (_, [*const c_void; 2]) = match product.dtype {
            DType::F32 => (self.multiply[0], single.each_ref().map(|x| std::ptr::from_ref(x).cast())),
            DType::F64 => (self.multiply[1], double.each_ref().map(|x| std::ptr::from_ref(x).cast())),
            DType::I32 | DType::I64 | DType::Bool => unreachable!("only floats have GEMMs"),
            DType::C64 | DType::C128 | DType::F16 | DType::BF16 | DType::U8 => {
                unreachable!("it is narrowed first")
            }
        };
        let start = |side: usize| (product.operands[side].offset * product.dtype.size() as isize) as i64;
        let ([left, right], a, b) = (sides, a.wrapping_add_signed(start(0)), b.wrapping_add_signed(start(1)));
        let [m, k, n] = [product.sizes.m, product.sizes.k, product.sizes.n].map(|size| size as c_int);
        // SAFETY: the caller's promise.
        #[rustfmt::skip]
        let status = unsafe {
            multiply(
                self.session.0, right.by_columns.into(), left.by_columns.into(), n, m, k,
                one, b, right.pitch, right.batch_stride, a, left.pitch, left.batch_stride,
                zero, result, n, i64::from(m) * i64::from(n), *batch,
            )
        };
        if status == 0 { Ok(()) } else { Err(fault(format!("cuBLAS failed with the status {status}"))) }
    }
}
