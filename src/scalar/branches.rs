//! A check that the derivative of the path taken is the derivative of the function.
//!
//! Code that treats one point apart, as in `if angle == 0.0 { return zero }`, has the right value there
//! and the wrong slope. Points a little way off take the general path, so their differences show the true slope.

use std::cmp::Reverse;

use wengert_ir::error::{locate, report};
use wengert_ir::{Error, ErrorKind, Site};
use wengert_scalar::{Outputs, Real, gradient, jacobian, record, values};
use wengert_tape::{Result, seam};

use super::compile;

/// How far a nearby point is, relative to an input or to 1. Much less, and a cosine would round to 1.
const STEP: f64 = 1e-6;
/// Slopes agree if they do to this much, beyond what the differences themselves are unsure of.
const TOLERANCE: f64 = 1e-3;
/// What rounding may add to an output, relative to it or to 1.
const NOISE: f64 = 256.0 * f64::EPSILON;

/// The first inputs are each moved alone, which gives the plainest message.
const SINGLE_INPUTS: usize = 32;
/// Then all are moved at once, in this many directions.
const DIRECTIONS: usize = 4;

/// Checks that no branch of `f` spoils its first derivatives at `x`.
///
/// A derivative of scalar code is that of the path taken. This runs `f` at points a few millionths from `x`.
/// If they take another path and show another slope, the error is of kind [`ErrorKind::Derivative`], and its
/// location is the branch, in whichever crate that lies. It costs up to about 360 runs of `f`.
///
/// ```
/// use wengert::scalar::{self, Real};
///
/// let blend = |x: &[Real]| if x[0] == 1.0 { Real::new(5.0) } else { 3.0 + 2.0 * x[0] };
/// scalar::check_branches(blend, &[0.5])?;
/// assert!(scalar::check_branches(blend, &[1.0]).is_err());
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn check_branches<O: Outputs>(f: impl Fn(&[Real]) -> O, x: &[f64]) -> Result<()> {
    let site = seam::site();
    let check = || {
        let outputs = record(&f, x, false, site)?.output_count();
        let mut slopes = vec![0.0; outputs * x.len()];
        jacobian(&f, x, &mut vec![0.0; outputs], &mut slopes)?;
        let claim = Claim { x, slopes, rows: outputs, row_name: "output" };
        claim.check(&|x| branches(&f, x, site), &|x, found| values(&f, x, found))
    };
    seam::at(site, check).map_err(|error| locate(error, site))
}

/// As [`check_branches`], and for the second derivatives too, of a closure with one output.
///
/// ```
/// use wengert::scalar::{self, Real};
///
/// let bowl = |x: &[Real]| if x[0] == 0.0 { Real::new(0.0) } else { x[0] * x[0] };
/// scalar::check_branches(bowl, &[0.0])?;
/// assert!(scalar::check_hessian_branches(bowl, &[0.0]).is_err());
/// # Ok::<(), wengert::Error>(())
/// ```
#[track_caller]
pub fn check_hessian_branches<O: Outputs>(f: impl Fn(&[Real]) -> O + Send + Sync, x: &[f64]) -> Result<()> {
    check_branches(&f, x)?;
    let site = seam::site();
    let check = || {
        let mut slopes = vec![0.0; x.len() * x.len()];
        compile(&f).hessian(x, &mut slopes)?;
        let claim = Claim { x, slopes, rows: x.len(), row_name: "the gradient's element" };
        claim.check(&|x| branches(&f, x, site), &|x, found| gradient(&f, x, found).map(drop))
    };
    seam::at(site, check).map_err(|error| locate(error, site))
}

/// Each line that branches, with the way that it went each time, in the order that they first ran.
type Branches = indexmap::IndexMap<Site, Vec<bool>>;

type Evaluate<'a> = &'a dyn Fn(&[f64], &mut [f64]) -> Result<()>;

fn branches<O: Outputs>(f: impl Fn(&[Real]) -> O, x: &[f64], site: Site) -> Result<Branches> {
    let mut lines = Branches::new();
    for (line, way) in record(f, x, false, site)?.branches() {
        lines.entry(line).or_default().push(way);
    }
    Ok(lines)
}

/// The derivative that the path at `x` gives.
struct Claim<'a> {
    x: &'a [f64],
    /// Row-major, with a column for each input.
    slopes: Vec<f64>,
    rows: usize,
    row_name: &'static str,
}

/// A direction from `x` in which some branches go another way.
struct Probe {
    /// The input that was moved and its rate, if only one was.
    input: Option<(usize, f64)>,
    turned: Vec<Site>,
    mismatch: Option<Mismatch>,
}

struct Mismatch {
    row: usize,
    claimed: f64,
    measured: f64,
}

