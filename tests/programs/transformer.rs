//! Trains a small transformer to predict the next byte of a text file, and lets it write.

use std::error::Error;

use wengert::prelude::*;

const BYTES: usize = 256;
const WIDTH: usize = 32;
const HEADS: usize = 4;
const CONTEXT: usize = 24;
const BATCH: usize = 16;

#[derive(Tree)]
struct Block {
    attend: Tensor,
    mix: Tensor,
    widen: Tensor,
    narrow: Tensor,
}

#[derive(Tree)]
struct Model {
    tokens: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
}

fn normalised(x: &Tensor) -> Tensor {
    (x - x.mean_over(keep(-1))) * (x.var_over(keep(-1), 0) + 1e-5).rsqrt()
}

impl Block {
    fn apply(&self, x: Tensor) -> Tensor {
        let all = normalised(&x).matmul(&self.attend).reshape((CONTEXT, 3, HEADS, -1));
        let [queries, keys, values] = [0, 1, 2].map(|k| all.slice((.., k)));
        let scores = einsum("qhd,khd->hqk", [&queries, &keys]) / ((WIDTH / HEADS) as f64).sqrt();
        let is_past = ones([CONTEXT, CONTEXT], DType::Bool).tril(0);
        let weights = is_past.select(scores, f64::NEG_INFINITY).softmax(-1);
        let x = x + einsum("hqk,khd->qhd", [&weights, &values]).reshape([CONTEXT, WIDTH]).matmul(&self.mix);
        normalised(&x).matmul(&self.widen).gelu().matmul(&self.narrow) + x
    }
}

impl Model {
    fn new(key: &Tensor) -> Self {
        let mut drawn = 0;
        let mut weights = |shape: [usize; 2]| {
            drawn += 1;
            0.1 * random::normal(&random::fold_in(key, drawn), shape, DType::F32)
        };
        let (tokens, positions) = (weights([BYTES, WIDTH]), weights([CONTEXT, WIDTH]));
        let block = |_| Block {
            attend: weights([WIDTH, 3 * WIDTH]),
            mix: weights([WIDTH, WIDTH]),
            widen: weights([WIDTH, 4 * WIDTH]),
            narrow: weights([4 * WIDTH, WIDTH]),
        };
        Self { tokens, positions, blocks: (0..2).map(block).collect() }
    }

    /// For each position of a context, the log-probability of each next byte.
    fn predict(&self, context: &Tensor) -> Tensor {
        let x = self
            .blocks
            .iter()
            .fold(self.tokens.take(context, 0) + &self.positions, |x, block| block.apply(x));
        normalised(&x).matmul(&self.tokens.t()).log_softmax(-1)
    }
}

pub fn train(path: &str, steps: u32) -> Result<(), Box<dyn Error>> {
    let bytes = std::fs::read(path)?;
    let text = tensor(bytes.iter().map(|&byte| i64::from(byte)).collect::<Vec<_>>());
    let [weights_key, batch_key, sample_key] = random::split(&random::key(0));

    let surprise = |model: &Model, start: &Tensor| {
        let window = text.dynamic_slice(start, CONTEXT + 1, 0);
        -model.predict(&window.slice(..-1)).take_along_axis(&window.slice(1..).expand_dims(1), 1).mean()
    };
    let update = jit(|(model, mean, power, step): &(Model, Model, Model, Tensor)| {
        let starts =
            random::integers(&random::fold_in(&batch_key, step), BATCH, 0..(bytes.len() - CONTEXT) as i64);
        let (loss, slopes) =
            value_and_grad(|model: &Model| vmap(|at: &Tensor| surprise(model, at))(&starts).mean())(model);
        let mean = mean.zip_leaves(&slopes, |mean, slope| 0.9 * mean + 0.1 * slope);
        let power = power.zip_leaves(&slopes, |power, slope| 0.99 * power + 0.01 * slope.square());
        let change = mean.zip_leaves(&power, |mean, power| 0.01 * mean / (power.sqrt() + 1e-8));
        ((model.zip_leaves(&change, |weight, change| weight - change), mean, power, step + 1), loss)
    });

    let model = Model::new(&weights_key);
    let [mean, power] = [(); 2].map(|()| model.map_leaves(Tensor::zeros_like));
    let (mut state, mut loss) = ((model, mean, power, tensor(0_i64)), tensor(0.0_f32));
    for _ in 0..steps {
        (state, loss) = update.call(&state)?;
    }

    let write = jit(|prompt: &Tensor| {
        let next = |context: &Tensor, key: &Tensor| {
            let gumbel = -(-random::uniform(key, BYTES, DType::F32).ln()).ln();
            let byte = (2.0 * state.0.predict(context).slice(-1) + gumbel).argmax();
            (concat([context.slice(1..), byte.reshape(1)], 0), byte)
        };
        scan(prompt, random::keys(&sample_key, 100), next).1
    });
    let written: Vec<u8> =
        write.call(text.slice(..CONTEXT))?.to_vec::<i64>()?.into_iter().map(|byte| byte as u8).collect();
    println!("{loss:.2} nats a byte: {}", String::from_utf8_lossy(&written));
    // Knowing only how common each byte is would give about 3.4.
    assert!(loss.item::<f32>()? < 2.5);
    Ok(())
}
