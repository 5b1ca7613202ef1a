//! Rust's operators, on every mix of owned and borrowed `Real`s and `f64`s.

use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, RemAssign, Sub, SubAssign};

use wengert_ir::{Binary, Unary};

use crate::Real;

macro_rules! arithmetic {
    ($($operator:ident $method:ident $assigning:ident $assign:ident |$x:ident, $y:ident| $body:expr;)*) => {$(
        impl $operator for Real {
            type Output = Self;

            #[inline]
            #[track_caller]
            fn $method(self, $y: Self) -> Self {
                let $x = self;
                $body
            }
        }

        arithmetic!(@mixed $operator $method: Real, &Real; &Real, Real; &Real, &Real);
        arithmetic!(@mixed $operator $method: Real, f64; Real, &f64; &Real, f64; &Real, &f64);
        arithmetic!(@mixed $operator $method: f64, Real; f64, &Real; &f64, Real; &f64, &Real);
        arithmetic!(@assign $assigning $assign $method: Real, &Real, f64, &f64);
    )*};
    (@mixed $operator:ident $method:ident: $($left:ty, $right:ty);*) => {$(
        impl $operator<$right> for $left {
            type Output = Real;

            #[inline]
            #[track_caller]
            fn $method(self, other: $right) -> Real {
                Real::from(self).$method(Real::from(other))
            }
        }
    )*};
    (@assign $assigning:ident $assign:ident $method:ident: $($right:ty),*) => {$(
        impl $assigning<$right> for Real {
            #[inline]
            #[track_caller]
            fn $assign(&mut self, other: $right) {
                *self = (*self).$method(other);
            }
        }
    )*};
}

arithmetic! {
    Add add AddAssign add_assign |x, y| x.binary(Binary::Add, y);
    Sub sub SubAssign sub_assign |x, y| x.binary(Binary::Sub, y);
    Mul mul MulAssign mul_assign |x, y| x.binary(Binary::Mul, y);
    Div div DivAssign div_assign |x, y| x.divide(y);
    // Rust's remainder has the dividend's sign, and the primitive's has the divisor's.
    Rem rem RemAssign rem_assign |x, y| x.odd(|x| x.binary(Binary::Rem, y.copysign(1.0)));
}

impl From<&Self> for Real {
    #[inline]
    fn from(real: &Self) -> Self {
        *real
    }
}

impl From<&f64> for Real {
    #[inline]
    fn from(number: &f64) -> Self {
        Self::new(*number)
    }
}

impl Neg for Real {
    type Output = Self;

    #[inline]
    #[track_caller]
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl Neg for &Real {
    type Output = Real;

    #[inline]
    #[track_caller]
    fn neg(self) -> Real {
        -*self
    }
}

macro_rules! folds {
    ($($fold:ident $method:ident $item:ty, $start:literal $operator:path;)*) => {$(
        impl<'a> $fold<$item> for Real {
            #[inline]
            fn $method<I: Iterator<Item = $item>>(items: I) -> Self {
                items.fold(Self::new($start), $operator)
            }
        }
    )*};
}

folds! {
    Sum sum Real, -0.0 Add::add;
    Sum sum &'a Real, -0.0 Add::add;
    Product product Real, 1.0 Mul::mul;
    Product product &'a Real, 1.0 Mul::mul;
}