impl Claim<'_> {
    fn check(&self, branches: &dyn Fn(&[f64]) -> Result<Branches>, evaluate: Evaluate) -> Result<()> {
        let (own, mut probes) = (branches(self.x)?, Vec::new());
        for (input, direction) in self.directions() {
            let near = branches(&self.moved(&direction, 1.0))?;
            let turns = |(line, ways): &(&Site, &Vec<bool>)| {
                near.get(*line).is_some_and(|other| ways.iter().zip(other).any(|(a, b)| a != b))
            };
            let turned: Vec<Site> = own.iter().filter(turns).map(|(&line, _)| line).collect();
            if !turned.is_empty() {
                let input = input.and_then(|input| self.rates(&direction).enumerate().nth(input));
                probes.push(Probe { input, turned, mismatch: self.mismatch(&direction, evaluate)? });
            }
        }
        self.blame(&own, &probes).map_or(Ok(()), Err)
    }

    fn directions(&self) -> impl Iterator<Item = (Option<usize>, Vec<f64>)> {
        let len = self.x.len();
        let singles = (0..len.min(SINGLE_INPUTS))
            .map(move |input| (Some(input), (0..len).map(|k| f64::from(k == input)).collect::<Vec<_>>()));
        // Signs and sizes with no pattern, so that no symmetry of the closure can hide in them.
        let scattered = |k: usize| {
            let wave = (k as f64 * k as f64 + 1.0).sin();
            (wave + wave.signum()) / 2.0
        };
        let mixed = (0..DIRECTIONS).map(move |n| (None, (n * len..(n + 1) * len).map(scattered).collect()));
        let both_ways = move |(input, forth): (Option<usize>, Vec<f64>)| {
            [1.0, -1.0].map(|sign| (input, forth.iter().map(|part| sign * part).collect()))
        };
        singles.chain(mixed).flat_map(both_ways)
    }

    /// What each input changes by, for each unit of distance along `direction`.
    fn rates(&self, direction: &[f64]) -> impl Iterator<Item = f64> {
        let rate = |(x, part): (&f64, &f64)| if x.is_finite() { part * x.abs().max(1.0) } else { 0.0 };
        self.x.iter().zip(direction).map(rate)
    }

    fn moved(&self, direction: &[f64], steps: f64) -> Vec<f64> {
        self.x.iter().zip(self.rates(direction)).map(|(x, rate)| x + steps * STEP * rate).collect()
    }

    /// The first row whose slope along `direction` is not what differences give.
    ///
    /// They leave `x` itself out, since a jump at `x`, such as an eigenvector's change of sign, is no slope.
    fn mismatch(&self, direction: &[f64], evaluate: Evaluate) -> Result<Option<Mismatch>> {
        let mut found = [(); 4].map(|()| vec![0.0; self.rows]);
        for (steps, found) in (1..).zip(&mut found) {
            evaluate(&self.moved(direction, f64::from(steps)), found)?;
        }
        Ok(self.slopes.chunks(self.x.len()).enumerate().find_map(|(row, slopes)| {
            let moving = slopes.iter().zip(self.rates(direction)).filter(|&(_, rate)| rate != 0.0);
            let claimed: f64 = moving.map(|(slope, rate)| slope * rate).sum();
            let [near, middle, far] = [0, 1, 2].map(|k| (found[k + 1][row] - found[k][row]) / STEP);
            // The nearest difference is centred one and a half steps from `x`.
            let measured = near + 1.5 * (near - middle);
            let from_curvature = 2.0 * (near - middle).abs().max((middle - far).abs());
            let from_rounding = NOISE * found[0][row].abs().max(1.0) / STEP;
            let doubt = from_curvature + TOLERANCE * measured.abs() + from_rounding;
            let agrees = (claimed - measured).abs() <= doubt;
            (doubt.is_finite() && !agrees).then_some(Mismatch { row, claimed, measured })
        }))
    }

    /// The error for the branch that turns most often where slopes differ, and least often where they agree.
    fn blame(&self, own: &Branches, probes: &[Probe]) -> Option<Error> {
        let turns = |line: &Site, differs: bool| {
            let counts = |probe: &&Probe| probe.mismatch.is_some() == differs && probe.turned.contains(line);
            probes.iter().filter(counts).count()
        };
        let suspects = own.keys().filter(|line| turns(line, true) > 0);
        let line = *suspects.min_by_key(|line| (Reverse(turns(line, true)), turns(line, false)))?;
        let probe = probes.iter().find(|probe| probe.mismatch.is_some() && probe.turned.contains(&line))?;
        let Mismatch { row, claimed, measured } = *probe.mismatch.as_ref()?;
        let (along, unit) = match probe.input {
            Some((input, rate)) => (format!("in input {input}"), rate),
            None => ("along a mix of the inputs".to_owned(), 1.0),
        };
        let message = format!(
            "a branch goes another way at points nearby: {} {row} has the slope {:.4e} {along} on the \
             path taken, but {:.4e} there",
            self.row_name,
            claimed / unit + 0.0,
            measured / unit + 0.0,
        );
        let help =
            "start a little way from this point, or give that branch a formula that also holds around it";
        Some(report(ErrorKind::Derivative, message).at(line).help(help).into())
    }
}
