//! Tensors as text.

use wengert::prelude::*;

use crate::common::check;

#[test]
fn floats_are_rounded() {
    assert_eq!(tensor([-215.59999999999997, -87.99999999999999]).to_string(), "[-215.6, -88]");
    assert_eq!(tensor([0.1_f32, 1.0 / 3.0, 1e-7, 3e10]).to_string(), "[0.1, 0.333333, 1e-7, 3e10]");
    assert_eq!(tensor([f64::NAN, f64::NEG_INFINITY, -0.0]).to_string(), "[NaN, -inf, -0]");
    assert_eq!(format!("{:.2}", tensor([1.0, 2.345678])), "[1.00, 2.35]");
}

#[test]
fn layouts() {
    let counting = |len: usize| arange(len, DType::I32);
    let shown = [
        tensor(true),
        zeros([2, 0], DType::F32),
        tensor([[1.5, -20.0], [300.0, 4.0]]),
        counting(12).reshape([2, 2, 3]),
        counting(2000),
        counting(10_000).reshape([100, 100]).t(),
    ];
    check("printing_layouts", shown.map(|x| format!("{x:?}")).join("\n\n"));
}
