//! Functions on disk.

pub(crate) mod function;
