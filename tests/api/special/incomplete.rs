//! The incomplete gamma and beta functions: their edges, their extremes, and their place among the transforms.

use std::f64::consts::PI;

use wengert::prelude::*;
use wengert::special::{
    betainc, betaincc, gammainc, gammaincc, log_betainc, log_betaincc, log_gammainc, log_gammaincc,
};
use wengert::{ErrorKind, check_grad, placeholder, size};

use super::{Function, INF, NAN, assert_within, partial};
use crate::common::{assert_close, failure, slopes, value, values};

#[test]
fn the_ends_give_limits_that_are_flat_in_the_shapes() {
    let x =
        [tensor([2.5, 2.5, 1.0, 0.5, INF, 0.0, 0.0, -1.0]), tensor([0.0, INF, 0.0, 0.0, 3.0, 3.0, 0.0, 1.0])];
    let lower: Function = |x| gammainc(&x[0], &x[1]);
    assert_within(&lower(&x), &[0.0, 1.0, 0.0, 0.0, 0.0, 1.0, NAN, NAN], 0.0);
    assert_within(&log_gammaincc(&x[0], &x[1]), &[0.0, -INF, 0.0, 0.0, 0.0, -INF, NAN, NAN], 0.0);
    assert_within(&partial(lower, &[0], &x).slice(..5), &[0.0; 5], 0.0);
    assert_within(&partial(lower, &[1], &x).slice(..5), &[0.0, 0.0, 1.0, INF, 0.0], 0.0);
    assert_within(
        &partial(|x| log_gammaincc(&x[0], &x[1]), &[1], &x).slice(..4),
        &[0.0, NAN, -1.0, -INF],
        0.0,
    );
    assert_within(&partial(lower, &[1, 1], &x).slice(..3), &[0.0, 0.0, NAN], 0.0);

    let x = [[1.0, 3.0, 0.0, 2.0, INF, 2.0, 0.0, 2.0], [4.0, 1.0, 2.0, 0.0, 2.0, INF, 0.0, 2.0]].map(tensor);
    let x = [x[0].clone(), x[1].clone(), tensor([0.0, 1.0, 0.9, 0.1, 0.5, 0.5, 0.5, -0.5])];
    assert_within(&betainc(&x[0], &x[1], &x[2]), &[0.0, 1.0, 1.0, 0.0, 0.0, 1.0, NAN, NAN], 1e-15);
    assert_within(&partial(|x| betaincc(&x[0], &x[1], &x[2]), &[2], &x).slice(..2), &[-4.0, -3.0], 0.0);
}

#[test]
fn logarithms_stay_accurate_where_the_tails_underflow() {
    // Q(2, x) = (1 + x) e⁻ˣ, P(a, x) ≈ xᵃ / a!, and Iₓ(a, 1) = xᵃ.
    let survival: Function = |x| log_gammaincc(2.0, &x[0]);
    let x = [tensor([1e3, 1e8, 1e100])];
    assert_within(&survival(&x), &values(&(x[0].ln_1p() - &x[0])), 1e-15);
    assert_within(&partial(survival, &[0, 0], &x), &values(&-(&x[0] + 1.0).powi(-2)), 1e-14);
    assert_within(&log_gammainc(3.0, 1e-300), &[3.0 * 1e-300_f64.ln() - 6_f64.ln()], 1e-15);
    assert_within(&log_gammainc(1.0, 500.0), &[-(-500_f64).exp()], 1e-12);
    assert_within(&log_betainc(tensor([5e3, 1e12]), 1.0, 0.5), &[5e3, 1e12].map(|a| a * 0.5_f64.ln()), 1e-15);
    assert_within(&log_betaincc(1.0, 1e15, 1e-9), &[1e15 * (-1e-9_f64).ln_1p()], 1e-14);
    // For a tiny shape, the upper tail is a multiple of it: E₁(½), and −ln x.
    assert_within(&gammaincc(1e-30, 0.5), &[0.559_773_594_776_160_8e-30], 1e-14);
    assert_within(&betaincc(1e-30, 1.0, 0.125), &[8_f64.ln() * 1e-30], 1e-14);
}

