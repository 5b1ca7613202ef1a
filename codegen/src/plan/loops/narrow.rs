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

/// The bounds of an `I32` of which nothing is known.
const ANY: [i64; 2] = [i32::MIN as i64, i32::MAX as i64];
/// How many instructions back the bounds of an `I32` are looked for.
const DEEPEST: usize = 6;

fn sum(a: [i64; 2], b: [i64; 2]) -> [i64; 2] {
    [a[0] + b[0], a[1] + b[1]]
}

fn product(a: [i64; 2], b: [i64; 2]) -> [i64; 2] {
    let mut corners = [a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]];
    corners.sort_unstable();
    [corners[0], corners[3]]
}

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

    /// The `I32` `narrow` as an `I64`. It is known to be small if it has been clamped, as a position often has.
    pub fn extended(&mut self, narrow: Val) -> Val {
        match self.bounds(narrow, DEEPEST) {
            ANY => self.convert(narrow, Ty::I64),
            [least, most] => self.widened(narrow, least, most),
        }
    }

    /// The least and the greatest value of an `I32`, as far as its last `depth` instructions tell.
    fn bounds(&self, x: Val, depth: usize) -> [i64; 2] {
        let of = |operand| self.bounds(operand, depth - 1);
        let ends = match self[x].inst {
            _ if let Some(known) = self.known(x) => [known; 2],
            _ if depth == 0 => ANY,
            Inst::Bin(Bin::Add, a, b) => sum(of(a), of(b)),
            Inst::Bin(Bin::Mul, a, b) => product(of(a), of(b)),
            Inst::Select(mask, yes, no) => {
                let ([yes_least, yes_most], [no_least, no_most]) = (of(yes), of(no));
                let (least, most) = (yes_least.min(no_least), yes_most.max(no_most));
                match self[mask].inst {
                    Inst::Bin(Bin::Lt, a, b) if (a, b) == (yes, no) => [least, yes_most.min(no_most)],
                    Inst::Bin(Bin::Lt, a, b) if (a, b) == (no, yes) => [yes_least.max(no_least), most],
                    _ => [least, most],
                }
            }
            _ => ANY,
        };
        if ends.into_iter().all(fits) { ends } else { ANY }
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
        let [least, most] = match op {
            Bin::Lt if a.most < b.least => return Some(self.integer(Ty::Mask32, -1)),
            Bin::Lt if a.least >= b.most => return Some(self.integer(Ty::Mask32, 0)),
            Bin::Eq | Bin::Lt => return Some(self.bin(op, a.narrow, b.narrow)),
            Bin::Add => sum([a.least, a.most], [b.least, b.most]),
            Bin::Sub => sum([a.least, a.most], [-b.most, -b.least]),
            Bin::Mul => product([a.least, a.most], [b.least, b.most]),
            Bin::And if b.least >= 0 => [0, b.most],
            Bin::Xor if (b.least, b.most) == (-1, -1) => [!a.most, !a.least],
            _ => return None,
        };
        (fits(least) && fits(most)).then(|| {
            let narrow = self.bin(op, a.narrow, b.narrow);
            self.widened(narrow, least, most)
        })
    }

    pub(super) fn narrow_select(&mut self, mask: Val, yes: Val, no: Val) -> Option<Val> {
        let [yes, no] = self.both_small(yes, no).filter(|_| self.known(mask).is_none())?;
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
