//! What joins the tape to the back ends, so that neither depends on the other.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use wengert_ir::{
    Assertion, Collective, Combine, DType, Error, ErrorKind, Op, Result, Scalar, Site, error::report, shape,
};

use crate::Array;

/// Where the effects of a running function go.
pub trait Effects {
    /// Shows a label and some values.
    fn print(&mut self, label: &str, values: &[Array]) -> Result<()>;
    /// Gives a new value to the variable that the caller numbered so, or adds to it in one step.
    fn assign(&mut self, variable: i64, value: Array, combine: Combine) -> Result<()>;

    /// The value that such a variable has now.
    fn value_of(&mut self, _variable: i64) -> Result<Array> {
        Err(report(ErrorKind::Unsupported, "only some replicas of a nested device assign a variable").into())
    }

    /// Does this replica's part in a collective. [`run_collective`] is the way to call it.
    fn communicate(&mut self, op: &Collective, _x: Array) -> Result<Array> {
        Err(without_replicas(op))
    }
}

#[cold]
pub(crate) fn without_replicas(op: &Collective) -> Error {
    let message = format!("`{}` needs {} replicas, but runs on no parallel device", op.name(), op.replicas);
    report(ErrorKind::Device, message).help("give the function a packed tensor: it follows its inputs").into()
}

/// The result of a collective on `x`. It is contiguous and has the type of the shape rule, so it can be copied.
pub fn run_collective(effects: &mut dyn Effects, op: &Arc<Collective>, x: Array) -> Result<Array> {
    let ty = shape::infer(&Op::Collective(op.clone()), &[x.ty()])?;
    let result = effects.communicate(op, x)?.contiguous()?;
    assert!(*result.ty() == ty, "`{}` gave a {} for a {ty}", op.name(), result.ty());
    Ok(result)
}

/// A function that is ready to run.
pub trait Executable: Send + Sync {
    /// Runs it on inputs of its parameters' types, and pushes its results onto `outputs`.
    fn run(
        &self,
        inputs: &[&Array],
        outputs: &mut SmallVec<[Array; 4]>,
        effects: &mut dyn Effects,
    ) -> Result<()>;

    /// Its profile, which starts afresh. Unless it was compiled for profiling, that has no kernels.
    fn take_profile(&self) -> Profile {
        Profile { kernels: Vec::new(), arena_bytes: 0 }
    }
}

/// What a function has spent since it was compiled for profiling.
#[derive(Clone, Debug)]
pub struct Profile {
    /// Its kernels, in the order in which they are first reached.
    pub kernels: Vec<KernelProfile>,
    /// The size of the memory that a call works in.
    pub arena_bytes: usize,
}

/// One kernel, product or precompiled op, or several that take each block of rows in turn.
#[derive(Clone, Debug)]
pub struct KernelProfile {
    /// Its name, which ends the name that `perf` shows.
    pub name: String,
    /// How often it ran.
    pub runs: u64,
    /// The time of all its runs.
    pub time: Duration,
    /// The size of what one run reads and writes.
    pub bytes: usize,
    /// The pieces that threads share it in.
    pub tasks: usize,
    /// The user's lines that it does the work of.
    pub sites: Vec<Site>,
}

/// Runs an [`Op::Assert`](wengert_ir::Op::Assert) on `(ok)` or `(ok, witness)`.
pub fn check_assertion(assertion: &Assertion, operands: &[impl std::borrow::Borrow<Array>]) -> Result<()> {
    match operands {
        [ok] => check(assertion, ok.borrow(), None),
        [ok, witness] => check(assertion, ok.borrow(), Some(witness.borrow())),
        _ => Err(report(ErrorKind::Malformed, "`assert` needs 1 or 2 operands").into()),
    }
}

fn check(assertion: &Assertion, ok: &Array, witness: Option<&Array>) -> Result<()> {
    if ok.dtype() != DType::Bool {
        return Err(report(ErrorKind::DType, format!("`assert` needs bool, but got {}", ok.ty())).into());
    }
    if let Some(witness) = witness.filter(|w| !w.dtype().is_integer() || w.ty().shape != ok.ty().shape) {
        let message =
            format!("`assert` needs an integer witness for each of {}, but got {}", ok.ty(), witness.ty());
        return Err(report(ErrorKind::Shape, message).into());
    }
    if let Some(components) = ok.components() {
        let own = |(k, ok)| check(assertion, ok, witness.map(|witness| witness.component(k)));
        return components.iter().enumerate().try_for_each(own);
    }
    let ok = ok.contiguous()?;
    let flags = ok.bytes().unwrap_or_default();
    if !flags.contains(&0) {
        return Ok(());
    }
    let witness = witness.map(|witness| witness.component(0).to_host()).transpose()?;
    let offenders = (0..flags.len()).filter(|&position| flags[position] == 0);
    let greatest = witness.and_then(|witness| offenders.map(|k| integer(witness.element(k))).max());
    Err(assertion.failure(greatest))
}

/// The value of an integer element.
pub(crate) fn integer(value: Scalar) -> i64 {
    value.cast(DType::I64).to_bits().cast_signed()
}
