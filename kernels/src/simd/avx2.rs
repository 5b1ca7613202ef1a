//! [`Lanes`] in 256-bit registers. A value of these types proves that AVX2 and FMA are there.

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::mem::transmute;

use super::{Native, intrinsics, methods, patched};
use crate::math::{Lanes, Routine};

/// Eight lanes of `f32` or four of `f64`.
pub(crate) struct Avx2<T>(PhantomData<T>);

/// The mask of the first `bytes` bytes of a register.
#[inline(always)]
unsafe fn prefix(bytes: usize) -> __m256i {
    static STEP: [[i32; 8]; 2] = [[-1; 8], [0; 8]];
    // SAFETY: the load is inside the table.
    unsafe { _mm256_loadu_si256(STEP.as_ptr().byte_add(32 - bytes.min(32)).cast()) }
}

/// Stores fewer than 32 bytes in pieces, since a masked store is slow on AMD's processors.
#[inline(always)]
unsafe fn store_prefix(mut to: *mut u8, bytes: usize, value: __m256i) {
    // SAFETY: the pieces add up to `bytes`, which are writable.
    unsafe {
        let mut rest = _mm256_castsi256_si128(value);
        if bytes & 16 != 0 {
            _mm_storeu_si128(to.cast(), rest);
            (to, rest) = (to.add(16), _mm256_extracti128_si256::<1>(value));
        }
        if bytes & 8 != 0 {
            _mm_storel_epi64(to.cast(), rest);
            (to, rest) = (to.add(8), _mm_unpackhi_epi64(rest, rest));
        }
        if bytes & 4 != 0 {
            _mm_storeu_si32(to, rest);
        }
    }
}

