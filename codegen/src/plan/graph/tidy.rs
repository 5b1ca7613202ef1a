//! Finishes a region: drops what nothing needs.

use super::{Kind, Node, Region};

pub(super) fn tidy(mut region: Region) -> Region {
    let mut is_used = vec![false; region.nodes.len()];
    region.results.iter().for_each(|result| is_used[result.index()] = true);
    for id in region.ids().rev() {
        let node = &mut region.nodes[id.index()];
        if !is_used[id.index()] && !node.has_effects() {
            bury(node);
        }
        node.operands.iter().for_each(|operand| is_used[operand.index()] = true);
    }
    region
}

pub(super) fn bury(node: &mut Node) {
    node.kind = Kind::Dead;
    node.operands.clear();
}
