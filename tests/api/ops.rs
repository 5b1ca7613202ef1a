//! What the oracle does not cover: constructors, literals, argument forms, and the ops beyond its list.

use wengert::prelude::*;
use wengert::{ErrorKind, check_grad, ensure, find_nan};

use crate::common::{assert_close, failure, value, values};

fn counting(shape: impl wengert::IntoShape) -> Tensor {
    let blank = zeros(shape, DType::F64);
    arange(blank.count(), DType::F64).reshape(blank.shape().unwrap())
}

#[test]
fn constructors() {
    assert_eq!(values(&eye(2, DType::I32)), [1.0, 0.0, 0.0, 1.0]);
    assert_eq!(values(&linspace(0.1, 0.7, 3, DType::F64)), [0.1, 0.4, 0.7]);
    assert_eq!(values(&linspace(2.0, 5.0, 1, DType::F64)), [2.0]);
    assert_eq!(full([1, 2], 7_i64).to_vec::<i64>().unwrap(), [7, 7]);
    assert_eq!(ones(2, DType::F32).full_like(0.5).to_vec::<f32>().unwrap(), [0.5, 0.5]);
    assert_eq!(tensor(Vec::<[f32; 3]>::new()).shape().unwrap(), [0, 3]);
    assert_eq!(tensor(&[vec![true], vec![false]][..]).shape().unwrap(), [2, 1]);
}

#[test]
fn a_literal_takes_the_dtype_of_the_tensor() {
    assert_eq!((2.0 * tensor([1.5_f32]) - 1).sum().item::<f32>().unwrap(), 2.0);
    assert_eq!((1 - tensor(5_i64) * 2.0).item::<i64>().unwrap(), -9);
    assert_eq!(tensor([true, false]).select(1, 0.5).to_vec::<f64>().unwrap(), [1.0, 0.5]);
    assert_eq!(failure(&(tensor(1) * 0.5)), ErrorKind::DType);
    assert_eq!(failure(&(tensor(1) + (1_i64 << 40))), ErrorKind::DType);
}

#[test]
fn a_dim_is_an_operand_and_a_length() {
    let x = counting([2, 3]);
    assert_eq!(value(&(x.sum() / x.dim(-1))), 5.0);
    assert_eq!(x.reshape((x.dim(1), -1)).shape().unwrap(), [3, 2]);
    assert_eq!(failure(&(&x / x.dim(2))), ErrorKind::Axis);
}

#[test]
fn reusing_a_buffer_never_changes_a_tensor_that_is_held() {
    let x = counting(100) + 1.0;
    let (view, mut sum) = (x.slice(1..), x.clone());
    sum += 1.0;
    let doubled = x * 2.0;
    assert_eq!([&view, &sum, &doubled].map(|x| value(&x.slice(0))), [2.0, 2.0, 2.0]);
}

#[test]
fn slices_follow_python() {
    let x = counting([2, 4, 3]);
    assert_eq!(values(&x.slice((.., (1..).step(2), -1))), [5.0, 11.0, 17.0, 23.0]);
    let row = counting(5);
    assert_eq!(values(&row.slice(span(1, -1))), [1.0, 2.0, 3.0]);
    assert_eq!(values(&row.slice((-100..100).step(3))), [0.0, 3.0]);
    assert_eq!(values(&row.slice(span(100, -100).step(-2))), [4.0, 2.0, 0.0]);
    assert_eq!(values(&row.slice((..).step(isize::MIN))), [4.0]);
    assert!(values(&row.slice(span(3, 1))).is_empty());
    assert_eq!([failure(&row.slice(5)), failure(&row.slice(-6))], [ErrorKind::Index; 2]);
}

#[test]
fn dynamic_slices_and_updates() {
    let x = counting(5);
    assert_eq!(values(&x.dynamic_slice(tensor(-2), 2, 0)), [3.0, 4.0]);
    assert_eq!(values(&x.dynamic_update(1, &tensor([9.0, 8.0]), 0)), [0.0, 9.0, 8.0, 3.0, 4.0]);
    assert_eq!([4, -1, -6].map(|start| failure(&x.dynamic_slice(start, 2, 0))), [ErrorKind::Index; 3]);
    assert_eq!(failure(&x.dynamic_update(4, &tensor([9.0, 8.0]), 0)), ErrorKind::Index);
}

