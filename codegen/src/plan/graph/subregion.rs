//! Cuts some stored nodes out of a region, as a region of their own.

use hashbrown::{HashMap, HashSet};

use super::build::Graph;
use super::{Id, Kind, PerNode, Region};
use crate::plan::verifier::debug_verify;

/// The region that computes `nodes` and returns `results`, and the node that each parameter stands for.
///
/// It has a copy of whatever is inlined into them, and of each scalar and blank of a known size.
pub(crate) fn subregion(
    region: &Region,
    stored: &PerNode<bool>,
    nodes: &[Id],
    results: &[Id],
) -> (Region, Vec<Id>) {
    let own: HashSet<Id> = nodes.iter().copied().collect();
    let is_copied = |id: Id| {
        let is_free = matches!(region[id].kind, Kind::Scalar(_) | Kind::Blank) && !region[id].is_stack();
        own.contains(&id) || !stored[id] || is_free
    };
    let (mut reached, mut pending) = (own.clone(), nodes.to_vec());
    while let Some(id) = pending.pop() {
        if is_copied(id) {
            pending.extend(region[id].operands.iter().filter(|&&operand| reached.insert(operand)));
        }
    }
    let mut order: Vec<Id> = reached.into_iter().collect();
    order.sort_unstable();

    let (mut graph, mut inputs, mut copies) = (Graph::default(), Vec::new(), HashMap::new());
    for id in order {
        let node = &region[id];
        graph.site = node.site;
        let copy = if is_copied(id) {
            let operands: Vec<Id> = node.operands.iter().map(|operand| copies[operand]).collect();
            graph.add_like(node.kind.clone(), &operands, node)
        } else {
            inputs.push(id);
            graph.add_like(Kind::Param(inputs.len() - 1), &[], node)
        };
        copies.insert(id, copy);
    }
    let cut = Region { results: results.iter().map(|result| copies[result]).collect(), ..graph.region };
    debug_verify("subregion", || super::verify(&cut));
    (cut, inputs)
}
