//! A chain of growth equations, integrated by the classical Runge–Kutta method.

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use crate::fields::{Fields, nested, unknown};
use crate::runs::Runs;

fn integrate(rates: &Tensor, steps: usize) -> Tensor {
    let h = 2.0 / steps as f64;
    let slope = |y: &Tensor| rates * y.slice(..-1).pad([[1, 0]], 1.0);
    let step = |y: &Tensor, (): &()| {
        let k1 = slope(y);
        let k2 = slope(&(y + h / 2.0 * &k1));
        let k3 = slope(&(y + h / 2.0 * &k2));
        let k4 = slope(&(y + h * &k3));
        (y + h / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4), ())
    };
    Scan::new().steps(steps).run(rates.zeros_like(), (), |y, row| checkpoint(|y| step(y, row))(y)).0
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let (rates, steps) = (input.reals("x")?, input.count("s")?);
    match function {
        "primal" => nested(&runs.compiled(|x| integrate(x, steps), &rates)?),
        "gradient" => nested(&runs.compiled(grad(|x| integrate(x, steps).slice(-1)), &rates)?),
        _ => Err(unknown(function)),
    }
}
