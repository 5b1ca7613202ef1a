//! Tells, one op at a time as it runs, whether a user's rule is linear in its deltas.

use wengert_ir::error::report;
use wengert_ir::{Binary, Error, ErrorKind, Op, Unary};

use super::{Family, complex, family};
use crate::Tensor;
use crate::diff::record::Operand;
use crate::dispatch::Operation;

/// Whether `op` is linear in those of its `operands` that have a link in `kept`.
#[cold]
pub(crate) fn is_linear(op: &Operation, operands: &[Tensor], kept: &[Operand]) -> bool {
    let varies = |k: usize| kept[k].link.is_some();
    let is_zero = |x: &Tensor| x.array().is_ok() && x.equal(0.0).all().item().unwrap_or(false);
    let adds_nothing =
        || operands.iter().enumerate().all(|(k, x)| varies(k) || !x.is_inexact() || is_zero(x));
    match family(op) {
        Family::Linear(Op::Pad { fill, .. }) => fill.to_f64() == 0.0,
        Family::Linear(_) | Family::Elementwise(Op::Binary(Binary::Add | Binary::Sub) | Op::Select) => {
            adds_nothing()
        }
        Family::Elementwise(Op::Unary(Unary::Neg | Unary::UnsignZero) | Op::Cast(_) | Op::Barrier) => true,
        Family::Elementwise(Op::Binary(Binary::Mul | Binary::MulPresent))
        | Family::MatMul(_)
        | Family::Convolve(_) => varies(0) != varies(1),
        Family::Elementwise(Op::Binary(Binary::Div | Binary::DivPresent)) => !varies(1),
        Family::Elementwise(Op::Redirect) => true,
        Family::OfParts(op) => complex::is_linear(op) && adds_nothing(),
        Family::Library(op) => (0..kept.len()).all(|k| varies(k) == (op.signature().linear_in == Some(k))),
        _ => false,
    }
}

/// What stands in place of a tangent after any other op. No user sees it.
#[cold]
pub(crate) fn refusal() -> Error {
    report(ErrorKind::Derivative, "a rule is not linear").into()
}
