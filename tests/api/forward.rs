//! Forward mode.

use wengert::ErrorKind;
use wengert::prelude::*;

use crate::common::{failure, value, values};

fn slope(f: impl FnOnce(&Tensor) -> Tensor, x: &Tensor) -> Tensor {
    jvp(f, x, x.ones_like()).1
}

#[test]
fn tangents_of_products() {
    let products = |(a, b): &(Tensor, Tensor)| [a * b, a * 7.0, tensor([1.0, 2.0]).exp()];
    let (_, [both, one, unrelated]) = jvp(products, (tensor(4.0), tensor(5.0)), (tensor(2.0), tensor(3.0)));
    assert_eq!((value(&both), value(&one), values(&unrelated)), (22.0, 14.0, vec![0.0, 0.0]));
}

#[test]
fn a_primal_that_is_listed_twice_is_two_inputs() {
    let x = tensor(4.0);
    let (_, tangent) = jvp(|(a, b): &(Tensor, Tensor)| a - b, (&x, &x), (tensor(5.0), tensor(3.0)));
    assert_eq!(value(&tangent), 2.0);
}

#[test]
fn forward_over_forward() {
    let cube = |x: &Tensor| x.powi(3);
    let x = tensor(2.0);
    assert_eq!(value(&slope(cube, &x)), 12.0);
    assert_eq!(value(&slope(|x| slope(cube, x), &x)), 12.0);
}

#[test]
fn an_inner_level_does_not_see_an_outer_one() {
    let inner_of_outer = |x: &Tensor| slope(|_| x.powi(3), x);
    assert_eq!(value(&jvp(inner_of_outer, tensor(2.0), tensor(1.0)).0), 0.0);
}

#[test]
fn forward_over_reverse() {
    let gradient = grad(|x: &Tensor| x.powi(3).sum());
    assert_eq!(values(&jvp(gradient, tensor([1.0, 2.0, 3.0]), tensor([1.0, 0.0, 1.0])).1), [6.0, 0.0, 18.0]);
}

#[test]
fn a_constant_has_no_tangent_to_multiply() {
    let power_of_zero = |x: &Tensor| tensor(0.0).powf(x);
    assert_eq!(value(&slope(power_of_zero, &tensor(0.5))), 0.0);
    assert_eq!(value(&grad(power_of_zero)(&tensor(0.5))), 0.0);
}

#[test]
fn a_tangent_of_the_wrong_type_fails_both_results() {
    let (y, tangent) = jvp(Tensor::exp, tensor([1.0, 2.0]), tensor(1.0));
    assert_eq!([failure(&y), failure(&tangent)], [ErrorKind::Shape; 2]);
    let (lengths, _) = jvp(|x: &Vec<Tensor>| x[0].exp(), vec![tensor(1.0)], vec![]);
    assert_eq!(failure(&lengths), ErrorKind::Tree);
}
