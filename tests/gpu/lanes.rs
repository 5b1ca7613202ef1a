//! Loops and branches: on a thread for each lane, on one thread, and driven by the host.

use wengert::prelude::*;
use wengert::{ErrorKind, ensure, solve};

use crate::harness::{CHECKED, agrees, data, moved, on_gpu};
use crate::support::generator::{Control, Program, seeds};
use crate::support::seeded::Random;

fn collatz(n: &Tensor) -> Tensor {
    let step = |(n, steps): &(Tensor, Tensor)| {
        (cond(&n.remainder(2).equal(0), || n.floor_div(2), || n * 3 + 1), steps + 1)
    };
    while_loop((n, n.zeros_like()), |(n, _): &(Tensor, Tensor)| n.greater(1), step).1
}

fn root(x: &Tensor) -> Tensor {
    while_loop(x, |y: &Tensor| (y.square() - x).abs().greater(1e-9), |y: &Tensor| 0.5 * (y + x / y))
}

fn swing(p: &Tensor) -> Tensor {
    let step =
        |x: &Tensor, (): &()| (stack([x.slice(1).sin(), x.slice(0) * p.slice(2), x.sum()], 0) * 0.9, ());
    Scan::new().steps(30).run(p, (), step).0.square().sum()
}

#[test]
fn a_mapped_program_is_one_kernel() {
    on_gpu(CHECKED, |gpu| {
        let one = |f: &(dyn Fn(&Tensor) -> Tensor + Sync), x: Tensor| {
            assert_eq!(agrees(gpu, &|x| vec![vmap(f)(&x[0])], &[x]), ["lanes"])
        };
        let x = data(1, &[301], DType::F64) + 2.0;
        let branchy =
            |x: &Tensor| cond(&x.greater(2.0), || root(&x.exp()), || for_loop(3, x, |_, y: &Tensor| y.cos()));
        one(&collatz, arange(70, DType::I64));
        one(&|x| root(&(x * 3.0)).ln() + x, x.clone());
        one(&branchy, x.clone());
        one(
            &|x| while_loop(x, |y: &Tensor| y.less(20.0), |y: &Tensor| y + branchy(&y.sqrt()).abs()),
            x.clone(),
        );
        one(&grad(swing), data(2, &[50, 3], DType::F32));
        one(
            &grad(|x: &Tensor| cond(&x.greater(2.0), || for_loop(4, x, |_, y: &Tensor| y.sin()), || x.exp())),
            x,
        );
    });
}

#[test]
fn a_mapped_loop_keeps_its_kernel_among_other_work() {
    on_gpu(CHECKED, |gpu| {
        let kernels = agrees(
            gpu,
            &|x| vec![vmap(root)(&(&x[0] + x[0].max())).sum()],
            &[data(1, &[200], DType::F64) + 2.0],
        );
        assert_eq!(kernels.iter().filter(|name| *name == "lanes").count(), 1, "{kernels:?}");
        agrees(
            gpu,
            &|x| vec![vmap(grad(root))(&x[0]), grad(root)(&x[0].slice(0))],
            &[data(1, &[90], DType::F64) + 2.0],
        );
    });
}

/// These look like mapped loops, but a lane that is done goes on changing, or is still checked.
#[test]
fn a_loop_whose_lanes_wait_for_each_other_is_left_whole() {
    on_gpu(CHECKED, |gpu| {
        type State = (Tensor, Tensor);
        let x = [data(1, &[100], DType::F64) * 50.0];
        let run = |x: &Tensor, step: &dyn Fn(&State) -> State| {
            while_loop((x.greater(1.0), x), |state: &State| state.0.any(), step).1
        };
        agrees(gpu, &|x| vec![run(&x[0], &|(active, x)| (active & x.greater(2.0), x * 0.5))], &x);
        agrees(
            gpu,
            &|x| vec![run(&x[0], &|(active, x)| (!active & x.greater(2.0), active.select(x * 0.0, x - 1.0)))],
            &x,
        );
        agrees(gpu, &|x| vec![cond(&x[0].greater(0.0).any(), || x[0].exp(), || x[0].clone())], &x);
        let checked = jit(|x: &Tensor| {
            run(x, &|(active, x)| {
                ensure(&x.greater(0.0), "positive").unwrap();
                (active & x.greater(2.0), active.select(x * 0.5, x))
            })
        });
        assert_eq!(checked.call(x[0].to(gpu)).unwrap_err().kind(), ErrorKind::Assertion);
    });
}

#[test]
fn solvers_run_and_fail_as_on_the_cpu() {
    on_gpu(CHECKED, |gpu| {
        let x = data(1, &[5], DType::F64) + 2.0;
        let left = |k: &Tensor| solve::ode(|_, y| -k * y, &k.ones_like(), &tensor([0.0, 0.2, 0.5])).sum();
        agrees(gpu, &|x| vec![vmap(grad(left))(&x[0])], std::slice::from_ref(&x));
        let logarithm = |a: &Tensor| solve::root_between(|x| x.exp() - a, -9.0, 9.0);
        agrees(gpu, &|x| vec![vmap(logarithm)(&x[0])], &[x]);
        let error = jit(vmap(logarithm)).call(tensor([1.0, -2.0]).to(gpu)).unwrap_err();
        assert!(error.to_string().contains("a residual of 2.0001"), "{error}");
    });
}

