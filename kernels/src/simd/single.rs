//! [`Lanes`] that compute anywhere, one element at a time.

use super::{Native, methods};
use crate::math::{Lanes, Routine};

/// One lane of `T`, in plain Rust. The compiler vectorises loops of it for the baseline instruction set.
pub(crate) struct Single<T, const FUSED: bool>(std::marker::PhantomData<T>);

impl<T, const FUSED: bool> Single<T, FUSED> {
    pub const NEW: Self = Self(std::marker::PhantomData);
}

macro_rules! single {
    ($float:ty, $bits:ty, $evaluate:ident) => {
        impl<const FUSED: bool> Lanes for Single<$float, FUSED> {
            type Float = $float;
            type Bits = $bits;
            type Mask = bool;

            methods! {
                is_double() -> bool = size_of::<$float>() == 8;
                fuses() -> bool = FUSED;
                float(value: f64) -> $float = value as $float;
                add(a: $float, b: $float) -> $float = a + b;
                sub(a: $float, b: $float) -> $float = a - b;
                mul(a: $float, b: $float) -> $float = a * b;
                div(a: $float, b: $float) -> $float = a / b;
                mul_add(a: $float, b: $float, c: $float) -> $float = if FUSED { a.mul_add(b, c) } else { a * b + c };
                neg(a: $float) -> $float = -a;
                abs(a: $float) -> $float = a.abs();
                sqrt(a: $float) -> $float = a.sqrt();
                floor(a: $float) -> $float = a.floor();
                round(a: $float) -> $float = a.round_ties_even();
                lesser(a: $float, b: $float) -> $float = if a < b { a } else { b };
                greater(a: $float, b: $float) -> $float = if a > b { a } else { b };
                eq(a: $float, b: $float) -> bool = a == b;
                ne(a: $float, b: $float) -> bool = a != b;
                lt(a: $float, b: $float) -> bool = a < b;
                le(a: $float, b: $float) -> bool = a <= b;
                both(a: bool, b: bool) -> bool = a & b;
                either(a: bool, b: bool) -> bool = a | b;
                select(mask: bool, yes: $float, no: $float) -> $float = if mask { yes } else { no };
                bits(value: u64) -> $bits = value as $bits;
                float_to_bits(a: $float) -> $bits = a.to_bits();
                bits_to_float(a: $bits) -> $float = <$float>::from_bits(a);
                bits_add(a: $bits, b: $bits) -> $bits = a.wrapping_add(b);
                bits_sub(a: $bits, b: $bits) -> $bits = a.wrapping_sub(b);
                bits_and(a: $bits, b: $bits) -> $bits = a & b;
                bits_or(a: $bits, b: $bits) -> $bits = a | b;
                bits_xor(a: $bits, b: $bits) -> $bits = a ^ b;
                bits_eq(a: $bits, b: $bits) -> bool = a == b;
                shift_left(a: $bits, count: u32) -> $bits = a << count;
                shift_right(a: $bits, count: u32) -> $bits = a >> count;
                patch(mask: bool, routine: Routine, a: $float, b: $float, usual: $float) -> $float =
                    if mask { routine.$evaluate(a, b) } else { usual };
            }
        }

        impl<const FUSED: bool> Native for Single<$float, FUSED> {
            type Element = $float;
            const WIDTH: usize = 1;

            #[inline(always)]
            unsafe fn new() -> Self {
                Self::NEW
            }

            #[inline(always)]
            unsafe fn load(&self, from: *const $float, _: usize) -> $float {
                // SAFETY: the caller's promise.
                unsafe { from.read() }
            }

            #[inline(always)]
            unsafe fn store(&self, to: *mut $float, _: usize, value: $float) {
                // SAFETY: the caller's promise.
                unsafe { to.write(value) }
            }

            #[inline(always)]
            unsafe fn load_masked(&self, from: *const $float, mask: bool) -> $float {
                // SAFETY: the caller's promise.
                if mask { unsafe { from.read() } } else { 0.0 }
            }

            methods! {
                not(mask: bool) -> bool = !mask;
                any(mask: bool) -> bool = mask;
                prefix(count: usize) -> bool = count > 0;
                exchanged(a: $float, _distance: usize) -> $float = a;
            }
        }
    };
}

single!(f32, u32, evaluate_f32);
single!(f64, u64, evaluate);
