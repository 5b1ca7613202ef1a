//! Traced functions as values: names, hashes, effects and calls.

use std::cell::RefCell;

use wengert::prelude::*;
use wengert::{ErrorKind, Function, Result, ensure};

use crate::common::{check, failure, value, values};

fn hash<I, O>(function: &Function<I, O>) -> String {
    function.name().rsplit_once('_').unwrap().1.to_owned()
}

fn of_scalar<O: wengert::Output>(name: &str, f: impl FnOnce(&Tensor) -> O) -> Function<Tensor, O::Tree> {
    trace(name, f, tensor(1.0)).unwrap()
}

#[test]
fn a_name_is_a_base_and_a_hash_of_the_contents() {
    let first = of_scalar("first", |x| x + 1.0);
    assert_eq!(first.name(), format!("first_{}", hash(&first)));
    assert!(hash(&first).len() == 11 && hash(&first).bytes().all(|byte| byte.is_ascii_alphanumeric()));
    assert_eq!(hash(&first), hash(&of_scalar("second", |x| x + 1.0)));
    assert_eq!(hash(&first), hash(&first.with_argument_names(["other"]).unwrap()));
    assert_ne!(hash(&first), hash(&of_scalar("first", |x| x + 2.0)));
    assert_ne!(hash(&first), hash(&trace("first", |x: &Tensor| x + 1.0, tensor(1.0_f32)).unwrap()));
}

#[test]
fn effects_and_callees_are_part_of_the_hash() {
    let checked = of_scalar("f", |x| ensure(&x.greater(0.0), "positive").map(|()| x.clone()));
    assert_ne!(hash(&checked), hash(&of_scalar("f", Tensor::clone)));
    let caller = |step: f64| of_scalar("f", of_scalar("callee", |x| x + step).as_fn());
    assert_eq!(hash(&caller(1.0)), hash(&caller(1.0)));
    assert_ne!(hash(&caller(1.0)), hash(&caller(2.0)));
}

#[test]
fn the_hash_does_not_depend_on_which_variable_is_assigned() {
    let setter = || {
        let v = Variable::new(&tensor(0.0)).unwrap();
        of_scalar("set", |x| v.assign(x))
    };
    assert_eq!(setter().name(), setter().name());
}

#[test]
fn a_base_is_made_an_identifier() {
    for (given, base) in [("My/Input-1", "my_input_1_"), ("9Lives", "lives_"), ("123", "unknown_")] {
        assert!(of_scalar(given, Tensor::clone).name().starts_with(base));
    }
}

#[test]
fn explicit_names_are_validated() {
    let swap =
        trace("swap", |(a, b): &(Tensor, Tensor)| (b.clone(), a.clone()), (tensor(2), tensor(3))).unwrap();
    assert_eq!((swap.argument_names(), swap.result_names()), (strings(["x0", "x1"]), strings(["y0", "y1"])));
    let named = swap.with_argument_names(["a", "b"]).unwrap().with_result_names(["First", "b"]).unwrap();
    assert_eq!(
        (named.argument_names(), named.result_names()),
        (strings(["a", "b"]), strings(["First", "b"]))
    );
    for names in [&["Bad Name!", "b"][..], &["a", "a"], &["a"], &["", "b"]] {
        assert_eq!(swap.with_result_names(names).unwrap_err().kind(), ErrorKind::Attribute);
        assert_eq!(swap.with_argument_names(names).unwrap_err().kind(), ErrorKind::Attribute);
    }
}

fn strings<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.map(String::from).into()
}

#[test]
fn a_function_may_lack_inputs_outputs_or_a_body() {
    assert_eq!(value(&trace("f", |(): &()| tensor(7.0), ()).unwrap().call(()).unwrap()), 7.0);
    of_scalar("f", |_| ()).call(tensor(1.0)).unwrap();
    let swap =
        trace("swap", |(a, b): &(Tensor, Tensor)| (b.clone(), a.clone()), (tensor(0), tensor(0))).unwrap();
    let (a, b) = swap.call((tensor(2), tensor(3))).unwrap();
    assert_eq!((value(&a), value(&b)), (3.0, 2.0));
    let list = swap.flattened().call(vec![tensor(2), tensor(3)]).unwrap();
    assert_eq!(list.iter().map(value).collect::<Vec<_>>(), [3.0, 2.0]);
}

#[test]
fn a_call_must_fit_the_signature() {
    let f = trace("f", |x: &Vec<Tensor>| x[0].clone(), vec![tensor([1.0, 2.0])]).unwrap();
    let kind = |x: Vec<Tensor>| f.call(&x).unwrap_err().kind();
    assert_eq!(kind(vec![tensor([1.0])]), ErrorKind::Shape);
    assert_eq!(kind(vec![tensor([1, 2])]), ErrorKind::DType);
    assert_eq!(kind(vec![]), ErrorKind::Tree);
}

