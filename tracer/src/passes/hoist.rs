//! Moves what is the same in every step out of a loop.
//!
//! An op without effects is total, so it may run although the loop makes no step. A `while` may
//! never end, and stays where it is. A foreign function may fail, and moves only if the loop surely makes a step.
//! Of what a branch in the loop computes, only library ops move, since they are dear.
//!
//! A check stays, so that it fails only if it is reached, and in its turn. But if it looks at the same tensor in every
//! step, such as a table of indices, that is reduced to a scalar beforehand.

use wengert_ir::{
    AxisSet, Binary, DType, Function, Node, Op, Operands, Reduction, Result, Scalar, Value, dim,
};

use super::Rewritten;
use crate::flow;
use crate::graph::{Emit, Few, Graph, is_view, rebuild, walk};

pub(super) fn hoist(function: &Function) -> Result<Function> {
    hoist_within(function, &mut Rewritten::default())
}

fn hoist_within(function: &Function, callees: &mut Rewritten) -> Result<Function> {
    rebuild(function, |graph, node, operands| match callees.callees(&node.op, hoist_within)? {
        ref op @ Op::Scan(ref scan) => hoist_from(graph, op, operands, scan.carries, scan.xs),
        ref op @ Op::While(_) => hoist_from(graph, op, operands, node.results().len(), 0),
        op => graph.push(op, &operands),
    })
}

/// A value of a loop's body.
#[derive(Clone, Copy)]
struct Place {
    inside: Value,
    /// The same value before the loop, if it does not change.
    outside: Option<Value>,
    layout: Layout,
    /// Whether it is a number, or integer arithmetic on numbers and positions, such as the counters of a random draw.
    is_counted: bool,
}

/// How a value that does not change can be read inside the loop.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    RowMajor,
    Strided,
    /// A reshape of a strided view, all of which is written out for a read by position.
    Copied,
}

impl Layout {
    /// That of a literal or a view.
    fn after(op: &Op, operand: Option<Self>) -> Self {
        match (op, operand) {
            (_, Some(Self::Copied)) | (Op::Reshape(_), Some(Self::Strided)) => Self::Copied,
            (Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_), _) => Self::Strided,
            _ => Self::RowMajor,
        }
    }
}

/// The loop's functions as they are rebuilt. They all take the same operands.
struct Loop {
    graphs: Vec<Graph>,
    operands: Operands,
    /// Whether it surely makes a step.
    steps: bool,
}

impl Loop {
    /// Makes `value` one more capture, and returns it as function `which` sees it.
    fn capture(&mut self, outer: &Graph, value: Value, which: usize) -> Place {
        self.operands.push(value);
        let params: Few<_> =
            self.graphs.iter_mut().map(|graph| graph.add_param(outer.ty(value).clone())).collect();
        Place { inside: params[which], outside: Some(value), layout: Layout::RowMajor, is_counted: false }
    }

    fn step(
        &mut self,
        outer: &mut Graph,
        which: usize,
        node: &Node,
        operands: &[Place],
    ) -> Result<Few<Place>> {
        let may_fail = !self.steps && flow::runs(&node.op, |op| matches!(op, Op::Foreign(_)));
        let may_not_end = flow::runs(&node.op, |op| matches!(op, Op::While(_)));
        let movable = !(node.op.has_effects() || may_fail || may_not_end);
        let outside = operands.iter().map(|place| place.outside).collect::<Option<Operands>>();
        if let (Op::Assert(_), Some(checked)) = (&node.op, &outside)
            && dim::number(&outer.ty(checked[0]).count()).is_some_and(|count| count > 1)
        {
            outer.site = node.site;
            let scalars = verdict(outer, checked)?;
            let inside: Operands =
                scalars.into_iter().map(|value| self.capture(outer, value, which).inside).collect();
            return self.graphs[which].copy(node, &inside).map(|_| Few::new());
        }
        let outside = outside.filter(|_| movable).map(|operands| outer.copy(node, &operands)).transpose()?;
        // A literal or a view costs nothing where it is used, and would be stored if it were captured.
        let is_counted = operands.iter().all(|place| place.is_counted)
            && match node.op {
                Op::Scalar(_) | Op::Iota { .. } => true,
                Op::Binary(Binary::Add | Binary::Mul) => {
                    self.graphs[which].ty(operands[0].inside).dtype == DType::I64
                }
                ref op => is_view(op),
            };
        let is_free = node.operands.is_empty() || is_view(&node.op) || is_counted;
        if let Some(outside) = outside.as_ref().filter(|_| !is_free) {
            return Ok(outside.iter().map(|&value| self.capture(outer, value, which)).collect());
        }
        let mut inside: Operands = operands.iter().map(|place| place.inside).collect();
        let (op, lifted) = lift_from_branches(outer, &node.op, operands)?;
        inside.extend(lifted.into_iter().map(|value| self.capture(outer, value, which).inside));
        let reads_by_position = |k: usize| match node.op {
            Op::Gather { .. } | Op::DynamicSlice { .. } => k == 0,
            _ => !node.op.callees().is_empty(),
        };
        for (k, place) in operands.iter().enumerate() {
            if let Some(table) =
                place.outside.filter(|_| place.layout == Layout::Copied && reads_by_position(k))
            {
                inside[k] = self.capture(outer, table, which).inside;
            }
        }
        // A read by position would write computed values out in every step.
        let layout = match node.op {
            Op::Binary(_) if is_counted => Layout::Copied,
            _ => Layout::after(&node.op, operands.first().map(|place| place.layout)),
        };
        self.graphs[which].site = node.site;
        let inside = self.graphs[which].push(op, &inside)?.into_iter().enumerate();
        Ok(inside
            .map(|(k, inside)| Place {
                inside,
                outside: outside.as_ref().map(|values| values[k]),
                layout,
                is_counted,
            })
            .collect())
    }
}

