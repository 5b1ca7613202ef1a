//! Buffers, threads and precompiled CPU kernels for wengert.
