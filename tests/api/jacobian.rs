//! Jacobians, Hessians and their products.

use wengert::prelude::*;
use wengert::{Error, ErrorKind, Result, jacobian_forward, jacobian_reverse};

use crate::common::{both_ways, failure, values};

#[test]
fn every_mode_gives_the_same_matrix() {
    let f = |x: &Tensor| concat([x.square(), x.prod().flatten()], 0);
    let (x, wanted) = (tensor([2.0, 3.0]), [4.0, 0.0, 0.0, 6.0, 3.0, 2.0]);
    assert_eq!(jacobian(f)(&x).shape().unwrap(), [3, 2]);
    both_ways(jacobian(f), &x, &wanted);
    both_ways(jacobian_forward(f), &x, &wanted);
    both_ways(jacobian_reverse(f), &x, &wanted);
}

#[test]
fn the_default_mode_is_the_one_with_fewer_passes() {
    let x = zeros(5, DType::F64);
    let passes = |f: fn(&Tensor) -> Tensor| trace("f", jacobian(f), &x).unwrap().to_string();
    assert!(!passes(|x| x.sin().slice(..2)).contains("[5, 5]"));
    assert!(!passes(|x| concat([x.sin(), x.cos()], 0)).contains("[10, 10]"));
}

#[test]
fn a_jacobian_of_trees_is_a_tree_of_blocks() {
    let f =
        |(a, m, n): &(Tensor, Tensor, Tensor)| (m.sum_over(0) * a, vec![a * n.cast(DType::F64), n.clone()]);
    let x = (tensor(2.0), tensor([[1.0, 2.0], [3.0, 4.0]]), tensor(7));
    for (first, rest) in [jacobian_forward(f)(&x), jacobian_reverse(f)(&x)] {
        assert_eq!(
            first.leaves().iter().map(|x| x.shape().unwrap()).collect::<Vec<_>>(),
            [vec![2], vec![2, 2, 2], vec![2]]
        );
        assert_eq!(values(&first.0), [4.0, 6.0]);
        assert_eq!(values(&first.1), [2.0, 0.0, 2.0, 0.0, 0.0, 2.0, 0.0, 2.0]);
        assert_eq!([&first.2, &rest[0].0, &rest[1].0].map(values), [vec![0.0; 2], vec![7.0], vec![0.0]]);
    }
}

#[derive(Tree)]
struct Point {
    x: Tensor,
    y: Tensor,
}

#[test]
fn the_hessian_of_a_struct_has_a_row_for_each_leaf() {
    let (f, at) = (|p: &Point| p.x.square() * &p.y, Point { x: tensor(3.0), y: tensor(5.0) });
    both_ways(|p| stack(hessian(f)(p).leaves(), 0), &at, &[10.0, 6.0, 6.0, 0.0]);
    both_ways(|p| stack(hvp(f, p, p).leaves(), 0), &at, &[60.0, 18.0]);
}

#[test]
fn a_hessian_passes_through_a_loop_and_can_be_differentiated() {
    let f = |x: &Tensor| while_loop(x, |y| y.sum().less(10.0), |y| y * x.flip(0)).sum();
    // Two trips give x₀x₁² + x₁x₀².
    both_ways(hessian(f), &tensor([1.0, 3.0]), &[6.0, 8.0, 8.0, 2.0]);
    both_ways(grad(|x| hessian(f)(x).sum()), &tensor([1.0, 3.0]), &[6.0, 6.0]);
}

#[test]
fn failures_reach_every_block() {
    let x = tensor([1.0, 2.0]);
    assert_eq!(failure(&jacobian(|x: &Tensor| x.take(5, 0))(&x)), ErrorKind::Index);
    assert_eq!(failure(&hessian(Tensor::exp)(&x)), ErrorKind::Shape);
    let refuse = |_: &Tensor| -> Result<Tensor> { Err(Error::other("no")) };
    for result in [jacobian(refuse)(&x), hessian(refuse)(&x), hvp(refuse, &x, &x)] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Other);
    }
}
