//! A determinant by expansion in minors, in ordinary Rust on the eager scalar tape.
//!
//! Equal minors are shared between branches, so the work is about `n` · 2ⁿ⁻¹ products rather than `n`!.

use std::iter::Sum;
use std::ops::{Mul, Neg};

use serde_json::Value;
use wengert::{Result, scalar};

use crate::fields::{Fields, refusal, unknown};
use crate::runs::Runs;

/// The tape of a larger matrix would fill gigabytes.
const LARGEST: usize = 22;

fn determinant<T: Copy + Mul<Output = T> + Neg<Output = T> + Sum + From<f64>>(a: &[T], n: usize) -> T {
    // For each set of columns, as bits: the minor of those columns and of as many of the last rows.
    let mut minors = Vec::with_capacity(1 << n);
    minors.push(T::from(1.0));
    for columns in 1..1usize << n {
        let row = &a[(n - columns.count_ones() as usize) * n..];
        let present = (0..n).filter(|column| columns >> column & 1 == 1);
        let products = present.map(|column| row[column] * minors[columns ^ 1 << column]);
        minors
            .push(products.enumerate().map(|(k, product)| if k % 2 == 0 { product } else { -product }).sum());
    }
    minors[minors.len() - 1]
}

pub fn evaluate(function: &str, input: Fields<'_>, runs: &mut Runs) -> Result<Value> {
    let (a, n) = (input.reals("A")?.to_vec::<f64>()?, input.count("ell")?);
    if n > LARGEST || a.len() != n * n {
        return Err(refusal(format!(
            "`ell` must be at most {LARGEST}, and `A` must have its square of entries"
        )));
    }
    let mut slopes = vec![0.0; a.len()];
    match function {
        "primal" => Ok(runs.repeat(|| Ok(determinant(std::hint::black_box(&a), n)))?.into()),
        "gradient" => {
            runs.repeat(|| scalar::gradient(|a| determinant(a, n), &a, &mut slopes)).map(|_| slopes.into())
        }
        _ => Err(unknown(function)),
    }
}
