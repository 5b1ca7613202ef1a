//! The true values, twice over: from `libm` in `f64`, and from plain series in twice that precision.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};
use std::ops::{Add, Div, Mul, Neg, Sub};

use wengert_ir::{Binary, Op, Unary};

/// The sum of two floats, the second within the rounding of the first.
#[derive(Clone, Copy)]
pub struct Wide(pub f64, pub f64);

impl From<f64> for Wide {
    fn from(x: f64) -> Self {
        Self(x, 0.0)
    }
}

fn sum(a: f64, b: f64) -> Wide {
    let total = a + b;
    let part = total - a;
    Wide(total, (a - (total - part)) + (b - part))
}

impl<T: Into<Wide>> Add<T> for Wide {
    type Output = Self;
    fn add(self, other: T) -> Self {
        let other = other.into();
        let (high, low) = (sum(self.0, other.0), sum(self.1, other.1));
        let most = sum(high.0, high.1 + low.0);
        sum(most.0, most.1 + low.1)
    }
}

impl Neg for Wide {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0, -self.1)
    }
}

impl<T: Into<Wide>> Sub<T> for Wide {
    type Output = Self;
    fn sub(self, other: T) -> Self {
        self + -other.into()
    }
}

impl<T: Into<Wide>> Mul<T> for Wide {
    type Output = Self;
    fn mul(self, other: T) -> Self {
        let other = other.into();
        let product = self.0 * other.0;
        sum(product, self.0.mul_add(other.0, -product) + (self.0 * other.1 + self.1 * other.0))
    }
}

impl<T: Into<Wide>> Div<T> for Wide {
    type Output = Self;
    fn div(self, other: T) -> Self {
        let other = other.into();
        let quotient = self.0 / other.0;
        sum(quotient, (self - other * quotient).0 / other.0)
    }
}

const ONE: Wide = Wide(1.0, 0.0);
const WIDE_LN_2: Wide = Wide(LN_2, 2.3190468138462996e-17);
const WIDE_PI: Wide = Wide(PI, 1.2246467991473532e-16);

impl Wide {
    fn scaled(self, power: f64) -> Self {
        Self(libm::scalbn(self.0, power as i32), libm::scalbn(self.1, power as i32))
    }

    fn sqrt(self) -> Self {
        (self / self.0.sqrt() + self.0.sqrt()) * 0.5
    }

    fn exp_m1(self) -> Self {
        match self.0.abs() >= 0.5 {
            false => (2..22).rev().fold(ONE, |rest, k| rest * self / f64::from(k) + 1.0) * self,
            true => self.exp() - 1.0,
        }
    }

    fn exp(self) -> Self {
        let n = (self.0 / LN_2).round();
        ((self - WIDE_LN_2 * n).exp_m1() + 1.0).scaled(n)
    }

    fn ln_1p(self) -> Self {
        let guess = Self::from(self.0.ln_1p());
        if self.0.abs() >= 0.5 { (self + 1.0).ln() } else { guess + (self - guess.exp_m1()) / (self + 1.0) }
    }

    fn ln(self) -> Self {
        let k = self.0.log2().round();
        (self.scaled(-k) - 1.0).ln_1p() + WIDE_LN_2 * k
    }
}

/// The sine of `x` plus some quarter turns.
fn sine(x: f64, quarters: i64) -> Wide {
    let n = (x / FRAC_PI_2).round();
    let parts = [FRAC_PI_2, WIDE_PI.1 / 2.0, -1.4973849048591698e-33];
    let r = parts.into_iter().fold(Wide::from(x), |r, part| r - Wide::from(part) * n);
    let quadrant = (n as i64 + quarters).rem_euclid(4);
    let (first, lead) = if quadrant % 2 == 0 { (2.0, r) } else { (1.0, ONE) };
    let term = |rest: Wide, k: f64| ONE - rest * r * r / (k * (k + 1.0));
    lead * (0..14).rev().fold(ONE, |rest, k| term(rest, first + 2.0 * f64::from(k)))
        * [1.0, -1.0][quadrant as usize / 2]
}

