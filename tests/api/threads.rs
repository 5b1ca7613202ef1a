//! Differentiation across threads gives the right gradient or an error.

use std::sync::Barrier;
use std::thread;

use wengert::ErrorKind;
use wengert::prelude::*;

use crate::common::value;

fn on_another_thread(work: impl FnOnce() -> Tensor + Send) -> Tensor {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn work_on_another_thread_is_differentiated() {
    let f = |x: &Tensor| x * on_another_thread(|| x.square());
    let x = tensor(2.0);
    assert_eq!([value(&grad(f)(&x)), value(&jvp(f, &x, tensor(1.0)).1)], [12.0, 12.0]);
    assert_eq!(value(&grad(|x: &Tensor| on_another_thread(|| grad(f)(x)))(&x)), 12.0);
}

#[test]
fn threads_take_their_own_gradients_of_shared_parameters() {
    const THREADS: usize = 4;
    let (shared, v) = (tensor(2.0), Variable::new(&tensor(3.0)).unwrap());
    let all_recording = Barrier::new(THREADS);
    let work = |k: usize| {
        let tape = Tape::new();
        all_recording.wait();
        let loss = v.read().square() * k + grad(|x: &Tensor| x.square() * v.read())(&shared);
        all_recording.wait();
        assert_eq!(value(&tape.gradient(loss, &v).unwrap()), 6.0 * k as f64 + 4.0);
    };
    thread::scope(|scope| (0..THREADS).for_each(|k| drop(scope.spawn(move || work(k)))));
}

#[test]
fn a_watched_variable_read_on_another_thread_is_noticed() {
    let (v, tape) = (Variable::new(&tensor(3.0)).unwrap(), Tape::new());
    let loss = v.read() + on_another_thread(|| v.read().square());
    assert_eq!(tape.gradient(loss, &v).unwrap_err().kind(), ErrorKind::Derivative);
}

#[test]
fn no_addition_to_a_variable_is_lost() {
    let counter = Variable::new(&tensor(0)).unwrap();
    let count = || (0..500).for_each(|_| counter.assign_add(1).unwrap());
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(count))));
    assert_eq!(value(&counter.read()), 2000.0);
}
