//! Batching: from a function of one example to a function of a whole axis of them.
//!
//! Invariant: a value that is the same in every lane is computed once.
//! Invariant: the derivatives of the batched function are the batched derivatives.

mod control;
mod idle;
mod rules;

use wengert_ir::{Custom, Dim, Function, Result, Shape, Type, Value};

use crate::graph::{Emit, Graph, walk};

/// A value of one example, as the batched function holds it.
#[derive(Clone, Copy)]
pub(crate) struct Lanes {
    pub value: Value,
    /// The axis of `value` that runs over the examples, unless they all share it.
    pub axis: Option<usize>,
}

impl Lanes {
    fn shared(value: Value) -> Self {
        Self { value, axis: None }
    }

    fn first(value: Value) -> Self {
        Self { value, axis: Some(0) }
    }

    fn first_if(value: Value, varies: bool) -> Self {
        Self { value, axis: varies.then_some(0) }
    }

    fn varies(&self) -> bool {
        self.axis.is_some()
    }
}

/// A batched function under construction.
pub(crate) struct Batcher {
    pub graph: Graph,
    /// The number of examples.
    size: Dim,
    ready_rules: ReadyRules,
}

/// Rewrites the rules of a custom op while they are still functions of one example. That takes derivatives, of which
/// batching knows nothing.
pub(crate) type ReadyRules = fn(&Custom) -> Result<Custom>;

impl Batcher {
    /// Starts a function with a parameter for each of `types`, with the examples on `axes`.
    pub fn new(
        size: &Dim,
        types: &[Type],
        axes: impl IntoIterator<Item = Option<usize>>,
        ready_rules: ReadyRules,
    ) -> (Self, Vec<Lanes>) {
        let mut graph = Graph::new([]);
        let param = |(ty, axis): (&Type, Option<usize>)| {
            let mut ty = ty.clone();
            axis.inspect(|&axis| ty.shape.insert(axis, size.clone()));
            Lanes { value: graph.add_param(ty), axis }
        };
        let params = types.iter().zip(axes).map(param).collect();
        (Self { graph, size: size.clone(), ready_rules }, params)
    }

    /// Appends the batched nodes of `function`.
    pub fn inline(&mut self, function: &Function, arguments: &[Lanes]) -> Result<Vec<Lanes>> {
        walk(function, arguments.iter().copied(), |node, operands| {
            self.graph.site = node.site;
            if operands.iter().any(Lanes::varies) {
                return self.rule(&node.op, &operands);
            }
            let values: Vec<_> = operands.iter().map(|x| x.value).collect();
            Ok(self.graph.copy(node, &values)?.into_iter().map(Lanes::shared).collect())
        })
    }

    /// The shape of one example.
    pub fn lane_shape(&self, x: Lanes) -> Shape {
        let mut shape = self.graph.shape(x.value);
        x.axis.inspect(|&axis| drop(shape.remove(axis)));
        shape
    }

    /// `x` with the examples on `axis`, repeated if they share it.
    pub fn on_axis(&mut self, x: Lanes, axis: usize) -> Result<Value> {
        let mut shape = self.lane_shape(x);
        shape.insert(axis, self.size.clone());
        let value = if axis == 0 && !x.varies() { x.value } else { self.lifted(x, axis)? };
        self.graph.broadcast(value, shape)
    }

    /// `x` with the examples on `axis`, which has length 1 if they share it.
    fn lifted(&mut self, x: Lanes, axis: usize) -> Result<Value> {
        let Some(from) = x.axis else {
            let mut shape = self.lane_shape(x);
            shape.insert(axis, 1.into());
            return self.graph.reshape(x.value, shape);
        };
        self.graph.move_axis(x.value, from, axis)
    }

    /// `x` with the examples first, and axes of length 1 after them that give an example `rank` axes.
    fn with_rank(&mut self, x: Lanes, rank: usize) -> Result<Value> {
        let value = self.lifted(x, 0)?;
        let mut shape = self.graph.shape(value);
        shape.insert_many(1, std::iter::repeat_n(1.into(), rank + 1 - shape.len()));
        self.graph.reshape(value, shape)
    }

    /// The values, with the examples first in those that are set in `varying`. The others are shared.
    fn arrange(&mut self, values: &[Lanes], varying: &[bool]) -> Result<Vec<Value>> {
        let arranged = |(&x, &varies): (&Lanes, &bool)| if varies { self.on_axis(x, 0) } else { Ok(x.value) };
        values.iter().zip(varying).map(arranged).collect()
    }

    /// A new function of `types`, with the examples first in those that are set in `varying`.
    fn function(
        &self,
        base: &str,
        types: &[Type],
        varying: &[bool],
        body: impl FnOnce(&mut Self, &[Lanes]) -> Result<Vec<Value>>,
    ) -> Result<Function> {
        let (mut inner, params) =
            Self::new(&self.size, types, varying.iter().map(|varies| varies.then_some(0)), self.ready_rules);
        inner.graph.site = self.graph.site;
        let results = body(&mut inner, &params)?;
        inner.graph.finish(base, results)
    }

    /// `callee` batched, with the examples first in the `params` and `results` that are set.
    fn callee(&self, callee: &Function, params: &[bool], results: &[bool]) -> Result<Function> {
        self.function(callee.base(), callee.param_types(), params, |inner, params| {
            let values = inner.inline(callee, params)?;
            inner.arrange(&values, results)
        })
    }
}
