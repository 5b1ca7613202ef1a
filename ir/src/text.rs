//! The text form of a function, and the digest that is taken of it.
//!
//! ```text
//! fn slope_0gVq3kXh1Tz(%x: f64[n]) -> f64 {
//!   %0 = exp %x : f64[n]
//!   %1 = sum %0 axes=[0] : f64
//!   return %1
//! }
//! ```
//!
//! Callees come first, once each, and the last function is the one that the text stands for. An
//! attribute that the result's type shows is not repeated. `//` and `#` start comments.
//!
//! Invariant: printing and parsing gives a function with the same digest.

pub(crate) mod lexer;
pub(crate) mod parse;
pub(crate) mod parse_op;
pub(crate) mod print;
#[cfg(test)]
mod tests;

use crate::ErrorKind;

/// The kinds of error that an assertion can report, by name.
const ERROR_KINDS: [(&str, ErrorKind); 22] = [
    ("shape", ErrorKind::Shape),
    ("axis", ErrorKind::Axis),
    ("dtype", ErrorKind::DType),
    ("index", ErrorKind::Index),
    ("division_by_zero", ErrorKind::DivisionByZero),
    ("empty", ErrorKind::Empty),
    ("attribute", ErrorKind::Attribute),
    ("assertion", ErrorKind::Assertion),
    ("out_of_memory", ErrorKind::OutOfMemory),
    ("trace", ErrorKind::Trace),
    ("derivative", ErrorKind::Derivative),
    ("tree", ErrorKind::Tree),
    ("nan", ErrorKind::Nan),
    ("guard", ErrorKind::Guard),
    ("device", ErrorKind::Device),
    ("malformed", ErrorKind::Malformed),
    ("unsupported", ErrorKind::Unsupported),
    ("io", ErrorKind::Io),
    ("not_found", ErrorKind::NotFound),
    ("cancelled", ErrorKind::Cancelled),
    ("other", ErrorKind::Other),
    ("solver", ErrorKind::Solver),
];
