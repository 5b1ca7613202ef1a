//! Functions, and the only way to make one.
//!
//! Invariant: a [`Function`] is immutable and well typed, because its [`Builder`] runs the shape rule
//! of each node, and a node can name only values that precede it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::error::{ErrorKind, Result, Site, locate, report};
use crate::{Op, Type, names, shape, text};

/// The most functions that can lie one within another, as callees, branches or loop bodies.
pub const MAX_NESTING: usize = 64;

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
    #[inline]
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
    has_loops: bool,
    waits_for: Option<usize>,
    depth: usize,
    digest: OnceLock<[u8; 32]>,
}

/// A function under construction.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    params: usize,
    types: Vec<Type>,
    nodes: Vec<Node>,
    /// Parameters declared after the first node. `finish` moves them to the front.
    late_params: Vec<Value>,
    param_names: Arc<[String]>,
}

impl Builder {
    /// Starts a function of parameters of these types.
    pub fn new(params: impl IntoIterator<Item = Type>) -> Self {
        let types: Vec<Type> = params.into_iter().collect();
        Self { params: types.len(), types, ..Self::default() }
    }

    /// Starts a function with the parameters of `model`, and their names.
    pub fn like(model: &Function) -> Self {
        Self {
            param_names: model.0.body.param_names.clone(),
            ..Self::new(model.param_types().iter().cloned())
        }
    }

    /// Adds a parameter, at any time. If there are nodes already, `finish` numbers the values anew.
    pub fn add_param(&mut self, ty: Type) -> Value {
        let value = Value(self.types.len() as u32);
        self.types.push(ty);
        if self.nodes.is_empty() {
            self.params += 1;
        } else {
            self.late_params.push(value);
        }
        value
    }

    /// Suggests names for the first parameters. They are no part of the function's identity.
    pub fn name_params(&mut self, names: impl IntoIterator<Item = String>) {
        self.param_names = names.into_iter().collect();
    }

    /// The nodes so far.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The parameters that were declared before the first node.
    pub fn params(&self) -> impl ExactSizeIterator<Item = Value> + DoubleEndedIterator + Clone + use<> {
        (0..self.params as u32).map(Value)
    }

    /// The type of a value made so far.
    #[inline]
    pub fn ty(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    fn known(&self, value: Value) -> Result<&Type> {
        let foreign = || report(ErrorKind::Malformed, "a value from outside the function is used").into();
        self.types.get(value.index()).ok_or_else(foreign)
    }

    /// Appends a node and returns its results.
    pub fn push(&mut self, op: Op, operands: &[Value], site: Option<Site>) -> Result<Operands> {
        let first = self.types.len() as u32;
        self.push_types(&op, operands).map_err(|error| locate(error, site))?;
        let node = Node {
            op,
            operands: Operands::from_slice(operands),
            site,
            results: first..self.types.len() as u32,
        };
        let results = node.results().collect();
        self.nodes.push(node);
        Ok(results)
    }

    /// Appends the types of the results of `op`.
    #[inline]
    fn push_types(&mut self, op: &Op, operands: &[Value]) -> Result<()> {
        let ty = match (op, operands) {
            (Op::Unary(_), &[x]) => shape::infer(op, &[self.known(x)?])?,
            (Op::Binary(_), &[x, y]) => shape::infer(op, &[self.known(x)?, self.known(y)?])?,
            _ => {
                let types = operands.iter().map(|&value| self.known(value));
                let results = shape::infer_all(op, &types.collect::<Result<SmallVec<[_; 4]>>>()?)?;
                self.types.extend(results);
                return Ok(());
            }
        };
        self.types.push(ty);
        Ok(())
    }

    /// Ends the function. `base` is the start of its name, and is made an identifier if it is not one.
    pub fn finish(mut self, base: &str, mut results: Vec<Value>) -> Result<Function> {
        results.iter().try_for_each(|&value| self.known(value).map(drop))?;
        if !self.late_params.is_empty() {
            self.move_params_first(&mut results);
        }
        self.types[..self.params].iter().try_for_each(crate::check_size)?;
        let has_effects = self.nodes.iter().any(|node| node.op.has_effects());
        let has_loops = self.nodes.iter().any(|node| node.op.has_loops());
        let within = self.nodes.iter().flat_map(|node| node.op.functions());
        let depth = 1 + within.map(|function| function.0.depth).max().unwrap_or(0);
        if depth > MAX_NESTING {
            let message = format!("calls, branches and loops are nested more than {MAX_NESTING} deep");
            return Err(report(ErrorKind::Unsupported, message).into());
        }
        let base = if names::is_identifier(base) { base.to_owned() } else { names::derive(base) };
        let waits_for = has_effects.then(|| self.nodes.iter().find_map(|node| node.op.waits_for())).flatten();
        let digest = OnceLock::new();
        Ok(Function(Arc::new(Definition {
            base,
            body: self,
            results,
            has_effects,
            has_loops,
            waits_for,
            depth,
            digest,
        })))
    }

    fn move_params_first(&mut self, results: &mut [Value]) {
        let (early, late) = (self.params as u32, std::mem::take(&mut self.late_params));
        let moved = |value: Value| match late.binary_search(&value) {
            _ if value.0 < early => value,
            Ok(rank) => Value(early + rank as u32),
            Err(before) => Value(value.0 + (late.len() - before) as u32),
        };
        let mut types = vec![Type::scalar(crate::DType::Bool); self.types.len()];
        for (old, ty) in self.types.drain(..).enumerate() {
            types[moved(Value(old as u32)).index()] = ty;
        }
        (self.types, self.params) = (types, self.params + late.len());
        let mut next = self.params as u32;
        for node in &mut self.nodes {
            node.operands.iter_mut().for_each(|value| *value = moved(*value));
            node.results = next..next + node.results.len() as u32;
            next = node.results.end;
        }
        results.iter_mut().for_each(|value| *value = moved(*value));
    }
}

impl Function {
    /// The start of its name.
    pub fn base(&self) -> &str {
        &self.0.base
    }

