//! Random scalar programs at singular points: every mode against a reference that knows which paths exist.
//!
//! `WENGERT_SCALAR_PATHS=0..100000` names other seeds than the few that run by default.

mod program;
mod reference;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use wengert::scalar::{self, Compiled, Real, call_tensor_fn};
use wengert::sparse::Matrix;
use wengert::{Result, Tensor, ensure, stack};

use self::program::{Binary, Choice, Machine, Program, Test, Unary, number};
use self::reference::{Jet, Paths, Reference};
use crate::seeded::{Random, range_in};

/// Some hundreds of times what rounding does.
const JITTER: f64 = 1e-13;
const TOLERANCE: f64 = 1e-10;

/// A program of every fourth seed is tried again, with some of its ops as calls to tensor functions.
const SEEDS_PER_CALLING_PROGRAM: u64 = 4;

#[derive(Clone, Copy, Debug)]
struct Reals {
    calls_tensors: bool,
}

impl Machine for Reals {
    type Value = Real;

    fn constant(&mut self, number: f64) -> Real {
        Real::new(number)
    }

    fn unary(&mut self, op: Unary, x: Real) -> Real {
        let call = |f: fn(&Tensor) -> Tensor| call_tensor_fn(f, x).unwrap()[0];
        // An assertion makes the call wait for the guards before it.
        let checked = |x: &Tensor| ensure(&(x.equal(x) | x.is_nan()), "it always holds").map(|()| x.sqrt());
        match op {
            Unary::Sqrt if self.calls_tensors => call_tensor_fn(checked, x).unwrap()[0],
            Unary::Ln if self.calls_tensors => call(Tensor::ln),
            Unary::Sin if self.calls_tensors => call(Tensor::sin),
            Unary::Neg => -x,
            Unary::Abs => x.abs(),
            Unary::Floor => x.floor(),
            Unary::Square => x.powi(2),
            Unary::Sqrt => x.sqrt(),
            Unary::Exp => x.exp(),
            Unary::Ln => x.ln(),
            Unary::Log10 => x.log10(),
            Unary::Sin => x.sin(),
            Unary::Cos => x.cos(),
            Unary::Tanh => x.tanh(),
            Unary::WholePower(n) => x.powi(n),
            Unary::Atan => x.atan(),
            Unary::Power(n) => x.powf(n),
        }
    }

    fn binary(&mut self, op: Binary, x: Real, y: Real) -> Real {
        match op {
            Binary::Mul if self.calls_tensors => call_tensor_fn(|(x, y)| x * y, (x, y)).unwrap()[0],
            Binary::Sub if self.calls_tensors => {
                call_tensor_fn(|pair| stack([pair.slice(0).sqrt(), pair.slice(0) - pair.slice(1)], 0), [x, y])
                    .unwrap()[1]
            }
            Binary::Add => x + y,
            Binary::Sub => x - y,
            Binary::Mul => x * y,
            Binary::Div => x / y,
            Binary::Max => x.max(y),
            Binary::Min => x.min(y),
            Binary::Hypot => x.hypot(y),
        }
    }

    fn choose(&mut self, choice: Choice, [x, y]: [Real; 2], [yes, no]: [Real; 2]) -> Real {
        let mask = match choice.test {
            Test::Less => x.less(y),
            Test::AtMost => x.less_equal(y),
            Test::Equal => x.equal(y),
            Test::Nan => x.not_equal(x),
        };
        match choice.is_branch {
            true if mask.decide() => yes,
            true => no,
            false => mask.select(yes, no),
        }
    }
}

/// What a number may be.
#[derive(Clone, Copy, Debug)]
enum Allowed {
    Exactly(f64),
    Near {
        right: f64,
        within: f64,
    },
    /// A computed 0 meets ∞, or infinities of both signs meet. Which do so depends on the order of the sum.
    NotFinite,
}

