//! Elements on the GPU. Unlike the CPU's loops, threads are not cut at the split points of a join: each branches to
//! the piece that it is in.

use hashbrown::HashMap;
use wengert_ir::DType;

use super::writer::Writer;
use crate::plan::affine::{Affine, Index};
use crate::plan::buffers::{Location, Scope};
use crate::plan::element::Evaluate;
use crate::plan::graph::{Id, PerNode, Region};
use crate::plan::loops::{Buffer, Builder, Flow, Stmt, Ty, Val};

/// A region, and where its stored nodes are.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub region: &'a Region,
    locations: &'a PerNode<Location>,
}

impl<'a> Stored<'a> {
    pub fn of(scope: &'a Scope<'_>) -> Self {
        Self { region: scope.region, locations: &scope.locations }
    }

    /// It is `None` for a node that is computed wherever it is read.
    pub fn buffer(self, id: Id) -> Option<Buffer> {
        self.locations[id].buffer()
    }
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

    /// Computes the element of `id` at `index`, even if `id` is stored, unless this scope has it already.
    pub fn compute(&mut self, id: Id, index: &Index<Val>) -> Val {
        self.recall(id, index).unwrap_or_else(|| {
            let value = self.definition(id, index);
            self.remember(id, index.clone(), value);
            value
        })
    }

    /// A position on an axis of length `len`, as a value.
    fn position(&mut self, position: &Affine<Val>, len: usize) -> Val {
        self.w.sum(position, if i32::try_from(len).is_ok() { Ty::I32 } else { Ty::I64 })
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
}

impl<'a> Evaluate<'a> for Elements<'a> {
    fn region(&self) -> &'a Region {
        self.stored.region
    }

    fn code(&mut self) -> &mut Builder {
        &mut self.w.b
    }

    fn is_stored(&self, id: Id) -> bool {
        self.stored.buffer(id).is_some()
    }

    fn load(&mut self, id: Id, _: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val {
        let buffer = self.stored.buffer(id).expect("what is loaded is stored");
        self.w.read(buffer, self.stored.region[id].dtype, address)
    }

    fn recall(&self, id: Id, index: &Index<Val>) -> Option<Val> {
        self.known.get(&(id, index.clone())).copied()
    }

    fn remember(&mut self, id: Id, index: Index<Val>, value: Val) {
        if self.known.try_insert((id, index.clone()), value).is_ok() {
            self.order.push((id, index));
        }
    }

    fn iota(&mut self, position: &Affine<Val>, len: usize, dtype: DType) -> Val {
        let position = self.position(position, len);
        self.w.b.convert(position, Ty::of(dtype))
    }

    fn join(&mut self, id: Id, axis: usize, index: &Index<Val>) -> Val {
        let region = self.stored.region;
        // Only the pieces that the index can reach get a branch.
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
}
