//! Calls that reuse the memory of their arguments and variables, and calls that save work for their derivatives.

use std::time::Duration;

use wengert::DType::{F64, I64};
use wengert::prelude::*;
use wengert::{CancelToken, ErrorKind, Result, checkpoint, ensure};
use wengert_tape::seam::into_array;

use crate::common::{assert_close, value, values};

const LEN: usize = 4096;

fn ramp() -> Tensor {
    arange(LEN, F64) + 0.0
}

fn address(x: &Tensor) -> usize {
    into_array(x.clone()).unwrap().as_ptr().addr()
}

fn addresses(tree: &impl Tree) -> Vec<usize> {
    let mut all: Vec<usize> = tree.leaves().into_iter().map(address).collect();
    all.sort_unstable();
    all
}

#[derive(Tree)]
struct State {
    weights: Vec<Tensor>,
    speed: Option<Tensor>,
}

#[test]
fn any_tree_that_is_passed_by_value_gives_its_buffers_to_the_result() -> Result<()> {
    let step = jit(|(state, rate): &(State, Tensor)| {
        let speed = state.speed.as_ref().map(|speed| 0.5 * speed + &state.weights[0]);
        State { weights: state.weights.iter().map(|w| w - rate * speed.as_ref().unwrap()).collect(), speed }
    });
    let fresh = || State { weights: vec![ramp(), -ramp()], speed: Some(ramp().sin()) };
    let (mut state, mut lent, rate) = (fresh(), fresh(), tensor(0.25));
    let before = addresses(&state);
    for _ in 0..3 {
        (state, lent) = (step.call((state, &rate))?, step.call((&lent, &rate))?);
    }
    assert_eq!(addresses(&state), before);
    assert!(state.leaves().into_iter().map(values).eq(lent.leaves().into_iter().map(values)));
    assert_eq!(step.traces(), 1);
    Ok(())
}

#[test]
fn what_something_else_holds_is_left_alone() -> Result<()> {
    let double = jit(|pair: &[Tensor; 2]| [&pair[0] * 2.0, &pair[0] + &pair[1]]);
    let (kept, whole, want) = (ramp(), concat([ramp(), ramp()], 0), values(&ramp()));
    let twice = |x: Tensor| [x.clone(), x];
    for pair in [[kept.clone(), ramp()], [ramp(), whole.slice(..LEN as isize)], twice(ramp())] {
        assert!(double.call(pair)?.iter().all(|result| values(result) == values(&(ramp() * 2.0))));
    }
    assert_eq!((values(&kept), values(&whole.slice(..LEN as isize))), (want.clone(), want.clone()));
    // A derivative keeps the operands of a call.
    let square = jit(|x: &Tensor| x.square());
    assert_eq!(
        values(&grad(|x: &Tensor| square.call(x * 1.0).unwrap().sum())(&kept)),
        values(&(&kept * 2.0))
    );
    Ok(())
}

#[test]
fn a_result_takes_a_donated_buffer_whatever_makes_it() -> Result<()> {
    let reversed = |x: &Tensor| x.flip(0);
    let functions: [&(dyn Fn(&Tensor) -> Tensor + Sync); 5] = [
        &|x| x.clone(),
        &|x| x.reshape((64, 64)).exp(),
        &|x| x.dynamic_update(x.slice(3).cast(I64), &ones(5, F64), 0),
        &|x| x.reshape((64, 64)).matmul(&eye(64, F64)).t().matmul(&eye(64, F64)).t().cumsum(0),
        &|x| for_loop(4, x, |_, x| reversed(x) + 1.0),
    ];
    for f in functions {
        let x = Tensor::from_vec(values(&(ramp() / 100.0)), LEN);
        let (before, want) = (address(&x), values(&f(&x)));
        let result = jit(f).call(x)?;
        assert_close(&result, &want);
        assert_eq!(address(&result), before);
    }
    assert_eq!(values(&jit(reversed).call(ramp())?), values(&reversed(&ramp())));
    let adopted = Tensor::from_vec(vec![1.0; 1 << 17], 1 << 17);
    assert_eq!(address(&adopted), address(&jit(|x: &Tensor| x + 1.0).call(adopted)?));
    Ok(())
}