#[test]
fn dynamic_slices_and_updates_have_derivatives_of_two_orders() {
    let f = |x: &Tensor| x.dynamic_update(1, &x.dynamic_slice(2, 2, 1).sin(), 1).powi(3).sum();
    let x = counting([2, 4]) * 0.3;
    check_grad(f, &x).unwrap();
    check_grad(grad(f), &x).unwrap();
    assert_close(&jvp(f, &x, &x).1, &[value(&(grad(f)(&x) * &x).sum())]);
}

#[test]
fn einsum_takes_any_number_of_operands() {
    let [a, b, c, d] = [[2, 3], [3, 4], [4, 2], [2, 2]].map(counting);
    let chained = a.matmul(&b).matmul(&c).matmul(&d).t();
    assert_eq!(values(&einsum("ij, jk, kl, lM -> Mi", [a, b, c, d])), values(&chained));
}

#[test]
fn singular_and_indefinite_matrices_give_the_documented_results() {
    let singular = tensor([[1.0, 2.0], [2.0, 4.0]]);
    let all_nan = |x: Tensor| values(&x).iter().all(|x| x.is_nan());
    assert!(all_nan(singular.inv()) && all_nan(singular.solve(&tensor([1.0, 1.0]))));
    assert!(all_nan(tensor([[1.0, 2.0], [2.0, 1.0]]).cholesky()));
    assert!(all_nan(
        tensor([[1.0, 0.0], [1.0, 0.0]]).solve_triangular(&tensor([1.0, 1.0]), wengert::Triangle::Lower)
    ));
    let (sign, magnitude) = singular.slogdet();
    assert_eq!([&singular.det(), &sign, &magnitude].map(value), [0.0, 0.0, f64::NEG_INFINITY]);
}

#[test]
fn cholesky_is_differentiated_as_a_function_of_the_lower_triangle() {
    let a = tensor([[4.0, 100.0, -7.0], [1.0, 3.0, 50.0], [0.5, -1.0, 5.0]]);
    check_grad(Tensor::cholesky, &a).unwrap();
}

#[test]
fn check_grad_accepts_true_derivatives_and_refuses_false_ones() {
    let x = tensor([0.3, -1.2, 40.0]);
    check_grad(|x: &Tensor| (x.erfc(), x.softmax(0), x.argmax()), &x).unwrap();
    check_grad(|x: &Tensor| x.tanh().sum(), x.cast(DType::F32)).unwrap();
    let slightly_off = |x: &Tensor| x.sin() + 1e-3 * x.stop_gradient();
    assert_eq!(check_grad(slightly_off, &x).unwrap_err().kind(), ErrorKind::Derivative);
}

#[test]
fn an_assertion_fails_unless_every_element_holds() {
    let x = tensor([1.0, -1.0]);
    ensure(&x.abs().greater(0.0), "not zero").unwrap();
    assert_eq!(ensure(&x.greater(0.0), "positive").unwrap_err().kind(), ErrorKind::Assertion);
    assert_eq!(ensure(&x, "no mask").unwrap_err().kind(), ErrorKind::DType);
}

#[test]
fn finding_a_nan_names_the_line_forward_and_backward() {
    let line_of = |x: Tensor| x.check().unwrap_err().location().unwrap().line();
    let (logarithm, line) = (|x: &Tensor| x.ln(), line!());
    assert_eq!(line_of(find_nan(|| logarithm(&tensor([1.0, -1.0])).exp().sum())), line);

    let (root, line) = (|x: &Tensor| x.sqrt(), line!());
    let f = |x: &Tensor| root(x).square();
    assert_eq!(line_of(find_nan(|| grad(f)(&tensor(0.0)))), line);
    assert!(value(&grad(f)(&tensor(0.0))).is_nan());
}

#[test]
fn finding_a_nan_lets_sound_code_and_given_nans_through() {
    let dead_row = tensor([[f64::NEG_INFINITY; 2], [0.0, 0.0]]);
    let f = |x: &Tensor| x.logsumexp_over(1).logsumexp() + x.logaddexp(x).exp().norm_over(1).sum() * 0.0;
    assert_eq!(values(&find_nan(|| grad(f)(&dead_row))), [0.0, 0.0, 0.5, 0.5]);
    assert!(value(&find_nan(|| tensor([f64::NAN, 1.0]).exp().sum())).is_nan());
}
