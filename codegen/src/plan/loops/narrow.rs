//! Does the arithmetic of `I64`s that are known to be small in 32 bits, where a vector has twice the lanes.
//!
//! Such a value is the conversion of an `I32`. Whatever reads it takes the `I32` if it can, and pruning removes the
//! conversions that are left over. So a counter, or the high bits of a random number, leave a kernel narrow.
//!
//! ```text
//! v1: i32 = i0                      v1: i32 = i0
//! v2: i64 = convert v1       =>     v3: i32 = mul v1, 2
//! v3: i64 = mul v2, 2               v4: f32 = convert v3
//! v4: f32 = convert v3
//! ```

use super::builder::Small;
use super::{Bin, Builder, Inst, Ty, Un, Val};

fn fits(value: i64) -> bool {
    i32::try_from(value).is_ok()
}

impl Builder {
    /// The `I32` `narrow` as an `I64`, which the caller knows to lie in `least..=most`.
    pub fn widened(&mut self, narrow: Val, least: i64, most: i64) -> Val {
        let wide = self.convert(narrow, Ty::I64);
        if self.known(wide).is_none() {
            self.small.insert(wide, Small { narrow, least, most });
        }
        wide
    }

    /// The `I64` with these two halves.
    pub fn joined(&mut self, low: Val, high: Val) -> Val {
        let ([wide_low, wide_high], half) =
            ([low, high].map(|x| self.convert(x, Ty::I64)), self.bits(Ty::I64, 0xffff_ffff));
        let (below, above) = (self.bin(Bin::And, wide_low, half), self.un(Un::ShiftLeft(32), wide_high));
        let whole = self.bin(Bin::Or, below, above);
        self.high_halves.insert(whole, high);
        whole
    }

    /// The `I32` that `x` is known to equal.
    pub(super) fn narrowed(&self, x: Val) -> Option<Val> {
        self.small.get(&x).map(|small| small.narrow)
    }

    /// Both values in 32 bits, if one is small and the other is too, or is a constant that fits.
    fn both_small(&mut self, a: Val, b: Val) -> Option<[Small; 2]> {
        self.narrowed(a).or(self.narrowed(b))?;
        let mut small = |x: Val| match self.known(x).filter(|&known| fits(known)) {
            Some(known) => Some(Small { narrow: self.integer(Ty::I32, known), least: known, most: known }),
            None => self.small.get(&x).copied(),
        };
        Some([small(a)?, small(b)?])
    }

    pub(super) fn narrow_bin(&mut self, op: Bin, a: Val, b: Val) -> Option<Val> {
        let [a, b] = self.both_small(a, b)?;
        let ends = match op {
            Bin::Eq | Bin::Lt => return Some(self.bin(op, a.narrow, b.narrow)),
            Bin::Add => [a.least + b.least, a.most + b.most].to_vec(),
            Bin::Sub => [a.least - b.most, a.most - b.least].to_vec(),
            Bin::Mul => [a.least * b.least, a.least * b.most, a.most * b.least, a.most * b.most].to_vec(),
            Bin::And if b.least >= 0 => [0, b.most].to_vec(),
            Bin::Xor if (b.least, b.most) == (-1, -1) => [!a.most, !a.least].to_vec(),
            _ => return None,
        };
        let (least, most) = (*ends.iter().min()?, *ends.iter().max()?);
        (fits(least) && fits(most)).then(|| {
            let narrow = self.bin(op, a.narrow, b.narrow);
            self.widened(narrow, least, most)
        })
    }

    pub(super) fn narrow_select(&mut self, mask: Val, yes: Val, no: Val) -> Option<Val> {
        let [yes, no] = self.both_small(yes, no)?;
        let narrow = self.select(mask, yes.narrow, no.narrow);
        Some(self.widened(narrow, yes.least.min(no.least), yes.most.max(no.most)))
    }

    /// `x`, shifted right by `count` with zeros.
    pub(super) fn narrow_shift(&mut self, x: Val, count: u8) -> Option<Val> {
        if let Some(&high) = self.high_halves.get(&x).filter(|_| count > 32) {
            let narrow = self.pure(Ty::I32, Inst::Un(Un::ShiftRight(count - 32), high));
            return Some(self.widened(narrow, 0, (1 << (64 - count)) - 1));
        }
        let Small { narrow, least, most } = *self.small.get(&x)?;
        match count {
            32.. if least >= 0 => Some(self.integer(Ty::I64, 0)),
            32.. if most < 0 => Some(self.bits(Ty::I64, u64::MAX >> count)),
            ..32 if least >= 0 => {
                let narrow = self.pure(Ty::I32, Inst::Un(Un::ShiftRight(count), narrow));
                Some(self.widened(narrow, least >> count, most >> count))
            }
            _ => None,
        }
    }
}
