//! Elements on the CPU, where a join needs no branch: loops are cut at its split points.

use hashbrown::HashMap;
use wengert_ir::{DType, Scalar};

use crate::plan::affine::{Affine, Index};
use crate::plan::element::Evaluate;
use crate::plan::graph::{Id, Kind, PerNode, Region};
use crate::plan::loops::{Bin, Builder, Inst, Ty, Val};

/// Where the stored nodes are.
pub(super) trait Sources {
    /// The element of `id` at a row-major `address`, which is at `index` if that is known.
    fn read(&mut self, b: &mut Builder, id: Id, index: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val;
}

pub(super) struct Evaluator<'a, S> {
    pub region: &'a Region,
    pub stored: &'a PerNode<bool>,
    pub b: &'a mut Builder,
    pub sources: S,
    /// The elements computed so far.
    known: HashMap<(Id, Index<Val>), Val>,
    /// The first position of each open loop. Loops are cut at split points, so it decides every join.
    pub starts: Vec<(Val, i64)>,
}

impl<'a, S: Sources> Evaluator<'a, S> {
    pub fn new(region: &'a Region, stored: &'a PerNode<bool>, b: &'a mut Builder, sources: S) -> Self {
        Self { region, stored, b, sources, known: HashMap::new(), starts: Vec::new() }
    }
}

impl<'a, S: Sources> Evaluate<'a> for Evaluator<'a, S> {
    fn region(&self) -> &'a Region {
        self.region
    }

    fn code(&mut self) -> &mut Builder {
        self.b
    }

    fn is_stored(&self, id: Id) -> bool {
        self.stored[id]
    }

    fn load(&mut self, id: Id, index: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val {
        match (&self.region[id].kind, address.as_constant()) {
            (Kind::Data(constant), Some(position)) => self.b.scalar(constant.element(position as usize)),
            _ => self.sources.read(self.b, id, index, address),
        }
    }

    fn recall(&self, id: Id, index: &Index<Val>) -> Option<Val> {
        self.known.get(&(id, index.clone())).copied()
    }

    fn remember(&mut self, id: Id, index: Index<Val>, value: Val) {
        self.known.insert((id, index), value);
    }

    fn join(&mut self, id: Id, axis: usize, index: &Index<Val>) -> Val {
        // Every turn of the open loops is in the same piece as the first.
        let start = |counter| self.starts.iter().find(|open| open.0 == counter).map_or(0, |open| open.1);
        let moved: i64 = index[axis].terms.iter().map(|&(counter, scale)| scale * start(counter)).sum();
        let mut index = index.clone();
        for &piece in &self.region[id].operands {
            let len = self.region[piece].shape[axis] as i64;
            if index[axis].offset + moved < len {
                return self.value(piece, &index);
            }
            index[axis].offset -= len;
        }
        unreachable!("a position lies in some piece")
    }

    fn iota(&mut self, position: &Affine<Val>, len: usize, dtype: DType) -> Val {
        if let Some(known) = position.as_constant() {
            return self.b.scalar(Scalar::I64(known).cast(dtype));
        }
        // Narrow lanes are faster, and convert to floats in one instruction.
        let ty = if i32::try_from(len).is_ok() { Ty::I32 } else { Ty::I64 };
        let mut counted = position.clone();
        counted.terms.retain(|term| self.b[term.0].inst == Inst::Counter);
        let mut sum = self.b.pure(ty, Inst::Position(Box::new(counted), 0));
        for &(computed, scale) in &position.terms {
            if self.b[computed].inst != Inst::Counter {
                let (computed, scale) = (self.b.convert(computed, ty), self.b.integer(ty, scale));
                let term = self.b.bin(Bin::Mul, computed, scale);
                sum = self.b.bin(Bin::Add, sum, term);
            }
        }
        match (ty, dtype) {
            (Ty::I32, DType::I64) => self.b.widened(sum, 0, len as i64 - 1),
            _ => self.b.convert(sum, Ty::of(dtype)),
        }
    }
}
