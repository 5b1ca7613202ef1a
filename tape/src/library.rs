//! The library ops that are methods of `Tensor`; `wengert_library` has the others.
//!
//! Each file declares a family of them whole: signature, kernel, derivative and decomposition.
//!
//! To add one, write such a file, and add its module and its declarations here. `docs/architecture.md` has the steps.

mod cholesky;
mod cofactor;
pub(crate) mod decompose;
pub(crate) mod derivative;
mod determinant;
pub(crate) mod extremes;
pub(crate) mod grid;
pub mod lu;
mod pivots;
pub(crate) mod running;
pub(crate) mod search;
mod select;
mod solve;
mod sort;
pub(crate) mod triangular;

use wengert_ir::error::locate;
use wengert_ir::library::Declaration;
use wengert_ir::{Library, Result, shape};
use wengert_kernels::library::{factors, suits_lanes};

use self::decompose::Decomposition;
pub use self::decompose::{Form, Scanner, decompose, is_small};
use self::derivative::Rule;
use crate::context::{open_trace, site};
use crate::diff::link::is_tracked;
use crate::ops::half::{rounded, widen};
use crate::tensor::from_array;
use crate::{Tensor, dispatch};

/// The library ops of this crate.
pub static LIBRARY: &[&Declaration] = &[
    // Along an axis.
    &running::CUMSUM,
    &running::RECURRENCE,
    &sort::ARGSORT,
    &extremes::CUMMAX,
    // By order, or through indices.
    &extremes::SCATTER_MAX,
    &search::NONZERO,
    &search::SEARCHSORTED,
    &select::ARG_SELECT,
    &select::ARG_TOP_K,
    // On matrices.
    &cholesky::CHOLESKY,
    &cofactor::COFACTOR,
    &cofactor::COFACTOR_SLOPE,
    &determinant::DET,
    &determinant::LN_ABS_DET,
    &determinant::PHASE_DET,
    &determinant::SIGN_DET,
    &lu::LU,
    &solve::SOLVE,
    &solve::SOLVE_TRANSPOSED,
    &triangular::SOLVE_TRIANGULAR,
];

/// The library op called `name`, for tests that build functions by hand.
///
/// # Panics
/// If there is none.
pub fn library_op(name: &str) -> Library {
    LIBRARY.iter().find(|op| op.name == name).expect("there is such an op").op()
}

/// The parts of a declaration that are tensor code.
pub struct Definition {
    /// `None` for an op that is constant wherever it is defined, or has no floats to give.
    pub rule: Option<Rule>,
    /// `None` for an op that needs its kernel. An object file or a StableHLO module then refuses it.
    pub decomposition: Option<Decomposition>,
}

fn definition(op: &Library) -> &'static Definition {
    op.declaration.definition.downcast_ref().expect("a declaration has a `Definition`")
}

/// Runs a library op, and offers it to the derivatives under way.
#[track_caller]
pub fn apply_all(op: Library, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    match op.signature().results.len() {
        1 => Ok(vec![dispatch::apply(op.into(), operands).checked()?]),
        _ if operands[0].element_type().is_half() => {
            let types = operands.iter().map(Tensor::ty).collect::<Result<Vec<_>>>()?;
            shape::infer_all(&op.into(), &types).map_err(|error| locate(error, site()))?;
            let dtype = operands[0].element_type();
            let results = derivative::apply_several(op, operands.iter().map(widen).collect())?;
            Ok(results.into_iter().map(|result| rounded(result, dtype)).collect())
        }
        _ => derivative::apply_several(op, operands),
    }
}

/// Runs an op that takes factors. Under an eager derivative it is given them, so that its rule finds them saved.
#[track_caller]
pub fn with_factors<const N: usize>(op: Library, operands: [Tensor; N]) -> Tensor {
    let is_saved = open_trace().is_none() && operands.iter().any(is_tracked);
    let matrix = operands[0]
        .array()
        .ok()
        .filter(|matrix| is_saved && matrix.device().is_none() && !suits_lanes(matrix.ty()));
    // A matrix that cannot be factorised is refused by the op itself, in its own name.
    let factors =
        matrix.zip(op.missing_factors(N)).and_then(|(matrix, factorise)| factors(factorise, matrix).ok());
    dispatch::apply(op.into(), operands.into_iter().chain(factors.into_iter().flatten().map(from_array)))
}
