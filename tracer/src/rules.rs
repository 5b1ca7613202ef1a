//! The derivative rules of the ops that hold functions.
//!
//! A forward rule is the same op on the functions' own forward derivatives. A reverse rule keeps only the
//! operands, and builds its functions when it knows which cotangents there are. What it then computes
//! again, the passes share with the original.

mod blocks;
mod branch;
pub(crate) mod collective;
pub(crate) mod custom;
mod inert;
mod levels;
mod linearity;
pub(crate) mod probe;
mod reads;
mod repeat;
pub(crate) mod residuals;
mod scan;
mod system;

use wengert_ir::error::report;
use wengert_ir::{Error, ErrorKind, Function, Op, Result};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Delta, Differentiable, Linearized, Sums, Transpose, Want, apply_custom};

use crate::flow::is_probed;
use crate::replay::{evaluate, replay};

pub(crate) type Deltas = Vec<Option<Delta>>;

/// Runs an op that holds functions, or a foreign call, and offers it to the derivatives under way.
pub(crate) fn apply(op: Op, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    apply_custom(&Opaque(op), operands)
}

/// An op that the tape has no rule for.
struct Opaque(Op);

impl Differentiable for Opaque {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn evaluate(&self, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        evaluate(&self.0, operands)
    }

    fn refusal(&self) -> Option<Error> {
        let fault = match &self.0 {
            Op::Foreign(op) => report(
                ErrorKind::Derivative,
                format!("the foreign function `{}` has no derivative rule", op.name),
            )
            .help(
                "give it one with `with_jvp`, `with_vjp` or `with_transpose`, or pass it `x.stop_gradient()`",
            ),
            Op::Custom(op) if custom::is_residual(op) => {
                report(ErrorKind::Derivative, "a residual of a foreign function has no derivative")
                    .help("for second derivatives, return it as a result, and give the rule for that too")
            }
            _ => return None,
        };
        Some(fault.into())
    }

    fn push(&self, operands: Vec<Tensor>, tangents: Deltas) -> Result<(Vec<Tensor>, Deltas)> {
        match &self.0 {
            Op::Custom(op) if let Some(own) = &op.system => system::push(op, own, operands, tangents),
            Op::Custom(op) if probe::is_watch(op) => probe::measured(op, operands, tangents),
            Op::Custom(op) if probe::is_graft(op) => Ok(probe::grafted(operands, tangents)),
            Op::Custom(op) if is_probed(op) => probe::push(op, operands, tangents),
            Op::Custom(op) => custom::push(op, operands, tangents),
            Op::Scan(op) => scan::push(op, operands, tangents),
            Op::While(op) => repeat::push(op, operands, tangents),
            op => branch::push(op, operands, tangents),
        }
    }

    fn linearize(&self, operands: Vec<Tensor>, wanted: &[bool]) -> Result<Linearized> {
        let equivalent = match &self.0 {
            Op::While(op) => return repeat::linearize(op, operands, wanted),
            Op::Custom(op) if is_probed(op) => return probe::linearize(op, &operands, wanted),
            Op::Scan(op) => blocks::in_blocks(op, &operands)?,
            Op::Switch(branches) => reads::lifted(branches, &operands)?,
            _ => None,
        };
        if let Some(function) = equivalent {
            return linearize_by(&|operands| replay(&function, operands), &operands, wanted);
        }
        let results = apply(self.0.clone(), operands.clone())?;
        let connected = connected(&self.0, wanted);
        let transpose = Box::new(Saved { op: self.0.clone(), operands, wanted: wanted.to_vec() });
        Ok(Linearized { results, connected, transpose })
    }
}

/// For each result of `op`, whether it may depend on a wanted operand.
fn connected(op: &Op, wanted: &[bool]) -> Vec<bool> {
    use crate::flow::{dependents, of_results};
    let of = |callee: &Function, carries: usize| {
        let reached = dependents(callee, &wanted[wanted.len() - callee.params().len()..], carries);
        let mut results = of_results(callee, &reached);
        results[..carries].copy_from_slice(&reached[..carries]);
        results
    };
    match op {
        Op::Custom(op) => vec![true; op.primal.results().len()],
        Op::Scan(op) => of(&op.body, op.carries),
        Op::While(op) => of(&op.body, op.body.results().len()),
        _ => {
            let either = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a | b).collect();
            op.callees().into_iter().map(|callee| of(callee, 0)).reduce(either).unwrap_or_default()
        }
    }
}

/// All that a reverse rule keeps.
struct Saved {
    op: Op,
    operands: Vec<Tensor>,
    wanted: Vec<bool>,
}

/// What the `wanted` operands have gathered so far, so that a rule can add to it in place.
fn take_sums(sums: &mut Sums<'_>, wanted: &[bool]) -> Deltas {
    wanted.iter().enumerate().map(|(k, &wanted)| if wanted { sums.take(k) } else { None }).collect()
}

impl Transpose for Saved {
    fn transpose(&self, cotangents: Deltas, sums: &mut Sums<'_>) -> Result<Deltas> {
        let (Self { op, operands, wanted }, wants) = (self, &sums.wants());
        match op {
            Op::Custom(op) if let Some(own) = &op.system => {
                system::transpose(op, own, operands, wanted, cotangents)
            }
            Op::Custom(op) => custom::transpose(op, operands, wanted, cotangents),
            Op::Scan(op) => {
                let captured = |k: usize| wanted[k] && k >= op.carries + op.xs;
                let sums = take_sums(sums, &(0..wanted.len()).map(captured).collect::<Vec<_>>());
                scan::transpose(op, operands, wants, cotangents, sums)
            }
            op => branch::transpose(op, operands, wants, cotangents, take_sums(sums, wanted)),
        }
    }
}

/// Differentiates an op by way of a function that has the same derivatives, and whose results it gives.
fn linearize_by(
    function: &dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>>,
    operands: &[Tensor],
    wanted: &[bool],
) -> Result<Linearized> {
    struct Inlined(seam::ListPullback, Vec<bool>);
    impl Transpose for Inlined {
        fn transpose(&self, cotangents: Deltas, sums: &mut Sums<'_>) -> Result<Deltas> {
            self.0.apply(cotangents, take_sums(sums, &self.1))
        }
    }
    let (results, pullback) = seam::vjp(operands, &Want::marks(wanted), function)?;
    let connected = pullback.connected();
    Ok(Linearized { results, connected, transpose: Box::new(Inlined(pullback, wanted.to_vec())) })
}
