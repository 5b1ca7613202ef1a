//! Batching: axes, nesting, control flow, and lanes that are idle.

use wengert::prelude::*;
use wengert::{ErrorKind, Result, bounded_while_loop, ensure, find_nan, print};

use crate::common::{both_ways, check, failure, value, values};
use crate::control::{doubled_to_ten, late_carry, root_or_negation};

/// Checks the slope in each lane, with `vmap` inside and outside each mode.
#[track_caller]
fn assert_lane_slopes(f: impl Fn(&Tensor) -> Tensor + Copy + Sync, x: &Tensor, wanted: &[f64]) {
    both_ways(vmap(grad(f)), x, wanted);
    both_ways(grad(|x| vmap(f)(x).sum()), x, wanted);
    both_ways(vmap(|x: &Tensor| jvp(f, x, x.ones_like()).1), x, wanted);
    both_ways(|x| jvp(vmap(f), x, x.ones_like()).1, x, wanted);
}

#[test]
fn examples_may_lie_on_any_axis() {
    let (matrix, weights) = (tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]), tensor([1.0, 10.0]));
    let scale = |(column, w): &(Tensor, Tensor)| column * w;
    let at = (matrix, weights);
    both_ways(vmap_axes(scale, (1, None), 0), &at, &[1.0, 40.0, 2.0, 50.0, 3.0, 60.0]);
    both_ways(vmap_axes(scale, (-1, None), -1), &at, &[1.0, 2.0, 3.0, 40.0, 50.0, 60.0]);
    both_ways(vmap_axes(scale, &[Some(0), Some(0)][..], 0), &at, &[1.0, 2.0, 3.0, 40.0, 50.0, 60.0]);
    let (sums, shared) = vmap_axes(|(x, w): &(Tensor, Tensor)| (x.sum(), w * 2.0), (0, None), (0, None))(&at);
    assert_eq!((values(&sums), values(&shared)), (vec![6.0, 15.0], vec![2.0, 20.0]));
}

#[test]
fn maps_nest_and_capture_each_other() {
    let outer = |x: &Tensor| vmap(|a: &Tensor| vmap(|b: &Tensor| a * 10.0 + b)(x))(x);
    both_ways(outer, &tensor([1.0, 2.0]), &[11.0, 12.0, 21.0, 22.0]);
    both_ways(grad(|x| outer(x).sum()), &tensor([1.0, 2.0]), &[22.0, 22.0]);
}

#[test]
fn a_result_that_no_example_affects_is_repeated() {
    let repeat = |w: &Tensor| vmap(|_: &Tensor| w.clone())(&zeros(3, DType::F64));
    assert_eq!(repeat(&tensor([1.0, 2.0])).shape().unwrap(), [3, 2]);
    both_ways(grad(|w| repeat(w).sum()), &tensor([1.0, 2.0]), &[3.0, 3.0]);
}

#[test]
fn lanes_take_their_own_branches() {
    let x = tensor([-4.0, 0.0, 4.0]);
    both_ways(vmap(root_or_negation), &x, &[4.0, 0.0, 2.0]);
    assert_lane_slopes(root_or_negation, &x, &[-1.0, -1.0, 0.25]);
    assert_lane_slopes(|x| grad(root_or_negation)(x), &x, &[0.0, 0.0, -1.0 / 32.0]);
    let power = |x: &Tensor| switch(&x.cast(DType::I32), 3, |k| x.powi(k as i32));
    assert_lane_slopes(power, &tensor([0.5, 1.5, 2.5]), &[0.0, 1.0, 5.0]);
}

#[test]
fn finished_lanes_stop_changing() {
    let x = tensor([1.0, 3.0, 20.0]);
    both_ways(vmap(doubled_to_ten), &x, &[16.0, 12.0, 20.0]);
    assert_lane_slopes(doubled_to_ten, &x, &[16.0, 4.0, 1.0]);
    assert_lane_slopes(|x| bounded_while_loop(100, x, |x| x.less(10.0), |x| x * 2.0), &x, &[16.0, 4.0, 1.0]);
    let power = |x: &Tensor| while_loop(x, |y| y.less(10.0), |y| y * x);
    assert_lane_slopes(|x| grad(power)(x), &tensor([2.0, 3.0, 20.0]), &[48.0, 18.0, 0.0]);
}

#[test]
fn a_carry_may_come_to_vary_late() {
    both_ways(vmap(late_carry), &tensor([2.0, 5.0]), &[2.0, 5.0]);
    assert_lane_slopes(late_carry, &tensor([2.0, 5.0]), &[1.0, 1.0]);
}

