//! Sweeps of each maths function against the bounds that `docs/accuracy.md` states.

mod reference;

use std::f64::consts::FRAC_PI_2;

use wengert_ir::{Binary, DType, Op, Unary};
use wengert_runtime::Array;

use super::{Lanes, binary, host_fuses, unary};
use crate::eval_borrowed;
use crate::simd::Single;
use crate::testing::Random;
use reference::Wide;

/// A way to compute.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Eager,
    Fused,
    Unfused,
}

fn narrowed(dtype: DType, x: f64) -> f64 {
    if dtype == DType::F32 { f64::from(x as f32) } else { x }
}

fn compute(op: &Op, dtype: DType, way: Way, points: &[[f64; 2]]) -> Vec<f64> {
    fn apply<L: Lanes>(l: L, op: &Op, x: L::Float, y: L::Float) -> L::Float {
        match *op {
            Op::Unary(op) => unary(&l, op, x),
            Op::Binary(op) => binary(&l, op, x, y),
            _ => unreachable!(),
        }
    }
    if way == Way::Eager {
        let cast = |x: &Array, dtype| eval_borrowed(&Op::Cast(dtype), &[x]).unwrap();
        let [x, y] = [0, 1].map(|k| {
            let column = points.iter().map(|point| point[k]).collect();
            cast(&Array::from_vec(column, [points.len()]).unwrap(), dtype)
        });
        let result = eval_borrowed(op, &[&x, &y][..if matches!(op, Op::Binary(_)) { 2 } else { 1 }]);
        return cast(&result.unwrap(), DType::F64).to_vec().unwrap();
    }
    let one = |&[x, y]: &[f64; 2]| match (dtype, way) {
        (DType::F32, Way::Fused) => apply(Single::<f32, true>::NEW, op, x as f32, y as f32).into(),
        (DType::F32, _) => apply(Single::<f32, false>::NEW, op, x as f32, y as f32).into(),
        (_, Way::Fused) => apply(Single::<f64, true>::NEW, op, x, y),
        _ => apply(Single::<f64, false>::NEW, op, x, y),
    };
    points.iter().map(one).collect()
}

/// The value with and without fused multiply-adds. The eager kernel must give the bits of one of them.
fn both_ways(op: &Op, dtype: DType, points: &[[f64; 2]]) -> [Vec<f64>; 2] {
    let results = [Way::Fused, Way::Unfused].map(|way| compute(op, dtype, way, points));
    let eager = compute(op, dtype, Way::Eager, points);
    for ((point, &got), &want) in points.iter().zip(&eager).zip(&results[usize::from(!host_fuses())]) {
        assert!(same(got, want), "eager {dtype} {} of {point:?} is {got:e}, not {want:e}", op.name());
    }
    results
}

fn same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

/// The error in units of the last place of the true value.
fn ulps(dtype: DType, got: f64, want: Wide) -> f64 {
    let (fraction, least) = if dtype == DType::F32 { (23, -149) } else { (52, -1074) };
    if want.0 == 0.0 && got == 0.0 || !narrowed(dtype, want.0).is_finite() || !got.is_finite() {
        return if same(got, narrowed(dtype, want.0)) { 0.0 } else { f64::INFINITY };
    }
    let exponent = libm::ilogb(want.0).saturating_sub(fraction).max(least);
    libm::scalbn((got - want.0 - want.1).abs(), -exponent)
}

/// Numbers of every size, and more of them where functions turn, cancel or change their method.
fn sample(random: &mut Random, dtype: DType) -> f64 {
    let (sign, unit) = (random.pick(&[1.0, -1.0]), random.unit());
    let nudge = random.pick(&[1.0, -1.0]) * (-55.0 * random.unit()).exp2();
    let magnitude = match random.below(8) {
        0 if dtype == DType::F32 => f32::from_bits(random.next() as u32).into(),
        0 => f64::from_bits(random.next()),
        1 => (60.0 * unit - 15.0).exp2(),
        2 => random.pick(&[0.5, 1.0, 2.0, 8.0]) * (1.0 + nudge),
        3 => (42.0 * unit * unit).exp2().floor() * FRAC_PI_2 + nudge,
        _ => unit * random.pick(&[0.25, 0.5, 1.0, 1.0, 2.0, 4.0, 10.0, 30.0, 110.0, 750.0]),
    };
    narrowed(dtype, sign * magnitude)
}

