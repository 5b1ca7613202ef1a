//! The maths functions, each written once over [`Lanes`].

mod lanes;
mod threefry;

pub use lanes::Lanes;
pub use threefry::{THREEFRY_PARITY, THREEFRY_ROTATIONS, threefry};
use wengert_ir::{Binary, Unary};

/// A long or rarely needed computation, which [`Lanes::patch`] runs out of line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// The remainder of `a / b` with the sign of `a`.
    Fmod,
}

impl Routine {
    /// Its value in one lane of `f64`.
    pub fn evaluate(self, a: f64, b: f64) -> f64 {
        a % b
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
        _ => unimplemented!("{op:?}"),
    }
}

/// Applies an op from two floats to a float.
pub fn binary<L: Lanes>(l: &L, op: Binary, x: L::Float, y: L::Float) -> L::Float {
    match op {
        Binary::Add => l.add(x, y),
        Binary::Sub => l.sub(x, y),
        Binary::Mul => l.mul(x, y),
        Binary::Div => l.div(x, y),
        _ => unimplemented!("{op:?}"),
    }
}
