//! How values move with their [blocks](super::clusters), in both directions.
//!
//! A lone value moves at the rate of its diagonal entry. A cluster splits: its values move at the eigenvalues of its
//! block's tangent. Those are one-sided derivatives, and are not linear in the tangent, but their sum is, and so is
//! whatever a smooth program makes of them.

use smallvec::smallvec;
use wengert_ir::library::{Declaration, Signature, Slot};
use wengert_ir::{DType, Library, Result};
use wengert_tape::seam::compose::cast_like;
use wengert_tape::seam::declare::{Decomposition, Definition, Deltas, Form, Point, Rule, Saves, X, Y};
use wengert_tape::{Tensor, keep};

use super::clusters::{Clusters, are_unequal, divided_differences, resolution};
use super::composite::{ANY_SIZE, BY_DECOMPOSITION, apply, is_never};
use super::eigh::eigh;
use super::jacobi::MOST_UNROLLED;
use super::matrices::{
    Presence, any_entry, as_column, as_row, diagonal_of, doubled, greatest, hermitian_part, is_diagonal,
    is_single, nan_or, nan_where, on_diagonal, positions, redirect, scaled, total, unit_scale, values_of,
};

const ALL_OPERANDS: Saves = X.and(Y).and(Saves::of_operand(2));

/// `(blocks, clusters, slopes) -> matrix`.
const FROM_SLOPES: Signature = Signature {
    takes: DType::is_wide_inexact,
    operands: &[Slot::of("nn"), Slot::real("n"), Slot::real("n")],
    linear_in: Some(2),
    ..Signature::MATRIX
};

/// `(blocks, clusters, tangent)`: the rate of each value, as the blocks move along the Hermitian tangent.
///
/// Within a cluster they ascend, or with the flag `descending`, descend.
pub(super) static VALUE_RATES: Declaration = Declaration {
    name: "value_rates",
    signature: Signature {
        flags: &["descending"],
        operands: &[Slot::of("nn"), Slot::real("n"), Slot::of("nn")],
        results: &[Slot::real("n")],
        ..FROM_SLOPES
    },
    kernel: &BY_DECOMPOSITION,
    definition: &Definition {
        rule: Some(Rule { saves: ALL_OPERANDS, forward: rates_forward, reverse: Some(rates_reverse) }),
        decomposition: Some(Decomposition { most_unrolled: MOST_UNROLLED, write: write_rates }),
    },
};

/// `(blocks, clusters, slopes)`: the cotangent of the blocks, from that of the values. It is the transpose of
/// `value_rates`, and is NaN between repeated values whose slopes differ.
pub(super) static SPREAD_SLOPES: Declaration = Declaration {
    name: "spread_slopes",
    signature: Signature { flags: &["descending"], ..FROM_SLOPES },
    kernel: &BY_DECOMPOSITION,
    definition: &Definition {
        rule: Some(Rule { saves: ALL_OPERANDS, forward: spread_forward, reverse: Some(spread_reverse) }),
        decomposition: Some(Decomposition { most_unrolled: ANY_SIZE, write: write_spread }),
    },
};

/// `(tangent, clusters, slopes)`: the matrix with these slopes as eigenvalues, and the vectors into which the tangent
/// splits the clusters. It is the tangent of `spread_slopes`, and a constant itself.
pub(super) static SPLIT_SLOPES: Declaration = Declaration {
    name: "split_slopes",
    signature: Signature { flags: &["descending"], ..FROM_SLOPES },
    kernel: &BY_DECOMPOSITION,
    definition: &Definition {
        rule: None,
        decomposition: Some(Decomposition { most_unrolled: MOST_UNROLLED, write: write_split }),
    },
};

/// The blocks of a decomposition, and the order of its values.
pub(super) struct Blocks<'a> {
    pub matrix: &'a Tensor,
    pub clusters: Clusters<'a>,
    pub is_descending: bool,
}

impl<'a> Blocks<'a> {
    fn at(at: &'a Point) -> Self {
        Self {
            matrix: at.operand(0),
            clusters: Clusters(at.operand(1)),
            is_descending: at.op.has("descending"),
        }
    }

    fn apply(&self, op: &'static Declaration, first: &Tensor, last: &Tensor) -> Tensor {
        apply(op.op().with("descending", self.is_descending), [first, self.clusters.0, last])
    }

    /// The tangent of the values, from that of the blocks.
    pub(super) fn rates(&self, tangent: &Tensor) -> Tensor {
        self.apply(&VALUE_RATES, self.matrix, tangent)
    }

    /// The cotangent of the blocks, from that of the values.
    pub(super) fn spread(&self, slopes: &Tensor) -> Tensor {
        self.apply(&SPREAD_SLOPES, self.matrix, slopes)
    }

    /// The pairs of a cluster whose values are not quite equal.
    ///
    /// Their slopes may differ by rounding, which `spread` lets pass. A second derivative would divide that by their gap.
    fn distinct_pairs(&self) -> Tensor {
        let values = diagonal_of(&self.matrix.stop_gradient().real());
        self.clusters.same() & as_column(&values).not_equal(as_row(&values))
    }

    fn divided_differences(&self, slopes: &Tensor) -> Tensor {
        cast_like(&divided_differences(&self.clusters.pairs(), slopes), self.matrix)
    }
}