#[test]
fn a_failed_check_is_the_error_of_the_cpu() {
    on_gpu(CHECKED, |gpu| {
        let table = data(1, &[35], DType::F64);
        let walk = |k: &Tensor| {
            let step = |(k, sum): &(Tensor, Tensor)| (k + 7, sum + table.take(k, 0));
            while_loop((k, tensor(0.0)), |(k, _): &(Tensor, Tensor)| k.remainder(5).not_equal(0), step).1
        };
        let jobs: [&(dyn Fn(&Tensor) -> Tensor + Sync); 3] =
            [&|k| vmap(walk)(k), &|k| table.take(k + 25, 0).cumsum(0).sum(), &|k| {
                for_loop(4, k, |_, k: &Tensor| k + 8 + (table.take(k, 0).sum() * 0.0).cast(DType::I64))
            }];
        let (sound, unsound) = (arange(100, DType::I64).remainder(10), arange(100, DType::I64).remainder(20));
        for job in jobs {
            let compiled = jit(job);
            let [here, there] =
                [&Device::cpu(), gpu].map(|device| compiled.call(unsound.to(device)).unwrap_err());
            let start =
                |error: &wengert::Error| error.to_string().split(", but got").next().map(str::to_owned);
            assert_eq!((there.kind(), start(&there)), (ErrorKind::Index, start(&here)));
            agrees(gpu, &|k| vec![job(&k[0])], std::slice::from_ref(&sound));
        }
        let far = jit(|k: &Tensor| table.take(k, 0)).call((&unsound * 3).to(gpu)).unwrap_err();
        assert!(far.to_string().contains("but got 57"), "{far}");
    });
}

#[test]
fn the_host_drives_loops_on_large_tensors() {
    on_gpu(CHECKED, |gpu| {
        let x = [data(1, &[12, 12], DType::F64), data(2, &[9, 10, 12], DType::F64)];
        let loss = |x: &Vec<Tensor>| {
            let step = |(h, g): &(Tensor, Tensor), row: &Tensor| {
                ((g.clone(), (h.matmul(&x[0]) + row).tanh()), h.sum_over(0))
            };
            let ((h, _), ys) = scan((x[1].slice(0), x[1].slice(1)), &x[1], step);
            let shrunk =
                while_loop(&h, |h: &Tensor| h.norm().greater(0.5), |h: &Tensor| h.matmul(&x[0]).sin() * 0.3);
            cond(&ys.sum().greater(0.0), || shrunk.t().cumsum(0).sum(), || shrunk.softmax(0).max())
                + ys.square().sum()
        };
        agrees(gpu, &grad(loss), &x);
        let eager = grad(loss)(&moved(&x, gpu));
        eager
            .iter()
            .zip(grad(loss)(&x.to_vec()))
            .for_each(|(got, want)| crate::harness::assert_close(got, &want));
    });
}

/// `WENGERT_SEEDS=100..200` tries others.
#[test]
fn random_programs_and_their_gradients_alone_and_mapped() {
    on_gpu(CHECKED, |gpu| {
        for seed in seeds(0..8) {
            println!("seed {seed}");
            let (program, random) = (Program::new(seed), &mut Random(seed << 32));
            let slope = grad(|x: &Vec<Tensor>| program.run(Control::Traced, x).sin().sum());
            agrees(gpu, &slope, &program.arguments(random, &[]));
            agrees(
                gpu,
                &vmap(|x: &Vec<Tensor>| vec![program.run(Control::Traced, x)]),
                &program.arguments(random, &[7]),
            );
        }
    });
}

/// The programs of `tests/api/stress.rs`.
#[test]
fn varied_programs_and_their_gradients() {
    on_gpu(CHECKED, |gpu| {
        // The last has a loop whose stacks only partly have lanes.
        for seed in seeds(0..100).chain([5705]) {
            let program = Program::varied(seed);
            let all = |x: &Vec<Tensor>| {
                let (value, slopes) =
                    value_and_grad(|x: &Vec<Tensor>| program.run(Control::Traced, x).sin().sum())(x);
                [vec![value], slopes].concat()
            };
            let arguments = program.arguments(&mut Random(!seed), &[]);
            let is_close = |(got, want): (&Tensor, Tensor)| {
                (got.to(&Device::cpu()) - &want).abs().max().less(1e-8 * (want.abs().max() + 1.0))
            };
            let got = jit(all).call(moved(&arguments, gpu)).unwrap();
            assert!(
                got.iter().zip(all(&arguments)).all(|pair| is_close(pair).item().unwrap()),
                "seed {seed}"
            );
        }
    });
}
