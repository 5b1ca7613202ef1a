//! Rules for a *probed* function: one that looks at tangents of its own, but only while it is differentiated.
//!
//! An adaptive method sizes its steps by the errors of its values, which say nothing of the errors of their
//! derivatives. So a derivative that meets it pushes tangents through it, the *probes*, from the operands that are
//! wanted. Each *watch* within it then gives a measure of the probes of its operands, as a constant:
//!
//! ```text
//! y = f(x); −1 = watch(y)   =>   y, dy = jvp(f, x, direction); stop_gradient(measure(y, dy))
//! ```
//!
//! If few numbers are wanted, each has a probe of its own, and those are the derivatives ([`separate`]). Otherwise
//! there is one probe for all, and the function that comes of it is differentiated as any other is ([`mixed`]).
//!
//! The ops are `custom` ones with names of their own, so whatever does not know of them runs the function as it is.
//!
//! Invariant: no probe depends on a delta, so a derivative is still linear in those, and both modes take the same path.

mod mixed;
mod separate;

use wengert_ir::{Custom, Function, Op, Result, Type};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Linearized};

pub(super) use self::mixed::{grafted, is_graft};
use self::separate::Slopes;
use super::{Deltas, linearize_by};
use crate::derive::dense;
use crate::flow::{GREATEST, PROBED, runs};
use crate::graph::{Emit, build, rebuild};
use crate::record::{Body, Params, trace_list};
use crate::replay::replay;

/// The name of `(values…, captures…) -> −1`. The place of its forward rule holds the measure.
const WATCH: &str = "watch";

pub(super) fn is_watch(op: &Custom) -> bool {
    op.primal.base() == WATCH && op.marked && op.jvp.is_some() && op.primal.results().len() == 1
}

/// The op that takes the operands of `function` and their directions.
fn probed(function: &Function, most_separate: usize) -> Result<Op> {
    let types = function.param_types();
    let primal = build(&format!("{PROBED}{most_separate}"), [types, types].concat(), |graph, params| {
        graph.inline(function, &params[..types.len()])
    })?;
    Ok(Op::Custom(Custom::of(primal, 0).into()))
}

/// What `body` gives. Under a derivative, each [`watch`] within it measures tangents along the captures that are
/// wanted: one for each of their elements if those are `most_separate` or fewer, and otherwise one for all.
///
/// `direction(k, x)` tells how far to move the capture `x` with the number `k`. It must be a constant, and positive if
/// it is real.
pub fn with_probes(
    body: Body<'_>,
    direction: &dyn Fn(usize, &Tensor) -> Result<Tensor>,
    most_separate: usize,
) -> Result<Vec<Tensor>> {
    let closure = trace_list("probed", Params::of([]), body)?;
    let op = probed(&closure.function, most_separate)?;
    closure.environment.call(Vec::new(), |mut operands| {
        for (k, ty) in closure.function.param_types().iter().enumerate() {
            let x = &operands[k];
            let may_be_wanted =
                ty.dtype.is_inexact() && (seam::open_trace().is_some() || seam::is_tracked(x));
            operands.push(if may_be_wanted {
                seam::ignoring_nans(|| direction(k, x))?
            } else {
                x.stop_gradient()
            });
        }
        super::apply(op.clone(), operands)
    })
}

