//! Random scalar programs with loops and branches: compiled equals eager, on both sides of each branch.

use std::collections::HashSet;

use num_traits::Float;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use wengert::scalar;

use crate::common::assert_near;

/// Applies an op at each position of a row of values, reading two earlier rows at shifted positions.
#[derive(Clone, Debug)]
struct Statement {
    op: u8,
    rows: [usize; 2],
    shift: usize,
    stride: usize,
    constant: f64,
}

fn statement() -> impl Strategy<Value = Statement> {
    (0..12_u8, [0..8_usize, 0..8_usize], 0..3_usize, 0..4_usize, -1.0..1.0)
        .prop_map(|(op, rows, shift, stride, constant)| Statement { op, rows, shift, stride, constant })
}

/// The last row and the sum of the one before. `branch` hears which way each `if` goes.
fn run<T: Float>(program: &[Statement], x: &[T], mut branch: impl FnMut(usize, bool) -> bool) -> Vec<T> {
    let mut rows = vec![x.to_vec()];
    for (line, Statement { op, rows: [left, right], shift, stride, constant }) in program.iter().enumerate() {
        let [left, right] = [left, right].map(|back| &rows[rows.len() - 1 - back % rows.len()]);
        let (c, mut total) = (T::from(*constant).unwrap(), T::zero());
        let element = |k: usize| {
            let (a, b) = (left[k], right[(k * stride + shift) % x.len()]);
            match op {
                0 => a + b * c,
                1 => (a * b).sin(),
                2 => a / (b * b + T::one()),
                3 => a.max(b + c) - b.abs(),
                4 => (a - T::from(k).unwrap() * c).tanh(),
                5 if k.is_multiple_of(3) => a.cos(),
                5 => b * c,
                6 => right.iter().zip(left).fold(c, |sum, (&b, &d)| sum - b * d * a).atan(),
                7 => {
                    total = (total + a) * c;
                    total
                }
                8 | 9 if branch(line, a > b * c + c) => a * b,
                8 | 9 => b.cos() - a,
                _ if branch(line, left[0] < right[x.len() - 1] * c) => a.exp_m1().atan(),
                _ => a - b,
            }
        };
        rows.push((0..x.len()).map(element).collect());
    }
    let sum = rows[rows.len() - 2].iter().fold(T::zero(), |sum, &term| term + sum);
    rows.swap_remove(program.len()).into_iter().chain([sum]).collect()
}

fn points() -> impl Strategy<Value = Vec<Vec<f64>>> {
    prop_oneof![1..5_usize, 15..21_usize].prop_flat_map(|len| vec(vec(-2.0..2.0, len), 40))
}

proptest! {
    #![proptest_config(Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    })]

    #[test]
    fn compiled_equals_eager(program in vec(statement(), 1..6), points in points()) {
        let f = |x: &[scalar::Real]| run(&program, x, |_, taken| taken);
        let loss = |x: &[scalar::Real]| f(x).into_iter().map(Float::sin).sum::<scalar::Real>();
        let (mut fast, mut fast_loss, mut seen) = (scalar::compile(f), scalar::compile(loss), HashSet::new());
        // Of many points, those are tried that first take some side of some branch. Each is tried twice.
        let is_new = |x: &&Vec<f64>| {
            let mut is_new = seen.insert(None);
            run(&program, x, |line, taken| {
                is_new |= seen.insert(Some((line, taken)));
                taken
            });
            is_new
        };
        let chosen: Vec<_> = points.iter().filter(is_new).collect();
        for x in chosen.iter().chain(&chosen) {
            let blank = || (vec![0.0; x.len() + 1], vec![0.0; (x.len() + 1) * x.len()], vec![0.0; x.len()]);
            let (mut want, mut got) = (blank(), blank());
            scalar::jacobian(f, x, &mut want.0, &mut want.1).unwrap();
            fast.jacobian(x, &mut got.0, &mut got.1).unwrap();
            let losses = [scalar::gradient(loss, x, &mut want.2), fast_loss.gradient(x, &mut got.2)].map(Result::unwrap);
            assert_near(&want.0, &run(&program, x, |_, taken| taken));
            assert_near(&[got.0, got.1, got.2, vec![losses[1]]].concat(), &[want.0, want.1, want.2, vec![losses[0]]].concat());
        }
        prop_assert_eq!((fast.compilations(), fast.eager_calls()), (chosen.len(), 0));
    }

    #[test]
    fn a_loop_of_such_steps_equals_eager_too(program in vec(statement(), 1..3), x in vec(-2.0..2.0, 2..4)) {
        let step = |x: Vec<scalar::Real>, _| {
            let rates = run(&program, &x, |_, taken| taken);
            x.iter().zip(rates).map(|(x, rate)| x + 0.002 * rate.tanh()).collect()
        };
        let f = |x: &[scalar::Real]| (0..400).fold(x.to_vec(), step).into_iter().product::<scalar::Real>();
        let (mut want, mut got) = (x.clone(), x.clone());
        let values = [scalar::gradient(f, &x, &mut want), scalar::compile(f).gradient(&x, &mut got)].map(Result::unwrap);
        assert_near(&[got, vec![values[1]]].concat(), &[want, vec![values[0]]].concat());
    }
}
