//! What the kernel of a library op is given, so that it can be safe code for one item or one line.
//!
//! The drivers here deal with layouts, batches, dtypes and threads.
//!
//! Invariant: a result is read only after a driver has written all of it.

mod bands;
mod faer_buffer;
mod incomplete;
mod items;
mod lines;
mod ordinary;
mod remembered;
mod slices;
#[cfg(not(feature = "faer"))]
mod view;
mod whole;

use std::any::Any;
use std::sync::{Arc, OnceLock};

#[cfg(feature = "faer")]
pub use faer::MatRef;
use smallvec::SmallVec;
use wengert_ir::{Library, Result, Type, shape};
use wengert_runtime::Array;
use wengert_runtime::pool::Shared;

#[cfg(feature = "faer")]
pub use self::items::each_band;
pub use self::items::{Item, Outputs, copy_matrix};
pub use self::lines::zeros;
pub use self::ordinary::suits_lanes;
pub use self::remembered::factors;
pub use self::slices::{Slices, each_part};
#[cfg(not(feature = "faer"))]
pub use self::view::MatRef;
use super::elementwise::cast;
pub use super::field::Field;
pub use crate::dense::Problem;
pub use crate::dense::lu::factorise_large;

/// The results of one op.
pub type Results = SmallVec<[Array; 4]>;

/// The kernel of a library op. It calls one of the job's drivers. If the op takes factors, [`Job::each_item`] always gives them.
pub struct Kernel(pub fn(&mut Job<'_>) -> Result<()>);

/// The [`Kernel`] that calls a function that is generic over a [`Field`], with that of the first operand.
#[macro_export]
macro_rules! kernel_for_fields {
    ($kernel:ident $(, $argument:expr)*) => {
        $crate::library::Kernel(|job| match job.is_complex() {
            true => $kernel::<::wengert_ir::Complex<f64>>(job $(, $argument)*),
            false => $kernel::<f64>(job $(, $argument)*),
        })
    };
}

/// As [`kernel_for_fields!`], for an op that is a [`Problem`], which may depend on the op: see [`Job::ordinarily`].
#[macro_export]
macro_rules! kernel_for_problem {
    ($problem:expr, $general:ident) => {
        $crate::library::Kernel(|job| {
            let problem: fn(::wengert_ir::Library) -> $crate::library::Problem = $problem;
            job.ordinarily(problem(job.op), $crate::kernel_for_fields!($general).0)
        })
    };
}

/// What a kernel works out from the types alone, such as a transform's plan. A compiled function has one for each op.
#[derive(Default)]
pub struct Prepared(OnceLock<Arc<dyn Any + Send + Sync>>);

/// One run of a library op, on operands that have passed its shape rule. Some result is not empty.
pub struct Job<'a> {
    /// The op.
    pub op: Library,
    operands: &'a [&'a Array],
    results: &'a [Type],
    /// Where each result goes.
    outs: SmallVec<[Shared<u8>; 4]>,
    prepared: &'a Prepared,
    is_written: bool,
}

impl Job<'_> {
    /// The type of an operand.
    pub fn operand_type(&self, k: usize) -> &Type {
        self.operands[k].ty()
    }

    /// Whether the first operand is complex.
    pub fn is_complex(&self) -> bool {
        self.operands[0].dtype().is_complex()
    }

    /// What `prepare` gave on an earlier run of the same op of a compiled function, or else gives now.
    pub fn prepared(
        &self,
        prepare: impl FnOnce() -> Arc<dyn Any + Send + Sync>,
    ) -> Arc<dyn Any + Send + Sync> {
        self.prepared.0.get_or_init(prepare).clone()
    }

    /// The length of the last axis of an operand.
    pub fn last_len(&self, k: usize) -> usize {
        self.operands[k].len_of(self.operands[k].rank() - 1)
    }
}

/// # Safety
/// The operands are on the host, and the shape rule gives `results` for them. `outs` has an aligned address for each
/// result, with room for it, apart from the operands and from the other results.
pub(super) unsafe fn run(
    op: &Library,
    operands: &[&Array],
    results: &[Type],
    outs: &[*mut u8],
    prepared: &Prepared,
) -> Result<()> {
    if results.iter().all(|ty| ty.count() == 0) {
        return Ok(());
    }
    if operands[0].dtype().is_narrow() {
        // SAFETY: the caller's promise.
        return unsafe { run_widened(op, operands, results, outs) };
    }
    let outs = outs.iter().map(|&out| Shared::new(out)).collect();
    let mut job = Job { op: *op, operands, results, outs, prepared, is_written: false };
    let Kernel(kernel) = op.declaration.kernel.downcast_ref().expect("a declaration has a `Kernel`");
    kernel(&mut job)?;
    assert!(job.is_written, "the kernel of `{}` calls no driver", op.declaration.name);
    Ok(())
}

/// Runs the kernel on `f32`s for halves, or on `i32`s for bytes.
///
/// # Safety
/// As for [`run`].
unsafe fn run_widened(op: &Library, operands: &[&Array], results: &[Type], outs: &[*mut u8]) -> Result<()> {
    let wide = operands.iter().map(|x| cast(x, x.dtype().widened())).collect::<Result<Vec<_>>>()?;
    let found = evaluate(*op, &wide.iter().collect::<Vec<_>>())?;
    for ((wide, ty), &out) in found.iter().zip(results).zip(outs) {
        // SAFETY: the place has room for the result.
        cast(wide, ty.dtype).map(|narrow| unsafe { narrow.write_to(out) })?;
    }
    Ok(())
}

/// Arrays of these `types`, once `write` has been given their addresses.
///
/// # Safety
/// `write` fills all of each, unless it fails.
pub(super) unsafe fn fresh(types: &[Type], write: impl FnOnce(&[*mut u8]) -> Result<()>) -> Result<Results> {
    // SAFETY: the caller's promise.
    let results = types.iter().map(|ty| unsafe { Array::uninit(ty) }).collect::<Result<Results>>()?;
    write(&results.iter().map(Array::data).collect::<SmallVec<[*mut u8; 4]>>()).map(|()| results)
}

/// The results of `op` on a `matrix` of the host's.
fn factorise(op: Library, matrix: &Array) -> Result<Results> {
    assert!(matrix.device().is_none(), "a device factorises its own matrices");
    evaluate(op, &[matrix])
}

/// The results of `op` on operands of the host's.
fn evaluate(op: Library, operands: &[&Array]) -> Result<Results> {
    let types: SmallVec<[&Type; 5]> = operands.iter().map(|x| x.ty()).collect();
    let types = shape::infer_all(&op.into(), &types)?;
    // SAFETY: the types are those of the shape rule, and `run` fills every result, or fails.
    unsafe { fresh(&types, |outs| run(&op, operands, &types, outs, &Prepared::default())) }
}
