//! The backward sweep: from the targets' cotangents to the sources'.
//!
//! One pass down the positions of a level; a value used twice receives the sum of its cotangents.
//!
//! Invariant: a node that no cotangent reaches is never visited.

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::error::{locate, report};
use wengert_ir::{ErrorKind, Op, Result};
use wengert_runtime::Counted;

use super::custom::{Call, Sums, check_count, check_type};
use super::delta::Delta;
use super::link::{self, Kind, Link};
use super::record::{Record, Saved, Step};
use crate::context;
use crate::dispatch::Operation;
use crate::rules::{self, Contribution, Patch, View};

/// What becomes of a record once its rule has run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Records {
    Keep,
    Free,
}

/// A cotangent that is being added up.
#[derive(Default)]
struct Sum {
    dense: Option<Delta>,
    /// These wait for a dense term to be added onto, which saves making one of zeros.
    patches: Vec<Patch>,
}

impl Sum {
    #[inline(always)]
    fn add_dense(&mut self, term: Delta) {
        self.dense = Some(match self.dense.take() {
            Some(sum) => sum.plus(term),
            None if self.patches.is_empty() => term,
            None => self.patches.drain(..).fold(term, |sum, patch| patch.onto(Some(sum))),
        });
    }

    fn add(&mut self, term: Contribution) {
        match term {
            Contribution::Dense(term) => self.add_dense(term),
            Contribution::Patch(patch) if self.dense.is_some() => {
                self.dense = Some(patch.onto(self.dense.take()))
            }
            Contribution::Patch(patch) if patch.can_wait() => self.patches.push(*patch),
            Contribution::Patch(patch) => self.add_dense(patch.onto(None)),
        }
    }

    /// Leaves it empty.
    #[inline(always)]
    fn take(&mut self) -> Option<Delta> {
        match self.patches.is_empty() {
            true => self.dense.take(),
            false => self.patches.drain(..).fold(self.dense.take(), |sum, patch| Some(patch.onto(sum))),
        }
    }
}

/// The room for one node that a cotangent has reached.
struct Pending {
    link: Option<Counted<Link>>,
    sum: Sum,
    /// While it is vacant, the next vacant place, or 0.
    next: u32,
}

pub(crate) struct Sweep {
    records: Records,
    /// Whether it may be a step of a loop, in which a small read must not cost as much as the whole array.
    pub is_repeated: bool,
    /// For each position, 1 + its place in `pending`, or 0 if it has no cotangent.
    places: Vec<u32>,
    pending: Vec<Pending>,
    /// The first vacant place, or 0.
    vacant: u32,
    /// The cotangents of variables, by id.
    reads: HashMap<u64, Sum>,
}

/// Where the cotangent of a source is found.
enum Source {
    Position(usize),
    Variable(u64),
}

impl Sweep {
    /// Starts a sweep of a level with `len` positions.
    pub fn new(len: usize, records: Records) -> Self {
        let places = vec![0; len];
        Self { records, is_repeated: false, places, pending: Vec::new(), vacant: 0, reads: HashMap::new() }
    }

    /// Adds to the cotangent of a node.
    #[inline(always)]
    pub fn seed(&mut self, link: Counted<Link>, cotangent: Delta) -> Result<()> {
        self.sum_of(link).map(|sum| sum.add_dense(cotangent))
    }

    fn sum_of(&mut self, link: Counted<Link>) -> Result<&mut Sum> {
        let place = &mut self.places[position(&link)?];
        if *place == 0 {
            if self.vacant == 0 {
                let sum = Sum { dense: None, patches: Vec::new() };
                self.pending.push(Pending { link: None, sum, next: 0 });
                self.vacant = self.pending.len() as u32;
            }
            let room = &mut self.pending[self.vacant as usize - 1];
            (*place, self.vacant, room.link) = (self.vacant, room.next, Some(link));
        }
        Ok(&mut self.pending[*place as usize - 1].sum)
    }

    #[inline(always)]
    fn take(&mut self, position: usize) -> Option<(Counted<Link>, Delta)> {
        let place = std::mem::take(&mut self.places[position]);
        let room = &mut self.pending[(place as usize).checked_sub(1)?];
        room.next = std::mem::replace(&mut self.vacant, place);
        room.link.take().zip(room.sum.take())
    }

