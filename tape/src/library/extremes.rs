//! Running maxima and minima, those through indices, and the running `logsumexp` that stands on them.

use std::sync::{Mutex, PoisonError};

use smallvec::smallvec;
use wengert_ir::library::{Core, Declaration, Signature, Slot};
use wengert_ir::{self as ir, Combine, Library, Op, Result};
use wengert_kernels::library::{Job, Kernel, zeros};
use wengert_kernels::order::Ordered;
use wengert_runtime::pool;

use super::derivative::{Deltas, Point, Rule, each_wanted, only, sum_of};
use super::running::{RECURRENCE, as_scan};
use super::sort::{gather, with_ordered};
use super::triangular::with_batch_of;
use super::{Decomposition, Definition, Form};
use crate::diff::delta::ABSENT;
use crate::dispatch::primitive;
use crate::ops::args::Use;
use crate::ops::create::filled;
use crate::ops::shape::{positions, shift};
use crate::rules::{Saves, X, Y, Z};
use crate::{DType, Tensor};

/// The fewest updates of a `scatter_max` that repay a thread.
const UPDATES_FOR_RUN: usize = 1 << 14;

/// `(x)`: the greatest element so far along the axis, or the least if `least`, from its end if `reverse`. NaN sticks.
pub(super) static CUMMAX: Declaration = Declaration {
    name: "cummax",
    signature: Signature { core: Core::Running, flags: &["reverse", "least"], ..Signature::LINE },
    kernel: &Kernel(|job| with_ordered!(run_along, job)),
    definition: &Definition {
        rule: Some(Rule { saves: X.and(Z), forward: follow_leaders, reverse: Some(credit_leaders) }),
        decomposition: Some(Decomposition {
            most_unrolled: 0,
            write: |op, form, x| {
                let step: fn(&Tensor, &[Tensor]) -> Tensor =
                    if op.has("least") { |z, row| z.minimum(&row[0]) } else { |z, row| z.maximum(&row[0]) };
                Ok(vec![as_scan(op, form, x, step)])
            },
        }),
    },
};

/// `(x, updates, indices)`: each row of `x`, raised to every row of `updates` that has its index, or lowered if `least`.
/// NaN wins. Indices are read as a gather's are.
///
/// Tied elements share the derivative evenly. With `yields`, `x` has no share where an update ties with it.
pub(crate) static SCATTER_MAX: Declaration = Declaration {
    name: "scatter_max",
    signature: Signature {
        flags: &["least", "yields"],
        takes: ir::DType::is_number,
        operands: &[Slot::of("nk"), Slot::of("ek"), Slot::typed(ir::DType::I64, "e")],
        results: &[Slot::of("nk")],
        ..Signature::MATRIX
    },
    kernel: &Kernel(|job| with_ordered!(scatter, job)),
    definition: &Definition {
        rule: Some(Rule {
            saves: X.and(Y).and(Z).and(Saves::of_operand(2)),
            forward: average_winners,
            reverse: Some(share_among_winners),
        }),
        decomposition: Some(Decomposition { most_unrolled: 0, write: scatter_in_order }),
    },
};

/// The lesser of the two if `LEAST`, and else the greater. NaN wins.
#[inline(always)]
fn extreme<T: Ordered, const LEAST: bool>(so_far: T, x: T) -> T {
    if x.number().is_nan() {
        // As a branch, this leaves one instruction between a result and the next.
        std::hint::cold_path();
        return x;
    }
    let beats = if LEAST { x < so_far } else { x > so_far };
    if beats { x } else { so_far }
}

fn run_along<T: Ordered>(job: &mut Job<'_>) -> Result<()> {
    match job.op.has("least") {
        true => job.scan(|x| x, |z, _, x| extreme::<T, true>(z, x), |z| z).map(drop),
        false => job.scan(|x| x, |z, _, x| extreme::<T, false>(z, x), |z| z).map(drop),
    }
}

/// For each result, the position of the latest element that it equals.
fn leaders(at: &Point) -> Result<Tensor> {
    let (x, axis, reverse) = (at.operand(0), at.op.axis, at.op.has("reverse"));
    let own = positions(x.dim(axis as isize), axis, x.rank()?);
    let leading = (x.equal(at.result(0)) | x.is_nan()).select(own, if reverse { i64::MAX } else { 0 });
    Ok(primitive(at.op.with("least", reverse).into(), [leading]))
}

fn follow_leaders(at: &Point, tangents: Deltas) -> Result<Deltas> {
    let leaders = leaders(at)?;
    Ok(smallvec![Some(only(tangents).rearrange(|d| gather(&d, &leaders, at.op.axis)))])
}

