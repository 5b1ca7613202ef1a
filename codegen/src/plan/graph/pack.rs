//! Lays small operands out for the loops that read them over and over.
//!
//! Loops are vectorised along the last long axis. An operand that is strided along it, and is read once
//! for each position of some other axis, is worth copying so that it is not.
//!
//! ```text
//! n2: f32[m, k, n] = n0[i2, i1]    =>    n2: f32[k, n] = copy(n0[i1, i0])
//!                                        n3: f32[m, k, n] = n2[i1, i2]
//! ```

use std::ops::Range;

use smallvec::SmallVec;
use wengert_ir::AxisSet;

use super::build::Graph;
use super::{Extents, Id, Kind, SHORT_AXIS, View, flat, identity};
use crate::plan::affine::{Affine, origin};

/// A copy is repaid by this many readings.
const READINGS: usize = 8;
/// The most terms, and the most ops in each, of a sum that is turned to run across vectors.
const MOST_TERMS: usize = 64;
const MOST_OPS: usize = 6;
/// The most terms that fusion writes out as one expression.
const RUN: usize = 16;

impl Graph {
    /// How often each element that the view `x` reaches is read.
    fn readings(&self, x: Id) -> usize {
        let Kind::View(view) = &self[x].kind else { return 1 };
        let is_still = |axis: &usize| view.iter().all(|position| position.coefficient(*axis) == 0);
        (0..self[x].shape.len())
            .filter(is_still)
            .fold(1, |count, axis| count.saturating_mul(self[x].shape[axis]))
    }

    /// `x`, or the same values from a copy that is contiguous along the vectorised axis.
    pub(super) fn packed(&mut self, x: Id) -> Id {
        let (node, along) = (&self[x], self[x].shape.iter().rposition(|&extent| extent > SHORT_AXIS));
        let (Kind::View(view), Some(along)) = (&node.kind, along) else { return x };
        let address = flat(view, &self[node.operands[0]].shape);
        if matches!(address.coefficient(along), 0 | 1) || self.readings(x) < READINGS {
            return x;
        }
        // The copy has only the axes that the view moves along, with the vectorised one last.
        let moving = address.terms.iter().map(|term| term.0).filter(|&axis| axis != along);
        let axes: SmallVec<[usize; 4]> = moving.chain([along]).collect();
        let (shape, compact): (_, Extents) =
            (self.shape(x), axes.iter().map(|&axis| node.shape[axis]).collect());
        let mut within: View = origin(shape.len());
        axes.iter().enumerate().for_each(|(own, &axis)| within[axis] = Affine::symbol(own));
        let key =
            (node.operands[0], view.iter().map(|position| position.at(&within)).collect(), compact.clone());
        let copy = self.copies.get(&key).copied().unwrap_or_else(|| {
            let reached = self.view(x, &within, &compact);
            self.copy(reached)
        });
        self.copies.insert(key, copy);
        self.view(copy, &axes.iter().map(|&axis| Affine::symbol(axis)).collect::<View>(), &shape)
    }

    /// For a short sum along the last axis of a table of pairs, as of squared distances: the same terms
    /// with the last two axes swapped. Then each lane has a sum of its own, and none are added across.
    ///
    /// They come in runs that are short enough to be written out. There is none for any other sum.
    pub(super) fn turned_terms(&mut self, x: Id, axes: AxisSet) -> Vec<Id> {
        let [.., rows, terms] = self[x].shape[..] else { return Vec::new() };
        let is_last = axes.iter().eq([self[x].shape.len() - 1]);
        let suits = is_last && (SHORT_AXIS + 1..=MOST_TERMS).contains(&terms) && rows > SHORT_AXIS;
        let runs = if suits && self.is_table(x, &mut { MOST_OPS }) { terms.div_ceil(RUN) } else { 0 };
        (0..runs).map(|run| self.turn_operands(x, &(run * terms / runs..(run + 1) * terms / runs))).collect()
    }

    /// Whether `x` is a little arithmetic on operands that are each much smaller than it.
    fn is_table(&self, x: Id, ops: &mut usize) -> bool {
        match self[x].kind {
            Kind::Map(_) if *ops > 0 => {
                *ops -= 1;
                self[x].operands.iter().all(|&operand| self.is_table(operand, ops))
            }
            _ => self.readings(x) >= READINGS,
        }
    }

    fn turn_operands(&mut self, x: Id, terms: &Range<usize>) -> Id {
        let Kind::Map(map) = self[x].kind else {
            let (mut shape, mut view) = (self.shape(x), identity(&self[x].shape));
            let last = shape.len() - 1;
            (shape[last], view[last].offset) = (terms.len(), terms.start as i64);
            let run = self.view(x, &view, &shape);
            return self.turn(run);
        };
        let mut turned = SmallVec::<[Id; 3]>::new();
        for (position, operand) in self[x].operands.clone().into_iter().enumerate() {
            let earlier = self[x].operands[..position].iter().position(|&other| other == operand);
            turned
                .push(earlier.map_or_else(|| self.turn_operands(operand, terms), |earlier| turned[earlier]));
        }
        self.map(map, &turned, self[x].dtype, &self.shape(turned[0]))
    }
}
