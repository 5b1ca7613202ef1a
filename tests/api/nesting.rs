//! Derivatives inside derivatives, in every mix of modes.

use std::cell::RefCell;
use std::panic::catch_unwind;

use wengert::prelude::*;

use crate::common::{assert_close, value};

type Derivative = fn(&dyn Fn(&Tensor) -> Tensor, &Tensor) -> Tensor;

/// The first two are compiled.
const MODES: [Derivative; 5] = [
    |f, x| trace("slope", grad(f), x).unwrap().call(x).unwrap(),
    |f, x| jvp(trace("f", f, x).unwrap().as_fn(), x, x.ones_like()).unwrap().1,
    |f, x| jvp(f, x, x.ones_like()).1,
    |f, x| grad(f)(x),
    |f, x| {
        let tape = Tape::new();
        let x = tape.watch(x);
        tape.gradient(f(&x), &x).unwrap()
    },
];

const COMPILED_MODES: [Derivative; 2] = [
    |f, x| trace("forward", |x: &Tensor| MODES[0](f, x), x).unwrap().call(x).unwrap(),
    |f, x| trace("reverse", grad(f), x).unwrap().call(x).unwrap(),
];

fn for_each_pairing(test: impl Fn(Derivative, Derivative)) {
    let modes = || MODES.into_iter().chain(COMPILED_MODES);
    modes().for_each(|outer| modes().for_each(|inner| test(outer, inner)));
}

#[test]
fn perturbations_are_not_confused() {
    let one = tensor(1.0);
    for_each_pairing(|outer, inner| assert_eq!(value(&outer(&|x| x * inner(&|y| x + y, &one), &one)), 1.0));
}

#[test]
fn an_inner_closure_captures_an_outer_variable() {
    let (one, four) = (tensor(1.0), tensor(4.0));
    for_each_pairing(|outer, inner| assert_eq!(value(&outer(&|x| x * inner(&|y| x * y, &one), &four)), 8.0));
}

#[test]
fn one_function_can_be_nested_in_itself() {
    fn slope(d: Derivative, is_inner: bool, c: &Tensor) -> Tensor {
        d(&|v| if is_inner { c + v } else { v * slope(d, true, v) }, &tensor(1.0))
    }
    assert_eq!(MODES.map(|d| value(&slope(d, false, &tensor(0.0)))), [1.0; MODES.len()]);
}

#[test]
fn four_derivatives_in_any_mix_of_modes() {
    fn derivative(order: u32, mix: usize, x: &Tensor) -> Tensor {
        match order {
            0 => x * x.exp(),
            _ => MODES[mix % MODES.len()](&|x| derivative(order - 1, mix / MODES.len(), x), x),
        }
    }
    for order in 1..=4 {
        for mix in 0..MODES.len().pow(order) {
            assert_close(&derivative(order, mix, &tensor(0.0)), &[order.into()]);
        }
    }
}

#[test]
fn an_unpicked_branch_has_no_second_derivative_in_any_mix() {
    let f = |x: &Tensor| x.greater(0.0).select((x.relu() + x).sqrt().sin(), x.square());
    for_each_pairing(|outer, inner| assert_eq!(value(&outer(&|x| inner(&f, x), &tensor(-1.0))), 2.0));
}

#[test]
fn a_value_that_escapes_is_its_true_value() {
    for d in &MODES[2..] {
        let saved = RefCell::new(None);
        _ = d(&|x| saved.borrow_mut().insert(x.square()).exp(), &tensor(3.0));
        let escaped = saved.take().unwrap();
        assert_eq!(value(&(&escaped + 1.0)), 10.0);
        assert_eq!(value(&d(&|x| x * &escaped, &tensor(2.0))), 9.0);
    }
}

#[test]
fn a_thread_carries_on_after_an_error_and_a_panic() {
    for_each_pairing(|outer, inner| {
        let three = tensor(3.0);
        assert!(grad(|x: &Tensor| (x + tensor([1.0, 2.0])).reshape(()))(&three).check().is_err());
        assert!(catch_unwind(|| outer(&|x| inner(&|_| panic!("on purpose"), x), &tensor(3.0))).is_err());
        assert_eq!(value(&outer(&Tensor::square, &three)), 6.0);
    });
}
