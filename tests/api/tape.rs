//! Reverse mode on an explicit tape, and `grad`, `value_and_grad` and `vjp` above it.

use wengert::ErrorKind;
use wengert::prelude::*;

use crate::common::{assert_close, failure, on_small_stack, value, values};

/// A tape, and a scalar that it watches.
fn watching(x: f64) -> (Tape, Tensor) {
    let tape = Tape::new();
    let x = tape.watch(tensor(x));
    (tape, x)
}

#[test]
fn gradients_of_a_polynomial() {
    let tape = Tape::new();
    let (x, y) = tape.watch((tensor(3.0), tensor(5.0)));
    let (dx, dy) = tape.gradient(x.square() + &x * &y, (&x, &y)).unwrap();
    assert_eq!([value(&dx), value(&dy)], [11.0, 3.0]);
}

#[test]
fn identity_not_value_tells_tensors_apart() {
    let three = tensor(3.0);
    let tape = Tape::new();
    let (x, y) = tape.watch((&three, &three));
    let (dx, dy) = tape.gradient(x.square() * &y, (&x, &y)).unwrap();
    assert_eq!([value(&dx), value(&dy)], [18.0, 9.0]);
    assert_eq!(value(&grad(|y: &Tensor| &three * y)(&three)), 3.0);
}

#[test]
fn watching_is_not_retroactive() {
    let tape = Tape::new();
    let x = tensor(3.0);
    let y = x.square();
    let x = tape.watch(x);
    assert_eq!(value(&tape.gradient(y * &x, &x).unwrap()), 9.0);
}

#[test]
fn watching_is_per_tape() {
    let other = Tape::new();
    let (_tape, x) = watching(3.0);
    assert!(other.into_query(x.square()).connected(&x).unwrap()[0].is_none());
}

#[test]
fn sources_may_be_intermediate_and_repeated() {
    let (tape, x) = watching(3.0);
    let y = x.square();
    let found = tape.gradient(y.square(), &[x.clone(), y, x]).unwrap();
    assert_eq!(found.each_ref().map(value), [108.0, 18.0, 108.0]);
}

#[test]
fn targets_are_summed() {
    let tape = Tape::new();
    let (x, y) = tape.watch((tensor(3.0), tensor(5.0)));
    let (dx, dy) = tape.query((&x, &y, y.square())).gradient((&x, &y)).unwrap();
    assert_eq!([value(&dx), value(&dy)], [1.0, 11.0]);
    assert_eq!(value(&tape.gradient((&x, &x), &x).unwrap()), 2.0);
}

#[test]
fn output_gradients_replace_the_ones() {
    let tape = Tape::new();
    let x = tape.watch(tensor([1.0, 2.0, 3.0]));
    let dx = tape.into_query(x.square()).weighted(tensor([1.0, 10.0, 100.0])).gradient(&x).unwrap();
    assert_eq!(values(&dx), [2.0, 40.0, 600.0]);
}

#[test]
fn a_wrongly_shaped_output_gradient_is_an_error() {
    let tape = Tape::new();
    let x = tape.watch(tensor([1.0, 2.0, 3.0]));
    let error = tape.into_query(x.square()).weighted(tensor([1.0])).gradient(&x).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
}

#[test]
fn broadcasting_is_summed_back() {
    let a = tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    assert_eq!(values(&grad(|b: &Tensor| (&a * b).sum())(&ones(3, DType::F64))), [5.0, 7.0, 9.0]);
}

#[test]
fn an_unconnected_source_is_zeros_or_on_request_absent() {
    let (tape, x) = watching(3.0);
    let (idle, count) = tape.watch((ones([2, 3], DType::F32), tensor(4)));
    let target = 0.0 * &x;
    let zeros = tape.query(&target).gradient(&idle).unwrap();
    assert_eq!((zeros.shape().unwrap(), zeros.to_vec::<f32>().unwrap()), (vec![2, 3], vec![0.0; 6]));

    let found = tape.query(&target).connected((&idle, &x)).unwrap();
    assert_eq!(found.iter().map(|found| found.as_ref().map(value)).collect::<Vec<_>>(), [None, Some(0.0)]);
    let through_integers = (x.cast(DType::I32) * &count).cast(DType::F64);
    assert!(tape.query(through_integers).connected((&x, &count)).unwrap().iter().all(Option::is_none));
}

