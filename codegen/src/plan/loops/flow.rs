//! Writes branches and loops whose bodies are closures.

use super::{Bin, Builder, Carry, Inst, Stmt, Switch, Val, While};

/// Structured control flow, for whatever holds a builder.
pub(crate) trait Flow: Sized {
    fn builder(&mut self) -> &mut Builder;

    /// Runs `body` in a scope of its own, and returns the statements too.
    fn scope<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> (Vec<Stmt>, R) {
        self.builder().open();
        let result = body(self);
        (self.builder().close(), result)
    }

    /// The values of `branch` for the number in `choice`. A mask counts as 0 or 1.
    fn switch(
        &mut self,
        choice: Val,
        count: usize,
        mut branch: impl FnMut(&mut Self, usize) -> Vec<Val>,
    ) -> Vec<Val> {
        let branches: Vec<_> = (0..count).map(|k| self.scope(|this| branch(this, k))).collect();
        let b = self.builder();
        let results: Vec<Val> = branches[0].1.iter().map(|&like| b.fresh(b[like].ty, Inst::Bound)).collect();
        b.push(Stmt::Switch(Box::new(Switch { choice, branches, results: results.clone() })));
        results
    }

    /// Runs `body` if `mask` holds, or if there is none.
    fn when(&mut self, mask: Option<Val>, mut body: impl FnMut(&mut Self)) {
        let Some(mask) = mask else { return body(self) };
        self.switch(mask, 2, |this, k| {
            if k == 1 {
                body(this);
            }
            Vec::new()
        });
    }

    /// Replaces the carries by what `body` gives while `test` holds, and returns the last.
    fn repeat(
        &mut self,
        initial: &[Val],
        test: impl FnOnce(&mut Self, &[Val]) -> Val,
        body: impl FnOnce(&mut Self, &[Val]) -> Vec<Val>,
    ) -> Vec<Val> {
        let bound =
            |b: &mut Builder| initial.iter().map(|&x| b.fresh(b[x].ty, Inst::Bound)).collect::<Vec<_>>();
        let (test, (current, goes_on, (body, next))) = self.scope(|this| {
            let current = bound(this.builder());
            let (goes_on, step) = (test(this, &current), this.scope(|this| body(this, &current)));
            (current, goes_on, step)
        });
        let results = bound(self.builder());
        let carry =
            |k: usize| Carry { initial: initial[k], current: current[k], next: next[k], result: results[k] };
        let carries = (0..initial.len()).map(carry).collect();
        self.builder().push(Stmt::While(Box::new(While { carries, test, goes_on, body })));
        results
    }

    /// As [`repeat`](Self::repeat), for a counter that goes from `start` up to `end` by `step`.
    fn count(
        &mut self,
        (start, end, step): (Val, Val, usize),
        initial: &[Val],
        body: impl FnOnce(&mut Self, Val, &[Val]) -> Vec<Val>,
    ) -> Vec<Val> {
        let test = |this: &mut Self, state: &[Val]| this.builder().bin(Bin::Lt, state[0], end);
        let advance = |this: &mut Self, state: &[Val]| {
            let (next, b) = (body(this, state[0], &state[1..]), this.builder());
            let step = b.integer(b[start].ty, step as i64);
            [vec![b.bin(Bin::Add, state[0], step)], next].concat()
        };
        self.repeat(&[&[start], initial].concat(), test, advance).split_off(1)
    }
}
