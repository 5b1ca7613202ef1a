//! Finishes a region: drops what nothing needs, and chooses the multiply-adds.
//!
//! They are chosen here, once, so that a value rounds the same way wherever fusion recomputes it.

use wengert_ir::{Binary, Unary};

use super::{Id, Kind, Map, Node, Region};

pub(super) fn tidy(mut region: Region) -> Region {
    let mut uses = vec![0u32; region.nodes.len()];
    region.results.iter().for_each(|result| uses[result.index()] += 1);
    for id in region.ids().rev() {
        let node = &mut region.nodes[id.index()];
        if uses[id.index()] == 0 && !node.has_effects() {
            bury(node);
        }
        node.operands.iter().for_each(|operand| uses[operand.index()] += 1);
    }
    for id in region.ids() {
        contract(&mut region, id, &uses);
    }
    region
}

fn bury(node: &mut Node) {
    node.kind = Kind::Dead;
    node.operands.clear();
}

impl Node {
    /// The two factors, if this is a product of floats.
    pub fn factors(&self) -> Option<[Id; 2]> {
        match self.kind {
            _ if !self.dtype.is_float() => None,
            Kind::Map(Map::Binary(Binary::Mul)) => Some([self.operands[0], self.operands[1]]),
            Kind::Map(Map::Unary(Unary::Square)) => Some([self.operands[0]; 2]),
            _ => None,
        }
    }
}

/// Merges into a sum or difference a product that nothing else uses.
fn contract(region: &mut Region, id: Id, uses: &[u32]) {
    let Kind::Map(Map::Binary(op @ (Binary::Add | Binary::Sub))) = region[id].kind else { return };
    let operands = [region[id].operands[0], region[id].operands[1]];
    let candidate = |side: usize| region[operands[side]].factors().map(|factors| (side, factors));
    // The later product is the likelier to be on the critical path.
    let sides = (0..2).filter(|&side| uses[operands[side].index()] == 1);
    let Some((side, [a, b])) = sides.filter_map(candidate).max_by_key(|&(side, _)| operands[side]) else {
        return;
    };

    let subtracts = op == Binary::Sub;
    let node = &mut region.nodes[id.index()];
    node.kind = Kind::Map(Map::MulAdd {
        negate_product: subtracts && side == 1,
        negate_addend: subtracts && side == 0,
    });
    node.operands = [a, b, operands[1 - side]].into();
    bury(&mut region.nodes[operands[side].index()]);
}
