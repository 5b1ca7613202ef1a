//! Finds the values that a function's results and effects need, through calls, branches and loops.
//!
//! In a loop, one carry can need a second, which needs a third, each by way of the same branch or inner loop. So
//! the search within such a node is resumed where it stopped, and takes linear time in all.

use std::collections::BinaryHeap;

use hashbrown::HashMap;
use wengert_ir::{Function, Node, Op, Value};

use crate::flow;
use crate::graph::chosen;

/// An op's name, its callees' addresses and its carries, and flags for its results.
type Key = (&'static str, Vec<usize>, usize, Vec<bool>);

/// Remembers what it has found of each op, so that a shared callee is searched once. The functions must outlive it.
pub(super) struct Needs {
    keeps_effects: bool,
    known: HashMap<Key, Vec<bool>>,
}

impl Needs {
    pub fn new(keeps_effects: bool) -> Self {
        Self { keeps_effects, known: HashMap::new() }
    }

    pub fn must_run(&self, node: &Node) -> bool {
        self.keeps_effects && node.op.has_effects()
    }

    /// For each value, whether it is needed for the `results` that are set.
    pub fn values(&mut self, function: &Function, results: &[bool]) -> Vec<bool> {
        let mut search = Search::new(self, function, 0);
        search.need(self, chosen(function.results().iter().copied(), results).collect());
        search.live
    }

    /// The operands that the node's `live` results need, if it can do without any.
    pub fn operands(&mut self, node: &Node, live: &[bool]) -> Option<Vec<bool>> {
        let carries = carries_of(node)?;
        let results: Vec<bool> = node.results().map(|value| live[value.index()]).collect();
        let key = (
            node.op.name(),
            node.op.callees().into_iter().map(Function::address).collect(),
            carries,
            results,
        );
        if !self.known.contains_key(&key) {
            let mut needed = vec![false; node.operands.len()];
            let found = Within::new(self, node, carries).need(self, &chosen(0.., &key.3).collect::<Vec<_>>());
            found.into_iter().for_each(|operand| needed[operand] = true);
            self.known.insert(key.clone(), needed);
        }
        Some(self.known[&key].clone())
    }
}

/// The number of a node's carries, if it is one that may do without some of its operands.
fn carries_of(node: &Node) -> Option<usize> {
    match &node.op {
        Op::Call(_) | Op::Checkpoint(_) | Op::Switch(_) | Op::WithSize(_) => Some(0),
        Op::Scan(scan) => Some(scan.carries),
        Op::While(_) => Some(node.results().len()),
        _ => None,
    }
}

/// The search within one function.
struct Search<'f> {
    function: &'f Function,
    /// A live parameter among this many first ones needs the result in its place.
    carries: usize,
    producers: Vec<Option<u32>>,
    live: Vec<bool>,
    /// Nodes to visit, each for a newly live result or for its effects. Latest first, so that a node is seldom
    /// visited before all its uses are known.
    waiting: BinaryHeap<(u32, Option<Value>)>,
    is_visited: Vec<bool>,
    /// The searches within the nodes that have been visited again.
    resumed: HashMap<u32, Within<'f>>,
}

impl<'f> Search<'f> {
    fn new(needs: &Needs, function: &'f Function, carries: usize) -> Self {
        let nodes = function.nodes();
        let waiting =
            (0..).zip(nodes).filter(|(_, node)| needs.must_run(node)).map(|(k, _)| (k, None)).collect();
        let (live, is_visited) = (vec![false; function.value_count()], vec![false; nodes.len()]);
        let producers = flow::producers(function);
        Self { function, carries, producers, live, waiting, is_visited, resumed: HashMap::new() }
    }

    /// Makes these values live, and returns the positions of the parameters that become so.
    fn need(&mut self, needs: &mut Needs, mut found: Vec<Value>) -> Vec<usize> {
        let (mut params, mut fresh) = (Vec::new(), Vec::new());
        loop {
            while let Some(value) = found.pop() {
                match self.producers[value.index()] {
                    _ if std::mem::replace(&mut self.live[value.index()], true) => {}
                    Some(position) => self.waiting.push((position, Some(value))),
                    None => {
                        params.push(value.index());
                        found.extend(self.function.results()[..self.carries].get(value.index()));
                    }
                }
            }
            let Some((position, result)) = self.waiting.pop() else { return params };
            fresh.extend(result);
            if self.waiting.peek().is_none_or(|next| next.0 != position) {
                self.visit(needs, position, &fresh, &mut found);
                fresh.clear();
            }
        }
    }

    /// Adds to `found` what a node needs for its `fresh` results.
    fn visit(&mut self, needs: &mut Needs, position: u32, fresh: &[Value], found: &mut Vec<Value>) {
        let node = &self.function.nodes()[position as usize];
        if !std::mem::replace(&mut self.is_visited[position as usize], true) {
            match needs.operands(node, &self.live) {
                Some(needed) => found.extend(chosen(&node.operands, &needed)),
                None => found.extend(&node.operands),
            }
        } else if let (Some(carries), Some(first)) = (carries_of(node), node.results().next()) {
            let results: Vec<usize> = fresh.iter().map(|value| value.index() - first.index()).collect();
            let within = self.resumed.entry(position).or_insert_with(|| Within::new(needs, node, carries));
            found.extend(within.need(needs, &results).into_iter().map(|operand| node.operands[operand]));
        }
    }
}

/// The searches within the callees of one node.
struct Within<'f> {
    op: &'f Op,
    callees: Vec<Search<'f>>,
}

impl<'f> Within<'f> {
    fn new(needs: &Needs, node: &'f Node, carries: usize) -> Self {
        let callees = match &node.op {
            Op::While(op) => vec![Search::new(needs, &op.test, 0), Search::new(needs, &op.body, carries)],
            op => op.callees().into_iter().map(|callee| Search::new(needs, callee, carries)).collect(),
        };
        Self { op: &node.op, callees }
    }

    /// The positions of the further operands that these further results need.
    fn need(&mut self, needs: &mut Needs, results: &[usize]) -> Vec<usize> {
        let (mut tested, mut callees) = (Vec::new(), &mut self.callees[..]);
        if let Op::While(op) = self.op {
            tested = callees[0].need(needs, op.test.results().to_vec());
            callees = &mut callees[1..];
        }
        let skipped = usize::from(matches!(self.op, Op::Switch(_) | Op::WithSize(_)));
        let mut operands: Vec<usize> = (0..skipped).collect();
        for search in callees {
            let (function, carries) = (search.function, search.carries);
            // A loop that makes no step returns its first carries.
            let params = results.iter().filter(|&&result| result < carries).chain(&tested);
            let params = params.filter_map(|&position| function.params().nth(position));
            let found = params.chain(results.iter().map(|&result| function.results()[result])).collect();
            operands.extend(search.need(needs, found).into_iter().map(|param| param + skipped));
        }
        operands
    }
}