/// The greatest `measure(values, tangents)` of any probe, as a constant, or −1 if there is no probe. It is for a body
/// of [`with_probes`]. A measure is a float scalar, and is neither negative nor NaN.
///
/// For a second derivative, `measure` is also given the first tangents as its values, with tangents of those.
pub fn watch(
    values: Vec<Tensor>,
    measure: &dyn Fn(Vec<Tensor>, Vec<Tensor>) -> Result<Tensor>,
) -> Result<Tensor> {
    let (count, both) = (values.len(), [&values[..], &values].concat());
    let closure = trace_list("measure", Params::like(&both), &mut |mut values| {
        let tangents = values.split_off(count);
        Ok(vec![measure(values, tangents)?])
    })?;
    let (types, captures) =
        (&closure.function.param_types()[..count], &closure.function.param_types()[2 * count..]);
    let result: Vec<Type> = closure.function.result_types().cloned().collect();
    let primal =
        build(WATCH, [types, captures].concat(), |graph, _| Ok(vec![graph.number(result[0].dtype, -1.0)?]))?;
    let rule = build("measure", [types, captures, &result, types].concat(), |graph, params| {
        let (operands, tangents) = (&params[..count + captures.len()], &params[params.len() - count..]);
        graph.inline(&closure.function, &[&operands[..count], tangents, &operands[count..]].concat())
    })?;
    let op = Op::Custom(Custom { jvp: Some(rule), marked: true, ..Custom::of(primal, count) }.into());
    let found = closure.environment.call(values, |mut operands| {
        operands[count..].iter_mut().for_each(|capture| *capture = capture.stop_gradient());
        super::apply(op.clone(), operands)
    });
    Ok(found?.swap_remove(0))
}

/// The result of a watch that a probe has reached with these `tangents`. It leaves watches for the probes of a further
/// derivative.
pub(super) fn measured(
    op: &Custom,
    operands: Vec<Tensor>,
    mut tangents: Deltas,
) -> Result<(Vec<Tensor>, Deltas)> {
    let again = |values: &[Tensor]| -> Result<Tensor> {
        let operands = [values, &operands[op.inputs..]].concat();
        Ok(super::apply(Op::Custom(op.clone().into()), operands)?.swap_remove(0))
    };
    tangents.truncate(op.inputs);
    let tangents: Vec<Tensor> = dense(tangents, op.primal.param_types()).collect();
    let (of_values, of_tangents) = (again(&operands[..op.inputs])?, again(&tangents)?);
    let arguments = operands.iter().chain([&of_values]).chain(&tangents).map(Tensor::stop_gradient);
    let measure = op.jvp.as_ref().expect("a watch has a measure");
    let own = replay(measure, arguments.collect())?.swap_remove(0).maximum(of_tangents);

    let identity = build(GREATEST, op.primal.result_types().cloned(), |_, params| Ok(params.to_vec()))?;
    let greatest = super::apply(Op::Custom(Custom::of(identity, 0).into()), vec![own])?.swap_remove(0);
    Ok((vec![greatest.maximum(of_values)], vec![None]))
}

/// `function`, with the callee in the place of each custom op that passes `test`.
fn inlined(function: &Function, test: fn(&Op) -> bool) -> Result<Function> {
    if !function.nodes().iter().any(|node| runs(&node.op, test)) {
        return Ok(function.clone());
    }
    rebuild(function, |graph, node, operands| match &node.op {
        Op::Custom(op) if test(&node.op) => graph.inline(&op.primal, &operands).map(Into::into),
        // Any in there are those of another probed function.
        Op::Custom(_) => graph.copy(node, &operands),
        op => graph.push(op.map_callees(|callee| inlined(callee, test))?, &operands),
    })
}

pub(super) fn push(op: &Custom, operands: Vec<Tensor>, tangents: Deltas) -> Result<(Vec<Tensor>, Deltas)> {
    let wanted: Vec<bool> = tangents.iter().map(Option::is_some).collect();
    seam::ignoring_nans(|| match Slopes::of(op, &operands, &wanted)? {
        Some(slopes) => {
            let (_, tangents) = seam::jvp(&operands, tangents, |operands| slopes.times(&operands))?;
            Ok((slopes.results, tangents))
        }
        None => {
            let function = mixed::with_probe(op, &operands, &wanted)?;
            seam::jvp(&operands, tangents, |operands| replay(&function, operands))
        }
    })
}

pub(super) fn linearize(op: &Custom, operands: &[Tensor], wanted: &[bool]) -> Result<Linearized> {
    seam::ignoring_nans(|| match Slopes::of(op, operands, wanted)? {
        Some(slopes) => {
            let linear = linearize_by(&|operands| slopes.times(&operands), operands, wanted)?;
            Ok(Linearized { results: slopes.results, ..linear })
        }
        None => {
            let function = mixed::with_probe(op, operands, wanted)?;
            linearize_by(&|operands| replay(&function, operands), operands, wanted)
        }
    })
}
