//! A linear solver as one op, whose derivatives are more solves. `rules/system.rs` has those.

use wengert_ir::error::report;
use wengert_ir::{Custom, ErrorKind, Op, Result, System, Type};
use wengert_tape::Tensor;

use crate::environment::Environment;
use crate::record::{Params, Session};
use crate::rules;

/// A map from a list of tensors to a list of the same types.
pub type Product<'a> = &'a dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>>;

/// A matrix, by what it does.
#[derive(Clone, Copy)]
pub struct Operator<'a> {
    /// Multiplies by it. Derivatives reach what this captures.
    pub product: Product<'a>,
    /// Divides by it. It is never differentiated, and nothing checks its answer.
    pub solve: Product<'a>,
}

/// A solver that is traced once, for any number of right-hand sides.
pub struct LinearSystem {
    op: Op,
    environment: Environment,
}

impl LinearSystem {
    /// For right-hand sides of these `types`. A matrix with no `transposed` is symmetric.
    pub fn new(types: Vec<Type>, own: Operator<'_>, transposed: Option<Operator<'_>>) -> Result<Self> {
        let mut session = Session::default();
        let mut trace = |body: Product<'_>| session.trace(Params::of(types.clone()), &mut |v| body(v));
        let mut drafts = vec![("solve", trace(own.solve)?), ("product", trace(own.product)?)];
        if let Some(Operator { product, solve }) = transposed {
            drafts.extend([("transposed_product", trace(product)?), ("transposed_solve", trace(solve)?)]);
        }
        if drafts.iter().any(|(_, draft)| draft.assigns()) {
            return Err(report(ErrorKind::Derivative, "a solver cannot assign a variable").into());
        }
        let functions: Vec<_> =
            drafts.into_iter().map(|(base, draft)| session.finish(base, draft)).collect::<Result<_>>()?;
        let (primal, product) = (&functions[0], &functions[1]);
        let system = System {
            product: product.clone(),
            transposed_product: functions.get(2).unwrap_or(product).clone(),
            transposed_solve: functions.get(3).unwrap_or(primal).clone(),
        };
        let op = Custom { linear: true, system: Some(system), ..Custom::of(primal.clone(), types.len()) };
        Ok(Self { op: Op::Custom(op.into()), environment: session.environment })
    }

    /// The `v` whose product is `b`.
    pub fn solve(&self, b: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.environment.call(b, |operands| rules::apply(self.op.clone(), operands))
    }
}
