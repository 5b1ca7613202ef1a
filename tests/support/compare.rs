//! The oracle's rule for when a result is right. It uses no op of the library, only `to_vec`.

use std::fmt::Debug;

use wengert::{AnyElement, Complex, DType, Tensor, bf16, f16};

#[derive(Clone, Copy)]
pub enum Tolerance {
    OfEach {
        relative: f64,
        absolute: f64,
    },
    /// A fraction of the largest finite element, or of 1.
    OfLargest(f64),
}

impl Tolerance {
    /// It compares by modulus, but part by part where one that is wanted is not finite.
    fn for_elements<T: Copy>(
        self,
        wanted: &[T],
        widen: fn(T) -> Complex<f64>,
    ) -> impl Fn(T, T) -> bool + use<T> {
        let finite = wanted.iter().map(|&x| widen(x).norm()).filter(|x| x.is_finite());
        let (relative, absolute) = match self {
            Self::OfEach { relative, absolute } => (relative, absolute),
            Self::OfLargest(fraction) => (0.0, fraction * finite.fold(1.0, f64::max)),
        };
        let parts_agree = move |got: f64, want: f64| match want.is_finite() {
            true => (got - want).abs() <= absolute + relative * want.abs(),
            false => got == want || (got.is_nan() && want.is_nan()),
        };
        move |got, want| match (widen(got), widen(want)) {
            (got, want) if want.is_finite() => (got - want).norm() <= absolute + relative * want.norm(),
            (got, want) => parts_agree(got.re, want.re) && parts_agree(got.im, want.im),
        }
    }
}

pub fn tensors(got: &Tensor, want: &Tensor, tolerance: Tolerance) -> Result<(), String> {
    let describe =
        |x: &Tensor| x.dtype().and_then(|dtype| Ok((dtype, x.shape()?))).map_err(|error| error.to_string());
    let (got_type, want_type) = (describe(got)?, describe(want)?);
    if got_type != want_type {
        return Err(format!("got {got_type:?}, but wanted {want_type:?}"));
    }
    fn real(x: impl Into<f64>) -> Complex<f64> {
        x.into().into()
    }
    let widen = |z: Complex<f32>| Complex::new(z.re.into(), z.im.into());
    match want_type.0 {
        DType::F16 => elements::<f16, _>(got, want, |wanted| tolerance.for_elements(wanted, real)),
        DType::BF16 => elements::<bf16, _>(got, want, |wanted| tolerance.for_elements(wanted, real)),
        DType::F32 => elements::<f32, _>(got, want, |wanted| tolerance.for_elements(wanted, real)),
        DType::F64 => elements::<f64, _>(got, want, |wanted| tolerance.for_elements(wanted, real)),
        DType::C64 => elements(got, want, |wanted| tolerance.for_elements(wanted, widen)),
        DType::C128 => elements(got, want, |wanted| tolerance.for_elements(wanted, |z| z)),
        DType::U8 => elements(got, want, |_| |a: u8, b| a == b),
        DType::I32 => elements(got, want, |_| |a: i32, b| a == b),
        DType::I64 => elements(got, want, |_| |a: i64, b| a == b),
        _ => elements(got, want, |_| |a: bool, b| a == b),
    }
}

fn elements<T: AnyElement + Debug, F: Fn(T, T) -> bool>(
    got: &Tensor,
    want: &Tensor,
    rule: impl FnOnce(&[T]) -> F,
) -> Result<(), String> {
    let read = |x: &Tensor| x.to_vec::<T>().map_err(|error| error.to_string());
    let (got, want) = (read(got)?, read(want)?);
    let agree = rule(&want);
    match (0..want.len()).find(|&k| !agree(got[k], want[k])) {
        Some(k) => Err(format!("element {k} is {:?}, but should be {:?}", got[k], want[k])),
        None => Ok(()),
    }
}
