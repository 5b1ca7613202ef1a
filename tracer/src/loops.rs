//! Makes loops from functions whose parameters and results are in any order.

use wengert_ir::{Dim, Function, Op, Result, Scan, While};
use wengert_tape::Tensor;

use crate::graph::build;
use crate::rules;

/// What a parameter of a loop's body is given, or what becomes of a result.
///
/// The carried parameters are fed by the carried results, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Carried,
    /// A row of an operand, or of a result.
    Row,
    Captured,
}

/// The roles of the parameters and results of a body.
pub(crate) struct Roles {
    pub params: Vec<Role>,
    pub results: Vec<Role>,
}

impl Roles {
    /// Those of a body that is in the order that the loop ops need.
    pub fn of(body: &Function, carries: usize, xs: usize) -> Self {
        let role = |k: usize, rows: usize| match k.checked_sub(carries) {
            None => Role::Carried,
            Some(k) if k < rows => Role::Row,
            Some(_) => Role::Captured,
        };
        let params = (0..body.params().len()).map(|k| role(k, xs)).collect();
        Self { params, results: (0..body.results().len()).map(|k| role(k, usize::MAX)).collect() }
    }

    pub fn scan(
        &self,
        body: &Function,
        len: &Dim,
        reverse: bool,
        operands: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let count = |role| self.params.iter().filter(|&&own| own == role).count();
        let body = self.sorted(body, &self.results)?;
        let scan =
            Scan { body, len: len.clone(), carries: count(Role::Carried), xs: count(Role::Row), reverse };
        self.run(Op::Scan(scan.into()), operands)
    }

    /// `test` takes what `body` takes.
    pub fn repeat(&self, test: &Function, body: &Function, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let repeat =
            While { test: self.sorted(test, &[Role::Row])?, body: self.sorted(body, &self.results)? };
        self.run(Op::While(repeat.into()), operands)
    }

    fn run(&self, op: Op, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        Ok(unsort(rules::apply(op, sort(operands, &self.params))?, &self.results))
    }

    fn sorted(&self, function: &Function, results: &[Role]) -> Result<Function> {
        if self.params.is_sorted() && results.is_sorted() {
            return Ok(function.clone());
        }
        build(function.base(), sort(function.param_types().to_vec(), &self.params), |graph, params| {
            Ok(sort(graph.inline(function, &unsort(params.to_vec(), &self.params))?, results))
        })
    }
}

fn sort<T>(items: Vec<T>, keys: &[impl Ord]) -> Vec<T> {
    let mut keyed: Vec<_> = keys.iter().zip(items).collect();
    keyed.sort_by_key(|&(key, _)| key);
    keyed.into_iter().map(|(_, item)| item).collect()
}

fn unsort<T>(items: Vec<T>, roles: &[Role]) -> Vec<T> {
    sort(items, &sort((0..roles.len()).collect(), roles))
}
