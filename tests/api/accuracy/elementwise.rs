use wengert::prelude::*;

use super::{
    FLOATS, INF, assert_curvature, assert_slope, assert_value, by_width, eager_and_compiled, is_accurate,
    vector,
};
use crate::common::values;

fn apply(op: &str, x: &Tensor, y: &Tensor) -> Tensor {
    macro_rules! methods {
        ($($unary:ident)*, $($binary:ident)*) => {
            match op {
                $(stringify!($unary) => x.$unary(),)*
                $(stringify!($binary) => x.$binary(y),)*
                "cube" => x.powi(3),
                "inverse_square" => x.powi(-2),
                "div" => x / y,
                _ => panic!("the table has an unknown op, {op}"),
            }
        };
    }
    methods!(
        recip sqrt rsqrt exp exp_m1 ln ln_1p sin cos tan asin acos atan sinh cosh tanh erf erfc sigmoid softplus gelu ln_gamma,
        powf atan2 hypot logaddexp
    )
}

#[test]
fn values_and_partials_are_those_of_mpmath() {
    let lines: Vec<Vec<&str>> =
        include_str!("slopes.txt").lines().map(|line| line.split(' ').collect()).collect();
    let mut misses = Vec::new();
    for rows in lines.chunk_by(|a, b| a[..2] == b[..2]) {
        let (op, dtype) = (rows[0][0], if rows[0][1] == "f32" { DType::F32 } else { DType::F64 });
        let column = |k: usize| rows.iter().map(|row| row[k].parse().unwrap()).collect::<Vec<f64>>();
        let all = |points: &Tensor| {
            let (x, y) = (points.slice(0), points.slice(1));
            let (x_slope, y_slope) =
                grad(|(x, y): &(Tensor, Tensor)| apply(op, x, y).sum())(&(x.clone(), y.clone()));
            let (value, x_tangent) = jvp(|x: &Tensor| apply(op, x, &y), &x, x.ones_like());
            let y_tangent = jvp(|y: &Tensor| apply(op, &x, y), &y, y.ones_like()).1;
            concat([value, x_slope, y_slope, x_tangent, y_tangent], 0)
        };
        let want = [4, 5, 6, 5, 6].map(column).concat();
        for (way, got) in eager_and_compiled(all, &tensor([column(2), column(3)]).cast(dtype)) {
            for k in (0..want.len()).filter(|&k| !is_accurate(dtype, got[k], want[k])) {
                let part =
                    ["value", "reverse d/dx", "reverse d/dy", "forward d/dx", "forward d/dy"][k / rows.len()];
                misses.push(format!("{}: {way}, the {part} is {:e}", rows[k % rows.len()].join(" "), got[k]));
            }
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn slopes_at_infinity_are_their_limits() {
    let limits = [
        ("atan", [0.0, 0.0]),
        ("tanh", [0.0, 0.0]),
        ("erf", [0.0, 0.0]),
        ("erfc", [0.0, 0.0]),
        ("sigmoid", [0.0, 0.0]),
        ("recip", [0.0, 0.0]),
        ("inverse_square", [0.0, 0.0]),
        ("softplus", [0.0, 1.0]),
        ("gelu", [0.0, 1.0]),
        ("exp", [0.0, INF]),
        ("exp_m1", [0.0, INF]),
        ("cosh", [-INF, INF]),
        ("cube", [INF, INF]),
        ("hypot", [-1.0, 1.0]),
        ("atan2", [0.0, 0.0]),
        ("logaddexp", [0.0, 1.0]),
    ];
    for dtype in FLOATS {
        let (x, two) = (vector(dtype, [-INF, INF]), vector(dtype, [2.0; 2]));
        for (op, want) in limits {
            assert_value(grad(|x: &Tensor| apply(op, x, &two).sum()), &x, &want);
            assert_value(|x| jvp(|x: &Tensor| apply(op, x, &two), x, x.ones_like()).1, &x, &want);
        }
        for op in ["hypot", "atan2"] {
            assert_value(grad(|y: &Tensor| apply(op, &x, y).sum()), &two, &[0.0; 2]);
        }
        assert_value(Tensor::gelu, &x, &[0.0, INF]);
        assert_value(grad(|x: &Tensor| x.logaddexp(x).sum()), &x, &[1.0; 2]);
        assert_slope(|p| p.slice(0).powf(p.slice(1)), &vector(dtype, [INF, -2.0]), &[0.0; 2]);
    }
}

#[test]
fn second_derivatives_do_not_cancel() {
    let x = |x: f64| tensor(x);
    assert_curvature(Tensor::tanh, &x(20.0), &[-3.398683404233271e-17]);
    assert_curvature(Tensor::tanh, &x(1e-20), &[-2e-20]);
    assert_curvature(Tensor::sigmoid, &x(1e-20), &[-1.25e-21]);
    assert_curvature(Tensor::asin, &x(1e-20), &[1e-20]);
}

#[test]
fn a_quotient_keeps_its_slope_at_any_scale() {
    for scale in [1e-200, 1e200] {
        assert_slope(|y| scale / y, &tensor(scale), &[-1.0 / scale]);
    }
    assert_slope(|y| 0.0 / y, &tensor(1e-310), &[0.0]);
    assert_value(grad(|x: &Tensor| x.atan() * 1e300), &tensor(1e200), &[1e-100]);
}

#[test]
fn a_power_of_zero_has_its_limits_in_the_exponent() {
    let power = |p: &Tensor| p.slice(0).powf(p.slice(1));
    for dtype in FLOATS {
        assert_curvature(power, &vector(dtype, [0.0, 3.0]), &[0.0; 4]);
        assert_curvature(|y| y.zeros_like().powf(y), &vector(dtype, [0.5]), &[0.0]);
        // The mixed partial of xʸ at (0, 1) is 1 + ln 0.
        let mixed = grad(|x: &Tensor| grad(|y: &Tensor| x.powf(y).sum())(&x.ones_like()).sum());
        assert!(!values(&mixed(&vector(dtype, [0.0])))[0].is_finite());
        assert_slope(|y| y.zeros_like().powf(y), &vector(dtype, [0.0]), &[-INF]);
    }
}

#[test]
fn a_huge_whole_power_keeps_its_parity() {
    const ODD: i32 = (1 << 25) + 1;
    assert_value(|x| x.powi(ODD), &tensor(-1.0_f32), &[-1.0]);
    assert_slope(|x| x.powi(ODD - 1), &tensor(-1.0_f32), &[f64::from(1 - ODD)]);
}

#[test]
fn linspace_has_the_bits_of_numpy() {
    let exactly = |(first, last, len): (f64, f64, usize), dtype, want: &[f64]| {
        let spaced = |zero: &Tensor| linspace(first, last, len, dtype) + zero;
        for (way, got) in eager_and_compiled(spaced, &zeros((), dtype)) {
            assert_eq!(got, want, "{way}");
        }
    };
    for dtype in FLOATS {
        for len in [0, 1, 2, 10, 23, 50, 2000] {
            exactly((-3.0, len as f64 - 4.0, len), dtype, &Vec::from_iter((0..len).map(|k| k as f64 - 3.0)));
        }
        exactly((0.1, 0.1, 6), dtype, &[by_width(dtype, 0.1_f32.into(), 0.1); 6]);
    }
    exactly((-1.0, 1.0, 21), DType::F64, &Vec::from_iter((0..21).map(|k| f64::from(k) * 0.1 - 1.0)));
    exactly((-f64::MAX, f64::MAX, 3), DType::F64, &[-f64::MAX, 0.0, f64::MAX]);
}
