//! Factorisations and solves of real matrices in their own dtype, for the sizes at which that is much quicker.
//!
//! | Module | For |
//! |---|---|
//! | `lanes` | A batch of small matrices, one in each lane of a vector |
//! | `triangular` | Large Cholesky factors and triangular solves, by the tiles of a product |
//! | `lu` | Large LU factors, by products |
//!
//! They take only *ordinary* matrices: finite, of moderate scale, and not nearly singular. Each says which were not,
//! and those are left to the op's general kernel, which settles every hard case.
//!
//! Invariant: a result depends neither on the other matrices of its batch nor on the number of threads.

pub(crate) mod lanes;
pub(crate) mod lu;
#[cfg(test)]
mod tests;
pub(crate) mod triangular;

/// What is wanted of a square matrix, and perhaps of right-hand sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each has the meaning of the library op of its name")]
pub enum Problem {
    Cholesky,
    Triangular { is_lower: bool, has_diagonal: bool },
    Solve { is_transposed: bool },
    Det,
    SignDet,
    LnAbsDet,
    Cofactor,
}

/// The greatest entry of an ordinary matrix of numbers of so many bytes. Its reciprocal is the least pivot. Between them,
/// nothing that underflows can matter.
fn moderate(bytes: usize) -> f64 {
    if bytes == 4 { 1e12 } else { 1e90 }
}
