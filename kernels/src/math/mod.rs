//! The maths functions, each written once over [`Lanes`].

#[cfg(target_arch = "x86_64")]
mod avx2;
mod lanes;
mod native;
mod threefry;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
pub use lanes::Lanes;
pub(crate) use native::{Native, Single};
pub use threefry::{THREEFRY_PARITY, THREEFRY_ROTATIONS, threefry};
use wengert_ir::{Binary, Unary};

/// A long or rarely needed computation, which [`Lanes::patch`] runs out of line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// The remainder of `a / b` with the sign of `a`.
    Fmod,
    /// A unary op.
    Unary(Unary),
    /// A binary op.
    Binary(Binary),
}

impl Routine {
    /// Its value in one lane of `f64`.
    pub fn evaluate(self, a: f64, b: f64) -> f64 {
        use {Binary as B, Unary as U};
        match self {
            Self::Fmod => a % b,
            Self::Unary(U::Sign) => {
                if a > 0.0 {
                    1.0
                } else if a < 0.0 {
                    -1.0
                } else {
                    a
                }
            }
            Self::Unary(U::Floor) => a.floor(),
            Self::Unary(U::Ceil) => a.ceil(),
            Self::Unary(U::Round) => a.round_ties_even(),
            Self::Unary(U::Rsqrt) => 1.0 / a.sqrt(),
            Self::Unary(U::Exp) => a.exp(),
            Self::Unary(U::ExpM1) => a.exp_m1(),
            Self::Unary(U::Ln) => a.ln(),
            Self::Unary(U::Ln1p) => a.ln_1p(),
            Self::Unary(U::Sin) => a.sin(),
            Self::Unary(U::Cos) => a.cos(),
            Self::Unary(U::Tanh) => a.tanh(),
            Self::Unary(U::Sigmoid) => 1.0 / (1.0 + (-a).exp()),
            Self::Unary(U::Softplus) => a.max(0.0) + (-a.abs()).exp().ln_1p(),
            Self::Binary(B::MulMasked) => {
                if a == 0.0 {
                    0.0
                } else {
                    a * b
                }
            }
            Self::Binary(B::Pow) => a.powf(b),
            Self::Binary(B::Max) => {
                if a > b || a.is_nan() {
                    a
                } else {
                    b
                }
            }
            Self::Binary(B::Min) => {
                if a < b || a.is_nan() {
                    a
                } else {
                    b
                }
            }
            _ => unimplemented!("{self:?}"),
        }
    }

    /// Its value in one lane of `f32`.
    pub fn evaluate_f32(self, a: f32, b: f32) -> f32 {
        self.evaluate(a.into(), b.into()) as f32
    }
}

/// Whether the eager kernels round a multiply-add once. A back end must do the same to give their bits.
#[inline]
pub fn host_fuses() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    cfg!(target_arch = "aarch64")
}

/// Applies an op from floats to floats.
pub fn unary<L: Lanes>(l: &L, op: Unary, x: L::Float) -> L::Float {
    match op {
        Unary::Neg => l.neg(x),
        Unary::Abs => l.abs(x),
        Unary::Square => l.mul(x, x),
        Unary::Sqrt => l.sqrt(x),
        _ => l.patch(l.eq(l.float(0.0), l.float(0.0)), Routine::Unary(op), x, x, x),
    }
}

/// Applies an op from two floats to a float.
pub fn binary<L: Lanes>(l: &L, op: Binary, x: L::Float, y: L::Float) -> L::Float {
    match op {
        Binary::Add => l.add(x, y),
        Binary::Sub => l.sub(x, y),
        Binary::Mul => l.mul(x, y),
        Binary::Div => l.div(x, y),
        _ => l.patch(l.eq(l.float(0.0), l.float(0.0)), Routine::Binary(op), x, y, x),
    }
}

#[inline(always)]
pub(crate) fn fixed_unary<L: Lanes, const OP: usize>(l: &L, x: L::Float) -> L::Float {
    unary(l, Unary::ALL[OP], x)
}
#[inline(always)]
pub(crate) fn fixed_binary<L: Lanes, const OP: usize>(l: &L, x: L::Float, y: L::Float) -> L::Float {
    binary(l, Binary::ALL[OP], x, y)
}
