//! Eager derivatives: a tape of slopes, and the sweeps over it.
//!
//! A sweep first multiplies through every entry, with no branch. That differs from visiting only the
//! entries that matter just where it meets 0 · ∞, so it is done again with care if it ends in a NaN.

use wengert_ir::error::report;
use wengert_ir::{ErrorKind, Result};
use wengert_tape::seam::site;

use crate::outputs::once;
use crate::session::{self, Session, Workspace};
use crate::{Outputs, Real};

/// A tangent or cotangent that is being added up.
trait Sum: Copy + Default {
    const ONE: Self;

    fn add(&mut self, other: Self, slope: f64);
    fn total(self) -> f64;
}

impl Sum for f64 {
    const ONE: Self = 1.0;

    #[inline(always)]
    fn add(&mut self, other: Self, slope: f64) {
        *self += other * slope;
    }

    #[inline(always)]
    fn total(self) -> f64 {
        self
    }
}

/// `None` until the seed reaches it.
impl Sum for Option<f64> {
    const ONE: Self = Some(1.0);

    fn add(&mut self, other: Self, slope: f64) {
        *self = other.map(|other| self.total() + other * slope).or(*self);
    }

    fn total(self) -> f64 {
        self.unwrap_or(0.0)
    }
}

fn seed<S: Sum>(sums: &mut Vec<S>, len: usize, position: usize) -> &mut [S] {
    sums.clear();
    sums.resize(len, S::default());
    sums[position] = S::ONE;
    sums
}

/// Fills `row` with the slopes of `output` in each input.
fn backward<S: Sum>(session: &Session, sums: &mut Vec<S>, output: Real, row: &mut [f64]) {
    let Some(last) = session.position(output).map(|last| last as usize) else { return row.fill(0.0) };
    let len = row.len().max(last + 1);
    let sums = seed(sums, len, last);
    for (position, entry) in session.tape[..len].iter().enumerate().skip(row.len()).rev() {
        let d = sums[position];
        sums[entry.operands[0] as usize].add(d, entry.slopes[0]);
        sums[entry.operands[1] as usize].add(d, entry.slopes[1]);
    }
    row.iter_mut().zip(sums).for_each(|(slope, sum)| *slope = sum.total());
}

/// Fills the row-major `matrix` with a sweep for each output or for each input, whichever are fewer.
fn fill<S: Sum>(session: &Session, sums: &mut Vec<S>, outputs: &[Real], matrix: &mut [f64]) {
    let Some(inputs @ 1..) = matrix.len().checked_div(outputs.len()) else { return };
    if outputs.len() <= inputs {
        let rows = outputs.iter().zip(matrix.chunks_mut(inputs));
        return rows.for_each(|(&output, row)| backward(session, sums, output, row));
    }
    for input in 0..inputs {
        let sums = seed(sums, session.tape.len(), input);
        for (position, entry) in session.tape.iter().enumerate().skip(inputs) {
            let mut d = S::default();
            d.add(sums[entry.operands[0] as usize], entry.slopes[0]);
            d.add(sums[entry.operands[1] as usize], entry.slopes[1]);
            sums[position] = d;
        }
        for (&output, row) in outputs.iter().zip(matrix.chunks_mut(inputs)) {
            row[input] = session.position(output).map_or(0.0, |position| sums[position as usize].total());
        }
    }
}

fn differentiate(workspace: &mut Workspace, matrix: &mut [f64]) {
    let Workspace { session, outputs, sweeps, .. } = workspace;
    fill(session, &mut sweeps.quick, outputs, matrix);
    if matrix.iter().fold(false, |found, slope| found | slope.is_nan()) {
        fill(session, &mut sweeps.careful, outputs, matrix);
    }
}

/// Fails unless a slice that holds `what` has the length that it needs.
#[inline]
pub fn check_len(what: &str, need: usize, got: usize) -> Result<()> {
    if need == got {
        return Ok(());
    }
    let message = format!("{what} must have length {need}, but has length {got}");
    Err(report(ErrorKind::Shape, message).into())
}

/// The value of `f` at `x`. Its gradient is written to `slopes`.
///
/// `f` may branch, loop and recurse as it likes. Once the thread's tape has grown, this allocates nothing.
/// A tape of more than 64 MiB, some one to two million ops, is freed after each call.
#[track_caller]
pub fn gradient<O: Outputs>(f: impl FnOnce(&[Real]) -> O, x: &[f64], slopes: &mut [f64]) -> Result<f64> {
    session::run(&mut once(f), x, None, site(), |workspace| {
        check_len("the slice for the gradient", x.len(), slopes.len())?;
        check_one_output("gradient", workspace.outputs.len())?;
        differentiate(workspace, slopes);
        Ok(workspace.outputs[0].number)
    })
}

/// Fails unless a closure has the one output that the derivative called `name` needs.
#[inline]
pub fn check_one_output(name: &str, outputs: usize) -> Result<()> {
    if outputs == 1 {
        return Ok(());
    }
    let message = format!("`{name}` needs a closure with one output, but got {outputs}");
    Err(report(ErrorKind::Shape, message).help("add them up, or use `jacobian`").into())
}

/// Writes the outputs of `f` at `x` to `values`, and their slopes to `matrix`, a row for each output.
///
/// It sweeps the tape once for each output or once for each input, whichever are fewer.
#[track_caller]
pub fn jacobian<O: Outputs>(
    f: impl FnOnce(&[Real]) -> O,
    x: &[f64],
    values: &mut [f64],
    matrix: &mut [f64],
) -> Result<()> {
    session::run(&mut once(f), x, None, site(), |workspace| {
        copy_outputs(workspace, values)?;
        check_len("the slice for the Jacobian", values.len().saturating_mul(x.len()), matrix.len())?;
        differentiate(workspace, matrix);
        Ok(())
    })
}

/// Writes the outputs of `f` at `x` to `values`.
#[track_caller]
pub fn values<O: Outputs>(f: impl FnOnce(&[Real]) -> O, x: &[f64], values: &mut [f64]) -> Result<()> {
    session::run(&mut once(f), x, None, site(), |workspace| copy_outputs(workspace, values))
}

fn copy_outputs(workspace: &Workspace, values: &mut [f64]) -> Result<()> {
    check_len("the slice for the values", workspace.outputs.len(), values.len())?;
    values.iter_mut().zip(&workspace.outputs).for_each(|(value, output)| *value = output.number);
    Ok(())
}
