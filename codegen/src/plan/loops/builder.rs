//! Writes loop IR, sharing equal values and moving each out of the loops that it does not vary in.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use wengert_ir::Scalar;

use super::{Access, Bin, Code, Definition, Inst, Stmt, Ty, Un, Val};
use crate::plan::affine::Affine;

/// An `I32`, with the least and the greatest value that it can have.
#[derive(Clone, Copy)]
pub(super) struct Small {
    pub narrow: Val,
    pub least: i64,
    pub most: i64,
}

pub(crate) struct Builder {
    values: Vec<Definition>,
    /// For each value, the scope that holds it.
    scopes: Vec<u32>,
    /// For each scope there has been, its depth while it is open.
    depths: Vec<Option<usize>>,
    open: Vec<(u32, Vec<Stmt>)>,
    known: HashTable<Val>,
    hasher: DefaultHashBuilder,
    hoists: bool,
    /// The `I64`s that are known to fit in 32 bits.
    pub(super) small: HashMap<Val, Small>,
    /// The high half of each `I64` that was put together from two.
    pub(super) high_halves: HashMap<Val, Val>,
    /// Whether the target has a multiply-add that rounds once.
    pub fuses: bool,
    /// Whether dear maths functions are left as calls, which keeps long code short.
    pub calls_out: bool,
}

impl std::ops::Index<Val> for Builder {
    type Output = Definition;

    fn index(&self, value: Val) -> &Definition {
        &self.values[value.index()]
    }
}

impl Builder {
    /// If it `hoists`, each value goes in the outermost scope that has its operands.
    pub fn new(hoists: bool, fuses: bool) -> Self {
        let (known, hasher) = (HashTable::new(), DefaultHashBuilder::default());
        let (depths, open) = (vec![Some(0)], vec![(0, Vec::new())]);
        let (values, scopes, small, high_halves) = Default::default();
        Self {
            values,
            scopes,
            depths,
            open,
            known,
            hasher,
            hoists,
            small,
            high_halves,
            fuses,
            calls_out: false,
        }
    }

    pub fn finish(mut self, lanes: usize) -> Code {
        Code { body: self.close(), values: self.values, lanes }
    }

    /// Starts the body of a loop or a branch.
    pub fn open(&mut self) {
        self.depths.push(Some(self.open.len()));
        self.open.push((self.depths.len() as u32 - 1, Vec::new()));
    }

    /// Ends it. Its values are not offered again.
    pub fn close(&mut self) -> Vec<Stmt> {
        let (scope, body) = self.open.pop().expect("a scope is open");
        self.depths[scope as usize] = None;
        body
    }

    fn depth(&self) -> usize {
        self.open.len() - 1
    }

    pub fn push(&mut self, stmt: Stmt) {
        let depth = self.depth();
        self.open[depth].1.push(stmt);
    }

    fn define(&mut self, definition: Definition, depth: usize) -> Val {
        let value = Val(self.values.len() as u32);
        if !matches!(definition.inst, Inst::Const(_) | Inst::Bound | Inst::Counter) {
            self.open[depth].1.push(Stmt::Let(value));
        }
        self.values.push(definition);
        self.scopes.push(self.open[depth].0);
        value
    }

    /// A value here, unlike any other: one that a loop sets, or a load from memory that changes.
    pub fn fresh(&mut self, ty: Ty, inst: Inst) -> Val {
        self.define(Definition { ty, inst }, self.depth())
    }

    /// A value that depends only on its operands, and is not placed outside the scope at `outermost`.
    pub fn shared(&mut self, ty: Ty, inst: Inst, outermost: usize) -> Val {
        let definition = Definition { ty, inst };
        let hash = self.hasher.hash_one(&definition);
        let depth_of = |value: Val| self.depths[self.scopes[value.index()] as usize];
        let found = self.known.find_entry(hash, |known| self.values[known.index()] == definition);
        match found {
            Ok(entry) if depth_of(*entry.get()).is_some() => return *entry.get(),
            Ok(stale) => drop(stale.remove()),
            Err(_) => {}
        }
        let depth = match definition.inst {
            Inst::Const(_) => 0,
            _ if !self.hoists => self.open.len() - 1,
            _ => definition.inst.operands().into_iter().filter_map(depth_of).fold(outermost, usize::max),
        };
        let value = self.define(definition, depth);
        self.known.insert_unique(hash, value, |known| self.hasher.hash_one(&self.values[known.index()]));
        value
    }

    pub fn pure(&mut self, ty: Ty, inst: Inst) -> Val {
        self.shared(ty, inst, 0)
    }

    pub fn bits(&mut self, ty: Ty, bits: u64) -> Val {
        self.pure(ty, Inst::Const(if ty.is_wide() { bits } else { bits & 0xffff_ffff }))
    }

    pub fn integer(&mut self, ty: Ty, value: i64) -> Val {
        self.bits(ty, value.cast_unsigned())
    }

    pub fn float(&mut self, ty: Ty, value: f64) -> Val {
        self.bits(ty, if ty.is_wide() { value.to_bits() } else { (value as f32).to_bits().into() })
    }

    pub fn scalar(&mut self, value: Scalar) -> Val {
        let bits =
            if let Scalar::Bool(truth) = value { 0u64.wrapping_sub(truth.into()) } else { value.to_bits() };
        self.bits(Ty::of(value.dtype()), bits)
    }

    /// The value of a constant integer or mask.
    pub fn known(&self, value: Val) -> Option<i64> {
        let Definition { ty, inst: Inst::Const(bits) } = self[value] else { return None };
        (!ty.is_float()).then_some(if ty.is_wide() { bits as i64 } else { i64::from(bits as i32) })
    }

