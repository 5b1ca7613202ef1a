//! Narrows the ten dtypes to the five that kernels and back ends compute in.
//!
//! Complex arithmetic becomes arithmetic on pairs of reals. An op on `f16`, `bf16` or `u8` becomes conversions around
//! the same op in `f32` or `i32`. Each elementwise op has one [`Formula`], which eager code runs a block at a time and
//! the [pass](narrow) writes into a function.

mod complex;
mod formula;
mod pass;
mod rewrite;
mod widened;

pub use self::formula::{Formula, Step};
pub use self::pass::narrow;
pub use self::rewrite::{Emit, in_wider, on_pairs, product, rounded};
use crate::{Binary, Combine, DType, Op, Unary};

/// Whether `op` may combine many elements into one, which it must then do before it rounds.
pub fn accumulates(op: &Op) -> bool {
    matches!(op, Op::Reduce { .. } | Op::Fold { .. } | Op::Scatter { combine: Combine::Add, .. })
        || op.product_marks().is_some()
}

/// Whether an elementwise `op`, whose last operand has this dtype, is one that formulas are made of.
pub fn is_basic(op: &Op, dtype: DType) -> bool {
    let is_computed = |dtype: DType| !dtype.is_narrow() && !dtype.is_complex();
    match *op {
        Op::Select | Op::Unary(Unary::Real | Unary::Imag) | Op::Binary(Binary::Complex) => true,
        Op::Cast(to) => {
            is_computed(dtype) && is_computed(to)
                || [dtype, dtype.widened()].contains(&to)
                || to.widened() == dtype
        }
        _ => is_computed(dtype),
    }
}

/// The formula of a unary op, a binary op or a cast that takes operands of `dtype`, unless it [is basic](is_basic).
pub fn formula(op: &Op, dtype: DType) -> Option<Formula> {
    if is_basic(op, dtype) {
        return None;
    }
    Some(match (op, dtype.is_complex()) {
        (&Op::Unary(op), true) => Formula::record(&[dtype], |x| complex::unary(op, x[0])),
        (&Op::Unary(op), false) => Formula::record(&[dtype], |x| widened::unary(op, x[0])),
        (&Op::Binary(op), true) => Formula::record(&[dtype; 2], |x| complex::binary(op, x[0], x[1])),
        (&Op::Binary(op), false) => Formula::record(&[dtype; 2], |x| widened::binary(op, x[0], x[1])),
        (&Op::Cast(to), true) => Formula::record(&[dtype], |x| complex::cast(x[0], to)),
        (&Op::Cast(to), false) => Formula::record(&[dtype], |x| widened::cast(x[0], to)),
        _ => unreachable!("`{}` is not elementwise", op.name()),
    })
}
