//! Dense decompositions of one matrix, for `f64` and its complex numbers.
//!
//! faer has the products, the reflections, the reductions to tridiagonal and bidiagonal form, and the general
//! eigenproblem. Two parts are our own. faer's divide and conquer loses ten digits where singular values cluster, and
//! its QR drops columns that are nearly dependent. Ours also share their work among threads.
//!
//! This is a crate so that faer is instantiated once, beside the other crates and not after them.
//!
//! A matrix is a slice, column by column. Its entries are finite, and the greatest is near 1 or is 0. A function gives
//! `None` if memory is short or its iteration does not converge.
//!
//! Invariant: work is cut into tasks by the shape alone, so no result depends on the number of threads.
#![forbid(unsafe_code)]

mod basis;
mod chase;
mod divide;
mod general;
mod orthogonal;
mod secular;
mod spectral;
mod work;

use faer::c64;

pub use self::general::eig;
pub use self::work::Share;

/// An element type whose matrices can be decomposed.
pub trait Decompose: Sized {
    /// The ascending eigenvalues of the Hermitian matrix with the lower triangle of `a`, and their vectors.
    ///
    /// Like the other functions, it overwrites `a`.
    fn eigh(a: &mut [Self], values: &mut [f64], vectors: Option<&mut [Self]>, share: Share) -> Option<()>;

    /// The descending singular values of `a`, which has so many `rows`, and its left and right vectors.
    fn svd(
        a: &mut [Self],
        rows: usize,
        values: &mut [f64],
        vectors: Option<[&mut [Self]; 2]>,
        share: Share,
    ) -> Option<()>;

    /// Leaves `r` on and above the diagonal of `a`, which has so many `rows`, and fills `q`.
    fn qr(a: &mut [Self], rows: usize, q: &mut [Self], share: Share) -> Option<()>;
}

macro_rules! decompose {
    ($($element:ty),*) => {$(
        impl Decompose for $element {
            fn eigh(a: &mut [Self], values: &mut [f64], vectors: Option<&mut [Self]>, share: Share) -> Option<()> {
                spectral::eigh(a, values, vectors, share)
            }

            fn svd(
                a: &mut [Self],
                rows: usize,
                values: &mut [f64],
                vectors: Option<[&mut [Self]; 2]>,
                share: Share,
            ) -> Option<()> {
                spectral::svd(a, rows, values, vectors, share)
            }

            fn qr(a: &mut [Self], rows: usize, q: &mut [Self], share: Share) -> Option<()> {
                orthogonal::qr(a, rows, q, share)
            }
        }
    )*};
}

decompose!(f64, c64);
