//! Differentiates Rust closures and compiles them to native code.

mod cache;
mod function;
mod jit;
mod program;

pub use function::{Function, trace};
pub use jit::{Jit, jit};
pub use wengert_derive::Tree;
pub use wengert_tape::{
    Arg, Axes, AxisIndex, Conv, DType, Data, Dim, Element, Error, ErrorKind, Indices, IntoShape, Keep,
    Objective, Operand, Output, Pullback, Query, Result, Sources, Span, Static, Step, Tape, Tensor, Tree,
    Variable, arange, check_grad, concat, einsum, ensure, eye, find_nan, full, grad, jvp, keep, linspace,
    ones, print, random, select, span, stack, tensor, value_and_grad, vjp, zeros,
};
pub use wengert_tracer::sizes::{placeholder, size};

/// What most programs use: `use wengert::prelude::*`.
pub mod prelude {
    pub use crate::{
        DType, Step, Tape, Tensor, Tree, Variable, arange, concat, einsum, eye, full, grad, jit, jvp, keep,
        linspace, ones, random, select, span, stack, tensor, trace, value_and_grad, vjp, zeros,
    };
}

/// What the code of `#[derive(Tree)]` names. It may change in any release.
#[doc(hidden)]
pub mod __derive {
    pub use wengert_tape::seam::{Parts, Visitor};
}

/// Runs the Rust blocks of the manual as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
}
