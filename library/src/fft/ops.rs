//! The three transforms of one axis, and their derivatives.
//!
//! Each is linear, and its adjoint is another of them. So scaling and weights are flags, and cost no pass of their own:
//!
//! | Flag | Effect |
//! |---|---|
//! | `inverse` | The kernel of `fft` is exp(+2πi jk/n). |
//! | `divided`, `unitary` | Divides by n, or by √n. |
//! | `adjoint` | Makes `rfft` the adjoint of `irfft`, by doubling the terms that stand for two, and `irfft` that of `rfft`, by halving them. |

use smallvec::smallvec;
use wengert_ir::library::{Declaration, Derived, LengthOf, Signature, Slot};
use wengert_ir::{DType, Dim, Library, Result};
use wengert_kernels::library::Kernel;
use wengert_tape::seam::compose::primitive;
use wengert_tape::seam::declare::{Decomposition, Definition, Deltas, NOTHING, Rule, only};

use super::decomposition;
#[cfg(feature = "fft")]
use super::kernel::run;
use super::meaning::Kind;

pub(crate) static OPS: &[&Declaration] = &[&FFT, &RFFT, &IRFFT];

/// `(x)`: the transform of complex numbers along the axis.
pub(super) static FFT: Declaration = Declaration {
    name: "fft",
    signature: Signature {
        flags: &["inverse", "divided", "unitary"],
        takes: DType::is_complex,
        linear_in: Some(0),
        ..Signature::LINE
    },
    kernel: &Kernel(run),
    definition: &TRANSFORM,
};

/// `(x)`: the terms 0 to ⌊`length`/2⌋ of the transform of `length` reals.
pub(super) static RFFT: Declaration = Declaration {
    name: "rfft",
    signature: Signature {
        takes: DType::is_wide_float,
        operands: &[Slot::of("n")],
        results: &[Slot::complex("m")],
        ..REAL
    },
    kernel: &Kernel(run),
    definition: &TRANSFORM,
};

/// `(terms)`: the `length` reals that have those terms, times `length`.
pub(super) static IRFFT: Declaration = Declaration {
    name: "irfft",
    signature: Signature {
        takes: DType::is_complex,
        operands: &[Slot::of("m")],
        results: &[Slot::real("n")],
        ..REAL
    },
    kernel: &Kernel(run),
    definition: &TRANSFORM,
};

const REAL: Signature = Signature {
    flags: &["adjoint", "divided", "unitary"],
    integers: &["length"],
    derived: &[
        Derived { letter: 'n', length: |op, _: LengthOf<'_>| length(op).map(Dim::from) },
        Derived { letter: 'm', length: |op, _: LengthOf<'_>| length(op).map(|n| Dim::from(n / 2 + 1)) },
    ],
    linear_in: Some(0),
    ..Signature::MATRIX
};

static TRANSFORM: Definition = Definition {
    rule: Some(Rule {
        saves: NOTHING,
        forward: |at, tangents| transform(at.op, tangents),
        reverse: Some(|at, cotangents| transform(adjoint(at.op), cotangents)),
    }),
    decomposition: Some(Decomposition { most_unrolled: 0, write: decomposition::write }),
};

fn length(op: &Library) -> std::result::Result<i64, &'static str> {
    Some(op.integer("length")).filter(|&length| length > 0).ok_or("a length of 1 or more")
}

fn adjoint(op: Library) -> Library {
    let other = match Kind::of(&op) {
        Kind::Complex => return op.flipped("inverse"),
        Kind::FromReals => &IRFFT,
        Kind::ToReals => &RFFT,
    };
    let alike = REAL.flags.iter().fold(other.op(), |alike, flag| alike.with(flag, op.has(flag)));
    alike.with_integer("length", op.integer("length")).flipped("adjoint")
}

/// A line of the result is absent if all of the same line of the delta is.
fn transform(op: Library, deltas: Deltas) -> Result<Deltas> {
    let delta = only(deltas);
    let axis = if Kind::of(&op) == Kind::Complex { op.axis } else { delta.tensor.rank()? - 1 };
    Ok(smallvec![Some(delta.mixed([axis].into_iter().collect(), |d| primitive(op.into(), [d])))])
}

#[cfg(not(feature = "fft"))]
fn run(_: &mut wengert_kernels::library::Job<'_>) -> Result<()> {
    Err(wengert_ir::error::needs_feature("a Fourier transform", "fft"))
}
