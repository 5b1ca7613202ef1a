//! Densities and samplers on a GPU.

use wengert::prelude::*;
use wengert::stats::*;

use crate::harness::{CHECKED, agrees, data, on_gpu};

#[test]
fn a_model_and_its_samplers_agree_with_the_cpu() {
    let job = |args: &Vec<Tensor>| {
        let (key, x) = (&args[0], &args[1]);
        let counts = random::poisson(key, (), (x * 4.0).exp());
        let ln_density = |x: &Tensor| {
            let (weights, ln_jacobian) = Constraint::simplex().constrain(x);
            let drawn = random::gamma(key, (), x.exp());
            let likelihood = Poisson::from_ln_rate(x).ln_pmf(&counts) + Gamma::new(2.0, 1.0).ln_sf(drawn);
            likelihood.sum() + Categorical::new(&weights).ln_pmf(3) + ln_jacobian
        };
        vec![grad(ln_density)(x), random::categorical(key, 20, x), counts.clone()]
    };
    on_gpu(CHECKED, |gpu| _ = agrees(gpu, &job, &[random::key(1), data(2, &[40], DType::F64)]));
}
