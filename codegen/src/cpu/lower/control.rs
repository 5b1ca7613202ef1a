//! Loops and branches in the entry. Small carries and results are SSA values. A large one has one
//! buffer, which the body updates in place or computes straight into where it can, and otherwise
//! copies into at its end.

use smallvec::SmallVec;
use wengert_ir::Result;

use super::{Home, Lowerer, Scope};
use crate::cpu::program::Action;
use crate::plan::graph::{Id, Kind, Loop, Node, Region};
use crate::plan::loops::{Bin, Buffer, Carry, Inst, Stmt, Switch, Ty, Val, While};

/// How many steps of scalar arithmetic pass between two looks for a cancellation. It is a power of two.
const QUICK_STEPS: i64 = 256;

impl Lowerer {
    /// Lowers a loop or a switch, and returns its results.
    pub(super) fn control(&mut self, scope: &mut Scope<'_>, node: &Node) -> Result<Vec<Home>> {
        let mut params = Vec::new();
        for &operand in &node.operands {
            let registers = scope.region[operand].is_in_registers().then(|| self.registers(scope, operand));
            params.push(Home { registers, buffer: scope.homes[operand.index()].buffer, is_owned: false });
        }
        let mut counts = hashbrown::HashMap::<Id, usize>::new();
        node.operands.iter().for_each(|&operand| *counts.entry(operand).or_default() += 1);
        let is_repeated: Vec<bool> = node.operands.iter().map(|operand| counts[operand] > 1).collect();
        let results = match &node.kind {
            Kind::Loop(repeat) => self.repeat(scope, node, repeat, params, &is_repeated)?,
            Kind::Switch(branches) => self.switch(scope, node, branches, params)?,
            _ => unreachable!("`{}` is not control flow", node.name()),
        };
        // The results outlive every step inside.
        self.memory.tick();
        results.iter().filter_map(|home| home.buffer).for_each(|buffer| self.memory.touch(buffer));
        Ok(results)
    }

    fn bound(&mut self, like: &Node) -> SmallVec<[Val; 1]> {
        (0..like.count()).map(|_| self.b.fresh(Ty::of(like.dtype), Inst::Bound)).collect()
    }

    fn repeat(
        &mut self,
        scope: &mut Scope<'_>,
        node: &Node,
        repeat: &Loop,
        mut params: Vec<Home>,
        is_repeated: &[bool],
    ) -> Result<Vec<Home>> {
        let region = scope.region;
        let carried = &node.operands[..repeat.body.results.len()];
        let (mut initial, mut targets) = (Vec::new(), Vec::new());
        for (position, &operand) in carried.iter().enumerate() {
            let registers = params[position].registers.take();
            targets.push(registers.is_none().then(|| self.take(scope, operand, is_repeated[position])));
            initial.extend(
                registers
                    .into_iter()
                    .flatten()
                    .map(|value| self.b.convert(value, Ty::of(region[operand].dtype))),
            );
        }
        let homes = |this: &mut Self| -> Vec<Home> {
            let home = |(&like, target): (&Id, &Option<Buffer>)| {
                target.map_or_else(|| Home::scalars(this.bound(&region[like])), Home::owned)
            };
            carried.iter().zip(&targets).map(home).collect()
        };

        let (first_call, no_steps) = (self.calls.len(), self.polls.then(|| self.b.integer(Ty::I64, 0)));
        self.b.open();
        let current = homes(self);
        let steps = no_steps.map(|initial| (initial, self.b.fresh(Ty::I64, Inst::Bound)));
        params.splice(..carried.len(), current.iter().map(|home| Home { is_owned: false, ..home.clone() }));
        let mut inner = self.region(&repeat.test, &params, &[])?;
        let goes_on = self.registers(&mut inner, repeat.test.results[0])[0];
        self.b.open();
        params.splice(..carried.len(), current.iter().cloned());
        let next = self.body(&repeat.body, &params, &targets)?;
        let steps = steps.map(|(initial, current)| (initial, current, self.poll(node, current, first_call)));
        let (body, test) = (self.b.close(), self.b.close());

        let results = homes(self);
        let carry = |(((initial, current), next), result)| Carry { initial, current, next, result };
        let mut carries: Vec<Carry> =
            initial.into_iter().zip(scalars(&current)).zip(next).zip(scalars(&results)).map(carry).collect();
        if let Some((initial, current, next)) = steps {
            carries.push(Carry { initial, current, next, result: self.b.fresh(Ty::I64, Inst::Bound) });
        }
        self.b.push(Stmt::While(Box::new(While { carries, test, goes_on, body })));
        Ok(results)
    }

