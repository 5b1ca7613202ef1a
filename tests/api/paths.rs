//! Random programs at singular points, held to a reference that knows which paths exist.
//!
//! `WENGERT_PATHS=0..100000` tries other seeds. [`total`] says what a mode may give.

mod ball;
mod draw;
mod jet;
mod library;
mod matrices;
mod modes;
mod program;
mod reference;
mod total;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use wengert::Tensor;

use self::draw::{Drawn, draw, number};
use self::jet::Jet;
use self::modes::{Derivative, Directions, Way};
use self::program::Program;
use self::total::{Class, Total};
use crate::seeded::{Random, range_in};

/// How many failures are shrunk and printed in full.
const MOST_SHOWN: usize = 40;

/// The most variables for which second derivatives are checked.
const MOST_CURVED: usize = 25;

type Mode = (Derivative, Way);

/// How many elements of each class were judged.
type Tally = BTreeMap<Class, u64>;

#[derive(Clone)]
struct Case<'a> {
    program: Program,
    points: &'a [Vec<f64>; 2],
    along: &'a Directions,
}

/// Every first derivative eagerly, and three of the dearer modes. Only the last of them compiles.
fn modes(random: &mut Random, variables: usize) -> Vec<Mode> {
    let mut modes = Vec::from(Derivative::FIRST.map(|derivative| (derivative, Way::Eager)));
    let any = |random: &mut Random| match random.one_in(4) {
        true => random.pick(&Derivative::SECOND),
        false => random.pick(&Derivative::FIRST),
    };
    modes.extend([(random.pick(&Derivative::SECOND), Way::Eager), (any(random), Way::Vmap)]);
    modes.push(match random.pick(&[Way::Jit, Way::Jit, Way::Jit, Way::JitOfVmap, Way::OfJit, Way::Sparse]) {
        Way::Sparse if random.one_in(4) => (Derivative::Hessian, Way::Sparse),
        Way::Sparse => (Derivative::JacobianForward, Way::Sparse),
        way => (any(random), way),
    });
    modes.retain(|(derivative, _)| derivative.order() < 2 || variables <= MOST_CURVED);
    modes
}

impl Case<'_> {
    /// The first mode that gives what the reference does not allow, and what it gave.
    fn fault(&self, modes: &[Mode], tally: &mut Tally) -> Option<(Mode, String)> {
        let results = [0, 1].map(|lane| {
            let orders =
                modes.iter().filter(|(_, way)| lane < way.lanes()).map(|(derivative, _)| derivative.order());
            orders
                .max()
                .map_or_else(Vec::new, |order| reference::run(&self.program, &self.points[lane], order))
        });
        modes.iter().find_map(|&mode| Some((mode, self.judge(mode, &results, tally).err()?)))
    }

    fn judge(&self, (derivative, way): Mode, results: &[Vec<Jet>], tally: &mut Tally) -> Result<(), String> {
        let (count, f) = (self.points[0].len(), |x: &Tensor| library::run(&self.program, x));
        let points =
            self.points.each_ref().map(|point| Tensor::from_slice(point, self.program.argument_shape()));
        let got = catch_unwind(AssertUnwindSafe(|| derivative.compute(way, &f, &points, self.along)));
        let got = got.map_err(|_| "it panicked")?.map_err(|error| error.to_string())?;
        let narrowed = (way == Way::Sparse).then(|| {
            [jet::with_zeros_narrowing(|| reference::run(&self.program, &self.points[0], derivative.order()))]
        });
        let lanes = narrowed.as_ref().map_or(&results[..way.lanes()], |narrowed| narrowed).iter();
        let expected =
            Vec::from_iter(lanes.flat_map(|results| derivative.expected(results, count, self.along)));
        assert_eq!(got.len(), expected.len());
        expected.iter().for_each(|total| *tally.entry(total.class()).or_default() += 1);
        // Entries of one colour share a product, so the NaN of a path that the pattern left out can land in another.
        let may_spread = way == Way::Sparse && expected.iter().any(|total| total.has_optional_nan());
        match (0..got.len()).find(|&k| !(expected[k].allows(got[k]) || may_spread && got[k].is_nan())) {
            Some(k) => {
                Err(format!("element {k} of {} is {}, but should be {}", got.len(), got[k], expected[k]))
            }
            None => Ok(()),
        }
    }

    /// Removes steps for as long as `mode` still fails.
    fn report(mut self, mode: Mode, mut fault: String) -> String {
        let still_failing = |program| {
            let case = Self { program, points: self.points, along: self.along };
            case.fault(&[mode], &mut Tally::new()).map(|(_, fault)| (case.program, fault))
        };
        while let Some(smaller) = self.program.simpler().into_iter().find_map(still_failing) {
            (self.program, fault) = smaller;
        }
        let direction = match mode.0 {
            Derivative::Vjp => format!(" with the cotangent {:?}", self.along.cotangent),
            Derivative::Jvp | Derivative::Hvp => format!(" along {:?}", self.along.tangent),
            _ => String::new(),
        };
        format!("{fault}\nat {:?}{direction}\n{}", &self.points[..mode.1.lanes()], self.program)
    }
}

