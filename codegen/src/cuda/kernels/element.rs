//! Writes the code for one element of a node. Unlike the CPU's loops, threads are not cut at the seams of
//! a join: each branches to the piece that it is in.

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::{AxisSet, Reduction};

use super::writer::{Flow, Writer};
use crate::cpu::lower::apply;
use crate::plan::affine::{Affine, Index, each_position};
use crate::plan::graph::{Id, Kind, Region, Window, flat};
use crate::plan::loops::{Buffer, Builder, Stmt, Ty, Val, ops};

/// A region, and where its stored nodes are.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub region: &'a Region,
    /// It is `None` for a node that is computed wherever it is read.
    pub buffer: &'a dyn Fn(Id) -> Option<Buffer>,
}

type Key = (Id, Index<Val>);

pub(super) struct Elements<'a> {
    pub w: Writer,
    pub stored: Stored<'a>,
    known: HashMap<Key, Val>,
    /// The keys of `known` in the order that they came, to forget those of a scope when it ends.
    order: Vec<Key>,
    /// The greatest value of each counter. The least is 0.
    limits: HashMap<Val, i64>,
}

impl Flow for Elements<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.w.b
    }

    fn scope<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> (Vec<Stmt>, R) {
        let mark = self.open();
        let result = body(self);
        (self.close(mark), result)
    }
}

impl<'a> Elements<'a> {
    pub fn new(w: Writer, stored: Stored<'a>) -> Self {
        Self { w, stored, known: HashMap::new(), order: Vec::new(), limits: HashMap::new() }
    }

    /// Opens a scope, and returns the mark to close it with.
    pub fn open(&mut self) -> usize {
        self.w.b.open();
        self.order.len()
    }

    pub fn close(&mut self, mark: usize) -> Vec<Stmt> {
        self.order.drain(mark..).for_each(|key| _ = self.known.remove(&key));
        self.w.b.close()
    }

    /// `counter` as a position, where it is used only if it is below `len`.
    pub fn within(&mut self, counter: Val, len: usize) -> Affine<Val> {
        let limit = self.limits.entry(counter).or_default();
        *limit = (len as i64 - 1).max(*limit);
        self.w.symbol(counter)
    }

    /// The index of the first of the `width` elements of the vector `flat`, where vectors tile the last axis.
    pub fn unravel(&mut self, flat: Val, shape: &[usize], width: usize) -> Index<Val> {
        let mut vectors = shape.to_vec();
        vectors.last_mut().into_iter().for_each(|last| *last /= width);
        let counters = self.w.unravel(flat, &vectors);
        let position = |(axis, counter): (usize, Val)| {
            let scale = if axis + 1 == shape.len() { width as i64 } else { 1 };
            Affine::constant(0).plus(&self.within(counter, vectors[axis]), scale)
        };
        counters.into_iter().enumerate().map(position).collect()
    }

    /// Makes `value` the element of `id` at `index` for the rest of this scope.
    pub fn learn(&mut self, id: Id, index: Index<Val>, value: Val) {
        if self.known.try_insert((id, index.clone()), value).is_ok() {
            self.order.push((id, index));
        }
    }

    /// The element of `id` at `index`, for a reader.
    pub fn value(&mut self, id: Id, index: &Index<Val>) -> Val {
        let node = &self.stored.region[id];
        match (&node.kind, (self.stored.buffer)(id)) {
            (Kind::Scalar(scalar), _) => self.w.b.scalar(*scalar),
            (_, Some(_)) if !self.known.contains_key(&(id, index.clone())) => {
                self.read(id, flat(index, &node.shape))
            }
            _ => self.compute(id, index),
        }
    }

    fn read(&mut self, id: Id, address: Affine<Val>) -> Val {
        let buffer = (self.stored.buffer)(id).expect("what is read is stored");
        self.w.read(buffer, self.stored.region[id].dtype, address)
    }

