use wengert::prelude::*;

use super::{FLOATS, INF, assert_curvature, assert_slope, assert_value, by_width, vector};

#[test]
fn a_norm_is_right_at_any_scale() {
    for dtype in FLOATS {
        for scale in by_width(dtype, [1e-36, 1e-21, 1.0, 6e37], [1e-305, 1e-160, 1.0, 3e307]) {
            let x = vector(dtype, [3.0 * scale, 0.0, -4.0 * scale]);
            assert_value(Tensor::norm, &x, &[5.0 * scale]);
            assert_slope(Tensor::norm, &x, &[0.6, 0.0, -0.8]);
        }
        let (tiny, huge) = by_width(dtype, (1e-30, 1e30), (1e-200, 1e200));
        let rows = vector(dtype, [[tiny; 400], [huge; 400], [0.0; 400]].concat()).reshape((3, 400));
        assert_value(|x| x.norm_over(1), &rows, &[20.0 * tiny, 20.0 * huge, 0.0]);
        assert_value(
            grad(|x: &Tensor| x.norm_over(1).sum()),
            &rows,
            &[[0.05; 400], [0.05; 400], [0.0; 400]].concat(),
        );
        assert_slope(|x| x.norm().square(), &vector(dtype, [tiny]), &[2.0 * tiny]);
        assert_curvature(
            Tensor::norm,
            &vector(dtype, [3.0 * huge, 4.0 * huge]),
            &[16.0, -12.0, -12.0, 9.0].map(|x| x / 125.0 / huge),
        );
        assert_value(Tensor::norm, &vector(dtype, [1.0, -INF]), &[INF]);
    }
}

#[test]
fn the_slope_at_the_tip_of_a_cone_does_not_leak_into_curvature() {
    let cones: [fn(&Tensor) -> Tensor; 2] = [Tensor::norm, |x| x.slice(0).hypot(x.slice(1))];
    for origin in FLOATS.map(|dtype| zeros(2, dtype)) {
        for cone in cones {
            assert_slope(cone, &origin, &[0.0; 2]);
            assert_curvature(|x| cone(x).square(), &origin, &[f64::NAN; 4]);
        }
        assert_curvature(Tensor::norm_squared, &origin, &[2.0, 0.0, 0.0, 2.0]);
    }
}

#[test]
fn means_and_variances_outlast_their_sums() {
    for dtype in FLOATS {
        let (most, root, whole) =
            by_width(dtype, (3e38, 1e19, 2_f64.powi(23)), (1.7e308, 1e154, 2_f64.powi(52)));
        for len in [2, 1000] {
            let (same, opposed) = (vector(dtype, vec![most; len]), vector(dtype, [root, -root].repeat(len)));
            assert_value(Tensor::mean, &same, &[most]);
            assert_value(grad(Tensor::mean), &same, &vec![1.0 / len as f64; len]);
            assert_value(|x| x.var(0), &same, &[0.0]);
            assert_value(|x| x.var(0), &opposed, &[root * root]);
            assert_value(
                grad(|x: &Tensor| x.var(0)),
                &opposed,
                &[root / len as f64, -root / len as f64].repeat(len),
            );
            // The mean lies halfway between two floats.
            assert_value(|x| x.var(0), &vector(dtype, [whole, whole + 1.0].repeat(len)), &[0.25]);
        }
        assert_value(Tensor::mean, &vector(dtype, [1.0, INF]), &[INF]);
    }
}

#[test]
fn a_rule_that_takes_a_mean_is_still_linear() {
    let mean = wengert::custom_jvp(|x: &Tensor| x.mean(), |_: &Tensor, _: &Tensor, dx: &Tensor| dx.mean());
    assert_slope(&mean, &tensor([1.0, 2.0]), &[0.5; 2]);
}

#[test]
fn a_dominant_term_leaves_the_others_in_a_logarithm() {
    for (dtype, len) in FLOATS.into_iter().flat_map(|dtype| [(dtype, 2), (dtype, 40)]) {
        let x = vector(dtype, [vec![0.0], vec![-50.0; len - 1]].concat());
        let others = (len - 1) as f64 * (-50_f64).exp();
        assert_value(Tensor::logsumexp, &x, &[others]);
        assert_value(|x| x.log_softmax(0), &x, &[vec![-others], vec![-50.0; len - 1]].concat());
    }
}

