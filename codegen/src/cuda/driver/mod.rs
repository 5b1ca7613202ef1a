//! An NVIDIA GPU as a device: its arrays, its eager ops, and the functions that are loaded on it.
//!
//! Invariant: an array's storage is an [`Allocation`] that holds its elements in row-major order.
//! Invariant: a missing driver, a missing GPU and a full one are errors, never panics.

mod api;
mod blas;
mod call;
mod loaded;
mod memory;

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::{Builder, Combine, Function, Op, Result, Type, shape};
use wengert_runtime::{Array, Device, Effects, Executable, Purpose};

use self::api::{Stream, fault};
use self::blas::Blas;
use self::loaded::Loaded;
use self::memory::{Allocation, Pool};

/// The eager ops whose code a GPU keeps.
const MOST_OPS: usize = 4096;

type Opened = OnceLock<Result<Arc<Gpu>>>;
static GPUS: LazyLock<Result<Vec<Opened>>> =
    LazyLock::new(|| Ok((0..api::start()?).map(|_| OnceLock::new()).collect()));

/// How many GPUs the driver has.
pub fn gpu_count() -> Result<usize> {
    GPUS.as_ref().map(Vec::len).map_err(Clone::clone)
}

/// The GPU with this number. It is the same object each time.
pub fn gpu(ordinal: usize) -> Result<Arc<dyn Device>> {
    let gpus = GPUS.as_ref().map_err(Clone::clone)?;
    let missing = || fault(format!("there is no gpu:{ordinal}: NVIDIA's driver has {} GPUs", gpus.len()));
    Ok(gpus.get(ordinal).ok_or_else(missing)?.get_or_init(|| Gpu::open(ordinal).map(Arc::new)).clone()?)
}

/// An op, and the type of each operand with whether it comes as one element to broadcast.
type Signature = (Op, SmallVec<[(Type, bool); 2]>);

struct Gpu {
    name: String,
    model: String,
    pool: Pool,
    state: Mutex<State>,
    ops: Mutex<HashMap<Signature, Arc<Loaded>>>,
}

struct State {
    stream: Stream,
    /// It is opened for the first function with a product, since that takes a while.
    blas: Option<Option<Blas>>,
    /// The frame that every call works in, and what was last written at its start.
    frame: Option<Allocation>,
    header: Vec<u8>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn address(array: &Array) -> Option<u64> {
    array.storage()?.downcast_ref::<Allocation>().map(|allocation| allocation.address)
}

fn bytes_of(ty: &Type) -> Result<usize> {
    Ok(ty.count().get()?.saturating_mul(ty.dtype.size()))
}

impl Gpu {
    fn open(ordinal: usize) -> Result<Self> {
        let (stream, model) = Stream::open(ordinal)?;
        let state = Mutex::new(State { stream, blas: None, frame: None, header: Vec::new() });
        Ok(Self {
            name: format!("gpu:{ordinal}"),
            model,
            pool: Pool::default(),
            state,
            ops: Mutex::default(),
        })
    }

    /// Takes the stream for this thread.
    fn enter(&self) -> Result<MutexGuard<'_, State>> {
        let state = lock(&self.state);
        state.stream.bind().map(|()| state)
    }

    fn allocate(&self, stream: &Stream, bytes: usize) -> Result<Allocation> {
        self.pool.take(stream, &self.name, bytes)
    }

    fn holding(&self, stream: &Stream, bytes: &[u8]) -> Result<Allocation> {
        let allocation = self.allocate(stream, bytes.len())?;
        // SAFETY: it has room for them.
        unsafe { stream.upload(bytes, allocation.address) }.map(|()| allocation)
    }

    fn has_blas(&self) -> Result<bool> {
        let state = &mut *self.enter()?;
        if state.blas.is_none() && blas::is_present() {
            state.blas = Some(Blas::open(&state.stream, self.allocate(&state.stream, blas::WORKSPACE)?));
        }
        Ok(matches!(state.blas, Some(Some(_))))
    }

    fn owns(&self, array: &Array) -> bool {
        array.device().is_some_and(|device| std::ptr::addr_eq(Arc::as_ptr(device), self))
    }

    fn stranger(&self, array: &Array) -> wengert_ir::Error {
        let owner = array.device().map_or("the CPU", |device| device.name());
        fault(format!("{} is given a {} that is on {owner}", self.name, array.ty()))
    }

