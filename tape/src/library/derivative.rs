//! Runs the derivative rule of a library op in either mode.
//!
//! An op needs only a forward rule: reverse mode takes its transpose. An op with one result is a step of the tape, as
//! a core op is. One with several is a call.

use smallvec::{SmallVec, smallvec};
use wengert_ir::{Library, Result, Type};

use super::definition;
use crate::Tensor;
use crate::diff::custom::{Differentiable, Linearized, Sums, Transpose, apply_custom};
use crate::diff::delta::{Delta, Want};
use crate::diff::lists::vjp;
use crate::diff::record::{Saved, Step};
use crate::dispatch::execute_all;
use crate::ops::create::zeros_of;
use crate::ops::shape::broadcast;
use crate::rules::{Saves, sum_to};

/// A delta for each operand or each result. `None` is absent.
pub type Deltas = SmallVec<[Option<Delta>; 3]>;

/// The derivative of a library op. What a rule returns may still have to be broadcast, or summed, along batch axes.
pub struct Rule {
    /// What either function reads. The factors that the op was given are always kept.
    pub saves: Saves,
    /// The results' tangents, from the operands'. It is linear in those, and one at least is there.
    pub forward: fn(&Point, Deltas) -> Result<Deltas>,
    /// The wanted operands' cotangents, from the results'. It is for ops where that is quicker than the transpose.
    pub reverse: Option<fn(&Point, Deltas) -> Result<Deltas>>,
}

/// An op and the values at which it is differentiated.
#[derive(Clone)]
pub struct Point {
    /// The op.
    pub op: Library,
    operands: SmallVec<[Option<Tensor>; 5]>,
    results: SmallVec<[Tensor; 1]>,
    /// For each operand that has a cotangent to get, its type and whether that needs marks.
    wanted: SmallVec<[Option<(Type, bool)>; 2]>,
}

impl Point {
    /// Operand `k`, which the rule must save.
    pub fn operand(&self, k: usize) -> &Tensor {
        self.operands[k].as_ref().expect("a rule reads only the operands that it saves")
    }

    /// Result `k`, if the rule saves the results.
    pub fn result(&self, k: usize) -> &Tensor {
        self.results.get(k).expect("a rule reads the results only if it saves them")
    }

    /// The factors of the first operand, if the op was given them.
    pub fn factors(&self) -> impl Iterator<Item = Tensor> {
        self.operands[self.op.signature().operands.len()..].iter().flatten().cloned()
    }

    /// In a reverse rule, whether operand `k` has a cotangent to get.
    pub fn wants(&self, k: usize) -> bool {
        self.wanted[k].is_some()
    }

    /// Whether a delta for operand `k` must tell absent elements from zeros.
    pub fn needs_marks(&self, k: usize) -> bool {
        self.wanted.get(k).is_none_or(|wanted| wanted.as_ref().is_none_or(|(_, needs_marks)| *needs_marks))
    }

    fn rule(&self) -> &'static Rule {
        definition(&self.op).rule.as_ref().expect("an op without a rule is not recorded")
    }

    fn forward(&self, tangents: Deltas, results: &[Tensor]) -> Result<Deltas> {
        let spread = |(tangent, result): (Option<Delta>, &Tensor)| {
            let shape = result.ty()?.shape.clone();
            Ok(tangent.map(|tangent| tangent.rearrange(|d| broadcast(d, shape))))
        };
        (self.rule().forward)(self, tangents)?.into_iter().zip(results).map(spread).collect()
    }

    fn reverse(&self, cotangents: Deltas) -> Result<Deltas> {
        let Some(reverse) = self.rule().reverse else { return self.transposed(cotangents) };
        let summed = |(term, wanted): (Option<Delta>, &Option<(Type, bool)>)| {
            term.zip(wanted.as_ref()).map(|(term, (ty, _))| sum_to(term, ty)).transpose()
        };
        reverse(self, cotangents)?.into_iter().zip(&self.wanted).map(summed).collect()
    }

    /// The forward rule is linear, so its own reverse derivative, at zero tangents, is its transpose.
    fn transposed(&self, cotangents: Deltas) -> Result<Deltas> {
        let wanted = || self.wanted.iter().flatten();
        let zeros: Vec<Tensor> = wanted().map(|(ty, _)| zeros_of(ty)).collect();
        let wants: Vec<Want> =
            wanted().map(|(_, marks)| if *marks { Want::Marks } else { Want::Values }).collect();
        // A tangent is needed only for a result that has a cotangent, and has that cotangent's type.
        let like_results: Vec<Tensor> = cotangents
            .iter()
            .map(|d| d.as_ref().map_or_else(|| zeros[0].clone(), |d| d.tensor.clone()))
            .collect();
        let forward = |tangents: Vec<Tensor>| {
            let tangents = self.spaced(tangents.into_iter().map(|d| Some(Delta::plain(d))));
            let point = Self { wanted: SmallVec::new(), ..self.clone() };
            let found =
                (self.rule().forward)(&point, tangents)?.into_iter().zip(&cotangents).zip(&like_results);
            let value = |((tangent, cotangent), like): ((Option<Delta>, &Option<Delta>), &Tensor)| {
                let shape = like.ty()?.shape.clone();
                let tangent = tangent.filter(|_| cotangent.is_some());
                Ok(tangent.map_or_else(|| like.zeros_like(), |tangent| broadcast(tangent.tensor, shape)))
            };
            found.map(value).collect()
        };
        let (_, pullback) = crate::context::ignoring_nans(|| vjp(&zeros, &wants, forward))?;
        Ok(self.spaced(pullback.apply_once(cotangents.to_vec(), Vec::new())?.into_iter()))
    }

    /// The next of `deltas` for each wanted operand.
    fn spaced(&self, mut deltas: impl Iterator<Item = Option<Delta>>) -> Deltas {
        self.wanted.iter().map(|wanted| wanted.as_ref().and_then(|_| deltas.next()?)).collect()
    }

    fn of_step(op: &Library, step: &Step) -> Self {
        let value = |saved: &Saved| if let Saved::Value(value) = saved { Some(value.clone()) } else { None };
        let operands = step.operands.iter().map(|operand| value(&operand.saved)).collect();
        Self { op: *op, operands, results: step.result.iter().cloned().collect(), wanted: SmallVec::new() }
    }
}