fn points(op: &Op, dtype: DType, random: &mut Random, count: usize) -> Vec<[f64; 2]> {
    let point = |_| {
        let [x, y] = [(); 2].map(|()| sample(random, dtype));
        let reach = if dtype == DType::F32 { 105.0 } else { 746.0 };
        match op {
            Op::Unary(Unary::LnGamma) => [x.abs(), 0.0],
            Op::Binary(Binary::Polygamma) => [0.0, if y.is_normal() { y.abs() } else { 1.0 }],
            Op::Binary(Binary::Pow) if random.below(2) == 0 => {
                [x.abs(), narrowed(dtype, reach * (2.0 * random.unit() - 1.0) / x.abs().ln())]
            }
            Op::Binary(_) if random.below(3) == 0 => [x, narrowed(dtype, x * (6.0 * random.unit() - 3.0))],
            _ => [x, y],
        }
    };
    (0..count).map(point).collect()
}

/// Each op of the table in the docs, with its bounds: fused in `f32` and `f64`, then unfused.
fn documented() -> Vec<(Op, [f64; 4])> {
    let ops = Unary::ALL.iter().map(|&op| Op::Unary(op)).chain(Binary::ALL.iter().map(|&op| Op::Binary(op)));
    let row = |op: Op| {
        let label = match op {
            Op::Binary(Binary::Pow) => "| `powf`".to_owned(),
            Op::Binary(Binary::Polygamma) => "| ψ".to_owned(),
            _ => format!("| `{}`", op.name()),
        };
        let line =
            include_str!("../../../../docs/accuracy.md").lines().find(|line| line.starts_with(&label))?;
        let bounds: Vec<f64> = line.split('|').filter_map(|cell| cell.trim().parse().ok()).collect();
        Some((op, bounds.try_into().unwrap()))
    };
    let rows: Vec<_> = ops.filter_map(row).collect();
    assert_eq!(rows.len(), 24, "a row for each op that is not correctly rounded");
    rows
}

/// Prints the greatest errors in so many thousands of points, and fails if any is beyond its bound.
fn sweep(thousands: [usize; 2]) {
    let mut beyond = Vec::new();
    for (op, bounds) in documented() {
        let mut worst = [(0.0, [0.0; 2]); 4];
        for (width, dtype) in [DType::F32, DType::F64].into_iter().enumerate() {
            let mut random = Random::default();
            for _ in 0..thousands[width] {
                let points = points(&op, dtype, &mut random, 1000);
                let results = both_ways(&op, dtype, &points);
                for (k, &[x, y]) in points.iter().enumerate() {
                    let want = if width == 0 {
                        reference::plain(&op, x, y).into()
                    } else {
                        reference::wide(&op, x, y)
                    };
                    for (way, got) in results.iter().enumerate() {
                        let error = ulps(dtype, got[k], want);
                        if error > worst[2 * way + width].0 {
                            worst[2 * way + width] = (error, [x, y]);
                        }
                    }
                }
            }
        }
        println!("{:10} {:.2?}", op.name(), worst.map(|(error, _)| error));
        let faults = (0..4).filter(|&k| worst[k].0 > bounds[k]);
        beyond.extend(faults.map(|k| format!("{}, column {k}: {:?}", op.name(), worst[k])));
    }
    assert!(beyond.is_empty(), "{beyond:#?}");
}

#[test]
fn functions_keep_their_bounds() {
    sweep([10, 4]);
}

#[test]
#[ignore = "takes minutes"]
fn functions_keep_their_bounds_in_a_thorough_sweep() {
    sweep([10_000, 1000]);
}

