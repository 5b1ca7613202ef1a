//! Eight posteriors in the style of Stan's examples, each with its gradient in the loop of a Hamiltonian sampler.
//!
//! `peers/models.py` has the same models and data in JAX.

use wengert::prelude::*;
use wengert::stats::*;

use super::{Described, floats, indices};

/// The gradients in one call.
const STEPS: usize = 100;
const STEP_SIZE: f64 = 1e-3;

/// From the free parameters and the data, to the log-density without the log-Jacobian.
type Model = fn(&mut Unconstrained, &[Tensor]) -> Tensor;

/// The trajectory of the model of this name. Its inputs are the start and then the data.
#[rustfmt::skip]
pub(super) fn described(name: &str) -> Option<Described> {
    let (model, unknowns, data): (Model, usize, _) = match name {
        "hierarchical" => (hierarchical, 89, vec![indices(919, 85), floats(&[919], 1.0), floats(&[919], 1.0)]),
        "hmm" => (hmm, 12, vec![floats(&[500], 3.0)]),
        "gp" => (gaussian_process, 3, vec![floats(&[101], 5.0), floats(&[101], 1.0)]),
        "mixture" => (mixture, 8, vec![floats(&[1000], 3.0)]),
        "irt" => (item_response, 144, vec![indices(2000, 2)]),
        "negbin" => (negative_binomial, 7, vec![floats(&[1000, 5], 1.0), indices(1000, 30)]),
        "lkj" => (correlated, 27, vec![floats(&[200, 6], 1.0)]),
        "censored" => (censored, 7, vec![floats(&[1000, 5], 1.0), floats(&[1000], 1.0)]),
        _ => return None,
    };
    let program = move |inputs: &Vec<Tensor>| trajectory(model, &inputs[0], &inputs[1..]);
    Some((Box::new(program), DType::F64, [floats(&[unknowns], 0.5)].into_iter().chain(data).collect()))
}

/// The position, the momentum and the mean log-density of some leapfrog steps from rest.
fn trajectory(model: Model, start: &Tensor, data: &[Tensor]) -> Vec<Tensor> {
    let ln_density = |x: &Tensor| {
        let mut free = Unconstrained::new(x);
        model(&mut free, data) + free.ln_jacobian()
    };
    let step = |_: &Tensor, [position, momentum, mean]: &[Tensor; 3]| {
        let (value, slope) = value_and_grad(ln_density)(position);
        let momentum = momentum + slope * STEP_SIZE;
        [position + &momentum * STEP_SIZE, momentum, mean + value / STEPS]
    };
    for_loop(STEPS, &[start.clone(), start.zeros_like(), tensor(0.0)], step).into()
}

/// A normal prior about 0. On a positive parameter it is a half-normal one, but for a constant.
fn prior(x: &Tensor, scale: f64) -> Tensor {
    Normal::new(0.0, scale).ln_pdf(x).sum()
}

/// Radon in homes: an intercept for each county, not centred, and one slope.
fn hierarchical(free: &mut Unconstrained, data: &[Tensor]) -> Tensor {
    let (county, floor, y) = (&data[0], &data[1], &data[2]);
    let (offsets, mean, slope) = (free.real(85), free.real(()), free.real(()));
    let [spread, noise] = [(); 2].map(|()| free.take((), &Constraint::positive()));
    let expected = (&offsets * &spread + &mean).take(county, 0) + floor * &slope;
    let priors = prior(&offsets, 1.0) + prior(&mean, 10.0) + prior(&slope, 10.0) + prior(&noise, 1.0);
    priors + Cauchy::new(0.0, 2.5).ln_pdf(&spread) + Normal::new(expected, &noise).ln_pdf(y).sum()
}

/// Three hidden states with normal emissions, summed out by the forward algorithm.
fn hmm(free: &mut Unconstrained, data: &[Tensor]) -> Tensor {
    let moves = free.take([3, 3], &Constraint::simplex());
    let (means, scales) = (free.take(3, &Constraint::ordered()), free.take(3, &Constraint::positive()));
    let (ln_moves, emissions) = (moves.ln(), Normal::new(&means, &scales).ln_pdf(data[0].expand_dims(1)));
    let step = |before: &Tensor, emission: &Tensor| {
        ((before.expand_dims(1) + &ln_moves).logsumexp_over(0) + emission, ())
    };
    let (last, ()) = scan(emissions.slice(0), emissions.slice(1..), step);
    Dirichlet::new(&full(3, 2.0)).ln_pdf(&moves).sum()
        + prior(&means, 5.0)
        + prior(&scales, 2.0)
        + last.logsumexp()
}

