//! Conversions between `f32` and the bits of a half, which lie in the low 16 bits of a lane.

use wengert_ir::DType;

use super::Lanes;

/// What separates the exponent fields of an `f32` and an `f16`, in an `f32`'s place.
const REBIAS: u64 = (127 - 15) << 23;
/// The least normal `f16`.
const LEAST_NORMAL: f64 = 1.0 / 16384.0;

/// The same number. The lanes are of `f32`, and `half` is `f16` or `bf16`.
#[inline(always)]
pub fn widen<L: Lanes>(l: &L, half: DType, bits: L::Bits) -> L::Float {
    if half == DType::BF16 {
        return l.bits_to_float(l.shift_left(bits, 16));
    }
    let rebiased = l.bits_add(l.shift_left(l.bits_and(bits, l.bits(0x7fff)), 13), l.bits(REBIAS));
    let normal = l.bits_to_float(rebiased);
    // A subnormal has been given a leading 1 and half its scale. This mends both, and meets no subnormal `f32`.
    let subnormal = l.sub(l.add(normal, normal), l.float(LEAST_NORMAL));
    let special = l.bits_to_float(l.bits_add(rebiased, l.bits(REBIAS)));
    let magnitude = l.select(l.lt(normal, l.float(65536.0)), l.lesser(subnormal, normal), special);
    l.bits_to_float(l.bits_or(l.float_to_bits(magnitude), l.shift_left(l.bits_and(bits, l.bits(0x8000)), 16)))
}

/// The nearest half, with ties to even, as in [`widen`].
#[inline(always)]
pub fn narrow<L: Lanes>(l: &L, half: DType, x: L::Float) -> L::Bits {
    let choose = |mask, yes, no| l.float_to_bits(l.select(mask, l.bits_to_float(yes), l.bits_to_float(no)));
    // Just under half of the last place is added, and one more if that place is odd.
    let without = |bits, dropped: u32| {
        let odd = l.bits_and(l.shift_right(bits, dropped), l.bits(1));
        l.shift_right(l.bits_add(l.bits_add(bits, l.bits((1 << (dropped - 1)) - 1)), odd), dropped)
    };
    if half == DType::BF16 {
        return choose(l.ne(x, x), l.bits(0x7fc0), without(l.float_to_bits(x), 16));
    }
    let magnitude = l.lesser(l.abs(x), l.float(65536.0));
    let normal = without(l.bits_sub(l.float_to_bits(magnitude), l.bits(REBIAS)), 13);
    // The last place of ½ is that of a subnormal, so the addition rounds.
    let subnormal =
        l.bits_sub(l.float_to_bits(l.add(magnitude, l.float(0.5))), l.float_to_bits(l.float(0.5)));
    let finite = choose(l.lt(magnitude, l.float(LEAST_NORMAL)), subnormal, normal);
    let sign = l.bits_and(l.shift_right(l.float_to_bits(x), 16), l.bits(0x8000));
    choose(l.ne(x, x), l.bits(0x7e00), l.bits_or(finite, sign))
}
