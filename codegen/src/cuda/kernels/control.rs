//! Loops and branches on large tensors, which the host drives. Each carry has one buffer, which the body
//! updates in place or computes straight into where it can, and otherwise copies into at its end.

use hashbrown::{HashMap, HashSet};
use wengert_ir::{Binary, Result, Scalar};

use super::Command;
use super::lower::{Home, Lowerer, Scope};
use crate::cpu::lower::updated_param;
use crate::plan::graph::{Id, Kind, Loop, Map, Node, Region};
use crate::plan::loops::Buffer;

/// The steps of a loop whose test is that a counter has not reached a constant, as a scan's is.
fn trips(region: &Region, node: &Node, Loop { test, body }: &Loop) -> Option<u64> {
    let constant =
        |node: &Node| if let Kind::Scalar(Scalar::I64(value)) = node.kind { Some(value) } else { None };
    let on_counter = |region: &Region, id: Id| match (&region[id].kind, &region[id].operands[..]) {
        (&Kind::Map(Map::Binary(op)), &[counter, other]) => match region[counter].kind {
            Kind::Param(position) => Some((op, position, constant(&region[other])?)),
            _ => None,
        },
        _ => None,
    };
    let (Binary::Ne, counter, end) = on_counter(test, test.results[0])? else { return None };
    let (step, start) =
        (on_counter(body, *body.results.get(counter)?)?, constant(&region[node.operands[counter]])?);
    let distance = match step {
        _ if test.has_effects() || step.1 != counter => None,
        (Binary::Add, _, 1) => end.checked_sub(start),
        (Binary::Sub, _, 1) => start.checked_sub(end),
        _ => None,
    };
    distance?.try_into().ok()
}

impl Lowerer {
    /// Lowers a loop or a switch, and gives its results their homes.
    pub fn control(&mut self, scope: &mut Scope<'_>, id: Id) -> Result<()> {
        if self.mapped_control(scope, id)? {
            return Ok(());
        }
        let (region, node) = (scope.region, &scope.region[id]);
        let params = node.operands.iter().map(|&operand| Home::lent(self.buffer(scope, operand))).collect();
        let targets = match &node.kind {
            Kind::Loop(repeat) => self.repeat(scope, node, repeat, params)?,
            Kind::Switch(branches) => self.switch(scope, node, branches, params)?,
            _ => unreachable!("`{}` is not control flow", node.name()),
        };
        // The results outlive every step inside.
        self.memory.tick();
        targets.iter().for_each(|&target| self.memory.touch(target));
        for result in scope.results.get(&id).into_iter().flatten() {
            let Kind::Result(position) = region[*result].kind else { continue };
            scope.homes[result.index()] = Some(Home::owned(targets[position]));
        }
        Ok(())
    }

    /// What `lower` returns, and the commands that it adds.
    fn nested<R>(&mut self, lower: impl FnOnce(&mut Self) -> Result<R>) -> Result<(R, Vec<Command>)> {
        let outer = std::mem::take(&mut self.program.commands);
        self.depth += 1;
        let result = lower(self)?;
        self.depth -= 1;
        Ok((result, std::mem::replace(&mut self.program.commands, outer)))
    }

    fn repeat(
        &mut self,
        scope: &mut Scope<'_>,
        node: &Node,
        repeat: &Loop,
        mut params: Vec<Home>,
    ) -> Result<Vec<Buffer>> {
        let mut counts = HashMap::<Id, usize>::new();
        node.operands.iter().for_each(|&operand| *counts.entry(operand).or_default() += 1);
        let carried = &node.operands[..repeat.body.results.len()];
        let targets: Vec<Buffer> = carried.iter().map(|id| self.take(scope, *id, counts[id] > 1)).collect();
        params.splice(..targets.len(), targets.iter().copied().map(Home::lent));
        let times = trips(scope.region, node, repeat);
        let test = |this: &mut Self| {
            let mut inner = this.region(&repeat.test, &params)?;
            Ok(this.buffer(&mut inner, repeat.test.results[0]))
        };
        // A loop with checks stops at the first step that fails, so the host must look after each.
        let test = if times.is_none() || repeat.body.has_effects() { Some(self.nested(test)?) } else { None };
        params.splice(..targets.len(), targets.iter().copied().map(Home::owned));
        let ((), body) = self.nested(|this| this.body(&repeat.body, &params, &targets))?;
        self.program.commands.push(match test {
            Some((goes_on, test)) => Command::While { test, goes_on, body },
            None => Command::Repeat { times: times.unwrap_or(0), body },
        });
        Ok(targets)
    }

    fn switch(
        &mut self,
        scope: &Scope<'_>,
        node: &Node,
        branches: &[Region],
        mut params: Vec<Home>,
    ) -> Result<Vec<Buffer>> {
        let mut targets = Vec::new();
        for (position, &like) in branches[0].results.iter().enumerate() {
            // A result that some branch makes by updating an operand takes that operand's buffer.
            let mut updated =
                branches.iter().filter_map(|branch| updated_param(branch, branch.results[position]));
            let is_free =
                |&param: &usize| !params[param].is_owned && scope.is_expendable(node.operands[param]);
            targets.push(match updated.find(is_free) {
                Some(param) => {
                    params[param].is_owned = true;
                    params[param].buffer
                }
                None => self.memory.temporary(branches[0][like].bytes()),
            });
        }
        let lower = |branch| Ok(self.nested(|this| this.body(branch, &params, &targets))?.1);
        let branches = branches.iter().map(lower).collect::<Result<_>>()?;
        self.program.commands.push(Command::Switch { choice: params[0].buffer, branches });
        Ok(targets)
    }

    /// Lowers a region so that each result ends up in its target.
    fn body(&mut self, region: &Region, params: &[Home], targets: &[Buffer]) -> Result<()> {
        let start = self.memory.tick();
        let mut scope = self.region(region, params)?;
        let one =
            |(&result, &target): (&Id, &Buffer)| (&region[result], self.buffer(&mut scope, result), target);
        let mut moves: Vec<_> = region.results.iter().zip(targets).map(one).collect();
        // A target that is itself a result has just been touched, so nothing merges into it.
        moves.retain(|&(_, source, target)| {
            self.memory.resolve(source) != self.memory.resolve(target)
                && !self.memory.try_merge(source, target, start)
        });
        let overwritten: HashSet<Buffer> = moves.iter().map(|each| self.memory.resolve(each.2)).collect();
        for (node, source, _) in &mut moves {
            if overwritten.contains(&self.memory.resolve(*source)) {
                let saved = self.memory.temporary(node.bytes());
                self.copy(node, std::mem::replace(source, saved), saved);
            }
        }
        moves.into_iter().for_each(|(node, source, target)| self.copy(node, source, target));
        Ok(())
    }
}
