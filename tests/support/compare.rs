//! The oracle's rule for when a result is right. It uses no op of the library, only `to_vec`.

use std::fmt::Debug;

use wengert::{DType, Element, Tensor};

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
    fn for_elements<T: Copy + Into<f64>>(self, wanted: &[T]) -> impl Fn(T, T) -> bool + use<T> {
        let finite = wanted.iter().map(|&x| x.into().abs()).filter(|x| x.is_finite());
        let (relative, absolute) = match self {
            Self::OfEach { relative, absolute } => (relative, absolute),
            Self::OfLargest(fraction) => (0.0, fraction * finite.fold(1.0, f64::max)),
        };
        move |got, want| match (got.into(), want.into()) {
            (got, want) if want.is_finite() => (got - want).abs() <= absolute + relative * want.abs(),
            (got, want) => got == want || (got.is_nan() && want.is_nan()),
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
    match want_type.0 {
        DType::F32 => elements::<f32, _>(got, want, |wanted| tolerance.for_elements(wanted)),
        DType::F64 => elements::<f64, _>(got, want, |wanted| tolerance.for_elements(wanted)),
        DType::I32 => elements(got, want, |_| |a: i32, b| a == b),
        DType::I64 => elements(got, want, |_| |a: i64, b| a == b),
        _ => elements(got, want, |_| |a: bool, b| a == b),
    }
}

fn elements<T: Element + Debug, F: Fn(T, T) -> bool>(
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
