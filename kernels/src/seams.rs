//! What joins the tape to the back ends, so that neither depends on the other.

use smallvec::SmallVec;
use wengert_ir::{Assertion, DType, ErrorKind, Result, Scalar, error::report};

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
    let offenders = (0..flags.len()).filter(|&position| flags[position] == 0);
    let greatest = witness.and_then(|witness| offenders.map(|k| integer(witness.element(k))).max());
    Err(assertion.failure(greatest))
}

/// The value of an integer element.
pub(crate) fn integer(value: Scalar) -> i64 {
    value.cast(DType::I64).to_bits().cast_signed()
}
