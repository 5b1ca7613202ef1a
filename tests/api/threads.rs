//! Work across threads gives the right result or an error, and no user's code runs under a lock.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use wengert::device::{Custom, Event, Logging};
use wengert::passes::{Graph, Pass, Passes};
use wengert::prelude::*;
use wengert::{CancelToken, ErrorKind, Result, Stage, Target};

use crate::common::{value, values};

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

#[test]
fn nor_is_one_that_a_compiled_call_makes() {
    let (counter, pair) = (Variable::new(&tensor(0)).unwrap(), Variable::new(&tensor([0.0, 0.5])).unwrap());
    let all_started = Barrier::new(2);
    let inner = jit(|x: &Tensor| pair.assign_add(x));
    let step = jit(|x: &Tensor| for_loop(2, (), |_, ()| counter.assign_add(1)).and_then(|()| inner.call(x)));
    let count = || {
        all_started.wait();
        (0..5000).for_each(|_| step.call(tensor(1.0)).unwrap());
    };
    thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(count))));
    assert_eq!((value(&counter.read()), values(&pair.read())), (20_000.0, vec![10_000.0, 10_000.5]));
}

/// Runs `work` on another thread, and fails if that is still waiting for a lock much later.
fn meanwhile(work: impl FnOnce() + Send + 'static) {
    let (done, ended) = channel();
    thread::spawn(move || {
        work();
        done.send(())
    });
    ended.recv_timeout(Duration::from_secs(120)).expect("another thread should not have to wait");
}

type Shared = Arc<OnceLock<wengert::Jit<'static, Tensor, Tensor>>>;

/// A closure whose first run waits for another thread to call `shared`.
fn calling_once(shared: &Shared) -> impl Fn() + Send + Sync + 'static {
    let (shared, has_run) = (shared.clone(), AtomicBool::new(false));
    move || {
        if !has_run.swap(true, Relaxed) {
            let shared = shared.clone();
            meanwhile(move || assert_eq!(value(&shared.get().unwrap().call(tensor(2.0)).unwrap()), 4.0));
        }
    }
}

#[test]
fn a_closure_that_is_being_traced_may_wait_for_a_call_of_itself() {
    let shared = Shared::default();
    let wait = calling_once(&shared);
    let square = shared.get_or_init(|| {
        jit(move |x: &Tensor| {
            wait();
            x.square()
        })
    });
    assert_eq!((value(&square.call(tensor(3.0)).unwrap()), square.traces()), (9.0, 1));
}

#[test]
fn so_may_a_pass() {
    struct Waiting<F>(F);
    impl<F: Fn() + Send + Sync> Pass for Waiting<F> {
        fn name(&self) -> &str {
            "waiting"
        }

        fn run(&self, graph: &Graph) -> Result<Graph> {
            self.0();
            Ok(graph.clone())
        }
    }
    let shared = Shared::default();
    let passes = Passes::new().with(Waiting(calling_once(&shared))).unwrap();
    let square = shared.get_or_init(|| jit(Tensor::square).with_passes(passes));
    assert_eq!(value(&square.call(tensor(3.0)).unwrap()), 9.0);
}

#[test]
fn a_device_may_wait_for_an_addition_to_the_variable_that_it_is_adding_to() {
    let (shared, has_run) = (Arc::new(OnceLock::<Variable>::new()), AtomicBool::new(false));
    let seen = shared.clone();
    let interrupt = move |_: Event<'_>| {
        if let Some(total) = seen.get().filter(|_| !has_run.swap(true, Relaxed)).cloned() {
            meanwhile(move || total.assign_add(10.0).unwrap());
        }
    };
    let device = Custom::new("interrupting:0", Logging::new(Device::cpu(), interrupt)).unwrap();
    let total = shared.get_or_init(|| Variable::new(&tensor(0.0).to(&device.device())).unwrap());
    total.assign_add(1.0).unwrap();
    assert_eq!(value(&total.read()), 11.0);
}

#[test]
fn a_result_of_a_job_that_rayon_runs_within_a_trace_is_an_error() {
    let double = jit(|x: &Tensor| {
        rayon::yield_now();
        x * 2.0
    });
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().scope(|scope| {
        scope.spawn(|_| assert_eq!(tensor(1.0).exp().item::<f64>().unwrap_err().kind(), ErrorKind::Trace));
        assert_eq!(value(&double.call(tensor(3.0)).unwrap()), 6.0);
    });
}

/// Uses each part of the library that keeps something for its thread.
fn a_little_of_everything() -> Vec<f64> {
    let (v, tape, matrix) = (Variable::new(&tensor(3.0)).unwrap(), Tape::new(), eye(100, DType::F64) * 2.0);
    let doubled = grad(|x: &Tensor| while_loop(x, |x| x.less(10.0), |x| x * 2.0));
    let taped = tape.gradient(v.read().square(), &v).unwrap();
    let adding = jit(|x: &Tensor| v.assign_add(x.matmul(x).sum()).map(|()| v.read()));
    let traced = trace("doubled", &doubled, tensor(3.0)).unwrap();
    assert!(traced.emit(Stage::Assembly, Target::Aarch64).is_ok());
    let results = [
        taped,
        doubled(&tensor(3.0)),
        CancelToken::new().scope(|| traced.call(tensor(3.0)).unwrap()),
        matrix.solve(&matrix.matmul(&matrix)).sum(),
        adding.call(&matrix).unwrap(),
    ];
    results.iter().map(value).collect()
}

#[test]
fn the_destructor_of_a_thread_local_may_use_everything() {
    struct AtExit(std::sync::mpsc::Sender<Vec<f64>>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0.send(a_little_of_everything()).unwrap();
        }
    }
    thread_local! {
        static AT_EXIT: Cell<Option<AtExit>> = const { Cell::new(None) };
    }
    // What the thread first uses after `AT_EXIT` is destroyed before it.
    for (is_used_before, is_used_after) in [(false, false), (false, true), (true, true)] {
        let (sender, results) = channel();
        thread::spawn(move || {
            is_used_before.then(a_little_of_everything);
            AT_EXIT.set(Some(AtExit(sender)));
            is_used_after.then(a_little_of_everything);
        });
        assert_eq!(results.recv().unwrap(), [6.0, 4.0, 4.0, 200.0, 403.0]);
    }
}
