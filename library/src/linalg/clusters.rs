//! Repeated eigenvalues and singular values.
//!
//! A *cluster* is a run of values that rounding cannot tell apart. Its single values and vectors have no derivative,
//! but the space that those vectors span has one. So `eigh` and `svd` give two kinds of result:
//!
//! - A *basis* of each such space, and the *blocks*: the matrix in that basis. Here these equal the vectors and the
//!   diagonal matrix of values, but nearby the blocks fill in, and both stay smooth. The rules read only these, and so
//!   can be differentiated to any order.
//! - The values and vectors that users get. Their rules test whether the program treats a cluster's members alike.
//!
//! That test looks at one cotangent, so it cannot tell a program that no turn of the basis changes from one that is
//! only stationary in this basis. Unit vectors would often be such a point. The vectors of equal values are therefore
//! mixed by a fixed reflection that nothing else knows of.

use wengert_ir::{self as ir, Result};
use wengert_tape::seam::compose::{cast_like, iota, narrow};
use wengert_tape::{Tensor, complex, keep, seam};

use super::composite::is_never;
use super::matrices::{
    Presence, as_column, as_row, epsilon, greatest, is_complex, is_diagonal, is_single, nan_or, phase,
    positions, redirect,
};

/// The number of the cluster of singular values that cannot be told from 0.
pub(super) const NULL: f64 = -1.0;

/// The rounding error of the values of a matrix of order `n`, beside the greatest.
///
/// It does not grow in `f32`, since all but the smallest matrices are decomposed in `f64`.
pub(super) fn resolution(is_single: bool, n: usize) -> f64 {
    epsilon(is_single) * if is_single { 8.0 } else { 16.0 + n as f64 }
}

/// Two cotangents count as equal if they differ by no more than this fraction. It leaves room for a program's rounding.
fn leeway(like: &Tensor) -> f64 {
    epsilon(is_single(like)).powf(0.6)
}

/// The error that rounding the values leaves in any of their `slopes`, even in one that should be 0.
fn noise_in(slopes: &Tensor) -> Tensor {
    greatest(slopes, 1) * (epsilon(is_single(slopes)) * if is_single(slopes) { 32.0 } else { 1024.0 })
}

/// Sorted values, in which those that differ only by rounding have been made equal.
pub(super) struct Spectrum {
    pub values: Tensor,
    /// The number of each value's cluster.
    pub clusters: Tensor,
    is_simple: bool,
}

impl Spectrum {
    pub(super) fn new(values: &Tensor, resolution: f64) -> Result<Self> {
        let (n, axis) = (values.dim(-1), values.rank()? - 1);
        let [earlier, later] = [0, 1].map(|start| narrow(values.clone(), axis, start.into(), &n - 1));
        let is_close = (later - earlier).abs().less_equal(greatest(values, 1) * resolution);
        if is_never(&is_close) {
            let clusters = iota(seam::type_of(values)?.dtype, n).broadcast_to(values.shape()?);
            return Ok(Self { values: values.clone(), clusters, is_simple: true });
        }
        let is_before = iota(ir::DType::I32, &n - 1).less(positions(n).0);
        let clusters = cast_like(&(is_before & !as_row(&is_close)), values).sum_over(-1);
        // A function of equal values has equal slopes, even where those are near 0 and so all rounding error. This
        // tolerance is relative to the value itself, so that the small values of a graded matrix are kept.
        let (own, other) = (as_column(values), as_row(values));
        let is_same = (&own - &other).abs().less_equal(own.abs().minimum(other.abs()) * resolution);
        Ok(Self { values: is_same.select(other, own).min_over(-1), clusters, is_simple: false })
    }

    /// `vectors`, with the columns of equal values mixed.
    pub(super) fn mix(&self, vectors: &Tensor) -> Result<Tensor> {
        if self.is_simple {
            return Ok(vectors.clone());
        }
        let n = self.values.dim(-1);
        let irregular = |step: f64| {
            let multiples = (iota(seam::type_of(&self.values)?.dtype, n.clone()) + 1.0) * step;
            Result::<Tensor>::Ok(&multiples - multiples.floor() + 0.5)
        };
        let normal = irregular(0.618_033_988_749_895)?;
        let normal = if is_complex(vectors) {
            complex(&normal, &(irregular(0.414_213_562_373_095)? - 1.0))
        } else {
            normal
        };
        let is_equal = as_column(&self.values).equal(as_row(&self.values));
        let squared_length = is_equal.select(normal.abs_squared(), 0.0).sum_over(keep(-1));
        let outer = as_column(&normal) * normal.conj() * 2.0 / cast_like(&squared_length, vectors);
        let reflection = is_equal.select(outer, 0.0) - cast_like(&is_diagonal(n), vectors);
        Ok(vectors.matmul(&reflection))
    }
}

