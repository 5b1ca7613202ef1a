//! Dead code: nodes, and the carries, operands and results of calls, branches and loops, that nothing needs.

use hashbrown::HashMap;
use wengert_ir::error::report;
use wengert_ir::{ErrorKind, Function, Node, Op, Operands, Result, Scan, While};

use super::liveness::Needs;
use crate::graph::{Few, Graph, chosen, count, spaced, walk};

/// What becomes of control outputs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effects {
    Keep,
    /// For a recomputation, whose effects have happened once already.
    Drop,
}

/// `function` with only the results that are set in `results`. All its parameters stay.
pub(crate) fn prune(function: &Function, results: &[bool], effects: Effects) -> Result<Function> {
    let mut pruner = Pruner { effects, needs: Needs::new(effects == Effects::Keep), shrunk: HashMap::new() };
    pruner.shrink(function, &vec![true; function.params().len()], results)
}

/// `function` with only its first `count` results.
pub fn first_results(function: &Function, count: usize) -> Result<Function> {
    prune(function, &(0..function.results().len()).map(|k| k < count).collect::<Vec<_>>(), Effects::Keep)
}

/// `function` without its effects, for a computation that is made again.
pub fn without_effects(function: &Function) -> Result<Function> {
    prune(function, &vec![true; function.results().len()], Effects::Drop)
}

/// A second call might give other results, and would repeat the effect.
fn refuse_foreign_effect(node: &Node) -> Result<()> {
    match &node.op {
        Op::Foreign(op) if op.is_effect => {
            let message = format!("a derivative would have to call `{}` again, which is an effect", op.name);
            let help = "call it outside the loop, branch or compiled function that is differentiated, and pass its result in";
            Err(report(ErrorKind::Derivative, message).at(node.site).help(help).into())
        }
        _ => Ok(()),
    }
}

/// A function's address, and flags for its parameters and its results.
type Key = (usize, Vec<bool>, Vec<bool>);

struct Pruner {
    effects: Effects,
    needs: Needs,
    shrunk: HashMap<Key, Function>,
}

impl Pruner {
    /// `function` with only these parameters and results.
    fn shrink(&mut self, function: &Function, params: &[bool], results: &[bool]) -> Result<Function> {
        let key = (function.address(), params.to_vec(), results.to_vec());
        if let Some(done) = self.shrunk.get(&key) {
            return Ok(done.clone());
        }
        let live = self.needs.values(function, results);
        let is_kept =
            |node: &Node| self.needs.must_run(node) || node.results().any(|value| live[value.index()]);
        if self.effects == Effects::Drop {
            function.nodes().iter().filter(|node| is_kept(node)).try_for_each(refuse_foreign_effect)?;
        }
        let stays = |node: &Node| is_kept(node) && node.op.callees().is_empty();
        if !params.iter().chain(results).any(|kept| !kept) && function.nodes().iter().all(stays) {
            return Ok(function.clone());
        }
        let mut graph = match params.contains(&false) {
            true => Graph::new(chosen(function.param_types(), params).cloned()),
            false => Graph::like(function),
        };
        let values = walk(function, spaced(graph.params(), params), |node, operands| -> Result<Few<_>> {
            if !self.needs.must_run(node) && !node.results().any(|value| live[value.index()]) {
                return Ok(node.results().map(|_| None).collect());
            }
            graph.site = node.site;
            let Some(needed) = self.needs.operands(node, &live) else {
                let whole = |callee: &Function| {
                    self.shrink(
                        callee,
                        &vec![true; callee.params().len()],
                        &vec![true; callee.results().len()],
                    )
                };
                let operands: Operands = operands.into_iter().flatten().collect();
                return Ok(graph
                    .push(node.op.map_callees(whole)?, &operands)?
                    .into_iter()
                    .map(Some)
                    .collect());
            };
            let mut kept: Vec<bool> = node.results().map(|value| live[value.index()]).collect();
            let op = self.shrink_op(&node.op, &needed, &mut kept)?;
            let operands: Operands = chosen(operands, &needed).flatten().collect();
            Ok(spaced(graph.push(op, &operands)?, &kept).collect())
        })?;
        let done = graph.finish(function.base(), chosen(values, results).flatten().collect())?;
        self.shrunk.insert(key, done.clone());
        Ok(done)
    }

    /// `op` on only the `needed` operands. A needed carry joins the `kept` results.
    fn shrink_op(&mut self, op: &Op, needed: &[bool], kept: &mut [bool]) -> Result<Op> {
        Ok(match op {
            Op::Scan(op) => {
                kept[..op.carries].copy_from_slice(&needed[..op.carries]);
                let (carries, xs) = (count(&needed[..op.carries]), count(&needed[op.carries..][..op.xs]));
                Op::Scan(
                    Scan { body: self.shrink(&op.body, needed, kept)?, carries, xs, ..(**op).clone() }.into(),
                )
            }
            Op::While(op) => {
                kept.copy_from_slice(&needed[..kept.len()]);
                let test = self.shrink(&op.test, needed, &[true])?;
                Op::While(While { test, body: self.shrink(&op.body, needed, kept)? }.into())
            }
            Op::Switch(_) | Op::WithSize(_) => {
                op.map_callees(|branch| self.shrink(branch, &needed[1..], kept))?
            }
            _ => op.map_callees(|callee| self.shrink(callee, needed, kept))?,
        })
    }
}
