//! The small pieces that the decompositions and their rules are written in. Each takes real and complex tensors.

use wengert_ir::library::{Derived, Signature, Slot};
use wengert_ir::{self as ir, Binary, Dim, ErrorKind, Op, Reduction, Result, Unary};
use wengert_tape::seam::compose::{Use, binary, cast_like, iota, literal, primitive, reduce_keeping, unary};
use wengert_tape::seam::declare::Delta;
use wengert_tape::seam::{self, type_of};
use wengert_tape::{Tensor, keep};

/// That of an op on a matrix of `m` rows and `n` columns, of which `k` is the lesser.
pub(super) const RECTANGULAR: Signature = Signature {
    takes: ir::DType::is_wide_inexact,
    operands: &[Slot::of("mn")],
    derived: &[Derived { letter: 'k', length: |_, len| Ok(ir::dim::lesser(&len('m'), &len('n'))) }],
    ..Signature::MATRIX
};

/// The rows and columns of the first operand, once it is known to hold matrices that can be decomposed.
pub(super) fn matrix_lengths(this: &Use) -> Result<[Dim; 2]> {
    this.dtypes(ir::DType::is_wide_inexact, "f32, f64, c64 or c128")?;
    this.need(this.1[0].rank()? >= 2, ErrorKind::Shape, || "a matrix")?;
    Ok([-2, -1].map(|axis| this.1[0].dim(axis)))
}

/// As [`matrix_lengths`], for square ones.
pub(super) fn order(this: &Use) -> Result<Dim> {
    let [rows, columns] = matrix_lengths(this)?;
    this.need(rows == columns, ErrorKind::Shape, || "a square matrix")?;
    Ok(rows)
}

/// The results of an op, or its error in the place of each.
pub(super) fn or_failed<const N: usize>(
    results: impl FnOnce() -> Result<Vec<Tensor>>,
    site: ir::Site,
) -> [Tensor; N] {
    match seam::at(Some(site), results) {
        Ok(results) => std::array::from_fn(|k| results[k].clone()),
        Err(error) => std::array::from_fn(|_| seam::failed(ir::error::locate(error.clone(), Some(site)))),
    }
}

pub(super) fn is_complex(x: &Tensor) -> bool {
    type_of(x).is_ok_and(|ty| ty.dtype.is_complex())
}

/// Whether `x` has the precision of `f32`.
pub(super) fn is_single(x: &Tensor) -> bool {
    type_of(x).is_ok_and(|ty| ty.dtype.real() == ir::DType::F32)
}

pub(super) fn epsilon(is_single: bool) -> f64 {
    if is_single { f32::EPSILON.into() } else { f64::EPSILON }
}

/// `x` with the precision of `f64`.
pub(super) fn doubled(x: &Tensor) -> Tensor {
    x.cast(seam::from_ir(if is_complex(x) { ir::DType::C128 } else { ir::DType::F64 }))
}

/// `x` times a real `factor`.
pub(super) fn scaled(x: &Tensor, factor: &Tensor) -> Tensor {
    x * cast_like(factor, x)
}

/// The number of each row of an `n` by `n` matrix, and that of each column.
pub(super) fn positions(n: Dim) -> (Tensor, Tensor) {
    let columns = iota(ir::DType::I32, n);
    (columns.expand_dims(-1), columns)
}

pub(super) fn is_diagonal(n: Dim) -> Tensor {
    let (rows, columns) = positions(n);
    rows.equal(columns)
}

/// The diagonals of square matrices. Unlike a gather, it and its transpose fuse with their neighbours.
pub(super) fn diagonal_of(x: &Tensor) -> Tensor {
    is_diagonal(x.dim(-1)).select(x, 0.0).sum_over(-1)
}

/// The matrices with these diagonals, in the dtype of `like`.
pub(super) fn on_diagonal(values: &Tensor, like: &Tensor) -> Tensor {
    is_diagonal(values.dim(-1)).select(as_row(&cast_like(values, like)), 0.0)
}

pub(super) fn as_row(x: &Tensor) -> Tensor {
    x.expand_dims(-2)
}

pub(super) fn as_column(x: &Tensor) -> Tensor {
    x.expand_dims(-1)
}

pub(super) fn hermitian_part(x: &Tensor) -> Tensor {
    (x + x.adjoint()) * 0.5
}

pub(super) fn skew_part(x: &Tensor) -> Tensor {
    (x - x.adjoint()) * 0.5
}

/// The Hermitian matrix with the lower triangle of `x`, and the real part of its diagonal.
pub(super) fn from_lower(x: &Tensor) -> Tensor {
    let (rows, columns) = positions(x.dim(-1));
    let upper =
        if is_complex(x) { rows.equal(&columns).select(cast_like(&x.real(), x), x.adjoint()) } else { x.t() };
    rows.greater(columns).select(x, upper)
}

/// The greatest magnitude along the last `axes`, which stay with length 1. It is 0 of nothing, and a constant.
pub(super) fn greatest(x: &Tensor, axes: usize) -> Tensor {
    let rank = x.rank().unwrap_or(axes);
    // An axis that may be empty gets a 0.
    let may_be_empty = |axis: usize| ir::dim::number(&x.dim(axis as isize)).is_none_or(|len| len == 0);
    let widths: Vec<[usize; 2]> =
        (0..rank).map(|k| [0, usize::from(k + axes >= rank && may_be_empty(k))]).collect();
    let magnitudes = x.stop_gradient().abs();
    let magnitudes = if widths.contains(&[0, 1]) { magnitudes.pad(widths, 0.0) } else { magnitudes };
    reduce_keeping(Reduction::Max, magnitudes, (rank - axes..rank).collect())
}

