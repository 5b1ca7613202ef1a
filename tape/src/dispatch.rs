//! The one dispatch point. An op is offered to the levels, newest first, and then goes to the open trace
//! or to a kernel.
//!
//! Invariant: the result of an op on a failed operand is that failure.

use std::sync::Arc;

use smallvec::SmallVec;
use wengert_ir::error::{locate, report};
use wengert_ir::{Assertion, ErrorKind, Op, Result, Site};
use wengert_kernels::{Array, check_assertion, eval};

use crate::diff::link::{self, Kind, Level, Mode};
use crate::diff::record::{Operand, Record, Saved, Step};
use crate::rules::{self, Saves};
use crate::tensor::{Value, failed, from_array, unreadable};
use crate::{Tensor, context, ops};

type Operands = SmallVec<[Tensor; 3]>;

/// What has a derivative rule.
#[derive(Clone)]
pub(crate) enum Operation {
    Primitive(Op),
    /// It runs as primitives, but its rule needs only its result, where theirs need twice as much.
    Softmax {
        axis: usize,
    },
}

impl From<Op> for Operation {
    #[inline]
    fn from(op: Op) -> Self {
        Self::Primitive(op)
    }
}

impl Operation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Primitive(op) => op.name(),
            Self::Softmax { .. } => "softmax",
        }
    }
}

/// Runs a primitive that has one result and no effect. It may reuse an operand that has no clone.
#[track_caller]
pub fn apply(op: Op, operands: impl IntoIterator<Item = Tensor>) -> Tensor {
    dispatch(op.into(), operands.into_iter().collect(), context::site())
}

/// As [`apply`], and quicker.
#[inline]
#[track_caller]
pub(crate) fn primitive<const N: usize>(op: Op, operands: [Tensor; N]) -> Tensor {
    dispatch(op.into(), operands.into_iter().collect(), context::site())
}

pub(crate) fn dispatch(op: Operation, operands: Operands, site: Site) -> Tensor {
    offer(&op, operands, site).unwrap_or_else(|error| failed(locate(error, site)))
}

/// Runs an op that is made of others. They are all laid at the caller's door, and so is its own error.
#[inline]
#[track_caller]
pub(crate) fn composed(body: impl FnOnce() -> Result<Tensor>) -> Tensor {
    let site = context::site();
    context::at(site, body).unwrap_or_else(|error| failed(locate(error, site)))
}

fn offer(op: &Operation, mut operands: Operands, site: Site) -> Result<Tensor> {
    let Some(level) = link::innermost(&mut operands) else { return execute(op, operands, site) };
    let (mut saves, mut is_wanted) = (Saves::default(), false);
    let mut kept = SmallVec::<[Operand; 2]>::new();
    for (k, operand) in operands.iter_mut().enumerate() {
        let link = link::peel(operand, &level).and_then(|link| {
            (saves, is_wanted) = (saves | rules::saves(op, k)?, true);
            Some(link)
        });
        kept.push(Operand { link, saved: Saved::Nothing });
    }
    if !is_wanted {
        return offer(op, operands, site);
    }
    let step = Step { op: op.clone(), site, operands: kept, result: None };
    let (mut result, kind) =
        match link::refusal(step.operands.iter().filter_map(|operand| operand.link.as_deref())) {
            Some(error) => (offer(op, operands, site)?, Kind::Refused(error)),
            None if level.mode == Mode::Forward => push(step, operands)?,
            None => record(step, saves, operands, &level)?,
        };
    link::attach(&mut result, level, kind);
    Ok(result)
}

#[inline]
fn record(mut step: Step, saves: Saves, operands: Operands, level: &Level) -> Result<(Tensor, Kind)> {
    let types_matter = rules::saves_every_type(&step.op);
    let alike =
        rules::keeps_type(&step.op) && operands.iter().skip(1).all(|other| other.same_type(&operands[0]));
    for (k, (kept, operand)) in step.operands.iter_mut().zip(&operands).enumerate() {
        if saves.operand(k) {
            kept.saved = Saved::Value(operand.clone());
        } else if !alike && (types_matter || kept.link.is_some()) {
            kept.saved = Saved::Type(Box::new(operand.ty()?.clone()));
        }
    }
    let result = offer(&step.op, operands, step.site)?;
    step.result = saves.result().then(|| result.clone());
    Ok((result, Kind::node(level.reserve(1), Some(Record::Step(step)))))
}

