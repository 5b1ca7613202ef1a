//! Turns an update at one end of an axis into a join, which fuses with what computes its target.
//!
//! The gradient of a periodic shift adds one row at an edge, and a boundary condition replaces one. In place, each
//! would end a kernel, and the next would make another pass over the whole array.
//!
//! ```text
//! update(n1, n2) adding at row 0    =>    add(n1, join(n2, -0.0[]))
//! ```

use wengert_ir::{Binary, Combine, Reduction, Scalar};

use super::build::Graph;
use super::{Id, Kind, identity};

/// Each split point is another copy of a loop, so a region gets only so many on axes of one length.
const MOST_SPLIT_POINTS: usize = 4;

impl Graph {
    /// `target`, with `values` put in or added from `start` on `axis`, unless that is better done in place.
    pub(super) fn edge_update(
        &mut self,
        [target, start, values]: [Id; 3],
        axis: usize,
        combine: Combine,
    ) -> Option<Id> {
        let Kind::Scalar(Scalar::I64(start)) = self[start].kind else { return None };
        let (shape, len) = (self.shape(target), self[values].shape[axis]);
        let is_computed = matches!(self[target].kind, Kind::Map(_) | Kind::Join(_));
        let is_first = start == 0;
        if !is_computed
            || len == 0
            || len == shape[axis]
            || !(is_first || start as usize + len == shape[axis])
        {
            return None;
        }
        let split_point = if is_first { len } else { start as usize };
        let known = self.edges.entry((axis, shape[axis])).or_default();
        if !known.contains(&split_point) {
            (known.len() < MOST_SPLIT_POINTS).then(|| known.push(split_point))?;
        }

        let (mut rest, mut view) = (shape.clone(), identity(&shape));
        rest[axis] -= len;
        view[axis].offset = if is_first { len as i64 } else { 0 };
        let rest = match combine {
            Combine::Replace => self.view(target, &view, &rest),
            Combine::Add => self.filled(Reduction::Sum.identity(self[target].dtype), &rest),
        };
        let joined = self.join(&if is_first { [values, rest] } else { [rest, values] }, axis, &shape);
        Some(if combine == Combine::Add { self.binary(Binary::Add, target, joined) } else { joined })
    }
}
