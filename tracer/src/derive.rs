//! The derivatives of a function, as functions. They come from replaying it under the tape's own rules.
//!
//! Invariant: a derivative is specialised to the deltas that are present, so a symbolic zero is never
//! multiplied by a slope, and an absent element stays absent across a call.

mod saving;

use wengert_ir::{Function, Op, Result, Type, Unary};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Delta, Want};

pub use self::saving::Saving;
use crate::flow::{dependents, of_results};
use crate::graph::{Emit, build, chosen};
use crate::passes::{Effects, prune};
use crate::record::trace_closed;
use crate::replay::replay;

/// What is known of a tangent or a cotangent without its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    /// It is a symbolic zero.
    Zero,
    /// It has a value.
    Plain,
    /// It has a value, in which −0 marks an absent element.
    Marked,
}

impl Flow {
    /// That of each delta.
    pub fn of(deltas: &[Option<Delta>]) -> Vec<Self> {
        let flow = |delta: &Delta| if delta.is_marked { Self::Marked } else { Self::Plain };
        deltas.iter().map(|delta| delta.as_ref().map_or(Self::Zero, flow)).collect()
    }

    /// The flow of a delta that is one or the other when it runs.
    pub(crate) fn either(self, other: Self) -> Self {
        if self == other { self } else { Self::Marked }
    }
}

/// For each flow, whether it has a value.
pub(crate) fn present(flows: &[Flow]) -> Vec<bool> {
    flows.iter().map(|&flow| flow != Flow::Zero).collect()
}

/// The tensors of the deltas that have one, with their marks.
pub fn values(deltas: Vec<Option<Delta>>) -> impl Iterator<Item = Tensor> {
    deltas.into_iter().flatten().map(|delta| delta.tensor)
}

/// The inverse of [`values`]. It takes no more tensors than it needs.
pub fn deltas(flows: &[Flow], tensors: &mut impl Iterator<Item = Tensor>) -> Vec<Option<Delta>> {
    let delta = |&flow: &Flow| match flow {
        Flow::Zero => None,
        _ => tensors.next().map(|tensor| Delta::new(tensor, flow == Flow::Marked)),
    };
    flows.iter().map(delta).collect()
}

/// Parts the results of a [`forward`] derivative from their tangents.
pub fn split_tangents(mut results: Vec<Tensor>, flows: &[Flow]) -> (Vec<Tensor>, Vec<Option<Delta>>) {
    let tangents = deltas(flows, &mut results.split_off(flows.len()).into_iter());
    (results, tangents)
}

/// What a user sees of each delta: zeros for its absent elements, and zeros of its type if it has no value.
pub(crate) fn dense<'a>(
    deltas: impl IntoIterator<Item = Option<Delta>>,
    types: impl IntoIterator<Item = &'a Type>,
) -> impl Iterator<Item = Tensor> {
    deltas
        .into_iter()
        .zip(types)
        .map(|(delta, ty)| delta.map_or_else(|| seam::zeros_of(ty), Delta::into_values))
}

/// The tensor that holds `delta`, of type `ty`, where the flow is `flow`.
pub(crate) fn conformed(delta: Option<Delta>, flow: Flow, ty: &Type) -> Tensor {
    match (delta, flow) {
        (Some(delta), Flow::Marked) => delta.into_marked(),
        (Some(delta), Flow::Plain | Flow::Zero) => delta.tensor,
        (None, Flow::Plain) => seam::zeros_of(ty),
        (None, Flow::Marked | Flow::Zero) => Delta::absent(ty).tensor,
    }
}

/// The tensor of each delta. One that has no value is all absent.
fn held<'a>(
    deltas: Vec<Option<Delta>>,
    types: impl IntoIterator<Item = &'a Type>,
) -> impl Iterator<Item = Tensor> {
    deltas.into_iter().zip(types).map(|(delta, ty)| conformed(delta, Flow::Zero, ty))
}

/// A function whose last results are deltas.
#[derive(Clone)]
pub struct Derived {
    /// It returns a value for every delta, which is all absent for a symbolic one.
    pub(crate) function: Function,
    /// The flow of each delta.
    pub flows: Vec<Flow>,
}

