//! A function's inputs and results. Their slots come first in its frame, in that order.

use hashbrown::HashMap;
use wengert_ir::Result;

use super::donation::{failures_first, overwrites_last};
use super::{Donation, Location, Memory, Place, Planner, Scope};
use crate::plan::fusion::Plan;
use crate::plan::graph::{Id, Kind, Region};
use crate::plan::loops::Buffer;

/// What a function may do with the memory of its slots.
pub(crate) struct Boundary {
    /// For each parameter, whether it may be overwritten.
    pub is_owned: Vec<bool>,
    /// For each result, whether it may be read and written before the end.
    pub is_private: Vec<bool>,
}

impl Boundary {
    /// That of a call from outside, which lends its inputs and has fresh memory for the results.
    pub fn of_call(inputs: usize, results: usize) -> Self {
        Self { is_owned: vec![false; inputs], is_private: vec![true; results] }
    }

    pub fn slots(&self) -> usize {
        self.is_owned.len() + self.is_private.len()
    }

    pub fn params(&self, memory: &mut Memory) -> Vec<Location> {
        let param = |(slot, &is_owned): (usize, &bool)| {
            if !is_owned {
                return Location::lent(memory.lend(slot));
            }
            let buffer = memory.at(Place::Slot(slot));
            Location::owned(memory.write(buffer))
        };
        self.is_owned.iter().enumerate().map(param).collect()
    }

    /// Lowers the function, so that each result ends up in its slot, or in an owned parameter that was updated.
    /// Returns that parameter for each result, if there is one.
    pub fn lower(
        &self,
        planner: &mut impl Planner,
        region: &Region,
        params: &[Location],
    ) -> Result<Vec<Option<usize>>> {
        let scope = planner.region(region, params, &[])?;
        Ok(self.deliver(planner, scope, params))
    }

    /// As [`Self::lower`], in an order that leaves as many results as it can in the inputs that are donated.
    pub fn lower_donated<P: Planner>(
        &self,
        planner: &mut P,
        region: &Region,
        params: &[Location],
        (donations, polls): (&[Donation], bool),
    ) -> Result<Vec<Option<usize>>> {
        let donation =
            |id: Id| if let Kind::Param(k) = region[id].kind { donations[k] } else { Donation::Never };
        let guarded: Vec<Id> = region.ids().filter(|&id| donation(id) == Donation::OnSuccess).collect();
        let Plan { mut steps, stored } = P::fuse(region);
        overwrites_last(region, &mut steps, |id| donation(id) != Donation::Never);
        let fallible = if guarded.is_empty() { 0 } else { failures_first(region, &mut steps, polls) };

        let mut scope = Scope::new(region, stored, &steps, params);
        guarded.iter().for_each(|id| scope.locations[id].is_owned = false);
        planner.emit_steps(&mut scope, &steps[..fallible])?;
        for (param, _) in params.iter().zip(donations).filter(|(_, own)| **own == Donation::OnSuccess) {
            let held = param.held.expect("an input is in memory");
            planner.memory().expect(held);
            planner.memory().touch(held.buffer);
        }
        guarded.iter().for_each(|id| scope.locations[id].is_owned = true);
        planner.emit_steps(&mut scope, &steps[fallible..])?;
        scope.end(planner.memory());
        fill_vacated(planner.memory(), &scope, params);
        Ok(self.deliver(planner, scope, params))
    }

    /// Leaves each result in its slot, unless it is in an owned parameter. Returns that for each, if there is one.
    fn deliver(
        &self,
        planner: &mut impl Planner,
        mut scope: Scope<'_>,
        params: &[Location],
    ) -> Vec<Option<usize>> {
        let (region, owned) = (scope.region, params.iter().enumerate().filter(|(_, param)| param.is_owned));
        let mut owned: HashMap<Buffer, usize> =
            owned.filter_map(|(slot, param)| Some((param.buffer()?, slot))).collect();
        let (mut in_place, mut delivered) = (Vec::new(), Vec::new());
        for (position, &result) in region.results.iter().enumerate() {
            let (memory, slot) = (planner.memory(), Place::Slot(params.len() + position));
            let held = scope.locations[result].held.filter(|_| self.is_private[position]);
            let param = held.and_then(|held| owned.remove(&memory.resolve(held.buffer)));
            in_place.push(param);
            // A temporary moves to the slot for its whole life. Anything else is copied there.
            delivered.push(match held {
                Some(held) if param.is_some() || memory.try_place(held.buffer, slot) => held,
                _ => {
                    let target = memory.at(slot);
                    planner.write(&mut scope, result, target)
                }
            });
        }
        delivered.into_iter().for_each(|held| planner.memory().expect(held));
        in_place
    }
}

/// Moves each result that is a temporary into an owned parameter of its size that was no longer needed by then.
fn fill_vacated(memory: &mut Memory, scope: &Scope<'_>, params: &[Location]) {
    let (region, mut vacated) = (scope.region, HashMap::<_, Vec<Buffer>>::new());
    for node in &region.nodes {
        if let Kind::Param(position) = node.kind
            && params[position].is_owned
        {
            vacated.entry((node.dtype, node.count())).or_default().extend(params[position].buffer());
        }
    }
    vacated.values_mut().for_each(|buffers| buffers.sort_by_key(|&buffer| memory.last_use(buffer)));
    for result in &region.results {
        let (node, own) = (&region[*result], scope.locations[result].buffer());
        let Some((own, buffers)) = own.zip(vacated.get_mut(&(node.dtype, node.count()))) else { continue };
        // The one that was vacated last leaves the most for the other results.
        let count =
            buffers.partition_point(|&buffer| memory.is_temporary_since(own, memory.last_use(buffer)));
        if let Some(position) = count.checked_sub(1) {
            memory.try_merge(own, buffers.remove(position), 0);
        }
    }
}
