//! Runs GPT-2 from its own weights: it continues some tokens, fine-tunes on a text with AdamW, and continues again.
//!
//! ```sh
//! cargo run --release --example gpt2 -- model.safetensors 464 3139 286 4881 318
//! ```
//!
//! The file is that of `distilbert/distilgpt2` or `openai-community/gpt2`, and the numbers are token ids. With no
//! arguments it makes a tiny model with random weights.
//!
//! The cache of keys and values and the optimiser's state are passed by value, so each call updates them in place.

use std::time::Instant;

use wengert::DType::{F32, I64};
use wengert::prelude::*;
use wengert::{Result, safetensors};

/// The width of an attention head, in every size of GPT-2.
const HEAD: usize = 64;
const NEW_TOKENS: usize = 20;

/// A matrix and a bias, or the gain and the bias of a layer norm.
#[derive(Tree)]
struct Affine {
    weight: Tensor,
    bias: Tensor,
}

impl Affine {
    fn apply(&self, x: &Tensor) -> Tensor {
        x.matmul(&self.weight) + &self.bias
    }

    fn normalise(&self, x: &Tensor) -> Tensor {
        (x - x.mean_over(keep(-1))) * (x.var_over(keep(-1), 0) + 1e-5).rsqrt() * &self.weight + &self.bias
    }
}

#[derive(Tree)]
struct Block {
    attention_norm: Affine,
    queries_keys_values: Affine,
    mix: Affine,
    mlp_norm: Affine,
    up: Affine,
    down: Affine,
}

#[derive(Tree)]
struct Gpt {
    tokens: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
    last_norm: Affine,
}

/// The keys and the values of each block, as `[heads, positions, HEAD]`.
type Cache = Vec<[Tensor; 2]>;

impl Block {
    /// The block's result for the rows of `x`, which are at the positions from `start`. It adds them to `cache`.
    fn apply(&self, x: &Tensor, start: &Tensor, cache: &mut [Tensor; 2]) -> Tensor {
        let parts = self.queries_keys_values.apply(&self.attention_norm.normalise(x)).split(3, -1);
        let [queries, keys, values] =
            [0, 1, 2].map(|k| parts[k].reshape((x.dim(0), -1, HEAD)).swap_axes(0, 1));
        *cache = [cache[0].dynamic_update(start, &keys, 1), cache[1].dynamic_update(start, &values, 1)];
        let [keys, values] = &*cache;

        let is_seen = (arange(x.dim(0), I64) + start).expand_dims(1).greater_equal(arange(keys.dim(1), I64));
        let weights =
            is_seen.select(queries.matmul(&keys.t()) / (HEAD as f64).sqrt(), f64::NEG_INFINITY).softmax(-1);
        let x = x + self.mix.apply(&weights.matmul(values).swap_axes(0, 1).reshape((x.dim(0), -1)));

        // GPT-2 was trained with this approximation of GELU.
        let h = self.up.apply(&self.mlp_norm.normalise(&x));
        x + self.down.apply(&(0.5 * &h * (1.0 + (0.7978845608028654 * (&h + 0.044715 * h.powi(3))).tanh())))
    }
}

impl Gpt {
    /// The model with so many `layers`, whose tensors `get` finds by their names in GPT-2's file.
    fn assemble(layers: usize, get: &mut dyn FnMut(&str) -> Result<Tensor>) -> Result<Self> {
        let (tokens, positions) = (get("wte.weight")?, get("wpe.weight")?);
        let mut affine = |name: &str| -> Result<Affine> {
            Ok(Affine { weight: get(&format!("{name}.weight"))?, bias: get(&format!("{name}.bias"))? })
        };
        let block = |layer| {
            Ok(Block {
                attention_norm: affine(&format!("h.{layer}.ln_1"))?,
                queries_keys_values: affine(&format!("h.{layer}.attn.c_attn"))?,
                mix: affine(&format!("h.{layer}.attn.c_proj"))?,
                mlp_norm: affine(&format!("h.{layer}.ln_2"))?,
                up: affine(&format!("h.{layer}.mlp.c_fc"))?,
                down: affine(&format!("h.{layer}.mlp.c_proj"))?,
            })
        };
        let blocks = (0..layers).map(block).collect::<Result<_>>()?;
        Ok(Self { tokens, positions, blocks, last_norm: affine("ln_f")? })
    }

    fn load(path: &str) -> Result<Self> {
        let mut file = safetensors::Reader::open(path)?;
        let prefix = if file.contains("transformer.wte.weight") { "transformer." } else { "" };
        let layers = (0..).take_while(|layer| file.contains(&format!("{prefix}h.{layer}.ln_1.bias"))).count();
        Self::assemble(layers, &mut |name| file.tensor(&format!("{prefix}{name}")))
    }

    /// A model of two blocks with one head each, for 50 tokens.
    fn tiny() -> Result<Self> {
        let mut seeds = 0..;
        Self::assemble(2, &mut |name| {
            let [rows, columns] = match name {
                _ if name.contains("ln_") => return Ok(full(HEAD, f32::from(name.ends_with("weight")))),
                "wte.weight" => [50, HEAD],
                _ if name.contains("c_attn") => [HEAD, 3 * HEAD],
                _ => [HEAD, HEAD],
            };
            let key = random::key(seeds.next().unwrap_or_default());
            Ok(if name.ends_with("bias") {
                zeros(columns, F32)
            } else {
                0.1 * random::normal(&key, [rows, columns], F32)
            })
        })
    }

