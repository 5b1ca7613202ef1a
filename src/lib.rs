//! Differentiates Rust closures and compiles them to native code.
