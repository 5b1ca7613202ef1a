//! Random compositions of ops, sizes and nested functions.