#[test]
fn every_mode_gives_what_the_paths_allow() {
    let (seeds, failures) = (range_in("WENGERT_PATHS").unwrap_or(0..400), AtomicUsize::new(0));
    let check = |seed: u64| {
        let (mut random, mut tally) = (Random(Random(seed).bits()), Tally::new());
        let Drawn { program, points } = draw(&mut random);
        let mut numbers = |count: usize| (0..count).map(|_| number(&mut random)).collect();
        let along = Directions {
            cotangent: numbers(program.full.iter().product()),
            tangent: numbers(points[0].len()),
        };
        let case = Case { program, points: &points, along: &along };
        if let Some((mode, fault)) = case.fault(&modes(&mut random, points[0].len()), &mut tally) {
            let is_shown = failures.fetch_add(1, Ordering::Relaxed) < MOST_SHOWN;
            println!("seed {seed}, {mode:?}: {}", if is_shown { case.report(mode, fault) } else { fault });
        }
        tally
    };
    let tally = seeds.clone().into_par_iter().map(check).reduce(Tally::new, |mut all, more| {
        more.into_iter().for_each(|(class, count)| *all.entry(class).or_default() += count);
        all
    });
    println!("programs {seeds:?}, elements judged: {tally:?}");
    assert_eq!(failures.into_inner(), 0, "so many programs failed");
    if seeds.count() >= 400 {
        // The programs must reach singular points, and the reference must commit itself.
        let share = |class| tally[&class] as f64 / tally.values().sum::<u64>() as f64;
        assert!(
            share(Class::Infinite) > 0.001 && share(Class::NeverFinite) > 0.01 && share(Class::Open) < 0.1
        );
    }
}

#[test]
fn the_reference_tells_an_absent_element_from_a_computed_zero() {
    let allowed = |total: Total| total.to_string();
    let [x, y] = [0, 1].map(|position| Jet::variable(0.0, position, 2));
    let root = x.sqrt();
    assert_eq!(allowed(root.slope(0)), "inf");
    assert_eq!(allowed(root.slope(1)), "0, since no path reaches it");
    assert_eq!(allowed((&root * &root).slope(0)), "NaN");
    assert_eq!(allowed((&root - &(&root * &2.0.into())).slope(0)), "inf or -inf or NaN");
    let picked = Jet::extreme(&[root.clone(), &y + &1.0.into()], 1.0);
    assert_eq!([0, 1].map(|position| allowed(picked.slope(position))), ["0, since no path reaches it", "1"]);
    assert_eq!(allowed(y.mixed_with(&root, Total::OPTIONAL).slope(0)), "0 or NaN");
    assert_eq!(allowed(x.powf(&1.5.into()).curvature(0, 0)), "inf");
}
