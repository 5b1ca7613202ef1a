//! [`Lanes`] in two registers, whose instructions alternate.
//!
//! A maths function is one long chain of dependent instructions. A processor looks too few instructions ahead to
//! overlap several such chains that come one after the other, and its units then wait.

use crate::math::{Lanes, Routine};

/// Twice the lanes of `L`.
pub(crate) struct Twice<'l, L>(pub &'l L);

/// Defines methods that do the same to both registers. The operands after a `;` are not lanes.
macro_rules! in_both {
    ($($name:ident($($operand:ident: $takes:ident),* $(; $plain:ident: $ty:ty)?) -> $gives:ident;)*) => {$(
        #[inline(always)]
        fn $name(&self $(, $operand: Self::$takes)* $(, $plain: $ty)?) -> Self::$gives {
            [self.0.$name($($operand[0],)* $($plain)?), self.0.$name($($operand[1],)* $($plain)?)]
        }
    )*};
}

impl<L: Lanes> Lanes for Twice<'_, L> {
    type Float = [L::Float; 2];
    type Bits = [L::Bits; 2];
    type Mask = [L::Mask; 2];

    #[inline(always)]
    fn is_double(&self) -> bool {
        self.0.is_double()
    }

    #[inline(always)]
    fn fuses(&self) -> bool {
        self.0.fuses()
    }

    in_both! {
        float(; value: f64) -> Float;
        add(a: Float, b: Float) -> Float;
        sub(a: Float, b: Float) -> Float;
        mul(a: Float, b: Float) -> Float;
        div(a: Float, b: Float) -> Float;
        mul_add(a: Float, b: Float, c: Float) -> Float;
        neg(a: Float) -> Float;
        abs(a: Float) -> Float;
        sqrt(a: Float) -> Float;
        floor(a: Float) -> Float;
        round(a: Float) -> Float;
        lesser(a: Float, b: Float) -> Float;
        greater(a: Float, b: Float) -> Float;
        eq(a: Float, b: Float) -> Mask;
        ne(a: Float, b: Float) -> Mask;
        lt(a: Float, b: Float) -> Mask;
        le(a: Float, b: Float) -> Mask;
        both(a: Mask, b: Mask) -> Mask;
        either(a: Mask, b: Mask) -> Mask;
        select(mask: Mask, yes: Float, no: Float) -> Float;
        bits(; value: u64) -> Bits;
        float_to_bits(a: Float) -> Bits;
        bits_to_float(a: Bits) -> Float;
        bits_add(a: Bits, b: Bits) -> Bits;
        bits_sub(a: Bits, b: Bits) -> Bits;
        bits_and(a: Bits, b: Bits) -> Bits;
        bits_or(a: Bits, b: Bits) -> Bits;
        bits_xor(a: Bits, b: Bits) -> Bits;
        bits_eq(a: Bits, b: Bits) -> Mask;
        shift_left(a: Bits; count: u32) -> Bits;
        shift_right(a: Bits; count: u32) -> Bits;
    }

    #[inline(always)]
    fn patch(
        &self,
        mask: Self::Mask,
        routine: Routine,
        a: Self::Float,
        b: Self::Float,
        usual: Self::Float,
    ) -> Self::Float {
        [
            self.0.patch(mask[0], routine, a[0], b[0], usual[0]),
            self.0.patch(mask[1], routine, a[1], b[1], usual[1]),
        ]
    }
}
