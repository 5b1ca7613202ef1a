//! Cancellation, and the queue.

use std::error::Error as _;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use wengert::prelude::*;
use wengert::{CancelToken, ErrorKind, Queue, Result};

use crate::common::{failure, value, values};

/// It never ends for a start above 0.
fn halving(x: &Tensor) -> Tensor {
    while_loop(x, |x| x.min().greater(0.0), |x| x * 0.5 + 1.0)
}

#[track_caller]
fn assert_cancelled<T>(result: Result<T>) {
    assert_eq!(result.err().unwrap().kind(), ErrorKind::Cancelled);
}

fn soon<T>(body: impl FnOnce() -> T) -> T {
    CancelToken::after(Duration::from_millis(30)).scope(body)
}

#[test]
fn a_deadline_stops_every_kind_of_loop_and_the_function_works_again() {
    let nested = |x: &Tensor| for_loop(i64::MAX as usize, x, |_, x| for_loop(3, x, |_, x| x.sin()));
    for x in [tensor(1.0), ones(1000, DType::F64)] {
        let f = jit(halving);
        assert_cancelled(soon(|| f.call(&x)));
        assert_eq!(values(&f.call(-&x).unwrap()), values(&-&x));
        assert_cancelled(soon(|| jit(nested).call(&x)));
        let in_a_branch = |x: &Tensor| cond(&x.min().greater(0.0), || halving(x), || x.clone());
        assert_cancelled(soon(|| jit(in_a_branch).call(&x)));
        assert_cancelled(soon(|| jit(grad(|x: &Tensor| halving(x).sum())).call(&x)));
        assert_eq!(
            [soon(|| halving(&x)), soon(|| nested(&x))].map(|y| failure(&y)),
            [ErrorKind::Cancelled; 2]
        );
    }
    assert_cancelled(soon(|| jit(vmap(halving)).call(tensor([1.0, -1.0]))));
    let mut bound = jit(halving).bind(tensor(1.0)).unwrap();
    assert_cancelled(soon(|| bound.run(1.0, &mut 0.0)));
}

#[test]
fn another_thread_cancels_a_running_call() {
    let (token, f) = (CancelToken::new(), jit(halving));
    thread::scope(|scope| {
        let call = scope.spawn(|| CancelToken::new().scope(|| token.scope(|| f.call(tensor(1.0)))));
        thread::sleep(Duration::from_millis(50));
        token.cancel();
        assert_cancelled(call.join().unwrap());
    });
}

#[test]
fn a_function_without_loops_is_not_compiled_again_under_a_token() {
    let (f, x, token) = (jit(Tensor::exp), tensor(1.0), CancelToken::new());
    let mut is_first = true;
    let allocations = crate::bound::warm_allocations(|| match std::mem::take(&mut is_first) {
        true => drop((f.call(&x).unwrap(), token.scope(|| ()))),
        false => drop(token.scope(|| f.call(&x)).unwrap()),
    });
    assert_eq!(allocations, crate::bound::warm_allocations(|| drop(token.scope(|| f.call(&x)).unwrap())));
}

#[test]
fn a_call_under_a_cancelled_token_fails_and_works_without_it() {
    let (token, f) = (CancelToken::new(), jit(|x: &Tensor| for_loop(1000, x, |_, x| x + 1.0)));
    assert_eq!(value(&token.scope(|| f.call(tensor(1.0))).unwrap()), 1001.0);
    assert!(!token.is_cancelled() && CancelToken::after(Duration::ZERO).is_cancelled());
    token.cancel();
    assert_cancelled(token.scope(|| f.call(tensor(1.0))));
    assert_cancelled(
        token.scope(|| CancelToken::after(Duration::MAX).scope(|| jit(Tensor::exp).call(tensor(1.0)))),
    );
    assert_eq!(value(&f.call(tensor(1.0)).unwrap()), 1001.0);
}

/// Holds the queue up until the result is dropped.
fn hold(queue: &Queue) -> impl Sized + use<> {
    let (open, gate) = channel::<()>();
    queue.submit(move || _ = gate.recv()).unwrap();
    open
}

