//! A call to a tensor function, as the eager tape keeps it: where its values are, and its reverse rule.

use std::ops::Range;

use wengert_ir::error::locate;
use wengert_ir::{Result, Site, Type};
use wengert_tape::Tensor;
use wengert_tape::seam::{self, Delta, ListPullback};

/// What a marked delta holds for an absent element. A computed zero is +0.
const ABSENT: f64 = -0.0;

pub(crate) struct TapedCall {
    /// For each element of each argument, its position on the tape, unless it is a constant.
    pub arguments: Vec<Vec<Option<u32>>>,
    /// The positions of the elements of the results that have a type, end to end.
    pub results: Range<usize>,
    /// For each result, its type if it depends on an argument.
    pub result_types: Vec<Option<Type>>,
    pub pullback: ListPullback,
    pub site: Site,
}

impl TapedCall {
    /// A term for the cotangent of each position that `cotangents`, which are those of `results`, reach.
    pub fn pull_back(&self, cotangents: &[Option<f64>]) -> Result<Vec<(usize, f64)>> {
        if cotangents.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }
        seam::outside_traces(|| self.terms(self.seeds(cotangents)?)).map_err(|error| locate(error, self.site))
    }

    fn seeds(&self, mut cotangents: &[Option<f64>]) -> Result<Vec<Option<Delta>>> {
        let mut seeds = vec![None; self.result_types.len()];
        for (seed, ty) in seeds.iter_mut().zip(&self.result_types) {
            let Some(ty) = ty else { continue };
            let own = cotangents.split_off(..ty.count().get()?).expect("each element has a position");
            if own.iter().any(Option::is_some) {
                // Adding +0 turns a computed −0 into +0.
                let marked = own.iter().map(|d| d.map_or(ABSENT, |d| d + 0.0)).collect::<Vec<f64>>();
                *seed = Some(Delta::new(Tensor::from_vec(marked, &ty.shape[..]), true));
            }
        }
        Ok(seeds)
    }

    fn terms(&self, seeds: Vec<Option<Delta>>) -> Result<Vec<(usize, f64)>> {
        let mut terms = Vec::new();
        for (delta, positions) in self.pullback.apply(seeds, Vec::new())?.into_iter().zip(&self.arguments) {
            let Some(delta) = delta else { continue };
            for (term, position) in delta.tensor.to_vec::<f64>()?.into_iter().zip(positions) {
                let is_absent = delta.is_marked && term.to_bits() == ABSENT.to_bits();
                terms.extend(position.filter(|_| !is_absent).map(|position| (position as usize, term)));
            }
        }
        Ok(terms)
    }

    /// The call's Jacobian: for each element of its results, the slope in each position that it depends on.
    pub fn rows(&self) -> Result<Vec<Vec<(usize, f64)>>> {
        let mut seed = vec![None; self.results.len()];
        let row = |element: usize| {
            seed[element] = Some(1.0);
            let row = self.pull_back(&seed);
            seed[element] = None;
            row
        };
        (0..self.results.len()).map(row).collect()
    }
}