    fn empty_cache(&self, positions: usize) -> Cache {
        let blank = || zeros((self.tokens.dim(1) / HEAD as i64, positions, HEAD), F32);
        self.blocks.iter().map(|_| [blank(), blank()]).collect()
    }

    /// The last state for each of `tokens`, which are at the positions from `start`.
    fn states(&self, tokens: &Tensor, start: &Tensor, cache: &mut Cache) -> Tensor {
        let x = self.tokens.take(tokens, 0) + self.positions.dynamic_slice(start, tokens.dim(0), 0);
        self.last_norm
            .normalise(&self.blocks.iter().zip(cache).fold(x, |x, (block, own)| block.apply(&x, start, own)))
    }

    /// The logits of the token after each of `text`.
    fn logits(&self, text: &Tensor) -> Result<Tensor> {
        let mut cache = self.empty_cache(text.shape()?[0]);
        Ok(self.states(text, &tensor(0_i64), &mut cache).matmul(&self.tokens.t()))
    }

    fn loss(&self, text: &Tensor) -> Result<Tensor> {
        let next = text.slice(1..).expand_dims(1);
        Ok(-self.logits(&text.slice(..-1))?.log_softmax(-1).take_along_axis(&next, 1).mean())
    }
}

/// `prompt`, and then the likeliest token each time.
fn generate(model: &Gpt, prompt: &[i64]) -> Result<Vec<i64>> {
    // It is compiled twice: for the prompt, and for one token.
    let step = jit(|(model, cache, tokens, start): &(Gpt, Cache, Tensor, Tensor)| {
        let mut cache = cache.clone();
        let last = model.states(tokens, start, &mut cache).slice(-1);
        (model.tokens.matmul(&last).argmax_over(0), cache)
    });
    let (mut text, mut cache, mut seen) = (prompt.to_vec(), model.empty_cache(prompt.len() + NEW_TOKENS), 0);
    for _ in 0..NEW_TOKENS {
        let next: Tensor;
        (next, cache) = step.call((model, cache, tensor(text[seen..].to_vec()), tensor(seen as i64)))?;
        seen = text.len();
        text.push(next.item()?);
    }
    Ok(text)
}

/// A model, with running means of its gradient and of that gradient's square.
#[derive(Tree)]
struct AdamW {
    model: Gpt,
    mean: Gpt,
    mean_square: Gpt,
    steps: Tensor,
}

impl AdamW {
    fn step(&self, gradient: &Gpt, rate: f64) -> Self {
        let steps = &self.steps + 1.0;
        let mean = self.mean.zip_leaves(gradient, |mean, g| 0.9 * mean + 0.1 * g);
        let mean_square = self.mean_square.zip_leaves(gradient, |mean, g| 0.999 * mean + 0.001 * g.square());
        let [first, second] = [0.9_f32, 0.999].map(|decay| 1.0 - tensor(decay).powf(&steps));
        let update = mean.zip_leaves(&mean_square, |m, v| m / &first / ((v / &second).sqrt() + 1e-8));
        let model = self.model.zip_leaves(&update, |weight, update| weight - rate * (update + 0.01 * weight));
        Self { model, mean, mean_square, steps }
    }
}

fn fine_tune(model: Gpt, text: &[i64], steps: usize, rate: f64) -> Result<Gpt> {
    let train = jit(|(adam, text): &(AdamW, Tensor)| -> Result<_> {
        let (loss, gradient) = value_and_grad(|model: &Gpt| model.loss(text))(&adam.model)?;
        Ok((adam.step(&gradient, rate), loss))
    });
    let [mean, mean_square] = [(); 2].map(|()| model.map_leaves(Tensor::zeros_like));
    let mut adam = AdamW { model, mean, mean_square, steps: tensor(0.0_f32) };
    for step in 0..steps {
        let start = Instant::now();
        let loss;
        (adam, loss) = train.call((adam, tensor(text.to_vec())))?;
        println!("step {step:2}  loss {loss:.4}  {:.0?}", start.elapsed());
    }
    Ok(adam.model)
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    // `cargo test` passes its own flags and filters on.
    let path = arguments.next().filter(|path| !cfg!(test) || path.ends_with(".safetensors"));
    let given = arguments.filter(|_| path.is_some()).map(|id| id.parse().map_err(wengert::Error::other));
    let given: Vec<i64> = given.collect::<Result<_>>()?;
    let prompt = if given.is_empty() { vec![32, 11, 13] } else { given };
    let (model, steps, rate) = match &path {
        Some(path) => (Gpt::load(path)?, 10, 1e-4),
        None => (Gpt::tiny()?, 30, 3e-3),
    };

    let text = generate(&model, &prompt)?;
    println!("before  {text:?}");
    // Without the cache, the model chooses the same tokens.
    let chosen = jit(|(model, text): &(Gpt, Tensor)| model.logits(text).map(|logits| logits.argmax_over(1)));
    let chosen = chosen.call((&model, tensor(text.clone())))?.to_vec::<i64>()?;
    assert_eq!(chosen[prompt.len() - 1..text.len() - 1], text[prompt.len()..]);

    // It learns to count after the prompt: GPT-2's tokens from 15 to 24 are the digits.
    let lesson: Vec<i64> = prompt.iter().copied().chain((15..25).cycle().take(NEW_TOKENS)).collect();
    let text = generate(&fine_tune(model, &lesson, steps, rate)?, &prompt)?;
    println!("after   {text:?}");
    assert!(path.is_some() || text == lesson);
    Ok(())
}