fn push(mut step: Step, operands: Operands) -> Result<(Tensor, Kind)> {
    let tangents = step.operands.iter_mut().map(|kept| kept.link.take()?.tangent()).collect();
    step.operands
        .iter_mut()
        .zip(&operands)
        .for_each(|(kept, operand)| kept.saved = Saved::Value(operand.clone()));
    let result = offer(&step.op, operands, step.site)?;
    step.result = Some(result.clone());
    let tangent = context::deriving(step.op.name(), step.site, || rules::forward(&step, tangents))?;
    Ok((result, Kind::Tangent(tangent.checked()?)))
}

#[inline]
fn execute(op: &Operation, operands: Operands, site: Site) -> Result<Tensor> {
    match op {
        &Operation::Softmax { axis } => {
            let result = context::at(site, || ops::reduce::softmax(&operands[0], axis));
            result.check().map(|()| result)
        }
        Operation::Primitive(op) if context::finding_nans() => {
            let result = run(op, operands.clone(), site)?;
            context::at(site, || context::ignoring_nans(|| refuse_new_nan(op, &operands, &result)))?;
            Ok(result)
        }
        Operation::Primitive(op) => run(op, operands, site),
    }
}

#[inline]
fn run(op: &Op, operands: Operands, site: Site) -> Result<Tensor> {
    let Some(trace) = context::trace() else { return eval(op, &mut arrays(operands)?).map(from_array) };
    operands.iter().try_for_each(Tensor::check)?;
    match trace.apply(op.clone(), &operands, site)?.into_inner() {
        Ok([result]) => Ok(result),
        Err(_) => Err(report(ErrorKind::Malformed, format!("`{}` has no single result", op.name())).into()),
    }
}

#[inline]
fn arrays(operands: Operands) -> Result<SmallVec<[Array; 3]>> {
    let mut arrays = SmallVec::new();
    for operand in operands {
        arrays.push(match operand.value {
            Value::Array(array) => array,
            Value::Traced(traced) => return Err(unreadable(&traced)),
            Value::Failed(error) => return Err(error),
        });
    }
    Ok(arrays)
}

/// Runs an `Assert` or a `Print`, or records it as a control output. Neither has a derivative.
#[track_caller]
pub fn effect(op: Op, operands: &[Tensor]) -> Result<()> {
    let site = context::site();
    let run = || {
        operands.iter().try_for_each(Tensor::check)?;
        if let Some(trace) = context::trace() {
            return trace.apply(op, operands, site).map(drop);
        }
        let arrays = arrays(operands.iter().cloned().collect())?;
        match &op {
            Op::Assert(assertion) => check_assertion(assertion, &arrays),
            Op::Print(label) => ops::effects::show(label, &arrays),
            _ => Err(report(ErrorKind::Malformed, format!("`{}` is not an effect here", op.name())).into()),
        }
    };
    run().map_err(|error| locate(error, site))
}

/// Asserts that all of `ok` is true. Eagerly, the message is made only for a failure.
pub(crate) fn assert(
    ok: Tensor,
    witness: Option<Tensor>,
    kind: ErrorKind,
    message: impl FnOnce() -> String,
) -> Result<()> {
    let holds = |flags: &[bool]| !flags.contains(&false);
    if context::open_trace().is_none() && ok.array()?.as_slice().is_some_and(holds) {
        return Ok(());
    }
    let operands: Operands = [ok].into_iter().chain(witness).collect();
    effect(Op::Assert(Arc::new(Assertion { kind, message: message() })), &operands)
}

/// Fails if `result` holds a NaN that no operand explains, unless the user wrote it as a literal.
fn refuse_new_nan(op: &Op, operands: &[Tensor], result: &Tensor) -> Result<()> {
    if !result.is_float() || operands.is_empty() || matches!(op, Op::Pad { .. }) {
        return Ok(());
    }
    let is_elementwise = matches!(op, Op::Unary(_) | Op::Binary(_));
    let nans = |x: &Tensor| if is_elementwise { x.is_nan() } else { x.is_nan().any() };
    let ok = operands.iter().filter(|x| x.is_float()).fold(!nans(result), |ok, x| ok | nans(x));
    assert(ok, None, ErrorKind::Nan, || {
        let made = format!("`{}` made a NaN from {}", op.name(), ops::args::list_types(operands));
        context::derived_op().map_or(made.clone(), |name| format!("{made}, in the derivative of `{name}`"))
    })
}
