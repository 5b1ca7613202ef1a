//! What holds for any program, tried on random ones. `WENGERT_SEEDS=100..200` tries others.

use wengert::prelude::*;

use crate::common::values;
use crate::generator::{Control, Program, seeds};
use crate::seeded::Random;

type Job<'a> = &'a (dyn Fn(&Vec<Tensor>) -> Vec<Tensor> + Sync);

fn for_each_program(count: u64, test: impl Fn(Program, &mut Random)) {
    for seed in seeds(0..count) {
        // The test runner shows this for a failure.
        println!("seed {seed}");
        test(Program::new(seed), &mut Random(seed << 32));
    }
}

#[track_caller]
fn assert_agree(got: &[Tensor], want: &[Tensor]) {
    let [got, want] = [got, want].map(|list| list.iter().flat_map(values).collect::<Vec<_>>());
    let tolerance = 1e-9 * want.iter().fold(1.0, |greatest, x| x.abs().max(greatest));
    let agree = got.len() == want.len() && got.iter().zip(&want).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(agree, "got {got:?}, but wanted {want:?}");
}

#[track_caller]
fn assert_both_ways(job: Job, x: &Vec<Tensor>, want: &[Tensor]) {
    assert_agree(&job(x), want);
    assert_agree(&jit(job).call(x).unwrap(), want);
}

fn dot(a: &[Tensor], b: &[Tensor]) -> Tensor {
    a.iter().zip(b).map(|(a, b)| (a * b).sum()).reduce(|a, b| a + b).unwrap()
}

fn loss(program: Program, control: Control) -> impl Fn(&Vec<Tensor>) -> Tensor + Copy {
    move |x| program.run(control, x).sin().sum()
}

#[test]
fn eager_and_compiled_runs_equal_host_control_flow() {
    for_each_program(24, |program, random| {
        let (x, v) = (program.arguments(random, &[]), program.arguments(random, &[]));
        let all = |control, x: &Vec<Tensor>| {
            let (value, gradient) = value_and_grad(loss(program, control))(x);
            [vec![value, jvp(|x| program.run(control, x), x, &v).1], gradient].concat()
        };
        assert_both_ways(&|x| all(Control::Traced, x), &x, &all(Control::Host, &x));
    });
}

#[test]
fn reverse_mode_is_the_transpose_of_forward_mode() {
    for_each_program(10, |program, random| {
        let [x, v, u] = [(); 3].map(|()| program.arguments(random, &[]));
        let f = jit(|x: &Vec<Tensor>| program.run(Control::Traced, x));
        let pushed = jvp(f.as_fn(), &x, &v).unwrap().1;
        let pulled = vjp(f.as_fn(), &x).unwrap().1.call(&u[1]);
        assert_agree(&[dot(&[pushed], &u[1..])], &[dot(&pulled, &v)]);
    });
}

#[test]
fn second_derivatives_agree_in_every_mix_of_modes() {
    for_each_program(6, |program, random| {
        let (x, v) = (program.arguments(random, &[]), program.arguments(random, &[]));
        let (f, want) = (loss(program, Control::Traced), hvp(loss(program, Control::Host), &x, &v));
        assert_both_ways(&|x| hvp(f, x, &v), &x, &want);
        assert_both_ways(&grad(|x| dot(&grad(f)(x), &v)), &x, &want);
        assert_both_ways(&grad(|x| jvp(f, x, &v).1), &x, &want);
    });
}

#[test]
fn a_map_equals_a_loop() {
    const LANES: usize = 3;
    for_each_program(10, |program, random| {
        let (mut x, shared) = (program.arguments(random, &[LANES]), program.arguments(random, &[]));
        let axes: Vec<_> = (0..3).map(|k| (k != shared[1].dim(0).get().unwrap() % 4).then_some(0)).collect();
        (0..3).filter(|&k| axes[k].is_none()).for_each(|k| x[k] = shared[k].clone());
        let looped = |job: Job, x: &Vec<Tensor>| -> Vec<Tensor> {
            let lane =
                |k| x.iter().zip(&axes).map(|(x, axis)| axis.map_or(x.clone(), |_| x.take(k, 0))).collect();
            let lanes: Vec<_> = (0..LANES as i32).map(|k| job(&lane(k))).collect();
            (0..lanes[0].len()).map(|k| stack(lanes.iter().map(|lane| &lane[k]), 0)).collect()
        };
        let [traced, host] = [Control::Traced, Control::Host].map(|control| loss(program, control));
        assert_both_ways(&vmap_axes(grad(traced), &axes[..], 0), &x, &looped(&grad(host), &x));
        let want = grad(|x| looped(&|x| vec![host(x)], x)[0].square().sum())(&x);
        assert_both_ways(&grad(|x| vmap_axes(traced, &axes[..], 0)(x).square().sum()), &x, &want);
    });
}