fn credit_leaders(at: &Point, cotangents: Deltas) -> Result<Deltas> {
    let (leaders, ty) = (leaders(at)?, at.result(0).ty()?);
    let onto_gaps = |d, gap| added(filled(ty, gap), &leaders, d, at.op.axis);
    Ok(smallvec![Some(only(cotangents).with_gaps(at.needs_marks(0), onto_gaps))])
}

fn added(x: Tensor, indices: &Tensor, updates: Tensor, axis: usize) -> Tensor {
    primitive(Op::Scatter { axis, combine: Combine::Add }, [x, indices.clone(), updates])
}

fn scatter<T: Ordered>(job: &mut Job<'_>) -> Result<()> {
    fn update<T: Ordered, const LEAST: bool>(z: &mut [T], updates: &[T], indices: &[i64], width: usize) {
        let rows = (z.len() / width) as i64;
        let row = |index: i64| (if index < 0 { index + rows } else { index }).clamp(0, rows - 1) as usize;
        let meet = |z: &mut T, x: &T| *z = extreme::<T, LEAST>(*z, *x);
        if width == 1 {
            return indices.iter().zip(updates).for_each(|(&index, x)| meet(&mut z[row(index)], x));
        }
        for (&index, update) in indices.iter().zip(updates.chunks_exact(width)) {
            z[row(index) * width..][..width].iter_mut().zip(update).for_each(|(z, x)| meet(z, x));
        }
    }
    // It has no branch, so that it vectorises.
    fn merge<T: Ordered, const LEAST: bool>(z: &mut [T], table: &[T]) {
        for (z, &x) in z.iter_mut().zip(table) {
            let beats = if LEAST { x < *z } else { x > *z };
            *z = if beats | x.number().is_nan() { x } else { *z };
        }
    }
    let (width, is_least) = (job.last_len(0), job.op.has("least"));
    let update = if is_least { update::<T, true> } else { update::<T, false> };
    let merge = if is_least { merge::<T, true> } else { merge::<T, false> };
    job.each_slice(job.last_len(2).saturating_mul(width).saturating_mul(32), |(), item, z: &mut [T]| {
        let (start, updates, indices) = (item.get::<T>(0), item.get::<T>(1), item.get::<i64>(2));
        // A further table is copied and merged, which takes about as long as a third as many updates do.
        let runs =
            pool::threads().min(updates.len() / UPDATES_FOR_RUN).min(1 + updates.len() / z.len().max(1));
        if runs < 2 {
            z.copy_from_slice(start);
            update(z, updates, indices, width);
            return Some(());
        }
        // The result is the same however the updates are cut, so each thread takes a run of them to a table of its own.
        let mut further = zeros::<T>((runs - 1) * z.len())?;
        let own: Vec<_> =
            [&mut *z].into_iter().chain(further.chunks_mut(start.len())).map(Mutex::new).collect();
        pool::run(runs, &|run| {
            let table = &mut **own[run].lock().unwrap_or_else(PoisonError::into_inner);
            let [first, end] =
                [run, run + 1].map(|run| indices.len() / runs * run + indices.len() % runs * run / runs);
            table.copy_from_slice(start);
            update(table, &updates[first * width..end * width], &indices[first..end], width);
        });
        further.chunks(start.len()).for_each(|table| merge(z, table));
        Some(())
    })
}

/// Which elements of a `scatter_max` its results come from.
struct Winners {
    /// The axis of the rows, and the indices as a gather along it takes them.
    axis: usize,
    indices: Tensor,
    /// For the elements of `x`, and for the updates. A NaN equals nothing, so it is the losers that are found.
    loses: [Tensor; 2],
    /// How many elements tie for each result.
    ties: Tensor,
}

impl Winners {
    fn of(at: &Point) -> Result<Self> {
        let (z, axis, indices) = (at.result(0), at.result(0).rank()? - 2, at.operand(2).expand_dims(-1));
        let loses = |x: &Tensor, z: &Tensor| if at.op.has("least") { x.greater(z) } else { x.less(z) };
        let count = |loses: &Tensor| loses.select(z.literal(0.0), 1.0);
        let (mut own, of_updates) =
            (loses(at.operand(0), z), loses(at.operand(1), &gather(z, &indices, axis)));
        let tied_updates = added(z.zeros_like(), &indices, count(&of_updates), axis);
        if at.op.has("yields") {
            own = own | tied_updates.greater(0.0);
        }
        Ok(Self { axis, indices, ties: tied_updates + count(&own), loses: [own, of_updates] })
    }
}

