//! Two gradients as one would write them by hand for AVX2: one pass, with nothing stored but the result.

use std::arch::x86_64::*;

/// Proof that this processor has AVX2 and FMA.
#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    /// The proof, if there is one.
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }

    /// The gradient of [`rosenbrock`](crate::losses::rosenbrock), for two elements or more.
    pub fn rosenbrock(self, x: &[f64], slopes: &mut [f64]) {
        // SAFETY: the features were detected.
        unsafe { rosenbrock(x, slopes) }
    }

    /// The gradient of [`gelu`](crate::losses::gelu), for a multiple of eight elements.
    pub fn gelu(self, x: &[f32], slopes: &mut [f32]) {
        assert!(x.len() == slopes.len() && x.len().is_multiple_of(8));
        // SAFETY: the features were detected.
        unsafe { gelu(x, slopes) }
    }
}

/// The compiler turns this loop into 256-bit code by itself.
#[target_feature(enable = "avx2,fma")]
fn rosenbrock(x: &[f64], slopes: &mut [f64]) {
    let own = |x: f64, next: f64| (400.0 * x).mul_add(x.mul_add(x, -next), x.mul_add(2.0, -2.0));
    let valley = |before: f64, x: f64| (-before).mul_add(before, x);
    let last = x.len() - 1;
    for ((slope, &before), (&x, &next)) in slopes[1..last].iter_mut().zip(x).zip(x[1..].iter().zip(&x[2..])) {
        *slope = valley(before, x).mul_add(200.0, own(x, next));
    }
    (slopes[0], slopes[last]) = (own(x[0], x[1]), 200.0 * valley(x[last - 1], x[last]));
}

/// eˣ, for x within ±80.
#[target_feature(enable = "avx2,fma")]
fn exp(x: __m256) -> __m256 {
    let whole = _mm256_cvtps_epi32(_mm256_mul_ps(x, _mm256_set1_ps(std::f32::consts::LOG2_E)));
    let rest = _mm256_fnmadd_ps(_mm256_cvtepi32_ps(whole), _mm256_set1_ps(std::f32::consts::LN_2), x);
    let mut series = _mm256_set1_ps(1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = _mm256_fmadd_ps(series, rest, _mm256_set1_ps(coefficient));
    }
    _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(series), _mm256_slli_epi32::<23>(whole)))
}

/// With u the argument of tanh and t its value, the slope is (1 + t)/2 + x (1 − t²) u′/2.
#[target_feature(enable = "avx2,fma")]
fn gelu(x: &[f32], slopes: &mut [f32]) {
    const LINEAR: f32 = 0.797_884_6;
    const CUBIC: f32 = LINEAR * 0.044715;
    let splat = |value: f32| _mm256_set1_ps(value);
    for (x, slopes) in x.as_chunks::<8>().0.iter().zip(slopes.as_chunks_mut::<8>().0) {
        // SAFETY: a chunk has eight elements.
        let x = unsafe { _mm256_loadu_ps(x.as_ptr()) };
        let square = _mm256_mul_ps(x, x);
        let twice_u = _mm256_mul_ps(x, _mm256_fmadd_ps(square, splat(2.0 * CUBIC), splat(2.0 * LINEAR)));
        let power = exp(_mm256_max_ps(_mm256_min_ps(twice_u, splat(80.0)), splat(-80.0)));
        let t = _mm256_sub_ps(splat(1.0), _mm256_div_ps(splat(2.0), _mm256_add_ps(power, splat(1.0))));
        let inner = _mm256_mul_ps(x, _mm256_fmadd_ps(square, splat(1.5 * CUBIC), splat(0.5 * LINEAR)));
        let slope = _mm256_fmadd_ps(
            inner,
            _mm256_fnmadd_ps(t, t, splat(1.0)),
            _mm256_fmadd_ps(t, splat(0.5), splat(0.5)),
        );
        // SAFETY: a chunk has eight elements.
        unsafe { _mm256_storeu_ps(slopes.as_mut_ptr(), slope) };
    }
}