/// For the operands of a check: whether all of it holds, and the greatest witness of those elements that do not.
fn verdict(graph: &mut Graph, checked: &[Value]) -> Result<Operands> {
    let axes: AxisSet = (0..graph.ty(checked[0]).rank()).collect();
    let mut scalars = graph.push(Op::Reduce { kind: Reduction::All, axes }, &checked[..1])?;
    if let [ok, witness] = *checked {
        let least = graph.emit(Op::Scalar(Scalar::I64(i64::MIN)), &[])?;
        let witness = graph.emit(Op::Cast(DType::I64), &[witness])?;
        let offending = graph.emit(Op::Select, &[ok, least, witness])?;
        scalars.push(graph.emit(Op::Reduce { kind: Reduction::Max, axes }, &[offending])?);
    }
    Ok(scalars)
}

/// If `op` is a switch, computes in `outer` the library ops of its branches that are the same in every step. Returns
/// their results, and the op that takes those after its own operands.
fn lift_from_branches(outer: &mut Graph, op: &Op, operands: &[Place]) -> Result<(Op, Vec<Value>)> {
    let is_library = |node: &Node| matches!(node.op, Op::Library(_));
    let branches = match op {
        Op::Switch(branches) if branches.iter().flat_map(Function::nodes).any(is_library) => branches,
        _ => return Ok((op.clone(), Vec::new())),
    };
    // For each library op, in order: where its results start among those that were lifted, if they were.
    let (mut lifted, mut starts) = (Vec::new(), Vec::new());
    for branch in branches.iter() {
        walk(branch, operands[1..].iter().map(|place| place.outside), |node, operands| {
            let is_total =
                node.op.callees().is_empty() && !node.op.has_effects() && !matches!(node.op, Op::Foreign(_));
            let operands = operands.into_iter().collect::<Option<Operands>>().filter(|_| is_total);
            let results = operands.map(|operands| outer.copy(node, &operands)).transpose()?;
            if is_library(node) {
                starts.push(results.is_some().then_some(lifted.len()));
                lifted.extend(results.iter().flatten().copied());
            }
            Ok((0..node.results().len()).map(move |k| results.as_ref().map(|values| values[k])))
        })?;
    }
    let mut starts = starts.into_iter();
    let op = op.map_callees(|branch| {
        let mut graph = Graph::like(branch);
        let params = graph.params();
        let added: Vec<Value> =
            lifted.iter().map(|&value| graph.add_param(outer.ty(value).clone())).collect();
        let results = walk(branch, params, |node, operands| match is_library(node).then(|| starts.next()) {
            Some(Some(Some(start))) => Ok(added[start..][..node.results().len()].into()),
            _ => graph.copy(node, &operands),
        })?;
        graph.finish(branch.base(), results)
    })?;
    Ok((op, lifted))
}

fn hoist_from(outer: &mut Graph, op: &Op, operands: Operands, carries: usize, xs: usize) -> Result<Operands> {
    let (site, functions) = (outer.site, op.callees());
    let body = functions[functions.len() - 1];
    let is_fixed = |carry: usize| carry < carries && body.results()[carry].index() == carry;
    let graphs: Vec<_> = functions.iter().map(|function| Graph::like(function)).collect();
    let params = graphs[0].params();
    let steps = matches!(op, Op::Scan(scan) if dim::number(&scan.len).is_some_and(|len| len > 0));
    let mut rebuilt = Loop { graphs, operands: operands.clone(), steps };
    let mut results = Vec::new();
    for (which, function) in functions.iter().enumerate() {
        let place = |(k, &inside): (usize, &Value)| match is_fixed(k) {
            true => rebuilt.capture(outer, operands[k], which),
            false => Place {
                inside,
                outside: (k >= carries + xs).then_some(operands[k]),
                layout: Layout::RowMajor,
                is_counted: false,
            },
        };
        let arguments: Vec<_> = params.iter().enumerate().map(place).collect();
        results
            .push(walk(function, arguments, |node, operands| rebuilt.step(outer, which, node, &operands))?);
    }
    let mut finished = rebuilt.graphs.into_iter().zip(results);
    let op = op.map_callees(|old| {
        let (graph, results) = finished.next().expect("each callee has been rebuilt");
        graph.finish(old.base(), results.iter().map(|place| place.inside).collect())
    })?;
    outer.site = site;
    let results = outer.push(op, &rebuilt.operands)?.into_iter().enumerate();
    Ok(results.map(|(k, result)| if is_fixed(k) { operands[k] } else { result }).collect())
}