#[test]
fn idle_lanes_raise_no_error() {
    let divide = |d: &Tensor| cond(&d.not_equal(0), || tensor(6).floor_div(d), || tensor(0));
    both_ways(vmap(divide), &tensor([0, 3]), &[0.0, 2.0]);
    both_ways(vmap(divide), &tensor([0, 0]), &[0.0, 0.0]);
    let table = tensor([1.0, 2.0, 4.0]);
    let rest = |i: &Tensor| {
        while_loop((i, tensor(0.0)), |(i, _)| i.less(3), |(i, sum)| (i + 1, sum + table.take(i, 0))).1
    };
    both_ways(vmap(rest), &tensor([0, 2, 7]), &[7.0, 4.0, 0.0]);
    find_nan(|| both_ways(vmap(root_or_negation), &tensor([-4.0, 4.0]), &[4.0, 2.0]));
}

#[test]
fn an_idle_lane_does_not_loop_for_ever() {
    let f = |x: &Tensor| cond(&x.greater(0.0), || doubled_to_ten(x), || x.clone());
    assert_lane_slopes(f, &tensor([-1.0, 3.0]), &[1.0, 4.0]);
}

#[test]
fn an_idle_lane_brings_no_nan_to_a_shared_operand() {
    let x = tensor([[-1.0], [4.0]]);
    let loss = |w: &Tensor| {
        vmap(|x: &Tensor| cond(&x.sum().greater(0.0), || x.sqrt().matmul(w), || x.sum()))(&x).sum()
    };
    both_ways(grad(loss), &tensor([3.0]), &[2.0]);
}

#[test]
fn a_busy_lane_still_raises_its_error() {
    let f = vmap(|x: &Tensor| cond(&x.greater(0.0), || ensure(&x.less(5.0), "small"), || Ok(())));
    f(&tensor([-7.0, 1.0])).unwrap();
    assert_eq!(f(&tensor([-7.0, 7.0])).unwrap_err().kind(), ErrorKind::Assertion);
}

#[test]
fn an_idle_lane_prints_nothing() {
    let f = |x: &Tensor| cond(&x.greater(0.0), || print("positive", x), || Ok(()));
    check("trace_of_a_mapped_print", trace("mapped", vmap(f), tensor([1.0, -1.0])).unwrap());
}

#[test]
fn there_may_be_no_examples() {
    let none = zeros(0, DType::F64);
    for f in [root_or_negation, doubled_to_ten, late_carry] {
        assert_lane_slopes(f, &none, &[]);
    }
}

#[test]
fn a_variable_is_assigned_once_or_not_at_all() -> Result<()> {
    let v = Variable::new(&tensor(1.0))?;
    let scaled = vmap(|x: &Tensor| v.assign_add(1.0).map(|()| x * v.read()))(&tensor([1.0, 2.0]))?;
    assert_eq!((values(&scaled), value(&v.read())), (vec![2.0, 4.0], 2.0));
    assert_eq!(vmap(|x: &Tensor| v.assign(x))(&tensor([1.0, 2.0])).unwrap_err().kind(), ErrorKind::Trace);
    Ok(())
}

#[test]
fn a_compiled_function_can_be_mapped() -> Result<()> {
    let square = jit(Tensor::square);
    assert_eq!(values(&vmap(grad(square.as_fn()))(&tensor([1.0, 2.0]))?), [2.0, 4.0]);
    Ok(())
}

#[test]
fn a_value_that_escapes_a_map_is_an_error() {
    let escaped = std::cell::RefCell::new(None);
    vmap(|x: &Tensor| escaped.replace(Some(x * 2.0)))(&tensor([1.0]));
    let escaped = escaped.take().unwrap();
    assert_eq!(failure(&vmap(|x: &Tensor| x * 3.0 + &escaped)(&tensor([1.0]))), ErrorKind::Trace);
}

#[test]
fn misused_axes_name_the_cause() {
    let (row, add) = (tensor([1.0, 2.0]), |(a, b): &(Tensor, Tensor)| a + b);
    let failures = [
        vmap(Tensor::exp)(&tensor(1.0)),
        vmap(add)(&(row.clone(), tensor([1.0]))),
        vmap_axes(Tensor::exp, None, 0)(&row),
        vmap_axes(Tensor::exp, 0, 1)(&row),
        vmap_axes(Tensor::exp, 0, None)(&row),
        vmap_axes(|x: &Vec<Tensor>| x[0].clone(), vec![0, 0], 0)(&vec![row.clone()]),
    ];
    check("errors_of_vmap", failures.map(|x| x.check().unwrap_err().to_string()).join("\n\n"));
}

#[test]
fn narrow_matrices_behind_a_shared_one_become_one_product() {
    let shared = arange(35, DType::F64).reshape([7, 5]).sin();
    let each = arange(6 * 5 * 3, DType::F64).reshape([6, 5, 3]).cos();
    let mapped = vmap(|b: &Tensor| shared.matmul(b));
    crate::common::both_ways(&mapped, &each, &crate::common::values(&shared.matmul(&each)));
    assert!(trace("f", mapped, &each).unwrap().optimised().unwrap().to_string().contains(": f64[7, 18]"));
}