    /// Its base, `_`, and 11 letters and digits that encode 64 bits of its [digest](Function::digest).
    pub fn name(&self) -> String {
        names::hashed(self.base(), self.digest())
    }

    /// The SHA-256 of its structure, types, constants, effects and callees, without names or sites.
    pub fn digest(&self) -> &[u8; 32] {
        self.0.digest.get_or_init(|| text::print::digest(self))
    }

    /// A number that only this function and its clones have, while any of them lives.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The parameters' names: identifiers, all different.
    pub fn param_names(&self) -> Vec<String> {
        let given = &self.0.body.param_names;
        names::distinct(self.params().map(|param| match given.get(param.index()) {
            Some(name) if names::is_identifier(name) => name.clone(),
            Some(name) => names::derive(name),
            None if self.params().len() == 1 => "x".to_owned(),
            None => format!("x{}", param.index()),
        }))
    }

    /// The same function with these names for its first parameters.
    pub fn with_param_names(&self, names: Vec<String>) -> Self {
        let Definition { base, body, results, digest, .. } = &*self.0;
        let body = Builder { param_names: names.into(), ..body.clone() };
        let (base, results, digest) = (base.clone(), results.clone(), digest.clone());
        Self(Arc::new(Definition { base, body, results, digest, ..*self.0 }))
    }

    /// The parameters.
    pub fn params(&self) -> impl ExactSizeIterator<Item = Value> + DoubleEndedIterator + Clone + use<> {
        self.0.body.params()
    }

    /// The parameters' types.
    #[inline]
    pub fn param_types(&self) -> &[Type] {
        &self.0.body.types[..self.0.body.params]
    }

    /// The nodes, in program order.
    #[inline]
    pub fn nodes(&self) -> &[Node] {
        &self.0.body.nodes
    }

    /// The values that it returns.
    #[inline]
    pub fn results(&self) -> &[Value] {
        &self.0.results
    }

    /// The results' types.
    pub fn result_types(&self) -> impl ExactSizeIterator<Item = &Type> + Clone {
        self.results().iter().map(|&value| self.ty(value))
    }

    /// The type of one of its values.
    #[inline]
    pub fn ty(&self, value: Value) -> &Type {
        self.0.body.ty(value)
    }

    /// How many values it has.
    pub fn value_count(&self) -> usize {
        self.0.body.types.len()
    }

    /// The type of each of its values.
    pub(crate) fn value_types(&self) -> &[Type] {
        &self.0.body.types
    }

    /// Whether it has control outputs.
    pub fn has_effects(&self) -> bool {
        self.0.has_effects
    }

    /// Whether it, or a callee, has a loop.
    pub fn has_loops(&self) -> bool {
        self.0.has_loops
    }

    /// The number of replicas that its collectives wait for, if it has any.
    pub fn waits_for(&self) -> Option<usize> {
        self.0.waits_for
    }

    /// The nodes that run for their effects, in the order that they run.
    pub fn control_outputs(&self) -> impl Iterator<Item = &Node> {
        self.nodes().iter().filter(|node| node.op.has_effects())
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.value_count() == other.value_count() && self.digest() == other.digest())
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
