//! Moves a transpose of gathered values onto the table that they are gathered from.
//!
//! A Jacobian's directions are computed on the first axis and returned on the last. A gather between the two would
//! fetch each element from another cache line. From a transposed table it fetches whole rows.
//!
//! ```text
//! transpose(exp(lookup(table, positions)))    =>    exp(lookup(copy(transpose(table)), positions))
//! ```

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::build::Graph;
use super::{Extents, Id, Kind, SHORT_AXIS, Window, flat, identity};
use crate::plan::affine::Affine;

/// The most ops that are looked through. They are computed again if they have other readers.
const MOST_OPS: usize = 24;

impl Graph {
    /// The tensor whose axis `k` is axis `axes[k]` of `x`.
    pub(super) fn transposed(&mut self, x: Id, axes: &[usize]) -> Id {
        let mut ops = MOST_OPS;
        let along = axes.iter().copied().rfind(|&axis| self[x].shape[axis] > SHORT_AXIS);
        match along.and_then(|along| self.scattered_reads(x, along, &mut ops)) {
            Some(1..) => self.transpose_operands(x, axes, &mut HashMap::new()),
            _ => self.permuted(x, axes),
        }
    }

    fn permuted(&mut self, x: Id, axes: &[usize]) -> Id {
        let shape: Extents = axes.iter().map(|&axis| self[x].shape[axis]).collect();
        let mut view = identity(&shape);
        axes.iter().enumerate().for_each(|(to, &from)| view[from] = Affine::symbol(to));
        self.view(x, &view, &shape)
    }

    /// How many gathers under the arithmetic of `x` would gain, unless there is too much arithmetic.
    fn scattered_reads(&self, x: Id, along: usize, ops: &mut usize) -> Option<usize> {
        match &self[x].kind {
            Kind::Map(_) => {
                *ops = ops.checked_sub(1)?;
                self[x].operands.iter().map(|&operand| self.scattered_reads(operand, along, ops)).sum()
            }
            Kind::Lookup(window) => Some(usize::from(self.gains(x, window, along))),
            _ => Some(0),
        }
    }

    /// Whether a gather takes whole lines along an axis that is not contiguous, and enough to repay a copy.
    fn gains(&self, x: Id, window: &Window, along: usize) -> bool {
        let [table, positions] = [0, 1].map(|k| &self[self[x].operands[k]]);
        let stride = |node: &super::Node| match &node.kind {
            Kind::View(view) => flat(view, &self[node.operands[0]].shape).coefficient(along),
            _ => flat(&identity(&node.shape), &node.shape).coefficient(along),
        };
        let mut whole_lines = identity(&table.shape);
        whole_lines[window.axis] = Affine::constant(0);
        window.view == whole_lines
            && table.shape.len() == self[x].shape.len()
            && !table.is_stack()
            && stride(positions) == 0
            && stride(table) > 1
            && self[x].count() >= table.count() / 2
    }

    fn transpose_operands(&mut self, x: Id, axes: &[usize], done: &mut HashMap<Id, Id>) -> Id {
        if let Some(&known) = done.get(&x) {
            return known;
        }
        let (node, shape): (_, Extents) =
            (self[x].clone(), axes.iter().map(|&axis| self[x].shape[axis]).collect());
        let along = axes.iter().copied().rfind(|&axis| node.shape[axis] > SHORT_AXIS).expect("one was found");
        let transposed = match &node.kind {
            &Kind::Map(map) if self.scattered_reads(x, along, &mut { MOST_OPS }) != Some(0) => {
                let operands: SmallVec<[Id; 3]> = node
                    .operands
                    .iter()
                    .map(|&operand| self.transpose_operands(operand, axes, done))
                    .collect();
                self.map(map, &operands, node.dtype, &shape)
            }
            Kind::Lookup(window) if self.gains(x, window, along) => {
                let [table, positions] = [0, 1].map(|k| self.permuted(node.operands[k], axes));
                let (lens, axis) = (self.shape(table), axes.iter().position(|&axis| axis == window.axis));
                let key = (
                    node.operands[0],
                    axes.iter().map(|&axis| Affine::symbol(axis)).collect(),
                    Extents::new(),
                );
                let copy = self.copies.get(&key).copied();
                let copy = copy.unwrap_or_else(|| self.copy(table));
                self.copies.insert(key, copy);
                let mut window =
                    Window { view: identity(&lens), axis: axis.expect("the axes are a permutation") };
                window.view[window.axis] = Affine::constant(0);
                self.lookup(copy, positions, window, &shape)
            }
            _ => self.permuted(x, axes),
        };
        *done.entry(x).or_insert(transposed)
    }
}
