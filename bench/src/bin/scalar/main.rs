//! Times gradients of scalar code beside plain Rust, gradients by hand and the echidna crate.
//!
//! It checks that they all agree, and fails if a target is missed.

mod problems;

use std::hint::black_box;
use std::process::ExitCode;

use echidna::{BReverse, DualVec, Reverse};
use wengert::scalar::{self, Real};
use wengert_bench::timing::{batch_size, elapsed_ns, medians};
use wengert_bench::workloads::fill;

use self::problems::{BALL, BALL_STEPS, arm, ball, ball_by_hand, rosenbrock, rosenbrock_by_hand};

const JOINTS: usize = 12;

/// Writes the gradient at a point.
type Gradient<'a> = Box<dyn FnMut(&[f64], &mut [f64]) + 'a>;

/// Writes the gradient, and returns the value.
type ByHand = fn(&[f64], &mut [f64]) -> f64;

/// One function, for each kind of number that it can take.
struct Problem {
    name: &'static str,
    point: Vec<f64>,
    plain: fn(&[f64]) -> f64,
    by_hand: Option<ByHand>,
    ours: fn(&[Real]) -> Real,
    echidna: fn(&[Reverse<f64>]) -> Reverse<f64>,
    /// The name of echidna's other way that suits it, and that way.
    echidna_too: (&'static str, Gradient<'static>),
}

/// echidna's bytecode tape, recorded once at `point`. It does not notice when a branch changes.
fn replayed(f: fn(&[BReverse<f64>]) -> BReverse<f64>, point: &[f64]) -> (&'static str, Gradient<'static>) {
    let (mut tape, mut adjoints) = (echidna::record(f, point).0, Vec::new());
    tape.optimize();
    (
        "echidna, bytecode",
        Box::new(move |x, slopes| slopes.copy_from_slice(&tape.gradient_with_buf(x, &mut adjoints))),
    )
}

fn arm_forward(x: &[f64], slopes: &mut [f64]) {
    let seeded: [DualVec<f64, JOINTS>; JOINTS] = std::array::from_fn(|k| DualVec::with_tangent(x[k], k));
    slopes.copy_from_slice(&arm(&seeded).eps);
}

fn problems() -> [Problem; 3] {
    let valley = fill(1000, 1, 1.0);
    [
        Problem {
            name: "Rosenbrock, n = 1,000",
            plain: rosenbrock,
            by_hand: Some(rosenbrock_by_hand),
            ours: rosenbrock,
            echidna: rosenbrock,
            echidna_too: replayed(rosenbrock, &valley),
            point: valley,
        },
        Problem {
            name: "an arm of 12 joints, in nalgebra",
            point: fill(JOINTS, 2, 1.0),
            plain: arm,
            by_hand: None,
            ours: arm,
            echidna: arm,
            // The scalar of its bytecode tape is no `RealField`.
            echidna_too: ("echidna, forward", Box::new(arm_forward)),
        },
        Problem {
            name: "a bouncing ball, 1,000 steps with a branch",
            point: BALL.into(),
            plain: |x| ball(x, BALL_STEPS),
            by_hand: Some(ball_by_hand),
            ours: |x| ball(x, BALL_STEPS),
            echidna: |x| ball(x, BALL_STEPS),
            echidna_too: replayed(|x| ball(x, BALL_STEPS), &BALL),
        },
    ]
}

/// Prints a figure beside its target, and returns whether it meets it.
fn judge(figure: &str, value: f64, target: impl std::ops::RangeBounds<f64> + std::fmt::Debug) -> bool {
    let is_met = target.contains(&value);
    println!("  {figure:42}{value:8.2}   target {target:?}{}", if is_met { "" } else { "   MISSED" });
    is_met
}