/// One Newton step from `libm`'s angle.
fn angle(y: Wide, x: Wide) -> Wide {
    let guess = libm::atan2(y.0, x.0);
    let (sin, cos) = (sine(guess, 0), sine(guess, 1));
    (y * cos - x * sin) / (x * cos + y * sin) + guess
}

fn erf_and_erfc(x: f64) -> (Wide, Wide) {
    let square = Wide::from(x) * x;
    let bell = (-square).exp() / WIDE_PI.sqrt();
    if x.abs() < 3.0 {
        let series = (1..70).rev().fold(ONE, |rest, k| rest * square / (f64::from(k) + 0.5) + 1.0);
        let erf = bell * series * (2.0 * x);
        return (erf, ONE - erf);
    }
    let tail =
        bell / (1..60).rev().fold(Wide::from(x.abs()), |rest, k| ONE * (f64::from(k) / 2.0) / rest + x.abs());
    ((ONE - tail) * x.signum(), if x < 0.0 { -tail + 2.0 } else { tail })
}

/// ψ⁽ⁿ⁾(x), or ln |Γ(x)| for n = −1, by the recurrence up to 40 and the asymptotic series from there.
pub fn polygamma(order: i32, x: f64) -> Wide {
    const BERNOULLI: [(f64, f64); 7] =
        [(1.0, 6.0), (-1.0, 30.0), (1.0, 42.0), (-1.0, 30.0), (5.0, 66.0), (-691.0, 2730.0), (7.0, 6.0)];
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let inverse_power = |x: Wide, n: i32| (0..n).fold(ONE, |power, _| power / x);
    let step = |x: Wide| match order {
        -1 => -(x * x.0.signum()).ln(),
        _ => inverse_power(x, order + 1) * factorial(order),
    };
    let (mut x, mut total) = (Wide::from(x), Wide::from(0.0));
    while x.0 < 40.0 {
        (total, x) = (total + step(x), x + 1.0);
    }
    total = total + step(x) * 0.5;
    total = total
        + match order {
            -1 => x * (x.ln() - 1.0) + (WIDE_PI * 2.0).ln() * 0.5,
            0 => -x.ln(),
            _ => inverse_power(x, order) * factorial(order - 1),
        };
    for (k, (above, below)) in (2..).step_by(2).zip(BERNOULLI) {
        total =
            total + inverse_power(x, k + order) * above * factorial(k + order - 1) / (below * factorial(k));
    }
    if order % 2 == 0 { -total } else { total }
}

/// The value in `f64`, within about one unit in its last place, with C's special values.
pub fn plain(op: &Op, x: f64, y: f64) -> f64 {
    use {Binary as B, Unary as U};
    match op {
        Op::Unary(U::Rsqrt) => 1.0 / x.sqrt(),
        Op::Unary(U::Exp) => libm::exp(x),
        Op::Unary(U::ExpM1) => libm::expm1(x),
        Op::Unary(U::Ln) => libm::log(x),
        Op::Unary(U::Ln1p) => libm::log1p(x),
        Op::Unary(U::Sin) => libm::sin(x),
        Op::Unary(U::Cos) => libm::cos(x),
        Op::Unary(U::Tan) => libm::tan(x),
        Op::Unary(U::Asin) => libm::asin(x),
        Op::Unary(U::Acos) => libm::acos(x),
        Op::Unary(U::Atan) => libm::atan(x),
        Op::Unary(U::Sinh) => libm::sinh(x),
        Op::Unary(U::Cosh) => libm::cosh(x),
        Op::Unary(U::Tanh) => libm::tanh(x),
        Op::Unary(U::Sech2) => libm::cosh(x).recip().powi(2),
        Op::Unary(U::Erf) => libm::erf(x),
        Op::Unary(U::Erfc) => libm::erfc(x),
        Op::Unary(U::Sigmoid) if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        Op::Unary(U::Sigmoid) => 1.0 / (1.0 + libm::exp(-x)),
        Op::Unary(U::Softplus) => x.max(0.0) + libm::log1p(libm::exp(-x.abs())),
        Op::Unary(U::LnGamma) => libm::lgamma(x),
        Op::Binary(B::Pow) => libm::pow(x, y),
        Op::Binary(B::Atan2) => libm::atan2(x, y),
        Op::Binary(B::Hypot) => libm::hypot(x, y),
        Op::Binary(B::Polygamma) => polygamma(x as i32, y).0,
        _ => unreachable!("`{}` is exact", op.name()),
    }
}