impl Derived {
    /// The function that returns only those deltas that `flows` has a value for, each with that flow.
    pub fn returning(&self, flows: &[Flow]) -> Result<Function> {
        let first = self.function.results().len() - flows.len();
        let gains_marks = |k: &usize| (self.flows[*k], flows[*k]) == (Flow::Plain, Flow::Marked);
        let gaining: Vec<usize> = (0..flows.len()).filter(gains_marks).collect();
        let mut function = self.function.clone();
        if !gaining.is_empty() {
            function = build(function.base(), function.param_types().to_vec(), |graph, params| {
                let mut results = graph.inline(&function, params)?;
                for k in gaining {
                    results[first + k] = graph.emit(Op::Unary(Unary::UnsignZero), &[results[first + k]])?;
                }
                Ok(results)
            })?;
        }
        prune(&function, &[vec![true; first], present(flows)].concat(), Effects::Keep)
    }
}

/// `(params…, their tangents that are present…) -> (results…, their tangents…)`.
pub fn forward(function: &Function, tangents: &[Flow]) -> Result<Derived> {
    let (params, given, mut flows) = (function.param_types(), present(tangents), Vec::new());
    let types = params.iter().chain(chosen(params, &given)).cloned();
    let function = trace_closed(&format!("{}_jvp", function.base()), types, |mut primals| {
        let tangents = deltas(tangents, &mut primals.split_off(params.len()).into_iter());
        let (mut results, tangents) = seam::jvp(&primals, tangents, |primals| replay(function, primals))?;
        flows = Flow::of(&tangents);
        results.extend(held(tangents, function.result_types()));
        Ok(results)
    })?;
    Ok(Derived { function, flows })
}

/// `(params…, the results' cotangents that are present…, the sums that are present…) -> (cotangents…)`.
///
/// It computes again what it needs of `function`, without its effects. There is a cotangent for each
/// parameter, which includes that parameter's sum so far. Its flow is `Zero` if it adds nothing to that.
/// `sums` may be empty.
pub fn backward(function: &Function, wants: &[Want], cotangents: &[Flow], sums: &[Flow]) -> Result<Derived> {
    backward_with_results(function, 0, wants, cotangents, sums)
}

/// As [`backward`], but it also returns the first `count` results of `function`, before the cotangents.
pub(crate) fn backward_with_results(
    function: &Function,
    count: usize,
    wants: &[Want],
    cotangents: &[Flow],
    sums: &[Flow],
) -> Result<Derived> {
    let (params, given, summed) = (function.param_types(), present(cotangents), present(sums));
    let inputs = params.iter().chain(chosen(function.result_types(), &given));
    let first_sum = params.len() + crate::graph::count(&given);
    let types = inputs.chain(chosen(params, &summed)).cloned();
    let needed: Vec<bool> = given.iter().enumerate().map(|(k, &given)| given || k < count).collect();
    let (pure, mut flows) = (prune(function, &needed, Effects::Drop)?, Vec::new());
    let cotangents: Vec<Flow> = chosen(cotangents, &needed).copied().collect();
    let derived = trace_closed(&format!("{}_vjp", function.base()), types, |mut primals| {
        let rest = &mut primals.split_off(params.len()).into_iter();
        let (results, pullback) =
            seam::vjp(&primals, wants, |primals| seam::ignoring_nans(|| replay(&pure, primals)))?;
        let found = pullback.apply_once(deltas(&cotangents, rest), deltas(sums, rest))?;
        flows = Flow::of(&found);
        Ok(results.into_iter().take(count).chain(held(found, params)).collect())
    })?;
    for (k, sum) in chosen(0.., &summed).zip(derived.params().skip(first_sum)) {
        if derived.results()[count + k] == sum {
            flows[k] = Flow::Zero;
        }
    }
    Ok(Derived { function: derived, flows })
}

/// For each result, whether it may depend on a `wanted` parameter.
pub fn connected(function: &Function, wanted: &[bool]) -> Vec<bool> {
    of_results(function, &dependents(function, wanted, 0))
}
