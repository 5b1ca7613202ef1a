//! What the name and the flags of a transform ask for, which its kernel and its decomposition both read.

use wengert_ir::Library;

/// Which of the three an op is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Complex,
    FromReals,
    ToReals,
}

impl Kind {
    pub fn of(op: &Library) -> Self {
        match op.declaration.name {
            "rfft" => Self::FromReals,
            "irfft" => Self::ToReals,
            _ => Self::Complex,
        }
    }
}

/// What a transform of length `n` multiplies its results by.
pub(super) fn scale(op: &Library, n: usize) -> f64 {
    let divisor = |flag, value| if op.has(flag) { value } else { 1.0 };
    1.0 / (divisor("divided", n as f64) * divisor("unitary", (n as f64).sqrt()))
}

/// Whether term `k` of the transform of `n` reals is its own conjugate. Each other term stands for two.
pub(super) fn is_real_term(k: usize, n: usize) -> bool {
    k == 0 || 2 * k == n
}
