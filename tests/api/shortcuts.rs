//! The shorter ways that eager ops take must give what the primitives give.

use wengert::prelude::*;

use crate::common::{assert_close, values};

fn wave(shape: [usize; 2]) -> Tensor {
    let elements: Vec<f64> = (0..shape[0] * shape[1]).map(|k| (k as f64 * 0.7).sin()).collect();
    Tensor::from_slice(&elements, shape)
}

/// Asserts that `f` and `plain` have one value, and the same first and second derivatives in both modes.
fn assert_alike(f: impl Fn(&Tensor) -> Tensor, plain: impl Fn(&Tensor) -> Tensor, x: &Tensor) {
    let v = x.cos();
    let all = |f: &dyn Fn(&Tensor) -> Tensor| {
        let slope = grad(|x: &Tensor| f(x).sin().sum());
        let curvature = grad(|x: &Tensor| (slope(x) * &v).sum())(x);
        [f(x), jvp(f, x, &v).1, slope(x), jvp(&slope, x, &v).1, curvature]
    };
    for (got, want) in all(&f).iter().zip(all(&plain)) {
        assert_close(got, &values(&want));
    }
}

#[test]
fn softmax_and_its_logarithm_match_their_definitions() {
    for (shape, axis) in [([3, 5], 1), ([3, 37], 1), ([37, 9], 0)] {
        let plain = |x: &Tensor| x.exp() / x.exp().sum_over(keep(axis));
        assert_alike(|x| x.softmax(axis), plain, &wave(shape));
        assert_alike(|x| x.log_softmax(axis), |x| plain(x).ln(), &wave(shape));
    }
}

#[test]
fn an_unpicked_row_of_log_softmax_contributes_nothing() {
    let is_live = tensor([[true], [false]]);
    let x = is_live.select(wave([2, 9]), f64::NEG_INFINITY);
    let slope = grad(|x: &Tensor| is_live.select(x.log_softmax(-1), 0.0).sum())(&x);
    assert_eq!(values(&slope.slice(1)), [0.0; 9]);
}

#[test]
fn a_product_with_itself_is_a_square() {
    assert_alike(|x| x * x, |x| x.square(), &wave([2, 3]));
}

#[test]
fn overlapping_slices_of_a_large_tensor_add_up() {
    let by_slices = |x: &Tensor| x.slice((.., 1..)) * x.slice((.., ..-1)).exp() + x.slice((.., 1..)).sum();
    let positions = Tensor::from_slice(&(0..2999).collect::<Vec<i64>>(), 2999);
    let by_indices = |x: &Tensor| {
        let [head, tail] = [0, 1].map(|start| x.take(&(&positions + start), 1));
        &tail * head.exp() + tail.sum()
    };
    assert_alike(by_slices, by_indices, &(wave([2, 3000]) * 0.1));
}