/// Every pair of numbers with a special meaning to some function.
fn special_pairs(dtype: DType) -> Vec<[f64; 2]> {
    let extremes = match dtype {
        DType::F32 => [f32::from_bits(1), f32::MIN_POSITIVE, 16_777_215.0, f32::MAX].map(f64::from),
        _ => [f64::from_bits(1), f64::MIN_POSITIVE, 9_007_199_254_740_991.0, f64::MAX],
    };
    let magnitudes = [0.0, 0.5, 1.0, 2.0, 3.0, 1000.0, f64::INFINITY, f64::NAN].into_iter().chain(extremes);
    let values: Vec<f64> = magnitudes.flat_map(|x| [x, -x]).collect();
    values.iter().flat_map(|&x| values.iter().map(move |&y| [x, y])).collect()
}

#[test]
fn special_values_are_those_of_c() {
    for (op, _) in documented().into_iter().filter(|(op, _)| *op != Op::Binary(Binary::Polygamma)) {
        for dtype in [DType::F32, DType::F64] {
            let points = special_pairs(dtype);
            for results in both_ways(&op, dtype, &points) {
                for (&[x, y], got) in points.iter().zip(results) {
                    let want = reference::plain(&op, x, y);
                    let is_exact =
                        want.abs() == 1.0 && (x.is_infinite() || x == 0.0) || narrowed(dtype, want) == 0.0;
                    let is_right = if is_exact {
                        same(got, narrowed(dtype, want))
                    } else {
                        ulps(dtype, got, want.into()) <= 3.0
                    };
                    assert!(is_right, "{dtype} {} of {x:e} and {y:e} is {got:e}, not {want:e}", op.name());
                }
            }
        }
    }
}

#[test]
fn exact_ops_are_exact() {
    fn remainder(x: f64, y: f64) -> f64 {
        let rest = x % y;
        (if rest != 0.0 && (rest < 0.0) != (y < 0.0) { rest + y } else { rest }).copysign(y)
    }
    type Definition = fn(f64, f64) -> f64;
    let definitions: [(Op, Definition); 10] = [
        (Op::Unary(Unary::Sign), |x, _| if x == 0.0 { x } else { x.signum() }),
        (Op::Unary(Unary::Floor), |x, _| x.floor()),
        (Op::Unary(Unary::Ceil), |x, _| x.ceil()),
        (Op::Unary(Unary::Round), |x, _| x.round_ties_even()),
        (Op::Unary(Unary::Sqrt), |x, _| x.sqrt()),
        (
            Op::Unary(Unary::Exponent),
            |x, _| if x != 0.0 && x.is_finite() { libm::ilogb(x).into() } else { 0.0 },
        ),
        (Op::Binary(Binary::MulMasked), |x, y| if x == 0.0 { 0.0 } else { x * y }),
        (Op::Binary(Binary::Max), |x, y| if y > x || y.is_nan() { y } else { x }),
        (Op::Binary(Binary::Min), |x, y| if y < x || y.is_nan() { y } else { x }),
        (Op::Binary(Binary::Rem), remainder),
    ];
    for (op, definition) in definitions {
        for dtype in [DType::F32, DType::F64] {
            let points = [special_pairs(dtype), points(&op, dtype, &mut Random::default(), 5000)].concat();
            for results in both_ways(&op, dtype, &points) {
                for (&[x, y], got) in points.iter().zip(results) {
                    let want = narrowed(dtype, definition(x, y));
                    assert!(
                        same(got, want),
                        "{dtype} {} of {x:e} and {y:e} is {got:e}, not {want:e}",
                        op.name()
                    );
                }
            }
        }
    }
}

fn assert_values(op: Binary, cases: &[[f64; 3]]) {
    let points: Vec<_> = cases.iter().map(|&[x, y, _]| [x, y]).collect();
    for dtype in [DType::F32, DType::F64] {
        for results in both_ways(&Op::Binary(op), dtype, &points) {
            for (case, got) in cases.iter().zip(results) {
                assert!(same(got, case[2]), "{dtype} {} is {got} for {case:?}", op.name());
            }
        }
    }
}

