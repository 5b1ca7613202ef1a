//! Ops and their slopes, where a plain formula would overflow, underflow or cancel.

mod elementwise;
mod matrices;
mod reductions;

use wengert::prelude::*;
use wengert::{jacobian_forward, jacobian_reverse};

use crate::common::values;

const INF: f64 = f64::INFINITY;
const FLOATS: [DType; 2] = [DType::F32, DType::F64];

/// A function that can be compiled.
trait Formula: Fn(&Tensor) -> Tensor + Sync {}

impl<F: Fn(&Tensor) -> Tensor + Sync> Formula for F {}

/// `single` for `f32`, and `double` for `f64`.
fn by_width<T>(dtype: DType, single: T, double: T) -> T {
    if dtype == DType::F32 { single } else { double }
}

fn vector(dtype: DType, elements: impl AsRef<[f64]>) -> Tensor {
    tensor(elements.as_ref()).cast(dtype)
}

/// Whether `got` has nearly all the digits that `dtype` has for `want`. A NaN is wanted as such.
fn is_accurate(dtype: DType, got: f64, want: f64) -> bool {
    let (relative, least) = by_width(dtype, (2e-5, 3e-44), (1e-12, 1e-322));
    let rounded = by_width(dtype, f64::from(want as f32), want);
    got == rounded
        || got.is_nan() && want.is_nan()
        || want.is_finite() && (got - want).abs() <= relative * want.abs() + least
}

fn eager_and_compiled(f: impl Formula, x: &Tensor) -> [(&'static str, Vec<f64>); 2] {
    [("eagerly", values(&f(x))), ("compiled", values(&jit(&f).call(x).unwrap()))]
}

/// Asserts that each element of `f(x)` is accurate, eagerly and compiled.
#[track_caller]
fn assert_value(f: impl Formula, x: &Tensor, want: &[f64]) {
    let dtype = x.dtype().unwrap();
    for (way, got) in eager_and_compiled(f, x) {
        assert_eq!(got.len(), want.len());
        if let Some(k) = (0..got.len()).find(|&k| !is_accurate(dtype, got[k], want[k])) {
            panic!("{way} in {dtype}, element {k} of {} is {:e}, not {:e}", got.len(), got[k], want[k]);
        }
    }
}

/// As [`assert_value`], for the Jacobian in both modes.
#[track_caller]
fn assert_slope(f: impl Formula, x: &Tensor, want: &[f64]) {
    assert_value(jacobian_reverse(&f), x, want);
    assert_value(jacobian_forward(&f), x, want);
}

/// As [`assert_value`], for the second derivatives in every mix of modes.
#[track_caller]
fn assert_curvature(f: impl Formula, x: &Tensor, want: &[f64]) {
    assert_slope(jacobian_reverse(&f), x, want);
    assert_slope(jacobian_forward(&f), x, want);
}