    /// Computes the element of `id` at `index`, even if `id` is stored, unless this scope has it already.
    pub fn compute(&mut self, id: Id, index: &Index<Val>) -> Val {
        if let Some(&known) = self.known.get(&(id, index.clone())) {
            return known;
        }
        let node = &self.stored.region[id];
        let value = match &node.kind {
            Kind::Scalar(scalar) => self.w.b.scalar(*scalar),
            Kind::Iota => {
                let position = self.position(&index[0], node.shape[0]);
                self.w.b.convert(position, Ty::of(node.dtype))
            }
            Kind::Map(map) => {
                let operands: SmallVec<[Val; 3]> =
                    node.operands.iter().map(|&x| self.value(x, index)).collect();
                apply(&mut self.w.b, *map, &operands, node.dtype)
            }
            Kind::View(view) => {
                self.value(node.operands[0], &view.iter().map(|axis| axis.at(index)).collect())
            }
            Kind::Reshape => self.read(node.operands[0], flat(index, &node.shape)),
            &Kind::Join(axis) => self.join(id, axis, index),
            Kind::Lookup(window) => {
                let moved = self.through(window, Some(node.operands[1]), index);
                self.value(node.operands[0], &moved)
            }
            &Kind::Reduce(kind, axes) => {
                let mut within = index.clone();
                axes.iter().for_each(|axis| within.insert(axis, Affine::constant(0)));
                self.fold(kind, node.operands[0], axes, &within, None)
            }
            _ => unreachable!("`{}` is no expression", node.name()),
        };
        self.learn(id, index.clone(), value);
        value
    }

    /// A position on an axis of length `len`, as a value.
    fn position(&mut self, position: &Affine<Val>, len: usize) -> Val {
        self.w.sum(position, if i32::try_from(len).is_ok() { Ty::I32 } else { Ty::I64 })
    }

    fn join(&mut self, id: Id, axis: usize, index: &Index<Val>) -> Val {
        let region = self.stored.region;
        let (mut least, mut most) = (index[axis].offset, index[axis].offset);
        for (symbol, scale) in &index[axis].terms {
            let Some(limit) = self.limits.get(symbol) else {
                (least, most) = (0, i64::MAX);
                break;
            };
            (least, most) = (least + (scale * limit).min(0), most + (scale * limit).max(0));
        }
        let (mut pieces, mut start) = (Vec::new(), 0);
        for &piece in &region[id].operands {
            let end = start + region[piece].shape[axis] as i64;
            pieces.extend((start <= most && least < end).then_some((piece, start)));
            start = end;
        }
        // An index that an outer join has ruled out lies in no piece, and is never reached.
        if pieces.is_empty() {
            return self.w.b.bits(Ty::of(region[id].dtype), 0);
        }
        let position = self.position(&index[axis], region[id].shape[axis]);
        self.piece(&pieces, position, axis, index)
    }

    /// Searches `pieces`, each with its start, for the one that holds `position`.
    fn piece(&mut self, pieces: &[(Id, i64)], position: Val, axis: usize, index: &Index<Val>) -> Val {
        if let [(piece, start)] = *pieces {
            let mut index = index.clone();
            index[axis].offset -= start;
            return self.value(piece, &index);
        }
        let (before, after) = pieces.split_at(pieces.len() / 2);
        let is_before = self.w.below(position, after[0].1 as usize);
        self.switch(is_before, 2, |this, k| vec![this.piece([after, before][k], position, axis, index)])[0]
    }

    /// The position that `index` has through a window.
    pub fn through(&mut self, window: &Window, positions: Option<Id>, index: &Index<Val>) -> Index<Val> {
        let mut moved: Index<Val> = window.view.iter().map(|axis| axis.at(index)).collect();
        if let Some(positions) = positions {
            let distance = self.value(positions, index);
            moved[window.axis] = self.w.b.moved(moved[window.axis].clone(), distance);
        }
        moved
    }

    /// Combines into `total` the elements of `operand` along `axes` from `index`, in order.
    pub fn fold(
        &mut self,
        kind: Reduction,
        operand: Id,
        axes: AxisSet,
        index: &Index<Val>,
        mut total: Option<Val>,
    ) -> Val {
        let (node, axes) = (&self.stored.region[operand], axes.iter().collect::<SmallVec<[usize; 4]>>());
        let is_inlined = (self.stored.buffer)(operand).is_none();
        let factors = node.factors().filter(|_| kind == Reduction::Sum && is_inlined);
        each_position(&node.shape, &axes, index, |index| {
            let fits = |total: &Val| self.w.b[*total].ty == Ty::of(node.dtype);
            total = Some(match (total.filter(fits), factors) {
                (Some(total), Some(factors)) => {
                    let [a, b] = factors.map(|factor| self.value(factor, index));
                    self.w.b.mul_add(a, b, total)
                }
                _ => {
                    let term = self.value(operand, index);
                    total.map_or(term, |total| {
                        let term = self.w.b.convert(term, self.w.b[total].ty);
                        ops::binary(&mut self.w.b, kind.combiner(), total, term)
                    })
                }
            });
        });
        total.expect("a reduction has terms")
    }
}
