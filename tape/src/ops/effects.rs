//! Assertions and prints. In a trace they are control outputs, and happen on every call, in order.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wengert_ir::{Error, ErrorKind, Op, Result};
use wengert_runtime::Array;

use crate::dispatch::{assert, effect};
use crate::tensor::from_array;
use crate::tree::structure::flatten;
use crate::{Arg, Tensor, Tree, context};

/// Fails with `message` unless every element of `condition` is true.
///
/// In a trace it returns `Ok`, and it is the call of the function that fails.
#[track_caller]
pub fn ensure(condition: &Tensor, message: &str) -> Result<()> {
    context::at(context::site(), || {
        assert(condition.clone(), None, ErrorKind::Assertion, || message.to_owned())
    })
}

/// Writes `label` and the tensors of a tree to standard output: now, or on each call of a traced function.
#[track_caller]
pub fn print<T: Tree>(label: &str, values: impl Arg<T>) -> Result<()> {
    effect(Op::Print(label.into()), &flatten(&values).0)
}

static USES_STDERR: AtomicBool = AtomicBool::new(false);

/// Sends every later print to standard error, for a program whose standard output is data.
pub fn print_to_stderr() {
    USES_STDERR.store(true, Relaxed);
}

/// What an `Op::Print` does. A closed pipe is no error.
pub fn show(label: &str, values: &[Array]) -> Result<()> {
    let line =
        values.iter().fold(label.to_owned(), |line, value| format!("{line} {}", from_array(value.clone())));
    let out: &mut dyn Write = if USES_STDERR.load(Relaxed) { &mut io::stderr() } else { &mut io::stdout() };
    match writeln!(out, "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::other(error)),
        _ => Ok(()),
    }
}
