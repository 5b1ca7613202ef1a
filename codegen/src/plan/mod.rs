//! What every back end shares: the graph, the fusion plan, and the loop IR.

pub(crate) mod affine;
pub(crate) mod dot;
pub(crate) mod fusion;
pub(crate) mod graph;
pub(crate) mod loops;