    /// The code of an eager op.
    fn code(self: Arc<Self>, signature: Signature) -> Result<Arc<Loaded>> {
        if let Some(known) = lock(&self.ops).get(&signature) {
            return Ok(known.clone());
        }
        let (op, operands) = &signature;
        let param =
            |(ty, is_uniform): &(Type, bool)| if *is_uniform { Type::scalar(ty.dtype) } else { ty.clone() };
        let mut builder = Builder::new(operands.iter().map(param));
        let stretch = |(param, (ty, _)): (_, &(Type, bool))| {
            Ok(builder.push(Op::Broadcast(ty.shape.clone()), &[param], None)?[0])
        };
        let params: Vec<_> = Builder::new(operands.iter().map(param)).params().collect();
        let values = params.into_iter().zip(operands).map(stretch).collect::<Result<Vec<_>>>()?;
        let results = builder.push(op.clone(), &values, None)?.into_vec();
        let code = Arc::new(Loaded::new(self.clone(), &builder.finish(op.name(), results)?, false)?);
        let mut ops = lock(&self.ops);
        if ops.len() == MOST_OPS {
            ops.clear();
        }
        ops.insert(signature, code.clone());
        Ok(code)
    }
}

/// # Safety
/// The valid elements of a `ty` are at `address`.
unsafe fn fetch(stream: &Stream, ty: &Type, address: u64) -> Result<Array> {
    // SAFETY: the copy writes every element, or the array is dropped.
    unsafe {
        let mut array = Array::uninit(ty)?;
        stream.download(address, array.as_mut_ptr(), bytes_of(ty)?).map(|()| array)
    }
}

/// An op with one result has no effects.
struct NoEffects;

impl Effects for NoEffects {
    fn print(&mut self, _: &str, _: &[Array]) -> Result<()> {
        unreachable!("an eager op does not print")
    }

    fn assign(&mut self, _: i64, _: Array, _: Combine) -> Result<()> {
        unreachable!("an eager op does not assign")
    }
}

impl Device for Gpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> String {
        format!(
            "{}, {} cuBLAS",
            self.model,
            if self.has_blas().unwrap_or(false) { "with" } else { "without" }
        )
    }

    fn upload(self: Arc<Self>, array: &Array) -> Result<Array> {
        let dense = array.contiguous()?;
        let allocation = self.holding(&self.enter()?.stream, dense.bytes().unwrap_or_default())?;
        // SAFETY: the allocation holds the elements.
        unsafe { Array::on_device(array.ty(), self, Arc::new(allocation)) }
    }

    fn download(&self, array: &Array) -> Result<Array> {
        let address = address(array).filter(|_| self.owns(array)).ok_or_else(|| self.stranger(array))?;
        // SAFETY: the array is this GPU's.
        unsafe { fetch(&self.enter()?.stream, array.ty(), address) }
    }

    fn apply(self: Arc<Self>, op: &Op, operands: &[&Array]) -> Result<Array> {
        let ty = shape::infer(op, &operands.iter().map(|x| x.ty()).collect::<SmallVec<[&Type; 3]>>())?;
        let keeps_bytes = match op {
            Op::Reshape(_) | Op::Pairs | Op::StopGradient | Op::Redirect | Op::Barrier => true,
            Op::Broadcast(_) => ty.count() == operands[0].ty().count(),
            Op::Cast(dtype) => *dtype == operands[0].dtype(),
            _ => false,
        };
        if let Some(storage) =
            operands.first().filter(|x| keeps_bytes && self.owns(x)).and_then(|x| x.storage())
        {
            // SAFETY: the result has the operand's bytes.
            return unsafe { Array::on_device(&ty, self, storage.clone()) };
        }
        // Zeros and ones of the host's are one element, so only that travels.
        let is_uniform =
            |x: &Array| x.device().is_none() && x.count() > 1 && x.strides().iter().all(|&step| step == 0);
        let shrunk = |&x: &&Array| if is_uniform(x) { Array::scalar(x.element(0)) } else { x.clone() };
        let inputs: SmallVec<[Array; 3]> = operands.iter().map(shrunk).collect();
        let code =
            self.code((op.clone(), operands.iter().map(|x| (x.ty().clone(), is_uniform(x))).collect()))?;
        let mut results = SmallVec::new();
        code.run(&inputs.iter().collect::<SmallVec<[&Array; 3]>>(), &mut results, &mut NoEffects)?;
        Ok(results.remove(0))
    }

    fn compile(self: Arc<Self>, function: &Function, purpose: Purpose) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Loaded::new(self, function, purpose == Purpose::Profile)?))
    }

    fn synchronize(&self) -> Result<()> {
        self.enter()?.stream.synchronize()
    }
}
