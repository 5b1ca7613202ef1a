//! Folds products with the seeds of a Jacobian, which are an identity whose other elements are absent.
//!
//! ```text
//! n3: f64[n, n] = select(i0 == i1, 1, −0)
//! n4: f64[n, m] = matmul_present(n3, n0)     =>     n4: f64[n, m] = unsign_zero(n0)
//! ```
//!
//! The seeds of one of several arguments are some columns of an identity, and their product is the other operand between
//! absent rows. An identity of plain zeros is not folded, since one of those times an infinity is NaN.

use wengert_ir::{Binary, Constant, DType, Marks, Scalar, Unary};

use super::build::Graph;
use super::{Extents, Id, Kind, Map, View, flat, identity};
use crate::plan::affine::Affine;

/// The most additions in a position that are looked through.
const MOST_ADDITIONS: usize = 4;

impl Graph {
    /// The product of `operands`, which has `shape`, if one of them is seeds.
    pub(super) fn seeded_product(&mut self, operands: [Id; 2], marks: Marks, shape: &[usize]) -> Option<Id> {
        // The left operand's rows are the result's and its columns are the terms, and the right one's are the reverse.
        let axes = |side: usize| [shape.len() - 2 + side, shape.len() - 1 - side];
        let mut marked = (0..2).filter(|&side| marks.operands[side]);
        let (side, start) =
            marked.find_map(|side| Some((side, self.first_seed(operands[side], axes(side))?)))?;
        let ([axis, terms], mut other) = (axes(side), operands[1 - side]);
        let (dtype, count) = (self[other].dtype, self[operands[side]].shape[terms]);
        let rest = shape[axis].checked_sub(start)?.checked_sub(count)?;
        if !(marks.result && marks.operands[1 - side]) {
            other = self.map(Map::Unary(Unary::UnsignZero), &[other], dtype, &self.shape(other));
        }
        let gap = Scalar::F64(if marks.result { -0.0 } else { 0.0 }).cast(dtype);
        let [before, own, after] = [start, count, rest].map(|len| {
            let mut piece = Extents::from(shape);
            piece[axis] = len;
            piece
        });
        let pieces = [self.filled(gap, &before), self.broadcast(other, &own), self.filled(gap, &after)];
        Some(self.join(&pieces, axis, shape))
    }

    /// If `x` is 1 where its position on `axis` is some number more than that on `terms`, and else absent: that number.
    fn first_seed(&self, x: Id, [axis, terms]: [usize; 2]) -> Option<usize> {
        let (select, index) = self.through_view(x, identity(&self[x].shape));
        if let Kind::Data(constant) = &self[select].kind {
            let lens = [axis, terms].map(|axis| self[x].shape[axis]);
            return first_constant_seed(constant, &flat(&index, &self[select].shape), [axis, terms], lens);
        }
        let (Kind::Map(Map::Select), &[hits, yes, no]) = (&self[select].kind, &self[select].operands[..])
        else {
            return None;
        };
        let is = |id: Id, number: f64| matches!(self[self.region.base(id)].kind, Kind::Scalar(own) if own.to_f64().to_bits() == number.to_bits());
        let (equal, index) = self.through_view(hits, index);
        if !(is(yes, 1.0) && is(no, -0.0) && matches!(self[equal].kind, Kind::Map(Map::Binary(Binary::Eq)))) {
            return None;
        }
        let [left, right] =
            [0, 1].map(|k| self.position(self[equal].operands[k], index.clone(), MOST_ADDITIONS));
        let gap = left?.plus(&right?, -1);
        let sign = gap.coefficient(terms);
        let is_diagonal = gap.terms.len() == 2 && sign.abs() == 1 && gap.coefficient(axis) == -sign;
        usize::try_from(gap.offset * sign).ok().filter(|_| is_diagonal)
    }

    /// The node that `x` is a view of, or else `x`, and the position there of `index`.
    pub(super) fn through_view(&self, x: Id, index: View) -> (Id, View) {
        match &self[x].kind {
            Kind::View(view) => {
                (self[x].operands[0], view.iter().map(|position| position.at(&index)).collect())
            }
            _ => (x, index),
        }
    }

    /// The element of `x` at `index`, if it is a sum of counters and small numbers.
    fn position(&self, x: Id, index: View, additions: usize) -> Option<Affine<usize>> {
        let (x, index) = self.through_view(x, index);
        match self[x].kind {
            _ if self[x].dtype != DType::I64 => None,
            Kind::Iota => index.first().cloned(),
            Kind::Scalar(Scalar::I64(number)) => {
                i32::try_from(number).is_ok().then(|| Affine::constant(number))
            }
            Kind::Map(Map::Binary(Binary::Add)) if additions > 0 => {
                let [a, b] = [0, 1].map(|k| self.position(self[x].operands[k], index.clone(), additions - 1));
                Some(a?.plus(&b?, 1))
            }
            _ => None,
        }
    }
}

/// As [`Graph::first_seed`], for small seeds, which the passes have made a constant. Its axes have these `lens`.
fn first_constant_seed(
    constant: &Constant,
    address: &Affine<usize>,
    axes: [usize; 2],
    lens: [usize; 2],
) -> Option<usize> {
    let [down, across] = axes.map(|axis| address.coefficient(axis));
    let bits = |i: usize, term: usize| {
        constant
            .element((address.offset + i as i64 * down + term as i64 * across) as usize)
            .to_f64()
            .to_bits()
    };
    let is_one_matrix = address.terms.iter().all(|(axis, _)| axes.contains(axis));
    let start = (0..lens[0]).find(|&i| is_one_matrix && lens[1] > 0 && bits(i, 0) != (-0.0_f64).to_bits())?;
    let is_seed =
        |i: usize, term: usize| bits(i, term) == if i == start + term { 1.0_f64 } else { -0.0 }.to_bits();
    (0..lens[0]).all(|i| (0..lens[1]).all(|term| is_seed(i, term))).then_some(start)
}
