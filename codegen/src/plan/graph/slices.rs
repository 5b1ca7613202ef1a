//! Moves a slice of a sum of pads onto the pads, as in the gradient of a stencil with a border.
//!
//! The sum has the split points of all its pads, which in three dimensions are too many for one loop. Most lie in
//! what the slice leaves out.
//!
//! ```text
//! add(join(n1, -0.0), join(-0.0, n1))[i0 + 1]    =>    add(join(n1, -0.0)[i0 + 1], join(-0.0, n1)[i0 + 1])
//! ```

use wengert_ir::Binary;

use super::build::Graph;
use super::{Id, Kind, Map, count};
use crate::plan::affine::Affine;

/// The most additions that are looked through. They are computed again if they have other readers.
const MOST_SUMS: usize = 32;

impl Graph {
    /// As [`view`](Self::view), for a slice.
    pub(super) fn sliced(&mut self, x: Id, view: &[Affine<usize>], shape: &[usize]) -> Id {
        if count(shape) >= self[x].count() / 2 && self.is_sum_of_joins(x, &mut { MOST_SUMS }) {
            return self.slice_terms(x, view, shape);
        }
        self.view(x, view, shape)
    }

    fn is_sum_of_joins(&self, x: Id, sums: &mut usize) -> bool {
        match self[x].kind {
            Kind::Map(Map::Binary(Binary::Add)) if *sums > 0 => {
                *sums -= 1;
                self[x].operands.iter().all(|&term| self.is_sum_of_joins(term, sums))
            }
            Kind::View(_) => matches!(self[self[x].operands[0]].kind, Kind::Join(_)),
            _ => matches!(self[x].kind, Kind::Join(_)),
        }
    }

    fn slice_terms(&mut self, x: Id, view: &[Affine<usize>], shape: &[usize]) -> Id {
        let Kind::Map(_) = self[x].kind else { return self.view(x, view, shape) };
        let [a, b] = [0, 1].map(|side| self.slice_terms(self[x].operands[side], view, shape));
        self.binary(Binary::Add, a, b)
    }
}
