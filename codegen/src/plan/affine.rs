//! Integer expressions that are linear in some symbols: axes in a graph, values in the loop IR.
//!
//! Invariant: terms are sorted by symbol and none is zero, so equal expressions compare equal.

use smallvec::SmallVec;

/// `offset + Σ coefficient · symbol`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Affine<S> {
    pub offset: i64,
    pub terms: Terms<S>,
}

pub(crate) type Terms<S> = SmallVec<[(S, i64); 2]>;

/// A position on each axis of a tensor.
pub(crate) type Index<S> = SmallVec<[Affine<S>; 2]>;

impl<S: Copy + Ord> Affine<S> {
    pub fn constant(offset: i64) -> Self {
        Self { offset, terms: SmallVec::new() }
    }

    pub fn symbol(symbol: S) -> Self {
        Self::constant(0).plus_term(symbol, 1)
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.offset)
    }

    pub fn coefficient(&self, symbol: S) -> i64 {
        self.terms.iter().find(|term| term.0 == symbol).map_or(0, |term| term.1)
    }

    pub fn shifted(mut self, distance: i64) -> Self {
        self.offset = self.offset.wrapping_add(distance);
        self
    }

    pub fn plus_term(mut self, symbol: S, coefficient: i64) -> Self {
        match self.terms.binary_search_by_key(&symbol, |term| term.0) {
            Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(coefficient),
            Err(at) => self.terms.insert(at, (symbol, coefficient)),
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }

    /// `self + scale · other`.
    pub fn plus(self, other: &Self, scale: i64) -> Self {
        let shifted = self.shifted(other.offset.wrapping_mul(scale));
        other.terms.iter().fold(shifted, |sum, &(symbol, c)| sum.plus_term(symbol, c.wrapping_mul(scale)))
    }

    /// The address of `index` in memory with these strides.
    pub fn dot(index: &[Self], strides: &[i64]) -> Self {
        index
            .iter()
            .zip(strides)
            .fold(Self::constant(0), |sum, (position, &stride)| sum.plus(position, stride))
    }
}

impl Affine<usize> {
    /// Replaces each axis by its position in `index`.
    pub fn at<S: Copy + Ord>(&self, index: &[Affine<S>]) -> Affine<S> {
        self.terms.iter().fold(Affine::constant(self.offset), |sum, &(axis, c)| sum.plus(&index[axis], c))
    }
}

/// The strides, in elements, of row-major memory.
pub(crate) fn row_major(shape: &[usize]) -> SmallVec<[i64; 4]> {
    let mut strides: SmallVec<[i64; 4]> = shape.iter().map(|_| 1).collect();
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].wrapping_mul(shape[axis] as i64);
    }
    strides
}

/// Calls `visit` with `index` set to each combination of positions on `axes`, in row-major order.
pub(crate) fn each_position<S: Copy + Ord>(
    shape: &[usize],
    axes: &[usize],
    index: &[Affine<S>],
    mut visit: impl FnMut(&Index<S>),
) {
    let mut index: Index<S> = index.into();
    for mut rest in 0..axes.iter().map(|&axis| shape[axis]).product() {
        for &axis in axes.iter().rev() {
            index[axis] = Affine::constant((rest % shape[axis]) as i64);
            rest /= shape[axis];
        }
        visit(&index);
    }
}

/// The index of a tensor's first element.
pub(crate) fn origin<S: Copy + Ord>(rank: usize) -> Index<S> {
    (0..rank).map(|_| Affine::constant(0)).collect()
}

impl<S: Copy> Affine<S> {
    pub fn to_text(&self, name: impl Fn(S) -> String) -> String {
        let term =
            |&(symbol, c): &(S, i64)| if c == 1 { name(symbol) } else { format!("{c}*{}", name(symbol)) };
        let offset = (self.offset != 0 || self.terms.is_empty()).then(|| self.offset.to_string());
        self.terms.iter().map(term).chain(offset).collect::<Vec<_>>().join(" + ").replace("+ -", "- ")
    }
}
