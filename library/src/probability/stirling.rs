//! ln(λᵏ e^−λ / k!), the heart of the Poisson and gamma densities, without cancellation.
//!
//! Its three terms each grow as k ln k, while near λ = k their sum is only −½ ln 2πk. So for a large k it is
//! written around the pivot m = k, as `k ln(λ/m) − m (λ/m − 1)` plus a rest that Stirling's series gives. Rounding
//! λ/m is then the same as rounding λ.

use std::f64::consts::TAU;

use wengert_ir::Op;
use wengert_tape::seam::compose::{composed, primitive, raise, reshape};
use wengert_tape::seam::type_of;
use wengert_tape::{DType, Tensor, tensor};

/// From here on [`SERIES`] is right to the last bit of an `f64`.
const LARGE: f64 = 15.0;
/// ln k! − (k ln k − k + ½ ln 2πk), in odd powers of 1/k.
const SERIES: [f64; 6] =
    [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360_360.0];

/// The part that depends only on k, in `f64`.
pub(crate) struct Pivot {
    power: Tensor,
    is_large: Tensor,
    /// m, which is 1 for a small k. Any constant would give the same function.
    at: Tensor,
    rest: Tensor,
}

impl Pivot {
    /// For a count k, which has no derivative.
    pub fn of_count(count: &Tensor) -> Self {
        let factorials = (0..LARGE as u32).map(|k| (1..=k).map(f64::from).product::<f64>());
        let table = tensor(factorials.collect::<Vec<_>>()).ln();
        let ln_factorial = composed(|| {
            // The primitive clamps its positions, and so needs no check.
            let rank = count.rank()?.max(1);
            let operands = [raise(table, rank), raise(count.clamp(0.0, LARGE).cast(DType::I32), rank)];
            Ok(reshape(primitive(Op::Gather { axis: rank - 1 }, operands), type_of(count)?.shape.clone()))
        });
        Self::new(count.clone(), ln_factorial)
    }

    /// For k = `shape` − 1.
    pub fn of_shape(shape: &Tensor) -> Self {
        let mut pivot = Self::new(shape - 1.0, shape.ln_gamma());
        // This is 0 at k = m. It brings the derivatives that the constant m leaves out.
        let power = pivot.is_large.select(&pivot.power, 1.0);
        pivot.rest += &power * (&pivot.at / &power).ln() + (power - &pivot.at);
        pivot
    }

    /// `ln_factorial` is ln k!, which is read only where k is small.
    fn new(power: Tensor, ln_factorial: Tensor) -> Self {
        let is_large = power.greater_equal(LARGE);
        let large = is_large.select(&power, 1.0);
        let inverse = large.recip();
        let square = inverse.square();
        let series = SERIES.iter().rev().fold(square.zeros_like(), |sum, &term| sum * &square + term);
        let by_series = (large.ln() + TAU.ln()) * 0.5 + series * inverse;
        let rest = -is_large.select(by_series, ln_factorial);
        Self { power, is_large, at: large.stop_gradient(), rest }
    }

    /// The value at λ = `rate`.
    pub fn ln_weight(&self, rate: &Tensor) -> Tensor {
        let ratio = rate / &self.at;
        let excess = self.is_large.select(&ratio - 1.0, &ratio);
        self.power.xlogy(&ratio) - excess * &self.at + &self.rest
    }

    /// The value at ln λ = `ln_rate`.
    pub fn ln_weight_of_ln(&self, ln_rate: &Tensor) -> Tensor {
        let ln_ratio = ln_rate - self.at.ln();
        let excess = self.is_large.select(ln_ratio.exp_m1(), ln_ratio.exp());
        self.power.equal(0.0).select(0.0, &ln_ratio) * &self.power - excess * &self.at + &self.rest
    }
}
