//! One forward sweep that inlines, folds constants, applies identities and shares equal nodes.
//!
//! Each node is simplified as it is appended, so every rule sees operands that are already simple.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use smallvec::smallvec;
use wengert_ir::{
    Binary, Constant, DType, Function, Library, Node, Op, Operands, Result, Scalar, Type, Value, dim, shape,
};
use wengert_kernels::eval;
use wengert_runtime::Array;
use wengert_tape::seam::{self, Form};

use super::{Pass, Passes, Rewritten, algebra};
use crate::decomposition::decomposition;
use crate::graph::{Emit, Few, Graph, walk};

/// The most elements that folding reads or makes. A larger constant costs more to load than to compute.
const MAX_FOLDED: i64 = 1024;

pub(super) fn simplify(function: &Function, passes: Passes) -> Result<Function> {
    simplify_within(function, passes, &mut Rewritten::default())
}

fn simplify_within(function: &Function, passes: Passes, callees: &mut Rewritten) -> Result<Function> {
    let (graph, shared) = (Graph::like(function), HashTable::with_capacity(function.nodes().len()));
    let params = graph.params();
    let mut simplifier = Simplifier { graph, passes, callees, shared, hasher: DefaultHashBuilder::default() };
    let results = simplifier.inline(function, &params)?;
    simplifier.graph.finish(function.base(), results.into_vec())
}

struct Simplifier<'a> {
    graph: Graph,
    passes: Passes,
    callees: &'a mut Rewritten,
    /// The hash and position of each node that may be shared.
    shared: HashTable<(u64, u32)>,
    hasher: DefaultHashBuilder,
}

