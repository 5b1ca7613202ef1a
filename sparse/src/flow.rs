//! Runs a function on sets of columns in place of numbers, through its calls, branches and loops.
//!
//! What is known is computed as usual, so that a constant index or a loop's counter narrows the pattern.

use wengert_ir::{Function, Op, Result, Scan, Span, Type, While};
use wengert_kernels::eval_borrowed;
use wengert_runtime::Array;

use crate::fact::Fact;
use crate::ops::{ids, spread};
use crate::sets::{EMPTY, Id, Sets};

impl Sets {
    pub fn run(&mut self, function: &Function, arguments: Vec<Fact>) -> Result<Vec<Fact>> {
        let mut uses = vec![0_usize; function.value_count()];
        let operands = function.nodes().iter().flat_map(|node| &node.operands);
        operands.chain(function.results()).for_each(|value| uses[value.index()] += 1);
        let mut facts = arguments;
        for node in function.nodes() {
            let operands: Vec<Fact> =
                node.operands.iter().map(|value| facts[value.index()].clone()).collect();
            for value in &node.operands {
                uses[value.index()] -= 1;
                if uses[value.index()] == 0 {
                    facts[value.index()] = Fact::Unknown;
                }
            }
            let types: Vec<&Type> = node.operands.iter().map(|&value| function.ty(value)).collect();
            let results: Vec<&Type> = node.results().map(|value| function.ty(value)).collect();
            facts.extend(self.node(&node.op, operands, &types, &results)?);
        }
        Ok(function.results().iter().map(|value| facts[value.index()].clone()).collect())
    }

    fn node(
        &mut self,
        op: &Op,
        mut operands: Vec<Fact>,
        types: &[&Type],
        results: &[&Type],
    ) -> Result<Vec<Fact>> {
        if let (true, [_], Some(known)) = (
            op.callees().is_empty() && !matches!(op, Op::Foreign(_)),
            results,
            operands.iter().map(Fact::known).collect::<Option<Vec<_>>>(),
        ) {
            return Ok(vec![Fact::Known(eval_borrowed(op, &known)?)]);
        }
        if !operands.iter().any(|fact| fact.sets().is_some())
            || !results.iter().any(|ty| ty.dtype.is_inexact())
        {
            return Ok(vec![Fact::Unknown; results.len()]);
        }
        match op {
            Op::Call(callee) | Op::Checkpoint(callee) => self.run(callee, operands),
            Op::Custom(custom) => self.run(&custom.primal, operands),
            Op::Convolve(op) => self.run(&op.unfolded([types[0], types[1]])?, operands),
            Op::Switch(branches) => {
                operands.remove(0);
                branches.iter().try_fold(vec![Fact::Unknown; results.len()], |so_far, branch| {
                    let found = self.run(branch, operands.clone())?;
                    self.either(&so_far, &found)
                })
            }
            Op::While(repeat) => self.repeat(repeat, operands),
            Op::Scan(scan) => self.scan(scan, operands, results),
            Op::WithSize(_) | Op::Foreign(_) => {
                let mut all = EMPTY;
                for sets in operands.iter().filter_map(Fact::sets) {
                    all = sets.to_vec()?.into_iter().fold(all, |all, id| self.union(all, id));
                }
                let all = ids(vec![all], &[])?;
                let fact = |ty: &&Type| match ty.dtype.is_inexact() {
                    true => spread(&all, &ty.shape).map(Fact::Depends),
                    false => Ok(Fact::Unknown),
                };
                results.iter().map(fact).collect()
            }
            Op::Library(op) => {
                let fact = |ty: &&Type| match ty.dtype.is_inexact() {
                    true => self.library(op, &operands, &ty.shape).map(Fact::Depends),
                    false => Ok(Fact::Unknown),
                };
                results.iter().map(fact).collect()
            }
            _ => Ok(vec![Fact::Depends(self.primitive(op, &operands, types, &results[0].shape)?)]),
        }
    }

    /// What holds of values that are one or the other.
    fn either(&mut self, a: &[Fact], b: &[Fact]) -> Result<Vec<Fact>> {
        let one = |(a, b): (&Fact, &Fact)| match (a.sets(), b.sets()) {
            (Some(a), Some(b)) => self.merge([a, b], &a.ty().shape).map(Fact::Depends),
            (a, b) => Ok(a.or(b).cloned().map_or(Fact::Unknown, Fact::Depends)),
        };
        a.iter().zip(b).map(one).collect()
    }

    /// The sets only grow, so the loop has run often enough once their sizes stand still.
    fn repeat(&mut self, repeat: &While, mut carries: Vec<Fact>) -> Result<Vec<Fact>> {
        let captures = carries.split_off(repeat.body.results().len());
        let (mut carries, mut before) = (self.either(&carries, &carries)?, None);
        loop {
            let next = self.run(&repeat.body, [&carries[..], &captures].concat())?;
            carries = self.either(&carries, &next)?;
            let mut size = 0;
            for sets in carries.iter().filter_map(Fact::sets) {
                size += sets.to_vec::<Id>()?.into_iter().map(|id| self.columns(id).len()).sum::<usize>();
            }
            if before.replace(size) == Some(size) {
                return Ok(carries);
            }
        }
    }

    fn scan(&mut self, scan: &Scan, mut carries: Vec<Fact>, results: &[&Type]) -> Result<Vec<Fact>> {
        let captures = carries.split_off(scan.carries + scan.xs);
        let (xs, steps, stacks) =
            (carries.split_off(scan.carries), scan.len.get()?, &results[scan.carries..]);
        let mut stacked: Vec<Vec<Id>> =
            stacks.iter().map(|ty| Ok(vec![EMPTY; ty.count().get()?])).collect::<Result<_>>()?;
        for step in 0..steps {
            let position = if scan.reverse { steps - 1 - step } else { step };
            for x in &xs {
                carries.push(match x {
                    Fact::Known(array) => Fact::Known(row(array, position)?),
                    Fact::Depends(sets) => Fact::Depends(row(sets, position)?),
                    Fact::Unknown => Fact::Unknown,
                });
            }
            carries.extend_from_slice(&captures);
            carries = self.run(&scan.body, carries)?;
            for (stack, y) in stacked.iter_mut().zip(carries.split_off(scan.carries)) {
                let Some(y) = y.sets() else { continue };
                stack[position * y.count()..][..y.count()].copy_from_slice(&y.to_vec()?);
            }
        }
        let stack = |(stack, ty): (Vec<Id>, &&Type)| match ty.dtype.is_inexact() {
            true => ids(stack, &ty.shape).map(Fact::Depends),
            false => Ok(Fact::Unknown),
        };
        carries.into_iter().map(Ok).chain(stacked.into_iter().zip(stacks).map(stack)).collect()
    }
}

fn row(array: &Array, position: usize) -> Result<Array> {
    let slice = Op::Slice(Span { axis: 0, start: position.into(), step: 1, len: 1.into() });
    eval_borrowed(&Op::Reshape(array.ty().shape[1..].into()), &[&eval_borrowed(&slice, &[array])?])
}
