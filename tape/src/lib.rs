//! Tensors, dispatch and derivative rules for wengert.
