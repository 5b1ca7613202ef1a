use wengert::prelude::*;
use wengert::{Triangle, jacobian_forward, jacobian_reverse};

use super::{FLOATS, Formula, INF, assert_value, by_width, eager_and_compiled, vector};
use crate::common::{value, values};

fn noise(seed: u64, shape: [usize; 2]) -> Tensor {
    random::normal(&random::key(seed), shape, DType::F64)
}

#[test]
fn equal_rows_or_columns_are_found_singular() {
    for (n, dtype) in [2, 3, 4, 5, 16, 17, 90].into_iter().flat_map(|n| FLOATS.map(|dtype| (n, dtype))) {
        let twins = |seed| noise(seed, [n, n]).take(arange(n, DType::I64).remainder(n - 1), 0).cast(dtype);
        let all = stack((0..8).flat_map(|seed| [twins(seed), twins(seed).t()]), 0);
        assert_value(Tensor::det, &all, &[0.0; 16]);
        assert_value(|a| a.slogdet().1, &all, &[-INF; 16]);
        assert_value(|a| a.inv().slice((.., 0, 0)), &all, &[f64::NAN; 16]);
    }
}

/// A matrix whose determinant is `n + 1`, and whose rows add up to that too.
fn plump(n: usize) -> Tensor {
    eye(n, DType::F64) + 1.0
}

#[test]
fn rows_and_columns_may_have_any_scale() {
    for (n, dtype) in [2, 3, 4, 6, 20].into_iter().flat_map(|n| FLOATS.map(|dtype| (n, dtype))) {
        let huge = by_width(dtype, 2_f64.powi(80), 2_f64.powi(600));
        let scales = [vec![huge; n / 2], vec![1.0; n % 2], vec![1.0 / huge; n / 2]].concat();
        let (by_column, det) = (plump(n) * tensor(&scales), (n + 1) as f64);
        let by_row = by_column.t().cast(dtype);
        for a in [&by_row, &by_column.cast(dtype)] {
            assert_value(Tensor::det, a, &[det]);
            assert_value(|a| a.slogdet().1.exp() * 0.001 + 1.0, a, &[det * 0.001 + 1.0]);
        }
        assert_value(|a| a.solve(&a.sum_over(1)), &by_row, &vec![1.0; n]);
        let cofactors = (eye(n, DType::F64) * det - 1.0) / tensor(&scales).expand_dims(1);
        assert_value(grad(Tensor::det), &by_row, &values(&cofactors));
    }
}

#[test]
fn subnormal_pivots_are_pivots() {
    let least = 2_f64.powi(-1000) * 2_f64.powi(-30);
    for n in [2, 5, 20] {
        let a = eye(n, DType::F64) * least;
        assert_value(|a| a.slogdet().1, &a, &[n as f64 * least.ln()]);
        assert_value(|a| a.solve(&a.sum_over(1)), &a, &vec![1.0; n]);
        assert_value(|a| a.solve_triangular(&a.sum_over(1), Triangle::Upper), &a, &vec![1.0; n]);
        assert_value(Tensor::cholesky, &a, &values(&a.sqrt()));
    }
}

#[test]
fn small_determinants_do_not_overflow_on_the_way() {
    for dtype in FLOATS {
        let huge = by_width(dtype, 1e20, 1e200);
        let orders =
            [[huge, huge, 1.0 / huge, 1.0], [1.0, 1.0 / huge, 1.0 / huge, huge], [huge, huge, huge, 0.0]];
        let all = stack(orders.map(|pivots| eye(4, dtype) * vector(dtype, pivots)), 0);
        assert_value(Tensor::det, &all, &[huge, 1.0 / huge, 0.0]);
    }
}

/// The derivative of the determinant along each of `directions` in turn. It is linear in each row, so this is a sum of
/// determinants, over every way to take a different row from each direction.
fn mixed_derivative(a: &Tensor, directions: &[&Tensor], taken: &[usize]) -> f64 {
    let Some((direction, rest)) = directions.split_first() else { return value(&a.det()) };
    let term = |row: usize| {
        let replaced = a.dynamic_update(row, &direction.slice(row..row + 1), 0);
        mixed_derivative(&replaced, rest, &[taken, &[row]].concat())
    };
    (0..a.dim(0).get().unwrap()).filter(|row| !taken.contains(row)).map(term).sum()
}

#[track_caller]
fn assert_nearly(f: impl Formula, a: &Tensor, want: f64) {
    for (way, got) in eager_and_compiled(f, a) {
        assert!((got[0] - want).abs() <= 1e-9 * want.abs().max(1.0), "{way}, {got:?} is not {want} for {a}");
    }
}

/// A matrix of this rank, but for noise of size `blur`.
fn of_rank(n: usize, rank: usize, blur: f64) -> Tensor {
    noise(1, [n, rank]).matmul(&noise(2, [rank, n])) * 0.5 + noise(3, [n, n]) * blur
}

#[test]
fn the_determinant_has_its_curvature_at_any_rank() {
    for n in [1, 2, 3, 4, 5, 9] {
        let [u, v] = [4, 5].map(|seed| noise(seed, [n, n]));
        let ranks = (0..=3).map(|short| n.saturating_sub(short));
        let all: Vec<Tensor> =
            ranks.flat_map(|rank| [0.0, 1e-12].map(|blur| of_rank(n, rank, blur))).collect();
        let weights = (1..=all.len()).map(|k| k as f64);
        let want: f64 =
            all.iter().zip(weights.clone()).map(|(a, k)| k * mixed_derivative(a, &[&u, &v], &[])).sum();
        let (all, weights) = (stack(all, 0), tensor(weights.collect::<Vec<_>>()));
        let slope = |a: &Tensor| (grad(|a: &Tensor| (a.det() * &weights).sum())(a) * &u).sum();
        assert_nearly(|a| (grad(slope)(a) * &v).sum(), &all, want);
        assert_nearly(|a| jvp(slope, a, v.broadcast_to(a.shape().unwrap())).1, &all, want);
    }
}

#[test]
fn the_determinant_has_its_third_derivative_when_singular() {
    for (n, rank) in [(3, 0), (3, 2), (5, 2), (5, 4)] {
        let (a, [u, v, w]) = (of_rank(n, rank, 0.0), [4, 5, 6].map(|seed| noise(seed, [n, n])));
        let along = |t: &Tensor| (&a + t.slice(0) * &u + t.slice(1) * &v + t.slice(2) * &w).det();
        let (origin, want) = (zeros(3, DType::F64), mixed_derivative(&a, &[&u, &v, &w], &[]));
        assert_nearly(|t| jacobian_forward(hessian(along))(t).slice((0, 1, 2)), &origin, want);
        assert_nearly(|t| jacobian_reverse(hessian(along))(t).slice((0, 1, 2)), &origin, want);
    }
}
