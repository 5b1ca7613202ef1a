//! Sparse Jacobians and Hessians, against dense ones.

use wengert::prelude::*;
use wengert::scalar::{self, Real};
use wengert::sparse::{self, Derivative, Matrix};
use wengert::{Conv, ErrorKind, custom_jvp};

use crate::common::{assert_close, assert_near, values};

fn point(len: usize) -> Tensor {
    1.0 + 0.5 * (arange(len, DType::F64) * 1.7).sin()
}

fn dense(matrix: &Matrix) -> Vec<f64> {
    let mut dense = vec![f64::NAN; matrix.rows() * matrix.columns()];
    matrix.write_dense(&mut dense).unwrap();
    dense
}

/// Checks the values against the dense Jacobian, and returns how many entries are zeros, and the products.
#[track_caller]
fn compare(mut found: Derivative, want: &Tensor, x: &Tensor) -> (usize, usize) {
    let matrix = found.evaluate(&values(x)).unwrap();
    assert_close(want, &dense(matrix));
    (matrix.values().iter().filter(|&&value| value == 0.0).count(), found.products())
}

#[track_caller]
fn of_jacobian(f: impl Fn(&Tensor) -> Tensor, x: &Tensor) -> (usize, usize) {
    compare(sparse::jacobian(&f, &x.zeros_like()).unwrap(), &jacobian(&f)(x), x)
}

#[test]
fn the_pattern_of_each_kind_of_op_is_exact() {
    let band = eye(12, DType::F64).tril(0) - eye(13, DType::F64).slice((1.., ..12));
    let (image, kernels) = (|x: &Tensor| x.reshape([1, 1, 3, 4]), point(4).reshape([1, 1, 2, 2]));
    let table = |x: &Tensor| x.reshape([3, 4]);
    let cases: [&dyn Fn(&Tensor) -> Tensor; 17] = [
        &|x| x.exp() * x.flip(0).sin(),
        &|x| concat([x.slice((..).step(3)), x.slice(..2).pad([[1, 2]], 5.0)], 0),
        &|x| table(x).t().square().sum_over(1),
        &|x| table(x).softmax(0),
        &|x| table(x).cumprod(1) + table(x).flip(0).cumsum(0).flip(0),
        &|x| x.take(tensor([3, 3, -1]), 0) * x.dynamic_slice(4, 3, 0),
        &|x| x.slice(..4).scatter_add(&tensor([1, 1, 3]), x.slice(9..).square(), 0),
        &|x| x.dynamic_update(2, &x.slice(9..).exp(), 0),
        &|x| band.matmul(&x.square()) + x.matmul(&band),
        &|x| table(x).matmul(&table(x).t()),
        &|x| table(x).tril(0) * tensor([0.0, 1.0, 2.0, 3.0]),
        &|x| image(x).conv2d(&kernels, Conv::default()),
        &|x| grad(|x: &Tensor| image(x).avg_pool2d([2, 2], [1, 2], [0, 0]).square().sum())(x),
        &|x| x.reshape([3, 2, 2]).inv(),
        &|x| x * x.flip(0).stop_gradient() + x.sum().floor(),
        &|x| scan(tensor(1.0), x, |carry, x| (x.sin(), carry * x)).1,
        &|x| for_loop(3, x, |i, x| x.dynamic_update(i, &x.dynamic_slice(i + 5, 2, 0).square(), 0)),
    ];
    for (k, f) in cases.into_iter().enumerate() {
        assert_eq!(of_jacobian(f, &point(12)).0, 0, "case {k} has entries that are zeros");
    }
}

#[test]
fn a_pattern_covers_whatever_depends_on_data() {
    let shifted = |x: &Tensor| concat([x.slice(1..), x.slice(..1)], 0);
    let with_rule = custom_jvp(Tensor::clone, |_, _, dx: &Tensor| dx.flip(0));
    let cases: [&dyn Fn(&Tensor) -> Tensor; 8] = [
        &|x| x.reshape([2, 5]).sort(1),
        &|x| x.zeros_like().scatter_add(&x.argsort(0), x.square(), 0),
        &|x| x.maximum(shifted(x)),
        &|x| cond(&x.sum().greater(0.0), || x.square(), || shifted(x)),
        &|x| while_loop(x, |x| x.sum().abs().less(50.0), |x| 1.5 * shifted(x)),
        &|x| grad(|x: &Tensor| while_loop(x, |x| x.norm().less(9.0), |x| 1.5 * shifted(x)).powi(3).sum())(x),
        &|x| (x * x.expand_dims(1) + eye(10, DType::F64)).solve(x),
        &with_rule,
    ];
    for f in cases {
        let found = sparse::jacobian(f, &point(10)).unwrap();
        for x in [point(10), -point(10).flip(0)] {
            compare(found.clone(), &jacobian(f)(&x), &x);
        }
    }
}

