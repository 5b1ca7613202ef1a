//! Krylov methods, against dense solves.

use wengert::prelude::*;
use wengert::solve::{self, Krylov, Linear, Status};

use super::{Pair, assert_derivatives, assert_fails, assert_within};
use crate::common::{value, values};

const N: usize = 40;
const METHODS: [Krylov; 3] = [Krylov::Cg, Krylov::Gmres, Krylov::BiCgStab];

/// Diffusion, decay at the rate `shift`, and a flow that makes it unsymmetric.
fn operator(shift: &Tensor, flow: f64, x: &Tensor) -> Tensor {
    let padded = x.pad([[1, 1]], 0.0);
    (shift + 2.0) * x - (1.0 + flow) * padded.slice(2..) - (1.0 - flow) * padded.slice(..-2)
}

fn side() -> Tensor {
    arange(N, DType::F64).sin()
}

fn flow_for(method: Krylov) -> f64 {
    if method == Krylov::Cg { 0.0 } else { 0.3 }
}

#[test]
fn each_method_has_the_derivatives_of_a_dense_solve() {
    for method in METHODS {
        let (flow, weights) = (flow_for(method), arange(N, DType::F64).cos());
        let dense = |s: &Tensor| {
            (jacobian(|x: &Tensor| operator(s, flow, x))(&side()).solve(&(side() * s)) * &weights).sum()
        };
        let at = tensor(0.5);
        let want = [dense(&at), grad(dense)(&at), grad(grad(dense))(&at)].map(|x| value(&x));
        let solver = || Linear::new().method(method).restart(10).rtol(1e-11);
        assert_derivatives(
            |s| (solver().solve(|x| operator(s, flow, x), &(side() * s)).value() * &weights).sum(),
            0.5,
            &want,
            1e-8,
        );
    }
}

#[test]
fn a_preconditioner_and_its_derived_transpose_save_steps() {
    // Sums from the left are undone by differences, which are not their own transpose.
    let differences = |r: &Tensor| r - r.pad([[1, 0]], 0.0).slice(..-1);
    for method in [Krylov::Gmres, Krylov::BiCgStab] {
        let solve = |b: &Tensor| {
            Linear::new().method(method).preconditioner(differences).max_steps(2).solve(|x| x.cumsum(0), b)
        };
        assert_eq!(value(solve(&side()).steps()), 1.0);
        let last = arange(N, DType::I64).equal(N - 1).cast(DType::F64);
        assert_within(&grad(|b: &Tensor| solve(b).value().sum())(&side()), &values(&last), 1e-9);
    }
}

#[test]
fn a_start_at_the_answer_makes_no_step_and_keeps_the_derivative() {
    let solve =
        |a: &Tensor| Linear::new().method(Krylov::Cg).start(&tensor(0.5)).solve(|x| a * x, &tensor(1.0));
    assert_eq!(value(solve(&tensor(2.0)).steps()), 0.0);
    assert_derivatives(|a| solve(a).into_value(), 2.0, &[0.5, -0.25, 0.25], 1e-12);
}

#[test]
fn right_hand_sides_may_be_zero_tiny_huge_or_empty() {
    for method in METHODS {
        let solve = |b: &Tensor| {
            Linear::new().method(method).solve(|x| operator(&tensor(1.0), 0.0, x), b).into_value()
        };
        let want = values(&solve(&side()));
        for scale in [1e-200, 1e200] {
            assert_within(&(solve(&(side() * scale)) / scale), &want, 1e-8);
        }
        assert_within(&solve(&(side() * 0.0)), &[0.0; N], 0.0);
        assert_within(&solve(&zeros(0, DType::F64)), &[], 0.0);
    }
}

#[test]
fn trees_and_batches_are_solved_in_compiled_code() {
    let total = |a: &Tensor| {
        let (x, y) =
            solve::gmres(|(x, y): &Pair| (a * x + y.sum(), 2.0 * y), &(tensor(5.0), tensor([2.0, 4.0])));
        x + y.sum()
    };
    let found = jit(vmap(value_and_grad(total))).call(tensor([1.0, 4.0])).unwrap();
    assert_within(&stack([found.0, found.1], 0), &[5.0, 3.5, -2.0, -0.125], 1e-9);
}

#[test]
fn a_system_without_a_solution_is_an_error() {
    for method in METHODS {
        let solve = |solver: Linear<Tensor>| {
            solver.method(method).solve(|x| x * tensor([1.0, 0.0]), &tensor([1.0, 1.0]))
        };
        assert_eq!(solve(Linear::new()).value().check().unwrap_err().kind(), wengert::ErrorKind::Solver);
        assert!(value(&solve(Linear::new().nan_on_failure()).value().slice(0)).is_nan());
        let spoilt = Linear::new().method(method).nan_on_failure().solve(|x| x * f64::NAN, &side());
        assert_eq!(Status::read(spoilt.status()).unwrap(), [Status::NotFinite]);
    }
}

#[test]
fn the_solve_of_a_derivative_must_converge_too() {
    // The right-hand side is an eigenvector, and the cotangent is not.
    let (diagonal, b) = (arange(N, DType::F64) + 1.0, arange(N, DType::I64).equal(0).cast(DType::F64));
    let total = |solver: Linear<'static, Tensor>| {
        let (solver, diagonal) = (solver.max_steps(3), &diagonal);
        move |b: &Tensor| solver.solve(|x| x * diagonal, b).value().sum()
    };
    assert_within(&total(Linear::new())(&b), &[1.0], 1e-12);
    assert_fails(
        &grad(total(Linear::new()))(&b),
        "has not converged in 3 steps in a derivative, at a residual of",
    );
    assert!(value(&grad(total(Linear::new().nan_on_failure()))(&b).slice(0)).is_nan());
}

#[test]
fn a_false_claim_of_symmetry_gives_no_gradient() {
    let total = |b: &Tensor| {
        Linear::new()
            .symmetric()
            .solve(|x| operator(&tensor(1.0), 0.3, x), b)
            .value()
            .slice(..9)
            .cumsum(0)
            .sum()
    };
    assert_fails(&grad(total)(&side()), "needs a symmetric matrix");
}

#[test]
fn an_asymmetry_is_found_where_the_cotangent_is_an_eigenvector() {
    let first = |b: &Tensor| solve::cg(|x| tensor([[2.0, 0.1], [0.0, 2.0]]).matmul(x), b).slice(0);
    assert_fails(&grad(first)(&tensor([1.0, 1.0])), "needs a symmetric matrix");
}

#[test]
fn a_product_that_is_not_linear_gives_no_wrong_answer() {
    assert_fails(&solve::gmres(|x| 2.0 * x + 0.1, &tensor([2.1, 4.1])), "needs a product that is linear");
    assert_fails(&solve::gmres(|x| x.powi(3), &tensor(8.0)), "needs a product that is linear");
}
