//! Rewrites the innermost loops of a kernel to step over vectors.
//!
//! Several vectors are interleaved, instruction by instruction, so that the processor has independent
//! work while one waits. Lengths are known, so the last vectors are written out, with no test.
//!
//! ```text
//! for i in 0..35                for i in 0..32 by 16
//!   b1[i] = neg b0[i]     =>      v1 = b0[i; 4]  …  v4 = b0[i + 12; 4]
//!                                 b1[i; 4] = neg v1  …  b1[i + 12; 4] = neg v4
//!                               b1[32; 3] = neg b0[32; 3]
//! ```
//!
//! Invariant: a lane computes exactly what the scalar code did. Only reductions change their order.

mod pairs;
mod tiles;

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;
use wengert_ir::DType;

pub(crate) use self::tiles::TILE;
use self::tiles::Tiling;
use super::overlap::{has_long_chain, overlap_chains};
use super::{Access, Bin, Builder, Carry, Code, For, Inst, Share, Stmt, Ty, Un, Val, emulate, ops, walk};
use crate::plan::affine::Affine;

/// The step of every vectorised loop divides this.
pub(crate) const BLOCK_MULTIPLE: usize = 64;

/// The most instructions that interleaving makes of a step.
const LONGEST_STEP: usize = 400;
/// The same in a loop with a long chain, and the values that it may then have for each register.
const LONGEST_STALLING_STEP: usize = 2000;
const CROWDING: usize = 3;

/// A few values in memory cost less than a stall does.
const SPILLS: usize = 4;
/// The registers of NEON's that interleaving leaves alone.
const NEON_CONSTANTS: usize = 4;

/// A processor's vector registers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Vectors {
    pub bytes: usize,
    pub registers: usize,
}

impl Vectors {
    /// AArch64's. Its processors have up to four pipes, and no instruction takes an operand from memory.
    pub const NEON: Self = Self { bytes: 16, registers: 32 };
}

/// Code for `vectors`, or `None` if `scalar` does something that they cannot.
pub(crate) fn vectorise(scalar: &Code, vectors: Vectors, fuses: bool) -> Option<Code> {
    let (mut is_possible, mut has_wide, mut has_narrow) = (true, false, false);
    walk(&scalar.body, &mut |stmt| match stmt {
        Stmt::Let(value) => is_possible &= !matches!(scalar[*value].inst, Inst::Bin(Bin::Shl | Bin::Shr, ..)),
        Stmt::For(repeat) if repeat.is_innermost() => {
            is_possible &= stores_apart(scalar, repeat);
            *if needs_wide_lanes(scalar, repeat) { &mut has_wide } else { &mut has_narrow } = true;
        }
        _ => {}
    });
    is_possible.then(|| {
        let is_wide = has_wide && !has_narrow;
        let lanes = vectors.bytes / if is_wide { 8 } else { 4 };
        let copies = vec![SmallVec::new(); scalar.values.len()];
        let mut vectoriser = Vectoriser {
            scalar,
            b: Builder::new(false, fuses),
            lanes,
            vectors,
            copies,
            is_wide,
            paired: HashSet::new(),
            pairs: HashMap::new(),
        };
        scalar.body.iter().for_each(|stmt| vectoriser.outer(stmt));
        let mut code = vectoriser.b.finish(lanes);
        super::promote::promote(&mut code.body, &mut code.values);
        super::prune(&mut code, &[]);
        super::alternate::shuffle_alternate_lanes(&mut code.body, &mut code.values, vectors.bytes);
        // On x86-64 a value that has no register is an operand in memory, which costs little.
        if vectors != Vectors::NEON {
            overlap_chains(&mut code.body, &code.values, 2 * vectors.registers);
        }
        code
    })
}

/// Whether the steps of a loop are certain to store to different elements.
fn stores_apart(code: &Code, repeat: &For) -> bool {
    repeat.body.iter().all(|stmt| match stmt {
        Stmt::Store(access, _) => {
            access.index.coefficient(repeat.counter) != 0 && !gathers(code, repeat, access)
        }
        _ => true,
    })
}