#[test]
fn a_weight_is_overwritten_only_after_the_gradient_has_read_it() -> Result<()> {
    let x = (arange(128 * 128, F64).sin() / 10.0).reshape((128, 128));
    let step = jit(|weights: &Vec<Tensor>| {
        let slopes =
            grad(|w: &Vec<Tensor>| w.iter().fold(x.clone(), |h, w| h.matmul(w).tanh()).sum())(weights);
        weights.zip_leaves(&slopes, |w, slope| w - 0.1 * slope)
    });
    let weights = vec![x.cos() / 50.0, x.sin(), x.tanh()];
    let (before, want) = (addresses(&weights), step.call(&weights)?);
    let got = step.call(weights)?;
    assert_eq!(addresses(&got), before);
    assert!(got.iter().map(values).eq(want.iter().map(values)));
    Ok(())
}

#[test]
fn a_large_variable_is_assigned_in_place_and_its_snapshots_stay() -> Result<()> {
    let (v, calls) = (Variable::new(&ramp())?, Variable::frozen(&tensor(0_i64))?);
    let step = jit(|x: &Tensor| -> Result<_> {
        for_loop(2, (), |_, ()| v.assign(0.5 * v.read() + x))?;
        calls.assign_add(1).map(|()| v.read().slice(4))
    });
    let before = address(&v.read());
    assert_eq!(value(&step.call(tensor(2.0))?), 4.0);
    assert_eq!(address(&v.read()), before);
    let snapshot = v.read();
    assert_eq!(value(&step.call(tensor(0.0))?), 1.0);
    assert_close(&snapshot, &values(&(ramp() / 4.0 + 3.0)));
    assert_close(&v.read(), &values(&(&snapshot / 4.0)));
    assert_eq!(value(&calls.read()), 2.0);
    assert!(step.profile(tensor(0.0), 2)?.kernels().iter().all(|kernel| !kernel.name().contains("assign")));
    Ok(())
}

#[test]
fn a_failed_call_leaves_variables_as_they_were_or_says_otherwise() -> Result<()> {
    for len in [LEN, 10] {
        let [keys, sums] = [(); 2].map(|()| Variable::new(&ones(len, F64)).unwrap());
        let step = jit(|at: &Tensor| -> Result<_> {
            keys.assign(keys.read() + 1.0)?;
            sums.assign(sums.read().dynamic_update(at, &keys.read().slice(..2), 0))?;
            ensure(&keys.read().sum().less(2.5 * len as f64), "the keys are small")
        });
        step.call(tensor(3_i64))?;
        let before = [values(&keys.read()), values(&sums.read())];
        for at in [len as i64, 0] {
            let says = step.call(tensor(at)).unwrap_err().to_string().contains("have been made");
            assert_eq!(
                (says, before == [values(&keys.read()), values(&sums.read())]),
                (len < LEN, len == LEN)
            );
        }
    }
    Ok(())
}

#[test]
fn a_cancelled_call_leaves_a_large_variable_as_it_was() -> Result<()> {
    let v = Variable::new(&ramp())?;
    let endless = jit(|turns: &Tensor| v.assign(for_loop(turns, v.read() + 1.0, |_, x| x.sin())));
    CancelToken::new().scope(|| endless.call(tensor(1_i64)))?;
    let (before, token) = (values(&v.read()), CancelToken::new());
    let stopper = token.clone();
    let waiting = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(20));
        stopper.cancel();
    });
    assert_eq!(token.scope(|| endless.call(tensor(i64::MAX))).unwrap_err().kind(), ErrorKind::Cancelled);
    waiting.join().unwrap();
    assert_eq!(values(&v.read()), before);
    Ok(())
}

