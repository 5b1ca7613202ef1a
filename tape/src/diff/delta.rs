//! Tangents and cotangents, and the arithmetic that keeps an unpicked branch at zero.

use wengert_ir::{Binary, Result, Type};

use crate::Tensor;
use crate::ops::create::filled;
use crate::ops::elementwise::binary;

/// A tangent or a cotangent.
#[derive(Clone, Debug)]
pub struct Delta {
    /// Its value.
    pub tensor: Tensor,
    /// Whether it has left a select. Its zeros then stay zeros, even times an infinite or undefined slope.
    pub masked: bool,
    /// Whether it is known to be all ones, as the seed of a gradient is.
    ones: bool,
}

impl Delta {
    /// A delta of this value.
    #[inline]
    pub fn new(tensor: Tensor, masked: bool) -> Self {
        Self { tensor, masked, ones: false }
    }

    /// The sum of two, which is masked if either is.
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self::new(self.tensor + other.tensor, self.masked || other.masked)
    }

    pub(crate) fn ones(ty: &Type) -> Self {
        Self { tensor: filled(ty, 1.0), masked: false, ones: true }
    }

    /// The same, with nothing known of its value, for code that may change `tensor`.
    pub(crate) fn exposed(self) -> Self {
        Self::new(self.tensor, self.masked)
    }

    /// Applies a linear map.
    #[inline]
    pub(crate) fn map(self, f: impl FnOnce(Tensor) -> Tensor) -> Self {
        Self::new(f(self.tensor), self.masked)
    }

    /// Applies a map that only moves or repeats elements.
    pub(crate) fn rearrange(self, f: impl FnOnce(Tensor) -> Tensor) -> Self {
        Self { tensor: f(self.tensor), ..self }
    }

    #[inline]
    pub(crate) fn negated(self) -> Self {
        self.map(|d| -d)
    }

    #[inline]
    pub(crate) fn times(self, slope: Tensor) -> Self {
        if self.ones && self.tensor.same_type(&slope) {
            return Self::new(slope, false);
        }
        let multiply = if self.masked { Binary::MulMasked } else { Binary::Mul };
        self.map(|d| binary(multiply, d, slope))
    }

    /// A divisor that is broadcast is inverted first, which leaves fewer divisions.
    pub(crate) fn over(self, divisor: Tensor) -> Self {
        match self.masked || !self.tensor.same_type(&divisor) {
            true => self.times(1.0 / divisor),
            false => self.map(|d| d / divisor),
        }
    }

    /// Itself where `mask` is `picked`, and a lasting zero elsewhere.
    pub(crate) fn only_where(self, mask: &Tensor, picked: bool) -> Self {
        Self::new(if picked { mask.select(self.tensor, 0.0) } else { mask.select(0.0, self.tensor) }, true)
    }

    pub(crate) fn checked(self) -> Result<Self> {
        self.tensor.check().map(|()| self.exposed())
    }
}
