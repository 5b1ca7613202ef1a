//! `f16`, `bf16` and `u8`: what the oracle's small cases do not reach.

use wengert::prelude::*;
use wengert::{AnyElement, Element, ErrorKind, Function, bf16, check_grad, f16};

use crate::common::{assert_close, both_ways, failure, values};
use crate::seeded::Random;

const HALVES: [DType; 2] = [DType::F16, DType::BF16];

fn random(seed: u64, shape: &[usize], dtype: DType) -> Tensor {
    let mut random = Random(seed);
    Tensor::from_vec((0..shape.iter().product()).map(|_| random.real()).collect(), shape).cast(dtype)
}

/// Asserts that `f` gives exactly `want`, eagerly and compiled. Any NaN will do for another.
#[track_caller]
fn exactly(f: impl Fn(&Tensor) -> Tensor + Sync, x: &Tensor, want: impl IntoIterator<Item = f64>) {
    let bits = |x: f64| if x.is_nan() { u64::MAX } else { x.to_bits() };
    let want: Vec<f64> = want.into_iter().collect();
    for got in [values(&f(x)), values(&jit(&f).call(x).unwrap())] {
        assert_eq!(got.len(), want.len());
        if let Some(k) = (0..want.len()).find(|&k| bits(got[k]) != bits(want[k])) {
            panic!("element {k} is {:e}, but should be {:e}", got[k], want[k]);
        }
    }
}

/// Checks conversions at every half, and on each side of every midpoint, against the crate `half`.
fn converts<H: AnyElement + Into<f64>>(dtype: DType, from_bits: fn(u16) -> H, from_single: fn(f32) -> H) {
    let all: Vec<H> = (0..=u16::MAX).map(from_bits).collect();
    exactly(|x| x.cast(DType::F32), &Tensor::from_slice(&all, all.len()), all.iter().map(|&x| x.into()));

    let midpoints = all.windows(2).map(|pair| f64::midpoint(pair[0].into(), pair[1].into()) as f32);
    let singles: Vec<f32> = midpoints.flat_map(|x| [x.next_down(), x, x.next_up()]).collect();
    let nearest = || singles.iter().map(|&x| from_single(x).into());
    exactly(|x| x.cast(dtype), &tensor(&singles), nearest());
    // These lie as near a midpoint as an `f64` can, and an `f32` would be on it.
    let doubles = singles.chunks(3).map(|three| f64::from(three[1])).flat_map(|x| match x.is_finite() {
        true => [x.next_down(), x, x.next_up()],
        false => [x; 3],
    });
    let (doubles, want): (Vec<f64>, Vec<f64>) = doubles.zip(nearest()).filter(|(x, _)| x.is_finite()).unzip();
    exactly(|x| x.cast(dtype), &tensor(&doubles), want.iter().copied());
    // A literal is converted by other code.
    for (&x, want) in doubles.iter().zip(want).step_by(101) {
        assert_eq!(values(&zeros((), dtype).full_like(x)), [want]);
    }
}

#[test]
fn every_f16_converts_exactly() {
    converts(DType::F16, f16::from_bits, f16::from_f32);
}

#[test]
fn every_bf16_converts_exactly() {
    converts(DType::BF16, bf16::from_bits, bf16::from_f32);
}

#[test]
fn an_integer_is_rounded_once() {
    let (tie, step) = ((1_i64 << 60) + (1 << 52), 2_f64.powi(53));
    let want = [0.0, 0.0, step, -step].map(|extra: f64| 2_f64.powi(60).copysign(extra) + extra);
    let integers = [tie - 1, tie, tie + 1, -tie - 1];
    exactly(|n| n.cast(DType::BF16), &tensor(integers), want);
    assert_eq!(integers.map(|n| values(&zeros((), DType::BF16).full_like(n))[0]), want);
    exactly(|n| n.cast(DType::BF16), &tensor((1 << 28) + (1 << 20) + 1), [f64::from((1 << 28) + (1 << 21))]);
}

