//! Runs code that leaves results in the memory of its inputs.

use wengert_ir::Result;
use wengert_runtime::{Array, Effects, Profile};

use super::Compiled;
use crate::plan::buffers::Donation;

/// Compiled code that may overwrite some of its inputs.
pub struct InPlace {
    pub(crate) compiled: Compiled,
    pub(crate) donations: Vec<Donation>,
    /// For each result, the input that it is left in, if any.
    pub(crate) homes: Vec<Option<usize>>,
}

impl InPlace {
    /// Its results for `inputs`. Afterwards those that were donated hold anything, and results may share them.
    ///
    /// # Panics
    /// Unless each input is contiguous and of its parameter's type, and each donated one is exclusive.
    pub fn run(&self, inputs: &mut [&mut Array], effects: &mut dyn Effects) -> Result<Vec<Array>> {
        let Compiled { params, results, .. } = &self.compiled;
        assert!(inputs.iter().map(|input| input.ty()).eq(params), "the inputs have other types");
        for (input, &donation) in inputs.iter_mut().zip(&self.donations) {
            let fits = if donation == Donation::Never { input.is_contiguous() } else { input.is_exclusive() };
            assert!(fits, "an input is strided, or is donated though it is shared");
        }
        // SAFETY: the inputs have the compiled types, and nothing else reaches those that the code writes. A result
        // that is left in an input has its size, and its dtype or that as pairs. The others are fresh, and kept only once written.
        unsafe {
            let output = |(ty, home): (_, &Option<usize>)| match home.map(|home| &*inputs[home]) {
                Some(input) if input.ty() == ty => Ok(input.clone()),
                Some(input) => input.view(ty, 0, None),
                None => Array::uninit(ty),
            };
            let outputs = results.iter().zip(&self.homes).map(output).collect::<Result<Vec<_>>>()?;
            let addresses =
                inputs.iter().map(|input| &**input).chain(&outputs).map(|array| array.data().cast_const());
            self.compiled.enter(addresses, effects).map(|()| outputs)
        }
    }

    /// Its profile, which starts afresh.
    pub fn take_profile(&self) -> Profile {
        self.compiled.profile()
    }
}
