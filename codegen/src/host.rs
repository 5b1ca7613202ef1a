//! Runs the ops that the graph does not look into, for every back end.
//!
//! Invariant: the caller holds no lock, and no other call can reach its frame, so an op may call wengert again.

use smallvec::SmallVec;
use wengert_ir::{Op, Result};
use wengert_kernels::eval_into;
use wengert_runtime::{Array, Effects, run_collective};

use crate::plan::graph::Host;

/// Runs an op, and writes each of its results to its place in `outs`, row-major.
///
/// The operands may borrow a frame, so whatever could keep one gets a copy.
///
/// # Safety
/// The operands are contiguous, on the host, and pass the op's shape rule. `outs` has an address for each result,
/// with room for it, apart from the operands and from the other results.
pub(crate) unsafe fn run(
    Host { op, prepared, .. }: &Host,
    operands: &[Array],
    outs: &[*mut u8],
    effects: &mut dyn Effects,
) -> Result<()> {
    let copy = |array: &Array| Array::from_bytes(array.ty().clone(), array.bytes().unwrap_or_default());
    match op {
        Op::Print(label) => effects.print(label, &operands.iter().map(copy).collect::<Result<Vec<_>>>()?),
        &Op::Assign(combine) => effects.assign(variable(&operands[0]), copy(&operands[1])?, combine),
        Op::Collective(op) => {
            let value = run_collective(effects, op, copy(&operands[0])?)?.to_host()?;
            // SAFETY: the value has the type of the op's one result.
            unsafe { value.write_to(outs[0]) };
            Ok(())
        }
        // SAFETY: the caller's promise.
        _ => unsafe { eval_into(op, &operands.iter().collect::<SmallVec<[&Array; 2]>>(), outs, prepared) },
    }
}

/// The number of the variable that an assignment's first operand names.
pub(crate) fn variable(operand: &Array) -> i64 {
    operand.element(0).to_bits().cast_signed()
}
