//! Finds the stretches of a function that repeat.
//!
//! Two steps agree if they have the same ops, and each operand is either the same value from before the
//! loop, or lies as far back in both.
//!
//! Invariant: no node is compared twice for one period, and each node proposes only a few periods.

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::{Function, Op, Type};

use super::{Repeat, setting};

/// Shorter loops compile quickly as they are, and run faster so. The nodes are counted by their [`weight`].
const FEWEST_STEPS: usize = 8;
const FEWEST_NODES: usize = 2000;

/// How many of a node's later twins are tried as its counterpart in the next step.
const PROPOSALS: usize = 12;

/// How many steps back an operand may lie. Each step costs a carry.
const LONGEST_MEMORY: usize = 4;

struct Search<'a> {
    function: &'a Function,
    /// For each node, a number that it shares with its twins: those of its op, operand types and line.
    classes: Vec<u32>,
    /// For each node, the index of its first result.
    firsts: Vec<usize>,
    /// For each node, the total weight of those before it, and last that of all.
    weights: Vec<usize>,
}

/// The nodes that `op` gives the compiler: itself, and those of a callee that will be inlined or compiled anew.
///
/// The count stops once it is enough for a loop.
fn weight(op: &Op) -> usize {
    fn count(op: &Op, total: &mut usize) {
        *total += 1;
        for node in op.callees().into_iter().flat_map(Function::nodes) {
            if *total >= FEWEST_NODES {
                return;
            }
            count(&node.op, total);
        }
    }
    // A scan that an earlier round made is rolled already.
    if !matches!(op, Op::Call(_) | Op::Switch(_)) {
        return 1;
    }
    let mut total = 0;
    count(op, &mut total);
    total
}

/// The loops of `function`, in order. They do not overlap.
pub(super) fn repeats(function: &Function) -> Vec<Repeat> {
    let len = function.nodes().len();
    if len < FEWEST_NODES
        && function.nodes().iter().map(|node| weight(&node.op)).sum::<usize>() < FEWEST_NODES
    {
        return Vec::new();
    }
    let search = Search::new(function);
    let next_twins = search.next_twins();
    // For each period, the first node from which a loop might start.
    let mut earliest = vec![0; len / FEWEST_STEPS + 1];
    let (mut repeats, mut start) = (Vec::new(), 0);
    while start < len {
        // If a loop starts here, its second step starts with one of this node's twins.
        let twins = std::iter::successors(Some(next_twins[start]), |&twin| next_twins.get(twin).copied());
        let periods = twins.take(PROPOSALS).map(|twin| twin - start);
        let mut periods_that_fit = periods.take_while(|period| start + period * FEWEST_STEPS <= len);
        let found = periods_that_fit.find_map(|period| search.repeat(start, period, &mut earliest[period]));
        start += found.map_or(1, |repeat| repeat.period * repeat.steps);
        repeats.extend(found);
    }
    repeats
}

impl<'a> Search<'a> {
    fn new(function: &'a Function) -> Self {
        let (mut known, mut classes, mut firsts) =
            (HashMap::new(), Vec::new(), vec![function.params().len()]);
        let mut weights = vec![0];
        for (position, node) in function.nodes().iter().enumerate() {
            let op = setting(&node.op).map_or(Ok(&node.op), |setting| Err(setting.dtype()));
            let types: SmallVec<[&Type; 3]> =
                node.operands.iter().map(|&operand| function.ty(operand)).collect();
            let (line, fresh) = (node.site.map(|site| (site.line(), site.column())), known.len() as u32);
            // A function's own hash tells little, and there may be thousands that differ in one constant.
            let digest = node.op.callees().last().map(|callee| callee.digest());
            classes.push(*known.entry((op, digest, types, line)).or_insert(fresh));
            weights.push(weights[position] + weight(&node.op));
            firsts.push(firsts[position] + node.results().len());
        }
        Self { function, classes, firsts, weights }
    }

    /// For each node, its next twin, or else the number of nodes.
    fn next_twins(&self) -> Vec<usize> {
        let len = self.classes.len();
        let (mut next_twins, mut latest) = (vec![len; len], vec![len; len]);
        for (node, &class) in self.classes.iter().enumerate().rev() {
            next_twins[node] = std::mem::replace(&mut latest[class as usize], node);
        }
        next_twins
    }

    /// The loop of `period` from `start`, if it is long enough. It moves `earliest` past the nodes that it compares.
    fn repeat(&self, start: usize, period: usize, earliest: &mut usize) -> Option<Repeat> {
        if start < *earliest {
            return None;
        }
        let nodes = start..self.classes.len() - period;
        let agreeing = nodes.take_while(|&node| self.agrees(start, node, period)).count();
        *earliest = start + agreeing + 1;
        let steps = agreeing / period + 1;
        let weight = self.weights[start + steps * period] - self.weights[start];
        (steps >= FEWEST_STEPS && weight >= FEWEST_NODES).then_some(Repeat { start, period, steps })
    }

    /// Whether `node`, in a loop from `start`, is done again a period later.
    fn agrees(&self, start: usize, node: usize, period: usize) -> bool {
        let operands = |node: usize| &self.function.nodes()[node].operands;
        let stride = self.firsts[start + period] - self.firsts[start];
        let operand_agrees = |k: usize| {
            let [now, next] = [node, node + period].map(|node| operands(node)[k].index());
            // An operand is a capture in every step or in none. The first step has no earlier one to match.
            let was_capture = (node >= start + period).then(|| operands(node - period)[k].index() == now);
            if now == next {
                let is_from_before_the_loop = now < self.firsts[start];
                return is_from_before_the_loop && was_capture != Some(false);
            }
            let is_near = now + LONGEST_MEMORY * stride >= self.firsts[node];
            next == now + stride && is_near && was_capture != Some(true)
        };
        self.classes[node] == self.classes[node + period] && (0..operands(node).len()).all(operand_agrees)
    }
}