#[test]
fn huge_shapes_take_no_longer() {
    // Ramanujan's expansion of P(a, a), and the symmetry of a beta distribution.
    let a = tensor([1e6, 9.9e6, 1.1e7, 1e12, 1e30, 1e300]);
    let at_the_mean = 0.5 + (1.0 + 1.0 / (180.0 * &a)) / (3.0 * (2.0 * PI * &a).sqrt());
    assert_within(&gammainc(&a, &a), &values(&at_the_mean), 2e-12);
    assert_within(&betainc(&a, &a, 0.5), &[0.5; 6], 2e-12);

    // The fraction and the normal limit meet at four standard deviations, with their derivatives.
    let gamma: Function = |x| log_gammainc(&x[0], &x[1]);
    let beta: Function = |x| log_betainc(&x[0], &x[1], &x[2]);
    let sides = |seam: f64| tensor([seam * (1.0 - 1e-15), seam * (1.0 + 1e-15)]);
    let both = |shape: f64| tensor([shape; 2]);
    for sign in [-4.0, 4.0] {
        let at_gamma = vec![both(2e7), sides(2e7 + sign * 2e7_f64.sqrt())];
        let at_beta = vec![both(2e7), both(6e7), sides((2e7 + sign * 1.5e7_f64.sqrt()) / 8e7)];
        for (f, x) in [(gamma, at_gamma), (beta, at_beta)] {
            for by in [&[][..], &[0], &[1], &[0, 0], &[0, 1]] {
                let found = partial(f, by, &x);
                assert_within(&found, &[value(&found.slice(0)); 2], 1e-9);
            }
        }
    }
}

#[test]
fn an_element_does_not_depend_on_its_neighbours_or_its_layout() {
    let a = linspace(-7.0, 9.0, 23, DType::F64).exp().expand_dims(1);
    let x = linspace(-6.0, 8.0, 19, DType::F64).exp();
    let cases: [(Function, &[usize]); 2] =
        [(|x| log_gammaincc(&x[0], &x[1]), &[]), (|x| betainc(&x[0], 2.5, &x[1] / (&x[1] + 1.0)), &[0])];
    for (f, by) in cases {
        let grid = [a.broadcast_to([23, 19]), x.broadcast_to([23, 19])];
        let whole = partial(f, by, &grid);
        assert_eq!(values(&partial(f, by, &grid.each_ref().map(Tensor::t)).t()), values(&whole));
        assert_eq!(values(&f(&[a.clone(), x.clone()])), values(&f(&grid)));
        for k in 0..19 {
            assert_eq!(
                value(&partial(f, by, &grid.each_ref().map(|x| x.slice((k, k))))),
                value(&whole.slice((k, k)))
            );
        }
    }
}

#[test]
fn a_third_derivative_is_an_error() {
    let f = |a: &Tensor| gammainc(a, 2.0);
    slopes(&f, 3, &mut |third| assert_eq!(failure(&third(&tensor(1.5))), ErrorKind::Unsupported));
}

#[test]
fn a_censored_likelihood_goes_through_loops_maps_and_named_sizes() {
    let times = tensor([0.0, 0.4, 3.0, 900.0]);
    let likelihood = |shape: &Tensor, times: &Tensor| log_gammaincc(shape, times).sum();
    let direct = |shape: &Tensor| likelihood(shape, &times);
    let looped = |shape: &Tensor| {
        scan(tensor(0.0), &times, |sum: &Tensor, t: &Tensor| (sum + likelihood(shape, t), ())).0
    };
    let shapes = tensor([0.1, 2.0, 40.0]);
    let want: Vec<f64> = (0..3).map(|k| value(&grad(direct)(&shapes.slice(k)))).collect();
    check_grad(direct, tensor(2.0)).unwrap();
    assert_close(&jit(vmap(grad(looped))).call(&shapes).unwrap(), &want);

    let example = (tensor(1.0), placeholder([size("n")], DType::F64));
    let any_length = trace(
        "f",
        |(shape, times): &(Tensor, Tensor)| grad(|a: &Tensor| likelihood(a, times))(shape),
        example,
    );
    assert_close(&any_length.unwrap().call((tensor(2.0), times)).unwrap(), &want[1..2]);
}

#[test]
fn a_file_cannot_name_an_operand_that_is_not_there() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("f.wir");
    trace("f", |x: &Tensor| gammainc(x, x), tensor(1.0)).unwrap().save(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    for attributes in ["by=3 then_by=0", "by=-1 then_by=-1", "by=0 then_by=1"] {
        std::fs::write(&path, text.replace("by=0 then_by=0", attributes)).unwrap();
        let error = wengert::Function::<Tensor, Tensor>::load(&path).map(drop).unwrap_err();
        assert!(error.to_string().contains("numbers of operands"), "{error}");
    }
}
