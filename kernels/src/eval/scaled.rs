//! Floats whose exponent has no bounds, for products that would overflow or underflow on the way.
//!
//! Invariant: wherever `f64`'s own arithmetic stays among the normal numbers, this gives its bits.

use wengert_ir::Unary;

use super::field::Field;
use super::loops::of_scalar;

/// `fraction · 2^power`.
#[derive(Clone, Copy, Default)]
pub struct Scaled<T = f64> {
    /// It has the sign of the number.
    pub fraction: T,
    power: i64,
}

/// 2 to a power that leaves it normal.
pub const fn two_to(power: i64) -> f64 {
    f64::from_bits(((1023 + power) as u64) << 52)
}

impl<T: Field> Scaled<T> {
    /// 1.
    pub const ONE: Self = Self::of(T::ONE);

    /// The same number.
    #[inline]
    pub const fn of(value: T) -> Self {
        Self { fraction: value, power: 0 }
    }

    /// It times 2 to the `power`.
    #[inline]
    pub fn shifted(self, power: i64) -> Self {
        Self { power: self.power + power, ..self }
    }

    /// The same number, with a fraction whose greatest part is in [1, 2) unless it is 0 or not finite.
    #[inline]
    fn normalised(self) -> Self {
        let size = self.fraction.greatest_part();
        if size == 0.0 || !size.is_finite() {
            return Self::of(self.fraction);
        }
        let lift = if size.is_normal() { 0 } else { 64 };
        let power = ((size * two_to(lift)).to_bits() >> 52).cast_signed() - 1023 - lift;
        Self {
            fraction: self.fraction * two_to(-power / 2) * two_to(power / 2 - power),
            power: self.power + power,
        }
    }

    /// ⌊log₂⌋ of its greatest part, unless it is 0 or not finite.
    pub fn exponent(self) -> Option<i64> {
        let Self { fraction, power } = self.normalised();
        fraction.greatest_part().is_normal().then_some(power)
    }

    /// The product.
    #[inline]
    pub fn times(self, other: Self) -> Self {
        let product = |a: Self, b: Self| Self { fraction: a.fraction * b.fraction, power: a.power + b.power };
        let plain = product(self, other);
        if plain.fraction.greatest_part().is_normal() {
            plain
        } else {
            product(self.normalised(), other.normalised())
        }
    }

    /// The sum.
    pub fn plus(self, other: Self) -> Self {
        let power = self.exponent().max(other.exponent()).unwrap_or(0);
        Self { fraction: self.shifted(-power).value() + other.shifted(-power).value(), power }
    }

    /// Rounds it to the digits of an `f32`.
    pub fn shortened(self) -> Self {
        let Self { fraction, power } = self.normalised();
        Self { fraction: T::of_parts((fraction.re() as f32).into(), (fraction.im() as f32).into()), power }
    }

    /// The nearest plain number.
    #[inline]
    pub fn value(self) -> T {
        if self.power == 0 {
            return self.fraction;
        }
        let Self { fraction, power } = self.normalised();
        let power = power.clamp(-1100, 1100);
        fraction * two_to(power / 2) * two_to(power - power / 2)
    }

    /// The logarithm of its magnitude.
    pub fn ln_abs(self) -> f64 {
        match self.value().modulus() {
            value if value.is_normal() => of_scalar(Unary::Ln, value),
            _ => {
                let Self { fraction, power } = self.normalised();
                of_scalar(Unary::Ln, fraction.modulus()) + power as f64 * std::f64::consts::LN_2
            }
        }
    }
}

impl<T: Field> std::iter::Product<T> for Scaled<T> {
    #[inline]
    fn product<I: Iterator<Item = T>>(factors: I) -> Self {
        factors.map(Self::of).fold(Self::ONE, Self::times)
    }
}
