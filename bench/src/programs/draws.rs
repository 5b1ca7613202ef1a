//! A million draws from each sampler, and a million log-densities and log-tails. `peers/draws.py` has the same.

use wengert::DType::F64;
use wengert::prelude::*;
use wengert::stats::*;

use super::{Described, around, key};

const COUNT: usize = 1_000_000;

/// From a key and a million numbers between 1 and 3, to the result.
type Case = fn(&Tensor, &Tensor) -> Tensor;

#[rustfmt::skip]
pub(super) fn described(name: &str) -> Option<Described> {
    let case: Case = match name {
        "exponential" => |key, _| random::exponential(key, COUNT, F64),
        "gamma" => |key, x| random::gamma(key, (), x),
        "beta" => |key, x| random::beta(key, (), x, x),
        "dirichlet" => |key, x| random::dirichlet(key, (), &x.reshape([-1, 10])),
        "student_t" => |key, x| random::student_t(key, (), x + 5.0),
        "poisson-small" => |key, x| random::poisson(key, (), x),
        "poisson-large" => |key, x| random::poisson(key, (), x * 50.0),
        "binomial-small" => |key, x| random::binomial(key, (), 10, x / 8.0),
        "binomial-large" => |key, x| random::binomial(key, (), 1000, x / 8.0),
        "truncated" => |key, _| random::truncated_normal(key, COUNT, 1.0, 3.0),
        "multivariate" => |key, x| random::multivariate_normal(key, COUNT / 10, &x.slice(..10), &x.slice(..100).reshape([10, 10])),
        "categorical" => |key, x| random::categorical(key, COUNT, &x.slice(..100)),
        "permutation" => |key, _| random::permutation(key, COUNT),
        "choice" => |key, x| random::choice(key, COUNT, x, None),
        "normal-pdf" => |_, x| Normal::new(0.5, 2.0).ln_pdf(x),
        "t-pdf" => |_, x| StudentT::new(4.0, 0.5, 2.0).ln_pdf(x),
        "gamma-pdf" => |_, x| Gamma::new(x, 1.0).ln_pdf(2.0),
        "poisson-pmf" => |_, x| Poisson::new(3.0).ln_pmf((x * 10.0).floor()),
        "gamma-sf" => |_, x| Gamma::new(2.5, 1.0).ln_sf(x),
        _ => return None,
    };
    Some((Box::new(move |inputs| vec![case(&inputs[1], &inputs[0])]), F64, vec![around(2.0, &[COUNT], 1.0), key()]))
}
