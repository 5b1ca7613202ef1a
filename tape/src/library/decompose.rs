//! Writes a library op as core ops, from the one decomposition that it declares.
//!
//! A decomposition takes either of two forms. *Unrolled*, each entry of a small matrix is a tensor over the batch, so
//! the whole op is elementwise and vectorises across items. *Looped*, it is for any size, and for targets that lack
//! the kernel.
//!
//! Invariant: the meaning is the kernel's, but for rounding.

use wengert_ir::library::Core;
use wengert_ir::{self as ir, Library, Result, Type, dim};

use super::definition;
use crate::Tensor;
use crate::dtype::from_ir;
use crate::ops::create::zeros_of;
use crate::ops::shape::broadcast;

/// From the carries and a row of each scanned tensor, to the next carries and a row of each stacked one.
pub type ScanStep<'a> = &'a dyn Fn(&[Tensor], &[Tensor]) -> (Vec<Tensor>, Vec<Tensor>);

/// Records a scan, which this crate cannot: `(carries, scanned, reverse, step) -> (carries, stacked)`.
pub type Scanner = fn(Vec<Tensor>, Vec<Tensor>, bool, ScanStep<'_>) -> (Vec<Tensor>, Vec<Tensor>);

/// How a decomposition repeats its steps.
#[derive(Clone, Copy)]
pub enum Form {
    /// It writes each step out, in the operands' dtype.
    Unrolled,
    /// It loops, and computes in `f64` or `c128` as the kernels do.
    Looped(Scanner),
}

/// A library op in core ops.
pub struct Decomposition {
    /// The greatest length of the first operand's core axes for which the unrolled form is quicker than the kernel.
    pub most_unrolled: usize,
    /// The results, which may still have to be broadcast and cast. Sizes are numbers, and some result is not empty.
    pub write: fn(Library, Form, &[Tensor]) -> Result<Vec<Tensor>>,
}

/// Whether `op` is better unrolled, if `first` is the type of its first operand.
pub fn is_small(op: &Library, first: &Type) -> bool {
    let most = definition(op).decomposition.as_ref().map_or(0, |decomposition| decomposition.most_unrolled);
    let core = match op.signature().core {
        Core::Last => {
            &first.shape[first.rank().saturating_sub(op.signature().operands[0].axes.len().max(1))..]
        }
        Core::Along | Core::Running => &first.shape[op.axis..=op.axis],
    };
    !core.is_empty()
        && core.iter().all(|len| dim::number(len).is_some_and(|len| (1..=most as i64).contains(&len)))
}

/// The results of `op`, which have the types `results`, unless it has no decomposition.
pub fn decompose(
    op: Library,
    form: Form,
    operands: &[Tensor],
    results: &[Type],
) -> Option<Result<Vec<Tensor>>> {
    let Decomposition { write, .. } = definition(&op).decomposition.as_ref()?;
    if results.iter().all(|ty| ty.count() == 0) {
        return Some(Ok(results.iter().map(zeros_of).collect()));
    }
    let computed = |dtype: ir::DType| match form {
        Form::Looped(_) if dtype.is_inexact() => dtype.widest(),
        _ => dtype.widened(),
    };
    let operands: Vec<Tensor> =
        operands.iter().map(|x| x.cast(from_ir(computed(x.element_type())))).collect();
    let fitted = |(value, ty): (Tensor, &Type)| broadcast(value.cast(from_ir(ty.dtype)), ty.shape.clone());
    Some(write(op, form, &operands).map(|values| values.into_iter().zip(results).map(fitted).collect()))
}

impl Form {
    /// For an op that is never unrolled.
    pub fn scanner(self) -> Scanner {
        match self {
            Self::Looped(scanner) => scanner,
            Self::Unrolled => unreachable!("no size of this op is unrolled"),
        }
    }
}
