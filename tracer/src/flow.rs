//! Questions about a function that need no rewriting: what depends on what, and what it holds.

use hashbrown::{HashMap, HashSet};
use wengert_ir::{Custom, Function, Node, Op};

/// The name of an identity that batching turns into the greatest of the examples' values, which they all share.
pub(crate) const GREATEST: &str = "greatest_of_lanes";

pub(crate) fn is_greatest(op: &Op) -> bool {
    let is_identity = |callee: &Function| callee.params().eq(callee.results().iter().copied());
    matches!(op, Op::Custom(op) if op.primal.base() == GREATEST && op.primal.params().len() == 1 && is_identity(&op.primal))
}

/// The name of `(operands…, a direction for each…) -> (results…)`, before the most numbers that have probes of their
/// own.
pub(crate) const PROBED: &str = "probed_by_";

/// The most numbers that have probes of their own, if `op` is a probed function.
pub(crate) fn most_separate(op: &Custom) -> Option<usize> {
    let (operands, directions) = op.primal.param_types().split_at(op.primal.params().len() / 2);
    let most = op.primal.base().strip_prefix(PROBED)?.parse().ok()?;
    (op.inputs == 0 && op.system.is_none() && operands == directions).then_some(most)
}

pub(crate) fn is_probed(op: &Custom) -> bool {
    most_separate(op).is_some()
}

/// For each value, whether it may depend on a parameter that is set in `seeds`.
///
/// The first `carries` results flow back into the first parameters, as in a loop. Each result of a
/// call or a loop is taken to depend on all its operands.
pub(crate) fn dependents(function: &Function, seeds: &[bool], carries: usize) -> Vec<bool> {
    let mut reached = seeds.to_vec();
    reached.resize(function.value_count(), false);
    for node in function.nodes() {
        if node.operands.iter().any(|value| reached[value.index()]) {
            node.results().for_each(|value| reached[value.index()] = true);
        }
    }
    let next = &function.results()[..carries];
    let fed: Vec<usize> =
        (0..carries).filter(|&carry| reached[next[carry].index()] && !reached[carry]).collect();
    if !fed.is_empty() {
        spread(&edges(function, carries), fed, &mut reached);
    }
    reached
}

/// As [`dependents`], but it looks into calls, branches and loops. So a result of a branch's forward derivative does not
/// depend on the tangents that go in beside it. It is for batching, so nothing passes through [`GREATEST`].
pub(crate) fn dependents_through_callees(function: &Function, seeds: &[bool], carries: usize) -> Vec<bool> {
    if function.nodes().iter().all(|node| node.op.callees().is_empty()) {
        return dependents(function, seeds, carries);
    }
    let mut web = Web::default();
    web.add_loop(function, carries);
    let mut reached = vec![false; web.count];
    spread(&web.edges, crate::graph::chosen(0.., seeds).collect(), &mut reached);
    reached.truncate(function.value_count());
    reached
}

/// The values of a function and of all that it calls, in one numbering. The calls of one callee share its values.
#[derive(Default)]
struct Web {
    /// The number of each function's first value, by its address.
    firsts: HashMap<usize, usize>,
    count: usize,
    edges: Vec<(usize, usize)>,
}

impl Web {
    /// Adds `function`, whose first `carries` results flow back into its parameters. Returns its first number.
    fn add_loop(&mut self, function: &Function, carries: usize) -> usize {
        let first = self.firsts.get(&function.address()).copied().unwrap_or_else(|| {
            let first = self.count;
            self.count += function.value_count();
            self.firsts.insert(function.address(), first);
            function.nodes().iter().for_each(|node| self.add_node(node, first));
            first
        });
        self.edges.extend(function.results()[..carries].iter().map(|next| first + next.index()).zip(first..));
        first
    }

    fn add_node(&mut self, node: &Node, first: usize) {
        let operands = || node.operands.iter().map(|value| first + value.index());
        let results = || node.results().map(|value| first + value.index());
        // A value that all the results depend on, as they do on the index of a branch.
        let decider = self.count;
        self.count += 1;
        self.edges.extend(results().map(|result| (decider, result)));
        let (leading, carries) = match &node.op {
            Op::Call(_) | Op::Checkpoint(_) => (0, 0),
            Op::Switch(_) | Op::WithSize(_) => (1, 0),
            Op::Scan(scan) => (0, scan.carries),
            Op::While(repeat) => (0, repeat.body.results().len()),
            op if is_greatest(op) => return,
            _ => return self.edges.extend(operands().map(|operand| (operand, decider))),
        };
        self.edges.extend(operands().take(leading).map(|operand| (operand, decider)));
        let test = if let Op::While(repeat) = &node.op { Some(&repeat.test) } else { None };
        for callee in node.op.callees().into_iter().skip(usize::from(test.is_some())) {
            let inner = self.add_loop(callee, carries);
            self.edges.extend(operands().skip(leading).zip(inner..));
            // A loop that makes no step returns its first carries.
            let rest = callee.results()[carries..].iter().map(|value| inner + value.index());
            self.edges.extend((inner..inner + carries).chain(rest).zip(results()));
            if let Some(test) = test {
                let own = self.add_loop(test, 0);
                self.edges.extend((inner..inner + callee.params().len()).zip(own..));
                self.edges.push((own + test.results()[0].index(), decider));
            }
        }
    }
}

/// For each of a loop's `carries`, whether one that is set in `seeds` may depend on it, some steps later.
pub(crate) fn sources(body: &Function, seeds: &[bool], carries: usize) -> Vec<bool> {
    let reversed: Vec<_> = edges(body, carries).into_iter().map(|(from, to)| (to, from)).collect();
    let mut reached = vec![false; body.value_count()];
    spread(&reversed, (0..carries).filter(|&carry| seeds[carry]).collect(), &mut reached);
    reached.truncate(carries);
    reached
}

/// The pairs of values of which the second depends on the first. A node's first result stands for the node.
fn edges(function: &Function, carries: usize) -> Vec<(usize, usize)> {
    let mut edges: Vec<_> = function.results()[..carries].iter().map(|next| next.index()).zip(0..).collect();
    for node in function.nodes() {
        let Some(first) = node.results().next() else { continue };
        edges.extend(node.operands.iter().map(|operand| (operand.index(), first.index())));
        edges.extend(node.results().skip(1).map(|result| (first.index(), result.index())));
    }
    edges
}

/// Marks all that `edges` lead to from `found`. Sweeping until nothing changes would take a sweep for each link in a
/// chain of carries.
fn spread(edges: &[(usize, usize)], mut found: Vec<usize>, reached: &mut [bool]) {
    let mut targets = vec![Vec::new(); reached.len()];
    edges.iter().for_each(|&(from, to)| targets[from].push(to));
    while let Some(value) = found.pop() {
        if !std::mem::replace(&mut reached[value], true) {
            found.extend(&targets[value]);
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
pub fn runs(op: &Op, test: fn(&Op) -> bool) -> bool {
    fn search(op: &Op, test: fn(&Op) -> bool, seen: &mut HashSet<usize>) -> bool {
        let mut within = |callee: &Function| {
            seen.insert(callee.address()) && callee.nodes().iter().any(|node| search(&node.op, test, seen))
        };
        test(op) || op.callees().into_iter().any(&mut within)
    }
    search(op, test, &mut HashSet::new())
}