#[test]
fn each_op_rounds_in_every_layout_compiled_or_not() {
    for dtype in HALVES {
        let x = random(1, &[37, 21], dtype);
        let round = |x: Tensor| x.cast(dtype).cast(DType::F32);
        let wide = x.cast(DType::F32);
        let want = round(round(&wide * wide.flip(1)) + wide.slice(0)).t().slice((1..).step(2));
        exactly(|x| (x * x.flip(1) + x.slice(0)).t().slice((1..).step(2)), &x, values(&want));
        // A value that is compared with its own maximum must be the same both times.
        let slope = grad(|x: &Tensor| (x * 0.3).sin().max_over(-1).sum());
        assert!(
            values(&jit(slope).call(&x).unwrap().not_equal(0.0).any_over(-1)).iter().all(|&any| any == 1.0)
        );
    }
}

#[test]
fn products_and_scatters_add_up_in_singles() {
    for dtype in HALVES {
        for [m, k, n] in [[1, 3000, 19], [19, 3000, 1], [33, 700, 20]] {
            // Quarters add up exactly in any order.
            let [a, b] = [[m, k], [n, k]].map(|shape| (random(m as u64, &shape, dtype) * 4.0).round() / 4.0);
            let want = a.cast(DType::F64).matmul(&b.cast(DType::F64).t()).cast(dtype);
            exactly(
                |x| x.slice(..m as isize).matmul(&x.slice(m as isize..).t()) + 0.0,
                &concat([a, b], 0),
                values(&(want + 0.0)),
            );
        }
        let picked = |x: &Tensor| x.take(zeros(5120, DType::I32), 0).sum();
        exactly(grad(picked), &zeros(2, dtype), [5120.0, 0.0]);
        exactly(|x| x.cumsum(0).slice(-1), &ones(5120, dtype), [5120.0]);
    }
}

#[test]
fn a_derivative_is_computed_in_singles() {
    // On the way, 1 + x² and the square of the radius are beyond an `f16`.
    let x = tensor(f16::from_f32(300.0));
    let rounded = |x: f64| [f16::from_f64(x).to_f64()];
    exactly(|x| vjp(Tensor::atan, x).1.call(x), &x, rounded(300.0 / 90_001.0));
    exactly(grad(|x: &Tensor| x.atan2(400.0)), &x, rounded(400.0 / 250_000.0));
    for dtype in HALVES {
        check_grad(|x: &Tensor| x.softmax(0) * x.gelu(), random(2, &[6], dtype)).unwrap();
    }
}

#[test]
fn a_derivative_promotes_nothing() {
    for other in [DType::BF16, DType::F32] {
        let slope = grad(|x: &Tensor| x * ones((), other))(&ones((), DType::F16));
        assert_eq!(failure(&slope), ErrorKind::DType);
    }
}

#[test]
fn a_derivative_that_rounds_to_zero_is_still_present() {
    // The cotangent underflows to −0 before it meets the infinite slope of the root.
    let tiny = || full([9, 9], -1e-4).cast(DType::F16);
    let through: [&(dyn Fn(Tensor) -> Tensor + Sync); 2] = [&|x| x * tiny(), &|x| x.matmul(&tiny())];
    for pass in through {
        let f = |x: &Tensor| (pass(x.sqrt()).slice(..1) * 1e-5).sum();
        let want = (0..81).map(|k| if k < 9 { f64::NAN } else { 0.0 });
        exactly(grad(f), &zeros([9, 9], DType::F16), want);
    }
}

#[test]
fn loops_carry_and_stack_them() {
    for dtype in HALVES {
        let (start, rows) = (random(3, &[19], dtype), random(4, &[5, 19], dtype));
        let step = |carry: &Tensor, row: &Tensor| carry * row + 0.5;
        let by_hand = |x: &Tensor| (0..5).fold(x.clone(), |carry, k| step(&carry, &rows.slice(k))).sum();
        let scanned =
            |x: &Tensor| scan(x, &rows, |carry, row| (step(carry, row), step(carry, row))).1.slice(-1).sum();
        let unbounded = |x: &Tensor| {
            while_loop((tensor(0), x), |(k, _)| k.less(5), |(k, x)| (k + 1, step(x, &rows.take(k, 0))))
                .1
                .sum()
        };
        exactly(grad(scanned), &start, values(&grad(by_hand)(&start)));
        exactly(grad(unbounded), &start, values(&grad(by_hand)(&start)));
    }
}

