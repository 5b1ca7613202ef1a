//! The transforms as matrix products, for targets that have no kernel. They take O(n log n) at any length.

use std::f64::consts::TAU;

use num_complex::Complex;
use wengert_ir::{Library, Result};
use wengert_tape::seam::declare::Form;
use wengert_tape::{DType, Tensor, complex, concat};

use super::fit::fitted;
use super::meaning::{Kind, is_real_term, scale};

/// The longest transform that is one product with a dense matrix.
const MOST_DENSE: usize = 32;

pub(super) fn write(op: Library, _: Form, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (x, kind) = (operands[0].cast(DType::C128), Kind::of(&op));
    if kind == Kind::Complex {
        let (axis, sign) = (op.axis as isize, if op.has("inverse") { 1.0 } else { -1.0 });
        let terms = transform(&x.swap_axes(axis, -1), sign)?.swap_axes(axis, -1);
        return Ok(vec![terms * scale(&op, x.dim(axis).get()?)]);
    }
    let n = op.integer("length") as usize;
    let is_real = Tensor::from_vec((0..=n / 2).map(|k| is_real_term(k, n)).collect(), n / 2 + 1);
    // Only `rfft` and its adjoint count each term once.
    let weight = if (kind == Kind::FromReals) == op.has("adjoint") { 2.0 } else { 1.0 };
    let weighted = |terms: Tensor| {
        let (re, im) = (terms.real() * scale(&op, n), terms.imag() * scale(&op, n));
        complex(is_real.select(&re, &re * weight), is_real.select(0.0, im * weight))
    };
    let last = x.rank()? - 1;
    Ok(vec![match kind {
        Kind::FromReals => weighted(fitted(transform(&x, -1.0)?, last, n / 2 + 1)?),
        _ => transform(&fitted(weighted(x), last, n)?, 1.0)?.real(),
    }])
}

/// Σⱼ x[j] exp(`sign` 2πi jk/n), along the last axis.
fn transform(x: &Tensor, sign: f64) -> Result<Tensor> {
    let n = x.dim(-1).get()?;
    let lines = x.reshape((-1, n));
    let terms = match (2..=MOST_DENSE).rev().find(|radix| n.is_multiple_of(*radix)) {
        _ if n <= MOST_DENSE => lines.matmul(&twiddles([n, n], n, sign)),
        Some(radix) => split(&lines, radix, n / radix, sign)?,
        None => by_convolution(&lines, n, sign)?,
    };
    Ok(terms.reshape(x.shape()?))
}

/// Cooley and Tukey's step: transforms of length `radix`, twiddle factors, and transforms of length `rest`.
fn split(lines: &Tensor, radix: usize, rest: usize, sign: f64) -> Result<Tensor> {
    let first = twiddles([radix, radix], radix, sign).matmul(&lines.reshape((-1, radix, rest)));
    Ok(transform(&(first * twiddles([radix, rest], radix * rest, sign)), sign)?.t())
}

/// Bluestein's method. As 2jk = j² + k² − (k − j)², the transform is a convolution, whose length is a power of two.
fn by_convolution(lines: &Tensor, n: usize, sign: f64) -> Result<Tensor> {
    let len = (2 * n - 1).next_power_of_two();
    let turns = |j: usize| (j as u128).pow(2) % (2 * n as u128);
    let chirp = Tensor::from_vec((0..n).map(|j| root(turns(j) as usize, 2 * n, sign)).collect(), n);
    let filter = concat([fitted(chirp.clone(), 0, len - n + 1)?, chirp.slice(1..).flip(0)], 0).conj();
    let spectrum = transform(&fitted(lines * &chirp, 1, len)?, -1.0)? * transform(&filter, -1.0)?;
    Ok(fitted(transform(&spectrum, 1.0)?, 1, n)? * chirp * (1.0 / len as f64))
}

/// The matrix of exp(`sign` 2πi jk/n).
fn twiddles([rows, columns]: [usize; 2], n: usize, sign: f64) -> Tensor {
    let entries = (0..rows).flat_map(|j| (0..columns).map(move |k| root(j * k % n, n, sign)));
    Tensor::from_vec(entries.collect(), [rows, columns])
}

/// exp(`sign` 2πi k/n), which is exact at the quarter turns.
fn root(k: usize, n: usize, sign: f64) -> Complex<f64> {
    let (quarters, rest) = (4 * k / n, 4 * k % n);
    let turned = Complex::cis(TAU * rest as f64 / (4 * n) as f64) * Complex::<f64>::I.powu(quarters as u32);
    Complex::new(turned.re, sign * turned.im)
}