#[test]
fn few_products_give_a_band_and_an_arrow() {
    let x = point(200);
    let band = |x: &Tensor| x.slice(2..) * x.slice(..-2) - x.slice(span(1, -1)).exp();
    assert_eq!(of_jacobian(band, &x), (0, 3));
    let arrow = |x: &Tensor| concat([x.square() * x.slice(0), x.norm().expand_dims(0)], 0);
    assert_eq!(of_jacobian(arrow, &x), (0, 3));
    assert_eq!(of_jacobian(|x| x.slice(..70).softmax(0), &x), (0, 70));
    assert_eq!(of_jacobian(|_| tensor([1.0, 2.0]), &x), (0, 0));
}

#[test]
fn a_hessian_has_both_triangles() {
    let x = point(50);
    let chain = |x: &Tensor| (x.slice(1..) - x.slice(..-1).square()).square().sum() + x.sum();
    assert_eq!(compare(sparse::hessian(chain, &x).unwrap(), &hessian(chain)(&x), &x), (0, 3));
    let hub = |x: &Tensor| (x * x.slice(0)).exp().sum();
    assert_eq!(compare(sparse::hessian(hub, &x).unwrap(), &hessian(hub)(&x), &x), (0, 3));
}

#[test]
fn a_variable_may_change_between_calls() {
    let weights = Variable::new(&tensor([0.0, 1.0])).unwrap();
    let mut found = sparse::jacobian(|x: &Tensor| x * weights.read(), &point(2)).unwrap();
    weights.assign(tensor([2.0, 3.0])).unwrap();
    assert_eq!(found.evaluate(&[1.0, 1.0]).unwrap().values(), [2.0, 3.0]);
    assert_eq!(values(&found.function().call(point(2)).unwrap()), [2.0, 3.0]);
}

#[test]
fn a_scalar_stencil_has_the_matrix_of_its_tensor_form() {
    const SIDE: usize = 9;
    let by_loops = |u: &[Real]| -> Vec<Real> {
        let at = |i: usize, j: usize| if i < SIDE && j < SIDE { u[i * SIDE + j] } else { Real::new(0.0) };
        let around = |i: usize, j: usize| {
            at(i.wrapping_sub(1), j) + at(i + 1, j) + at(i, j.wrapping_sub(1)) + at(i, j + 1)
        };
        (0..SIDE * SIDE).map(|k| 4.0 * u[k] - around(k / SIDE, k % SIDE) - u[k].exp()).collect()
    };
    let by_slices = |u: &Tensor| {
        let padded = u.pad([[1, 1]; 2], 0.0);
        let around = [[0, 1], [2, 1], [1, 0], [1, 2]].map(|start| padded.slice(start.map(|k| k..k + SIDE)));
        4.0 * u - around.into_iter().sum::<Tensor>() - u.exp()
    };
    let u = point(SIDE * SIDE).reshape([SIDE, SIDE]);
    let (mut fast, mut found) = (scalar::compile(by_loops), sparse::jacobian(by_slices, &u).unwrap());
    let (got, want) = (fast.sparse_jacobian(&values(&u)).unwrap(), found.evaluate(&values(&u)).unwrap());
    assert_eq!(want.values().len(), 5 * SIDE * SIDE - 4 * SIDE);
    assert_eq!((got.column_starts(), got.row_indices()), (want.column_starts(), want.row_indices()));
    assert_near(got.values(), want.values());
}

#[test]
fn the_pattern_of_a_scalar_closure_follows_its_branches() {
    let mut fast = scalar::compile(|x| [if x[0] > 0.0 { 2.0 * x[0] } else { 3.0 * x[1] }]);
    assert_eq!(fast.sparse_jacobian(&[1.0, 1.0]).unwrap().column_starts(), [0, 1, 1]);
    assert_eq!(dense(fast.sparse_jacobian(&[-1.0, 1.0]).unwrap()), [0.0, 3.0]);
}

#[test]
fn bad_input_is_refused() {
    let kind = |found: wengert::Result<Derivative>| found.unwrap_err().kind();
    assert_eq!(kind(sparse::jacobian(Tensor::exp, &ones(3, DType::F32))), ErrorKind::DType);
    assert_eq!(kind(sparse::hessian(Tensor::exp, &point(3))), ErrorKind::Shape);
    assert_eq!(kind(sparse::jacobian(|x: &Tensor| x + x.sum(), &point(20_000))), ErrorKind::Unsupported);
    let mut found = sparse::jacobian(Tensor::exp, &point(3)).unwrap();
    assert_eq!(found.evaluate(&[1.0]).unwrap_err().kind(), ErrorKind::Shape);
}
