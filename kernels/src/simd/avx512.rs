//! [`Lanes`] in 512-bit registers. A value of these types proves that AVX-512 F and DQ are there.

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::mem::transmute;

use super::{Native, intrinsics, methods, patched};
use crate::math::{Lanes, Routine};

/// Sixteen lanes of `f32` or eight of `f64`.
pub(crate) struct Avx512<T>(PhantomData<T>);

macro_rules! avx512 {
    (
        $float:ty, $v:ty, $mask:ty, $width:literal, $evaluate:ident, $splat:ident $add:ident $sub:ident $mul:ident
        $div:ident $fma:ident $sqrt:ident $round:ident $min:ident $max:ident $compare:ident $xor:ident $abs:ident
        $blend:ident $masked_load:ident $masked_store:ident $first:ident,
        $splat_bits:ident $add_bits:ident $sub_bits:ident $equal_bits:ident $left:ident $right:ident
    ) => {
        impl Lanes for Avx512<$float> {
            type Float = $v;
            type Bits = __m512i;
            type Mask = $mask;

            methods! {
                is_double() -> bool = $width == 8;
                fuses() -> bool = true;
                both(a: $mask, b: $mask) -> $mask = a & b;
                either(a: $mask, b: $mask) -> $mask = a | b;
            }

            intrinsics! {
                float(value: f64) -> $v = $splat(value as $float);
                add(a: $v, b: $v) -> $v = $add(a, b);
                sub(a: $v, b: $v) -> $v = $sub(a, b);
                mul(a: $v, b: $v) -> $v = $mul(a, b);
                div(a: $v, b: $v) -> $v = $div(a, b);
                mul_add(a: $v, b: $v, c: $v) -> $v = $fma(a, b, c);
                neg(a: $v) -> $v = $xor(a, $splat(-0.0));
                abs(a: $v) -> $v = $abs(a);
                sqrt(a: $v) -> $v = $sqrt(a);
                floor(a: $v) -> $v = $round::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(a);
                round(a: $v) -> $v = $round::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
                lesser(a: $v, b: $v) -> $v = $min(a, b);
                greater(a: $v, b: $v) -> $v = $max(a, b);
                eq(a: $v, b: $v) -> $mask = $compare::<_CMP_EQ_OQ>(a, b);
                ne(a: $v, b: $v) -> $mask = $compare::<_CMP_NEQ_UQ>(a, b);
                lt(a: $v, b: $v) -> $mask = $compare::<_CMP_LT_OQ>(a, b);
                le(a: $v, b: $v) -> $mask = $compare::<_CMP_LE_OQ>(a, b);
                select(mask: $mask, yes: $v, no: $v) -> $v = $blend(mask, no, yes);
                bits(value: u64) -> __m512i = $splat_bits(value as _);
                float_to_bits(a: $v) -> __m512i = transmute::<$v, __m512i>(a);
                bits_to_float(a: __m512i) -> $v = transmute::<__m512i, $v>(a);
                bits_add(a: __m512i, b: __m512i) -> __m512i = $add_bits(a, b);
                bits_sub(a: __m512i, b: __m512i) -> __m512i = $sub_bits(a, b);
                bits_and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
                bits_or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
                bits_xor(a: __m512i, b: __m512i) -> __m512i = _mm512_xor_si512(a, b);
                bits_eq(a: __m512i, b: __m512i) -> $mask = $equal_bits(a, b);
                shift_left(a: __m512i, count: u32) -> __m512i = $left(a, _mm_cvtsi32_si128(count as i32));
                shift_right(a: __m512i, count: u32) -> __m512i = $right(a, _mm_cvtsi32_si128(count as i32));
                patch(mask: $mask, routine: Routine, a: $v, b: $v, usual: $v) -> $v = match mask {
                    0 => usual,
                    _ => transmute::<[$float; $width], $v>(patched(
                        mask.into(),
                        routine,
                        Routine::$evaluate,
                        transmute::<[$v; 3], [[$float; $width]; 3]>([a, b, usual]),
                    )),
                };
            }
        }

        impl Native for Avx512<$float> {
            type Element = $float;
            const WIDTH: usize = $width;

            #[inline(always)]
            unsafe fn new() -> Self {
                Self(PhantomData)
            }

            #[inline(always)]
            unsafe fn load(&self, from: *const $float, count: usize) -> $v {
                // SAFETY: only `count` elements are read.
                unsafe {
                    match count {
                        $width => from.cast::<$v>().read_unaligned(),
                        // A masked access would wait for the store that has just written a scalar.
                        1 => $splat(from.read()),
                        // A 1 in an idle lane sends no function to a routine.
                        _ => $masked_load($splat(1.0), self.prefix(count), from),
                    }
                }
            }

            #[inline(always)]
            unsafe fn store(&self, to: *mut $float, count: usize, value: $v) {
                // SAFETY: only `count` elements are written.
                unsafe {
                    match count {
                        $width => to.cast::<$v>().write_unaligned(value),
                        1 => to.write($first(value)),
                        _ => $masked_store(to, self.prefix(count), value),
                    }
                }
            }

            #[inline(always)]
            unsafe fn load_masked(&self, from: *const $float, mask: $mask) -> $v {
                // SAFETY: only the lanes in the mask are read.
                unsafe { $masked_load($splat(0.0), mask, from) }
            }

            methods! {
                not(mask: $mask) -> $mask = !mask;
                any(mask: $mask) -> bool = mask != 0;
                prefix(count: usize) -> $mask = ((1_u32 << count) - 1) as $mask;
            }

            intrinsics! {
                exchanged(a: $v, distance: usize) -> $v = {
                    let flip = _mm512_set1_epi32((distance * 16 / $width) as i32);
                    let order = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
                    let words = _mm512_permutexvar_epi32(_mm512_xor_si512(order, flip), transmute::<$v, __m512i>(a));
                    transmute::<__m512i, $v>(words)
                };
            }
        }
    };
}

avx512! {
    f32, __m512, __mmask16, 16, evaluate_f32, _mm512_set1_ps _mm512_add_ps _mm512_sub_ps _mm512_mul_ps
    _mm512_div_ps _mm512_fmadd_ps _mm512_sqrt_ps _mm512_roundscale_ps _mm512_min_ps _mm512_max_ps
    _mm512_cmp_ps_mask _mm512_xor_ps _mm512_abs_ps _mm512_mask_blend_ps _mm512_mask_loadu_ps
    _mm512_mask_storeu_ps _mm512_cvtss_f32,
    _mm512_set1_epi32 _mm512_add_epi32 _mm512_sub_epi32 _mm512_cmpeq_epi32_mask _mm512_sll_epi32 _mm512_srl_epi32
}

avx512! {
    f64, __m512d, __mmask8, 8, evaluate, _mm512_set1_pd _mm512_add_pd _mm512_sub_pd _mm512_mul_pd
    _mm512_div_pd _mm512_fmadd_pd _mm512_sqrt_pd _mm512_roundscale_pd _mm512_min_pd _mm512_max_pd
    _mm512_cmp_pd_mask _mm512_xor_pd _mm512_abs_pd _mm512_mask_blend_pd _mm512_mask_loadu_pd
    _mm512_mask_storeu_pd _mm512_cvtsd_f64,
    _mm512_set1_epi64 _mm512_add_epi64 _mm512_sub_epi64 _mm512_cmpeq_epi64_mask _mm512_sll_epi64 _mm512_srl_epi64
}
