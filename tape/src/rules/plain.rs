//! The elementwise ops and their [partials](super::partials) on one `f64`, for the scalar tape.
//!
//! A truth value is 0 or 1. With the op known, each function inlines to the arithmetic of that op alone.

use wengert_ir::{Binary, Op, Scalar, Unary};
use wengert_kernels::{eval, of_scalar};
use wengert_runtime::Array;

use super::partials::{Factor, Number, Partial, Side, Values};

/// `op(x)`.
#[inline(always)]
pub fn unary_value(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sign if x == 0.0 => x,
        Unary::Sign => x.signum(),
        Unary::Square => x * x,
        Unary::Not => 1.0 - x,
        Unary::Conj | Unary::Real | Unary::Imag | Unary::Modulus | Unary::SquaredModulus | Unary::Angle => {
            unreachable!("{op:?} takes complex numbers")
        }
        Unary::UnsignZero | Unary::Presence => of_scalar(op, x),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Sqrt | Unary::NormRoot => x.sqrt(),
        Unary::Rsqrt => 1.0 / x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::ExpM1 => x.exp_m1(),
        Unary::Ln => x.ln(),
        Unary::Ln1p => x.ln_1p(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tan => x.tan(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Atan => x.atan(),
        Unary::Sinh => x.sinh(),
        Unary::Cosh => x.cosh(),
        Unary::Tanh => x.tanh(),
        Unary::Sech2 => x.cosh().recip().powi(2),
        Unary::Trunc => x.trunc(),
        Unary::Cbrt => x.cbrt(),
        Unary::Exp2 => x.exp2(),
        Unary::Log2 => x.log2(),
        Unary::Log10 => x.log10(),
        Unary::Asinh => x.asinh(),
        Unary::Acosh => x.acosh(),
        Unary::Atanh => x.atanh(),
        Unary::Erf
        | Unary::Erfc
        | Unary::Sigmoid
        | Unary::Softplus
        | Unary::LnGamma
        | Unary::Exponent
        | Unary::Logit
        | Unary::LogSigmoid
        | Unary::Log1mExp
        | Unary::Sinc
        | Unary::Digamma
        | Unary::Trigamma
        | Unary::Erfcx
        | Unary::Erfinv
        | Unary::Ndtr
        | Unary::LogNdtr
        | Unary::LogNdtrSlope
        | Unary::NdtrGap
        | Unary::Ndtri
        | Unary::I0e
        | Unary::I1e
        | Unary::J0
        | Unary::J1 => of_scalar(op, x),
    }
}

/// `op(x, y)`, for an op on floats or on truth values.
#[inline(always)]
pub fn binary_value(op: Binary, x: f64, y: f64) -> f64 {
    match op {
        Binary::Complex => unreachable!("{op:?} gives complex numbers"),
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::MulMasked if x == 0.0 => 0.0,
        Binary::Mul | Binary::MulMasked | Binary::And => x * y,
        Binary::MulPresent if is_absent(x) => x,
        Binary::MulPresent => x * y + 0.0,
        Binary::Div => x / y,
        Binary::Pow => x.powf(y),
        Binary::Atan2 => x.atan2(y),
        Binary::Hypot => x.hypot(y),
        Binary::Max | Binary::Min if x.is_nan() || y.is_nan() => f64::NAN,
        Binary::Max | Binary::Or => x.max(y),
        Binary::Min => x.min(y),
        Binary::Eq => (x == y).into(),
        Binary::Ne | Binary::Xor => (x != y).into(),
        Binary::Lt => (x < y).into(),
        Binary::Le => (x <= y).into(),
        Binary::Gt => (x > y).into(),
        Binary::Ge => (x >= y).into(),
        Binary::Copysign => x.copysign(y),
        Binary::FloorDiv
        | Binary::Rem
        | Binary::Ldexp
        | Binary::Polygamma
        | Binary::DivPresent
        | Binary::XLogY
        | Binary::XLog1pY
        | Binary::BetaLn
        | Binary::DigammaGap => by_kernel(Op::Binary(op), [x, y]),
        Binary::Shl | Binary::Shr | Binary::Threefry => unreachable!("{op:?} takes integers"),
    }
}

/// Whether an element of a marked delta is absent.
#[inline(always)]
fn is_absent(marked: f64) -> bool {
    marked.to_bits() == (-0.0_f64).to_bits()
}

/// For what Rust's `f64` lacks.
fn by_kernel<const N: usize>(op: Op, operands: [f64; N]) -> f64 {
    let result = eval(&op, &mut operands.map(|x| Array::scalar(Scalar::F64(x))));
    result.expect("a float op takes f64 scalars").element(0).to_f64()
}

/// ∂z/∂x for `z = op(x)`, or `None` if no derivative passes.
#[inline(always)]
pub fn unary_slope(op: Unary, x: f64, z: f64) -> Option<f64> {
    slope(op, [x, x, z])
}

/// The partial of `z = op(x, y)` with respect to operand `k`, or `None` if no derivative passes.
#[inline(always)]
pub fn binary_slope(op: Binary, k: usize, [x, y]: [f64; 2], z: f64) -> Option<f64> {
    slope((op, Side::of(k)), [x, y, z])
}

#[inline(always)]
fn slope(partial: impl Partial, values: [f64; 3]) -> Option<f64> {
    if partial.is_flat() {
        return None;
    }
    let slope = partial.scale(&values, Some(1.0))?;
    Some(if partial.is_negated() { -slope } else { slope })
}

impl Number for f64 {
    #[inline(always)]
    fn is_real(&self) -> bool {
        true
    }

    #[inline(always)]
    fn constant(&self, value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn is_double(&self) -> bool {
        true
    }

    #[inline(always)]
    fn unary(self, op: Unary) -> Self {
        unary_value(op, self)
    }

    #[inline(always)]
    fn binary(self, op: Binary, other: Self) -> Self {
        binary_value(op, self, other)
    }

    #[inline(always)]
    fn unless(self, is_rare: Self, careful: impl FnOnce() -> Self) -> Self {
        if is_rare != 0.0 { careful() } else { self }
    }
}

/// `[x, y, z]`.
impl Values for [f64; 3] {
    type Number = f64;

    #[inline(always)]
    fn operand(&self, k: usize) -> f64 {
        self[k]
    }

    #[inline(always)]
    fn result(&self) -> f64 {
        self[2]
    }
}

/// `None` is absent.
impl Factor<f64> for Option<f64> {
    #[inline(always)]
    fn times(self, slope: f64) -> Self {
        Some(self? * slope)
    }

    #[inline(always)]
    fn over(self, divisor: f64) -> Self {
        Some(self? / divisor)
    }

    #[inline(always)]
    fn shared(self, ties: f64, loses: f64) -> Self {
        self.filter(|_| loses == 0.0).times(if ties != 0.0 { 0.5 } else { 1.0 })
    }

    fn times_marked(self, marked: f64) -> Self {
        self.filter(|_| !is_absent(marked)).times(marked)
    }

    fn times_mask(self, mask: f64) -> Self {
        self.filter(|_| mask != 0.0).times(mask)
    }
}