impl Allowed {
    /// `None` if rounding decides whether it is finite.
    fn of_value(right: f64, jittered: f64, size: f64) -> Option<Self> {
        match right.is_finite() {
            true => jittered
                .is_finite()
                .then(|| Self::Near { right, within: TOLERANCE * size + (right - jittered).abs() }),
            false => Self::Exactly(right).admits(jittered).then_some(Self::Exactly(right)),
        }
    }

    fn of_paths(paths: [Option<Paths>; 2]) -> Option<Self> {
        let [Some(plain), Some(jittered)] = paths else { return Some(Self::Exactly(0.0)) };
        match plain.size.is_finite() || plain.is_surely_infinite() {
            true => Self::of_value(plain.sum, jittered.sum, plain.size),
            false => (!jittered.size.is_finite()).then_some(Self::NotFinite),
        }
    }

    fn admits(self, got: f64) -> bool {
        match self {
            Self::Exactly(right) => got == right || got.is_nan() && right.is_nan(),
            Self::Near { right, within } => (got - right).abs() <= within,
            Self::NotFinite => !got.is_finite(),
        }
    }
}

/// For the outputs and then their sum.
struct Expected {
    values: Vec<Allowed>,
    jacobian: Vec<Allowed>,
    /// Of the sum alone.
    hessian: Vec<Allowed>,
}

impl Expected {
    /// `None` if rounding decides the path at `x`, or an overflow.
    fn at(program: &Program, x: &[f64]) -> Option<Self> {
        let inputs: Vec<usize> = (0..x.len()).collect();
        let [mut plain, mut jittered] = [0.0, JITTER].map(|jitter| Reference::new(x, jitter));
        let outputs = program.run(&mut plain, &inputs);
        program.run(&mut jittered, &inputs);
        if plain.decisions != jittered.decisions || plain.is_extreme || jittered.is_extreme {
            return None;
        }
        let jets: Vec<[&Jet; 2]> = outputs.iter().map(|&k| [&plain.jets[k], &jittered.jets[k]]).collect();
        let value =
            |[plain, jittered]: &[&Jet; 2]| Allowed::of_value(plain.value, jittered.value, plain.value.abs());
        let slope = |k: usize| Allowed::of_paths(jets[k / x.len()].map(|jet| jet.gradient.get(k % x.len())));
        let curvature = |k: usize| Allowed::of_paths(jets[jets.len() - 1].map(|jet| jet.hessian.get(k)));
        Some(Self {
            values: jets.iter().map(value).collect::<Option<_>>()?,
            jacobian: (0..jets.len() * x.len()).map(slope).collect::<Option<_>>()?,
            hessian: (0..x.len() * x.len()).map(curvature).collect::<Option<_>>()?,
        })
    }
}

fn dense(matrix: &Matrix) -> Vec<f64> {
    let mut dense = vec![0.0; matrix.rows() * matrix.columns()];
    for (column, span) in matrix.column_starts().windows(2).enumerate() {
        for entry in span[0]..span[1] {
            dense[matrix.row_indices()[entry] * matrix.columns() + column] = matrix.values()[entry];
        }
    }
    dense
}

