//! The adaptive gradient descent of the two nested evals, in either mode of differentiation.

use wengert::prelude::*;
use wengert::{Result, jacobian_forward};

use crate::fields::unknown;

#[derive(Clone, Copy)]
pub enum Mode {
    Forward,
    Reverse,
}

impl Mode {
    /// The outer mode and the inner one, from a name such as `fr`.
    pub fn pair(function: &str) -> Result<[Self; 2]> {
        match function {
            "ff" => Ok([Self::Forward, Self::Forward]),
            "fr" => Ok([Self::Forward, Self::Reverse]),
            "rf" => Ok([Self::Reverse, Self::Forward]),
            "rr" => Ok([Self::Reverse, Self::Reverse]),
            _ => Err(unknown(function)),
        }
    }

    pub fn gradient(self, f: &dyn Fn(&Tensor) -> Tensor, x: &Tensor) -> Tensor {
        match self {
            Self::Forward => jacobian_forward(f)(x),
            Self::Reverse => grad(f)(x),
        }
    }
}

#[derive(Clone, Tree)]
struct Search {
    x: Tensor,
    value: Tensor,
    slope: Tensor,
    rate: Tensor,
    /// The steps that have succeeded in a row at this rate.
    streak: Tensor,
}

pub fn argmin(f: &dyn Fn(&Tensor) -> Tensor, start: &Tensor, mode: Mode) -> Tensor {
    let is_long = |v: &Tensor| v.square().sum().sqrt().greater(1e-5);
    let proposal = |search: &Search| &search.x - &search.rate * &search.slope;
    let goes_on = |search: &Search| is_long(&search.slope) & is_long(&(&search.x - proposal(search)));
    let step = |search: &Search| {
        let (x, streak) = (proposal(search), &search.streak + 1);
        let (value, speeds_up) = (f(&x), streak.equal(10));
        let (rate, streak) =
            (speeds_up.select(2.0 * &search.rate, &search.rate), speeds_up.select(0, streak));
        cond(
            &value.less(&search.value),
            || Search { slope: mode.gradient(f, &x), x: x.clone(), value: value.clone(), rate, streak },
            || Search { rate: &search.rate / 2.0, streak: tensor(0), ..search.clone() },
        )
    };
    let first = Search {
        x: start.clone(),
        value: f(start),
        slope: mode.gradient(f, start),
        rate: tensor(1e-5),
        streak: tensor(0),
    };
    while_loop(&first, goes_on, step).x
}
