//! Functions on disk.

mod function;