#[test]
fn a_tape_queried_while_recording_gives_higher_derivatives() {
    let (tape, x) = watching(3.0);
    let mut y = x.powi(3);
    for want in [27.0, 18.0, 6.0] {
        y = tape.query(&y).gradient(&x).unwrap();
        assert_eq!(value(&y), want);
    }
}

#[test]
fn a_saved_result_is_differentiated_by_its_own_tape() {
    let (tape, x) = watching(1.0);
    let slope = tape.query((2.0 * &x).exp()).gradient(&x).unwrap();
    assert_close(&tape.gradient(slope, &x).unwrap(), &[4.0 * 2_f64.exp()]);
}

#[test]
fn nested_tapes_stay_separate() {
    let (outer, x) = watching(1.0);
    let (inner, y) = watching(1.0);
    let slope = inner.gradient(&x + &y, &y).unwrap();
    assert_eq!(value(&outer.gradient(&x * slope, &x).unwrap()), 1.0);
}

#[test]
fn pausing_affects_one_tape() {
    let (outer, inner) = (Tape::new(), Tape::new());
    let x = outer.watch(inner.watch(tensor(3.0)));
    let z = inner.paused(|| x.square()) * &x;
    assert_eq!(value(&inner.gradient(&z, &x).unwrap()), 9.0);
    assert_eq!(value(&outer.gradient(&z, &x).unwrap()), 27.0);
}

#[test]
fn stop_gradient_affects_every_tape() {
    let (outer, x) = watching(3.0);
    let inner = Tape::new();
    let x = inner.watch(x);
    let z = x.square().stop_gradient() * &x;
    assert_eq!([inner, outer].map(|tape| value(&tape.gradient(&z, &x).unwrap())), [9.0, 9.0]);
}

#[test]
fn tapes_nested_the_wrong_way_round_refuse() {
    let (first, x) = watching(3.0);
    let second = Tape::new();
    let x = second.watch(x);
    let slope = first.gradient(x.powi(3), &x).unwrap();
    assert_eq!(value(&slope), 27.0);
    assert_eq!(second.gradient(slope, &x).unwrap_err().kind(), ErrorKind::Derivative);
}

#[test]
fn a_tape_is_not_queried_inside_a_later_transform() {
    let (tape, x) = watching(3.0);
    let inner = |y: &Tensor| tape.query(x.square() * y).gradient(&x);
    assert_eq!(grad(inner)(&tensor(1.0)).unwrap_err().kind(), ErrorKind::Derivative);
}

#[test]
fn kinks_have_the_documented_slopes() {
    let zero = tensor(0.0);
    assert_eq!([value(&grad(Tensor::relu)(&zero)), value(&grad(Tensor::abs)(&zero))], [0.0, 0.0]);
    assert_eq!(values(&grad(Tensor::max)(&tensor([1.0, 3.0, 3.0]))), [0.0, 0.5, 0.5]);
    let tie = grad(|[a, b]: &[Tensor; 2]| a.maximum(b))(&[tensor(1.0), tensor(1.0)]);
    assert_eq!(tie.each_ref().map(value), [0.5, 0.5]);
}

#[test]
fn an_unpicked_branch_contributes_nothing() {
    let guarded_ln = |x: &Tensor| x.greater(0.0).select(x.ln(), 0.0);
    assert_eq!(value(&grad(guarded_ln)(&tensor(0.0))), 0.0);
    let guarded_root = |x: &Tensor| x.greater(0.0).select(x.sqrt(), x);
    assert_eq!(value(&grad(guarded_root)(&tensor(-1.0))), 1.0);
    assert_eq!(value(&grad(grad(guarded_root))(&tensor(-1.0))), 0.0);
    assert_eq!(value(&grad(grad(grad(guarded_root)))(&tensor(-1.0))), 0.0);
}