#[test]
fn floor_division_is_that_of_the_exact_quotient() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let signs = [[5.5, 2.0, 2.0], [-5.5, 2.0, -3.0], [5.5, -2.0, -3.0], [-6.0, 2.0, -3.0], [-0.0, 2.0, -0.0]];
    let edges = [[1.0, 0.1, 9.0], [-1.0, 0.0, -inf], [0.0, 0.0, nan], [1.0, inf, 0.0], [-1.0, inf, -1.0]];
    assert_values(Binary::FloorDiv, &[signs, edges].concat());
}

#[test]
fn ldexp_reaches_across_the_whole_range() {
    for dtype in [DType::F32, DType::F64] {
        let powers = || (-2200..2200).step_by(7).chain([i32::MIN, i32::MAX]).map(f64::from);
        let numbers = special_pairs(dtype).into_iter().filter(|pair| pair[1] == 1.0);
        let points: Vec<_> = numbers.flat_map(|[x, _]| powers().map(move |n| [x, n])).collect();
        for results in both_ways(&Op::Binary(Binary::Ldexp), dtype, &points) {
            for (&[x, n], got) in points.iter().zip(results) {
                let want = narrowed(dtype, libm::scalbn(x, n as i32));
                assert!(same(got, want), "{dtype} {x:e} times 2 to the {n} is {got:e}, not {want:e}");
            }
        }
    }
}

#[test]
fn powers_that_fit_are_exact() {
    let powers =
        (2..200_u32).flat_map(|base| (1..24).map_while(move |n| Some((base, n, base.checked_pow(n)?))));
    let cases = powers.filter(|power| power.2 < 1 << 24).flat_map(|(base, n, power)| {
        let [base, n, power] = [base, n, power].map(f64::from);
        [[base, n, power], [-base, n, if n % 2.0 == 0.0 { power } else { -power }], [base * base, 0.5, base]]
    });
    assert_values(Binary::Pow, &cases.collect::<Vec<_>>());
}

#[test]
fn polygamma_has_its_poles() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let digamma = [[0.0, 0.0, -inf], [0.0, -0.0, inf], [0.0, -2.0, nan], [0.0, inf, inf], [0.0, nan, nan]];
    let higher = [[1.0, 0.0, inf], [1.0, -2.0, inf], [1.0, inf, 0.0], [1.0, nan, nan], [2.0, 0.0, -inf]];
    assert_values(Binary::Polygamma, &[digamma, higher].concat());
}

#[test]
fn polygamma_is_accurate_at_any_order_and_on_the_negative_axis() {
    let mut random = Random::default();
    for order in -1..8 {
        for _ in 0..300 {
            let x = (2.0 * random.unit() - 1.0) * random.pick(&[1e-3, 1.0, 5.0, 60.0]);
            let want = reference::polygamma(order, x).0;
            let got = match order {
                -1 => unary(&Single::<f64, true>::NEW, Unary::LnGamma, x),
                _ => binary(&Single::<f64, true>::NEW, Binary::Polygamma, order.into(), x),
            };
            // Between two poles there is a zero, near which only the size of the terms gives a scale.
            let scale = if x < 0.0 {
                want.abs().max(reference::polygamma(order, 0.5).0.abs()).max(2.0)
            } else {
                want.abs()
            };
            assert!((got - want).abs() <= 2e-15 * scale, "order {order} at {x} is {got}, not {want}");
        }
    }
}

#[test]
fn bounded_functions_stay_within_their_range() {
    for op in [Unary::Tanh, Unary::Sin, Unary::Cos, Unary::Erf, Unary::Sigmoid].map(Op::Unary) {
        for dtype in [DType::F32, DType::F64] {
            let results = both_ways(&op, dtype, &points(&op, dtype, &mut Random::default(), 20_000)).concat();
            assert!(!results.iter().any(|value| value.abs() > 1.0), "{dtype} {}", op.name());
        }
    }
}
