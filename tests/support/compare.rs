//! The oracle's rule for when a result is right. It uses no op of the library, only `to_vec`.

use std::fmt::Debug;

use wengert::{DType, Element, Tensor};

#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

impl Tolerance {
    fn accepts(self, got: f64, want: f64) -> bool {
        match want.is_finite() {
            true => (got - want).abs() <= self.absolute + self.relative * want.abs(),
            false => got == want || (got.is_nan() && want.is_nan()),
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
        DType::F32 => elements(got, want, |a: f32, b| tolerance.accepts(a.into(), b.into())),
        DType::F64 => elements(got, want, |a, b| tolerance.accepts(a, b)),
        DType::I32 => elements(got, want, |a: i32, b| a == b),
        DType::I64 => elements(got, want, |a: i64, b| a == b),
        _ => elements(got, want, |a: bool, b| a == b),
    }
}

fn elements<T: Element + Debug>(
    got: &Tensor,
    want: &Tensor,
    agree: impl Fn(T, T) -> bool,
) -> Result<(), String> {
    let read = |x: &Tensor| x.to_vec::<T>().map_err(|error| error.to_string());
    match read(got)?.into_iter().zip(read(want)?).enumerate().find(|&(_, (a, b))| !agree(a, b)) {
        Some((k, (got, want))) => Err(format!("element {k} is {got:?}, but should be {want:?}")),
        None => Ok(()),
    }
}
