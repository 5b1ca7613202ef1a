//! A function's inputs and results. Their slots come first in its frame, in that order.

use hashbrown::HashMap;
use wengert_ir::Result;

use super::{Location, Memory, Place, Planner};
use crate::plan::graph::Region;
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
        let owned = params.iter().enumerate().filter(|(_, param)| param.is_owned);
        let mut owned: HashMap<Buffer, usize> =
            owned.filter_map(|(slot, param)| Some((param.buffer()?, slot))).collect();
        let mut scope = planner.region(region, params, &[])?;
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
        Ok(in_place)
    }
}
