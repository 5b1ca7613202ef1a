//! A derivative as a sum over paths, each the product of the partials along it, and what a mode may give for it.
//!
//! Modes bracket that sum in different ways. Forward mode may compute `(0 + 1) · ∞ = ∞` where reverse mode
//! computes `0 · ∞ + 1 · ∞ = NaN`. So a [`Total`] keeps the *kinds* of the products, which no bracketing
//! changes, and each bracketing obeys this table:
//!
//! | The paths | A mode gives |
//! |---|---|
//! | None: the element is absent | 0 |
//! | All finite | Their sum |
//! | Some infinite, all with one sign, and none NaN | That infinity |
//! | Infinities of both signs, or a NaN such as 0 · ∞ | NaN, or an infinity that some path has. Never a finite number. |
//!
//! An *optional* path is one that a mode may compute as a zero or leave out, as inside a custom rule or a
//! factorisation. If it meets an infinity or a NaN, then NaN is allowed as well.

use std::fmt;
use std::ops::{Add, Mul};
use std::sync::LazyLock;

use super::ball::{Ball, ROUNDING};

const ZERO: u8 = 1;
const POSITIVE: u8 = 1 << 1;
const NEGATIVE: u8 = 1 << 2;
const PLUS_INFINITY: u8 = 1 << 3;
const MINUS_INFINITY: u8 = 1 << 4;
const NAN: u8 = 1 << 5;
const OPTIONAL_ZERO: u8 = 1 << 6;
const OPTIONAL_NAN: u8 = 1 << 7;

const NOT_FINITE: u8 = PLUS_INFINITY | MINUS_INFINITY | NAN;
const REQUIRED: u8 = ZERO | POSITIVE | NEGATIVE | NOT_FINITE;

/// A sum with a greater error than this says too little to judge by.
const GREATEST_ERROR: f64 = 1e-4;

#[derive(Clone, Copy)]
pub struct Total {
    kinds: u8,
    /// Of the finite paths.
    sum: f64,
    error: f64,
}

/// The rows of the table above, and the totals that allow anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Absent,
    Finite,
    FiniteOrNan,
    Infinite,
    NeverFinite,
    Open,
}

impl Total {
    pub const ABSENT: Self = Self { kinds: 0, sum: 0.0, error: 0.0 };
    /// Its error stands for the rounding that a dense solve spreads over its matrix.
    pub const OPTIONAL: Self = Self { kinds: OPTIONAL_ZERO, sum: 0.0, error: ROUNDING };
    pub const OPTIONAL_NAN: Self = Self { kinds: OPTIONAL_NAN, sum: 0.0, error: 0.0 };
    /// A path with no right value: rounding decides it, or it is the slope of a failed op.
    pub const OPEN: Self = Self { kinds: u8::MAX, sum: 0.0, error: f64::INFINITY };

    pub fn is_absent(self) -> bool {
        self.kinds == 0
    }

    pub fn has_optional_nan(self) -> bool {
        self.kinds & OPTIONAL_NAN != 0
    }

    pub fn class(self) -> Class {
        match self.kinds & NOT_FINITE {
            _ if self.error.is_infinite() => Class::Open,
            0 if self.is_absent() => Class::Absent,
            0 if self.error > GREATEST_ERROR * self.sum.abs().max(1.0) => Class::Open,
            0 if self.kinds & OPTIONAL_NAN != 0 => Class::FiniteOrNan,
            0 => Class::Finite,
            PLUS_INFINITY | MINUS_INFINITY => Class::Infinite,
            _ => Class::NeverFinite,
        }
    }

    pub fn allows(self, got: f64) -> bool {
        let class = self.class();
        match class {
            Class::Open => true,
            Class::Absent => got == 0.0,
            _ if got.is_nan() => class == Class::NeverFinite || self.kinds & OPTIONAL_NAN != 0,
            // A factorisation may leave a rounding error of either sign where the reference has an exact 0.
            Class::NeverFinite if got.is_infinite() && self.has_optional_nan() => true,
            _ if got.is_infinite() => {
                self.kinds & if got > 0.0 { PLUS_INFINITY } else { MINUS_INFINITY } != 0
            }
            Class::Finite | Class::FiniteOrNan => (got - self.sum).abs() <= 1e-12 + 8.0 * self.error,
            Class::Infinite | Class::NeverFinite => false,
        }
    }
}