#[test]
fn bytes_wrap_as_rusts_do() {
    let bytes: Vec<u8> = (0..=255).chain(0..5).collect();
    let ours = |x: &Tensor| (!(x * x + 200) ^ (x << 3) | (x >> 1)) - x.floor_div(7) + (-x).maximum(x);
    let theirs = |&x: &u8| {
        let mixed = !x.wrapping_mul(x).wrapping_add(200) ^ (x << 3) | (x >> 1);
        f64::from(mixed.wrapping_sub(x / 7).wrapping_add(x.wrapping_neg().max(x)))
    };
    exactly(ours, &tensor(&bytes), bytes.iter().map(theirs));
    both_ways(|x: &Tensor| x.sort(0).slice(-2..), &tensor(&bytes), &[254.0, 255.0]);
    both_ways(|k: &Tensor| switch(k, 3, |k| tensor(k as f64)), &tensor(2_u8), &[2.0]);
    assert_eq!(failure(&(tensor(1_u8) + 256)), ErrorKind::DType);
    assert_eq!(failure(&tensor([1.0]).take(tensor(0_u8), 0)), ErrorKind::DType);
}

#[test]
fn they_print_and_are_saved() {
    let x = tensor([0.1, 65504.0]);
    assert_eq!(
        format!("{:?} {:?}", x.cast(DType::F16), x.cast(DType::BF16)),
        "f16[2] [0.099976, 65504] bf16[2] [0.1001, 6.554e4]"
    );
    let f = |x: &Tensor| (x * 0.1 + tensor([f16::MIN_POSITIVE_SUBNORMAL, f16::MAX])).cast(DType::U8) + 255;
    let f = trace("f", f, zeros(2, DType::F16)).unwrap();
    for bytes in [f.to_string().into_bytes(), f.to_bytes().unwrap()] {
        let loaded = Function::<Tensor, Tensor>::from_bytes(&bytes).unwrap();
        assert_eq!(loaded.name(), f.name());
        assert_close(&loaded.call(zeros(2, DType::F16)).unwrap(), &[255.0, 254.0]);
    }
}

#[test]
fn uniform_draws_stay_below_one() {
    for dtype in HALVES {
        let drawn = values(&random::uniform(&random::key(0), 20_000, dtype));
        assert!(
            drawn.iter().all(|x| (0.0..1.0).contains(x)) && (drawn.iter().sum::<f64>() - 1e4).abs() < 200.0
        );
    }
}

#[test]
fn code_that_is_generic_over_elements_may_compare_them() {
    fn is_sorted<T: Element>(x: &Tensor) -> bool {
        x.to_vec::<T>().unwrap().is_sorted()
    }
    assert!(is_sorted::<bf16>(&arange(300, DType::BF16)) && !is_sorted::<u8>(&arange(300, DType::U8)));
}

#[test]
fn a_loop_sums_the_gradient_of_a_capture_in_f32() {
    for dtype in HALVES {
        let total = |w: &Tensor| for_loop(4096, tensor(0.0_f32), |_, sum| sum + w.sum().cast(DType::F32));
        exactly(grad(total), &ones(2, dtype), [4096.0; 2]);
        exactly(grad(|w: &Tensor| total(w) + total(&(w * 0.5))), &ones(2, dtype), [6144.0; 2]);
    }
}

#[test]
fn a_size_beyond_the_range_of_f16_is_an_error() {
    let x = full(70_000, f16::from_f32(0.5));
    assert_eq!((x.sum() / x.count()).check().unwrap_err().kind(), ErrorKind::DType);
    exactly(Tensor::mean, &x, [0.5]);
}
