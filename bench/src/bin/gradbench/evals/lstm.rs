//! The loss of a stack of recurrent layers with diagonal weights.

use serde_json::Value;
use wengert::Result;
use wengert::prelude::*;

use crate::fields::{Fields, nested, unknown};
use crate::runs::Runs;

type Pair = (Tensor, Tensor);

/// One layer's output at every time. `gates` is `[2, 4, width]`: the weights, then the biases.
fn layer(inputs: &Tensor, gates: &Tensor, start: &Tensor) -> Tensor {
    let gate = |k: i32, x: &Tensor| x * gates.slice((0, k)) + gates.slice((1, k));
    let step = |(hidden, cell): &Pair, (forget, out): &Pair| {
        let cell = cell * forget + gate(1, hidden).sigmoid() * gate(3, hidden).tanh();
        let hidden = out * cell.tanh();
        ((hidden.clone(), cell), hidden)
    };
    scan((start.slice(0), start.slice(1)), (gate(0, inputs).sigmoid(), gate(2, inputs).sigmoid()), step).1
}

fn loss((main, extra): &Pair, (state, sequence): &Pair, layers: usize) -> Tensor {
    let (gates, state) = (main.reshape((layers, 2, 4, -1)), state.reshape((layers, 2, -1)));
    let inputs = sequence.slice(..-1) * extra.slice(0);
    let outputs = (0..layers).fold(inputs, |inputs, k| layer(&inputs, &gates.slice(k), &state.slice(k)));
    let y = outputs * extra.slice(1) + extra.slice(2);
    -(sequence.slice(1..) * (&y - (2.0 + y.exp().sum_over(keep(1))).ln())).mean()
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let x = (
        (input.reals("main_params")?, input.reals("extra_params")?),
        (input.reals("state")?, input.reals("sequence")?),
    );
    let layers = x.0.0.dim(0).get()? / 2;
    let gradient = |(weights, data): &(Pair, Pair)| {
        let (main, extra) = grad(|weights| loss(weights, data, layers))(weights);
        concat([main.flatten(), extra.flatten()], 0)
    };
    match function {
        "objective" => nested(&runs.compiled(|(weights, data)| loss(weights, data, layers), &x)?),
        "jacobian" => nested(&runs.compiled(gradient, &x)?),
        _ => Err(unknown(function)),
    }
}