    /// Ends a step with a look for a cancellation, and gives the new count of `steps`. A step that does only
    /// scalar arithmetic is far quicker than a look, so few of those look.
    fn poll(&mut self, node: &Node, steps: Val, first_call: usize) -> Val {
        let is_quick = self.calls[first_call..].iter().all(|call| matches!(call.action, Action::Fail { .. }));
        let [one, mask, zero] = [1, QUICK_STEPS - 1, 0].map(|value| self.b.integer(Ty::I64, value));
        let steps = self.b.bin(Bin::Add, steps, one);
        let look = |this: &mut Self| this.call(Action::Poll, node.site.into_iter().collect(), 0, None, None);
        if !is_quick {
            look(self);
            return steps;
        }
        let phase = self.b.bin(Bin::And, steps, mask);
        let is_due = self.b.bin(Bin::Eq, phase, zero);
        let choice = self.b.select(is_due, one, zero);
        self.b.open();
        look(self);
        let branches = vec![(Vec::new(), Vec::new()), (self.b.close(), Vec::new())];
        self.b.push(Stmt::Switch(Box::new(Switch { choice, branches, results: Vec::new() })));
        steps
    }

    fn switch(
        &mut self,
        scope: &mut Scope<'_>,
        node: &Node,
        branches: &[Region],
        mut params: Vec<Home>,
    ) -> Result<Vec<Home>> {
        let choice = self.registers(scope, node.operands[0])[0];
        let likes: Vec<&Node> = branches[0].results.iter().map(|&result| &branches[0][result]).collect();
        let mut targets = Vec::new();
        for (position, like) in likes.iter().enumerate() {
            // A result that some branch makes by updating an operand takes that operand's buffer.
            let mut updated = branches.iter().filter_map(|branch| origin(branch, branch.results[position]));
            let is_free =
                |&param: &usize| !params[param].is_owned && Self::is_expendable(scope, node.operands[param]);
            let reused = updated.find(is_free);
            targets.push((!like.is_in_registers()).then(|| match reused {
                Some(param) => {
                    params[param].is_owned = true;
                    params[param].buffer.expect("an owned node has a buffer")
                }
                None => self.memory.temporary(like.bytes()),
            }));
        }
        let mut lowered = Vec::new();
        for branch in branches {
            self.b.open();
            let results = self.body(branch, &params, &targets)?;
            lowered.push((self.b.close(), results));
        }
        let home = |(like, target): (&&Node, &Option<Buffer>)| {
            target.map_or_else(|| Home::scalars(self.bound(like)), Home::owned)
        };
        let results: Vec<Home> = likes.iter().zip(&targets).map(home).collect();
        self.b.push(Stmt::Switch(Box::new(Switch {
            choice,
            branches: lowered,
            results: scalars(&results).collect(),
        })));
        Ok(results)
    }

    /// Lowers a region so that each result ends up in its target, and returns those that have none.
    fn body(&mut self, region: &Region, params: &[Home], targets: &[Option<Buffer>]) -> Result<Vec<Val>> {
        let start = self.memory.tick();
        let mut scope = self.region(region, params, targets)?;
        let (mut registers, mut moves) = (Vec::new(), Vec::new());
        for (&result, &target) in region.results.iter().zip(targets) {
            match target {
                Some(target) => moves.push((&region[result], self.buffer(&mut scope, result), target)),
                None => {
                    let values = self.registers(&mut scope, result);
                    registers.extend(
                        values.into_iter().map(|value| self.b.convert(value, Ty::of(region[result].dtype))),
                    );
                }
            }
        }

        // A target that is itself a result has just been touched, so nothing merges into it.
        moves.retain(|&(_, source, target)| {
            self.memory.resolve(source) != self.memory.resolve(target)
                && !self.memory.try_merge(source, target, start)
        });
        let overwritten: hashbrown::HashSet<Buffer> =
            moves.iter().map(|&(_, _, target)| self.memory.resolve(target)).collect();
        for (node, source, _) in &mut moves {
            if overwritten.contains(&self.memory.resolve(*source)) {
                let saved = self.memory.temporary(node.bytes());
                self.copy(node, std::mem::replace(source, saved), saved);
            }
        }
        moves.into_iter().for_each(|(node, source, target)| self.copy(node, source, target));
        Ok(registers)
    }
}

fn scalars(homes: &[Home]) -> impl Iterator<Item = Val> {
    homes.iter().filter_map(|home| home.registers.clone()).flatten()
}

/// The parameter that `id` is an updated version of, if any.
pub(crate) fn origin(region: &Region, mut id: Id) -> Option<usize> {
    loop {
        let node = &region[id];
        id = match (&node.kind, node.operands.first().map(|&first| &region[first])) {
            (Kind::Param(position), _) => return Some(*position),
            (Kind::Update(_), _) => node.operands[0],
            (Kind::Result(position), Some(Node { kind: Kind::Loop(_), operands, .. })) => operands[*position],
            (Kind::Result(position), Some(Node { kind: Kind::Switch(branches), operands, .. })) => {
                operands[branches.iter().find_map(|branch| origin(branch, branch.results[*position]))?]
            }
            _ => return None,
        };
    }
}
