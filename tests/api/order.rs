//! Sorting, selecting and searching, held to the standard library's sort at every length that takes another path.

use std::cmp::Ordering;

use wengert::prelude::*;
use wengert::{ErrorKind, Result, Side};

use crate::common::{assert_close, both_ways, failure, values};
use crate::seeded::Random;

fn compare(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Lines that are even, skewed, tied, clustered, ordered and full of special values.
fn lines(len: usize) -> Vec<Vec<f64>> {
    const SPECIAL: [f64; 9] =
        [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN, 5e-324];
    let kinds: [fn(&mut Random, usize) -> f64; 8] = [
        |random, _| random.real(),
        |random, _| (random.real() * 300.0).exp(),
        |random, _| random.below(4) as f64,
        |random, _| random.below(3) as f64 * 1e6 + random.real() * 1e-7,
        |_, k| k as f64,
        |_, k| -((k / 2) as f64),
        |random, _| random.pick(&SPECIAL),
        |random, _| if random.one_in(50) { f64::from_bits(random.bits()) } else { 1.0 },
    ];
    let mut random = Random(len as u64);
    kinds.iter().map(|kind| (0..len).map(|k| kind(&mut random, k)).collect()).collect()
}

fn sorted_positions(line: &[f64], compare: impl Fn(f64, f64) -> Ordering) -> Vec<i64> {
    let mut order: Vec<i64> = (0..line.len() as i64).collect();
    order.sort_by(|&a, &b| compare(line[a as usize], line[b as usize]));
    order
}

#[test]
fn sorts_and_selections_agree_with_a_stable_sort() -> Result<()> {
    for len in [1, 2, 24, 25, 100, 3000, 131_072] {
        let dtypes = [DType::F64, DType::F32, DType::I32, DType::I64];
        for (line, dtype) in lines(len).iter().zip(0..).flat_map(|(line, k)| {
            dtypes
                .into_iter()
                .skip(k % 4)
                .take(usize::from(len < 5000))
                .chain([DType::F64])
                .map(move |dtype| (line, dtype))
        }) {
            let x = tensor(line).cast(dtype);
            let line = values(&x);
            let (up, down) =
                (sorted_positions(&line, compare), sorted_positions(&line, |a, b| compare(b, a)));
            assert!(x.argsort(0).to_vec::<i64>()? == up, "argsort of {x:?}");
            for k in [0, 1, len / 50, len / 2, len] {
                assert!(x.top_k(k, 0).1.to_vec::<i64>()? == down[..k], "the top {k} of {x:?}");
            }
            if dtype == DType::F64 && line.iter().all(|x| x.is_finite()) {
                for q in [0.0, 0.3, 0.5, 1.0] {
                    let position = q * (len - 1) as f64;
                    let mut shares = vec![0.0; len];
                    shares[up[position.floor() as usize] as usize] += 1.0 - position.fract();
                    shares[up[position.ceil() as usize] as usize] += position.fract();
                    assert!(values(&grad(|x: &Tensor| x.quantile(q))(&x)) == shares, "quantile {q} of {x:?}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn integers_that_no_float_tells_apart_are_sorted() -> Result<()> {
    let near = |k: i64| if k % 2 == 0 { i64::MAX - k * 7 % 101 } else { i64::MIN + k * 7 % 101 };
    let mut line: Vec<i64> = (0..100).map(near).collect();
    let x = tensor(&line);
    line.sort_unstable();
    assert_eq!(x.sort(0).to_vec::<i64>()?, line);
    assert_eq!(x.top_k(2, 0).0.to_vec::<i64>()?, [line[99], line[98]]);
    Ok(())
}

#[test]
fn a_search_counts_what_sorts_before_each_value() -> Result<()> {
    for len in [0, 1, 2, 13, 37, 33_000] {
        for kind in [0, 2, 6] {
            let (sorted, wanted) = (tensor(&lines(len)[kind]).sort(0), tensor(&lines(21)[kind]));
            let table = values(&sorted);
            let count = |most: Ordering| -> Vec<f64> {
                let before =
                    |value: &f64| table.iter().filter(|&&x| compare(x, *value) <= most).count() as f64;
                values(&wanted).iter().map(before).collect()
            };
            let both = |(sorted, wanted): &(Tensor, Tensor)| {
                concat([Side::Left, Side::Right].map(|side| sorted.searchsorted(wanted, side)), 0)
            };
            both_ways(
                both,
                &(sorted, wanted.clone()),
                &[count(Ordering::Less), count(Ordering::Equal)].concat(),
            );
        }
    }
    Ok(())
}

#[test]
fn a_quantile_is_right_beside_extremes_and_nan_in_its_derivative_too() {
    assert_close(&tensor([f64::MIN, f64::MAX]).median(), &[0.0]);
    assert_eq!(
        values(&tensor([[1.0, f64::INFINITY], [f64::INFINITY; 2]]).median_over(1)),
        [f64::INFINITY; 2]
    );
    assert_close(&tensor([f64::NEG_INFINITY, 2.0, f64::INFINITY]).median(), &[2.0]);
    assert!(values(&grad(Tensor::median)(&tensor([1.0, 2.0, f64::NAN]))).iter().any(|slope| slope.is_nan()));
    assert_close(&arange(24, DType::F64).reshape([2, 3, 4]).median_over([0, 2]), &[7.5, 11.5, 15.5]);
    assert_eq!(failure(&zeros(0, DType::F64).median()), ErrorKind::Empty);
    assert_eq!(failure(&tensor([1.0]).quantile(f64::NAN)), ErrorKind::Attribute);
    assert_eq!(failure(&tensor([1.0]).top_k(usize::MAX, 0).0), ErrorKind::Shape);
}

#[test]
fn a_running_logsumexp_is_smooth_at_ties_and_keeps_small_terms() -> Result<()> {
    let last = |x: &Tensor| x.logcumsumexp(0).slice(-1);
    for x in [tensor([2.0, 2.0, 1.0, 2.0]), tensor([f64::NEG_INFINITY, f64::NEG_INFINITY, 1.0, 0.5])] {
        both_ways(hessian(last), &x, &values(&hessian(Tensor::logsumexp)(&x)));
    }
    assert_close(&(last(&tensor([-50.0, 0.0, -50.0])) * 50.0_f64.exp()), &[2.0]);
    assert!((last(&zeros(1 << 16, DType::F32)).item::<f32>()? - 65536.0_f32.ln()).abs() < 1e-6);
    // What comes later is absent from an earlier sum.
    let early = |x: &Tensor| x.logcumsumexp(0).slice(1);
    both_ways(grad(early), &tensor([0.0, 0.0, f64::NAN]), &[0.5, 0.5, 0.0]);
    Ok(())
}

#[test]
fn halves_are_rounded_once() {
    let all = |x: &Tensor| {
        let (ids, knots) = ((arange(300, DType::I32) * 7).remainder(3), x.sort(0));
        let mut results =
            vec![x.std(1), x.quantile(0.37), x.logcumsumexp(0), x.diff(3, 0), x.cummax(0), x.top_k(3, 0).0];
        results.extend([
            x.segment_mean(&ids, 3),
            x.segment_max(&ids, 3),
            x.interp(&knots, x),
            x.map_coordinates([x]),
        ]);
        concat(results.iter().map(Tensor::flatten), 0)
    };
    for dtype in [DType::F16, DType::BF16] {
        let x = (tensor(&lines(300)[0]) * 5.0).cast(dtype);
        assert_eq!(values(&all(&x)), values(&all(&x.cast(DType::F32)).cast(dtype)));
    }
}

#[test]
fn a_standard_deviation_outlives_its_variance() {
    for scale in [1e-200, 1e200] {
        let x = tensor([1.0, 3.0]) * scale;
        both_ways(|x| x.std(0) / scale, &x, &[1.0]);
        both_ways(grad(|x: &Tensor| x.std(0)), &x, &[-0.5, 0.5]);
    }
    assert!(values(&hessian(|x: &Tensor| x.std(0).square())(&tensor([2.0, 2.0])))[0].is_nan());
}