/// Whether each matrix of `mask` has a true entry, as `[…, 1, 1]`.
pub(super) fn any_entry(mask: &Tensor) -> Tensor {
    mask.any_over(keep([-2, -1]))
}

pub(super) fn two_to(power: Tensor) -> Tensor {
    binary(Binary::Ldexp, literal(&power, 1.0), power)
}

/// A power of two that brings `magnitude` near 1, and whose reciprocal is finite too.
pub(super) fn unit_scale(magnitude: &Tensor) -> Tensor {
    let most = if is_single(magnitude) { 126.0 } else { 1022.0 };
    two_to(-unary(Unary::Exponent, magnitude.clone()).clamp(-most, most))
}

/// `x / |x|`, and 1 for 0.
pub(super) fn phase(x: &Tensor) -> Tensor {
    if !is_complex(x) {
        return x.less(0.0).select(literal(x, -1.0), 1.0);
    }
    let x = x.equal(0.0).select(1.0, x);
    &x / cast_like(&x.abs(), &x)
}

/// NaN where `mask` holds, and else `other`, in the dtype of `like`.
pub(super) fn nan_or(mask: &Tensor, other: f64, like: &Tensor) -> Tensor {
    mask.select(literal(like, f64::NAN), other)
}

/// `x`, but NaN where `mask` holds. It is linear, and its derivatives are NaN there too.
pub(super) fn nan_where(mask: &Tensor, x: &Tensor) -> Tensor {
    x * nan_or(mask, 1.0, x)
}

/// `value`, with the derivatives of `source`.
pub(super) fn redirect(value: &Tensor, source: Tensor) -> Tensor {
    let shapes = type_of(value).ok().zip(type_of(&source).ok()).map(|(a, b)| (&a.shape, &b.shape));
    let shape = shapes.and_then(|(a, b)| ir::shape::broadcast(a, b)).unwrap_or_default();
    primitive(
        Op::Redirect,
        [value.stop_gradient(), source].map(|x| seam::compose::broadcast(x, shape.clone())),
    )
}

/// The sum of those that there are.
pub(super) fn total(terms: impl IntoIterator<Item = Option<Tensor>>) -> Option<Tensor> {
    terms.into_iter().flatten().reduce(|a, b| a + b)
}

/// Which parts of a delta have an element that is present.
#[derive(Clone)]
pub(super) enum Presence {
    Nowhere,
    Where(Tensor),
    Everywhere,
}

impl Presence {
    /// That of each part of `delta` along `axes`, which go.
    pub(super) fn of(delta: Option<&Delta>, axes: &[isize]) -> Self {
        let Some(delta) = delta else { return Self::Nowhere };
        let sums = |d: Tensor| {
            if axes.is_empty() { d } else { seam::compose::reduce(Reduction::Sum, d.clone(), last(&d, axes)) }
        };
        delta.presence_after(sums).map_or(Self::Everywhere, |presence| Self::Where(presence.not_equal(0.0)))
    }

    /// That of each item of several deltas, which have so many core axes each.
    pub(super) fn of_items(deltas: &[Option<Delta>], core_axes: &[usize]) -> Self {
        let each =
            deltas.iter().zip(core_axes).map(|(delta, &axes)| Self::of(delta.as_ref(), &[-1, -2][..axes]));
        each.fold(Self::Nowhere, Self::or)
    }

    pub(super) fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Everywhere, _) | (_, Self::Everywhere) => Self::Everywhere,
            (Self::Nowhere, other) | (other, Self::Nowhere) => other,
            (Self::Where(a), Self::Where(b)) => Self::Where(a | b),
        }
    }

    /// Where both it and `mask` hold.
    pub(super) fn and(&self, mask: &Tensor) -> Tensor {
        match self {
            Self::Nowhere => mask.zeros_like(),
            Self::Where(own) => own & mask,
            Self::Everywhere => mask.clone(),
        }
    }

    pub(super) fn map(&self, f: impl FnOnce(&Tensor) -> Tensor) -> Self {
        if let Self::Where(mask) = self { Self::Where(f(mask)) } else { self.clone() }
    }

    /// From that of each column, that of each pair of columns.
    pub(super) fn of_pairs(&self) -> Self {
        self.map(|own| as_column(own) | as_row(own))
    }

    /// `values` as a delta, which is absent for the items that it is. They have so many `core_axes`.
    pub(super) fn mark(&self, values: Tensor, core_axes: usize) -> Option<Delta> {
        match self.map(|mask| (0..core_axes).fold(mask.clone(), |mask, _| mask.expand_dims(-1))) {
            Self::Nowhere => None,
            Self::Where(mask) => Some(Delta::plain(values).only_where(&mask, true, true)),
            Self::Everywhere => Some(Delta::plain(values)),
        }
    }
}

fn last(x: &Tensor, axes: &[isize]) -> ir::AxisSet {
    axes.iter().map(|&axis| x.rank().unwrap_or(2).wrapping_add_signed(axis)).collect()
}

/// The elements of delta `k`, with zeros for the absent ones.
pub(super) fn values_of(deltas: &[Option<Delta>], k: usize) -> Option<Tensor> {
    deltas[k].clone().map(Delta::into_values)
}