/// Whether an index holds a value that is computed within the loop.
fn gathers(code: &Code, repeat: &For, access: &Access) -> bool {
    let is_inside =
        |value: Val| repeat.body.iter().any(|stmt| matches!(stmt, Stmt::Let(own) if *own == value));
    access.operands().any(|value| code[value].inst != Inst::Counter && is_inside(value))
}

/// The most values of a loop's own that are needed at once.
fn most_live(code: &Code, repeat: &For) -> usize {
    let own: HashSet<Val> = repeat.body.iter().flat_map(Stmt::results).collect();
    let mut live = HashSet::new();
    let step = |stmt: &Stmt| {
        stmt.results().iter().for_each(|result| _ = live.remove(result));
        live.extend(stmt.operands(&code.values).into_iter().filter(|operand| own.contains(operand)));
        live.len()
    };
    repeat.body.iter().rev().map(step).max().unwrap_or(0)
}

/// How many vectors a step of a loop takes.
fn interleaving(code: &Code, repeat: &For, vectors @ Vectors { registers, .. }: Vectors) -> usize {
    let (len, live) = (repeat.body.len(), most_live(code, repeat) + repeat.carries.len());
    if vectors == Vectors::NEON {
        // Eight chains keep four pipes busy. A value in memory costs a load for each use, so none is planned, and
        // some registers are left for constants.
        let fits = |copies: &usize| copies * live <= registers - NEON_CONSTANTS;
        let is_short =
            |copies: usize| copies * len <= if copies == 8 { LONGEST_STEP / 2 } else { LONGEST_STEP };
        return [8, 4, 2].into_iter().filter(fits).find(|&copies| is_short(copies)).unwrap_or(1);
    }
    // The processor cannot see past a long chain of instructions, so it waits for each link unless there are several chains.
    // That costs more than keeping many values, and all the totals, in memory does.
    if has_long_chain(&repeat.body, &code.values) {
        let own = live - repeat.carries.len();
        let copies = if 4 * own <= CROWDING * registers + SPILLS { 4 } else { 2 };
        return [copies, 2].into_iter().find(|copies| copies * len <= LONGEST_STALLING_STEP).unwrap_or(1);
    }
    [4, 2]
        .into_iter()
        .find(|copies| copies * len <= LONGEST_STEP && copies * live <= registers + SPILLS)
        .unwrap_or(1)
}

/// Whether computing a position twice gives the same, so that a last vector may overlap the one before.
fn may_repeat(code: &Code, repeat: &For) -> bool {
    let (mut loaded, mut stored) = (HashSet::new(), HashSet::new());
    for (stmt, access) in repeat.body.iter().filter_map(|stmt| Some((stmt, stmt.access(&code.values)?))) {
        if matches!(stmt, Stmt::Store(..)) { &mut stored } else { &mut loaded }.insert(access.buffer);
    }
    repeat.shared.is_none() && repeat.carries.is_empty() && loaded.is_disjoint(&stored)
}

fn needs_wide_lanes(code: &Code, repeat: &For) -> bool {
    let is_wide = |value: &Val| code[*value].ty.is_wide();
    repeat.body.iter().any(|stmt| match stmt {
        Stmt::Let(value) if stmt.access(&code.values).is_some() => is_wide(value),
        Stmt::Let(value) if matches!(code[*value].inst, Inst::Position(..)) => is_wide(value),
        Stmt::Let(value)
            if matches!(code[*value].inst, Inst::Bin(Bin::Div, ..)) && !code[*value].ty.is_float() =>
        {
            true
        }
        Stmt::Let(value) => is_wide(value) || code[*value].inst.operands().iter().any(is_wide),
        Stmt::Store(_, value) => is_wide(value),
        _ => false,
    })
}

struct Vectoriser<'a> {
    scalar: &'a Code,
    b: Builder,
    lanes: usize,
    vectors: Vectors,
    /// Whether the lanes are those of 64-bit values: in the open loop, or else in all the kernel's loops.
    is_wide: bool,
    /// What each scalar value has become: one vector, or one for each that is being interleaved.
    copies: Vec<SmallVec<[Val; 4]>>,
    /// The values of the open loop that are computed for two vectors at once, and what they have become.
    paired: HashSet<Val>,
    pairs: HashMap<Val, SmallVec<[Val; 2]>>,
}