/// One path.
impl<T: Into<Ball>> From<T> for Total {
    fn from(partial: T) -> Self {
        let ball: Ball = partial.into();
        let by_sign = |positive, negative| if ball.centre > 0.0 { positive } else { negative };
        let kinds = match ball.centre {
            _ if !ball.is_known() => return Self::OPEN,
            x if x.is_nan() => return Self { kinds: NAN, ..Self::ABSENT },
            x if x.is_infinite() => {
                return Self { kinds: by_sign(PLUS_INFINITY, MINUS_INFINITY), ..Self::ABSENT };
            }
            _ if ball.is_exactly(0.0) => ZERO,
            _ if ball.may_be_zero() => ZERO | POSITIVE | NEGATIVE,
            _ => by_sign(POSITIVE, NEGATIVE),
        };
        Self { kinds, sum: ball.centre, error: ball.error + ROUNDING * ball.centre.abs() }
    }
}

/// The paths of both.
impl Add for Total {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { kinds: self.kinds | other.kinds, sum: self.sum + other.sum, error: self.error + other.error }
    }
}

/// The kinds of `x · y` for `x` among `left` and `y` among `right`. With its mirror image it covers every pair.
fn products(left: u8, right: u8) -> u8 {
    const RULES: [[u8; 3]; 15] = [
        [ZERO, ZERO | POSITIVE | NEGATIVE, ZERO],
        [ZERO, NOT_FINITE, NAN],
        [POSITIVE, POSITIVE, POSITIVE],
        [NEGATIVE, NEGATIVE, POSITIVE],
        [POSITIVE, NEGATIVE, NEGATIVE],
        [PLUS_INFINITY, POSITIVE | PLUS_INFINITY, PLUS_INFINITY],
        [MINUS_INFINITY, NEGATIVE | MINUS_INFINITY, PLUS_INFINITY],
        [PLUS_INFINITY, NEGATIVE | MINUS_INFINITY, MINUS_INFINITY],
        [MINUS_INFINITY, POSITIVE, MINUS_INFINITY],
        [NAN, REQUIRED, NAN],
        [OPTIONAL_ZERO, ZERO | POSITIVE | NEGATIVE, OPTIONAL_ZERO],
        [OPTIONAL_ZERO, OPTIONAL_ZERO, OPTIONAL_ZERO],
        [OPTIONAL_ZERO, NOT_FINITE, OPTIONAL_NAN],
        [OPTIONAL_NAN, REQUIRED, OPTIONAL_NAN],
        [OPTIONAL_NAN, OPTIONAL_ZERO | OPTIONAL_NAN, OPTIONAL_NAN],
    ];
    RULES.iter().fold(0, |kinds, &[x, y, z]| if left & x != 0 && right & y != 0 { kinds | z } else { kinds })
}

static PRODUCTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    (0..=u8::MAX).map(|x| (0..=u8::MAX).map(|y| products(x, y) | products(y, x)).collect()).collect()
});

/// Each path of one, continued by each path of the other. Absent times anything is absent.
impl Mul for Total {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        if self.is_absent() || other.is_absent() {
            return Self::ABSENT;
        }
        if self.error.is_infinite() || other.error.is_infinite() {
            return Self::OPEN;
        }
        Self {
            kinds: PRODUCTS[usize::from(self.kinds)][usize::from(other.kinds)],
            sum: self.sum * other.sum,
            error: self.error * (other.sum.abs() + other.error) + other.error * self.sum.abs(),
        }
    }
}

impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed =
            [self.sum, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].into_iter().filter(|&x| self.allows(x));
        let allowed: Vec<_> = allowed.map(|x| x.to_string()).collect();
        write!(
            f,
            "{}{}",
            allowed.join(" or "),
            if self.is_absent() { ", since no path reaches it" } else { "" }
        )
    }
}
