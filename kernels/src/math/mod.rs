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
            Self::Unary(U::Tan) => a.tan(),
            Self::Unary(U::Asin) => a.asin(),
            Self::Unary(U::Acos) => a.acos(),
            Self::Unary(U::Atan) => a.atan(),
            Self::Unary(U::Sinh) => a.sinh(),
            Self::Unary(U::Cosh) => a.cosh(),
            Self::Unary(U::Erf) => libm::erf(a),
            Self::Unary(U::Erfc) => libm::erfc(a),
            Self::Unary(U::LnGamma) => libm::lgamma(a),
            Self::Binary(B::Atan2) => a.atan2(b),
            Self::Binary(B::Hypot) => a.hypot(b),
            Self::Binary(B::Rem) => match a % b {
                rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest.copysign(b),
            },
            Self::Binary(B::FloorDiv) if b == 0.0 => a / b,
            Self::Binary(B::FloorDiv) => match a % b {
                rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => ((a - rest) / b - 1.0).round(),
                rest => ((a - rest) / b).round(),
            },
            Self::Binary(B::Polygamma) => polygamma(a, b),
            _ => unreachable!("{self:?} is not a routine"),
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

fn polygamma(n: f64, mut x: f64) -> f64 {
    if x <= 0.0 && x == x.floor() || x < -1e6 {
        return f64::NAN;
    }
    let mut sum = 0.0;
    while x < 20.0 + n {
        (sum, x) = (sum + x.powf(-n - 1.0), x + 1.0);
    }
    sum += if n == 0.0 { -x.ln() } else { x.powf(-n) / n } + x.powf(-n - 1.0) / 2.0;
    let mut term = (n + 1.0) / 2.0 * x.powf(-n - 2.0);
    for (k, bernoulli) in
        [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0].into_iter().enumerate()
    {
        sum += bernoulli * term;
        let k = 2.0 * k as f64 + 2.0;
        term *= (n + k) * (n + k + 1.0) / ((k + 1.0) * (k + 2.0) * x * x);
    }
    sum * libm::tgamma(n + 1.0) * if n % 2.0 == 0.0 { -1.0 } else { 1.0 }
}