/// What the derivative with respect to operand `k` reads, or `None` if there is no such derivative.
pub(crate) fn saves(op: &Library, k: usize) -> Option<Saves> {
    let (rule, own) = (definition(op).rule.as_ref()?, op.signature().operands.len());
    let factors = (own..op.signature().operand_slots().count()).map(Saves::of_operand);
    (k < own).then(|| factors.fold(rule.saves, Saves::and))
}

/// The tangent of a step's result.
pub(crate) fn forward(op: &Library, step: &Step, mut tangents: Deltas) -> Result<Delta> {
    tangents.truncate(op.signature().operands.len());
    let tangent = Point::of_step(op, step).forward(tangents, std::slice::from_ref(step.result()))?.remove(0);
    tangent.map_or_else(|| step.result().ty().map(Delta::absent), Ok)
}

/// The cotangents of a step's operands.
pub(crate) fn reverse(op: &Library, step: &Step, d: Delta) -> Result<Deltas> {
    let wanted =
        |k| step.wants(k).then(|| Ok((step.operand_type(k, &d.tensor)?, step.needs_marks(k)))).transpose();
    let wanted = (0..op.signature().operands.len()).map(wanted).collect::<Result<_>>()?;
    Point { wanted, ..Point::of_step(op, step) }.reverse(smallvec![Some(d)])
}

/// Runs an op that has several results.
#[track_caller]
pub(super) fn apply_several(op: Library, mut operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    for (k, operand) in operands.iter_mut().enumerate() {
        if saves(&op, k).is_none() && operand.link.is_some() {
            *operand = operand.stop_gradient();
        }
    }
    apply_custom(&Several(op), operands)
}

struct Several(Library);

impl Several {
    /// The results, and the point that keeps only what the rule reads.
    fn run(&self, operands: Vec<Tensor>) -> Result<(Vec<Tensor>, Point)> {
        let (results, saves) = (apply_custom(self, operands.clone())?, saves(&self.0, 0).unwrap_or_default());
        let point = Point {
            op: self.0,
            operands: operands.into_iter().enumerate().map(|(k, x)| saves.operand(k).then_some(x)).collect(),
            results: results.iter().filter(|_| saves.result()).cloned().collect(),
            wanted: SmallVec::new(),
        };
        Ok((results, point))
    }
}

impl Differentiable for Several {
    fn name(&self) -> &'static str {
        self.0.declaration.name
    }

    fn evaluate(&self, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        execute_all(&self.0.into(), &operands)
    }

    fn push(
        &self,
        operands: Vec<Tensor>,
        tangents: Vec<Option<Delta>>,
    ) -> Result<(Vec<Tensor>, Vec<Option<Delta>>)> {
        let (results, point) = self.run(operands)?;
        let own = tangents.into_iter().take(self.0.signature().operands.len()).collect();
        point.forward(own, &results).map(|tangents| (results, tangents.into_vec()))
    }

    fn linearize(&self, operands: Vec<Tensor>, wanted: &[bool]) -> Result<Linearized> {
        let typed =
            |(x, &is_wanted): (&Tensor, &bool)| is_wanted.then(|| Ok((x.ty()?.clone(), true))).transpose();
        let wanted = operands.iter().zip(wanted).take(self.0.signature().operands.len()).map(typed);
        let wanted = wanted.collect::<Result<_>>()?;
        let (results, point) = self.run(operands)?;
        let connected = vec![true; results.len()];
        Ok(Linearized { results, connected, transpose: Box::new(Point { wanted, ..point }) })
    }
}

impl Transpose for Point {
    fn transpose(&self, cotangents: Vec<Option<Delta>>, _: &mut Sums<'_>) -> Result<Vec<Option<Delta>>> {
        let mut terms = self.reverse(cotangents.into())?.into_vec();
        terms.resize(self.operands.len(), None);
        Ok(terms)
    }
}

/// The one delta of a rule that has one operand or one result.
pub fn only(deltas: Deltas) -> Delta {
    deltas.into_iter().flatten().next().expect("a rule is run only for a delta")
}

/// The sum of `term(k, d)` over the operands that have a tangent.
pub fn sum_of(tangents: Deltas, term: impl Fn(usize, Delta) -> Result<Delta>) -> Result<Delta> {
    let terms = tangents.into_iter().enumerate().filter_map(|(k, d)| Some(term(k, d?)));
    terms.reduce(|a, b| Ok(a?.plus(b?))).expect("a rule is run only for a delta")
}

/// `term(k, d)` for each wanted operand.
pub fn each_wanted(at: &Point, d: &Delta, term: impl Fn(usize, Delta) -> Result<Delta>) -> Result<Deltas> {
    (0..at.wanted.len()).map(|k| at.wants(k).then(|| term(k, d.clone())).transpose()).collect()
}