#[test]
fn a_product_leaves_the_range_only_if_its_result_does() {
    for dtype in FLOATS {
        let huge = by_width(dtype, 2_f64.powi(100), 2_f64.powi(900));
        let tiny = 1.0 / huge;
        for half in [2, 3, 9, 700, 30_000] {
            let in_turn = vector(dtype, [huge, -tiny].repeat(half));
            let sign = if half % 2 == 0 { 1.0 } else { -1.0 };
            assert_value(Tensor::prod, &in_turn, &[sign]);
            let sorted = vector(dtype, [vec![tiny; half], vec![3.0], vec![huge; half]].concat());
            assert_value(Tensor::prod, &sorted, &[3.0]);
            assert_value(|x| x.cumprod(0).slice(-1), &sorted, &[3.0]);
            let others = [vec![3.0 * huge; half], vec![1.0], vec![3.0 * tiny; half]].concat();
            assert_value(grad(Tensor::prod), &sorted, &others);
        }
        // Both factors' fractions are near 2.
        let table = vector(dtype, [1.9375, 0.5, 0.5].repeat(4 * 1100)).reshape((4 * 1100, 3));
        assert_value(|x| x.slice(..1500).prod(), &table, &[by_width(dtype, 0.0, 0.0)]);
        assert_value(
            |x| (x * vector(dtype, [0.5, 2.0, 2.0])).slice(..1100).t().prod_over(1),
            &table,
            &[0.96875_f64.powi(1100), 1.0, 1.0],
        );
        assert_value(Tensor::prod, &arange(1000, dtype).flip(0), &[0.0]);
        assert_slope(Tensor::prod, &vector(dtype, [0.0, 0.0, huge, huge]), &[0.0; 4]);
        assert_value(Tensor::prod, &vector(dtype, [tiny, tiny, -INF]), &[-INF]);
        assert_value(Tensor::prod, &vector(dtype, [0.0, 2.0, INF]), &[f64::NAN]);
    }
    let pairs = [0.0, 35.0, 21.0, 15.0, 35.0, 0.0, 0.0, 0.0, 21.0, 0.0, 0.0, 0.0, 15.0, 0.0, 0.0, 0.0];
    assert_curvature(Tensor::prod, &tensor([0.0, 3.0, 5.0, 7.0]), &pairs);
}

const MANY: usize = 400_000;

#[test]
fn a_long_scatter_does_not_drift() {
    let mean_of = |slots: Tensor| grad(move |table: &Tensor| table.take(&slots, 0).mean());
    let in_turn = arange(MANY, DType::I64).remainder(2) * -1;
    // The table is shorter than the list, then longer, and then has rows.
    for (len, width) in [(2, 1), (MANY + 1, 1), (MANY + 1, 2)] {
        let share = vec![0.5 / width as f64; width];
        let want = [share.clone(), vec![0.0; (len - 2) * width], share].concat();
        assert_value(mean_of(in_turn.clone()), &zeros((len, width), DType::F32), &want);
    }
    let onto = |x: &Tensor| x.scatter_add(&zeros(MANY, DType::I32), 0.1, 0);
    assert_value(onto, &tensor([1.0_f32, 2.0]), &[1.0 + 0.1 * MANY as f64, 2.0]);
    assert_value(onto, &tensor([f32::INFINITY, 2.0]), &[INF, 2.0]);
    let shared = |table: &Tensor| vmap(|i: &Tensor| table.take(i, 0))(&zeros(MANY, DType::I64)).mean();
    assert_value(grad(shared), &zeros(3, DType::F32), &[1.0, 0.0, 0.0]);
}

#[test]
fn other_long_sums_do_not_drift() {
    let tenths = |shape: [usize; 2]| Tensor::from_vec(vec![0.1_f32; shape[0] * shape[1]], shape);
    for (len, width) in [
        (2_000_000, 1),
        (140_000, 1),
        (1_000_000, 2),
        (400_000, 5),
        (200_000, 17),
        (120_000, 40),
        (9000, 200),
    ] {
        let (x, total) = (tenths([len, width]), 0.1 * len as f64);
        assert_value(|x| x.sum_over(0), &x, &vec![total; width]);
        assert_value(|x| x.t().matmul(x), &x, &vec![0.1 * total; width * width]);
        assert_value(|x| x.slice((.., 0)).matmul(&x.slice((.., -1))), &x, &[0.1 * total]);
        assert_value(|x| x.slice((.., 0)).matmul(x), &x, &vec![0.1 * total; width]);
    }
    let pairs = tenths([2, 1_000_000]).reshape((2, 2, -1));
    assert_value(|x| x.matmul(&x.t()), &pairs, &[5000.0; 8]);
}