/// Runs every mode at `x`, and returns a line for each that gives what it may not.
fn misses(
    program: &Program,
    reals: Reals,
    [all, sum]: &mut [Compiled; 2],
    x: &[f64],
    want: &Expected,
) -> Result<Vec<String>> {
    let (inputs, outputs, mut misses) = (x.len(), want.values.len(), Vec::new());
    let mut hold = |mode: &str, got: &[f64], allowed: &[Allowed]| {
        assert_eq!(got.len(), allowed.len());
        let wrong = (0..got.len()).find(|&k| !allowed[k].admits(got[k]));
        misses.extend(wrong.map(|k| format!("{mode}[{k}] is {:?}, not {:?}", got[k], allowed[k])));
    };
    let (want_sum, want_gradient) = (&want.values[outputs - 1..], &want.jacobian[(outputs - 1) * inputs..]);
    let (mut values, mut jacobian) = (vec![0.0; outputs], vec![0.0; outputs * inputs]);
    let (mut gradient, mut hessian) = (vec![0.0; inputs], vec![0.0; inputs * inputs]);

    hold("eager sum", &[scalar::gradient(|x| total(program, reals, x), x, &mut gradient)?], want_sum);
    hold("eager gradient", &gradient, want_gradient);
    // The tape is swept backwards for as many outputs as inputs, and forwards for more.
    for (mode, rows) in [("eager reverse", inputs), ("eager forward", outputs.max(inputs + 1))] {
        let f =
            |x: &[Real]| self::outputs(program, reals, x).into_iter().cycle().take(rows).collect::<Vec<_>>();
        let (mut values, mut matrix, known) = (vec![0.0; rows], vec![0.0; rows * inputs], rows.min(outputs));
        scalar::jacobian(f, x, &mut values, &mut matrix)?;
        hold(mode, &matrix[..known * inputs], &want.jacobian[..known * inputs]);
        hold("eager values", &values[..known], &want.values[..known]);
    }

    all.values(x, &mut values)?;
    hold("values", &values, &want.values);
    all.jacobian(x, &mut values, &mut jacobian)?;
    hold("values with the Jacobian", &values, &want.values);
    hold("Jacobian", &jacobian, &want.jacobian);
    hold("sparse Jacobian", &dense(all.sparse_jacobian(x)?), &want.jacobian);
    hold("sum", &[sum.gradient(x, &mut gradient)?], want_sum);
    hold("gradient", &gradient, want_gradient);
    sum.hessian(x, &mut hessian)?;
    hold("Hessian", &hessian, &want.hessian);
    hold("sparse Hessian", &dense(sum.sparse_hessian(x)?), &want.hessian);
    Ok(misses)
}

fn outputs(program: &Program, mut reals: Reals, x: &[Real]) -> Vec<Real> {
    program.run(&mut reals, x)
}

fn total(program: &Program, reals: Reals, x: &[Real]) -> Real {
    outputs(program, reals, x).pop().unwrap()
}

/// Tries one program at two points, so that the second meets the guards of the first.
fn try_program(seed: u64, reals: Reals, judged: &AtomicU64) -> Option<String> {
    let mut random = Random(seed);
    let program = Program::draw(&mut random);
    let mut x: Vec<f64> = (0..program.inputs).map(|_| number(&mut random)).collect();
    let mut compiled =
        [scalar::compile(|x| outputs(&program, reals, x)), scalar::compile(|x| total(&program, reals, x))];
    for _ in 0..2 {
        if let Some(want) = Expected::at(&program, &x) {
            judged.fetch_add(u64::from(!reals.calls_tensors), Relaxed);
            let misses = misses(&program, reals, &mut compiled, &x, &want)
                .unwrap_or_else(|error| vec![error.to_string()]);
            if !misses.is_empty() {
                return Some(format!(
                    "seed {seed} with {reals:?} at {x:?}: {}\n{program:?}",
                    misses.join("; ")
                ));
            }
        }
        x[random.below(program.inputs)] = number(&mut random);
    }
    None
}

#[test]
fn every_mode_gives_what_the_paths_allow() {
    let seeds = range_in("WENGERT_SCALAR_PATHS").unwrap_or(0..200);
    let (next, judged) = (AtomicU64::new(seeds.start), AtomicU64::new(0));
    let work = || {
        let own =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| seeds.contains(seed));
        let both_ways = |seed: u64| {
            let attempt = |calls_tensors| try_program(seed, Reals { calls_tensors }, &judged);
            attempt(false)
                .or_else(|| seed.is_multiple_of(SEEDS_PER_CALLING_PROGRAM).then(|| attempt(true))?)
        };
        own.filter_map(both_ways).collect::<Vec<_>>()
    };
    let failures: Vec<String> = thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let (judged, points) = (judged.into_inner(), 2 * (seeds.end - seeds.start));
    println!("{judged} of {points} points were judged");
    assert!(
        failures.is_empty(),
        "{} failed:\n\n{}",
        failures.len(),
        failures[..failures.len().min(40)].join("\n\n")
    );
    assert!(points < 100 || 10 * judged >= 9 * points, "rounding decided too many paths");
}
