//! Division by the gaps between [clusters](super::clusters), or by their sums, in a form that is smooth.

use smallvec::smallvec;
use wengert_ir::library::{Declaration, Signature, Slot};
use wengert_ir::{DType, Library, Result};
use wengert_tape::Tensor;
use wengert_tape::seam::compose::{broadcast, cast_like};
use wengert_tape::seam::declare::{Decomposition, Definition, Deltas, Form, Point, Rule, X, Y, Z};
use wengert_tape::seam::type_of;

use super::composite::{ANY_SIZE, BY_DECOMPOSITION, apply};
use super::matrices::{
    Presence, as_column, as_row, diagonal_of, is_diagonal, is_single, nan_where, total, values_of,
};

/// `(b, skips, c)`: the `x` with `x b − b x = c`, or with the flag `sum`, `x b + b x = c`, but for the entries that it
/// skips, which are 0.
///
/// `b` is real and diagonal, so this is a division. Its tangents fill whole blocks, as `skips` does.
pub(super) static BLOCK_SYLVESTER: Declaration = Declaration {
    name: "block_sylvester",
    signature: Signature {
        flags: &["sum"],
        takes: DType::is_wide_inexact,
        operands: &[Slot::of("nn"), Slot::typed(DType::Bool, "nn"), Slot::of("nn")],
        linear_in: Some(2),
        ..Signature::MATRIX
    },
    kernel: &BY_DECOMPOSITION,
    definition: &Definition {
        rule: Some(Rule { saves: X.and(Y).and(Z), forward, reverse: Some(reverse) }),
        decomposition: Some(Decomposition { most_unrolled: ANY_SIZE, write: divide }),
    },
};

pub(super) fn over_gaps(blocks: &Tensor, skips: &Tensor, c: &Tensor) -> Tensor {
    apply(BLOCK_SYLVESTER.op(), [blocks, skips, c])
}

pub(super) fn over_sums(blocks: &Tensor, skips: &Tensor, c: &Tensor) -> Tensor {
    apply(BLOCK_SYLVESTER.op().with("sum", true), [blocks, skips, c])
}

/// The inverse of `blocks`, with zeros for those that it `drops`.
pub(super) fn inverse(blocks: &Tensor, drops: &Tensor) -> Result<Tensor> {
    let twos = cast_like(&is_diagonal(blocks.dim(-1)), blocks) * 2.0;
    let twos = broadcast(twos, type_of(blocks)?.shape.clone());
    Ok(over_sums(blocks, &(as_column(drops) | as_row(drops)), &twos))
}

fn divide(op: Library, _: Form, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (values, skips, c) = (diagonal_of(&operands[0].real()), &operands[1], &operands[2]);
    let divisors = combined(op, as_row(&values), as_column(&values));
    Ok(vec![skips.select(0.0, c / cast_like(&divisors, c))])
}

fn combined(op: Library, first: Tensor, second: Tensor) -> Tensor {
    if op.has("sum") { first + second } else { first - second }
}

/// The entries of `x` that were divided by a gap so narrow that their derivative may keep no digit.
///
/// In a smooth program such as `u vh`, terms of the size of `1 / gap²` cancel and leave their rounding errors.
fn is_unresolved(at: &Point) -> Option<Tensor> {
    (!at.op.has("sum")).then(|| {
        let values = diagonal_of(&at.operand(0).stop_gradient().real());
        let least = as_row(&values).abs() * if is_single(&values) { 1e-3 } else { 1e-6 };
        (as_row(&values) - as_column(&values)).abs().less(least) & at.result(0).not_equal(0.0)
    })
}

/// `dx b ∓ b dx = dc − (x db ∓ db x)`.
fn forward(at: &Point, tangents: Deltas) -> Result<Deltas> {
    let x = at.result(0);
    let moved = values_of(&tangents, 0).map(|db| -combined(at.op, x.matmul(&db), db.matmul(x)));
    let rest = total([moved, values_of(&tangents, 2)]).expect("a rule is run only for a delta");
    let dx = apply(at.op, [at.operand(0), at.operand(1), &rest]);
    let unresolved = tangents[0].as_ref().and_then(|_| is_unresolved(at));
    let dx = unresolved.iter().fold(dx, |dx, mask| nan_where(mask, &dx));
    Ok(smallvec![Presence::of_items(&tangents, &[2, 2, 2]).mark(dx, 2)])
}

/// The map is its own adjoint, so `c̄` solves it for `x̄`, and `b̄ = −(xᴴ c̄ ∓ c̄ xᴴ)`.
fn reverse(at: &Point, cotangents: Deltas) -> Result<Deltas> {
    let presence = Presence::of_items(&cotangents, &[2]);
    let d = values_of(&cotangents, 0).expect("a rule is run only for a delta");
    let (c, x) = (apply(at.op, [at.operand(0), at.operand(1), &d]), at.result(0).adjoint());
    let b = at.wants(0).then(|| {
        let c = is_unresolved(at).map_or_else(|| c.clone(), |mask| nan_where(&(mask & c.not_equal(0.0)), &c));
        -combined(at.op, x.matmul(&c), c.matmul(&x))
    });
    Ok(smallvec![b.and_then(|b| presence.mark(b, 2)), None, presence.mark(c, 2)])
}
