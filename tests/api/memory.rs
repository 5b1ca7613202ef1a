//! What a derivative keeps alive.

use wengert::prelude::*;
use wengert::{Scan, placeholder, size};
use wengert_runtime::Array;
use wengert_tape::seam::into_array;

use crate::common::{assert_close, values};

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

/// Passes one element of `y` on to the next few. How many depends on `i`.
fn spread(i: &Tensor, y: &Tensor) -> Tensor {
    for_loop(i.remainder(3), y, |j, z| z.dynamic_update(i + j + 1, &z.dynamic_slice(i, 1, 0).sin(), 0))
}

/// The gradient of the sum after `spread` for each of `steps`, from `x`, by the chain rule.
fn spread_slopes(x: &Tensor, steps: impl Iterator<Item = usize>) -> Vec<f64> {
    let (mut y, mut writes) = (values(x), Vec::new());
    for (from, to) in steps.flat_map(|i| (0..i % 3).map(move |j| (i, i + j + 1))) {
        writes.push((from, to, y[from].cos()));
        y[to] = y[from].sin();
    }
    let mut slopes = vec![1.0; y.len()];
    for (from, to, partial) in writes.into_iter().rev() {
        slopes[from] += std::mem::take(&mut slopes[to]) * partial;
    }
    slopes
}

fn ramp(len: usize) -> Tensor {
    arange(len, DType::F64) / len
}

#[test]
fn an_inner_loop_does_not_make_a_gradient_keep_the_array_for_each_step() {
    let len = 3001;
    let slope = jit(grad(|x: &Tensor| for_loop(len - 3, x, spread).sum()));
    assert_close(&slope.call(ramp(len)).unwrap(), &spread_slopes(&ramp(len), 0..len - 3));
    assert!(slope.profile(ramp(len), 1).unwrap().arena_bytes() < 20 * 8 * len);
}

#[test]
fn nor_does_it_when_the_outer_trips_are_computed_or_named() {
    let computed =
        grad(|x: &Tensor| for_loop(&(x.greater(-1.0).cast(DType::I64).sum() - 3), x, spread).sum());
    let named = grad(|x: &Tensor| for_loop(x.dim(0) - 3, x, spread).sum());
    let computed = trace("computed", computed, ramp(300)).unwrap();
    let named = trace("named", named, placeholder(size("n"), DType::F64)).unwrap();
    for (slope, len, stack) in
        [(&computed, 300, "[_trips, 300]"), (&named, 300, "[n - 3, n]"), (&named, 3, "")]
    {
        assert_close(&slope.call(ramp(len)).unwrap(), &spread_slopes(&ramp(len), 0..len - 3));
        assert!(stack.is_empty() || !slope.to_string().contains(stack));
    }
}

#[test]
fn a_scan_that_is_cut_into_levels_keeps_its_rows_and_its_direction() {
    let (x, steps) = (ramp(200), arange(150, DType::I64));
    let f = |x: &Tensor| {
        let rows = (steps.clone(), x.dynamic_slice(0, 150, 0));
        let step = |y: &Tensor, (i, row): &(Tensor, Tensor)| (spread(i, y), row * y.take(i + 1, 0));
        let (last, products) = Scan::new().reverse().run(x, rows, step);
        last.sum() + (products * ramp(150)).sum()
    };
    let direction = ramp(200).cos();
    let along = |f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor| jvp(f, x, &direction).1;
    let slope_along = |x: &Tensor| (grad(f)(x) * &direction).sum();
    assert_close(&slope_along(&x), &values(&along(&f, &x)));
    assert_close(&jit(slope_along).call(&x).unwrap(), &values(&along(&f, &x)));
    let curvature = along(&|x| along(&f, x), &x);
    assert_close(&(grad(slope_along)(&x) * &direction).sum(), &values(&curvature));
}
