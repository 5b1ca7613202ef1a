//! Matrix products in simpler ops.

use wengert_ir::{Marks, Op, Unary};
use wengert_tape::seam::apply;
use wengert_tape::{Tensor, keep};

use crate::cond;

pub(super) fn product(a: &Tensor, b: &Tensor) -> Tensor {
    (a.expand_dims(-1) * b.expand_dims(-3)).sum_over(-2)
}

/// A sum of the terms that have no absent factor.
pub(super) fn present_product(a: &Tensor, b: &Tensor, marks: Marks) -> Tensor {
    let factors = [a.expand_dims(-1), b.expand_dims(-3)];
    let marked = factors.iter().zip(marks.operands).filter(|(_, is_marked)| *is_marked);
    let terms = marked.fold(unsign_zero(&factors[0] * &factors[1]), |terms, (factor, _)| {
        presence(factor).equal(0.0).select(-0.0, terms)
    });
    if marks.result { terms.sum_over(-2) } else { unsign_zero(terms.sum_over(-2)) }
}

/// As [`present_product`], for a target with a fast plain product, which is right unless it holds a NaN.
pub(super) fn checked_product(a: &Tensor, b: &Tensor, marks: Marks) -> Tensor {
    let plain = apply(Op::MatMul, [a.clone(), b.clone()]);
    let values = cond(&plain.is_nan().any(), || present_product(a, b, marks), || plain.clone());
    let counted = |x: &Tensor, is_marked| if is_marked { presence(x) } else { x.ones_like() };
    let term_counts = match marks.operands {
        _ if !marks.result => return values,
        [true, false] => presence(a).sum_over(keep(-1)),
        [false, true] => presence(b).sum_over(keep(-2)),
        [left, right] => apply(Op::MatMul, [counted(a, left), counted(b, right)]),
    };
    term_counts.equal(0.0).select(-0.0, unsign_zero(values))
}

fn presence(x: &Tensor) -> Tensor {
    apply(Op::Unary(Unary::Presence), [x.clone()])
}

fn unsign_zero(x: Tensor) -> Tensor {
    apply(Op::Unary(Unary::UnsignZero), [x])
}
