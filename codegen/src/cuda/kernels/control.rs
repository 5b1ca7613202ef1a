//! Loops and branches on large tensors, which the host drives.

use wengert_ir::Result;

use super::Command;
use super::lower::Lowerer;
use crate::plan::buffers::{Control, Planner, Scope};
use crate::plan::graph::{Id, Kind, Loop, Region, trips};

impl Lowerer {
    /// Lowers a loop or a switch.
    pub fn control(&mut self, scope: &mut Scope<'_>, id: Id) -> Result<()> {
        if self.mapped_control(scope, id)? {
            return Ok(());
        }
        let node = &scope.region[id];
        match &node.kind {
            Kind::Loop(repeat) => self.repeat(scope, id, repeat),
            Kind::Switch(branches) => self.switch(scope, id, branches),
            _ => unreachable!("`{}` is not control flow", node.name()),
        }
    }

    /// What `lower` returns, and the commands that it adds.
    fn nested<R>(&mut self, lower: impl FnOnce(&mut Self) -> Result<R>) -> Result<(R, Vec<Command>)> {
        let outer = std::mem::take(&mut self.program.commands);
        self.depth += 1;
        let result = lower(self)?;
        self.depth -= 1;
        Ok((result, std::mem::replace(&mut self.program.commands, outer)))
    }

    fn repeat(&mut self, scope: &mut Scope<'_>, id: Id, repeat: &Loop) -> Result<()> {
        let (mut control, _) = Control::of_loop(self, scope, id, repeat);
        control.begin_turn(self);
        let body =
            |this: &mut Self| -> Result<_> { Ok(this.nested(|this| control.body(this, &repeat.body))?.1) };
        // A loop with checks stops at the first turn that fails, so the host must look after each.
        let command =
            match trips(scope.region, &scope.region[id], repeat).filter(|_| !repeat.body.has_effects()) {
                Some(times) => Command::Repeat { times, body: body(self)? },
                None => {
                    let (goes_on, test) = self.nested(|this| {
                        let mut inner = control.test(this, &repeat.test)?;
                        Ok(this.buffer(&mut inner, repeat.test.results[0]))
                    })?;
                    Command::While { test, goes_on, body: body(self)? }
                }
            };
        self.program.commands.push(command);
        control.finish(self, scope);
        Ok(())
    }

    fn switch<'a>(&mut self, scope: &mut Scope<'a>, id: Id, branches: &'a [Region]) -> Result<()> {
        let control = Control::of_switch(self, scope, id, branches);
        let choice = self.buffer(scope, scope.region[id].operands[0]);
        let lower = |branch| Ok(self.nested(|this| control.body(this, branch))?.1);
        let branches = branches.iter().map(lower).collect::<Result<_>>()?;
        self.program.commands.push(Command::Switch { choice, branches });
        control.finish(self, scope);
        Ok(())
    }
}