fn average_winners(at: &Point, tangents: Deltas) -> Result<Deltas> {
    let (Winners { axis, indices, loses, ties }, ty) = (Winners::of(at)?, at.result(0).ty()?);
    let total = sum_of(tangents, |k, d| {
        let d = d.only_where(&loses[k], false, true);
        Ok(if k == 0 { d } else { d.map(|d| added(filled(ty, ABSENT), &indices, d, axis)) })
    })?;
    Ok(smallvec![Some(total.over(ties))])
}

fn share_among_winners(at: &Point, cotangents: Deltas) -> Result<Deltas> {
    let Winners { axis, indices, loses, ties } = Winners::of(at)?;
    each_wanted(at, &only(cotangents).over(ties), |k, share| {
        let share = if k == 0 { share } else { share.map(|share| gather(&share, &indices, axis)) };
        Ok(share.only_where(&loses[k], false, at.needs_marks(k)))
    })
}

/// Of the updates to one place the last stays, so they are written from the worst to the best.
fn scatter_in_order(op: Library, _: Form, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (axis, indices, is_least) = (operands[0].rank()? - 2, operands[2].expand_dims(-1), op.has("least"));
    let x = with_batch_of(&with_batch_of(&operands[0], &operands[1])?, &indices)?;
    let updates = with_batch_of(&operands[1], &x)?;
    let merits = match (is_least, updates.is_float()) {
        (false, _) => updates.clone(),
        (true, true) => -&updates,
        (true, false) => !&updates,
    };
    let order = merits.argsort(-2);
    let [indices, updates] = [&indices, &updates].map(|x| gather(x, &order, axis));
    let best = primitive(Op::Scatter { axis, combine: Combine::Replace }, [x.clone(), indices, updates]);
    Ok(vec![if is_least { x.minimum(best) } else { x.maximum(best) }])
}

fn running_extreme(x: &Tensor, axis: usize, is_least: bool) -> Tensor {
    primitive(CUMMAX.op().along(axis).with("least", is_least).into(), [x.clone()])
}

impl Tensor {
    /// The greatest element so far along `axis`. NaN sticks, and of tied elements the latest has the derivative.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// assert_eq!(tensor([1.0, 3.0, 2.0, 5.0]).cummax(0).to_vec::<f64>()?, [1.0, 3.0, 3.0, 5.0]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    pub fn cummax(&self, axis: isize) -> Tensor {
        self.along("cummax", axis, |axis| Ok(running_extreme(self, axis, false)))
    }

    /// As [`cummax`](Self::cummax), for the least element.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// assert_eq!(tensor([3, 5, 2, 4, 1]).cummin(0).to_vec::<i32>()?, [3, 3, 2, 2, 1]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    pub fn cummin(&self, axis: isize) -> Tensor {
        self.along("cummin", axis, |axis| Ok(running_extreme(self, axis, true)))
    }

    /// The [`logsumexp`](Self::logsumexp) of each prefix along `axis`, however far apart the elements are.
    ///
    /// ```
    /// # use wengert::prelude::*;
    /// let sums = tensor([-1000.0, 0.0, 0.0]).logcumsumexp(0);
    /// assert_eq!(sums.to_vec::<f64>()?, [-1000.0, 0.0, 2.0_f64.ln()]);
    /// # Ok::<(), wengert::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "cumlogsumexp")]
    pub fn logcumsumexp(&self, axis: isize) -> Tensor {
        self.along("logcumsumexp", axis, |axis| {
            Use("logcumsumexp", &[self]).floats()?;
            // A running total in `f32` would drift.
            Ok(logcumsumexp(&self.cast(DType::F64), axis)?.cast(self.dtype()?))
        })
    }
}

/// `peak + ln(1 + others)`, where `peak` is the greatest element so far, and `others` adds `exp(x − peak)` over the rest.
///
/// That holds whichever of two tied elements is called the peak, so the derivatives have no kink there.
fn logcumsumexp(x: &Tensor, axis: usize) -> Result<Tensor> {
    let peak = running_extreme(x, axis, false);
    let earlier = shift(&peak, axis, false, f64::NEG_INFINITY)?;
    let leads = x.greater_equal(&earlier);
    // Beside an infinite peak nothing else counts, and the gap to it may be ∞ − ∞.
    let is_endless = peak.stop_gradient().abs().equal(f64::INFINITY);
    let gap = is_endless.select(f64::NEG_INFINITY, leads.select(&earlier, x)) - is_endless.select(0.0, &peak);
    // A new peak scales the others down by this, and the old peak joins them. Any other element just joins them.
    let weight = gap.exp();
    let others = primitive(RECURRENCE.op().along(axis).into(), [leads.select(&weight, 1.0), weight]);
    Ok(peak.equal(f64::NEG_INFINITY).select(f64::NEG_INFINITY, &peak) + others.ln_1p())
}
