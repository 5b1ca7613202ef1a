//! The ops on deltas, in which −0 marks an absent element.
//!
//! By their definitions, each looks for the mark, and then restores it. Along a chain of them the mark stays where it
//! is. So here it is looked for once, and pruning leaves only the last restoration. The bits are the same.
//!
//! ```text
//! mul_present(mul_present(d, a), b)    =>    select(d is -0.0, -0.0, d * a * b + 0.0)
//! ```

use super::{Bin, Builder, Inst, Val};

/// A delta, apart from its marks.
#[derive(Clone, Copy)]
struct Unmarked {
    /// The mask of its absent elements, unless it has none.
    absent: Option<Val>,
    /// Its other elements, of which a zero may have either sign.
    value: Val,
}

impl Builder {
    fn is_mark(&self, x: Val) -> bool {
        self[x].inst == Inst::Const(self[x].ty.sign_bit())
    }

    /// If `x` is surely not −0: `x`, or what it is the same as but for the sign of a zero.
    fn present(&self, x: Val) -> Option<Val> {
        let is_plain = |x: Val| matches!(self[x].inst, Inst::Const(_)) && !self.is_mark(x);
        match self[x].inst {
            Inst::Bin(Bin::Add, value, zero) if self[zero].inst == Inst::Const(0) => Some(value),
            Inst::Select(_, yes, no) if is_plain(yes) && is_plain(no) => Some(x),
            _ => is_plain(x).then_some(x),
        }
    }

    /// `x`, if the instructions that made it show where its marks are.
    fn known_marks(&mut self, x: Val) -> Option<Unmarked> {
        match self[x].inst {
            Inst::Select(mask, yes, no) if self.is_mark(yes) => {
                self.present(no).map(|value| Unmarked { absent: Some(mask), value })
            }
            Inst::Select(mask, yes, no) if self.is_mark(no) => {
                self.present(yes).map(|value| Unmarked { absent: Some(self.not(mask)), value })
            }
            _ => self.present(x).map(|value| Unmarked { absent: None, value }),
        }
    }

    /// `value` without the sign of a zero, and `gap` in place of what is absent.
    fn marked(&mut self, Unmarked { absent, value }: Unmarked, gap: f64) -> Val {
        let [zero, gap] = [0.0, gap].map(|number| self.float(self[value].ty, number));
        let unsigned = self.bin(Bin::Add, value, zero);
        absent.map_or(unsigned, |absent| self.select(absent, gap, unsigned))
    }

    /// The product or the quotient of a delta, where that is present.
    pub(super) fn scale_present(&mut self, op: Bin, delta: Val, factor: Val) -> Val {
        let Unmarked { absent, value } = self.known_marks(delta).unwrap_or_else(|| {
            let ty = self[delta].ty;
            let (bits, mark) = (self.bitcast(delta, ty.integer()), self.bits(ty.integer(), ty.sign_bit()));
            Unmarked { absent: Some(self.bin(Bin::Eq, bits, mark)), value: delta }
        });
        let value = self.bin(op, value, factor);
        self.marked(Unmarked { absent, value }, -0.0)
    }

    /// The sum of two deltas, if they are known to be absent in the same places.
    pub(super) fn add_alike(&mut self, a: Val, b: Val) -> Option<Val> {
        let (a, b) = self.known_marks(a).zip(self.known_marks(b)).filter(|(a, b)| a.absent == b.absent)?;
        let value = a.absent.map(|_| self.bin(Bin::Add, a.value, b.value))?;
        Some(self.marked(Unmarked { value, ..a }, -0.0))
    }

    /// A delta with +0 for its marks, if it is known where they are.
    pub(super) fn without_marks(&mut self, delta: Val) -> Option<Val> {
        self.known_marks(delta).map(|known| self.marked(known, 0.0))
    }
}
