//! Functions, and the only way to make one.
//!
//! Invariant: a [`Function`] is immutable and well typed, because its [`Builder`] runs the shape rule
//! of each node, and a node can name only values that precede it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{ErrorKind, Result, Site, locate, report};
use crate::{Op, Type, shape};

/// A value within one function. The parameters come first, then each node's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

impl Value {
    /// Its position among the function's values.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A short list of values.
pub type Operands = SmallVec<[Value; 4]>;

/// One application of a primitive.
#[derive(Clone, Debug)]
pub struct Node {
    /// The primitive.
    pub op: Op,
    /// Its operands.
    pub operands: Operands,
    /// The user's line that made it. It is no part of the function's identity.
    pub site: Option<Site>,
    results: std::ops::Range<u32>,
}

impl Node {
    /// The values that it defines.
    pub fn results(&self) -> impl ExactSizeIterator<Item = Value> + DoubleEndedIterator + Clone + use<> {
        self.results.clone().map(Value)
    }
}

/// A straight line of nodes, from parameters to results. Cloning is cheap.
#[derive(Clone)]
pub struct Function(Arc<Definition>);

struct Definition {
    base: String,
    body: Builder,
    results: Vec<Value>,
    has_effects: bool,
}

/// A function under construction.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    params: usize,
    types: Vec<Type>,
    nodes: Vec<Node>,
}

impl Builder {
    /// Starts a function of parameters of these types.
    pub fn new(params: impl IntoIterator<Item = Type>) -> Self {
        let types: Vec<Type> = params.into_iter().collect();
        Self { params: types.len(), types, nodes: Vec::new() }
    }

    /// The parameters.
    pub fn params(&self) -> impl ExactSizeIterator<Item = Value> + Clone + use<> {
        (0..self.params as u32).map(Value)
    }

    /// The type of a value made so far.
    pub fn ty(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    fn known(&self, value: Value) -> Result<&Type> {
        let foreign = || report(ErrorKind::Malformed, "a value from outside the function is used").into();
        self.types.get(value.index()).ok_or_else(foreign)
    }

    /// Appends a node and returns its results.
    pub fn push(&mut self, op: Op, operands: &[Value], site: Option<Site>) -> Result<Operands> {
        let types = operands.iter().map(|&value| self.known(value)).collect::<Result<SmallVec<[_; 4]>>>();
        let results = types.and_then(|types| shape::infer_all(&op, &types)).map_err(|e| locate(e, site))?;
        let first = self.types.len() as u32;
        self.types.extend(results);
        let node = Node { op, operands: operands.into(), site, results: first..self.types.len() as u32 };
        let results = node.results().collect();
        self.nodes.push(node);
        Ok(results)
    }

    /// Ends the function. `base` is the start of its name.
    pub fn finish(self, base: &str, results: Vec<Value>) -> Result<Function> {
        results.iter().try_for_each(|&value| self.known(value).map(drop))?;
        self.types[..self.params].iter().try_for_each(shape::check_size)?;
        let has_effects = self.nodes.iter().any(|node| node.op.has_effects());
        Ok(Function(Arc::new(Definition { base: base.to_owned(), body: self, results, has_effects })))
    }
}

impl Function {
    /// The start of its name.
    pub fn base(&self) -> &str {
        &self.0.base
    }

    /// The parameters.
    pub fn params(&self) -> impl ExactSizeIterator<Item = Value> + Clone + use<> {
        self.0.body.params()
    }

    /// The parameters' types.
    pub fn param_types(&self) -> &[Type] {
        &self.0.body.types[..self.0.body.params]
    }

    /// The nodes, in program order.
    pub fn nodes(&self) -> &[Node] {
        &self.0.body.nodes
    }

    /// The values that it returns.
    pub fn results(&self) -> &[Value] {
        &self.0.results
    }

    /// The results' types.
    pub fn result_types(&self) -> impl ExactSizeIterator<Item = &Type> + Clone {
        self.results().iter().map(|&value| self.ty(value))
    }

    /// The type of one of its values.
    pub fn ty(&self, value: Value) -> &Type {
        self.0.body.ty(value)
    }

    /// How many values it has.
    pub fn value_count(&self) -> usize {
        self.0.body.types.len()
    }

    /// Whether it has control outputs.
    pub fn has_effects(&self) -> bool {
        self.0.has_effects
    }

    /// The nodes that run for their effects, in the order that they run.
    pub fn control_outputs(&self) -> impl Iterator<Item = &Node> {
        self.nodes().iter().filter(|node| node.op.has_effects())
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b): (&Node, &Node)| a.op == b.op && a.operands == b.operands;
        Arc::ptr_eq(&self.0, &other.0)
            || (self.param_types() == other.param_types()
                && self.results() == other.results()
                && self.nodes().len() == other.nodes().len()
                && self.nodes().iter().zip(other.nodes()).all(same))
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.value_count(), self.results()).hash(state);
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.base())
    }
}
