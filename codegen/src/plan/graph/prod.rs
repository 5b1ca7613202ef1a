//! Products of many floats, which no order of multiplying can take out of range.
//!
//! Lanes and tasks each multiply their own share of the factors. Of 10 and 0.1 by turns, one share would overflow and
//! another underflow. So the factors' exponents are added apart, and only their fractions, in [1, 2), are multiplied.

use wengert_ir::{AxisSet, Binary, DType, Reduction, Unary};

use super::build::Graph;
use super::{Id, Map, View, identity};
use crate::plan::affine::Affine;

/// The product of so many fractions is finite in `f64`.
const MOST_FRACTIONS: usize = 1000;
/// With so many `f32`s, every partial product is a normal `f64`.
const MOST_SINGLES: usize = 7;

impl Graph {
    /// The product of the floats `x` over `axes`.
    pub(super) fn prod(&mut self, x: Id, axes: AxisSet) -> Id {
        let (dtype, count) = (self[x].dtype, self.factor_count(x, axes));
        if count <= 2 {
            return self.reduce(Reduction::Prod, x, axes);
        }
        let wide = self.cast(x, DType::F64);
        let product = match dtype == DType::F32 && count <= MOST_SINGLES {
            true => self.reduce(Reduction::Prod, wide, axes),
            false => {
                let (fraction, power) = self.scaled_prod(wide, axes);
                self.binary(Binary::Ldexp, fraction, power)
            }
        };
        self.cast(product, dtype)
    }

    fn factor_count(&self, x: Id, axes: AxisSet) -> usize {
        axes.iter().map(|axis| self[x].shape[axis]).product()
    }

    /// The product, as a finite factor and a power of two.
    fn scaled_prod(&mut self, x: Id, axes: AxisSet) -> (Id, Id) {
        let shape = self.shape(x);
        let exponents = self.map(Map::Unary(Unary::Exponent), &[x], DType::F64, &shape);
        let opposites = self.map(Map::Unary(Unary::Neg), &[exponents], DType::F64, &shape);
        let fractions = self.binary(Binary::Ldexp, x, opposites);
        let power = self.reduce(Reduction::Sum, exponents, axes);
        if self.factor_count(x, axes) <= MOST_FRACTIONS {
            return (self.reduce(Reduction::Prod, fractions, axes), power);
        }
        let longest = axes.iter().max_by_key(|&axis| shape[axis]).expect("many factors lie on some axis");
        let fewer = self.prod_of_blocks(fractions, longest);
        let (fraction, more) = self.scaled_prod(fewer, axes);
        (fraction, self.binary(Binary::Add, power, more))
    }

    /// Shortens `axis`, by multiplying the fractions in each block of it.
    fn prod_of_blocks(&mut self, fractions: Id, axis: usize) -> Id {
        let mut shape = self.shape(fractions);
        let (len, block) = (shape[axis], shape[axis].min(MOST_FRACTIONS));
        // Whole blocks, and then one of what is left.
        let runs = [(0, len / block, block), (len - len % block, usize::from(len % block > 0), len % block)];
        let pieces = runs.into_iter().filter(|&(_, count, _)| count > 0).map(|(start, count, size)| {
            let mut blocks = shape.clone();
            blocks[axis] = count;
            blocks.insert(axis + 1, size);
            let mut view: View = identity(&blocks);
            view.remove(axis + 1);
            view[axis] = Affine::constant(start as i64).plus_term(axis, size as i64).plus_term(axis + 1, 1);
            let blocks = self.view(fractions, &view, &blocks);
            self.reduce(Reduction::Prod, blocks, [axis + 1].into_iter().collect())
        });
        let pieces: Vec<Id> = pieces.collect();
        shape[axis] = len.div_ceil(block);
        self.join(&pieces, axis, &shape)
    }
}
