//! Marks as dead the nodes that no result and no effect needs. They stay in the list, so that ids do not change.

use super::{Kind, Node, PerNode, Region};

pub(crate) fn prune(mut region: Region) -> Region {
    let mut is_used = PerNode::filled(&region, false);
    region.results.iter().for_each(|result| is_used[result] = true);
    for id in region.ids().rev() {
        let node = &mut region[id];
        if !is_used[id] && !node.has_effects() {
            remove(node);
        }
        node.operands.iter().for_each(|operand| is_used[operand] = true);
    }
    region
}

pub(super) fn remove(node: &mut Node) {
    node.kind = Kind::Dead;
    node.operands.clear();
}
