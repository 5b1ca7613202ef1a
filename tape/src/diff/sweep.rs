//! The backward sweep: from the targets' cotangents to the sources'.
//!
//! One pass down the positions of a level; a value used twice receives the sum of its cotangents.
//!
//! Invariant: a node that no cotangent reaches is never visited.

use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::error::{locate, report};
use wengert_ir::{ErrorKind, Result};

use super::custom::{Call, Sums, check_count, check_type};
use super::delta::Delta;
use super::link::{self, Kind, Link};
use super::record::{Record, Step};
use crate::context;
use crate::rules::{self, Contribution, Patch};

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
    #[inline]
    fn add(&mut self, term: Contribution) {
        match (term, self.dense.take()) {
            (Contribution::Dense(term), Some(sum)) => self.dense = Some(sum.plus(term)),
            (Contribution::Dense(term), None) if self.patches.is_empty() => self.dense = Some(term),
            (Contribution::Dense(term), None) => {
                self.dense = Some(self.patches.drain(..).fold(term, |sum, patch| patch.onto(Some(sum))));
            }
            (Contribution::Patch(patch), Some(sum)) => self.dense = Some(patch.onto(Some(sum))),
            (Contribution::Patch(patch), None) => self.patches.push(*patch),
        }
    }

    #[inline]
    fn total(self) -> Option<Delta> {
        self.patches.into_iter().fold(self.dense, |sum, patch| Some(patch.onto(sum)))
    }
}

pub(crate) struct Sweep {
    records: Records,
    /// For each position, 1 + its place in `pending`, or 0 if it has no cotangent.
    places: SmallVec<[u32; 32]>,
    pending: SmallVec<[Option<(Arc<Link>, Sum)>; 4]>,
    vacant: SmallVec<[u32; 8]>,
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
        let places = SmallVec::from_elem(0, len);
        Self { records, places, pending: SmallVec::new(), vacant: SmallVec::new(), reads: HashMap::new() }
    }

    pub fn seed(&mut self, link: Arc<Link>, cotangent: Delta) -> Result<()> {
        self.add(link, Contribution::Dense(cotangent))
    }

    #[inline]
    fn add(&mut self, link: Arc<Link>, term: Contribution) -> Result<()> {
        let position = position(&link)?;
        if self.places[position] == 0 {
            let place = self.vacant.pop().unwrap_or_else(|| {
                self.pending.push(None);
                self.pending.len() as u32
            });
            self.places[position] = place;
            self.pending[place as usize - 1] = Some((link, Sum::default()));
        }
        if let Some((_, sum)) = &mut self.pending[self.places[position] as usize - 1] {
            sum.add(term);
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, position: usize) -> Option<(Arc<Link>, Delta)> {
        let place = std::mem::take(&mut self.places[position]);
        let (link, sum) = self.pending[(place as usize).checked_sub(1)?].take()?;
        self.vacant.push(place);
        Some((link, sum.total()?))
    }

    /// The cotangent of each source that one reaches. The read of a variable stands for all its reads.
    pub fn run(mut self, sources: &[Option<Arc<Link>>]) -> Result<Vec<Option<Delta>>> {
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
        let mut end = self.places.len();
        // Below the first source, only a variable could still gain anything.
        while !(by_position.is_empty() && by_variable.is_empty())
            && let Some(position) = self.places[..end].iter().rposition(|&place| place != 0)
        {
            end = position;
            let Some((link, cotangent)) = self.take(position) else { continue };
            let mut note = |position: usize, cotangent: &Delta| {
                while let Some(&(_, k)) = by_position.last().filter(|source| source.0 >= position) {
                    found[k] =
                        by_position.pop().filter(|source| source.0 == position).map(|_| cotangent.clone());
                }
                !(by_position.is_empty() && by_variable.is_empty())
            };
            if !note(position, &cotangent) {
                break;
            }
            match if self.records == Records::Free { link.take_record() } else { link.clone_record() } {
                Some(Record::Step(step)) => self.step(step, &link, cotangent)?,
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
                    self.reads.entry(variable).or_default().add(Contribution::Dense(cotangent));
                }
                Some(Record::Read { paused: true, .. }) | None => {}
            }
        }
        for (variable, k) in by_variable {
            found[k] = self.reads.get(&variable).and_then(|sum| sum.dense.clone());
        }
        found.into_iter().map(|cotangent| cotangent.map(Delta::checked).transpose()).collect()
    }

    #[inline]
    fn step(&mut self, mut step: Step, link: &Arc<Link>, cotangent: Delta) -> Result<()> {
        if link.level.is_recording() {
            step.relink(link);
        }
        let mut terms = rules::Terms::new();
        context::deriving(step.op.name(), step.site, || {
            rules::reverse(&step, cotangent, &mut terms).map_err(|error| locate(error, step.site))?;
            // With the saved values gone, a term that is one of them can be added to in place.
            step.result = None;
            step.operands.iter_mut().for_each(|operand| operand.saved = super::record::Saved::Nothing);
            terms.drain(..).try_for_each(|(k, term)| {
                step.operands[k].link.take().map_or(Ok(()), |link| self.add(link, term))
            })
        })
    }

    fn call(&mut self, call: &Call, link: &Link, cotangents: Vec<Option<Delta>>) -> Result<()> {
        let mut take_sum = |k: usize| {
            let (operand, _) = call.operands.get(k)?.as_ref()?;
            self.take(position(operand).ok()?).map(|(_, sum)| sum.exposed())
        };
        let terms = call.transpose.transpose(cotangents, &mut Sums(&mut take_sum))?;
        check_count(call.name, "reverse", call.operands.len(), terms.len())?;
        for (operand, term) in call.operands.iter().zip(terms) {
            let (Some((operand, ty)), Some(mut term)) = (operand, term) else { continue };
            check_type(call.name, "reverse", ty, &term)?;
            if link.level.is_recording() {
                let message = format!("a tape cannot differentiate its own gradient of `{}`", call.name);
                let fault = report(ErrorKind::Derivative, message).help("use a second tape, started first");
                link::refuse(&mut term.tensor, &link.level, fault.at(call.site).into());
            }
            self.add(operand.clone(), Contribution::Dense(term))?;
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
