//! The [`Lanes`] that this machine computes with, and the choice among them at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
mod single;
mod twice;

use std::sync::LazyLock;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::Avx512;
pub(crate) use single::Single;
pub(crate) use twice::Twice;
use wengert_ir::Float;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::math::Routine;
use crate::math::{Function, Lanes};

/// Lanes in registers, and their way to and from memory.
pub(crate) trait Native: Lanes {
    /// `f32` or `f64`.
    type Element;
    /// The number of lanes.
    const WIDTH: usize;
    /// Whether maths functions have been measured to be quicker on several registers at once.
    const GAINS_BY_INTERLEAVING: bool = false;

    /// # Safety
    /// The machine has these instructions.
    unsafe fn new() -> Self;
    /// One element fills every lane. Otherwise the lanes past `count` may hold anything.
    ///
    /// # Safety
    /// `count` elements, from 1 to the width, are readable.
    unsafe fn load(&self, from: *const Self::Element, count: usize) -> Self::Float;
    /// # Safety
    /// `count` elements, from 1 to the width, are writable.
    unsafe fn store(&self, to: *mut Self::Element, count: usize, value: Self::Float);
    /// The lanes that `mask` leaves out.
    fn not(&self, mask: Self::Mask) -> Self::Mask;
    /// Whether `mask` holds in some lane.
    fn any(&self, mask: Self::Mask) -> bool;
    /// The mask of the first `count` lanes, from none to all.
    fn prefix(&self, count: usize) -> Self::Mask;
    /// The lanes outside the mask, which is a [`prefix`](Self::prefix), are 0.
    ///
    /// # Safety
    /// Those inside are readable.
    unsafe fn load_masked(&self, from: *const Self::Element, mask: Self::Mask) -> Self::Float;
    /// Lane `k` of the result is lane `k ^ distance`, for a power of two below the width.
    fn exchanged(&self, a: Self::Float, distance: usize) -> Self::Float;
}

/// All the lanes combined by `F`, in every lane.
#[inline(always)]
pub(crate) fn fold<L: Native, F: Function>(l: &L, mut a: L::Float) -> L::Float {
    let mut distance = L::WIDTH / 2;
    while distance > 0 {
        a = F::apply(l, a, l.exchanged(a, distance));
        distance /= 2;
    }
    a
}

/// Defines always-inlined methods, each from its operands' names, their type and a body.
macro_rules! methods {
    ($($name:ident($($operand:ident: $takes:ty),*) -> $gives:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(&self, $($operand: $takes),*) -> $gives {
            $body
        }
    )*};
}

/// As [`methods`], for bodies that need the instructions of `Self`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($($name:ident($($operand:ident: $takes:ty),*) -> $gives:ty = $body:expr;)*) => {
        // SAFETY: `self` proves that the instructions exist, and none of them touches memory.
        methods! { $($name($($operand: $takes),*) -> $gives = unsafe { $body };)* }
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
use methods;

/// `usual`, with `evaluate(a, b)` in the lanes whose bits are set.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[cold]
#[inline(never)]
fn patched<T: Copy, const N: usize>(
    lanes: u32,
    routine: Routine,
    evaluate: fn(Routine, T, T) -> T,
    [a, b, usual]: [[T; N]; 3],
) -> [T; N] {
    std::array::from_fn(|k| if lanes >> k & 1 == 1 { evaluate(routine, a[k], b[k]) } else { usual[k] })
}

/// The instructions that kernels may use.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "AVX is never found"))]
pub(crate) enum Instructions {
    /// One lane, with no fused multiply-add.
    Baseline,
    /// With FMA.
    Avx2,
    Avx512,
    Neon,
}

/// The best that this machine has.
#[inline]
pub(crate) fn instructions() -> Instructions {
    static BEST: LazyLock<Instructions> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        {
            let allows = |set| !cfg!(test) || std::env::var("WENGERT_TEST_WITHOUT").as_deref() != Ok(set);
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && allows("avx2") {
                let is_wide = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512dq");
                return if is_wide && allows("avx512") { Instructions::Avx512 } else { Instructions::Avx2 };
            }
        }
        Instructions::Baseline
    });
    if cfg!(target_arch = "aarch64") { Instructions::Neon } else { *BEST }
}

/// The lanes of the loops that [`build`] gives for these floats.
pub(crate) fn width(float: Float) -> usize {
    match instructions() {
        Instructions::Baseline => 1,
        Instructions::Avx2 | Instructions::Neon => 32 / float.dtype().size(),
        Instructions::Avx512 => 64 / float.dtype().size(),
    }
}

/// A loop over floats that is written for any lanes.
pub(crate) trait Vectorised {
    type Operands;

    /// Writes `len` results. It must be always inlined, or it is compiled for the baseline.
    ///
    /// # Safety
    /// As the implementation says.
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, operands: &Self::Operands, len: usize);
}

/// A loop, compiled for one dtype and this machine.
pub(crate) type Built<Operands> = unsafe fn(out: *mut u8, operands: &Operands, len: usize);

/// The best build of a loop for these floats.
#[inline(always)]
pub(crate) fn build<K: Vectorised>(float: Float) -> Built<K::Operands> {
    macro_rules! build {
        ($(#[$features:meta])? $narrow:ty, $wide:ty) => {{
            $(#[$features])?
            unsafe fn run<L: Native, K: Vectorised>(out: *mut u8, operands: &K::Operands, len: usize) {
                // SAFETY: this build is chosen only on a machine with these lanes.
                unsafe { K::run(&L::new(), out.cast(), operands, len) }
            }
            match float {
                Float::F32 => run::<$narrow, K>,
                Float::F64 => run::<$wide, K>,
            }
        }};
    }
    match instructions() {
        #[cfg(target_arch = "x86_64")]
        Instructions::Avx512 => {
            build!(#[target_feature(enable = "avx512f,avx512dq")] avx512::Avx512<f32>, avx512::Avx512<f64>)
        }
        #[cfg(target_arch = "x86_64")]
        Instructions::Avx2 => build!(#[target_feature(enable = "avx2,fma")] avx2::Avx2<f32>, avx2::Avx2<f64>),
        #[cfg(target_arch = "aarch64")]
        _ => build!(neon::Neon<f32>, neon::Neon<f64>),
        #[cfg(not(target_arch = "aarch64"))]
        _ => build!(Single<f32, false>, Single<f64, false>),
    }
}

/// The better of two builds of a plain loop, which the compiler vectorises: for AVX2, and for the baseline.
macro_rules! autovectorised {
    (fn($($name:ident: $takes:ty),*) $body:block) => {{
        unsafe fn anywhere($($name: $takes),*) {
            // SAFETY: the contract of the function pointer's type.
            unsafe { $body }
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        unsafe fn wide($($name: $takes),*) {
            // SAFETY: the same, on a machine with AVX2.
            unsafe { $body }
        }
        #[cfg(not(target_arch = "x86_64"))]
        use anywhere as wide;
        match crate::simd::instructions() {
            crate::simd::Instructions::Baseline => anywhere as unsafe fn($($takes),*),
            _ => wide,
        }
    }};
}

pub(crate) use autovectorised;