#[test]
fn a_zero_that_no_select_made_is_an_ordinary_zero() {
    let squared_sine = |x: &Tensor| x.greater(-1.0).select(x.sin(), 0.0).square();
    assert_eq!(value(&grad(grad(squared_sine))(&tensor(0.0))), 2.0);
    assert!(value(&grad(|x: &Tensor| x.sqrt().square())(&tensor(0.0))).is_nan());
}

#[test]
fn unused_pieces_of_a_split_get_zeros() {
    let middle = grad(|x: &Tensor| x.split(3, 0)[1].sum());
    assert_eq!(values(&middle(&ones(6, DType::F64))), [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
}

#[test]
fn sparse_and_dense_terms_add_up_in_any_order() {
    let sparse =
        |x: &Tensor| x.slice(3) + x.take(tensor([3, 3, -1]), 0).sum() + x.dynamic_slice(2, 2, 0).sum();
    let mut want = vec![2.0; 100];
    (want[2], want[3], want[99]) = (3.0, 6.0, 3.0);
    let x = ones(100, DType::F64);
    assert_eq!(values(&grad(|x: &Tensor| x.square().sum() + sparse(x))(&x)), want);
    assert_eq!(values(&grad(|x: &Tensor| sparse(x) + x.square().sum())(&x)), want);
}

#[test]
fn a_long_chain_of_sums() {
    let (tape, x) = watching(1.0);
    let mut y = x.clone();
    (0..20_000).for_each(|_| y += &x);
    assert_eq!(value(&tape.gradient(&y, &x).unwrap()), 20_001.0);
}

fn compound(x: &Tensor) -> Tensor {
    (0..1_000_000).fold(x.clone(), |y, _| &y + 1e-6 * &y)
}

#[test]
fn a_million_steps_are_differentiated_on_a_small_stack() {
    on_small_stack(|| {
        let (y, slope) = value_and_grad(compound)(&tensor(1.0));
        assert_close(&stack([y, slope], 0), &[2.718280469319; 2]);
    });
}

#[test]
fn a_million_steps_are_dropped_on_a_small_stack() {
    on_small_stack(|| {
        let (y, unused) = vjp(compound, tensor(1.0));
        drop(unused);
        assert_close(&y, &[2.718280469319]);
    });
}

#[test]
fn a_pullback_can_be_applied_again() {
    let (_, pullback) = vjp(Tensor::square, tensor(3.0));
    assert_eq!([1.0, 2.0, 1.0].map(|weight| value(&pullback.call(tensor(weight)))), [6.0, 12.0, 6.0]);
}

#[test]
fn auxiliary_results_come_back_undifferentiated() {
    let ((loss, (double, sign)), slope) =
        value_and_grad(|x: &Tensor| (x.square(), (2.0 * x, x.less(0))))(&tensor(3.0));
    assert_eq!([&loss, &double, &sign, &slope].map(value), [9.0, 6.0, 0.0, 6.0]);
}

#[test]
fn a_failed_target_is_not_an_unconnected_one() {
    let slope = grad(|_: &Tensor| tensor([1.0]).take(5, 0))(&tensor(1.0));
    assert_eq!(failure(&slope), ErrorKind::Index);
}

#[test]
fn a_closure_that_returns_a_result_gives_a_transform_that_does() {
    let parse = |text: &'static str| {
        grad(move |x: &Tensor| Ok(x * text.parse::<f64>().map_err(wengert::Error::other)?))(&tensor(1.0))
    };
    assert_eq!(value(&parse("2.5").unwrap()), 2.5);
    assert_eq!(parse("two").unwrap_err().kind(), ErrorKind::Other);
}
