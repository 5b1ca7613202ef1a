//! Finds the stored nodes that an inlined expression reads, and at which positions.

use hashbrown::HashSet;

use crate::plan::affine::{Affine, Index};
use crate::plan::graph::{Id, Kind, PerNode, Region, flat, identity};

/// The symbol of a position that depends on data.
pub(super) const COMPUTED: usize = usize::MAX;
/// The symbol of a position that runs over the terms of an inlined reduction.
const TERM: usize = usize::MAX - 1;

/// One load, in terms of the axes that the reader loops over.
#[derive(Clone)]
pub(super) struct Read {
    pub source: Id,
    /// The position on each axis of the source, unless it is read through a reshape.
    pub index: Option<Index<usize>>,
    /// The row-major position.
    pub address: Affine<usize>,
}

pub(super) struct Reads<'a> {
    region: &'a Region,
    stored: &'a PerNode<bool>,
    seen: HashSet<(Id, Index<usize>)>,
    pub found: Vec<Read>,
    /// Whether any value depends on a position other than through an address.
    pub uses_positions: bool,
}

impl<'a> Reads<'a> {
    pub fn new(region: &'a Region, stored: &'a PerNode<bool>) -> Self {
        Self { region, stored, seen: HashSet::new(), found: Vec::new(), uses_positions: false }
    }

    /// Follows a use of `id`.
    pub fn value(&mut self, id: Id, index: Index<usize>) {
        if !index.is_empty() && !self.seen.insert((id, index.clone())) {
            return;
        }
        match self.region[id].kind {
            Kind::Scalar(_) => {}
            _ if self.stored[id] => {
                let address = flat(&index, &self.region[id].shape);
                self.found.push(Read { source: id, index: Some(index), address });
            }
            _ => self.definition(id, index),
        }
    }

    /// Follows the operands of `id`, even if it is stored.
    pub fn definition(&mut self, id: Id, mut index: Index<usize>) {
        let node = &self.region[id];
        match &node.kind {
            Kind::Iota => self.uses_positions = true,
            Kind::Map(_) => node.operands.iter().for_each(|&operand| self.value(operand, index.clone())),
            Kind::View(view) => {
                self.value(node.operands[0], view.iter().map(|axis| axis.at(&index)).collect())
            }
            Kind::Reshape => {
                self.found.push(Read {
                    source: node.operands[0],
                    index: None,
                    address: flat(&index, &node.shape),
                });
            }
            &Kind::Join(axis) => {
                self.uses_positions = true;
                for &piece in &node.operands {
                    self.value(piece, index.clone());
                    index[axis].offset -= self.region[piece].shape[axis] as i64;
                }
            }
            Kind::Lookup(window) => {
                let mut moved: Index<usize> = window.view.iter().map(|axis| axis.at(&index)).collect();
                moved[window.axis] = moved[window.axis].clone().plus_term(COMPUTED, 1);
                self.uses_positions = true;
                self.value(node.operands[0], moved);
                self.value(node.operands[1], index);
            }
            Kind::Reduce(_, axes) => {
                axes.iter().for_each(|axis| index.insert(axis, Affine::symbol(TERM)));
                self.uses_positions = true;
                self.value(node.operands[0], index);
            }
            _ => {}
        }
    }
}

/// Whether any of `readers` loads from the stored node `source`.
pub(crate) fn reads_from(region: &Region, stored: &PerNode<bool>, readers: &[Id], source: Id) -> bool {
    let mut reads = Reads::new(region, stored);
    readers.iter().for_each(|&reader| reads.value(reader, identity(&region[reader].shape)));
    reads.found.iter().any(|read| read.source == source)
}
