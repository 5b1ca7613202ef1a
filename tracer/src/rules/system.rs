//! Rules for a linear solve by a user's solver: `A(θ) v = b`.
//!
//! Each derivative is another such solve, so the solver's own steps are not differentiated at any order. They would give
//! wrong numbers: conjugate gradients that start at their answer make no step at all.

use wengert_ir::{Custom, Op, Result, System};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Delta, Want};

use super::Deltas;
use crate::derive::dense;
use crate::passes::without_effects;
use crate::replay::replay;

/// `op` on other right-hand sides. The solution is absent only if they all are.
fn solved(op: Custom, sides: Deltas, captures: &[Tensor]) -> Result<Deltas> {
    let presence = Delta::presence_of_any(sides.iter().flatten());
    let operands = dense(sides, op.primal.result_types()).chain(captures.iter().cloned()).collect();
    let solution = super::apply(Op::Custom(op.into()), operands)?;
    Ok(solution.into_iter().map(|part| Some(Delta::within(presence.clone(), part))).collect())
}

/// `−A(θ) v`, as a function of θ.
fn negated_product(system: &System, solution: &[Tensor], captures: Vec<Tensor>) -> Result<Vec<Tensor>> {
    replay(&system.product, solution.iter().map(|part| -part).chain(captures).collect())
}

/// `A dv = db − dA v`.
pub(super) fn push(
    op: &Custom,
    system: &System,
    operands: Vec<Tensor>,
    mut tangents: Deltas,
) -> Result<(Vec<Tensor>, Deltas)> {
    let solution = super::apply(Op::Custom(op.clone().into()), operands.clone())?;
    let (captures, of_captures) = (&operands[op.inputs..], tangents.split_off(op.inputs));
    if of_captures.iter().any(Option::is_some) {
        let (_, more) =
            seam::jvp(captures, of_captures, |captures| negated_product(system, &solution, captures))?;
        tangents = tangents.into_iter().zip(more).map(|(a, b)| super::custom::add(a, b)).collect();
    }
    Ok((solution, solved(op.clone(), tangents, captures)?))
}

/// With `Aᵀ w = v̄`: `b̄ = w`, and θ̄ is `w` pulled back through `−A(θ) v`.
pub(super) fn transpose(
    op: &Custom,
    system: &System,
    operands: &[Tensor],
    wanted: &[bool],
    cotangents: Deltas,
) -> Result<Deltas> {
    let transposed = System {
        product: system.transposed_product.clone(),
        transposed_product: system.product.clone(),
        transposed_solve: op.primal.clone(),
    };
    let transposed =
        Custom { primal: system.transposed_solve.clone(), system: Some(transposed), ..op.clone() };
    let (captures, wanted) = (&operands[op.inputs..], &wanted[op.inputs..]);
    let adjoint = solved(transposed, cotangents, captures)?;
    if !wanted.contains(&true) {
        return Ok([adjoint, vec![None; captures.len()]].concat());
    }
    let again = Custom { primal: without_effects(&op.primal)?, ..op.clone() };
    let solution = super::apply(Op::Custom(again.into()), operands.to_vec())?;
    let (_, pullback) =
        seam::vjp(captures, &Want::marks(wanted), |captures| negated_product(system, &solution, captures))?;
    let of_captures = pullback.apply_once(adjoint.clone(), Vec::new())?;
    Ok([adjoint, of_captures].concat())
}
