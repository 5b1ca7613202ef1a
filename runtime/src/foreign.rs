//! Users' routines, and the handles by which running functions reach them.
//!
//! A handle is an `i64` scalar, so a function takes it as it takes any captured tensor, and every back end can pass it
//! on. The array that holds it keeps the routine alive.
//!
//! Invariant: no lock is held while a routine runs or is dropped.
//! Invariant: a key is drawn at random, so a file cannot name a routine that it was not bound to.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, PoisonError, RwLock, Weak};

use smallvec::SmallVec;
use wengert_ir::error::report;
use wengert_ir::{DType, ErrorKind, Foreign, Result, Type};

use crate::layout::length;
use crate::{Array, Element};

/// What a routine does. Its operands are contiguous and on the host, and it must keep none of them.
type Body = dyn Fn(&[Array], &mut [Slot<'_>]) -> Result<()> + Send + Sync;

/// A user's routine.
pub struct Routine {
    name: Arc<str>,
    key: i64,
    body: Box<Body>,
}

/// The routines that are alive, by key.
static ROUTINES: RwLock<BTreeMap<i64, Weak<Routine>>> = RwLock::new(BTreeMap::new());

/// The room for one result of a routine, which starts as zeros.
pub struct Slot<'a> {
    ty: &'a Type,
    data: *mut u8,
}

impl<'a> Slot<'a> {
    /// The type of the result.
    pub fn ty(&self) -> &'a Type {
        self.ty
    }

    /// The same room, for as long as this is borrowed.
    pub fn reborrow(&mut self) -> Slot<'_> {
        Slot { ty: self.ty, data: self.data }
    }

    /// Its elements, if they are of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Option<&mut [T]> {
        // SAFETY: `call` has zeroed so many aligned elements there, and made no other slot for them.
        let elements = || unsafe { std::slice::from_raw_parts_mut(self.data.cast(), count(self.ty)) };
        (self.ty.dtype == T::DTYPE).then(|| if count(self.ty) == 0 { &mut [][..] } else { elements() })
    }
}

fn count(ty: &Type) -> usize {
    ty.shape.iter().map(length).product()
}

impl Routine {
    /// Makes a routine that functions can reach for as long as it, or a [handle](Self::handle) of it, lives.
    pub fn new(name: &str, body: Box<Body>) -> Arc<Self> {
        let mut routines = ROUTINES.write().unwrap_or_else(PoisonError::into_inner);
        let mut keys = std::iter::repeat_with(|| RandomState::new().hash_one(name).cast_signed());
        let key = keys.find(|key| !routines.contains_key(key)).expect("the keys never end");
        let routine = Arc::new(Self { name: name.into(), key, body });
        routines.insert(key, Arc::downgrade(&routine));
        routine
    }

    /// Its name.
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// A scalar that stands for it.
    pub fn handle(self: &Arc<Self>) -> Result<Array> {
        // SAFETY: the key lies in the routine, never changes, and is kept alive by the clone.
        unsafe {
            Array::foreign(&Type::scalar(DType::I64), (&raw const self.key).cast(), Box::new(self.clone()))
        }
    }

    /// The routine that `array` is a handle of, if it is one.
    pub fn of_handle(array: &Array) -> Option<Arc<Self>> {
        let &[key] = array.as_slice::<i64>().filter(|_| array.rank() == 0)? else { return None };
        ROUTINES.read().unwrap_or_else(PoisonError::into_inner).get(&key)?.upgrade()
    }
}

impl Drop for Routine {
    fn drop(&mut self) {
        ROUTINES.write().unwrap_or_else(PoisonError::into_inner).remove(&self.key);
    }
}

/// Runs the routine that the first operand stands for, and has it write each result to its place in `outs`.
///
/// # Safety
/// The operands are on the host, and the sizes of `op` are numbers. `outs` has an aligned address for each result, with
/// room for it, apart from the operands and from the other results.
pub unsafe fn call(op: &Foreign, operands: &[&Array], outs: &[*mut u8]) -> Result<()> {
    let Some(routine) = Routine::of_handle(operands[0]).filter(|routine| routine.name == op.name) else {
        let message =
            format!("the foreign function `{}` is called with a handle that is not its own", op.name);
        return Err(report(ErrorKind::Malformed, message).into());
    };
    let inputs = operands[1..].iter().map(|x| x.contiguous()).collect::<Result<SmallVec<[Array; 4]>>>()?;
    let mut slots: SmallVec<[Slot<'_>; 4]> =
        op.results.iter().zip(outs).map(|(ty, &data)| Slot { ty, data }).collect();
    for slot in slots.iter().filter(|slot| count(slot.ty) > 0) {
        // SAFETY: the caller's promise.
        unsafe { slot.data.write_bytes(0, count(slot.ty) * slot.ty.dtype.size()) };
    }
    (routine.body)(&inputs, &mut slots)
}
