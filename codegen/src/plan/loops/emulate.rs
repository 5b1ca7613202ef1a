//! What most processors have no vector instruction for, in those that they have.
//!
//! One such op would otherwise leave the whole of its kernel to scalar code.

use super::{Bin, Builder, Conversion, Ty, Un, Val};

/// As [`Builder::convert`].
pub(super) fn convert(b: &mut Builder, x: Val, ty: Ty) -> Val {
    match (b[x].ty, ty) {
        (Ty::F32, Ty::I32) | (Ty::F64, Ty::I64) => float_to_integer(b, x),
        (from, to) if Conversion::of(from, to).is_some() => b.convert(x, ty),
        (Ty::I64, Ty::F32 | Ty::F64) => integer_to_float(b, x, ty),
        (Ty::F32, Ty::I64) => {
            let wide = b.convert(x, Ty::F64);
            float_to_integer(b, wide)
        }
        (Ty::F64, Ty::I32) => {
            let [least, most] = [i32::MIN, i32::MAX].map(|bound| b.float(Ty::F64, bound.into()));
            let raised = b.bin(Bin::Greater, least, x);
            let clamped = b.bin(Bin::Lesser, most, raised);
            let wide = float_to_integer(b, clamped);
            b.convert(wide, ty)
        }
        (from, to) => unreachable!("nothing converts {from:?} to {to:?}"),
    }
}

fn two_to(power: usize) -> f64 {
    2f64.powi(power as i32)
}

/// Converts an `I64` with one rounding, from its two halves.
fn integer_to_float(b: &mut Builder, mut x: Val, ty: Ty) -> Val {
    if ty == Ty::F32 {
        // Folding what an f64 would round away into one sticky bit avoids rounding twice.
        let [low_bits, high_bits, bias] = [0x7ff, !0x7ff, 1 << 53].map(|bits| b.integer(Ty::I64, bits));
        let (low, biased) = (b.bin(Bin::And, x, low_bits), b.bin(Bin::Add, x, bias));
        let (carried, excess) = (b.bin(Bin::Add, low, low_bits), b.un(Un::ShiftRight(54), biased));
        let (marked, zero) = (b.bin(Bin::Or, x, carried), b.integer(Ty::I64, 0));
        let (sticky, is_exact) = (b.bin(Bin::And, marked, high_bits), b.bin(Bin::Eq, excess, zero));
        x = b.select(is_exact, x, sticky);
    }
    // Each half is planted in the fraction of a float, the high one biased to be positive.
    let [half, low_seed, high_seed] =
        [0xffff_ffff, two_to(52).to_bits(), (two_to(84) + two_to(63)).to_bits()]
            .map(|bits| b.bits(Ty::I64, bits));
    let (low, high) = (b.bin(Bin::And, x, half), b.un(Un::ShiftRight(32), x));
    let (low, high) = (b.bin(Bin::Or, low, low_seed), b.bin(Bin::Xor, high, high_seed));
    let (low, high, seeds) = (
        b.bitcast(low, Ty::F64),
        b.bitcast(high, Ty::F64),
        b.float(Ty::F64, two_to(84) + two_to(63) + two_to(52)),
    );
    let high = b.bin(Bin::Sub, high, seeds);
    let sum = b.bin(Bin::Add, high, low);
    b.convert(sum, ty)
}

/// Truncates and saturates to the integer of the same width. NaN gives 0.
fn float_to_integer(b: &mut Builder, x: Val) -> Val {
    let (float, integer) = (b[x].ty, b[x].ty.integer());
    let [zero, limit] = [0.0, two_to(8 * float.bytes() - 1)].map(|value| b.float(float, value));
    let [nothing, least, most] =
        [0, float.sign_bit(), float.sign_bit() - 1].map(|bits| b.bits(integer, bits));
    let (size, is_negative, is_positive) =
        (b.un(Un::Abs, x), b.bin(Bin::Lt, x, zero), b.bin(Bin::Lt, zero, x));
    let exact = if float == Ty::F32 {
        b.convert(x, integer)
    } else {
        let magnitude = floor_of(b, size);
        negated_if(b, is_negative, magnitude)
    };
    let (fits, upper) = (b.bin(Bin::Lt, size, limit), b.select(is_positive, most, nothing));
    let saturated = b.select(is_negative, least, upper);
    b.select(fits, exact, saturated)
}

/// The floor of an `F64` that is not negative and fits an `I64`, from its two halves.
fn floor_of(b: &mut Builder, x: Val) -> Val {
    let [down, up] = [two_to(32).recip(), two_to(32)].map(|scale| b.float(Ty::F64, scale));
    let scaled = b.bin(Bin::Mul, x, down);
    let high = b.un(Un::Floor, scaled);
    let covered = b.bin(Bin::Mul, high, up);
    let rest = b.bin(Bin::Sub, x, covered);
    let low = b.un(Un::Floor, rest);
    let [high, low] = [high, low].map(|part| small_integer(b, part));
    let high = b.un(Un::ShiftLeft(32), high);
    b.bin(Bin::Or, high, low)
}

/// A whole `F64` that is not negative and fits a fraction, where adding a seed plants it.
fn small_integer(b: &mut Builder, x: Val) -> Val {
    let seed = b.float(Ty::F64, two_to(52));
    let planted = b.bin(Bin::Add, x, seed);
    let [planted, seed] = [planted, seed].map(|float| b.bitcast(float, Ty::I64));
    b.bin(Bin::Xor, planted, seed)
}

fn negated_if(b: &mut Builder, mask: Val, x: Val) -> Val {
    let zero = b.integer(b[x].ty, 0);
    let negated = b.bin(Bin::Sub, zero, x);
    b.select(mask, negated, x)
}

/// The truncated quotient of two integers, in wide lanes.
///
/// Floats give an estimate that is never too high, and short by 2¹⁴ at most. A second, of what that
/// leaves, is short by 1 at most.
pub(super) fn divide(b: &mut Builder, x: Val, y: Val) -> Val {
    let size = |b: &mut Builder, integer: Val| {
        let float = integer_to_float(b, integer, Ty::F64);
        b.un(Un::Abs, float)
    };
    let (ty, [x, y]) = (b[x].ty, [x, y].map(|operand| b.convert(operand, Ty::I64)));
    let [zero, one] = [0, 1].map(|value| b.integer(Ty::I64, value));
    let [mut left, divisor] = [x, y].map(|operand| {
        let is_negative = b.bin(Bin::Lt, operand, zero);
        negated_if(b, is_negative, operand)
    });
    let (nearly_one, unit) = (b.float(Ty::F64, 1.0 - two_to(50).recip()), size(b, divisor));
    let (inverse, mut quotient) = (b.bin(Bin::Div, nearly_one, unit), one);
    for _ in 0..2 {
        let dividend = size(b, left);
        let estimate = b.bin(Bin::Mul, dividend, inverse);
        let part = floor_of(b, estimate);
        let covered = b.bin(Bin::Mul, part, divisor);
        (quotient, left) = (b.bin(Bin::Add, quotient, part), b.bin(Bin::Sub, left, covered));
    }
    // The quotient began at 1, for a last divisor that may not be there.
    let excess = b.bin(Bin::Sub, left, divisor);
    let (lack, signs) = (b.un(Un::ShiftRight(63), excess), b.bin(Bin::Xor, x, y));
    let (magnitude, is_negative) = (b.bin(Bin::Sub, quotient, lack), b.bin(Bin::Lt, signs, zero));
    let quotient = negated_if(b, is_negative, magnitude);
    b.convert(quotient, ty)
}
