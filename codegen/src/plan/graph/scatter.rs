//! Scatters, the totals in `f64` that keep a long one of `f32`s from drifting, and the two ways in which threads share one.

use wengert_ir::{Binary, Combine, DType, Reduction, Scalar};

use super::build::Graph;
use super::{Extents, Id, Kind, Update, View, Window, count, identity};
use crate::plan::affine::Affine;

/// A running `f32` total of more terms than this drifts.
const LONGEST_RUN: usize = 2048;
/// The fewest values that repay a task, and the most tasks.
pub(crate) const VALUES_FOR_TASK: usize = 1 << 13;
const MOST_TASKS: usize = 16;
/// The columns of a band are a multiple of this, which fills cache lines.
const BAND: usize = 16;
/// Each band is one more pass over the positions, so there are more than two only if they are this wide.
const WIDE_BAND: usize = 96;
/// The bytes of a table that stays in a core's own cache.
const CACHED_TABLE: usize = 256 << 10;
/// A table is cleared and then added to the others, so it takes this many values for each of its elements.
const VALUES_FOR_ELEMENT: usize = 4;
/// The elements between two small tables, which keep their tasks from writing to one cache line.
const GAP: usize = 16;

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
            return self.shared_scatter([table, positions, values], axis);
        }
        let values = self.cast(values, DType::F64);
        if self[table].shape[axis] <= terms || domain[axis] < terms {
            let wide = self.cast(table, DType::F64);
            let totals = self.shared_scatter([wide, positions, values], axis);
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

    /// A scatter that adds, in a form that tasks can share if it is long. That depends on the shapes alone.
    fn shared_scatter(&mut self, operands @ [table, _, values]: [Id; 3], axis: usize) -> Id {
        let (domain, shape) = (self.shape(values), self.shape(table));
        let most = (count(&domain) / VALUES_FOR_TASK).clamp(1, MOST_TASKS);
        let tables = most.min(domain[axis]).min(count(&domain) / count(&shape) / VALUES_FOR_ELEMENT).max(1);
        let (row, is_matrix) = (domain[domain.len() - 1], axis + 2 == shape.len() && shape[axis + 1] > 1);
        let bands =
            (1..=most.min((row / WIDE_BAND).max(2))).filter(|bands| is_matrix && bands.is_power_of_two());
        let bands = bands.rev().find(|bands| row.is_multiple_of(bands * BAND));
        match bands.unwrap_or(1) {
            // An axis before this one is shared among tasks as it is.
            _ if count(&shape[..axis]) > 1 => self.scatter(operands, axis, Combine::Add),
            bands @ 2.. if tables <= bands || self[table].bytes() > CACHED_TABLE => {
                self.in_bands(operands, axis, bands)
            }
            _ if tables > 1 => self.in_runs(operands, axis, 1 << tables.ilog2()),
            _ => self.scatter(operands, axis, Combine::Add),
        }
    }

    /// A scatter of rows, in which each task has its own band of columns, and takes that from every row in order.
    fn in_bands(&mut self, [table, positions, values]: [Id; 3], axis: usize, bands: usize) -> Id {
        let (domain, last) = (self.shape(values), axis + 1);
        let mut cut: Extents = [bands].into_iter().chain(domain.iter().copied()).collect();
        cut[last + 1] /= bands;
        let mut view: View = (1..cut.len()).map(Affine::symbol).collect();
        view[last] = view[last].clone().plus_term(0, cut[last + 1] as i64);
        let positions = self.broadcast(positions, &domain);
        let [positions, values] = [positions, values].map(|x| self.view(x, &view, &cut));
        let mut window = moving(&self[table].shape, axis);
        window.view[last] = view[last].clone();
        self.update(table, values, Some(positions), Update { window, combine: Combine::Add, disjoint: false })
    }

    /// A scatter in which each task adds a run of the values to a table of its own. The tables are added up in order.
    fn in_runs(&mut self, [table, positions, values]: [Id; 3], axis: usize, tables: usize) -> Id {
        let (domain, shape, dtype) = (self.shape(values), self.shape(table), self[table].dtype);
        let mut padded: Extents = [tables].into_iter().chain(shape.iter().copied()).collect();
        padded[axis + 1] += GAP.div_ceil(count(&shape[axis + 1..]));
        let (mut partial, positions) =
            (self.filled(Reduction::Sum.identity(dtype), &padded), self.broadcast(positions, &domain));
        let (run, inner): (usize, View) =
            (domain[axis] / tables, (1..=domain.len()).map(Affine::symbol).collect());
        // What does not divide evenly goes to the first table.
        for (runs, len, first) in [(tables, run, 0), (1, domain[axis] % tables, tables * run)] {
            let (mut view, mut cut): (View, Extents) =
                (inner.clone(), [runs].into_iter().chain(domain.clone()).collect());
            (view[axis], cut[axis + 1]) =
                (view[axis].clone().plus_term(0, run as i64).shifted(first as i64), len);
            if len > 0 {
                let [positions, values] = [positions, values].map(|x| self.view(x, &view, &cut));
                partial = self.scatter([partial, positions, values], axis + 1, Combine::Add);
            }
        }
        let whole = identity(&padded);
        padded[axis + 1] = shape[axis];
        let partial = self.view(partial, &whole, &padded);
        let total = self.reduce(Reduction::Sum, partial, [0].into_iter().collect());
        self.binary(Binary::Add, table, total)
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
