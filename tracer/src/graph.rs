//! What every rewrite of a function uses: a walk over the old one, and a builder for the new one.

use smallvec::SmallVec;
use wengert_ir::{
    Binary, Builder, DType, Dim, Function, Node, Op, Operands, Result, Scalar, Shape, Site, Type, Value, dim,
};

/// The operands or results of one node.
pub(crate) type Few<T> = SmallVec<[T; 4]>;

/// Interprets `function` over any kind of value. `step` gives a node's results from its operands.
///
/// A value is moved into its last use, so an array there can be overwritten.
pub(crate) fn walk<T: Clone, R: IntoIterator<Item = T>>(
    function: &Function,
    arguments: impl IntoIterator<Item = T>,
    mut step: impl FnMut(&Node, Few<T>) -> Result<R>,
) -> Result<Vec<T>> {
    let mut slots: Vec<(u32, Option<T>)> = vec![(0, None); function.value_count()];
    let uses = function.nodes().iter().flat_map(|node| &node.operands).chain(function.results());
    uses.for_each(|value| slots[value.index()].0 += 1);
    let store = |(uses, slot): &mut (u32, Option<T>), item| *slot = (*uses > 0).then_some(item);
    let load = |(uses, slot): &mut (u32, Option<T>)| {
        *uses -= 1;
        if *uses == 0 { slot.take() } else { slot.clone() }.expect("a value is defined before it is used")
    };
    function.params().zip(arguments).for_each(|(param, item)| store(&mut slots[param.index()], item));
    for node in function.nodes() {
        let operands = node.operands.iter().map(|value| load(&mut slots[value.index()])).collect();
        node.results()
            .zip(step(node, operands)?)
            .for_each(|(value, item)| store(&mut slots[value.index()], item));
    }
    Ok(function.results().iter().map(|value| load(&mut slots[value.index()])).collect())
}

/// The items whose flags are set.
pub(crate) fn chosen<T>(items: impl IntoIterator<Item = T>, flags: &[bool]) -> impl Iterator<Item = T> {
    items.into_iter().zip(flags).filter_map(|(item, &flag)| flag.then_some(item))
}

/// The inverse of [`chosen`]: the next item for each flag that is set, and `None` for the others.
pub(crate) fn spaced<T>(
    items: impl IntoIterator<Item = T>,
    flags: &[bool],
) -> impl Iterator<Item = Option<T>> {
    let mut items = items.into_iter();
    flags.iter().map(move |&flag| if flag { items.next() } else { None })
}

/// How many flags are set.
pub(crate) fn count(flags: &[bool]) -> usize {
    flags.iter().filter(|&&flag| flag).count()
}

/// Whether each element of the result depends only on the matching elements of the operands.
pub(crate) fn is_elementwise(op: &Op) -> bool {
    matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_))
}

/// Whether the op only changes how its operand is indexed.
pub(crate) fn is_view(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_))
}

/// A function under construction, which can say where a value came from.
pub(crate) struct Graph {
    builder: Builder,
    /// For each value, the node that made it.
    producers: Vec<Option<u32>>,
    /// The user's line for new nodes.
    pub site: Option<Site>,
}

impl Graph {
    pub fn new(params: impl IntoIterator<Item = Type>) -> Self {
        Self::on(Builder::new(params))
    }

    /// Starts a function with the parameters of `model`.
    pub fn like(model: &Function) -> Self {
        Self::on(Builder::like(model))
    }

    fn on(builder: Builder) -> Self {
        Self { producers: vec![None; builder.params().len()], builder, site: None }
    }

    /// The parameters that it started with.
    pub fn params(&self) -> Vec<Value> {
        self.builder.params().collect()
    }

    pub fn add_param(&mut self, ty: Type) -> Value {
        self.producers.push(None);
        self.builder.add_param(ty)
    }

    pub fn ty(&self, value: Value) -> &Type {
        self.builder.ty(value)
    }

