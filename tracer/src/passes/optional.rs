//! The passes that change what a function does, and so run only on request.

use smallvec::smallvec;
use wengert_ir::{
    Binary, DType, ErrorKind, Function, Node, Op, Operands, Result, Scalar, Unary, Value, shape,
};

use super::Rewritten;
use crate::flow::runs;
use crate::graph::{Emit, Few, Graph, rebuild};

type Rule = fn(&mut Graph, &Node, &[Value]) -> Result<Option<Operands>>;

fn everywhere(function: &Function, rule: Rule, callees: &mut Rewritten) -> Result<Function> {
    rebuild(function, |graph, node, operands| match rule(graph, node, &operands)? {
        Some(results) => Ok(results),
        None => graph
            .push(callees.callees(&node.op, |callee, callees| everywhere(callee, rule, callees))?, &operands),
    })
}

/// Removes prints, the user's assertions and the search for NaNs. Checks of indices and divisors stay.
pub fn strip_debugging(function: &Function) -> Result<Function> {
    let rule: Rule = |_, node, _| {
        Ok(match &node.op {
            Op::Print(_) => Some(smallvec![]),
            Op::Assert(check) if matches!(check.kind, ErrorKind::Assertion | ErrorKind::Nan) => {
                Some(smallvec![])
            }
            _ => None,
        })
    };
    everywhere(function, rule, &mut Rewritten::default())
}

/// Removes the assignments, for a caller that stores the variables' last values itself. It gives nothing if something
/// else in the function could look at a variable meanwhile, or wait for a thread that does.
pub fn without_assignments(function: &Function) -> Result<Option<Function>> {
    let may_look = |op: &Op| matches!(op, Op::Print(_) | Op::Foreign(_) | Op::Collective(_));
    if function.nodes().iter().any(|node| runs(&node.op, may_look)) {
        return Ok(None);
    }
    let rule: Rule = |_, node, _| Ok(matches!(node.op, Op::Assign(_)).then(Operands::new));
    everywhere(function, rule, &mut Rewritten::default()).map(Some)
}

/// Computes each matrix product and convolution of `f64`s in `f32`.
pub fn narrow_products(function: &Function) -> Result<Function> {
    let rule: Rule = |graph, node, operands| {
        let is_product = node.op.product_marks().is_some() || matches!(node.op, Op::Convolve(_));
        if !is_product || graph.ty(operands[0]).dtype != DType::F64 {
            return Ok(None);
        }
        let narrow =
            operands.iter().map(|&x| graph.emit(Op::Cast(DType::F32), &[x])).collect::<Result<Operands>>()?;
        let product = graph.emit(node.op.clone(), &narrow)?;
        graph.push(Op::Cast(DType::F64), &[product]).map(Some)
    };
    everywhere(function, rule, &mut Rewritten::default())
}

/// Applies identities that hold for real numbers, but not to the last bit or for infinities.
pub fn apply_real_identities(function: &Function) -> Result<Function> {
    let rule: Rule = |graph, node, operands| {
        let Some(simpler) = real_identity(graph, &node.op, operands)? else { return Ok(None) };
        let shape = shape::infer(&node.op, &operands.iter().map(|&x| graph.ty(x)).collect::<Few<_>>())?.shape;
        graph.broadcast(simpler, shape).map(|result| Some(smallvec![result]))
    };
    everywhere(function, rule, &mut Rewritten::default())
}

fn real_identity(graph: &mut Graph, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    use Binary::{Add, Div, Mul, Sub};
    let Some(dtype) = operands.first().map(|&x| graph.ty(x).dtype).filter(|dtype| dtype.is_wide_float())
    else {
        return Ok(None);
    };
    let number = |x: Value| graph.splat(x).map(Scalar::to_f64);
    let made_by =
        |x: Value, op: Op| graph.producer(x).filter(|node| node.op == op).map(|node| node.operands.clone());
    // The other operand of the `op` that made `x`, if one is `known`.
    let beside = |x: Value, op: Binary, known: &dyn Fn(Value) -> bool| {
        let pair = made_by(x, Op::Binary(op))?;
        [(pair[0], pair[1]), (pair[1], pair[0])].into_iter().find(|&(a, _)| known(a))
    };
    Ok(Some(match (op, operands) {
        (Op::Binary(Add), &[x, zero] | &[zero, x]) if number(zero) == Some(0.0) => x,
        (Op::Binary(Mul), &[_, zero] | &[zero, _]) if number(zero) == Some(0.0) => zero,
        (Op::Binary(Sub), &[x, y]) if x == y => graph.number(dtype, 0.0)?,
        (Op::Binary(Sub), &[sum, y]) if let Some((_, x)) = beside(sum, Add, &|a| a == y) => x,
        (Op::Binary(Sub), &[power, one])
            if number(one) == Some(1.0)
                && let Some(x) = made_by(power, Op::Unary(Unary::Exp)) =>
        {
            graph.emit(Op::Unary(Unary::ExpM1), &x)?
        }
        (Op::Unary(Unary::Ln), &[sum])
            if let Some((_, x)) = beside(sum, Add, &|a| number(a) == Some(1.0)) =>
        {
            graph.emit(Op::Unary(Unary::Ln1p), &[x])?
        }
        (Op::Binary(Div), &[x, divisor]) if let Some(divisor) = number(divisor) => {
            let reciprocal = graph.number(dtype, divisor.recip())?;
            graph.binary(Mul, x, reciprocal)?
        }
        (&Op::Binary(op @ (Add | Mul)), &[inner, outer] | &[outer, inner])
            if let Some(a) = number(outer)
                && let Some((b, x)) = beside(inner, op, &|b| number(b).is_some())
                && let Some(b) = number(b) =>
        {
            let both = graph.number(dtype, if op == Add { a + b } else { a * b })?;
            graph.binary(op, x, both)?
        }
        _ => return Ok(None),
    }))
}
