//! The library ops. Each file declares a family of them whole: signature, kernel, derivative and decomposition.
//!
//! To add one, write such a file, and add its module and its declarations here. `docs/architecture.md` has the steps.

mod decompose;
pub(crate) mod derivative;
mod grid;
pub mod lu;
pub(crate) mod running;
mod sort;

use wengert_ir::library::Declaration;
use wengert_ir::{Library, Result};

use self::decompose::Decomposition;
pub use self::decompose::{Form, Scanner, decompose, is_small};
use self::derivative::Rule;
use crate::Tensor;
use crate::dispatch;

/// Every library op, for the parser.
pub static LIBRARY: &[&Declaration] = &[
    // Along an axis.
    &running::CUMSUM,
    &running::RECURRENCE,
    &sort::ARGSORT,
    &lu::LU,
];

/// The library op called `name`, for tests that build functions by hand.
///
/// # Panics
/// If there is none.
pub fn library_op(name: &str) -> Library {
    LIBRARY.iter().find(|op| op.name == name).expect("there is such an op").op()
}

/// The parts of a declaration that are tensor code.
struct Definition {
    /// `None` for an op that is constant wherever it is defined, or has no floats to give.
    rule: Option<Rule>,
    /// `None` for an op that needs its kernel. An object file or a StableHLO module then refuses it.
    decomposition: Option<Decomposition>,
}

fn definition(op: &Library) -> &'static Definition {
    op.declaration.definition.downcast_ref().expect("a declaration has a `Definition`")
}

/// Runs a library op, and offers it to the derivatives under way.
#[track_caller]
pub fn apply_all(op: Library, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    match op.signature().results.len() {
        1 => Ok(vec![dispatch::apply(op.into(), operands).checked()?]),
        _ => derivative::apply_several(op, operands),
    }
}
