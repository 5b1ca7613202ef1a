//! Derivatives of a function from a list of tensors to a list. The transforms on trees stand on these.

use wengert_ir::Result;
use wengert_kernels::Counted;

use super::delta::Delta;
use super::level::{Mode, Scope};
use super::link::{self, Kind, Link};
use super::sweep::{Records, Sweep};
use crate::Tensor;

/// The reverse rule of a function, at one point.
pub struct ListPullback {
    sources: Vec<Option<Counted<Link>>>,
    targets: Vec<Option<Counted<Link>>>,
    /// How many positions the tape has.
    len: usize,
}

/// Runs `f`, and records what it takes to find the cotangents of the `wanted` primals that are floats.
pub fn vjp(
    primals: &[Tensor],
    wanted: &[bool],
    f: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Result<(Vec<Tensor>, ListPullback)> {
    let scope = Scope::open(Mode::Reverse);
    let level = &scope.level;
    let mut inputs = primals.to_vec();
    let watch = |(input, &wanted): (&mut Tensor, &bool)| {
        (wanted && input.is_float()).then(|| {
            link::attach(input, **level, Kind::node(level.reserve(1), None));
            input.link.clone()
        })?
    };
    let sources = inputs.iter_mut().zip(wanted).map(watch).collect();
    let mut results = f(inputs)?;
    let targets = results.iter_mut().map(|result| link::detach(result, level)).collect();
    Ok((results, ListPullback { sources, targets, len: level.len() }))
}

impl ListPullback {
    /// For each result, whether it depends on a wanted primal.
    pub fn connected(&self) -> Vec<bool> {
        self.targets.iter().map(Option::is_some).collect()
    }

    /// A cotangent for each primal, from one of its type for each result.
    ///
    /// Each is added to its entry of `onto`, which may be empty. The transposes of `dynamic_slice` and
    /// `gather` then update that entry, and touch no more of it than they must.
    pub fn apply(
        &self,
        cotangents: Vec<Option<Delta>>,
        onto: Vec<Option<Delta>>,
    ) -> Result<Vec<Option<Delta>>> {
        self.sweep(self.targets.iter().cloned(), Records::Keep, cotangents, onto)
    }

    /// As [`apply`](Self::apply), but frees each saved value as soon as it has been used.
    pub fn apply_once(
        mut self,
        cotangents: Vec<Option<Delta>>,
        onto: Vec<Option<Delta>>,
    ) -> Result<Vec<Option<Delta>>> {
        let targets = std::mem::take(&mut self.targets);
        self.sweep(targets.into_iter(), Records::Free, cotangents, onto)
    }

    fn sweep(
        &self,
        targets: impl Iterator<Item = Option<Counted<Link>>>,
        records: Records,
        cotangents: Vec<Option<Delta>>,
        onto: Vec<Option<Delta>>,
    ) -> Result<Vec<Option<Delta>>> {
        let mut sweep = Sweep::new(self.len, records);
        for (delta, link) in
            onto.into_iter().zip(self.sources.iter().cloned()).chain(cotangents.into_iter().zip(targets))
        {
            if let Some((link, delta)) = link.zip(delta) {
                sweep.seed(link, delta)?;
            }
        }
        sweep.run(&self.sources)
    }
}

/// Runs `f`, and pushes a tangent of each primal's type through it. Only floats have tangents.
pub fn jvp(
    primals: &[Tensor],
    tangents: Vec<Option<Delta>>,
    f: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Result<(Vec<Tensor>, Vec<Option<Delta>>)> {
    let scope = Scope::open(Mode::Forward);
    let mut inputs = primals.to_vec();
    for (input, tangent) in inputs.iter_mut().zip(tangents) {
        if let Some(tangent) = tangent.filter(|_| input.is_float()) {
            link::attach(input, *scope.level, Kind::Tangent(tangent));
        }
    }
    let mut results = f(inputs)?;
    let links: Vec<_> = results.iter_mut().map(|result| link::detach(result, &scope.level)).collect();
    match link::refusal(links.iter().flatten().map(|link| &**link)) {
        Some(error) => Err(error),
        None => Ok((results, links.iter().map(|link| link.as_ref()?.tangent()).collect())),
    }
}
