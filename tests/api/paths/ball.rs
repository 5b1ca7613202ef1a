//! Numbers with a bound on how far any order of rounding may move them.
//!
//! A singular point must be hit exactly, and a comparison must come out the same in every mode. Where
//! rounding could decide either, the result is *unknown*, and the library is held to nothing there.

use std::ops::{Add, Div, Mul, Neg, Sub};

/// The relative error of an inexact op. It leaves room for a few hundred roundings.
pub const ROUNDING: f64 = 1e-13;

/// The error of a zero whose sign is open.
const LEAST_ERROR: f64 = 1e-20;

/// Magnitudes within which no short product of partials overflows or underflows.
const RANGE: std::ops::Range<f64> = 1e-24..1e24;

#[derive(Clone, Copy, Debug)]
pub struct Ball {
    pub centre: f64,
    /// 0 if every mode gives these bits, and infinite if the number is unknown.
    pub error: f64,
}

/// Whether sums and products of a few such numbers are exact, in any order and fused or not.
fn is_short(x: f64) -> bool {
    !x.is_finite() || (x.abs() < 4096.0 && (x * 4096.0).fract() == 0.0)
}

/// Whether it is one of the numbers at which the maths functions are exact.
fn is_special(x: f64) -> bool {
    !x.is_finite() || x == 0.0 || x.abs() == 1.0
}

impl From<f64> for Ball {
    fn from(centre: f64) -> Self {
        Self { centre, error: if is_short(centre) { 0.0 } else { ROUNDING * centre.abs() } }
    }
}

impl Ball {
    pub const UNKNOWN: Self = Self { centre: f64::NAN, error: f64::INFINITY };

    pub fn is_known(self) -> bool {
        self.error.is_finite()
    }

    pub fn is_finite(self) -> bool {
        self.centre.is_finite()
    }

    pub fn is_nan(self) -> bool {
        self.is_known() && self.centre.is_nan()
    }

    pub fn is_exactly(self, x: f64) -> bool {
        self.error == 0.0 && self.centre == x
    }

    pub fn may_be_zero(self) -> bool {
        self.centre.abs() <= self.error
    }

    /// With `error` more room, if it is finite.
    pub fn blurred(self, error: f64) -> Self {
        if self.is_finite() { Self { error: self.error + error + LEAST_ERROR, ..self } } else { self }
    }

    /// Whether it is greater than `other`, unless rounding decides that.
    pub fn exceeds(self, other: Self) -> Option<bool> {
        let is_close = (self.centre - other.centre).abs() <= self.error + other.error;
        let is_exact = self.error + other.error == 0.0;
        (self.is_known() && other.is_known() && (is_exact || !is_close)).then_some(self.centre > other.centre)
    }

    /// A function that is correctly rounded, as arithmetic is.
    pub fn rounded(self, other: Self, f: impl Fn(f64, f64) -> f64) -> Self {
        self.sampled(other, &f, is_short(f(self.centre, other.centre)))
    }

    /// A function that may be off by a few units in the last place.
    pub fn nearly(self, other: Self, f: impl Fn(f64, f64) -> f64) -> Self {
        let is_special_case = is_special(self.centre) || is_special(other.centre);
        let z = f(self.centre, other.centre);
        let has_left_the_range = !is_special_case && (z == 0.0 || z.is_infinite());
        if has_left_the_range {
            Self::UNKNOWN
        } else {
            self.sampled(other, f, is_special_case && is_special(z))
        }
    }

    /// As [`nearly`](Self::nearly), for one operand.
    pub fn map(self, f: fn(f64) -> f64) -> Self {
        self.nearly(Self { error: 0.0, ..self }, |x, _| f(x))
    }

    pub fn sqrt(self) -> Self {
        self.rounded(1.0.into(), |x, _| x.sqrt())
    }

    pub fn powf(self, exponent: Self) -> Self {
        self.nearly(exponent, f64::powf)
    }

    /// Its ends, and an integer inside it, since that is where functions jump.
    fn samples(self) -> impl Iterator<Item = f64> {
        let Self { centre, error } = self;
        let integer = if (centre.round() - centre).abs() <= error { centre.round() } else { centre };
        [centre, centre - error, centre + error, integer].into_iter().take(if error == 0.0 { 1 } else { 4 })
    }

    fn sampled(self, other: Self, f: impl Fn(f64, f64) -> f64, keeps_exactness: bool) -> Self {
        if !self.is_known() || !other.is_known() {
            return Self::UNKNOWN;
        }
        let (centre, mut spread, mut is_constant) = (f(self.centre, other.centre), 0.0_f64, true);
        for z in self.samples().flat_map(|x| other.samples().map(move |y| (x, y))).map(|(x, y)| f(x, y)) {
            if z.to_bits() != centre.to_bits() && !(z.is_nan() && centre.is_nan()) {
                if !z.is_finite() || !centre.is_finite() {
                    return Self::UNKNOWN;
                }
                (spread, is_constant) = (spread.max((z - centre).abs()), false);
            }
        }
        let is_exact = keeps_exactness && self.error + other.error == 0.0;
        if is_exact || (is_constant && (centre == 0.0 || !centre.is_finite())) {
            return Self { centre, error: 0.0 };
        }
        let ball = Self { centre, error: spread + ROUNDING * centre.abs() };
        let is_sharp = ball.error < 1e-7 * centre.abs().max(1.0);
        match ball.may_be_zero() {
            true if is_sharp => ball.blurred(0.0),
            false if is_sharp && RANGE.contains(&centre.abs()) => ball,
            _ => Self::UNKNOWN,
        }
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident $op:tt)*) => {$(
        impl<T: Into<Ball>> $name<T> for Ball {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.rounded(other.into(), |x, y| x $op y)
            }
        }
    )*};
}

arithmetic!(Add add + Sub sub - Mul mul * Div div /);

impl Neg for Ball {
    type Output = Self;

    fn neg(self) -> Self {
        Self { centre: -self.centre, ..self }
    }
}
