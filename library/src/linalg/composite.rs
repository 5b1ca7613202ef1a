//! Ops whose kernel is tensor code.
//!
//! Such an op exists for its derivative rule, which is right where the derivative of that code is not. The code is
//! written once. It runs eagerly as the kernel, and is traced as the decomposition.

use wengert_ir::{Library, Result, Type};
use wengert_kernels::library::{Job, Kernel};
use wengert_runtime::Array;
use wengert_tape::Tensor;
use wengert_tape::seam::declare::Form;
use wengert_tape::seam::{self, from_array, into_array, open_trace};
use wengert_tracer::while_loop;

/// For `most_unrolled`: compiled code always has the decomposition, which then fuses with its neighbours.
pub(super) const ANY_SIZE: usize = i32::MAX as usize;

/// The kernel of an op whose decomposition has one form.
pub(super) static BY_DECOMPOSITION: Kernel = Kernel(|job| decomposed(job, Form::Unrolled));

/// Runs the decomposition of the job's op.
pub(super) fn decomposed(job: &mut Job<'_>, form: Form) -> Result<()> {
    let op = job.op;
    eagerly(job, &|operands, types| {
        seam::decompose(op, form, operands, types).expect("it has a decomposition")
    })
}

/// Runs tensor code that gives the job's results.
pub(super) fn eagerly(job: &mut Job<'_>, write: &Formula<'_>) -> Result<()> {
    job.at_once(&|operands: &[&Array], types| {
        let operands: Vec<Tensor> = operands.iter().map(|&array| from_array(array.clone())).collect();
        seam::outside_traces(|| {
            seam::ignoring_nans(|| write(&operands, types)?.into_iter().map(into_array).collect())
        })
    })
}

/// Runs an op with one result.
pub(super) fn apply<const N: usize>(op: Library, operands: [&Tensor; N]) -> Tensor {
    seam::compose::primitive(op.into(), operands.map(Tensor::clone))
}

/// Whether `mask` is known to be false throughout. A kernel can then skip work that a trace must hold.
pub(super) fn is_never(mask: &Tensor) -> bool {
    open_trace().is_none() && mask.any().item::<bool>().is_ok_and(|any| !any)
}

/// A select, of which a kernel computes only the sides that it needs.
pub(super) fn either(mask: &Tensor, yes: impl FnOnce() -> Tensor, no: impl FnOnce() -> Tensor) -> Tensor {
    match (is_never(mask), is_never(&!mask)) {
        (true, _) => no(),
        (_, true) => yes(),
        _ => mask.select(yes(), no()),
    }
}

/// Applies `step` while some item `is_active`, and at most `limit` times. A kernel loops without tracing.
pub(super) fn iterate<const N: usize>(
    limit: i32,
    mut state: [Tensor; N],
    is_active: impl Fn(&[Tensor; N]) -> Tensor,
    step: impl Fn(&[Tensor; N]) -> [Tensor; N],
) -> [Tensor; N] {
    if open_trace().is_some() {
        type State<const N: usize> = (Tensor, [Tensor; N]);
        let goes_on = |(trips, state): &State<N>| trips.less(limit) & is_active(state).any();
        let start = (wengert_tape::tensor(0_i32), state);
        return while_loop(&start, goes_on, |(trips, state): &State<N>| (trips + 1, step(state))).1;
    }
    for _ in 0..limit {
        if !is_active(&state).any().item::<bool>().unwrap_or(false) {
            break;
        }
        state = step(&state);
    }
    state
}

/// From the operands and the types of the results, to the results.
type Formula<'a> = dyn Fn(&[Tensor], &[Type]) -> Result<Vec<Tensor>> + 'a;