#[test]
fn submission_returns_at_once_keeps_order_and_blocks_at_the_limit() {
    let (queue, order) = (Queue::new(3).unwrap(), Arc::new(Mutex::new(Vec::new())));
    let note = |k: usize| {
        let order = order.clone();
        queue.submit(move || order.lock().unwrap().push(k)).unwrap()
    };
    let (gate, first, _) = (hold(&queue), note(0), note(1));
    thread::scope(|scope| {
        let blocked = scope.spawn(|| (2..50).for_each(|k| drop(note(k))));
        thread::sleep(Duration::from_millis(30));
        assert!(!first.is_done() && !blocked.is_finished() && format!("{queue:?}").contains("in_flight: 3"));
        drop(gate);
    });
    queue.wait().unwrap();
    assert_eq!(*order.lock().unwrap(), (0..50).collect::<Vec<_>>());
}

#[test]
fn a_failure_cancels_what_follows_until_it_is_cleared() {
    let (queue, v) = (Queue::new(8).unwrap(), Variable::new(&tensor(0.0)).unwrap());
    let (gate, own) = (hold(&queue), v.clone());
    let good = queue.submit(|| tensor(2.0).square()).unwrap();
    let gather = queue.submit(|| tensor([1.0]).take(5, 0)).unwrap();
    let independent = queue.submit(|| tensor(1.0).exp()).unwrap();
    let increment = queue.submit(move || own.assign_add(1.0)).unwrap();
    drop(gate);
    assert_eq!([queue.wait(), queue.wait()].map(|result| result.unwrap_err().kind()), [ErrorKind::Index; 2]);
    assert_cancelled(queue.submit(|| ()));
    assert_eq!(value(&v.read()), 0.0);

    queue.clear_error();
    assert_eq!(value(&queue.submit(|| tensor(3.0)).unwrap().wait().unwrap()), 3.0);
    assert_eq!((value(&good.wait().unwrap()), gather.wait().unwrap_err().kind()), (4.0, ErrorKind::Index));
    let error = independent.wait().unwrap_err();
    let cause = error.source().and_then(|cause| cause.downcast_ref::<wengert::Error>()).unwrap();
    assert_eq!((error.kind(), cause.kind()), (ErrorKind::Cancelled, ErrorKind::Index));
    assert_cancelled(increment.wait());
}

#[test]
fn a_job_that_panics_or_is_cancelled_fails_and_the_queue_goes_on() {
    let queue = Queue::new(1).unwrap();
    let error = queue.submit::<()>(|| panic!("at {}", 7)).unwrap().wait().unwrap_err();
    assert_eq!(error.to_string(), "a job panicked: at 7");
    queue.clear_error();
    let endless = queue.submit(|| jit(halving).call(tensor(1.0))).unwrap();
    endless.cancel();
    assert_cancelled(endless.wait());
    queue.clear_error();
    assert_cancelled(soon(|| queue.submit(|| jit(halving).call(tensor(1.0)))).unwrap().wait());
}

#[test]
fn shutdown_drains_the_queue_and_then_refuses_work() {
    let (queue, v) = (Queue::new(64).unwrap(), Variable::new(&tensor(0.0)).unwrap());
    for own in vec![v.clone(); 20] {
        queue.submit(move || own.assign_add(1.0)).unwrap();
    }
    queue.shutdown().unwrap();
    assert_eq!(value(&v.read()), 20.0);
    assert_cancelled(queue.submit(|| ()));
}

#[test]
fn a_callback_can_submit_to_a_full_queue_but_not_wait_for_it() {
    let (queue, (send, receive)) = (Queue::new(2).unwrap(), channel());
    let (gate, own) = (hold(&queue), queue.clone());
    queue.submit(|| tensor(3.0)).unwrap().then(move |x| {
        let later: Vec<_> =
            vec![x.unwrap(); 4].into_iter().map(|x| own.submit(move || x * 2.0).unwrap()).collect();
        send.send((own.wait().is_err() && later[0].wait().is_err(), later)).unwrap();
    });
    drop(gate);
    let (was_refused, later) = receive.recv().unwrap();
    assert!(was_refused && later.iter().all(|pending| value(&pending.wait().unwrap()) == 6.0));
}

/// The least runtime there is.
fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (std::pin::pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn room_and_results_can_be_awaited() {
    let (queue, square) = (Queue::new(1).unwrap(), Arc::new(jit(Tensor::square)));
    let total = block_on(async {
        let mut all = Vec::new();
        for (k, square) in (0..100).zip(std::iter::repeat(square)) {
            all.push(queue.submit_async(move || square.call(tensor(f64::from(k)))).await.unwrap());
        }
        let mut total = 0.0;
        for pending in all {
            total += value(&pending.await.unwrap());
        }
        total
    });
    assert_eq!(total, 328_350.0);
}