#[test]
fn an_assertion_runs_though_nothing_uses_it() {
    let f = of_scalar("f", |x| ensure(&x.greater(0.0), "x is positive").map(|()| x * 2.0));
    assert!(!f.effects().is_empty() && of_scalar("f", Tensor::exp).effects().is_empty());
    assert_eq!(of_scalar("caller", |x| f.call(x).map(drop)).effects(), f.effects());
    assert_eq!(value(&f.call(tensor(1.0)).unwrap()), 2.0);
    assert_eq!(f.call(tensor(-1.0)).unwrap_err().kind(), ErrorKind::Assertion);
}

#[test]
fn reads_and_assignments_keep_their_order() {
    let v = Variable::new(&tensor(1.0)).unwrap();
    let f = jit(|(): &()| -> Result<_> {
        let a = v.read();
        v.assign_add(1.0)?;
        v.assign(v.read() * 2.0)?;
        let b = v.read();
        v.assign_add(10.0)?;
        Ok((a, b))
    });
    for wanted in [(1.0, 4.0, 14.0), (14.0, 30.0, 40.0)] {
        let (a, b) = f.call(()).unwrap();
        assert_eq!((value(&a), value(&b), value(&v.read())), wanted);
    }
}

#[test]
fn a_failed_assertion_stops_only_the_assignments_after_it() {
    let v = Variable::new(&tensor(0.0)).unwrap();
    let f = jit(|x: &Tensor| {
        v.assign(1.0)?;
        ensure(&x.greater(0.0), "x is positive")?;
        v.assign(2.0)
    });
    assert!(f.call(tensor(-1.0)).is_err());
    assert_eq!(value(&v.read()), 1.0);
}

#[test]
fn effects_reach_through_calls_whose_results_are_dropped() {
    let counter = Variable::new(&tensor(0)).unwrap();
    let inner = trace("inner", |(): &()| counter.assign_add(1).map(|()| counter.read()), ()).unwrap();
    let mid = trace("mid", |(): &()| inner.call(()).and_then(|_| inner.call(())), ()).unwrap();
    let outer = trace("outer", |(): &()| mid.call(()).map(drop), ()).unwrap();
    outer.call(()).unwrap();
    assert_eq!(outer.variables(), std::slice::from_ref(&counter));
    assert_eq!(value(&counter.read()), 2.0);
    assert_eq!(value(&mid.call(()).unwrap()), 4.0);
    check("trace_of_nested_calls", outer);
}

#[test]
fn the_gradient_of_exp_reuses_its_result() {
    check("trace_of_the_slope_of_exp", of_scalar("slope", grad(Tensor::exp)));
}

#[test]
fn the_gradient_of_rosenbrock_reads_like_the_mathematics() {
    let rosenbrock = |x: &Tensor| {
        let (head, tail) = (x.slice(..-1), x.slice(1..));
        (100.0 * (tail - head.square()).square() + (1.0 - head).square()).sum()
    };
    let slope = trace("slope", grad(rosenbrock), tensor([-1.2, 1.0])).unwrap();
    crate::common::assert_close(&slope.call(tensor([-1.2, 1.0])).unwrap(), &[-215.6, -88.0]);
    check("trace_of_the_slope_of_rosenbrock", slope);
}

#[test]
fn a_value_that_escapes_its_trace_is_an_error() {
    let escaped = RefCell::new(None);
    of_scalar("f", |x| escaped.replace(Some(x * 2.0)));
    let escaped = escaped.take().unwrap();
    assert_eq!(escaped.item::<f64>().unwrap_err().kind(), ErrorKind::Trace);
    assert_eq!(failure(&(&escaped + 1.0)), ErrorKind::Trace);
    assert_eq!(jit(|x: &Tensor| x * 3.0 + &escaped).call(tensor(1.0)).unwrap_err().kind(), ErrorKind::Trace);
    assert_eq!(jit(|_: &Tensor| escaped.clone()).call(tensor(1.0)).unwrap_err().kind(), ErrorKind::Trace);
    assert_eq!(jit(Tensor::exp).call(&escaped).unwrap_err().kind(), ErrorKind::Trace);
}

#[test]
fn a_function_can_be_traced_inside_another() {
    let f = jit(|a: &Tensor| trace("scale", |x: &Tensor| x * a, a)?.call(a + 1.0));
    assert_eq!(values(&f.call(tensor([2.0, 3.0])).unwrap()), [6.0, 12.0]);
}
