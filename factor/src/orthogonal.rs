//! Blocks of Householder reflections, in faer's format, and QR by them.

use faer::dyn_stack::MemStack;
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
    apply_block_householder_transpose_on_the_left_in_place_with_conj as reflect_back,
    make_householder_in_place, upgrade_householder_factor,
};
use faer::linalg::matmul::dot::inner_prod;
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::prelude::{Reborrow, ReborrowMut};
use faer::traits::math_utils::{add, from_f64, mul, mul_real, one};
use faer::{Conj, MatMut, MatRef, Par, unzip, zip};

use crate::work::{Entry, Share, band_width, each_part, scratch, zeros};

/// The most columns that are reflected one by one.
const NARROW: usize = 8;
/// An update of fewer multiply-adds is not worth sharing.
const LEAST_SHARED: usize = 1 << 19;

/// The triangular factors that join reflections into blocks.
pub(crate) struct Factors<T> {
    elements: Vec<T>,
    block: usize,
}

impl<T: Entry> Factors<T> {
    /// For so many reflections of a matrix of `m` rows and `n` columns.
    pub(crate) fn new(count: usize, m: usize, n: usize) -> Option<Self> {
        let block = recommended_block_size::<T>(m, n)
            .max(if n > 4 * NARROW { 2 * NARROW } else { 1 })
            .min(count.max(1));
        Some(Self { elements: zeros(block * count)?, block })
    }

    pub(crate) fn as_mut(&mut self) -> MatMut<'_, T> {
        let count = self.elements.len() / self.block;
        MatMut::from_column_major_slice_mut(&mut self.elements, self.block, count)
    }

    /// Applies the first of the reflections, whose `normals` are columns, to `band`.
    pub(crate) fn apply(&self, normals: MatRef<'_, T>, conj: Conj, band: MatMut<'_, T>) -> Option<()> {
        let count = normals.ncols();
        if count > 0 {
            let factors =
                MatRef::from_column_major_slice(&self.elements[..self.block * count], self.block, count);
            let mut scratch = scratch(reflect_scratch::<T>(normals.nrows(), self.block, band.ncols()))?;
            reflect(normals, factors, conj, band, Par::Seq, MemStack::new(&mut scratch));
        }
        Some(())
    }
}

/// Leaves `r` on and above the diagonal of `a`, and the normals of the reflections below it.
pub(crate) fn triangulate<T: Entry>(a: MatMut<'_, T>, share: Share) -> Option<Factors<T>> {
    let (m, n) = a.shape();
    let mut factors = Factors::new(m.min(n), m, n)?;
    by_panels(a, factors.as_mut(), share).map(|()| factors)
}

fn by_panels<T: Entry>(mut a: MatMut<'_, T>, mut factors: MatMut<'_, T>, share: Share) -> Option<()> {
    let (block, count) = factors.shape();
    for first in (0..count).step_by(block) {
        let width = block.min(count - first);
        let (mut panel, mut later) = a.rb_mut().get_mut(first.., first..).split_at_col_mut(width);
        let mut factor = factors.rb_mut().submatrix_mut(0, first, width, width);
        if width <= NARROW {
            (0..width).for_each(|k| factor[(k, k)] = clear_column(panel.rb_mut().get_mut(k.., k..)));
        } else {
            let mut inner = Factors { elements: zeros::<T>(NARROW * width)?, block: NARROW };
            by_panels(panel.rb_mut(), inner.as_mut(), share)?;
            (0..width).for_each(|k| factor[(k, k)] = inner.as_mut()[(k % NARROW, k)]);
        }
        upgrade_householder_factor(factor.rb_mut(), panel.rb(), width, 1, Par::Seq);

        let (rows, columns) = later.shape();
        let band = if rows * columns * width < LEAST_SHARED { columns.max(1) } else { band_width(columns) };
        let (panel, factor) = (panel.rb(), factor.rb());
        let mut bands = Vec::new();
        while later.ncols() > 0 {
            let columns = band.min(later.ncols());
            let (own, rest) = later.split_at_col_mut(columns);
            bands.push(own);
            later = rest;
        }
        each_part(share, bands, |_, band| {
            let mut scratch = scratch(reflect_scratch::<T>(rows, width, band.ncols()))?;
            reflect_back(panel, factor, Conj::Yes, band, Par::Seq, MemStack::new(&mut scratch));
            Some(())
        })?;
    }
    Some(())
}

/// Reflects `a` so that its first column is 0 below the top, and gives the reflection's divisor.
fn clear_column<T: Entry>(a: MatMut<'_, T>) -> T {
    let (mut head, heads, tail, tails) = a.split_at_mut(1, 1);
    let mut normal = tail.col_mut(0);
    let divisor = make_householder_in_place(&mut head[(0, 0)], normal.rb_mut()).tau;
    for (head, tail) in heads.row_mut(0).iter_mut().zip(tails.col_iter_mut()) {
        let projection = add(head, &inner_prod(normal.rb().transpose(), Conj::Yes, tail.rb(), Conj::No));
        let step = mul_real(&projection, &(-1.0 / divisor));
        *head = add(head, &step);
        zip!(tail, normal.rb()).for_each(|unzip!(x, normal)| *x = add(x, &mul(&step, normal)));
    }
    from_f64(divisor)
}

pub(crate) fn qr<T: Entry>(a: &mut [T], m: usize, q: &mut [T], share: Share) -> Option<()> {
    let (n, k) = (a.len() / m, q.len() / m);
    let factors = triangulate(MatMut::from_column_major_slice_mut(a, m, n), share)?;
    let (normals, width) =
        (MatRef::from_column_major_slice(a, m, n), band_width(k).next_multiple_of(factors.block));
    // `q` is the reflections times the identity, and a band of that is not changed by those of later columns. So late
    // bands cost most. Each follows an early one, and then every run of tasks costs about the same.
    let mut bands: Vec<(usize, &mut [T])> = q.chunks_mut(m * width).enumerate().collect();
    let last = bands.len() - 1;
    bands.sort_by_key(|&(number, _)| number.min(last - number));
    each_part(share, bands, |_, (number, elements)| {
        let (first, end) = (number * width, k.min((number + 1) * width));
        elements.fill(T::default());
        let mut band = MatMut::from_column_major_slice_mut(elements, m, end - first);
        (first..end).for_each(|j| band[(j, j - first)] = one());
        factors.apply(normals.subcols(0, end), Conj::No, band)
    })
}
