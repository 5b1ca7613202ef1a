//! Fusion and native code generation for wengert.
