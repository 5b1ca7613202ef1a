//! What a derivative keeps alive.

use wengert::prelude::*;
use wengert_kernels::Array;
use wengert_tape::seam::into_array;

/// A second handle to a tensor's buffer, which can tell when it is the last.
struct Probe(Array);

impl Probe {
    fn of(x: &Tensor) -> Self {
        Self(into_array(x.clone()).unwrap())
    }

    fn is_freed(&mut self) -> bool {
        self.0.is_exclusive()
    }
}

fn data() -> Tensor {
    tensor(vec![1.0; 100])
}

/// A tape, its source x, the square of x + 1, and a probe of x + 1.
fn squared() -> (Tape, Tensor, Tensor, Probe) {
    let tape = Tape::new();
    let x = tape.watch(data());
    let a = &x + 1.0;
    (tape, x, a.square(), Probe::of(&a))
}

#[test]
fn what_no_result_needs_is_freed_while_the_tape_lives() {
    let (_tape, _x, b, mut a) = squared();
    assert!(!a.is_freed());
    drop(b);
    assert!(a.is_freed());
}

#[test]
fn a_last_query_frees_what_was_saved() {
    let (tape, x, b, mut a) = squared();
    _ = tape.gradient(&b, &x).unwrap();
    assert!(a.is_freed());
}

#[test]
fn a_tape_that_can_be_asked_again_holds_what_was_saved_until_it_is_dropped() {
    let (tape, x, b, mut a) = squared();
    _ = tape.query(&b).gradient(&x).unwrap();
    assert!(!a.is_freed());
    drop(tape);
    assert!(a.is_freed());
}

#[test]
fn an_op_that_saves_its_result_does_not_keep_it_alive() {
    let tape = Tape::new();
    let x = tape.watch(data());
    let mut result = Probe::of(&x.exp());
    assert!(result.is_freed());
}

#[test]
fn an_operand_that_no_rule_reads_is_not_saved() {
    let tape = Tape::new();
    let a = tape.watch(data()).sin();
    let (_b, mut probe) = ((&a + &a) * 2.0, Probe::of(&a));
    drop(a);
    assert!(probe.is_freed());
}

#[test]
fn a_tangent_is_freed_with_its_primal() {
    let (sender, probes) = std::sync::mpsc::channel();
    let identity = wengert::custom_jvp(Tensor::clone, move |_, _, dx: &Tensor| {
        let tangent = dx * 1.5;
        sender.send(Probe::of(&tangent)).unwrap();
        tangent
    });
    let f = |x: &Tensor| {
        let primal = identity(x);
        let mut probe = probes.try_recv().unwrap();
        let later = primal.sin();
        assert!(!probe.is_freed());
        drop(primal);
        assert!(probe.is_freed());
        later
    };
    jvp(f, data(), data()).1.check().unwrap();
}