    /// Whether a constant float is NaN.
    fn is_nan(&self, value: Val) -> Option<bool> {
        match self[value] {
            Definition { ty: Ty::F32, inst: Inst::Const(bits) } => Some(f32::from_bits(bits as u32).is_nan()),
            Definition { ty: Ty::F64, inst: Inst::Const(bits) } => Some(f64::from_bits(bits).is_nan()),
            _ => None,
        }
    }

    /// `index` moved by the `I64` `distance`.
    pub fn moved(&self, index: Affine<Val>, distance: Val) -> Affine<Val> {
        match self.known(distance) {
            Some(known) => index.shifted(known),
            None => index.plus_term(distance, 1),
        }
    }

    pub fn un(&mut self, op: Un, a: Val) -> Val {
        if let Un::ShiftRight(count) = op
            && let Some(shifted) = self.narrow_shift(a, count)
        {
            return shifted;
        }
        match (op, &self[a].inst) {
            (Un::Neg, &Inst::Un(Un::Neg, original)) => original,
            (Un::Neg, &Inst::Const(bits)) => self.bits(self[a].ty, bits ^ self[a].ty.sign_bit()),
            (Un::Swap(_) | Un::Spread, Inst::Const(_)) => a,
            _ => self.pure(self[a].ty, Inst::Un(op, a)),
        }
    }

    pub fn convert(&mut self, a: Val, ty: Ty) -> Val {
        match self.known(a) {
            _ if self[a].ty == ty => a,
            Some(known) if !ty.is_float() => self.integer(ty, known),
            _ if let Some(narrow) = self.narrowed(a) => self.convert(narrow, ty),
            _ => self.pure(ty, Inst::Un(Un::Convert, a)),
        }
    }

    pub fn bitcast(&mut self, a: Val, ty: Ty) -> Val {
        match self[a].inst {
            Inst::Const(bits) => self.bits(ty, bits),
            Inst::Un(Un::Bitcast, original) if self[original].ty == ty => original,
            _ => self.pure(ty, Inst::Un(Un::Bitcast, a)),
        }
    }

    pub fn bin(&mut self, op: Bin, a: Val, b: Val) -> Val {
        if let Some(result) = self.narrow_bin(op, a, b) {
            return result;
        }
        // Adding −0 changes nothing. Pads and the gradients of slices are full of it.
        let adds_nothing =
            |x: Val| self[x].ty.is_float() && self[x].inst == Inst::Const(self[x].ty.sign_bit());
        if op == Bin::Add && (adds_nothing(a) || adds_nothing(b)) {
            return if adds_nothing(a) { b } else { a };
        }
        let (ty, is_comparison) = (self[a].ty, matches!(op, Bin::Eq | Bin::Ne | Bin::Lt | Bin::Le));
        let b = if ty.is_mask() { self.convert(b, ty) } else { b };
        let ty = if is_comparison { ty.mask() } else { ty };
        let folded = self.known(a).zip(self.known(b)).and_then(|(a, b)| match op {
            Bin::Add => Some(a.wrapping_add(b)),
            Bin::Eq => Some(-i64::from(a == b)),
            Bin::Lt => Some(-i64::from(a < b)),
            _ => None,
        });
        // A maximum or minimum asks whether its bound is NaN, and the bound is often a constant.
        let folded =
            folded.or(self.is_nan(a).filter(|_| op == Bin::Ne && a == b).map(|is_nan| -i64::from(is_nan)));
        match folded {
            Some(known) => self.integer(ty, known),
            None => self.pure(ty, Inst::Bin(op, a, b)),
        }
    }

    pub fn not(&mut self, a: Val) -> Val {
        let ones = self.integer(self[a].ty, -1);
        self.bin(Bin::Xor, a, ones)
    }

    pub fn mul_add(&mut self, a: Val, b: Val, c: Val) -> Val {
        if !self.fuses {
            let product = self.bin(Bin::Mul, a, b);
            return self.bin(Bin::Add, product, c);
        }
        let [(a, first), (b, second), (addend, negate_addend)] = [a, b, c].map(|x| match self[x].inst {
            Inst::Un(Un::Neg, original) => (original, true),
            _ => (x, false),
        });
        self.pure(
            self[c].ty,
            Inst::MulAdd { factors: [a, b], addend, negate_product: first != second, negate_addend },
        )
    }

    pub fn select(&mut self, mask: Val, yes: Val, no: Val) -> Val {
        if let Some(chosen) = self.narrow_select(mask, yes, no) {
            return chosen;
        }
        let ty = self[yes].ty;
        let (mask, no) = (self.convert(mask, ty.mask()), self.convert(no, ty));
        match self.known(mask) {
            Some(0) => no,
            Some(_) => yes,
            None => self.pure(ty, Inst::Select(mask, yes, no)),
        }
    }

    /// Loads an element. Unless its memory is `steady` within the scope at some depth, the load stays
    /// where it is and is not shared.
    pub fn load(&mut self, access: Access, steady: Option<usize>) -> Val {
        let ty = Ty::of(access.dtype);
        let (raw, inst) = (if ty.is_mask() { Ty::I32 } else { ty }, Inst::Load(Box::new(access)));
        let loaded = match steady {
            Some(depth) => self.shared(raw, inst, depth),
            None => self.fresh(raw, inst),
        };
        if !ty.is_mask() {
            return loaded;
        }
        let zero = self.integer(Ty::I32, 0);
        self.bin(Bin::Lt, zero, loaded)
    }

    pub fn store(&mut self, access: Access, mut value: Val) {
        if self[value].ty.is_mask() {
            let (one, zero) = (self.integer(Ty::I32, 1), self.integer(Ty::I32, 0));
            value = self.select(value, one, zero);
        }
        self.push(Stmt::Store(Box::new(access), value));
    }
}
