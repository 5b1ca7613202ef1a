//! Loops and branches in the entry. Small carries and results are SSA values.

use wengert_ir::Result;

use super::Lowerer;
use crate::cpu::program::Action;
use crate::plan::buffers::{Control, Planner, Scope};
use crate::plan::graph::{Id, Loop, Node, Region, keeps_packed, trips};
use crate::plan::loops::{Bin, Carry, Inst, Stmt, Switch, Ty, Val, While};

/// How many turns of scalar arithmetic pass between two looks for a cancellation. It is a power of two.
const QUICK_TURNS: i64 = 256;

impl Lowerer {
    pub(super) fn repeat(&mut self, scope: &mut Scope<'_>, id: Id, repeat: &Loop) -> Result<()> {
        let (mut control, initial) = Control::of_loop(self, scope, id, repeat);
        if keeps_packed(&repeat.body) {
            self.call(Action::Unpack, Vec::new(), 0, None, None);
        }
        let mut rings = self.is_for_cpu.then(|| control.with_rings(self));
        // A loop that polls counts its turns, in one more carry.
        let (first_call, no_turns) = (self.calls.len(), self.polls.then(|| self.b.integer(Ty::I64, 0)));

        // The body's scope is inside the test's, whose values it may use.
        self.b.open();
        let current = control.begin_turn(self);
        let turns = no_turns.map(|initial| (initial, self.b.fresh(Ty::I64, Inst::Bound)));
        let mut inner = control.test(self, &repeat.test)?;
        let goes_on = self.registers(&mut inner, repeat.test.results[0])[0];
        self.b.open();
        self.depth += 1;
        let next = match &mut rings {
            Some(rings) => control.body_with_pointers(self, &repeat.body, rings)?,
            None => control.body(self, &repeat.body)?,
        };
        self.depth -= 1;
        let turns = turns
            .map(|(initial, current)| (initial, current, self.poll(&scope.region[id], current, first_call)));
        let (body, test) = (self.b.close(), self.b.close());

        if let Some(rings) = &mut rings {
            control.enter(self, rings, trips(scope.region, &scope.region[id], repeat));
        }
        let results = control.finish(self, scope);
        let carry =
            |k: usize| Carry { initial: initial[k], current: current[k], next: next[k], result: results[k] };
        let mut carries: Vec<Carry> = (0..initial.len()).map(carry).collect();
        if let Some((initial, current, next)) = turns {
            carries.push(Carry { initial, current, next, result: self.b.fresh(Ty::I64, Inst::Bound) });
        }
        self.b.push(Stmt::While(Box::new(While { carries, test, goes_on, body })));
        rings.into_iter().for_each(|rings| rings.leave(self));
        Ok(())
    }

    /// Ends a turn with a look for a cancellation, and gives the new count of `turns`. A turn that does only
    /// scalar arithmetic is far quicker than a look, so few of those look.
    fn poll(&mut self, node: &Node, turns: Val, first_call: usize) -> Val {
        let is_quick = self.calls[first_call..].iter().all(|call| matches!(call.action, Action::Fail { .. }));
        let [one, mask, zero] = [1, QUICK_TURNS - 1, 0].map(|value| self.b.integer(Ty::I64, value));
        let turns = self.b.bin(Bin::Add, turns, one);
        let look = |this: &mut Self| this.call(Action::Poll, node.site.into_iter().collect(), 0, None, None);
        if !is_quick {
            look(self);
            return turns;
        }
        let phase = self.b.bin(Bin::And, turns, mask);
        let is_due = self.b.bin(Bin::Eq, phase, zero);
        let choice = self.b.select(is_due, one, zero);
        self.b.open();
        look(self);
        let branches = vec![(Vec::new(), Vec::new()), (self.b.close(), Vec::new())];
        self.b.push(Stmt::Switch(Box::new(Switch { choice, branches, results: Vec::new() })));
        turns
    }

    pub(super) fn switch<'a>(&mut self, scope: &mut Scope<'a>, id: Id, branches: &'a [Region]) -> Result<()> {
        let control = Control::of_switch(self, scope, id, branches);
        let choice = self.registers(scope, scope.region[id].operands[0])[0];
        let mut lowered = Vec::new();
        for branch in branches {
            self.b.open();
            let results = control.body(self, branch)?;
            lowered.push((self.b.close(), results));
        }
        let results = control.finish(self, scope);
        self.b.push(Stmt::Switch(Box::new(Switch { choice, branches: lowered, results })));
        Ok(())
    }
}
