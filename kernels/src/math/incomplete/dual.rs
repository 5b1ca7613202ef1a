//! Numbers that carry a derivative. A dual of duals carries a second one.

use std::ops::{Add, Div, Mul, Neg, Sub};

use wengert_ir::Unary;

use super::Operands;
use super::number::{Mask, Number};

#[derive(Clone, Copy)]
pub struct Dual<N> {
    pub value: N,
    pub slope: N,
}

impl<N: Number> Dual<N> {
    /// The operands, of which the one at `moving` has the slope 1.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn seeded([a, b, x]: Operands<N>, moving: usize) -> Operands<Self> {
        let [along_a, along_b, along_x] = [0, 1, 2].map(|k| f64::from(k == moving));
        [
            Self { value: a, slope: a.constant(along_a) },
            Self { value: b, slope: b.constant(along_b) },
            Self { value: x, slope: x.constant(along_x) },
        ]
    }
}

macro_rules! operators {
    ($($operator:ty: $method:ident($x:ident $(, $y:ident: $takes:ty)?) => $value:expr, $slope:expr;)*) => {$(
        impl<N: Number> $operator for Dual<N> {
            type Output = Self;

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn $method(self $(, $y: $takes)?) -> Self {
                let $x = self;
                Self { value: $value, slope: $slope }
            }
        }
    )*};
}

operators! {
    Neg: neg(x) => -x.value, -x.slope;
    Add: add(x, y: Self) => x.value + y.value, x.slope + y.slope;
    Sub: sub(x, y: Self) => x.value - y.value, x.slope - y.slope;
    Mul: mul(x, y: Self) => x.value * y.value, x.slope.mul_add(y.value, x.value * y.slope);
    Add<f64>: add(x, y: f64) => x.value + y, x.slope;
    Mul<f64>: mul(x, y: f64) => x.value * y, x.slope * y;
}

impl<N: Number> Div for Dual<N> {
    type Output = Self;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn div(self, other: Self) -> Self {
        let value = self.value / other.value;
        Self { value, slope: (-value).mul_add(other.slope, self.slope) / other.value }
    }
}

impl<N: Number> Number for Dual<N> {
    type Base = N::Base;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn base(self) -> N::Base {
        self.value.base()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn uniform(value: N::Base, slopes: N::Base) -> Self {
        Self { value: N::uniform(value, slopes), slope: N::uniform(slopes, slopes) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn constant(self, value: f64) -> Self {
        Self { value: self.value.constant(value), slope: self.value.constant(0.0) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn plus(self, addend: N::Base) -> Self {
        Self { value: self.value.plus(addend), slope: self.slope }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn times(self, factor: N::Base) -> Self {
        Self { value: self.value.times(factor), slope: self.slope.times(factor) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        let slope = self.slope.mul_add(factor.value, self.value.mul_add(factor.slope, addend.slope));
        Self { value: self.value.mul_add(factor.value, addend.value), slope }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn select(mask: Mask<N>, yes: Self, no: Self) -> Self {
        Self { value: N::select(mask, yes.value, no.value), slope: N::select(mask, yes.slope, no.slope) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn apply(self, op: Unary) -> Self {
        let Self { value: x, slope: d } = self;
        let value = x.apply(op);
        let slope = match op {
            Unary::Sqrt => d / value * 0.5,
            Unary::Ln => d / x,
            Unary::Ln1p => d / (x + 1.0),
            Unary::Exp => d * value,
            Unary::ExpM1 => d * x.apply(Unary::Exp),
            Unary::LnGamma => d * x.apply(Unary::Digamma),
            Unary::Digamma => d * x.apply(Unary::Trigamma),
            Unary::LogNdtr => d * x.apply(Unary::LogNdtrSlope),
            Unary::LogNdtrSlope => -d * value * x.apply(Unary::NdtrGap),
            _ => unreachable!("the incomplete functions do not differentiate `{}`", op.name()),
        };
        Self { value, slope }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn exceeds(self, bound: Self) -> Mask<N> {
        self.value.exceeds(bound.value) | self.slope.exceeds(bound.slope)
    }

    fn each_part(&mut self, visit: &mut dyn FnMut(&mut N::Base)) {
        self.value.each_part(visit);
        self.slope.each_part(visit);
    }
}
