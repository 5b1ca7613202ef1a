//! The oracle's ops in terms of the public API, with a file for each family, and the readers of their attributes.

use serde_json::Value;
use wengert::Tensor;

use super::case::{integer, list};

/// Runs one step, given its operands and its attributes.
pub type Run = fn(&[&Tensor], &Value) -> Tensor;

macro_rules! families {
    ($($family:ident,)*) => {
        /// The op of this name, from the first family that has it.
        pub fn lookup(op: &str) -> Option<Run> {
            None$(.or_else(|| $family::lookup(op)))*
        }
    };
}

mod basic;
mod complex;
mod fft;
mod indexing;
mod linalg;
mod special;
mod windows;

// `basic` stays last, so that a family can take over an op that has gained attributes.
families! {
    complex,
    fft,
    indexing,
    special,
    linalg,
    windows,
    basic,
}

pub fn size(json: &Value) -> usize {
    integer(json).try_into().unwrap()
}

pub fn signed(json: &Value) -> isize {
    integer(json).try_into().unwrap()
}

pub fn pair(json: &Value) -> [usize; 2] {
    list(json, size).try_into().unwrap()
}

/// A list of axes, one axis, or all of them for `null`.
pub fn axes(x: &Tensor, json: &Value) -> Vec<isize> {
    match json {
        Value::Null => (0..x.rank().unwrap_or(0) as isize).collect(),
        Value::Array(_) => list(json, signed),
        _ => vec![signed(json)],
    }
}
