//! What joins the tape to the back ends, so that neither depends on the other.

use std::time::Duration;

use smallvec::SmallVec;
use wengert_ir::{Assertion, DType, ErrorKind, Result, Scalar, Site, error::report};

use crate::Array;

/// Where the effects of a running function go.
pub trait Effects {
    /// Shows a label and some values.
    fn print(&mut self, label: &str, values: &[Array]) -> Result<()>;
    /// Gives a new value to the variable that the caller numbered so.
    fn assign(&mut self, variable: i64, value: Array) -> Result<()>;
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
    let ok = ok.contiguous()?;
    let flags = ok.bytes().unwrap_or_default();
    if !flags.contains(&0) {
        return Ok(());
    }
    let witness = witness.map(Array::to_host).transpose()?;
    let offenders = (0..flags.len()).filter(|&position| flags[position] == 0);
    let greatest = witness.and_then(|witness| offenders.map(|k| integer(witness.element(k))).max());
    Err(assertion.failure(greatest))
}

/// The value of an integer element.
pub(crate) fn integer(value: Scalar) -> i64 {
    value.cast(DType::I64).to_bits().cast_signed()
}