    pub fn nodes(&self) -> &[Node] {
        self.builder.nodes()
    }

    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers[value.index()].map(|node| &self.nodes()[node as usize])
    }

    /// The number that all of a value's elements are known to be.
    pub fn splat(&self, value: Value) -> Option<Scalar> {
        let node = self.producer(value)?;
        match node.op {
            Op::Scalar(scalar) => Some(scalar),
            Op::Broadcast(_) => match self.producer(node.operands[0])?.op {
                Op::Scalar(scalar) => Some(scalar),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Operands> {
        let node = self.nodes().len() as u32;
        let results = self.builder.push(op, operands, self.site)?;
        self.producers.extend(results.iter().map(|_| Some(node)));
        Ok(results)
    }

    /// Appends another function's node, on new operands.
    pub fn copy(&mut self, node: &Node, operands: &[Value]) -> Result<Operands> {
        self.site = node.site;
        self.push(node.op.clone(), operands)
    }

    /// Appends all of a function's nodes.
    pub fn inline(&mut self, function: &Function, arguments: &[Value]) -> Result<Vec<Value>> {
        walk(function, arguments.iter().copied(), |node, operands| self.copy(node, &operands))
    }

    pub fn finish(self, base: &str, results: Vec<Value>) -> Result<Function> {
        self.builder.finish(base, results)
    }
}

/// Shorthands for whatever can append an op of one result.
pub(crate) trait Emit {
    fn graph(&self) -> &Graph;

    fn emit(&mut self, op: Op, operands: &[Value]) -> Result<Value>;

    fn shape(&self, value: Value) -> Shape {
        self.graph().ty(value).shape.clone()
    }

    fn binary(&mut self, op: Binary, x: Value, y: Value) -> Result<Value> {
        self.emit(Op::Binary(op), &[x, y])
    }

    fn select(&mut self, mask: Value, yes: Value, no: Value) -> Result<Value> {
        self.emit(Op::Select, &[mask, yes, no])
    }

    fn number(&mut self, dtype: DType, number: f64) -> Result<Value> {
        self.emit(Op::Scalar(Scalar::F64(number).cast(dtype)), &[])
    }

    fn size(&mut self, size: Dim) -> Result<Value> {
        self.emit(dim::number(&size).map_or(Op::Size(size), |n| Op::Scalar(Scalar::I64(n))), &[])
    }

    fn zeros(&mut self, ty: &Type) -> Result<Value> {
        let zero = self.number(ty.dtype, 0.0)?;
        self.broadcast(zero, ty.shape.clone())
    }

    fn broadcast(&mut self, x: Value, shape: Shape) -> Result<Value> {
        if self.graph().ty(x).shape == shape { Ok(x) } else { self.emit(Op::Broadcast(shape), &[x]) }
    }

    fn reshape(&mut self, x: Value, shape: Shape) -> Result<Value> {
        if self.graph().ty(x).shape == shape { Ok(x) } else { self.emit(Op::Reshape(shape), &[x]) }
    }

    fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        if from == to {
            return Ok(x);
        }
        let mut axes: SmallVec<_> = (0..self.graph().ty(x).rank()).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        self.emit(Op::Transpose(axes), &[x])
    }
}

impl Emit for Graph {
    fn graph(&self) -> &Graph {
        self
    }

    fn emit(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.push(op, operands)?[0])
    }
}

/// `function` with each node replaced by what `step` appends.
pub(crate) fn rebuild(
    function: &Function,
    mut step: impl FnMut(&mut Graph, &Node, Operands) -> Result<Operands>,
) -> Result<Function> {
    let mut graph = Graph::like(function);
    let results = walk(function, graph.params(), |node, operands| {
        graph.site = node.site;
        step(&mut graph, node, operands)
    })?;
    graph.finish(function.base(), results)
}

/// A function of `params`, whose results `body` appends.
pub(crate) fn build(
    base: &str,
    params: impl IntoIterator<Item = Type>,
    body: impl FnOnce(&mut Graph, &[Value]) -> Result<Vec<Value>>,
) -> Result<Function> {
    let mut graph = Graph::new(params);
    let params = graph.params();
    let results = body(&mut graph, &params)?;
    graph.finish(base, results)
}
