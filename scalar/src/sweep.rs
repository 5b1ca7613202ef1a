//! The sweeps over the eager tape: backwards from an output, or forwards from an input.
//!
//! A quick sweep multiplies through every entry, with no branch. That differs from visiting only the
//! entries that matter just where it meets 0 · ∞, so it is done again with care if it ends in a NaN.
//! A tape with calls to tensor functions is always swept with care, since their rules must be told what is absent.

use std::ops::Range;

use wengert_ir::Result;

use crate::Real;
use crate::session::{Entry, Session, Workspace};

/// A tangent or cotangent that is being added up.
trait Delta: Copy + Default {
    const ONE: Self;

    /// Adds `other * slope`.
    fn add(&mut self, other: Self, slope: f64);
    fn number(self) -> f64;
}

impl Delta for f64 {
    const ONE: Self = 1.0;

    #[inline(always)]
    fn add(&mut self, other: Self, slope: f64) {
        *self += other * slope;
    }

    #[inline(always)]
    fn number(self) -> f64 {
        self
    }
}

/// `None` is absent: no path from the seed has reached it.
impl Delta for Option<f64> {
    const ONE: Self = Some(1.0);

    fn add(&mut self, other: Self, slope: f64) {
        *self = other.map(|other| self.number() + other * slope).or(*self);
    }

    fn number(self) -> f64 {
        self.unwrap_or(0.0)
    }
}

/// Fills the row-major `matrix` with the slope of each output in each input.
pub(crate) fn differentiate(workspace: &mut Workspace, matrix: &mut [f64]) -> Result<()> {
    let Workspace { session, outputs, sweeps, .. } = workspace;
    if matrix.is_empty() {
        return Ok(());
    }
    if !session.calls.is_empty() {
        return fill_through_calls(session, &mut sweeps.careful, outputs, matrix);
    }
    fill(session, &mut sweeps.quick, outputs, matrix);
    if matrix.iter().fold(false, |found, slope| found | slope.is_nan()) {
        fill(session, &mut sweeps.careful, outputs, matrix);
    }
    Ok(())
}

/// Sweeps once for each output or once for each input, whichever are fewer.
fn fill<D: Delta>(session: &Session, deltas: &mut Vec<D>, outputs: &[Real], matrix: &mut [f64]) {
    let (tape, inputs) = (&session.tape[..], matrix.len() / outputs.len());
    if outputs.len() > inputs {
        for input in 0..inputs {
            let tangents = seed(deltas, tape.len(), input);
            forward(tape, inputs..tape.len(), tangents);
            write_column(session, tangents, outputs, input, matrix);
        }
        return;
    }
    for (&output, row) in outputs.iter().zip(matrix.chunks_mut(inputs)) {
        let Some(last) = session.position(output).map(|last| last as usize) else {
            row.fill(0.0);
            continue;
        };
        let end = inputs.max(last + 1);
        let cotangents = seed(deltas, end, last);
        backward(tape, inputs..end, cotangents);
        write_row(cotangents, row);
    }
}

/// As [`fill`], with the stretches of the tape between the calls swept in the same way.
#[cold]
fn fill_through_calls(
    session: &Session,
    deltas: &mut Vec<Option<f64>>,
    outputs: &[Real],
    matrix: &mut [f64],
) -> Result<()> {
    let (tape, calls, inputs) = (&session.tape[..], &session.calls, matrix.len() / outputs.len());
    // Going forwards needs each call's Jacobian, which costs a run of its reverse rule for each element it returns.
    let returned: usize = calls.iter().map(|call| call.results.len()).sum();
    if outputs.len() > inputs && returned < outputs.len().saturating_mul(calls.len()) {
        let jacobians = calls.iter().map(|call| call.rows()).collect::<Result<Vec<_>>>()?;
        for input in 0..inputs {
            let (tangents, mut start) = (seed(deltas, tape.len(), input), inputs);
            for (call, rows) in calls.iter().zip(&jacobians) {
                forward(tape, start..call.results.start, tangents);
                for (position, row) in call.results.clone().zip(rows) {
                    let mut tangent = None;
                    row.iter().for_each(|&(argument, slope)| tangent.add(tangents[argument], slope));
                    tangents[position] = tangent;
                }
                start = call.results.end;
            }
            forward(tape, start..tape.len(), tangents);
            write_column(session, tangents, outputs, input, matrix);
        }
        return Ok(());
    }
    for (&output, row) in outputs.iter().zip(matrix.chunks_mut(inputs)) {
        let Some(last) = session.position(output) else {
            row.fill(0.0);
            continue;
        };
        let (cotangents, mut end) = (seed(deltas, tape.len(), last as usize), tape.len());
        for call in calls.iter().rev() {
            backward(tape, call.results.end..end, cotangents);
            for (argument, term) in call.pull_back(&cotangents[call.results.clone()])? {
                cotangents[argument].add(Some(term), 1.0);
            }
            end = call.results.start;
        }
        backward(tape, inputs..end, cotangents);
        write_row(cotangents, row);
    }
    Ok(())
}

/// `len` deltas, of which only that at `position` is 1.
fn seed<D: Delta>(deltas: &mut Vec<D>, len: usize, position: usize) -> &mut [D] {
    deltas.clear();
    deltas.resize(len, D::default());
    deltas[position] = D::ONE;
    deltas
}

#[inline(always)]
fn forward<D: Delta>(tape: &[Entry], stretch: Range<usize>, tangents: &mut [D]) {
    for (position, entry) in stretch.clone().zip(&tape[stretch]) {
        let mut d = D::default();
        d.add(tangents[entry.operands[0] as usize], entry.slopes[0]);
        d.add(tangents[entry.operands[1] as usize], entry.slopes[1]);
        tangents[position] = d;
    }
}

#[inline(always)]
fn backward<D: Delta>(tape: &[Entry], stretch: Range<usize>, cotangents: &mut [D]) {
    for (position, entry) in stretch.clone().zip(&tape[stretch]).rev() {
        let d = cotangents[position];
        cotangents[entry.operands[0] as usize].add(d, entry.slopes[0]);
        cotangents[entry.operands[1] as usize].add(d, entry.slopes[1]);
    }
}

/// The inputs have the first positions.
fn write_row<D: Delta>(cotangents: &[D], row: &mut [f64]) {
    row.iter_mut().zip(cotangents).for_each(|(slope, cotangent)| *slope = cotangent.number());
}

fn write_column<D: Delta>(
    session: &Session,
    tangents: &[D],
    outputs: &[Real],
    input: usize,
    matrix: &mut [f64],
) {
    let inputs = matrix.len() / outputs.len();
    for (&output, row) in outputs.iter().zip(matrix.chunks_mut(inputs)) {
        row[input] = session.position(output).map_or(0.0, |position| tangents[position as usize].number());
    }
}
