//! Tracing, control flow, batching and passes for wengert.
