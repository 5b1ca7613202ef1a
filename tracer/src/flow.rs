//! Questions about a function that need no rewriting: what depends on what, and what it holds.

use hashbrown::HashSet;
use wengert_ir::{Function, Node, Op};

/// For each value, whether it may depend on a parameter that is set in `seeds`.
///
/// The first `carries` results flow back into the first parameters, as in a loop. Each result of a
/// call or a loop is taken to depend on all its operands.
pub(crate) fn dependents(function: &Function, seeds: &[bool], carries: usize) -> Vec<bool> {
    let mut reached = seeds.to_vec();
    reached.resize(function.value_count(), false);
    loop {
        for node in function.nodes() {
            if node.operands.iter().any(|value| reached[value.index()]) {
                node.results().for_each(|value| reached[value.index()] = true);
            }
        }
        let mut grew = false;
        for (carry, next) in function.results()[..carries].iter().enumerate() {
            if reached[next.index()] && !reached[carry] {
                (reached[carry], grew) = (true, true);
            }
        }
        if !grew {
            return reached;
        }
    }
}

/// The flags of the results, from the flags of all the values.
pub(crate) fn of_results(function: &Function, flags: &[bool]) -> Vec<bool> {
    function.results().iter().map(|value| flags[value.index()]).collect()
}

/// For each value, the position of the node that makes it. A parameter has none.
pub(crate) fn producers(function: &Function) -> Vec<Option<u32>> {
    let made = |(position, node): (usize, &Node)| node.results().map(move |_| Some(position as u32));
    function.params().map(|_| None).chain(function.nodes().iter().enumerate().flat_map(made)).collect()
}

/// Whether `op`, or any op that it may run, passes `test`.
pub(crate) fn runs(op: &Op, test: fn(&Op) -> bool) -> bool {
    fn search(op: &Op, test: fn(&Op) -> bool, seen: &mut HashSet<usize>) -> bool {
        let mut within = |callee: &Function| {
            seen.insert(callee.address()) && callee.nodes().iter().any(|node| search(&node.op, test, seen))
        };
        test(op) || op.callees().into_iter().any(&mut within)
    }
    search(op, test, &mut HashSet::new())
}
