//! The intermediate representation of wengert: types, primitives, shape rules and functions.
//!
//! Invariant: every primitive without an effect is total. It gives some value for any data of the
//! right types, so it may be dropped, shared, moved or run on an idle lane. What can fail on its
//! data, such as an index, is checked by a separate [`Op::Assert`]. A [`Foreign`] call is the one exception.
#![forbid(unsafe_code)]

pub mod artifact;
mod collective;
mod convolution;
pub mod dim;
mod dtype;
mod elementwise;
pub mod error;
mod function;
pub mod library;
mod literal;
pub mod names;
pub mod narrow;
mod op;
pub mod shape;
mod text;
mod types;
mod verify;

pub use collective::{Collective, Exchange};
pub use convolution::{Convolution, Part, Slide};
pub use dim::Dim;
pub use dtype::{DType, Float};
pub use elementwise::{Binary, Unary};
pub use error::{Error, ErrorKind, Result, Site};
pub use function::{Builder, Function, MAX_NESTING, Node, Operands, Value};
pub use half::{bf16, f16};
pub use library::Library;
pub use literal::{Constant, Scalar};
pub use num_complex::Complex;
pub use op::{
    Assertion, Combine, Custom, Foreign, Marks, Op, Reduction, Scan, Span, System, While, Window, WithSize,
};
pub use text::parse::parse;
pub use types::{AxisSet, MAX_RANK, Shape, Type, check_size, shape_of};
pub use verify::verify;
