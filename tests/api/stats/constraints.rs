//! Maps from free numbers to constrained values.

use wengert::prelude::*;
use wengert::stats::{Constraint, Unconstrained};
use wengert::{ErrorKind, check_grad, placeholder, size};

use crate::common::{assert_close, both_ways, failure, value, values};

/// Each constraint, with the positions of the elements that determine a value of six free numbers.
fn constraints() -> Vec<(Constraint, Vec<i64>)> {
    let same = [
        Constraint::positive(),
        Constraint::above(-2.0),
        Constraint::below(3),
        Constraint::between(-1.0, linspace(0.0, 5.0, 6, DType::F64)),
        Constraint::ordered(),
        Constraint::positive_ordered(),
        Constraint::simplex(),
    ];
    let factors = [
        (Constraint::cholesky_correlation(), vec![4, 8, 9, 12, 13, 14]),
        (Constraint::cholesky_covariance(), vec![0, 3, 4, 6, 7, 8]),
    ];
    same.into_iter().map(|constraint| (constraint, (0..6).collect())).chain(factors).collect()
}

fn free() -> Tensor {
    tensor([0.5, -1.25, 0.0, 2.0, -0.25, 1.0])
}

#[test]
fn the_log_jacobian_is_that_of_the_map() {
    for (constraint, positions) in constraints() {
        let matrix =
            jacobian(|x: &Tensor| constraint.constrain(x).0.flatten().take(tensor(positions.clone()), 0))(
                &free(),
            );
        both_ways(|x: &Tensor| constraint.constrain(x).1, &free(), &[value(&matrix.det().abs().ln())]);
        check_grad(|x: &Tensor| constraint.constrain(x).1 + constraint.constrain(x).0.sin().sum(), free())
            .unwrap();
    }
}

#[test]
fn unconstrain_is_the_inverse_for_a_batch() {
    let batch = stack([free(), free() * -2.0], 0);
    for (constraint, _) in constraints() {
        let (constrained, ln_jacobian) = constraint.constrain(&batch);
        assert_close(&constraint.unconstrain(&constrained), &values(&batch));
        let (each, ln_jacobians) = vmap(|x: &Tensor| constraint.constrain(x))(&batch);
        assert_close(&constrained, &values(&each));
        assert_close(&ln_jacobian, &[value(&ln_jacobians.sum())]);
    }
}

#[test]
fn extreme_numbers_stay_in_the_set_with_a_finite_log_jacobian() {
    let far = free() * 700.0;
    let (weights, by_simplex) = Constraint::simplex().constrain(&far);
    assert_close(&weights.sum(), &[1.0]);
    let (factor, by_factor) = Constraint::cholesky_correlation().constrain(&far);
    assert_close(&factor.norm_over(-1), &[1.0; 4]);
    let (inside, by_bounds) = Constraint::between(-1e6, 0.0).constrain(&tensor([-800.0, 50.0, 800.0]));
    assert_close(&(inside * tensor([1e-6, 50_f64.exp() * 1e-6, 1.0])), &[-1.0, -1.0, 0.0]);
    assert!([by_simplex, by_factor, by_bounds].iter().all(|y| value(y).is_finite()));
    assert_close(
        &grad(|x: &Tensor| Constraint::ordered().constrain(x).0.sum())(&tensor([800.0, 0.0])),
        &[2.0, 1.0],
    );
    assert!(value(&Constraint::between(1.0, 0.0).constrain(&tensor(0.0)).0).is_nan());
}

#[test]
fn no_free_numbers_give_the_one_value() {
    for constraint in [Constraint::simplex(), Constraint::cholesky_correlation()] {
        let (one, ln_jacobian) = constraint.constrain(&zeros(0, DType::F32));
        assert_eq!((values(&one), value(&ln_jacobian)), (vec![1.0], 0.0));
        assert_eq!(constraint.unconstrain(&one).shape().unwrap(), [0]);
    }
}

#[test]
fn parameters_are_read_in_order() {
    let model = |x: &Tensor| {
        let mut free = Unconstrained::new(x);
        let (mean, scales) = (free.real(()), free.take(2, &Constraint::positive()));
        let rest = free.take(x.dim(0) - 2, &Constraint::simplex());
        concat([mean.reshape(1), scales, rest, free.ln_jacobian().reshape(1)], 0)
    };
    let (x, half) = (tensor([5.0, 0.0, 1.0, 0.0]), 0.5_f64);
    let want = [5.0, 1.0, 1_f64.exp(), half, half, 1.0 + 2.0 * half.ln()];
    both_ways(model, &x, &want);
    assert_close(
        &trace("model", model, placeholder(size("n"), DType::F64)).unwrap().call(&x).unwrap(),
        &want,
    );
}

#[test]
fn wrong_shapes_are_refused() {
    let x = free();
    let failures = [
        Constraint::cholesky_correlation().constrain(&x.slice(..4)).1,
        Constraint::simplex().constrain(&tensor(1.0)).0,
        Constraint::above(&x).constrain(&tensor(1.0)).0,
        Constraint::cholesky_covariance().unconstrain(&x.reshape([2, 3])),
        Unconstrained::new(&x).real(7),
        Unconstrained::new(&x).take(3, &Constraint::cholesky_correlation()),
        Unconstrained::new(&x).ln_jacobian(),
        Unconstrained::new(&x.reshape([2, 3])).real(()),
    ];
    failures.iter().for_each(|failed| assert_eq!(failure(failed), ErrorKind::Shape));
    assert_eq!(failure(&Constraint::positive().constrain(&tensor(1)).0), ErrorKind::DType);
}