/// The value to some 20 digits or more. Where two floats cannot give that, it is the plain one.
pub fn wide(op: &Op, x: f64, y: f64) -> Wide {
    use {Binary as B, Unary as U};
    let (plain, w) = (plain(op, x, y), Wide::from(x));
    let cosine = || ((ONE - x) * (ONE + x)).sqrt();
    let value = match op {
        // `libm` loses digits for a huge power of a number near 1.
        Op::Binary(B::Pow) if plain.is_normal() && y != 0.0 => {
            (Wide::from(x.abs()).ln() * y).exp() * plain.signum()
        }
        _ if !(1e-290..=f64::MAX).contains(&plain.abs()) => plain.into(),
        Op::Unary(U::Sin | U::Cos | U::Tan) if x.abs() > 1e14 => plain.into(),
        Op::Unary(U::LnGamma) if (x - 1.0).abs().min((x - 2.0).abs()) < 1e-6 => plain.into(),
        Op::Unary(U::ExpM1 | U::Tanh | U::Sigmoid | U::Erf | U::Erfc) if x.abs() > 720.0 => plain.into(),
        Op::Unary(U::Rsqrt) if x > 1e-290 => ONE / w.sqrt(),
        Op::Unary(U::Rsqrt) => (ONE / w.scaled(200.0).sqrt()).scaled(100.0),
        Op::Unary(U::Exp) => w.exp(),
        Op::Unary(U::ExpM1) => w.exp_m1(),
        Op::Unary(U::Ln) => w.ln(),
        Op::Unary(U::Ln1p) => w.ln_1p(),
        Op::Unary(U::Sin) => sine(x, 0),
        Op::Unary(U::Cos) => sine(x, 1),
        Op::Unary(U::Tan) => sine(x, 0) / sine(x, 1),
        Op::Unary(U::Asin) => angle(w, cosine()),
        Op::Unary(U::Acos) => angle(cosine(), w),
        Op::Unary(U::Atan) => angle(w, ONE),
        Op::Unary(U::Sinh) => (w.exp_m1() - (-w).exp_m1()) * 0.5,
        Op::Unary(U::Cosh) => (w.exp() + (-w).exp()) * 0.5,
        Op::Unary(U::Tanh) => (w * 2.0).exp_m1() / ((w * 2.0).exp() + 1.0),
        Op::Unary(U::Sech2) => {
            let sech = ONE / ((w.exp() + (-w).exp()) * 0.5);
            sech * sech
        }
        Op::Unary(U::Erf) => erf_and_erfc(x).0,
        Op::Unary(U::Erfc) => erf_and_erfc(x).1,
        Op::Unary(U::Sigmoid) => ONE / ((-w).exp() + 1.0),
        Op::Unary(U::Softplus) => Wide::from(-x.abs().min(700.0)).exp().ln_1p() + x.max(0.0),
        Op::Unary(U::LnGamma) => polygamma(-1, x),
        Op::Binary(B::Atan2) if x.abs().min(y.abs()) > 1e-290 => angle(w, y.into()),
        Op::Binary(B::Hypot) => {
            let k = plain.log2().round();
            let [a, b] = [w, y.into()].map(|side| side.scaled(-k));
            (a * a + b * b).sqrt().scaled(k)
        }
        Op::Binary(B::Polygamma) => polygamma(x as i32, y),
        _ => plain.into(),
    };
    if value.1.is_finite() { value } else { plain.into() }
}
