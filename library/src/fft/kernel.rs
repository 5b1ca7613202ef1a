//! The transforms of one line, by rustfft and realfft, in the operand's own precision.

use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};
use wengert_ir::{Float, Result};
use wengert_kernels::library::{Job, zeros};
use wengert_runtime::Element;

use super::meaning::{Kind, is_real_term, scale};
use super::plans::plan;

pub(super) fn run(job: &mut Job<'_>) -> Result<()> {
    match job.operand_type(0).dtype.real().float().expect("a transform takes wide floats, or pairs of them") {
        Float::F32 => run_in::<f32>(job),
        Float::F64 => run_in::<f64>(job),
    }
}

fn run_in<T: FftNum + Element + Default>(job: &mut Job<'_>) -> Result<()>
where
    Complex<T>: Element,
{
    match Kind::of(&job.op) {
        Kind::Complex => complex::<T>(job),
        Kind::FromReals => from_reals::<T>(job),
        Kind::ToReals => to_reals::<T>(job),
    }
}

fn number<T: FftNum>(value: f64) -> T {
    T::from_f64(value).expect("a float rounds to a float")
}

/// The work for each element of a line of length `n`, in bytes moved.
fn cost<T>(n: usize) -> usize {
    2 * size_of::<T>() * (n.ilog2() as usize + 2)
}

fn complex<T: FftNum + Default>(job: &mut Job<'_>) -> Result<()>
where
    Complex<T>: Element,
{
    let (n, is_inverse) = (job.line_len(), job.op.has("inverse"));
    let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
    let plan = plan(job, n, is_inverse, || FftPlanner::<T>::new().plan_fft(n, direction));
    let scale: T = number(scale(&job.op, n));
    job.each_line(
        cost::<T>(n),
        |_| zeros(plan.get_immutable_scratch_len()),
        |scratch, line: &[Complex<T>], terms| {
            plan.process_immutable_with_scratch(line, terms, scratch);
            if scale != T::one() {
                terms.iter_mut().for_each(|term| *term = term.scale(scale));
            }
        },
    )
}

fn from_reals<T: FftNum + Element + Default>(job: &mut Job<'_>) -> Result<()>
where
    Complex<T>: Element,
{
    let n = job.line_len();
    let plan = plan(job, n, false, || RealFftPlanner::<T>::new().plan_fft_forward(n));
    let weights = Weights::<T>::new(job, n, 2.0);
    job.each_line(
        cost::<T>(n) / 2,
        |_| zeros(n).zip(zeros(plan.get_scratch_len())),
        |(reals, scratch), line: &[T], terms| {
            // The plan overwrites its input.
            reals.copy_from_slice(line);
            plan.process_with_scratch(reals, terms, scratch).expect("the lengths are those of the plan");
            weights.apply(terms);
        },
    )
}

fn to_reals<T: FftNum + Element + Default>(job: &mut Job<'_>) -> Result<()>
where
    Complex<T>: Element,
{
    let n = job.op.integer("length") as usize;
    let plan = plan(job, n, true, || RealFftPlanner::<T>::new().plan_fft_inverse(n));
    let weights = Weights::<T>::new(job, n, 0.5);
    job.each_line(
        cost::<T>(n),
        |m| zeros(m).zip(zeros(plan.get_scratch_len())),
        |(terms, scratch), line: &[Complex<T>], reals| {
            terms.copy_from_slice(line);
            weights.apply(terms);
            plan.process_with_scratch(terms, reals, scratch).expect("the real terms have no imaginary part");
        },
    )
}

/// What the terms of a transform of `n` reals are multiplied by.
struct Weights<T> {
    n: usize,
    of_real_terms: T,
    of_other_terms: T,
}

impl<T: FftNum> Weights<T> {
    /// `in_adjoint` is the weight of the terms that stand for two, if the op is an adjoint.
    fn new(job: &Job<'_>, n: usize, in_adjoint: f64) -> Self {
        let (scale, weight) = (scale(&job.op, n), if job.op.has("adjoint") { in_adjoint } else { 1.0 });
        Self { n, of_real_terms: number(scale), of_other_terms: number(scale * weight) }
    }

    /// It also clears the imaginary parts of the real terms.
    fn apply(&self, terms: &mut [Complex<T>]) {
        let ends = [0, terms.len() - 1].map(|k| (k, terms[k].re));
        if self.of_other_terms != T::one() {
            terms.iter_mut().for_each(|term| *term = term.scale(self.of_other_terms));
        }
        for (k, re) in ends.into_iter().filter(|&(k, _)| is_real_term(k, self.n)) {
            terms[k] = Complex::new(re * self.of_real_terms, T::zero());
        }
    }
}
