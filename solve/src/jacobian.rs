//! Jacobians, and their factorisations.

use wengert_ir::dim;
use wengert_tape::library::lu::Lu;
use wengert_tape::{Result, Tensor};
use wengert_tracer::jacobian_forward;

use crate::traced::Map;

/// How a solver holds the Jacobian of a closure. It is always derived from the closure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Jacobian {
    /// As a matrix, which is factorised. It suits up to some hundreds of unknowns.
    Dense,
    /// Not at all: GMRES solves with its products. It is for roots and fixed points.
    Products,
}

/// Up to this order, one inverse and products with it are quicker than several solves, since the products fuse.
const LARGEST_INVERTED: i64 = 24;

/// A factorised Jacobian. Its solves have the derivatives of the matrix, and give NaNs if that is singular.
pub(crate) enum Factors {
    Inverse(Tensor),
    Lu(Lu),
}

impl Factors {
    pub fn solve(&self, b: &Tensor) -> Tensor {
        match self {
            Self::Inverse(inverse) => inverse.matmul(b),
            Self::Lu(lu) => lu.solve(b),
        }
    }
}

/// Makes the Jacobians of one function.
pub(crate) enum Factoriser {
    Dense,
}

impl Factoriser {
    /// For functions with the pattern of `f`. There is none for [`Jacobian::Products`].
    pub fn new(jacobian: Jacobian, _f: Map, _like: &Tensor) -> Result<Option<Self>> {
        Ok(match jacobian {
            Jacobian::Dense => Some(Self::Dense),
            Jacobian::Products => None,
        })
    }

    /// The Jacobian of `f` at `x`, and whether its entries are finite.
    pub fn factorise(&self, f: Map, x: &Tensor) -> Result<(Factors, Tensor)> {
        let matrix = jacobian_forward(f)(x)?;
        let factors = match dim::number(&x.dim(0)) {
            Some(..=LARGEST_INVERTED) => Factors::Inverse(matrix.inv()),
            _ => Factors::Lu(matrix.lu()),
        };
        Ok((factors, matrix.is_finite().all()))
    }
}
