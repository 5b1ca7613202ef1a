//! What the ops `eigh` and `svd` share: the choice of a kernel, and the rule of their values alone.

use wengert_ir::library::Declaration;
use wengert_ir::{Library, Result};
use wengert_kernels::library::Job;
use wengert_tape::Tensor;
use wengert_tape::seam::declare::{Deltas, Form, Point};
use wengert_tape::seam::{self, Want, apply_all};

use super::matrices::is_single;

/// From so many small matrices on, eager ops across all of them are quicker than faer on each.
const LEAST_UNROLLED_BATCH: usize = 512;

pub(super) const LOOPED: Form = Form::Looped(wengert_tracer::scan_lists);

/// The form in which a kernel runs its op's decomposition, or `None` if it should call faer.
pub(super) fn eager_form(job: &Job<'_>) -> Option<Form> {
    let ty = job.operand_type(0);
    let items =
        ty.shape[..ty.rank() - 2].iter().map(|len| len.get().unwrap_or(0)).fold(1, usize::saturating_mul);
    let has_faer = cfg!(feature = "faer");
    match seam::is_small(&job.op, ty) && (items >= LEAST_UNROLLED_BATCH || !has_faer) {
        true => Some(Form::Unrolled),
        false => (!has_faer).then_some(LOOPED),
    }
}

/// Runs `op` on `a`. The flag tells a decomposition that computes in `f64` how the matrix was rounded.
pub(super) fn run(op: &'static Declaration, a: &Tensor) -> Result<Vec<Tensor>> {
    apply_all(op.op().with("single", is_single(a)), vec![a.clone()])
}

/// The values of `a`: by the op `alone`, or by the `whole` one if a derivative is going to need the vectors.
pub(super) fn values(alone: &'static Declaration, whole: &'static Declaration, a: &Tensor) -> Result<Tensor> {
    Ok(run(if seam::is_tracked(a) { whole } else { alone }, a)?.swap_remove(0))
}

fn first_result(whole: &'static Declaration) -> impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>> {
    move |a| Ok(vec![run(whole, &a[0])?.swap_remove(0)])
}

/// The forward rule of an op that gives the first result of `whole`.
pub(super) fn forward_by(whole: &'static Declaration, at: &Point, tangents: Deltas) -> Result<Deltas> {
    Ok(seam::jvp(std::slice::from_ref(at.operand(0)), tangents.into_vec(), first_result(whole))?.1.into())
}

/// Its reverse rule.
pub(super) fn reverse_by(whole: &'static Declaration, at: &Point, cotangents: Deltas) -> Result<Deltas> {
    let (_, pullback) = seam::vjp(std::slice::from_ref(at.operand(0)), &[Want::Marks], first_result(whole))?;
    Ok(pullback.apply_once(cotangents.into_vec(), Vec::new())?.into())
}

/// The rounding error of the values that `op` finds for `a`, beside the greatest.
pub(super) fn resolution(op: Library, a: &Tensor) -> Result<f64> {
    Ok(super::clusters::resolution(op.has("single"), a.dim(-1).get()?.min(a.dim(-2).get()?)))
}
