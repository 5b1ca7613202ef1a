//! Variables, used eagerly.

use wengert::ErrorKind;
use wengert::prelude::*;

use crate::common::{value, values};

fn variable(x: f64) -> Variable {
    Variable::new(&tensor(x)).unwrap()
}

#[test]
fn reads_are_snapshots() {
    let (v, tape) = (variable(3.0), Tape::new());
    let y = v.read().square();
    v.assign(10.0).unwrap();
    assert_eq!(value(&tape.query(&y).gradient(&v).unwrap()), 6.0);
    assert_eq!(value(&tape.gradient(y + v.read().square(), &v).unwrap()), 26.0);
}

#[test]
fn a_frozen_variable_is_absent_unless_watched() {
    let (v, tape) = (Variable::frozen(&tensor(3.0)).unwrap(), Tape::new());
    assert!(tape.query(v.read().square()).connected(&v).unwrap()[0].is_none());
    tape.watch_variable(&v);
    assert_eq!(value(&tape.gradient(v.read().square(), &v).unwrap()), 6.0);
}

#[test]
fn gradients_do_not_cross_an_assignment() {
    let (v, tape) = (variable(0.0), Tape::new());
    let x = tape.watch(tensor(3.0));
    v.assign(x.square()).unwrap();
    let found = tape.into_query(2.0 * v.read()).connected((&x, &v)).unwrap();
    assert_eq!(found.iter().map(|found| found.as_ref().map(value)).collect::<Vec<_>>(), [None, Some(2.0)]);
}

#[test]
fn a_read_during_a_pause_is_not_watched() {
    let (v, tape) = (variable(3.0), Tape::new());
    let y = tape.paused(|| v.read()) * v.read();
    assert_eq!(value(&tape.paused(|| tape.query(&y).gradient(&v)).unwrap()), 3.0);
}

#[test]
fn nested_tapes_give_a_variable_second_derivatives() {
    let variables = [variable(3.0), variable(2.0)];
    let (outer, inner) = (Tape::new(), Tape::new());
    let slope = inner.gradient(variables[0].read().powi(3) * variables[1].read(), &variables[0]).unwrap();
    assert_eq!(values(&stack(outer.gradient(slope, &variables[..]).unwrap(), 0)), [36.0, 27.0]);
}

#[test]
fn clones_are_aliases() {
    let assign_then_read = |a: &Variable, b: &Variable| a.assign(5.0).map(|()| value(&b.read())).unwrap();
    let (v, w) = (variable(1.0), variable(1.0));
    assert_eq!([assign_then_read(&v, &w), assign_then_read(&w, &w.clone())], [1.0, 5.0]);
}

#[test]
fn a_refused_assignment_changes_nothing() {
    let v = Variable::new(&tensor([1.0, 2.0])).unwrap();
    assert_eq!(v.assign(zeros(3, DType::F64)).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(v.assign(zeros(2, DType::F32)).unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(v.assign_add(zeros([2, 2], DType::F64)).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(v.assign(v.read().take(tensor([0, 2]), 0)).unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(values(&v.read()), [1.0, 2.0]);
}
