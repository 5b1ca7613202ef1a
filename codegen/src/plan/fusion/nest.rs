//! Groups work that can share a loop. One routine serves every depth of a nest.
//!
//! Each unit gets a *stage*: the number of barriers between it and the end, where a barrier is a read
//! that cannot happen within a shared loop. So a value is computed as late as it can be, beside its
//! first reader. Units of one stage that touch the same data form a group.
//!
//! Invariant: a read between two groups crosses a barrier, so the groups can be ordered.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::{Item, Member};
use crate::plan::graph::Id;

/// The stages that are remembered for each source, which keeps the search linear.
const MOST_KIN: usize = 8;

/// Something to schedule. Units are listed so that each follows those that it needs.
#[derive(Default)]
pub(super) struct Unit {
    /// The earlier units that it needs, each with whether the two can share the loop.
    pub needs: SmallVec<[(usize, bool); 3]>,
    /// Units with a common key walk the same data in the same way, and gain from sharing the loop.
    pub affinities: Vec<Affinity>,
    /// Whether its result is smaller than what it reads, so that it belongs beside its operands.
    pub shrinks: bool,
    /// Whether it should wait until nothing else can run.
    pub waits: bool,
}

/// A source, the length of the loop, and whether that is the innermost.
pub(super) type Affinity = (Id, usize, bool);

impl Member {
    pub(super) fn affinities(&self, depth: usize) -> Vec<Affinity> {
        let Some(&axis) = self.loops.get(depth) else { return Vec::new() };
        let walked = self.reads.iter().filter(|read| read.address.coefficient(axis) != 0);
        walked.map(|read| (read.source, self.extent(depth), depth + 1 == self.loops.len())).collect()
    }
}

/// Partitions `units` into groups, and returns those in an order in which they can run.
pub(super) fn group(units: &[Unit]) -> Vec<SmallVec<[usize; 2]>> {
    let stages = stages(units);
    let mut leaders: Vec<usize> = (0..units.len()).collect();
    let mut first_with = HashMap::new();
    for (this, unit) in units.iter().enumerate() {
        let fused = unit.needs.iter().map(|need| need.0).filter(|&other| stages[other] == stages[this]);
        let akin = unit.affinities.iter().map(|&key| *first_with.entry((key, stages[this])).or_insert(this));
        for other in fused.chain(akin) {
            let (a, b) = (leader(&mut leaders, this), leader(&mut leaders, other));
            leaders[a.max(b)] = a.min(b);
        }
    }

    let mut groups = vec![SmallVec::<[usize; 2]>::new(); units.len()];
    let mut followers = vec![SmallVec::<[usize; 2]>::new(); units.len()];
    let mut pending = vec![0usize; units.len()];
    for (this, unit) in units.iter().enumerate() {
        let own = leader(&mut leaders, this);
        groups[own].push(this);
        for other in unit.needs.iter().map(|need| leader(&mut leaders, need.0)).filter(|&other| other != own)
        {
            followers[other].push(own);
            pending[own] += 1;
        }
    }
    // Program order, as far as possible, keeps values live for as long as the user wrote them to be.
    let rank = |group: usize| Reverse((units[group].waits, group));
    let unblocked = (0..units.len()).filter(|&group| !groups[group].is_empty() && pending[group] == 0);
    let mut ready: BinaryHeap<_> = unblocked.map(rank).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, group))) = ready.pop() {
        order.push(std::mem::take(&mut groups[group]));
        for &follower in &followers[group] {
            pending[follower] -= 1;
            ready.extend((pending[follower] == 0).then(|| rank(follower)));
        }
    }
    order
}

fn stages(units: &[Unit]) -> Vec<usize> {
    let mut stages = vec![0; units.len()];
    for (this, unit) in units.iter().enumerate().rev() {
        for &(other, shares) in &unit.needs {
            stages[other] = stages[other].max(stages[this] + usize::from(!shares));
        }
    }
    let mut feeds_own_stage = vec![false; units.len()];
    for (this, unit) in units.iter().enumerate() {
        unit.needs.iter().for_each(|&(other, _)| feeds_own_stage[other] |= stages[other] == stages[this]);
    }
    let mut kin = HashMap::<Affinity, SmallVec<[usize; 2]>>::new();
    for (unit, stage) in units.iter().zip(&stages) {
        for &key in &unit.affinities {
            let known = kin.entry(key).or_default();
            if known.last() != Some(stage) && known.len() < MOST_KIN {
                known.push(*stage);
            }
        }
    }
    // What gains nothing from being late moves up beside an operand, or beside another reader of one.
    for (this, unit) in
        units.iter().enumerate().filter(|(this, unit)| unit.shrinks || !feeds_own_stage[*this])
    {
        let earliest = unit.needs.iter().map(|&(other, shares)| stages[other] - usize::from(!shares)).min();
        let joins =
            |stage: &usize| unit.needs.iter().any(|&(other, shares)| shares && stages[other] == *stage);
        let akin = unit.affinities.iter().flat_map(|key| &kin[key]).copied();
        let beside_kin = akin
            .filter(|&stage| stage > stages[this] && earliest.is_none_or(|earliest| stage <= earliest))
            .min();
        stages[this] =
            earliest.filter(joins).or(beside_kin.filter(|_| !feeds_own_stage[this])).unwrap_or(stages[this]);
    }
    stages
}

fn leader(leaders: &mut [usize], mut unit: usize) -> usize {
    while leaders[unit] != unit {
        leaders[unit] = leaders[leaders[unit]];
        unit = leaders[unit];
    }
    unit
}

/// Arranges the `chosen` members, which share their first `depth` loops, into the body of the last.
/// Narrows each private member's shared depth to what the arrangement gives.
pub(super) fn arrange(members: &mut [Member], chosen: &[usize], depth: usize) -> Vec<Item> {
    let unit_of: HashMap<Id, usize> =
        chosen.iter().enumerate().map(|(unit, &m)| (members[m].node, unit)).collect();
    let unit = |&m: &usize| {
        let reader = &members[m];
        let needs = reader.reads.iter().filter_map(|read| {
            let other = *unit_of.get(&read.source)?;
            Some((other, members[chosen[other]].depth_shared(reader, read) > depth))
        });
        let shrinks = !reader.reduced.is_empty();
        Unit { needs: needs.collect(), affinities: reader.affinities(depth), shrinks, waits: false }
    };
    let units: Vec<Unit> = chosen.iter().map(unit).collect();
    let mut items = Vec::new();
    for group in group(&units) {
        let outside =
            group.iter().flat_map(|&unit| &units[unit].needs).filter(|need| !group.contains(&need.0));
        for &(source, _) in outside {
            let private = &mut members[chosen[source]].private;
            *private = private.map(|shared| shared.min(depth));
        }
        let inner: Vec<usize> = group.iter().map(|&unit| chosen[unit]).collect();
        items.push(match members[inner[0]].loops.len() == depth {
            true => Item::Member(inner[0]),
            false => Item::Loop(arrange(members, &inner, depth + 1)),
        });
    }
    items
}
