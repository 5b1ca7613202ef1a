//! Cumulative sums and linear recurrences along one axis.
//!
//! A thread takes each line, or a warp if the line is contiguous. Sums along a few long lines are cut into
//! chunks: one launch totals each chunk, the totals are scanned in turn, and a last launch starts from them.
//! A recurrence is never cut, since a product of its factors could overflow where no step does.

use wengert_ir::{DType, Op};

use super::Kernel;
use super::writer::{FULL, Status, WARP, Writer};
use crate::plan::affine::Affine;
use crate::plan::buffers::Memory;
use crate::plan::graph::{Host, count};
use crate::plan::loops::{Bin, Buffer, Flow, Ty, Un, Val};

/// The fewest steps of a thread in one chunk.
const STEPS: usize = 16;

/// The lines of a tensor: `[outer, len, inner]`, scanned along the middle axis.
#[derive(Clone, Copy)]
struct Lines {
    status: Status,
    shape: [usize; 3],
    dtype: DType,
    is_reversed: bool,
}

/// The kernels of `host`, if it is a running sum or a recurrence of real numbers.
pub(super) fn kernels(
    status: Status,
    host: &Host,
    operands: &[Buffer],
    results: &[Buffer],
    memory: &mut Memory,
) -> Option<Vec<Kernel>> {
    let (axis, reverse) = match host.op {
        Op::Library(op)
            if matches!(op.declaration.name, "cumsum" | "recurrence")
                && !host.results[0].dtype.is_complex() =>
        {
            (op.axis, op.has("reverse"))
        }
        _ => return None,
    };
    let (dtype, shape) = (host.results[0].dtype, host.result_shape(0));
    let shape = [count(&shape[..axis]), shape[axis], count(&shape[axis + 1..])];
    let lines = Lines { status, shape, dtype, is_reversed: reverse };
    Some(match *operands {
        [factors, terms] => vec![lines.recurrence([factors, terms], results[0])],
        _ => lines.sums(operands[0], results[0], memory),
    })
}

impl Lines {
    /// The address of step `k` on a line.
    fn address(&self, [outer, inner]: [Val; 2], k: Val, w: &Writer) -> Affine<Val> {
        let [_, len, width] = self.shape.map(|extent| extent as i64);
        let (first, direction) = if self.is_reversed { (len - 1, -1) } else { (0, 1) };
        let line = w.symbol(inner).plus(&w.symbol(outer), len * width).shifted(first * width);
        line.plus(&w.symbol(k), direction * width)
    }

    fn recurrence(self, [factors, terms]: [Buffer; 2], result: Buffer) -> Kernel {
        let ([outer, len, inner], dtype) = (self.shape, self.dtype);
        let mut w = Writer::new(self.status, outer * inner, 1, len);
        let id = w.live_id();
        let (line, [zero, one, end]) = (w.divide(id, inner), [0, 1, len].map(|bound| w.number(bound)));
        let at = self.address(line, zero, &w);
        let first = w.read(terms, dtype, at.clone());
        w.write(result, dtype, at, first);
        w.count((one, end, 1), &[first], |w, k, state| {
            let at = self.address(line, k, w);
            let [factor, term] = [factors, terms].map(|buffer| w.read(buffer, dtype, at.clone()));
            let product = w.b.bin(Bin::Mul, factor, state[0]);
            let next = w.b.bin(Bin::Add, product, term);
            w.write(result, dtype, at, next);
            vec![next]
        });
        w.finish("recurrence")
    }

    /// A running total in `f32` would drift.
    fn wide(&self) -> DType {
        if self.dtype.is_float() { DType::F64 } else { self.dtype }
    }