/// The factor for each column of `vectors` that makes its greatest entry real and positive, as a row.
///
/// Every kernel and decomposition then gives the same vectors.
pub(super) fn standard_phases(vectors: &Tensor) -> Result<Tensor> {
    let squares = vectors.stop_gradient().abs_squared();
    // Symmetry often makes two entries equal but for rounding. The earlier is taken.
    let rows = as_column(&iota(seam::type_of(&squares)?.dtype, vectors.dim(-2)));
    let scores = squares * ((rows + 1.0).recip() * 0.01 + 1.0);
    let pivots = scores.equal(greatest(&scores.t(), 1).t()).select(vectors, 0.0).sum_over(keep(-2));
    Ok(phase(&pivots).conj())
}

/// The number of each value's cluster, as a rule reads it.
pub(super) struct Clusters<'a>(pub &'a Tensor);

impl Clusters<'_> {
    /// The entries of the blocks.
    pub(super) fn same(&self) -> Tensor {
        as_column(self.0).equal(as_row(self.0))
    }

    /// Those off the diagonal.
    pub(super) fn pairs(&self) -> Tensor {
        self.same() & !is_diagonal(self.0.dim(-1))
    }

    /// The values that are not alone.
    pub(super) fn repeated(&self) -> Tensor {
        self.pairs().any_over(-1)
    }

    pub(super) fn null(&self) -> Tensor {
        self.0.equal(NULL)
    }

    /// What the cotangent of the blocks gets from that of the vectors: 0, or NaN if the program is not smooth.
    ///
    /// `turns` is its slope as each vector turns towards each other one, which must vanish within a cluster. `sizes` is
    /// the size of each vector's cotangent, and `reached` says which of those are present.
    pub(super) fn turn_within(
        &self,
        turns: &Tensor,
        sizes: &Tensor,
        reached: &Presence,
        of: &Values,
    ) -> Tensor {
        let is_read = reached.of_pairs().and(&self.pairs());
        let mut fails =
            turns.stop_gradient().abs().greater((as_column(sizes) + as_row(sizes)) * leeway(turns));
        if let Some(slopes) = of.slopes {
            // The vectors of values that are close but not equal have not been mixed, so equal slopes prove nothing.
            let differ = as_column(of.values).not_equal(as_row(of.values));
            fails = fails | are_unequal(slopes) | of.reached.of_pairs().and(&differ);
        }
        undefined(&(&is_read & fails), &is_read, turns)
    }
}

/// The values of a decomposition, and their cotangent.
pub(super) struct Values<'a> {
    pub values: &'a Tensor,
    pub slopes: Option<&'a Tensor>,
    pub reached: Presence,
}

/// For each pair of `slopes`, whether they differ by more than rounding.
pub(super) fn are_unequal(slopes: &Tensor) -> Tensor {
    let (differences, sizes) = (as_column(slopes) - as_row(slopes), slopes.stop_gradient().abs());
    let allowed = as_column(&sizes).maximum(as_row(&sizes)) * leeway(slopes) + as_column(&noise_in(slopes));
    differences.stop_gradient().abs().greater(allowed)
}

/// For each of `slopes`, whether it is more than rounding.
pub(super) fn are_not_zero(slopes: &Tensor) -> Tensor {
    slopes.stop_gradient().abs().greater(noise_in(slopes))
}

/// The quotient of `numerator` and 0 where it `is_needed`, and 0 elsewhere.
///
/// It is taken to be 0 unless it `fails`. That was tested at this point only, so its derivatives are NaN.
pub(super) fn undefined(fails: &Tensor, is_needed: &Tensor, numerator: &Tensor) -> Tensor {
    redirect(&nan_or(fails, 0.0, numerator), is_needed.select(numerator * f64::NAN, 0.0))
}

/// The divided differences of `slopes` between `pairs` of repeated values.
pub(super) fn divided_differences(pairs: &Tensor, slopes: &Tensor) -> Tensor {
    undefined(&(pairs & are_unequal(slopes)), pairs, &(as_column(slopes) - as_row(slopes)))
}