impl Simplifier<'_> {
    fn inline(&mut self, function: &Function, arguments: &[Value]) -> Result<Operands> {
        walk(function, arguments.iter().copied(), |node, operands| self.node(node, &operands)).map(Into::into)
    }

    fn node(&mut self, node: &Node, operands: &[Value]) -> Result<Operands> {
        self.graph.site = node.site;
        let passes = self.passes;
        let known = |pass| operands.first().filter(|_| passes.has(pass)).and_then(|&x| self.graph.splat(x));
        match &node.op {
            Op::Call(callee) if passes.has(Pass::Inline) => self.inline(callee, operands),
            Op::Checkpoint(callee) if passes.has(Pass::Strip) => self.inline(callee, operands),
            Op::Custom(custom) if passes.has(Pass::Strip) => self.inline(&custom.primal, operands),
            Op::StopGradient | Op::Redirect if passes.has(Pass::Strip) => Ok(smallvec![operands[0]]),
            Op::Switch(branches) if let Some(index) = known(Pass::Fold) => {
                self.inline(&branches[branch_taken(index, branches.len())], &operands[1..])
            }
            Op::Assert(_) if known(Pass::Fold) == Some(Scalar::Bool(true)) => Ok(Operands::new()),
            Op::Library(op) => self.library(op, operands),
            Op::Foreign(_) => self.share(node.op.clone(), operands),
            op if node.results().len() == 1 && op.callees().is_empty() && !op.has_effects() => {
                Ok(smallvec![self.emit(op.clone(), operands)?])
            }
            op => {
                let op =
                    self.callees.callees(op, |callee, callees| simplify_within(callee, passes, callees))?;
                self.share(op, operands)
            }
        }
    }

    /// Writes a small library op out. A larger one is given its factors, so that they can be shared and hoisted.
    fn library(&mut self, op: &Library, operands: &[Value]) -> Result<Operands> {
        if let Some(literal) =
            self.passes.has(Pass::Fold).then(|| self.fold(&(*op).into(), operands)).flatten()
        {
            return Ok(smallvec![self.emit(literal, &[])?]);
        }
        let types: Vec<Type> = operands.iter().map(|&value| self.graph.ty(value).clone()).collect();
        let is_small = seam::is_small(op, &types[0]);
        if is_small && self.passes.has(Pass::SmallLinalg) {
            let unrolled = decomposition(*op, Form::Unrolled, &types, self.graph.site);
            return self.inline(&unrolled.expect("a small op has a decomposition")?, operands);
        }
        // A named length may yet turn out to be small.
        let is_known = types[0].shape.last().and_then(dim::number).is_some();
        let is_large = !is_small && is_known && !seam::suits_lanes(&types[0]);
        let mut operands = Operands::from(operands);
        if let Some(factorise) =
            op.missing_factors(operands.len()).filter(|_| is_large && self.passes.has(Pass::Share))
        {
            operands.extend(self.share(factorise.into(), &[operands[0]])?);
        }
        self.share((*op).into(), &operands)
    }

    /// Appends a node, unless an equal one is there already.
    fn share(&mut self, op: Op, operands: &[Value]) -> Result<Operands> {
        // An assertion that has held once holds again.
        let repeats = op.has_effects() && !matches!(op, Op::Assert(_));
        if repeats || !self.passes.has(Pass::Share) {
            return self.graph.push(op, operands);
        }
        let key = ordered(&op, operands);
        let hash = self.hasher.hash_one((&op, &key));
        let nodes = self.graph.nodes();
        let equal = |&(other, node): &(u64, u32)| {
            other == hash
                && nodes[node as usize].op == op
                && ordered(&op, &nodes[node as usize].operands) == key
        };
        if let Some(&(_, node)) = self.shared.find(hash, equal) {
            return Ok(nodes[node as usize].results().collect());
        }
        self.shared.insert_unique(hash, (hash, nodes.len() as u32), |&(hash, _)| hash);
        self.graph.push(op, operands)
    }

    /// The literal that `op` gives, if its operands are literals and it is small.
    fn fold(&self, op: &Op, operands: &[Value]) -> Option<Op> {
        if let Op::Size(size) = op {
            return dim::number(size).map(|n| Op::Scalar(Scalar::I64(n)));
        }
        let literal = |&value: &Value| {
            self.graph.producer(value).filter(|node| match node.op {
                Op::Scalar(_) | Op::Constant(_) => true,
                _ => self.graph.splat(value).is_some(),
            })
        };
        let stays = matches!(op, Op::Broadcast(_) | Op::Barrier | Op::Redirect);
        if stays || operands.is_empty() || !operands.iter().all(|value| literal(value).is_some()) {
            return None;
        }
        let types: Few<_> = operands.iter().map(|&value| self.graph.ty(value)).collect();
        let result = shape::infer(op, &types).ok()?;
        if !types
            .iter()
            .copied()
            .chain([&result])
            .all(|ty| dim::number(&ty.count()).is_some_and(|n| n <= MAX_FOLDED))
        {
            return None;
        }
        let array = |value: &Value| {
            let element = self.graph.splat(*value).map(Array::scalar);
            eval(&literal(value)?.op, &mut Few::from_iter(element.filter(|_| !self.is_scalar(*value)))).ok()
        };
        let mut arrays = operands.iter().map(array).collect::<Option<Few<_>>>()?;
        let array = eval(op, &mut arrays).and_then(|array| array.contiguous()).ok()?;
        match result.rank() {
            0 => Some(Op::Scalar(array.element(0))),
            _ => Constant::new(result, array.bytes()?).ok().map(Op::Constant),
        }
    }

    fn is_scalar(&self, value: Value) -> bool {
        self.graph.producer(value).is_some_and(|node| matches!(node.op, Op::Scalar(_)))
    }
}

impl Emit for Simplifier<'_> {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn emit(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        if self.passes.has(Pass::Algebra)
            && let Some(simpler) = algebra::rewrite(self, &op, operands)?
        {
            return Ok(simpler);
        }
        if self.passes.has(Pass::Fold)
            && let Some(literal) = self.fold(&op, operands)
        {
            return self.emit(literal, &[]);
        }
        Ok(self.share(op, operands)?[0])
    }
}

/// The branch that a switch takes for `index`.
pub(crate) fn branch_taken(index: Scalar, branches: usize) -> usize {
    index.cast(DType::F64).to_f64().clamp(0.0, (branches - 1) as f64) as usize
}

/// The operands, sorted if their order does not matter.
fn ordered(op: &Op, operands: &[Value]) -> Operands {
    use Binary::{Add, And, Eq, Mul, Ne, Or, Xor};
    match (op, operands) {
        (Op::Binary(Add | Mul | And | Or | Xor | Eq | Ne), &[x, y]) => smallvec![x.min(y), x.max(y)],
        _ => operands.into(),
    }
}