macro_rules! avx2 {
    (
        $float:ty, $v:ty, $width:literal, $evaluate:ident, $splat:ident $add:ident $sub:ident $mul:ident $div:ident
        $fma:ident $sqrt:ident $round:ident $min:ident $max:ident $compare:ident $and:ident $or:ident $xor:ident
        $and_not:ident $blend:ident $signs:ident $masked_load:ident,
        $splat_bits:ident $add_bits:ident $sub_bits:ident $equal_bits:ident $left:ident $right:ident
    ) => {
        impl Lanes for Avx2<$float> {
            type Float = $v;
            type Bits = __m256i;
            type Mask = $v;

            methods! {
                is_double() -> bool = $width == 4;
                fuses() -> bool = true;
            }

            intrinsics! {
                float(value: f64) -> $v = $splat(value as $float);
                add(a: $v, b: $v) -> $v = $add(a, b);
                sub(a: $v, b: $v) -> $v = $sub(a, b);
                mul(a: $v, b: $v) -> $v = $mul(a, b);
                div(a: $v, b: $v) -> $v = $div(a, b);
                mul_add(a: $v, b: $v, c: $v) -> $v = $fma(a, b, c);
                neg(a: $v) -> $v = $xor(a, $splat(-0.0));
                abs(a: $v) -> $v = $and_not($splat(-0.0), a);
                sqrt(a: $v) -> $v = $sqrt(a);
                floor(a: $v) -> $v = $round::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(a);
                round(a: $v) -> $v = $round::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
                lesser(a: $v, b: $v) -> $v = $min(a, b);
                greater(a: $v, b: $v) -> $v = $max(a, b);
                eq(a: $v, b: $v) -> $v = $compare::<_CMP_EQ_OQ>(a, b);
                ne(a: $v, b: $v) -> $v = $compare::<_CMP_NEQ_UQ>(a, b);
                lt(a: $v, b: $v) -> $v = $compare::<_CMP_LT_OQ>(a, b);
                le(a: $v, b: $v) -> $v = $compare::<_CMP_LE_OQ>(a, b);
                both(a: $v, b: $v) -> $v = $and(a, b);
                either(a: $v, b: $v) -> $v = $or(a, b);
                select(mask: $v, yes: $v, no: $v) -> $v = $blend(no, yes, mask);
                bits(value: u64) -> __m256i = $splat_bits(value as _);
                float_to_bits(a: $v) -> __m256i = transmute::<$v, __m256i>(a);
                bits_to_float(a: __m256i) -> $v = transmute::<__m256i, $v>(a);
                bits_add(a: __m256i, b: __m256i) -> __m256i = $add_bits(a, b);
                bits_sub(a: __m256i, b: __m256i) -> __m256i = $sub_bits(a, b);
                bits_and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
                bits_or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
                bits_xor(a: __m256i, b: __m256i) -> __m256i = _mm256_xor_si256(a, b);
                bits_eq(a: __m256i, b: __m256i) -> $v = transmute::<__m256i, $v>($equal_bits(a, b));
                shift_left(a: __m256i, count: u32) -> __m256i = $left(a, _mm_cvtsi32_si128(count as i32));
                shift_right(a: __m256i, count: u32) -> __m256i = $right(a, _mm_cvtsi32_si128(count as i32));
                patch(mask: $v, routine: Routine, a: $v, b: $v, usual: $v) -> $v = match $signs(mask) {
                    0 => usual,
                    lanes => transmute::<[$float; $width], $v>(patched(
                        lanes.cast_unsigned(),
                        routine,
                        Routine::$evaluate,
                        transmute::<[$v; 3], [[$float; $width]; 3]>([a, b, usual]),
                    )),
                };
            }
        }

        impl Native for Avx2<$float> {
            type Element = $float;
            const WIDTH: usize = $width;
            const GAINS_BY_INTERLEAVING: bool = true;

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
                        // A wider load would wait for the store that has just written a scalar.
                        1 => $splat(from.read()),
                        // A 1 in an idle lane sends no function to a routine.
                        _ => self.select(
                            self.prefix(count),
                            self.load_masked(from, self.prefix(count)),
                            $splat(1.0),
                        ),
                    }
                }
            }

            #[inline(always)]
            unsafe fn store(&self, to: *mut $float, count: usize, value: $v) {
                // SAFETY: only `count` elements are written.
                unsafe {
                    match count {
                        $width => to.cast::<$v>().write_unaligned(value),
                        _ => store_prefix(to.cast(), count * size_of::<$float>(), self.float_to_bits(value)),
                    }
                }
            }

            #[inline(always)]
            unsafe fn load_masked(&self, from: *const $float, mask: $v) -> $v {
                // SAFETY: only the lanes in the mask are read.
                unsafe { $masked_load(from, self.float_to_bits(mask)) }
            }

            intrinsics! {
                not(mask: $v) -> $v = $xor(mask, transmute::<__m256i, $v>(_mm256_set1_epi32(-1)));
                any(mask: $v) -> bool = $signs(mask) != 0;
                prefix(count: usize) -> $v = transmute::<__m256i, $v>(prefix(count * size_of::<$float>()));
                exchanged(a: $v, distance: usize) -> $v = {
                    let flip = _mm256_set1_epi32((distance * 8 / $width) as i32);
                    let words = _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), flip);
                    transmute::<__m256i, $v>(_mm256_permutevar8x32_epi32(transmute::<$v, __m256i>(a), words))
                };
            }
        }
    };
}

avx2! {
    f32, __m256, 8, evaluate_f32, _mm256_set1_ps _mm256_add_ps _mm256_sub_ps _mm256_mul_ps _mm256_div_ps
    _mm256_fmadd_ps _mm256_sqrt_ps _mm256_round_ps _mm256_min_ps _mm256_max_ps _mm256_cmp_ps _mm256_and_ps
    _mm256_or_ps _mm256_xor_ps _mm256_andnot_ps _mm256_blendv_ps _mm256_movemask_ps _mm256_maskload_ps,
    _mm256_set1_epi32 _mm256_add_epi32 _mm256_sub_epi32 _mm256_cmpeq_epi32 _mm256_sll_epi32 _mm256_srl_epi32
}

avx2! {
    f64, __m256d, 4, evaluate, _mm256_set1_pd _mm256_add_pd _mm256_sub_pd _mm256_mul_pd _mm256_div_pd
    _mm256_fmadd_pd _mm256_sqrt_pd _mm256_round_pd _mm256_min_pd _mm256_max_pd _mm256_cmp_pd _mm256_and_pd
    _mm256_or_pd _mm256_xor_pd _mm256_andnot_pd _mm256_blendv_pd _mm256_movemask_pd _mm256_maskload_pd,
    _mm256_set1_epi64x _mm256_add_epi64 _mm256_sub_epi64 _mm256_cmpeq_epi64 _mm256_sll_epi64 _mm256_srl_epi64
}
