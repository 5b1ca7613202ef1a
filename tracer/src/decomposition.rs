//! Traces the decomposition of a library op.

use wengert_ir::{Function, Library, Result, Site, Type, shape};
use wengert_tape::seam::{self, Form};

use crate::record::trace_closed;

/// A function of core ops that does what `op` does on operands of these `types`, unless it has no decomposition.
/// Its nodes belong to the user's line `site`.
pub(crate) fn decomposition(
    op: Library,
    form: Form,
    types: &[Type],
    site: Option<Site>,
) -> Option<Result<Function>> {
    let mut exists = true;
    let trace = || {
        let results = shape::infer_all(&op.into(), &types.iter().collect::<Vec<_>>())?;
        trace_closed(op.declaration.name, types.to_vec(), |operands| {
            let values = seam::at(site, || seam::decompose(op, form, &operands, &results));
            exists = values.is_some();
            values.unwrap_or(Ok(Vec::new()))
        })
    };
    let function = seam::outside_traces(|| seam::ignoring_nans(trace));
    exists.then_some(function)
}
