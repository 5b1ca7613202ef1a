//! Writes the code for one element of a node, with everything that is inlined into it.

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::{AxisSet, DType, Reduction, Scalar};

use crate::plan::affine::{Affine, Index, each_position};
use crate::plan::graph::{Id, Kind, Map, Region, flat};
use crate::plan::loops::{Builder, Inst, Ty, Un, Val, ops};

/// Where the stored nodes are.
pub(super) trait Sources {
    /// The element of `id` at a row-major `address`, which is at `index` if that is known.
    fn read(&mut self, b: &mut Builder, id: Id, index: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val;
}

pub(super) struct Evaluator<'a, S> {
    pub region: &'a Region,
    pub stored: &'a [bool],
    pub b: &'a mut Builder,
    pub sources: S,
    /// The elements computed so far. This is also how a stored node reaches readers in its own loop.
    pub known: HashMap<(Id, Index<Val>), Val>,
    /// The first position of each open loop. Loops are cut at seams, so it decides every join.
    pub starts: Vec<(Val, i64)>,
}

impl<'a, S: Sources> Evaluator<'a, S> {
    pub fn new(region: &'a Region, stored: &'a [bool], b: &'a mut Builder, sources: S) -> Self {
        Self { region, stored, b, sources, known: HashMap::new(), starts: Vec::new() }
    }

    /// The element of `id` at `index`, for a reader.
    pub fn value(&mut self, id: Id, index: &Index<Val>) -> Val {
        let node = &self.region[id];
        if let Kind::Scalar(scalar) = node.kind {
            return self.b.scalar(scalar);
        }
        let key = (id, index.clone());
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        if self.stored[id.index()] {
            return self.read(id, Some(index), flat(index, &node.shape));
        }
        let value = self.definition(id, index);
        self.known.insert(key, value);
        value
    }

    fn read(&mut self, id: Id, index: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val {
        match (&self.region[id].kind, address.as_constant()) {
            (Kind::Data(constant), Some(position)) => self.b.scalar(constant.element(position as usize)),
            _ => self.sources.read(self.b, id, index, address),
        }
    }

    /// Computes the element of `id` at `index`, even if `id` is stored.
    pub fn definition(&mut self, id: Id, index: &Index<Val>) -> Val {
        let node = &self.region[id];
        match &node.kind {
            Kind::Scalar(scalar) => self.b.scalar(*scalar),
            Kind::Iota => self.position(&index[0], node.shape[0], node.dtype),
            Kind::Map(map) => {
                let operands: SmallVec<[Val; 3]> =
                    node.operands.iter().map(|&x| self.value(x, index)).collect();
                apply(self.b, *map, &operands, node.dtype)
            }
            Kind::View(view) => {
                self.value(node.operands[0], &view.iter().map(|axis| axis.at(index)).collect())
            }
            Kind::Reshape => self.read(node.operands[0], None, flat(index, &node.shape)),
            &Kind::Join(axis) => {
                let start =
                    |counter| self.starts.iter().find(|open| open.0 == counter).map_or(0, |open| open.1);
                let position = &index[axis];
                let first = position.offset
                    + position.terms.iter().map(|&(counter, c)| c * start(counter)).sum::<i64>();
                let (mut pieces, mut before) = (node.operands.iter(), 0);
                let piece = pieces.find(|&&piece| {
                    before += self.region[piece].shape[axis] as i64;
                    first < before
                });
                let (piece, mut index) = (*piece.expect("a position lies in some piece"), index.clone());
                index[axis].offset -= before - self.region[piece].shape[axis] as i64;
                self.value(piece, &index)
            }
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
        }
    }

    /// The position that `index` has through a window.
    pub fn through(
        &mut self,
        window: &crate::plan::graph::Window,
        positions: Option<Id>,
        index: &Index<Val>,
    ) -> Index<Val> {
        let mut moved: Index<Val> = window.view.iter().map(|axis| axis.at(index)).collect();
        if let Some(positions) = positions {
            let distance = self.value(positions, index);
            moved[window.axis] = self.b.moved(moved[window.axis].clone(), distance);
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
        let (node, axes) = (&self.region[operand], axes.iter().collect::<SmallVec<[usize; 4]>>());
        let factors = node.factors().filter(|_| kind == Reduction::Sum);
        each_position(&node.shape, &axes, index, |index| {
            let fits = |total: &Val| self.b[*total].ty == Ty::of(node.dtype) && !self.stored[operand.index()];
            total = Some(match (total.filter(fits), factors) {
                (Some(total), Some(factors)) => {
                    let [a, b] = factors.map(|factor| self.value(factor, index));
                    self.b.mul_add(a, b, total)
                }
                _ => {
                    let term = self.value(operand, index);
                    total.map_or(term, |total| {
                        let term = self.b.convert(term, self.b[total].ty);
                        ops::binary(self.b, kind.combiner(), total, term)
                    })
                }
            });
        });
        total.expect("a reduction has terms")
    }

    /// A position on an axis of length `len`, as an element.
    fn position(&mut self, position: &Affine<Val>, len: usize, dtype: DType) -> Val {
        if let Some(known) = position.as_constant() {
            return self.b.scalar(Scalar::I64(known).cast(dtype));
        }
        // Narrow lanes are faster, and convert to floats in one instruction.
        let ty = if dtype != DType::I64 && i32::try_from(len).is_ok() { Ty::I32 } else { Ty::I64 };
        let mut counted = position.clone();
        counted.terms.retain(|term| self.b[term.0].inst == Inst::Counter);
        let mut sum = self.b.pure(ty, Inst::Position(Box::new(counted), 0));
        for &(computed, scale) in &position.terms {
            if self.b[computed].inst != Inst::Counter {
                let (computed, scale) = (self.b.convert(computed, ty), self.b.integer(ty, scale));
                let term = self.b.bin(crate::plan::loops::Bin::Mul, computed, scale);
                sum = self.b.bin(crate::plan::loops::Bin::Add, sum, term);
            }
        }
        self.b.convert(sum, Ty::of(dtype))
    }
}

pub(crate) fn apply(b: &mut Builder, map: Map, operands: &[Val], dtype: DType) -> Val {
    match map {
        Map::Unary(op) => ops::unary(b, op, operands[0]),
        Map::Binary(op) => ops::binary(b, op, operands[0], operands[1]),
        Map::Select => b.select(operands[0], operands[1], operands[2]),
        Map::Cast => ops::cast(b, operands[0], dtype),
        Map::MulAdd { negate_product, negate_addend } => {
            let mut signed = |value, negated| if negated { b.un(Un::Neg, value) } else { value };
            let (first, addend) = (signed(operands[0], negate_product), signed(operands[2], negate_addend));
            b.mul_add(first, operands[1], addend)
        }
    }
}