/// One of the vectors in a step of an innermost loop.
#[derive(Clone)]
struct Vector<'a> {
    number: usize,
    /// The loop, the position of lane 0, and how many lanes are inside the loop's range.
    within: Option<(&'a For, Affine<Val>, usize)>,
    /// In a tile, the counter of the other loop and its position.
    beside: Option<(Val, Affine<Val>)>,
}

const UNIFORM: Vector<'static> = Vector { number: 0, within: None, beside: None };

impl Vectoriser<'_> {
    fn value(&mut self, old: Val, vector: &Vector<'_>) -> Val {
        if let Some(half) = self.half_of_pair(old, vector) {
            return half;
        }
        if self.copies[old.index()].is_empty() {
            let definition = self.scalar[old].clone();
            let new = match definition.inst {
                Inst::Const(bits) => self.b.bits(definition.ty, bits),
                task => self.b.fresh(definition.ty, task),
            };
            self.copies[old.index()].push(new);
        }
        let copies = &self.copies[old.index()];
        copies[vector.number.min(copies.len() - 1)]
    }

    /// The position of lane 0, and the stride between lanes.
    fn position(&mut self, old: &Affine<Val>, vector: &Vector<'_>) -> (Affine<Val>, i64) {
        let (mut new, mut stride) = (Affine::constant(old.offset), 0);
        for &(symbol, coefficient) in &old.terms {
            match &vector.within {
                Some((repeat, first, _)) if repeat.counter == symbol => {
                    (new, stride) = (new.plus(first, coefficient), coefficient)
                }
                _ if let Some((_, position)) = vector.beside.as_ref().filter(|other| other.0 == symbol) => {
                    new = new.plus(position, coefficient)
                }
                _ => new = new.plus_term(self.value(symbol, vector), coefficient),
            }
        }
        (new, stride)
    }

    fn access(&mut self, old: &Access, vector: &Vector<'_>) -> Access {
        let (index, stride) = self.position(&old.index, vector);
        let (lanes, gathers) = vector
            .within
            .as_ref()
            .map_or((1, false), |(repeat, _, lanes)| (*lanes, gathers(self.scalar, repeat, old)));
        Access { index, stride, lanes, gathers, ..*old }
    }

    /// If `access` is to a whole vector of neighbours in reverse order, makes it go forwards, and says so.
    fn turn_around(&self, access: &mut Access) -> bool {
        let is_reversed = access.stride == -1 && !access.gathers && access.lanes == self.lanes;
        if is_reversed {
            (access.stride, access.index.offset) = (1, access.index.offset + 1 - self.lanes as i64);
        }
        is_reversed
    }

    /// The lanes of `x` in reverse order.
    fn reversed(&mut self, x: Val) -> Val {
        (0..self.lanes.ilog2()).fold(x, |x, bit| self.b.un(Un::Swap(1 << bit), x))
    }

    /// Copies a statement that is no loop, for each of `vectors`.
    fn copy(&mut self, stmt: &Stmt, vectors: &[Vector<'_>]) {
        match stmt {
            Stmt::Let(old) if self.paired.contains(old) => self.copy_in_pairs(*old, vectors),
            Stmt::Let(old) => {
                self.copies[old.index()] = vectors.iter().map(|vector| self.inst(*old, vector)).collect()
            }
            Stmt::Store(access, old) => {
                for vector in vectors {
                    let (mut access, value) =
                        (Box::new(self.access(access, vector)), self.value(*old, vector));
                    let value = if self.turn_around(&mut access) { self.reversed(value) } else { value };
                    self.b.push(Stmt::Store(access, value));
                }
            }
            _ => unreachable!("a kernel holds only values, stores and counted loops"),
        }
    }

    fn inst(&mut self, old: Val, vector: &Vector<'_>) -> Val {
        let (ty, mut inst) = (self.scalar[old].ty, self.scalar[old].inst.clone());
        match &mut inst {
            Inst::Position(position, stride) => (**position, *stride) = self.position(position, vector),
            Inst::Load(access) => {
                **access = self.access(access, vector);
                let is_reversed = self.turn_around(access);
                let loaded = self.b.fresh(ty, inst);
                return if is_reversed { self.reversed(loaded) } else { loaded };
            }
            Inst::Const(_) | Inst::Bound | Inst::Counter => unreachable!("these have no statement"),
            _ => inst.values_mut().into_iter().for_each(|x| *x = self.value(*x, vector)),
        }
        let (result, was_wide) = match inst {
            Inst::Un(Un::Convert, from) => {
                (emulate::convert(&mut self.b, from, ty), self.b[from].ty.is_wide())
            }
            Inst::Bin(Bin::Div, x, y) if !ty.is_float() => (emulate::divide(&mut self.b, x, y), true),
            _ => return self.b.pure(ty, inst),
        };
        // Among narrow lanes, a wide value is uniform but fills only half of them.
        let is_half_filled = !self.is_wide && was_wide && !ty.is_wide();
        if is_half_filled { self.b.un(Un::Spread, result) } else { result }
    }

    fn share(&mut self, repeat: &For) -> Option<Share> {
        repeat.shared.map(|share| Share { task: self.value(share.task, &UNIFORM), ..share })
    }

    fn outer(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::For(repeat) if repeat.is_innermost() => {
                self.in_lanes_of(repeat, |this| this.innermost(repeat));
            }
            Stmt::For(repeat) => match Tiling::of(self.scalar, repeat) {
                Some(tiling) => self.in_lanes_of(tiling.columns, |this| this.tiled(&tiling)),
                None => self.around(repeat),
            },
            _ => self.copy(stmt, &[UNIFORM]),
        }
    }

    /// Runs `write` with the lanes that the innermost loop `repeat` needs.
    fn in_lanes_of(&mut self, repeat: &For, write: impl FnOnce(&mut Self)) {
        if self.is_wide || !needs_wide_lanes(self.scalar, repeat) {
            return write(self);
        }
        (self.is_wide, self.lanes) = (true, self.lanes / 2);
        write(self);
        (self.is_wide, self.lanes) = (false, self.lanes * 2);
        // A narrow total has filled only half of the lanes.
        for (_, carry) in repeat.carries.iter().filter(|(_, carry)| !self.scalar[carry.result].ty.is_wide()) {
            let total = &mut self.copies[carry.result.index()][0];
            *total = self.b.un(Un::Spread, *total);
        }
    }

    /// Copies a loop that has others inside it.
    fn around(&mut self, repeat: &For) {
        let shared = self.share(repeat);
        self.b.open();
        let counter = self.b.fresh(Ty::I64, Inst::Counter);
        self.copies[repeat.counter.index()] = [counter].into_iter().collect();
        repeat.body.iter().for_each(|inner| self.outer(inner));
        let body = self.b.close();
        self.b.push(Stmt::For(Box::new(For { counter, shared, body, carries: Vec::new(), ..*repeat })));
    }

    fn innermost(&mut self, repeat: &For) {
        let len = (repeat.end - repeat.start) as usize;
        if self.is_wide {
            self.paired = pairs::paired(self.scalar, repeat);
        }
        let interleaved =
            interleaving(self.scalar, repeat, self.vectors).max(1 + usize::from(!self.paired.is_empty()));
        let (width, step) = (interleaved.min(len.div_ceil(self.lanes)), interleaved * self.lanes);

        // One running total for each reduction and each interleaved vector.
        let mut totals = Vec::new();
        for (kind, carry) in &repeat.carries {
            let ty = self.scalar[carry.current].ty;
            let identity = self.b.scalar(kind.identity(dtype_of(ty)));
            totals.extend(std::iter::repeat_n(self.b.convert(identity, ty), width));
        }
        let rest = repeat.start + (len - len % step) as i64;
        for (start, end) in
            [(repeat.start, rest), (rest, repeat.end)].into_iter().filter(|(start, end)| start < end)
        {
            if repeat.shared.is_none() && end - start <= step as i64 {
                self.vectors(repeat, Affine::constant(start), (end - start) as usize, &mut totals);
            } else {
                self.stepping(repeat, start, end, step, &mut totals);
            }
        }
        self.paired.clear();
        self.pairs.clear();

        for ((kind, carry), totals) in repeat.carries.iter().zip(totals.chunks(width)) {
            let initial = self.value(carry.initial, &UNIFORM);
            let (b, op) = (&mut self.b, kind.combiner());
            let mut total = totals[1..].iter().fold(totals[0], |sum, &other| ops::binary(b, op, sum, other));
            for bit in (0..self.lanes.ilog2()).rev() {
                let other = b.un(Un::Swap(1 << bit), total);
                total = ops::binary(b, op, total, other);
            }
            // Lanes may have met two zeros or NaNs in either order.
            if matches!(op, wengert_ir::Binary::Max | wengert_ir::Binary::Min) {
                total = b.un(Un::Spread, total);
            }
            let is_first = matches!(b[initial].inst, Inst::Const(_));
            let result = if is_first { total } else { ops::binary(b, op, initial, total) };
            self.copies[carry.result.index()] = [result].into_iter().collect();
        }
    }

    /// A loop over `start..end`, which is a whole number of steps or less than one.
    fn stepping(&mut self, repeat: &For, start: i64, end: i64, step: usize, totals: &mut [Val]) {
        let (shared, initial) = (self.share(repeat), totals.to_vec());
        self.b.open();
        let counter = self.b.fresh(Ty::I64, Inst::Counter);
        totals.iter_mut().for_each(|total| *total = self.b.fresh(self.b[*total].ty, Inst::Bound));
        let current = totals.to_vec();
        self.vectors(repeat, Affine::symbol(counter), step.min((end - start) as usize), totals);
        let body = self.b.close();

        let width = totals.len() / repeat.carries.len().max(1);
        let mut carries = Vec::new();
        for (k, total) in totals.iter_mut().enumerate() {
            let result = self.b.fresh(self.b[*total].ty, Inst::Bound);
            let next = std::mem::replace(total, result);
            carries.push((
                repeat.carries[k / width].0,
                Carry { initial: initial[k], current: current[k], next, result },
            ));
        }
        self.b.push(Stmt::For(Box::new(For {
            counter,
            start,
            end,
            step: step as i64,
            shared,
            carries,
            body,
        })));
    }

    /// The body of `repeat` for `len` positions from `first`.
    fn vectors(&mut self, repeat: &For, first: Affine<Val>, len: usize, totals: &mut [Val]) {
        let lanes = self.lanes;
        // A whole vector that ends with the loop takes fewer instructions than a part of one.
        let overlaps = !len.is_multiple_of(lanes)
            && repeat.end - repeat.start >= lanes as i64
            && self.paired.is_empty()
            && may_repeat(self.scalar, repeat);
        let vector = |number: usize| {
            let active = lanes.min(len - number * lanes);
            let back = if overlaps { lanes - active } else { 0 };
            let position = first.clone().shifted((number * lanes) as i64 - back as i64);
            Vector { number, within: Some((repeat, position, active + back)), beside: None }
        };
        let vectors: Vec<Vector<'_>> = (0..len.div_ceil(lanes)).map(vector).collect();
        let width = (totals.len() / repeat.carries.len().max(1)).max(1);
        for ((_, carry), totals) in repeat.carries.iter().zip(totals.chunks(width)) {
            self.copies[carry.current.index()] = totals.into();
        }
        repeat.body.iter().for_each(|stmt| self.copy(stmt, &vectors));

        for ((_, carry), totals) in repeat.carries.iter().zip(totals.chunks_mut(width)) {
            for (vector, total) in vectors.iter().zip(totals) {
                let (next, active) = (self.value(carry.next, vector), len - vector.number * lanes);
                *total = if active >= lanes { next } else { first_lanes(&mut self.b, active, next, *total) };
            }
        }
    }
}

/// `inside` in the first `count` lanes, and `outside` in the rest.
fn first_lanes(b: &mut Builder, count: usize, inside: Val, outside: Val) -> Val {
    let ty = b[inside].ty.integer();
    let (lane, count) =
        (b.pure(ty, Inst::Position(Box::new(Affine::constant(0)), 1)), b.integer(ty, count as i64));
    let is_inside = b.bin(Bin::Lt, lane, count);
    b.select(is_inside, inside, outside)
}

fn dtype_of(ty: Ty) -> DType {
    match ty {
        Ty::F32 => DType::F32,
        Ty::F64 => DType::F64,
        Ty::I32 => DType::I32,
        Ty::I64 => DType::I64,
        Ty::Mask32 | Ty::Mask64 => DType::Bool,
    }
}
