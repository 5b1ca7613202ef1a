//! The one dispatch point. An op is offered to the levels, newest first, and then goes to the open trace
//! or to a kernel.
//!
//! Invariant: the result of an op on a failed operand is that failure.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use smallvec::SmallVec;
use wengert_ir::error::{locate, report};
use wengert_ir::{Assertion, Binary, Error, ErrorKind, Op, Result, Site, Unary};
use wengert_kernels::{RowOp, along_rows, eval_all, eval_in_place};
use wengert_runtime::{Array, Counted, check_assertion};

use crate::diff::delta::Delta;
use crate::diff::level::{Level, Mode};
use crate::diff::link::{self, Kind, Link};
use crate::diff::record::{Record, Saved, Step};
use crate::rules::{self, Saves};
use crate::tensor::{NoData, failed, from_array};
use crate::{Tensor, context, device, ops};

type Operands = SmallVec<[Tensor; 3]>;

/// What has a derivative rule.
#[derive(Clone)]
pub(crate) enum Operation {
    Primitive(Op),
    /// It runs as primitives, but its rule needs only its result, where theirs need twice as much.
    Softmax {
        axis: usize,
    },
    /// Likewise. A trace gets the primitives instead, whose rules need no second exponential.
    LogSoftmax {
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
            Self::LogSoftmax { .. } => "log_softmax",
        }
    }
}

/// Runs a primitive that has one result and no effect. It may reuse an operand that has no clone.
#[track_caller]
pub fn apply(op: Op, operands: impl IntoIterator<Item = Tensor>) -> Tensor {
    dispatch(op.into(), &mut operands.into_iter().collect::<Operands>(), context::site())
}

/// As [`apply`], and quicker.
#[inline]
#[track_caller]
pub fn primitive<const N: usize>(op: Op, mut operands: [Tensor; N]) -> Tensor {
    dispatch(op.into(), &mut operands, context::site())
}

/// The operands are spent, and any of them may have been moved out.
#[inline(always)]
pub(crate) fn dispatch(op: Operation, operands: &mut [Tensor], site: Site) -> Tensor {
    offer(&op, operands, site)
}

#[cold]
fn failed_at(error: Error, site: Site) -> Tensor {
    failed(locate(error, site))
}

/// Runs an op that is made of others. Their errors, and its own, name the caller's line.
#[inline]
#[track_caller]
pub fn composed(body: impl FnOnce() -> Result<Tensor>) -> Tensor {
    let site = context::site();
    context::at(site, body).unwrap_or_else(|error| failed_at(error, site))
}

/// As [`primitive`]. With the kind and the number of operands known, the same code compiles to half as much.
#[inline(never)]
pub(crate) fn unary_at(op: Unary, x: Tensor, site: Site) -> Tensor {
    offer_inline(&ManuallyDrop::new(Op::Unary(op).into()), &mut [x], site)
}

/// As [`unary_at`].
#[inline(never)]
pub(crate) fn binary_at(op: Binary, x: Tensor, y: Tensor, site: Site) -> Tensor {
    offer_inline(&ManuallyDrop::new(Op::Binary(op).into()), &mut [x, y], site)
}

#[inline(never)]
fn offer(op: &Operation, operands: &mut [Tensor], site: Site) -> Tensor {
    offer_inline(op, operands, site)
}

#[inline(always)]
fn offer_inline(op: &Operation, operands: &mut [Tensor], site: Site) -> Tensor {
    let result = match link::innermost(operands) {
        None => execute(op, operands, Saves::default(), site),
        Some(level) => return differentiate(op, operands, level, site),
    };
    result.unwrap_or_else(|error| failed_at(error, site))
}