/// Regression with a squared exponential kernel, whose latent function is integrated out.
fn gaussian_process(free: &mut Unconstrained, data: &[Tensor]) -> Tensor {
    let (x, y) = (&data[0], &data[1]);
    let [length, height, noise] = [(); 3].map(|()| free.take((), &Constraint::positive()));
    let kernel = ((x.expand_dims(1) - x).square() * (-0.5 / length.square())).exp() * height.square();
    let covariance = kernel + eye(x.dim(0), DType::F64) * noise.square();
    let priors = Gamma::new(5.0, 5.0).ln_pdf(&length) + prior(&height, 1.0) + prior(&noise, 1.0);
    priors + MultivariateNormal::new(0.0, &covariance).ln_pdf(y)
}

/// Three normal components.
fn mixture(free: &mut Unconstrained, data: &[Tensor]) -> Tensor {
    let weights = free.take(3, &Constraint::simplex());
    let (means, scales) = (free.take(3, &Constraint::ordered()), free.take(3, &Constraint::positive()));
    let parts = Normal::new(&means, &scales).ln_pdf(data[0].expand_dims(1)) + weights.ln();
    let priors = Dirichlet::new(&full(3, 2.0)).ln_pdf(&weights) + prior(&means, 5.0) + prior(&scales, 2.0);
    priors + parts.logsumexp_over(1).sum()
}

/// The two-parameter logistic model, of 20 questions and 100 pupils.
fn item_response(free: &mut Unconstrained, data: &[Tensor]) -> Tensor {
    let (ability, difficulty, mean) = (free.real(100), free.real([20, 1]), free.real(()));
    let (sharpness, scales) =
        (free.take([20, 1], &Constraint::positive()), free.take(3, &Constraint::positive()));
    let priors = Cauchy::new(0.0, 2.0).ln_pdf(&scales).sum()
        + prior(&mean, 5.0)
        + Normal::new(0.0, scales.slice(0)).ln_pdf(&ability).sum()
        + Normal::new(&mean, scales.slice(1)).ln_pdf(&difficulty).sum()
        + LogNormal::new(0.0, scales.slice(2)).ln_pdf(&sharpness).sum();
    priors
        + Bernoulli::from_logits((ability - difficulty) * sharpness).ln_pmf(data[0].reshape([20, 100])).sum()
}

/// Regression of counts that vary more than Poisson's.
fn negative_binomial(free: &mut Unconstrained, data: &[Tensor]) -> Tensor {
    let (slopes, intercept, concentration) =
        (free.real(5), free.real(()), free.take((), &Constraint::positive()));
    let priors = prior(&slopes, 2.5) + prior(&intercept, 5.0) + Exponential::new(1.0).ln_pdf(&concentration);
    priors
        + NegativeBinomial::from_ln_mean(data[0].matmul(&slopes) + intercept, concentration)
            .ln_pmf(&data[1])
            .sum()
}

/// Normal vectors, with a prior on their correlations.
fn correlated(free: &mut Unconstrained, data: &[Tensor]) -> Tensor {
    let (mean, scales) = (free.real(6), free.take([6, 1], &Constraint::positive()));
    let factor = free.take([6, 6], &Constraint::cholesky_correlation());
    let priors = prior(&mean, 5.0)
        + Cauchy::new(0.0, 2.5).ln_pdf(&scales).sum()
        + LkjCholesky::new(2.0).ln_pdf(&factor);
    priors + MultivariateNormal::from_cholesky(mean, &(scales * factor)).ln_pdf(&data[0]).sum()
}

/// Regression of readings that an instrument cuts off at ½.
fn censored(free: &mut Unconstrained, data: &[Tensor]) -> Tensor {
    let (x, y) = (&data[0], &data[1]);
    let (slopes, intercept, noise) = (free.real(5), free.real(()), free.take((), &Constraint::positive()));
    let priors = prior(&slopes, 2.5) + prior(&intercept, 5.0) + Exponential::new(1.0).ln_pdf(&noise);
    let reading = Normal::new(x.matmul(&slopes) + intercept, noise);
    priors + y.less(0.5).select(reading.ln_pdf(y), reading.ln_sf(0.5)).sum()
}