/// The eigenvectors of each block of `tangent`, in the order of the values that they split into.
fn split(op: Library, clusters: &Clusters, tangent: &Tensor) -> Tensor {
    let within = clusters.pairs() | (is_diagonal(tangent.dim(-1)) & as_row(&clusters.repeated()));
    let blocks = hermitian_part(&within.select(tangent, 0.0));
    let blocks = if op.has("descending") { -blocks } else { blocks };
    // The eigenvalues of the scaled blocks lie within ±2, so these shifts keep the clusters apart and in order.
    let norm = greatest(&blocks.abs().sum_over(keep(-1)), 2);
    let (rows, columns) = positions(tangent.dim(-1));
    let earlier = !clusters.same() & rows.greater(columns);
    let shifts = cast_like(&earlier, clusters.0).sum_over(-1) * 5.0;
    let shifted = doubled(&scaled(&blocks, &unit_scale(&norm)));
    let vectors = cast_like(eigh(&(&shifted + on_diagonal(&shifts, &shifted))).vectors(), tangent);
    within.select(vectors, cast_like(&is_diagonal(tangent.dim(-1)), tangent))
}

fn rates_along(vectors: &Tensor, tangent: &Tensor) -> Tensor {
    (vectors.conj() * tangent.matmul(vectors)).real().sum_over(-2)
}

fn write_rates(op: Library, _: Form, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (clusters, tangent) = (Clusters(&operands[1]), &operands[2]);
    let (repeated, alone) = (clusters.repeated(), diagonal_of(&tangent.real()));
    if is_never(&repeated) {
        return Ok(vec![alone]);
    }
    Ok(vec![repeated.select(rates_along(&split(op, &clusters, tangent), tangent), alone)])
}

fn write_spread(_: Library, _: Form, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (blocks, slopes) = (&operands[0], &operands[2]);
    let fails = Clusters(&operands[1]).pairs() & are_unequal(slopes);
    Ok(vec![fails.select(f64::NAN, on_diagonal(slopes, blocks))])
}

fn write_split(op: Library, _: Form, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (tangent, clusters, slopes) = (&operands[0], Clusters(&operands[1]), &operands[2]);
    let (pairs, plain) = (clusters.pairs(), on_diagonal(slopes, tangent));
    if is_never(&pairs) {
        return Ok(vec![plain]);
    }
    let vectors = split(op, &clusters, tangent);
    let rates = rates_along(&vectors, tangent);
    // Values that move together have no vectors of their own yet, so their slopes must still agree.
    let n = tangent.dim(-1).get()?;
    let noise = as_column(&greatest(&rates, 1)) * (resolution(is_single(tangent), n) * n as f64);
    let fails = pairs & (as_column(&rates) - as_row(&rates)).abs().less_equal(noise) & are_unequal(slopes);
    Ok(vec![nan_where(&any_entry(&fails), &vectors.matmul(&plain).matmul(&vectors.adjoint()))])
}

/// The rates within a cluster have no derivative.
fn rates_forward(at: &Point, tangents: Deltas) -> Result<Deltas> {
    let moved = total([values_of(&tangents, 0).map(|db| db * 0.0), values_of(&tangents, 2)]);
    let rates = moved.map(|d| nan_where(&Blocks::at(at).clusters.repeated(), &diagonal_of(&d.real())));
    Ok(smallvec![rates.and_then(|rates| Presence::of_items(&tangents, &[2, 1, 2]).mark(rates, 1))])
}

fn rates_reverse(at: &Point, cotangents: Deltas) -> Result<Deltas> {
    let (blocks, presence) = (Blocks::at(at), Presence::of_items(&cotangents, &[1]));
    let slopes = values_of(&cotangents, 0).expect("a rule is run only for a delta");
    let differences = blocks.divided_differences(&slopes);
    let unsure = Presence::of(cotangents[0].as_ref(), &[]).of_pairs().and(&blocks.distinct_pairs());
    let of_blocks = at.wants(0).then(|| (&differences + nan_or(&unsure, 0.0, &differences)) * at.operand(2));
    let of_tangent = blocks.spread(&slopes) + differences;
    Ok(smallvec![of_blocks.and_then(|d| presence.mark(d, 2)), None, presence.mark(of_tangent, 2)])
}

/// The slopes change in the basis that the tangent of the blocks picks. For a smooth function of the values, that
/// gives each entry of a block the function's curvature.
fn spread_forward(at: &Point, tangents: Deltas) -> Result<Deltas> {
    let (blocks, moved) = (Blocks::at(at), values_of(&tangents, 0));
    let changed = values_of(&tangents, 2).map(|change| {
        let Some(moved) = &moved else { return blocks.spread(&change) };
        let value = blocks.apply(&SPLIT_SLOPES, &moved.stop_gradient(), &change.stop_gradient());
        let is_split = Presence::of(tangents[2].as_ref(), &[]).of_pairs().and(&blocks.clusters.pairs());
        let plain = on_diagonal(&change, moved);
        let unknown = (as_row(&cast_like(&change, moved)) + moved) * f64::NAN;
        redirect(&value, is_split.select(unknown, plain))
    });
    let turned = moved.map(|moved| blocks.divided_differences(at.operand(2)) * moved);
    let presence = Presence::of_items(&tangents, &[2, 1, 1]);
    Ok(smallvec![total([changed, turned]).and_then(|d| presence.mark(d, 2))])
}

fn spread_reverse(at: &Point, cotangents: Deltas) -> Result<Deltas> {
    let (blocks, presence) = (Blocks::at(at), Presence::of_items(&cotangents, &[2]));
    let d = values_of(&cotangents, 0).expect("a rule is run only for a delta");
    let d = blocks.clusters.same().select(hermitian_part(&d), 0.0);
    let of_blocks = at.wants(0).then(|| blocks.divided_differences(at.operand(2)) * &d);
    let of_slopes = at.wants(2).then(|| nan_where(&blocks.distinct_pairs().any_over(-1), &blocks.rates(&d)));
    Ok(smallvec![
        of_blocks.and_then(|d| presence.mark(d, 2)),
        None,
        of_slopes.and_then(|d| presence.mark(d, 1))
    ])
}