#[inline(always)]
fn differentiate(op: &Operation, operands: &mut [Tensor], level: Level, site: Site) -> Tensor {
    if operands[0].element_type().is_half() && rules::takes_steps(op) && has_one_float_dtype(operands) {
        return in_singles(op, operands, site);
    }
    // The node is filled in where it will stay, since copying what has only just been written stalls.
    let mut node = Counted::new(|| Link { level, outer: None, kind: Kind::blank_step(site) });
    let link = Counted::get_mut(&mut node).expect("the node is new");
    let Some(Record::Step(step)) = link.record_mut() else { unreachable!("the node has a step") };
    step.begin(op, operands.len());
    let (mut saves, kept) = (None, &mut step.operands[..operands.len()]);
    for (k, (operand, kept)) in operands.iter_mut().zip(&mut *kept).enumerate() {
        kept.link = link::peel(operand, &level).and_then(|link| {
            saves = Some(saves.unwrap_or(Saves::default()) | rules::saves(op, k)?);
            Some(link)
        });
    }
    let Some(saves) = saves else { return offer(op, operands, site) };
    let links = || kept.iter().filter_map(|operand| operand.link.as_deref());
    let needs_marks = rules::has_factor(op) || links().any(Link::needs_marks);
    let refusal = match level.mode {
        Mode::Linear if !rules::linearity::is_linear(op, operands, kept) => Some(rules::linearity::refusal()),
        _ => link::refusal(links()),
    };
    let result = match refusal {
        Some(error) => offer(op, operands, site).checked().inspect(|_| link.kind = Kind::Refused(error)),
        None if matches!(level.mode, Mode::Forward | Mode::Linear) => {
            push(step, operands).map(|(result, tangent)| {
                link.kind = Kind::Tangent(tangent);
                result
            })
        }
        None => record(op, step, operands, saves).inspect(|_| link.place(level.reserve(1), needs_marks)),
    };
    match result {
        Ok(mut result) => {
            link.outer = result.link.take();
            link::attach_link(&mut result, node);
            result
        }
        Err(error) => failed_at(error, site),
    }
}

/// Widening must not hide the fault of operands that differ.
fn has_one_float_dtype(operands: &[Tensor]) -> bool {
    operands.iter().all(|x| !x.is_inexact() || x.element_type() == operands[0].element_type())
}

/// Runs an op on halves as casts around the same op on `f32`s. The value is the same, and every derivative rounds once.
#[inline(never)]
fn in_singles(op: &Operation, operands: &[Tensor], site: Site) -> Tensor {
    context::at(site, || {
        let mut wide: Operands = operands.iter().map(ops::half::widen).collect();
        ops::half::rounded(offer(op, &mut wide, site), operands[0].element_type())
    })
}

/// Runs an op beneath a reverse level, and fills in what that level keeps of it.
#[inline(always)]
fn record(op: &Operation, step: &mut Step, operands: &mut [Tensor], saves: Saves) -> Result<Tensor> {
    let (site, kept) = (step.site, &mut step.operands[..operands.len()]);
    if operands.len() > 1 {
        device::check_replicated(operands, |k| kept[k].link.is_some())?;
    }
    for (k, kept) in kept.iter_mut().enumerate() {
        if !saves.operand(k) && rules::saves_type(op, operands, k, kept.link.is_some()) {
            kept.saved = Saved::type_of(&operands[k])?;
        }
    }
    let saved = kept.iter_mut().enumerate().filter(|(k, _)| saves.operand(*k));
    let result = if operands.iter().any(|operand| operand.link.is_some()) {
        saved.for_each(|(k, kept)| kept.saved = Saved::Value(operands[k].clone()));
        offer(op, operands, site).checked()?
    } else {
        let result = execute(op, operands, saves, site)?;
        saved.for_each(|(k, kept)| kept.saved = Saved::Value(operands[k].take_out()));
        result
    };
    if saves.result() {
        step.result = Some(result.clone());
    }
    Ok(result)
}

/// Runs an op beneath a forward level, and gives its tangent too.
#[inline(never)]
fn push(step: &mut Step, operands: &mut [Tensor]) -> Result<(Tensor, Delta)> {
    let tangents = step.operands.iter_mut().map(|kept| kept.link.take()?.tangent()).collect();
    step.operands
        .iter_mut()
        .zip(&*operands)
        .for_each(|(kept, operand)| kept.saved = Saved::Value(operand.clone()));
    let result = offer(&step.op, operands, step.site).checked()?;
    step.result = Some(result.clone());
    let tangent = context::deriving(step.op.name(), step.site, || rules::forward(step, tangents))?;
    Ok((result, tangent.checked()?))
}

/// Runs an op that no level sees, and leaves the `kept` operands as they are.
#[inline(always)]
fn execute(op: &Operation, operands: &mut [Tensor], kept: Saves, site: Site) -> Result<Tensor> {
    match op {
        Operation::Primitive(op) if context::open_trace().is_none() && !context::finding_nans() => {
            evaluate(op, operands, kept.operands())
        }
        _ => execute_slowly(op, operands, site),
    }
}

