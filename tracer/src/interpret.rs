//! Runs a function on the eager kernels. It is how a loop runs outside `jit`.
//!
//! Invariant: a carry is moved from step to step, so a loop that updates one element does so in place.

use smallvec::{SmallVec, smallvec};
use wengert_ir::error::{locate, report};
use wengert_ir::{Combine, DType, ErrorKind, Function, Op, Result, Scalar, Scan, Span, Type};
use wengert_kernels::{Array, Effects, Executable, check_assertion, eval};

use crate::graph::{Few, walk};
use crate::passes::{bind_sizes, branch_taken};

/// A function that is run node by node.
pub struct Interpreted(pub Function);

impl Executable for Interpreted {
    fn run(
        &self,
        inputs: &[&Array],
        outputs: &mut SmallVec<[Array; 4]>,
        effects: &mut dyn Effects,
    ) -> Result<()> {
        if !inputs.iter().map(|input| input.ty()).eq(self.0.param_types()) {
            let message =
                format!("`{}` needs arguments of the types {:?}", self.0.base(), self.0.param_types());
            return Err(report(ErrorKind::Shape, message).into());
        }
        outputs.extend(call(&self.0, inputs.iter().copied().cloned(), effects)?);
        Ok(())
    }
}

fn call(
    function: &Function,
    arguments: impl IntoIterator<Item = Array>,
    effects: &mut dyn Effects,
) -> Result<Few<Array>> {
    let step = |node: &wengert_ir::Node, operands| {
        run(&node.op, operands, effects).map_err(|e| locate(e, node.site))
    };
    walk(function, arguments, step).map(Into::into)
}

fn integer(scalar: &Array) -> i64 {
    scalar.element(0).cast(DType::I64).to_bits().cast_signed()
}

pub(crate) fn run(op: &Op, mut operands: Few<Array>, effects: &mut dyn Effects) -> Result<Few<Array>> {
    let nothing = |()| Few::new();
    match op {
        Op::Call(callee) | Op::Checkpoint(callee) => call(callee, operands, effects),
        Op::Custom(custom) => call(&custom.primal, operands, effects),
        Op::Switch(branches) => {
            let index = operands.remove(0).element(0);
            call(&branches[branch_taken(index, branches.len())], operands, effects)
        }
        Op::While(op) => {
            let captures: Few<_> = operands.drain(op.body.results().len()..).collect();
            let mut carries = operands;
            while integer(&call(&op.test, carries.iter().chain(&captures).cloned(), effects)?[0]) != 0 {
                carries = call(&op.body, carries.into_iter().chain(captures.iter().cloned()), effects)?;
            }
            Ok(carries)
        }
        Op::Scan(op) => scan(op, operands, effects),
        Op::WithSize(op) => {
            let size = integer(&operands.remove(0)).max(0);
            call(&bind_sizes(&op.body, &|name| (name == &*op.name).then(|| size.into()))?, operands, effects)
        }
        Op::Assert(assertion) => check_assertion(assertion, &operands).map(nothing),
        Op::Print(label) => effects.print(label, &operands).map(nothing),
        Op::Assign => effects.assign(integer(&operands[0]), operands[1].clone()).map(nothing),
        _ => Ok(smallvec![eval(op, &mut operands)?]),
    }
}

fn scan(op: &Scan, mut carries: Few<Array>, effects: &mut dyn Effects) -> Result<Few<Array>> {
    let len = op.len.get()?;
    let captures: Few<_> = carries.drain(op.carries + op.xs..).collect();
    let xs: Few<_> = carries.drain(op.carries..).collect();
    let empty_stack = |row: &Type| {
        let shape = [&op.len].into_iter().chain(&row.shape).cloned().collect();
        eval(&Op::Broadcast(shape), &mut [Array::scalar(Scalar::zero(row.dtype))])
    };
    let mut stacks = op.body.result_types().skip(op.carries).map(empty_stack).collect::<Result<Few<_>>>()?;
    for step in 0..len {
        let position = if op.reverse { len - 1 - step } else { step };
        let rows = xs.iter().map(|x| row(x, position)).collect::<Result<Few<_>>>()?;
        carries = call(&op.body, carries.into_iter().chain(rows).chain(captures.iter().cloned()), effects)?;
        let ys = stacks.into_iter().zip(carries.drain(op.carries..));
        stacks = ys.map(|(stack, y)| with_row(stack, position, y)).collect::<Result<_>>()?;
    }
    carries.extend(stacks);
    Ok(carries)
}

fn row(x: &Array, position: usize) -> Result<Array> {
    let span = Span { axis: 0, start: position.into(), step: 1, len: 1.into() };
    eval(&Op::Reshape(x.ty().shape[1..].into()), &mut [eval(&Op::Slice(span), &mut [x.clone()])?])
}

fn with_row(stack: Array, position: usize, row: Array) -> Result<Array> {
    let row = eval(&Op::Reshape(stack.ty().with_len(0, 1.into()).shape), &mut [row])?;
    let position = Array::scalar(Scalar::I64(position as i64));
    eval(&Op::DynamicUpdate { axis: 0, combine: Combine::Replace }, &mut [stack, position, row])
}
