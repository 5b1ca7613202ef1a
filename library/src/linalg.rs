//! Matrix decompositions and matrix functions.

use wengert_ir::library::Declaration;

pub(crate) static OPS: &[&Declaration] = &[];
