//! The few computations that need a loop or a table, and so cannot be written over [`Lanes`](super::Lanes).
//!
//! Invariant: they use only IEEE arithmetic, so they give the same bits on every machine.

use super::Routine;
use super::coefficients::{self as fitted, HALF_PI_BITS, TWO_OVER_PI_BITS};
use super::real::{Real, two_to};
use super::special::{BERNOULLI, positive_digamma, positive_ln_gamma};
use crate::simd::Single;

impl Routine {
    /// Its value in one lane of `f64`.
    pub fn evaluate(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Fmod => a % b,
            Self::Sine => sine(a, b as u64),
            Self::Polygamma if (-1.0..=170.0).contains(&a) && a.fract() == 0.0 => polygamma(a as i32, b),
            Self::Polygamma => f64::NAN,
        }
    }

    /// Its value in one lane of `f32`.
    pub fn evaluate_f32(self, a: f32, b: f32) -> f32 {
        self.evaluate(a.into(), b.into()) as f32
    }
}

fn real(x: f64) -> Real<'static, Single<f64, false>> {
    Real(&Single::NEW, x)
}

/// Payne and Hanek's reduction: of the digits of 2 / π, only those that land near the point are multiplied.
fn sine(x: f64, quarters: u64) -> f64 {
    if !(1.0..f64::INFINITY).contains(&x.abs()) {
        return f64::NAN;
    }
    let significand = u128::from(x.to_bits() & ((1 << 52) - 1) | 1 << 52);
    // The first digit that counts is worth two quarter turns.
    let first = (x.abs().to_bits() >> 52) as usize + 62 - 1075;
    let [high, middle, low] = [0, 1, 2].map(|k| {
        let [left, right] = [0, 1].map(|next| u128::from(TWO_OVER_PI_BITS[first / 64 + k + next]));
        ((left << 64 | right) << (first % 64) >> 64) * significand
    });
    // Quarter turns modulo 4, with 126 bits after the point.
    let turns = (high << 64).wrapping_add(middle).wrapping_add(low >> 64);
    let turns = if x < 0.0 { turns.wrapping_neg() } else { turns };
    let quadrant = ((turns.wrapping_add(1 << 125) >> 126) as u64).wrapping_add(quarters);
    let fraction = (turns << 2).cast_signed();

    let zeros = (fraction.unsigned_abs() | 1).leading_zeros();
    let radians = (((fraction.unsigned_abs() << zeros >> 64) * u128::from(HALF_PI_BITS)) >> 2).cast_signed();
    let unit = two_to(-125 - i64::from(zeros)).copysign(fraction as f64);
    let (r, r_low) = (radians as f64 * unit, (radians - radians as f64 as i128) as f64 * unit);

    let z = r * r;
    let value = match quadrant % 2 {
        0 => r + (r * z * fitted::sin(real(z)).1 + r_low * (1.0 - 0.5 * z)),
        _ => 1.0 + (z * fitted::cos(real(z)).1 - r * r_low),
    };
    if quadrant % 4 < 2 { value } else { -value }
}

fn polygamma(order: i32, x: f64) -> f64 {
    let parity = if order % 2 == 0 { -1.0 } else { 1.0 };
    let positive = |x: f64| match order {
        -1 => positive_ln_gamma(real(x)).1,
        0 => positive_digamma(real(x)).1,
        _ => parity * polygamma_magnitude(order, x),
    };
    match x {
        _ if x > 0.0 || x.is_nan() => positive(x),
        _ if x == x.floor() && parity > 0.0 => f64::INFINITY,
        0.0 => -1.0 / x,
        _ if x == x.floor() => f64::NAN,
        // The reflection formula's periodic term is the same at `x` and at its fractional part.
        _ => positive(x - x.floor()) + parity * (positive(x.ceil() - x) - positive(1.0 - x)),
    }
}

/// `n! Σ 1 / (x + k)ⁿ⁺¹` over k ≥ 0, for positive `n` and `x`: the first terms, and Euler–Maclaurin for the rest.
fn polygamma_magnitude(order: i32, x: f64) -> f64 {
    let n = f64::from(order);
    // (n − 1)! / xⁿ.
    let integral = |x: f64| (1..order).fold(1.0 / x, |product, k| product * f64::from(k) / x);
    let terms = (10.0 + 2.0 * n - x).ceil().max(0.0);
    let far = x + terms;
    let series = BERNOULLI.iter().enumerate().rev().fold(0.0, |inner, (k, bernoulli)| {
        let k = 2.0 * k as f64;
        (bernoulli + inner) * (n + k) * (n + k + 1.0) / ((k + 1.0) * (k + 2.0) * far * far)
    });
    let rest = integral(far) * (1.0 + (n / (2.0 * far) + series));
    (0..terms as u32).rev().map(|k| x + f64::from(k)).fold(rest, |sum, x| sum + integral(x) * n / x)
}
