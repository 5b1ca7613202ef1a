//! The CPU back end: `lower` → `clif` or `avx` → `link` → `runtime` or `object`.

mod abi;
mod avx;
mod clif;
pub(crate) mod link;
pub(crate) mod lower;
#[cfg(feature = "object")]
pub(crate) mod object;
pub(crate) mod program;
#[expect(unsafe_code, reason = "it runs generated code")]
pub(crate) mod runtime;
pub(crate) mod target;