fn compare(problem: Problem) -> bool {
    let Problem { name, point, plain, by_hand, ours, echidna, echidna_too } = problem;
    let mut compiled = scalar::compile(ours);
    let mut ways: Vec<(&str, Gradient)> = vec![
        ("f64, the value alone", Box::new(|x, _| _ = black_box(plain(x)))),
        ("wengert, eager", Box::new(|x, slopes| _ = scalar::gradient(ours, x, slopes).unwrap())),
        ("wengert, compiled", Box::new(|x, slopes| _ = compiled.gradient(x, slopes).unwrap())),
        ("echidna, reverse", Box::new(|x, slopes| slopes.copy_from_slice(&echidna::grad(echidna, x)))),
        echidna_too,
    ];
    if let Some(by_hand) = by_hand {
        ways.push(("by hand", Box::new(move |x, slopes| _ = black_box(by_hand(x, slopes)))));
    }

    let (want, mut slopes) = (echidna::grad(echidna, &point), vec![0.0; point.len()]);
    for (way, gradient) in &mut ways[1..] {
        slopes.fill(f64::NAN);
        gradient(&point, &mut slopes);
        let agree = |(got, want): (&f64, &f64)| (got - want).abs() <= 1e-9 * want.abs().max(1.0);
        assert!(slopes.iter().zip(&want).all(agree), "{name}: {way} gives {slopes:?}, not {want:?}");
    }

    // The ways take turns, so that a slow spell of the machine hits them all.
    let batches: Vec<_> =
        ways.iter_mut().map(|way| batch_size(|| way.1(black_box(&point), &mut slopes))).collect();
    let ns = medians(|| {
        let time = |(way, &batch): (&mut (_, Gradient), _)| {
            elapsed_ns(batch, || way.1(black_box(&point), &mut slopes))
        };
        ways.iter_mut().zip(&batches).map(time).collect()
    });
    println!("{name}");
    ways.iter().zip(&ns).for_each(|((way, _), ns)| println!("  {way:42}{:8.2} µs", ns / 1e3));
    let (eager, compiled) = (ns[1], ns[2]);
    judge("echidna's reverse mode / eager", ns[3] / eager, 1.0..)
        & judge("echidna's best / compiled", ns[3].min(ns[4]) / compiled, 5.0..)
        & ns.get(5).is_none_or(|by_hand| judge("compiled / by hand", compiled / by_hand, ..=1.5))
}

/// `ops` ops in steps of five. If `is_irregular`, the steps are of two kinds in no order, and so are no loop.
fn chain(x: &[Real], ops: usize, is_irregular: bool) -> Real {
    let step = |(a, b): (Real, Real), coin: f64| match is_irregular && coin > 0.0 {
        false => ((a + x[2] * b) * x[3], b - x[2] * a),
        true => (a + x[2] * b, x[3] * (b - a * x[2])),
    };
    fill(ops / 5, 1, 1.0).into_iter().fold((x[0], x[1]), step).0
}

/// Times the first call, which records and compiles, of ever longer closures.
fn compile_times(name: &str, is_irregular: bool, first_call: fn(&mut scalar::Compiled, &[f64])) -> bool {
    println!("the first call for {name}");
    let seconds = [10_000, 100_000, 1_000_000].map(|ops| {
        let mut compiled = scalar::compile(|x| chain(x, ops, is_irregular));
        let seconds = elapsed_ns(1, || first_call(&mut compiled, &[1.0, 0.0, 1e-3, 0.999999])) / 1e9;
        println!("  {:42}{seconds:8.2} s", format!("{ops} ops"));
        seconds
    });
    judge("seconds for a million ops", seconds[2], ..=10.0)
        & judge("growth of the time an op, from 10⁵ to 10⁶", seconds[2] / seconds[1] / 10.0, ..=2.0)
}

fn main() -> ExitCode {
    let is_met = problems().map(compare) == [true; 3];
    let is_met = is_met
        & compile_times("the gradient of a loop", false, |f, x| _ = f.gradient(x, &mut [0.0; 4]).unwrap())
        & compile_times("the value of irregular code", true, |f, x| _ = f.value(x).unwrap());
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
