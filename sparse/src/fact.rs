//! What is known of a value.

use wengert_runtime::Array;

#[derive(Clone)]
pub(crate) enum Fact {
    Known(Array),
    /// It depends on no column.
    Unknown,
    /// For each element, the set of columns that it depends on.
    Depends(Array),
}

impl Fact {
    pub fn sets(&self) -> Option<&Array> {
        if let Self::Depends(sets) = self { Some(sets) } else { None }
    }

    pub fn known(&self) -> Option<&Array> {
        if let Self::Known(array) = self { Some(array) } else { None }
    }
}