    /// The cotangent of each source that one reaches. The read of a variable stands for all its reads.
    pub fn run(mut self, sources: &[Option<Counted<Link>>]) -> Result<Vec<Option<Delta>>> {
        let mut by_position = SmallVec::<[(usize, usize); 4]>::new();
        let mut by_variable = Vec::new();
        for (k, link) in sources.iter().enumerate() {
            match link.as_deref().map(source).transpose()? {
                Some(Source::Position(position)) => by_position.push((position, k)),
                Some(Source::Variable(variable)) => by_variable.push((variable, k)),
                None => {}
            }
        }
        by_position.sort_unstable();
        let mut found = vec![None; sources.len()];
        let (mut end, highest_source) = (self.places.len(), by_position.last().map_or(0, |source| source.0));
        // Below the first source, only a variable could still gain anything.
        while !(by_position.is_empty() && by_variable.is_empty())
            && let Some(position) = self.places[..end].iter().rposition(|&place| place != 0)
        {
            end = position;
            if self.is_repeated && self.pass_patches_on(position)? {
                continue;
            }
            let Some((mut link, cotangent)) = self.take(position) else { continue };
            let mut note = |position: usize, cotangent: &Delta| {
                while let Some(&(_, k)) = by_position.last().filter(|source| source.0 >= position) {
                    found[k] =
                        by_position.pop().filter(|source| source.0 == position).map(|_| cotangent.clone());
                }
                !(by_position.is_empty() && by_variable.is_empty())
            };
            if position <= highest_source && !note(position, &cotangent) {
                break;
            }
            // Most nodes are reached by nothing else by now, and are used up where they lie.
            if self.records == Records::Free
                && let Some(Record::Step(step)) = Counted::get_mut(&mut link).and_then(Link::record_mut)
            {
                self.step(step, cotangent)?;
                continue;
            }
            match if self.records == Records::Free { link.take_record() } else { link.clone_record() } {
                Some(Record::Step(mut step)) => {
                    if link.level.is_recording() {
                        step.relink(&link);
                    }
                    self.step(&mut step, cotangent)?;
                }
                Some(Record::Custom(call)) => {
                    let mut cotangents = vec![None; call.results];
                    cotangents[position - call.first] = Some(cotangent.exposed());
                    for sibling in (call.first..position).rev() {
                        if let Some((_, cotangent)) = self.take(sibling) {
                            note(sibling, &cotangent);
                            cotangents[sibling - call.first] = Some(cotangent.exposed());
                        }
                    }
                    context::deriving(call.name, call.site, || self.call(&call, &link, cotangents))
                        .map_err(|error| locate(error, call.site))?;
                }
                Some(Record::Read { variable, paused: false }) => {
                    self.reads.entry(variable).or_default().add_dense(cotangent);
                }
                Some(Record::Read { paused: true, .. }) | None => {}
            }
        }
        for (variable, k) in by_variable {
            found[k] = self.reads.get(&variable).and_then(|sum| sum.dense.clone());
        }
        found.into_iter().map(|cotangent| cotangent.map(Delta::checked).transpose()).collect()
    }

    /// If a node is a view and has only small patches, makes them patches of what it is a view of.
    fn pass_patches_on(&mut self, position: usize) -> Result<bool> {
        let room = &mut self.pending[self.places[position] as usize - 1];
        if room.sum.dense.is_some() || !room.sum.patches.iter().all(Patch::is_small) {
            return Ok(false);
        }
        let Some(Record::Step(step)) = room.link.as_ref().and_then(|link| link.clone_record()) else {
            return Ok(false);
        };
        let (Some(view), Some(operand)) = (View::of(&step)?, &step.operands[0].link) else {
            return Ok(false);
        };
        let patches = std::mem::take(&mut room.sum.patches);
        self.take(position);
        let sum = self.sum_of(operand.clone())?;
        patches.into_iter().for_each(|patch| sum.add(Contribution::Patch(Box::new(patch.through(&view)))));
        Ok(true)
    }

    #[inline(always)]
    fn step(&mut self, step: &mut Step, cotangent: Delta) -> Result<()> {
        let (name, site) = (step.op.name(), step.site);
        let run = || match step.op {
            Operation::Primitive(ref op @ (Op::Unary(_) | Op::Binary(_)))
                if !rules::complex::has_rule(op) =>
            {
                self.elementwise_step(step, cotangent)
            }
            _ => self.other_step(step, cotangent),
        };
        context::deriving(name, site, run).map_err(|error| locate(error, site))
    }

    #[inline(never)]
    fn elementwise_step(&mut self, step: &mut Step, cotangent: Delta) -> Result<()> {
        rules::reverse_elementwise(step, cotangent, |link, term| self.seed(link, term))
    }

    #[inline(never)]
    fn other_step(&mut self, step: &mut Step, cotangent: Delta) -> Result<()> {
        let mut terms = rules::Terms::new();
        rules::reverse(step, cotangent, &mut terms)?;
        // With the saved values gone, a term that is one of them can be added to in place.
        step.result = None;
        step.operands.iter_mut().for_each(|operand| operand.saved = Saved::Nothing);
        terms.drain(..).try_for_each(|(k, term)| {
            step.operands[k].link.take().map_or(Ok(()), |link| self.sum_of(link).map(|sum| sum.add(term)))
        })
    }

    fn call(&mut self, call: &Call, link: &Link, cotangents: Vec<Option<Delta>>) -> Result<()> {
        let mut take_sum = |k: usize| {
            let (operand, _) = call.operands.get(k)?.as_ref()?;
            self.take(position(operand).ok()?).map(|(_, sum)| sum.exposed())
        };
        let terms = call.transpose.transpose(cotangents, &mut Sums { take: &mut take_sum, call })?;
        check_count(call.name, "reverse", call.operands.len(), terms.len())?;
        for (operand, term) in call.operands.iter().zip(terms) {
            let (Some((operand, ty)), Some(mut term)) = (operand, term) else { continue };
            check_type(call.name, "reverse", ty, &term)?;
            if link.level.is_recording() {
                let message = format!("a tape cannot differentiate its own gradient of `{}`", call.name);
                let fault = report(ErrorKind::Derivative, message).help("use a second tape, started first");
                link::refuse(&mut term.tensor, &link.level, fault.at(call.site).into());
            }
            self.seed(operand.clone(), term)?;
        }
        Ok(())
    }
}

#[inline]
fn position(link: &Link) -> Result<usize> {
    match &link.kind {
        Kind::Node(node) => Ok(node.position),
        Kind::Refused(error) => Err(error.clone()),
        Kind::Tangent(_) => unreachable!("a forward level is never swept"),
    }
}

fn source(link: &Link) -> Result<Source> {
    link.variable().map_or_else(|| position(link).map(Source::Position), |id| Ok(Source::Variable(id)))
}