#[test]
fn threads_lose_no_update_of_large_variables_and_see_none_half_done() -> Result<()> {
    let [a, b] = [(); 2].map(|()| Variable::new(&zeros(LEN, F64)).unwrap());
    let forwards = jit(|(): &()| a.assign_add(1.0).and_then(|()| b.assign_add(2.0)));
    let backwards = jit(|(): &()| b.assign_add(2.0).and_then(|()| a.assign_add(1.0)));
    std::thread::scope(|scope| {
        for step in [&forwards, &backwards] {
            scope.spawn(|| (0..100).for_each(|_| step.call(()).unwrap()));
        }
        for _ in 0..50 {
            let seen = a.read();
            assert_eq!(value(&seen.min()), value(&seen.max()));
            a.assign_add(1.0).unwrap();
        }
    });
    assert_eq!((values(&a.read()), values(&b.read())), (vec![250.0; LEN], vec![400.0; LEN]));
    Ok(())
}

#[test]
fn a_tape_still_follows_a_large_variable_that_a_call_assigns() -> Result<()> {
    let (v, tape) = (Variable::new(&ramp())?, Tape::new());
    let f = jit(|(): &()| {
        let loss = v.read().square().sum();
        v.assign(0.0 * v.read()).map(|()| loss)
    });
    assert_close(&tape.gradient(f.call(())?, &v)?, &values(&(ramp() * 2.0)));
    assert_eq!(value(&v.read().sum()), 0.0);
    Ok(())
}

fn recurrence((w, x): &(Tensor, Tensor)) -> (Tensor, Tensor) {
    let (last, all) = scan(x.slice(0), x, |h: &Tensor, row: &Tensor| {
        let next = (w.matmul(h) + row.take(arange(20, I64), 0)).tanh();
        (next.clone(), next)
    });
    (checkpoint(|x: &Tensor| x.exp().sin())(&last), all.matmul(w).softmax(-1))
}

#[test]
fn the_derivative_of_a_call_is_right_whichever_cotangents_come() {
    let inputs = (arange(400, F64).sin().reshape((20, 20)) / 5.0, arange(120, F64).cos().reshape((6, 20)));
    let fast = jit(recurrence);
    let losses: [fn((Tensor, Tensor)) -> Tensor; 3] =
        [|(a, b)| a.sum() + b.square().sum(), |(a, _)| a.sum(), |(_, b)| (b - 0.05).relu().sqrt().sum()];
    for loss in losses {
        let (compiled, eager) = (|x: &_| loss(fast.call(x).unwrap()), |x: &_| loss(recurrence(x)));
        let (got, want) = (grad(compiled)(&inputs), grad(eager)(&inputs));
        assert_close(&got.0, &values(&want.0));
        assert_close(&got.1, &values(&want.1));
    }
    let second =
        |f: &dyn Fn(&(Tensor, Tensor)) -> Tensor| grad(|x: &_| grad(f)(x).0.square().sum())(&inputs).1;
    assert_close(&second(&|x| fast.call(x).unwrap().0.sum()), &values(&second(&|x| recurrence(x).0.sum())));
}

#[test]
fn the_derivative_of_a_call_does_not_compute_the_function_again() -> Result<()> {
    use wengert_ir::Op;
    use wengert_tape::seam::Want;
    use wengert_tracer::derive::{self, Flow, Saving};
    use wengert_tracer::{Params, trace_list};

    let examples = [zeros([20, 20], F64), zeros([6, 20], F64)];
    let body = &mut |x: Vec<Tensor>| Ok(vec![recurrence(&(x[0].clone(), x[1].clone())).1]);
    let function = trace_list("f", Params::like(&examples), body)?.function;
    let saving = Saving::of(&function, &[true, true])?.expect("it has dear ops");
    for (want, flow) in
        [(Want::Marks, Flow::Plain), (Want::Values, Flow::Plain), (Want::Values, Flow::Marked)]
    {
        let derived = derive::backward(&function, &[want; 2], &[flow], &[])?;
        let resumed = saving.resumed(&derived.returning(&derived.flows)?)?;
        let is_forward = |op: &Op| matches!(op, Op::Scan(scan) if !scan.reverse);
        assert!(!resumed.nodes().iter().any(|node| is_forward(&node.op)), "{resumed}");
        assert!(!resumed.to_string().contains("exp"), "{resumed}");
    }
    Ok(())
}
