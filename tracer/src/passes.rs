//! Rewrites from a function to a cheaper one with the same signature, results and effects.
//!
//! Invariant: no [`Pass`] changes a bit of a result, except that small linear algebra rounds in its own order.
//! Invariant: a pass takes time linear in the function, with its calls inlined.

mod algebra;
mod hoist;
mod liveness;
mod merge;
mod optional;
mod prune;
mod rounding;
mod simplify;
mod sizes;

use wengert_ir::{Function, Op, Result};

pub use self::optional::{apply_real_identities, narrow_products, strip_debugging, without_assignments};
pub(crate) use self::prune::{Effects, prune};
pub use self::prune::{first_results, without_effects};
pub use self::rounding::round_products;
pub(crate) use self::simplify::branch_taken;
pub use self::sizes::bind_sizes;
use crate::flow;

/// One rewrite that can be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Removes what matters only to derivatives: `stop_gradient`, `redirect`, `checkpoint` and `custom`.
    Strip,
    /// Replaces each call by its callee's nodes.
    Inline,
    /// Computes small values that depend on no parameter.
    Fold,
    /// Computes equal nodes once, and factorises a matrix once for all the ops on it.
    Share,
    /// Applies exact identities.
    Algebra,
    /// Turns factorisations and solves of small matrices into elementwise ops.
    SmallLinalg,
    /// Joins scans that compute the same carries, as a loop and its gradient do.
    MergeLoops,
    /// Moves what does not change out of loops.
    Hoist,
    /// Removes what no result or effect needs, carries included.
    Prune,
}

/// A set of passes. They run in a fixed order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passes(u16);

impl Passes {
    /// Every pass. The function that comes out is for running, and must not be differentiated.
    pub const ALL: Self = Self(u16::MAX);

    /// These passes and no others.
    pub fn only(passes: &[Pass]) -> Self {
        Self(passes.iter().fold(0, |bits, &pass| bits | 1 << pass as u16))
    }

    /// All of these but `pass`.
    pub fn without(self, pass: Pass) -> Self {
        Self(self.0 & !Self::only(&[pass]).0)
    }

    /// Those of these that are among `passes`.
    pub fn among(self, passes: &[Pass]) -> Self {
        Self(self.0 & Self::only(passes).0)
    }

    fn has(self, pass: Pass) -> bool {
        self.0 >> pass as u16 & 1 == 1
    }

    /// Runs the passes on `function` and on all that it calls.
    pub fn run(self, function: &Function) -> Result<Function> {
        let pruned = |function: Function| match self.has(Pass::Prune) {
            true => prune(&function, &vec![true; function.results().len()], Effects::Keep),
            false => Ok(function),
        };
        let mut function = simplify::simplify(function, self)?;
        let is_loop = |op: &Op| matches!(op, Op::Scan(_) | Op::While(_));
        if function.nodes().iter().any(|node| flow::runs(&node.op, is_loop)) {
            if self.has(Pass::MergeLoops) {
                function = merge::merge_scans(&function, self)?;
            }
            if self.has(Pass::Hoist) {
                function = hoist::hoist(&pruned(function)?)?;
            }
            function = simplify::simplify(&function, self)?;
        }
        pruned(function)
    }
}

/// Remembers what a pass made of each callee, so that a shared one is rewritten once.
#[derive(Default)]
pub(crate) struct Rewritten(hashbrown::HashMap<usize, (Function, Function)>);

impl Rewritten {
    /// `op` with `pass` applied to its callees.
    pub fn callees(
        &mut self,
        op: &Op,
        mut pass: impl FnMut(&Function, &mut Self) -> Result<Function>,
    ) -> Result<Op> {
        op.map_callees(|callee| {
            if let Some((_, done)) = self.0.get(&callee.address()) {
                return Ok(done.clone());
            }
            let done = pass(callee, self)?;
            // Holding the callee keeps its address from being used again.
            self.0.insert(callee.address(), (callee.clone(), done.clone()));
            Ok(done)
        })
    }
}
