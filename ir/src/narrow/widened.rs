//! Ops on halves and bytes, as conversions around the same op in `f32` or `i32`.

use super::formula::Term;
use crate::{Binary, DType, Unary};

pub(super) fn unary(op: Unary, x: Term<'_>) -> Term<'_> {
    x.cast(x.dtype().widened()).unary(op).cast(x.dtype())
}

pub(super) fn binary<'a>(op: Binary, x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let dtype = x.dtype();
    let [x, y] = [x, y].map(|operand| operand.cast(dtype.widened()));
    let result = match op {
        Binary::Shl | Binary::Shr => x.binary(op, y & 7.0),
        Binary::MulPresent | Binary::DivPresent => return round_marked(x.binary(op, y), dtype),
        _ => x.binary(op, y),
    };
    result.cast(op.gives(dtype))
}

/// Rounds [marked](crate::Marks) `f32`s. A small negative number must not become −0, which is absent.
fn round_marked(x: Term<'_>, half: DType) -> Term<'_> {
    x.unary(Unary::Presence).binary(Binary::MulPresent, x.cast(half).cast(DType::F32)).cast(half)
}

pub(super) fn cast(x: Term<'_>, to: DType) -> Term<'_> {
    let (from, x) = (x.dtype(), x.cast(x.dtype().widened()));
    let wide = match to {
        DType::U8 if from.is_float() => {
            x.cast(DType::I32).binary(Binary::Max, 0.0).binary(Binary::Min, 255.0)
        }
        _ if to.is_half() && from == DType::I64 => with_digits_of(to, with_sticky_bit(x).cast(DType::F64)),
        _ if to.is_half() && matches!(from, DType::I32 | DType::F64) => {
            with_digits_of(to, x.cast(DType::F64))
        }
        _ => x,
    };
    wide.cast(to.widened()).cast(to)
}

/// Rounds `f64`s to the digits of `half`. Going by way of the nearest `f32` would round twice.
fn with_digits_of(half: DType, x: Term<'_>) -> Term<'_> {
    let (digits, least) = half.precision().expect("a half is inexact");
    let spacing = x.unary(Unary::Exponent).binary(Binary::Max, f64::from(least)) - f64::from(digits - 1);
    x.binary(Binary::Ldexp, -spacing).unary(Unary::Round).binary(Binary::Ldexp, spacing)
}

/// An `i64` that an `f64` holds, and that rounds to few digits as `n` does: of the bits that would be dropped, it only
/// matters whether any is set.
fn with_sticky_bit(n: Term<'_>) -> Term<'_> {
    let (low, limit) = (n & 4095.0, 2_f64.powi(53));
    n.unless((n.greater(limit) | n.less(-limit)) & low.greater(0.0), n - low + 2048.0)
}