#[inline(never)]
fn execute_slowly(op: &Operation, operands: &mut [Tensor], site: Site) -> Result<Tensor> {
    let op = match op {
        &Operation::Softmax { axis } => {
            return context::at(site, || ops::reduce::softmax(&operands[0], axis)).checked();
        }
        &Operation::LogSoftmax { axis } => {
            return context::at(site, || ops::reduce::log_softmax(&operands[0], axis)).checked();
        }
        Operation::Primitive(op) => op,
    };
    let result = match context::trace() {
        None => evaluate(op, operands, u8::MAX)?,
        Some(trace) => {
            operands.iter().try_for_each(Tensor::check)?;
            let malformed = |_| report(ErrorKind::Malformed, format!("`{}` has no single result", op.name()));
            let [result] = trace.apply(op.clone(), operands, site)?.into_inner().map_err(malformed)?;
            result
        }
    };
    if context::finding_nans() {
        context::at(site, || context::ignoring_nans(|| refuse_new_nan(op, operands, &result)))?;
    }
    Ok(result)
}

#[inline(always)]
fn evaluate(op: &Op, operands: &mut [Tensor], kept: u8) -> Result<Tensor> {
    #[inline(always)]
    fn array(operand: &mut Tensor) -> Result<&mut Array> {
        operand.value.get_mut().map_err(NoData::error)
    }
    #[inline(never)]
    fn of_many(op: &Op, operands: &mut [Tensor], kept: u8) -> Result<Array> {
        eval_in_place(op, &mut operands.iter_mut().map(array).collect::<Result<SmallVec<[_; 3]>>>()?, kept)
    }
    let result = match operands {
        [x] => eval_in_place(op, &mut [array(x)?], kept),
        [x, y] => eval_in_place(op, &mut [array(x)?, array(y)?], kept),
        _ => of_many(op, operands, kept),
    };
    result.map(from_array)
}

/// Runs an op that may have any number of results, or records it in the open trace. No level sees it.
#[track_caller]
pub fn execute_all(op: &Op, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let site = context::site();
    let results = match context::trace() {
        Some(trace) => trace.apply(op.clone(), operands, site)?.into_vec(),
        None => {
            let arrays = operands.iter().map(Tensor::array).collect::<Result<SmallVec<[&Array; 4]>>>()?;
            eval_all(op, &arrays)?.into_iter().map(from_array).collect()
        }
    };
    if context::finding_nans() {
        let check =
            |result| context::at(site, || context::ignoring_nans(|| refuse_new_nan(op, operands, result)));
        results.iter().try_for_each(check)?;
    }
    Ok(results)
}

/// Runs `op` along `axis` as one kernel, if there is one and nothing would miss the primitives that it stands for.
pub(crate) fn shortcut<const N: usize>(op: RowOp, operands: [&Tensor; N], axis: usize) -> Option<Tensor> {
    let is_seen = context::open_trace().is_some()
        || context::finding_nans()
        || operands.iter().any(|x| x.link.is_some());
    let arrays: SmallVec<[&Array; 2]> =
        operands.into_iter().map(|x| x.value.get().ok()).collect::<Option<_>>()?;
    if is_seen || axis + 1 != arrays[0].rank() {
        return None;
    }
    Some(along_rows(op, &arrays)?.map_or_else(|error| failed_at(error, context::site()), from_array))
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
        let arrays = operands.iter().map(|x| x.array().cloned()).collect::<Result<SmallVec<[Array; 2]>>>()?;
        match &op {
            Op::Assert(assertion) => check_assertion(assertion, &arrays),
            Op::Print(label) => ops::effects::show(label, &arrays),
            _ => Err(report(ErrorKind::Malformed, format!("`{}` is not an effect here", op.name())).into()),
        }
    };
    run().map_err(|error| locate(error, site))
}

/// Asserts that all of `ok` is true. Eagerly, the message is made only for a failure.
pub fn assert(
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
    if !result.is_inexact() || operands.is_empty() || matches!(op, Op::Pad { .. }) {
        return Ok(());
    }
    let is_elementwise = matches!(op, Op::Unary(_) | Op::Binary(_));
    let nans = |x: &Tensor| if is_elementwise { x.is_nan() } else { x.is_nan().any() };
    let ok = operands.iter().filter(|x| x.is_inexact()).fold(!nans(result), |ok, x| ok | nans(x));
    assert(ok, None, ErrorKind::Nan, || {
        let (name, operands) = match op {
            Op::Foreign(foreign) => (&*foreign.name, &operands[1..]),
            _ => (op.name(), operands),
        };
        let made = format!("`{name}` made a NaN from {}", ops::args::list_types(operands));
        context::derived_op().map_or(made.clone(), |name| format!("{made}, in the derivative of `{name}`"))
    })
}
