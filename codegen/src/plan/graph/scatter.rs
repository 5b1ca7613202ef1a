//! Scatters, and the totals in `f64` that keep a long one of `f32`s from drifting.

use wengert_ir::{Combine, DType, Scalar};

use super::build::Graph;
use super::{Id, Kind, Update, Window, identity};
use crate::plan::affine::Affine;

/// A running `f32` total of more terms than this drifts.
const LONGEST_RUN: usize = 2048;

/// The window onto a table of this shape, which positions move along `axis`.
pub(super) fn moving(table: &[usize], axis: usize) -> Window {
    let mut view = identity(table);
    view[axis] = Affine::constant(0);
    Window { view, axis }
}

impl Graph {
    pub(super) fn scatter(
        &mut self,
        [table, positions, values]: [Id; 3],
        axis: usize,
        combine: Combine,
    ) -> Id {
        let update = Update { window: moving(&self[table].shape, axis), combine, disjoint: false };
        self.update(table, values, Some(positions), update)
    }

    /// A scatter that adds, however many values land on one element.
    pub(super) fn scatter_without_drift(&mut self, [table, positions, values]: [Id; 3], axis: usize) -> Id {
        let domain = self.shape(values);
        let may_meet = |k: usize| k == axis || self[table].shape[k] == 1;
        let terms: usize = (0..domain.len()).filter(|&k| may_meet(k)).map(|k| domain[k]).product();
        if self[table].dtype != DType::F32 || terms <= LONGEST_RUN {
            return self.scatter([table, positions, values], axis, Combine::Add);
        }
        let values = self.cast(values, DType::F64);
        if self[table].shape[axis] <= terms || domain[axis] < terms {
            let wide = self.cast(table, DType::F64);
            let totals = self.scatter([wide, positions, values], axis, Combine::Add);
            return self.cast(totals, DType::F32);
        }
        // A large table is not copied. The values for one element are gathered in the place of the last of them,
        // and the other places hold −0, which adds nothing.
        let (places, nothing) =
            (self.last_alike(positions, table, (axis, terms)), self.filled(Scalar::F64(-0.0), &domain));
        let totals = self.scatter([nothing, places, values], axis, Combine::Add);
        let totals = self.cast(totals, DType::F32);
        self.scatter([table, positions, totals], axis, Combine::Add)
    }

    /// For each of the `len` positions on a line along `axis`, the place of the last on that line which is equal to it.
    fn last_alike(&mut self, positions: Id, table: Id, (axis, len): (usize, usize)) -> Id {
        let (mut lines, mut slots) = (self.shape(positions), self.shape(positions));
        (lines[axis], slots[axis]) = (len, self[table].shape[axis]);
        let places = self.add(Kind::Iota, &[], DType::I64, &[len]);
        let places = self.view(places, &[Affine::symbol(axis)], &lines);
        // Only the slots that are written are read.
        let blank = self.add(Kind::Blank, &[], DType::I64, &slots);
        let latest = self.scatter([blank, positions, places], axis, Combine::Replace);
        self.lookup(latest, positions, moving(&slots, axis), &lines)
    }
}