    fn sums(self, terms: Buffer, result: Buffer, memory: &mut Memory) -> Vec<Kernel> {
        let [outer, len, inner] = self.shape;
        let team = if inner == 1 && len >= WARP { WARP } else { 1 };
        let chunks = (len / (team * STEPS)).min(FULL / 4 / (outer * inner * team));
        if chunks < 4 {
            return vec![self.chunks((team, len), terms, None, Some(result))];
        }
        let chunk = len.div_ceil(chunks).next_multiple_of(team);
        let of_totals = Self {
            shape: [outer, len.div_ceil(chunk), inner],
            dtype: self.wide(),
            is_reversed: false,
            ..self
        };
        let [totals, starts] =
            [(); 2].map(|()| memory.temporary(count(&of_totals.shape) * self.wide().size()));
        let mut kernels = vec![self.chunks((team, chunk), terms, Some(totals), None)];
        kernels.extend(of_totals.sums(totals, starts, memory));
        kernels.push(self.chunks((team, chunk), terms, Some(starts), Some(result)));
        kernels
    }

    /// With a `result`, it writes the sums from the scanned `totals` of the chunks before. Without, it writes `totals`.
    fn chunks(
        &self,
        (team, chunk): (usize, usize),
        terms: Buffer,
        totals: Option<Buffer>,
        result: Option<Buffer>,
    ) -> Kernel {
        let ([outer, len, inner], ty) = (self.shape, Ty::of(self.wide()));
        let shape = [outer, len.div_ceil(chunk), inner];
        let mut w = Writer::new(self.status, count(&shape) * team, team, len);
        // Whole warps end here, so the others can still exchange values.
        let id = w.live_id();
        let [own, lane] = w.divide(id, team);
        let index = w.unravel(own, &shape);
        // Adding −0 changes no float, not even −0.
        let nothing = w.b.bits(ty, if ty.is_float() { ty.sign_bit() } else { 0 });
        let mut start = nothing;
        if let (Some(totals), Some(_)) = (totals, result) {
            let is_first = w.with(Bin::Eq, index[1], 0);
            let before = Affine::symbol(own).shifted(-(inner as i64));
            start = w.switch(is_first, 2, |w, k| {
                vec![if k == 1 { nothing } else { w.read(totals, self.wide(), before.clone()) }]
            })[0];
        }
        let first = w.with(Bin::Mul, index[1], chunk as i64);
        let end = w.with(Bin::Add, first, chunk as i64);
        let end = w.at_most(end, len);
        let total = w.count((first, end, team), &[start], |w, step, before| {
            let k = w.sum(&w.symbol(lane).plus_term(step, 1), w.ty);
            let is_inside = (!len.is_multiple_of(team)).then(|| w.below(k, len));
            let k = if is_inside.is_some() { w.at_most(k, len - 1) } else { k };
            let at = self.address([index[0], index[2]], k, w);
            let term = w.read(terms, self.dtype, at.clone());
            let term = w.b.convert(term, ty);
            let mut all = is_inside.map_or(term, |is_inside| w.b.select(is_inside, term, nothing));
            // Each exchange doubles the span that `all` covers, and the upper half adds the lower to `upto`.
            let mut upto = all;
            for bit in 0..team.ilog2() {
                let (other, half) = (w.b.un(Un::Swap(1 << bit), all), w.with(Bin::And, lane, 1 << bit));
                let (is_lower, more) = (w.with(Bin::Eq, half, 0), w.b.bin(Bin::Add, other, upto));
                (upto, all) = (w.b.select(is_lower, upto, more), w.b.bin(Bin::Add, all, other));
            }
            if let Some(result) = result {
                let sum = w.b.bin(Bin::Add, before[0], upto);
                let sum = w.b.convert(sum, Ty::of(self.dtype));
                w.when(is_inside, |w| w.write(result, self.dtype, at.clone(), sum));
            }
            vec![w.b.bin(Bin::Add, before[0], all)]
        });
        if let (Some(totals), None) = (totals, result) {
            let is_first = (team > 1).then(|| w.with(Bin::Eq, lane, 0));
            w.when(is_first, |w| w.write(totals, self.wide(), Affine::symbol(own), total[0]));
        }
        w.finish(if result.is_some() { "cumsum" } else { "chunk_totals" })
    }
}
