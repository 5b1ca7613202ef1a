//! Complex arithmetic in real arithmetic, written once for eager code and for every back end.
//!
//! Branches are principal, and on a cut the sign of a zero picks the side. No formula squares a modulus that could
//! leave the range of a float.

use super::formula::Term;
use crate::{Binary, DType, Unary};

/// A complex number.
#[derive(Clone, Copy)]
struct Parts<'a> {
    re: Term<'a>,
    im: Term<'a>,
}

pub(super) fn cast(z: Term<'_>, dtype: DType) -> Term<'_> {
    Parts::of(z).map(|part| part.cast(dtype.real())).joined()
}

pub(super) fn unary(op: Unary, z: Term<'_>) -> Term<'_> {
    let z = Parts::of(z);
    let result = match op {
        Unary::Modulus => return z.re.binary(Binary::Hypot, z.im),
        Unary::SquaredModulus => return z.re * z.re + z.im * z.im,
        Unary::Angle => return z.im.binary(Binary::Atan2, z.re),
        Unary::Neg | Unary::UnsignZero => z.map(|part| part.unary(op)),
        Unary::Conj => Parts { im: -z.im, ..z },
        Unary::Square => z.times(z),
        Unary::Sqrt => z.sqrt(),
        Unary::Rsqrt => z.real(1.0).over(z.sqrt(), [Binary::Mul, Binary::Div]),
        Unary::Exp => z.exp(),
        Unary::ExpM1 => z.exp_m1(),
        Unary::Ln => z.ln(),
        Unary::Ln1p => z.ln_1p(),
        Unary::Sin => z.swapped().sinh().swapped(),
        Unary::Cos => Parts { re: -z.im, im: z.re }.cosh(),
        Unary::Sinh => z.sinh(),
        Unary::Cosh => z.cosh(),
        Unary::Tanh => z.tanh(),
        Unary::Sech2 => z.sech2(),
        _ => unreachable!("`{}` has no complex formula", op.name()),
    };
    result.joined()
}

pub(super) fn binary<'a>(op: Binary, x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let (x, y) = (Parts::of(x), Parts::of(y));
    let partwise = || Parts { re: x.re.binary(op, y.re), im: x.im.binary(op, y.im) };
    let result = match op {
        Binary::Eq | Binary::Ne => {
            let Parts { re, im } = partwise();
            return if op == Binary::Eq { re & im } else { re | im };
        }
        Binary::Add | Binary::Sub => partwise(),
        Binary::Mul => x.times(y),
        Binary::MulMasked => x.times(y).unless(x.is_zero(), 0.0),
        // Each part of `x` is absent or present by itself. Subtracting would spoil a mark, so `y` is negated instead.
        Binary::MulPresent => Parts {
            re: x.re.binary(op, y.re) + x.im.binary(op, -y.im),
            im: x.re.binary(op, y.im) + x.im.binary(op, y.re),
        },
        Binary::Div => x.over(y, [Binary::Mul, op]),
        Binary::DivPresent => x.over(y, [Binary::MulPresent, op]),
        Binary::Pow => {
            y.times(x.ln()).exp().unless(x.is_zero() & y.re.greater(0.0), 0.0).unless(y.is_zero(), 1.0)
        }
        _ => unreachable!("`{}` has no complex formula", op.name()),
    };
    result.joined()
}

/// The one of two constants that suits the width of `x`.
fn by_width(x: Term<'_>, single: f64, double: f64) -> f64 {
    if x.dtype() == DType::F64 { double } else { single }
}

/// `wave * growth`, which is a zero where `wave` is, even if `growth` has overflowed.
fn grown<'a>(wave: Term<'a>, growth: Term<'a>) -> Term<'a> {
    wave * growth.unless(wave.equal(0.0), growth.unary(Unary::Sign))
}

impl<'a> Parts<'a> {
    fn of(z: Term<'a>) -> Self {
        Self { re: z.unary(Unary::Real), im: z.unary(Unary::Imag) }
    }

    fn joined(self) -> Term<'a> {
        self.re.binary(Binary::Complex, self.im)
    }

    fn real(self, value: f64) -> Self {
        Self { re: self.re.constant(value), im: self.re.constant(0.0) }
    }

    fn map(self, f: impl Fn(Term<'a>) -> Term<'a>) -> Self {
        Self { re: f(self.re), im: f(self.im) }
    }

    fn swapped(self) -> Self {
        Self { re: self.im, im: self.re }
    }

    fn is_zero(self) -> Term<'a> {
        self.re.equal(0.0) & self.im.equal(0.0)
    }

    /// The real number `value` where `mask` holds.
    fn unless(self, mask: Term<'a>, value: f64) -> Self {
        Self { re: self.re.unless(mask, value), im: self.im.unless(mask, 0.0) }
    }

    /// The cosine and the sine of the imaginary part.
    fn waves(self) -> [Term<'a>; 2] {
        [self.im.unary(Unary::Cos), self.im.unary(Unary::Sin)]
    }

    fn times(self, other: Self) -> Self {
        Self { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }

    /// Smith's quotient: both sides are multiplied by the divisor's conjugate over its greater part.
    fn over(self, divisor: Self, [multiply, divide]: [Binary; 2]) -> Self {
        let is_steep = divisor.im.abs().greater(divisor.re.abs());
        let (greater, lesser) =
            (divisor.re.unless(is_steep, divisor.im), divisor.im.unless(is_steep, divisor.re));
        // Halving keeps the sums in range. A divisor of 0 divides each part by 0.
        let unit = greater.constant(1.0).unless(greater.abs().greater(1.0), 0.5);
        let ratio = lesser / greater.unless(lesser.equal(0.0), 1.0) * unit;
        let (along, across) = (unit.unless(is_steep, ratio), ratio.unless(is_steep, unit));
        let length = divisor.re * along + divisor.im * across;
        let re = self.re.binary(multiply, along) + self.im.binary(multiply, across);
        let im = self.im.binary(multiply, along) + self.re.binary(multiply, -across);
        Self { re, im }.map(|part| part.binary(divide, length))
    }

    /// The greater part of the root is √((|re| + |z|) / 2), which cancels nothing, and the lesser follows by a division.
    fn sqrt(self) -> Self {
        let reach = self.re.abs() + self.im.abs();
        let (is_huge, is_tiny) = (reach.greater(1e30), reach.less(1e-30));
        let scaled = |huge: f64, usual: f64, tiny: f64| {
            reach.constant(usual).unless(is_huge, huge).unless(is_tiny, tiny)
        };
        let Self { re, im } = self.map(|part| part * scaled(0.125, 0.5, 2_f64.powi(59)));
        let greater =
            (re.abs() + re.binary(Binary::Hypot, im)).unary(Unary::Sqrt) * scaled(2.0, 1.0, 2_f64.powi(-30));
        let lesser = self.im / (greater + greater).unless(reach.equal(0.0), 1.0);
        let is_below = self.im.less(0.0) | self.im.unary(Unary::Presence).equal(0.0);
        let is_left = self.re.less(0.0);
        Self {
            re: greater.unless(is_left, lesser.abs()),
            im: lesser.unless(is_left, greater.unless(is_below, -greater)),
        }
    }

    fn exp(self) -> Self {
        // The modulus may overflow while a part does not, so a large one is applied as two roots.
        let is_large = self.re.greater(by_width(self.re, 88.0, 709.0));
        let first = self.re.unless(is_large, self.re * 0.5).unary(Unary::Exp);
        let (second, [cosine, sine]) = (first.constant(1.0).unless(is_large, first), self.waves());
        Self { re: cosine * first * second, im: (sine * first * second).unless(sine.equal(0.0), sine) }
    }

    /// Near 0, eᵃ cos b − 1 is (eᵃ − 1) cos b − 2 sin²(b / 2).
    fn exp_m1(self) -> Self {
        let (power, half_sine) = (self.exp(), (self.im * 0.5).unary(Unary::Sin));
        let near = self.re.unary(Unary::ExpM1) * self.waves()[0] - half_sine * half_sine * 2.0;
        Self { re: near.unless(self.re.greater(1.0), power.re - 1.0), ..power }
    }

    /// The magnitudes of the greater and the lesser part.
    fn ordered(self) -> [Term<'a>; 2] {
        [Binary::Max, Binary::Min].map(|op| self.re.abs().binary(op, self.im.abs()))
    }

    fn ln(self) -> Self {
        let [greater, lesser] = self.ordered();
        self.ln_with((greater - 1.0) * (greater + 1.0) + lesser * lesser)
    }

    fn ln_1p(self) -> Self {
        Self { re: self.re + 1.0, ..self }.ln_with(self.re * (self.re + 2.0) + self.im * self.im)
    }

    /// The logarithm, given |z|² − 1, which keeps the real part accurate near the unit circle.
    fn ln_with(self, excess: Term<'a>) -> Self {
        let [greater, lesser] = self.ordered();
        let (is_near, ratio) =
            (greater.greater(0.5) & greater.less(2.0), (lesser / greater).unless(lesser.equal(greater), 1.0));
        let rest = (ratio * ratio).unless(is_near, excess).unary(Unary::Ln1p) * 0.5;
        Self {
            re: greater.unless(is_near, 1.0).unary(Unary::Ln) + rest,
            im: self.im.binary(Binary::Atan2, self.re),
        }
    }

    fn sinh(self) -> Self {
        let [cosine, sine] = self.waves();
        Self { re: cosine * self.re.unary(Unary::Sinh), im: grown(sine, self.re.unary(Unary::Cosh)) }
    }

    fn cosh(self) -> Self {
        let [cosine, sine] = self.waves();
        Self { re: cosine * self.re.unary(Unary::Cosh), im: grown(sine, self.re.unary(Unary::Sinh)) }
    }

    /// (sinh a cosh a + i sin b cos b) / (sinh² a + cos² b), divided through by cosh² a, which may overflow.
    fn tanh(self) -> Self {
        let ([cosine, sine], tanh, sech2) =
            (self.waves(), self.re.unary(Unary::Tanh), self.re.unary(Unary::Sech2));
        let divisor = tanh * tanh + cosine * cosine * sech2;
        Self { re: tanh / divisor, im: sine * cosine * sech2 / divisor }
    }

    /// From cosh z = cosh a (cos b + i tanh a sin b).
    fn sech2(self) -> Self {
        let [cosine, sine] = self.waves();
        let conjugate = Self { re: cosine, im: -(self.re.unary(Unary::Tanh) * sine) };
        let inverse =
            conjugate.map(|part| part / (conjugate.re * conjugate.re + conjugate.im * conjugate.im));
        inverse.times(inverse).map(|part| part * self.re.unary(Unary::Sech2))
    }
}
