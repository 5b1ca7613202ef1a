//! Ops that work element by element. Operands broadcast as in NumPy.

use std::f64::consts::FRAC_1_SQRT_2;

use wengert_ir::{Binary, ErrorKind, Op, Unary};

use super::args::{Use, list_types, pair};
use super::half::widened;
use crate::dispatch::{assert, binary_at, composed, primitive, unary_at};
use crate::dtype::to_ir;
use crate::{DType, Operand, Tensor, context};

/// The primitive, on operands that broadcast.
#[inline]
#[track_caller]
pub fn binary(op: Binary, x: Tensor, y: Tensor) -> Tensor {
    binary_at(op, x, y, context::site())
}

/// The primitive.
#[inline]
#[track_caller]
pub fn unary(op: Unary, x: Tensor) -> Tensor {
    unary_at(op, x, context::site())
}

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $method(&self) -> Tensor {
            unary(Unary::$op, self.clone())
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $method(&self, other: impl Operand) -> Tensor {
            binary(Binary::$op, self.clone(), other.into_tensor(self.element_type()))
        }
    )*};
}

impl Tensor {
    unary! {
        /// −1, 0 or 1, and NaN for NaN.
        sign Sign;
        /// x².
        square Square;
        /// Rounds down.
        floor Floor;
        /// Rounds up.
        ceil Ceil;
        /// Rounds to the nearest integer, and halves to the even one.
        round Round;
        /// √x.
        sqrt Sqrt;
        /// 1 / √x.
        rsqrt Rsqrt;
        /// eˣ.
        exp Exp;
        /// eˣ − 1, accurate near 0.
        exp_m1 ExpM1;
        /// The natural logarithm.
        ln Ln;
        /// ln(1 + x), accurate near 0.
        ln_1p Ln1p;
        /// The sine.
        sin Sin;
        /// The cosine.
        cos Cos;
        /// The inverse sine.
        asin Asin;
        /// The inverse cosine.
        acos Acos;
        /// The inverse tangent.
        atan Atan;
        /// The hyperbolic sine.
        sinh Sinh;
        /// The hyperbolic cosine.
        cosh Cosh;
        /// The hyperbolic tangent.
        tanh Tanh;
        /// The error function.
        erf Erf;
        /// 1 − erf(x), accurate for large x.
        erfc Erfc;
        /// 1 / (1 + e⁻ˣ).
        sigmoid Sigmoid;
        /// ln(1 + eˣ).
        softplus Softplus;
        /// ln |Γ(x)|.
        ln_gamma LnGamma;
    }

    binary! {
        /// x to the power `other`, for floats and complex numbers.
        powf Pow;
        /// The angle of the point (`other`, x).
        atan2 Atan2;
        /// √(x² + `other`²), with no overflow on the way. At the origin its slope is 0, and its higher derivatives NaN.
        hypot Hypot;
        /// The greater of the two. NaN wins, and a tie shares the derivative evenly.
        maximum Max;
        /// The lesser of the two. NaN wins, and a tie shares the derivative evenly.
        minimum Min;
        /// x = `other`, as `bool`s.
        equal Eq;
        /// x ≠ `other`, as `bool`s.
        not_equal Ne;
        /// x < `other`, as `bool`s.
        less Lt;
        /// x ≤ `other`, as `bool`s.
        less_equal Le;
        /// x > `other`, as `bool`s.
        greater Gt;
        /// x ≥ `other`, as `bool`s.
        greater_equal Ge;
    }

    /// `yes` where it is true, and `no` elsewhere. All three broadcast.
    ///
    /// The side that is not picked adds nothing to any derivative, even where its slope is infinite or NaN.
    #[track_caller]
    pub fn select(&self, yes: impl Operand, no: impl Operand) -> Tensor {
        let [yes, no] = pair(yes, no);
        primitive(Op::Select, [self.clone(), yes, no])
    }

    /// Converts as Rust's `as` does, and to `bool` by `x != 0`. Derivatives pass from float to float.
    ///
    /// It rounds once, to the nearest and halves to even. A real number gets the imaginary part 0. A complex one cannot
    /// become real: take its [`real`](Self::real) part or its [`abs`](Self::abs).
    #[doc(alias = "astype")]
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Tensor {
        match self.element_type() {
            own if own == to_ir(dtype) => self.clone(),
            own if dtype.is_complex() && !own.is_complex() => {
                let [re, im] = pair(self.cast(dtype.real()), 0.0);
                binary(Binary::Complex, re, im)
            }
            _ => primitive(Op::Cast(to_ir(dtype)), [self.clone()]),
        }
    }

    /// The same values, as a constant to derivatives of every order.
    #[track_caller]
    pub fn stop_gradient(&self) -> Tensor {
        primitive(Op::StopGradient, [self.clone()])
    }

    /// 1 / x.
    #[track_caller]
    pub fn recip(&self) -> Tensor {
        composed(|| Use("recip", &[self]).inexact().map(|()| 1.0 / self))
    }

    /// x to the power `n`, which must not be negative for integers. x⁰ is 1, and flat.
    #[track_caller]
    pub fn powi(&self, n: i32) -> Tensor {
        composed(|| {
            let this = Use("powi", &[self]);
            this.arithmetic()?;
            this.need(n >= 0 || self.is_inexact(), ErrorKind::Attribute, || {
                format!("floats for the power {n}")
            })?;
            widened([self], |[x]| Ok(x.whole_power(n)))
        })
    }

    fn whole_power(&self, n: i32) -> Tensor {
        // Beyond this, multiplying loses more than a few ULP. A complex `powf` would lose as much.
        const MOST_FACTORS: u32 = 16;
        let (factors, dtype) = (n.unsigned_abs(), self.element_type());
        if dtype.float().is_some_and(|float| u64::from(factors) >> float.digits() > 0) {
            // The dtype would round the power, or the one below it that the slope has, and so lose its parity.
            return self.cast(DType::F64).powf(n).cast(crate::dtype::from_ir(dtype));
        }
        if factors > MOST_FACTORS && self.is_float() {
            return self.powf(n);
        }
        let Some(highest) = factors.checked_ilog2() else { return self.ones_like() };
        let base = if n < 0 { self.recip() } else { self.clone() };
        let next = |power: Tensor, bit| {
            if factors >> bit & 1 == 1 { power.square() * &base } else { power.square() }
        };
        (0..highest).rev().fold(base.clone(), next)
    }

    /// The quotient, rounded down. For integers, a zero divisor is an error.
    #[track_caller]
    pub fn floor_div(&self, divisor: impl Operand) -> Tensor {
        self.divide("floor_div", Binary::FloorDiv, divisor.into_tensor(self.element_type()))
    }

    /// What [`floor_div`](Self::floor_div) leaves. It is exact, and has the divisor's sign.
    #[track_caller]
    pub fn remainder(&self, divisor: impl Operand) -> Tensor {
        self.divide("remainder", Binary::Rem, divisor.into_tensor(self.element_type()))
    }

    #[track_caller]
    fn divide(&self, name: &'static str, op: Binary, divisor: Tensor) -> Tensor {
        composed(|| {
            Use(name, &[self, &divisor]).numbers()?;
            let result = binary(op, self.clone(), divisor.clone());
            if !self.is_float() && result.ty()?.count() != 0 {
                let message = || format!("`{name}` of {} divides by zero", list_types(&[self, &divisor]));
                assert(divisor.not_equal(0), None, ErrorKind::DivisionByZero, message)?;
            }
            Ok(result)
        })
    }

    /// `self.maximum(low).minimum(high)`.
    #[track_caller]
    pub fn clamp(&self, low: impl Operand, high: impl Operand) -> Tensor {
        self.maximum(low).minimum(high)
    }

    /// x where it is positive or NaN, and 0 elsewhere. Its slope at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Tensor {
        composed(|| Use("relu", &[self]).floats().map(|()| self.less_equal(0.0).select(0.0, self)))
    }

    /// x Φ(x), where Φ is the normal distribution function: the exact form.
    #[track_caller]
    pub fn gelu(&self) -> Tensor {
        // Beyond this Φ is 0 or 1 to the last bit, and its slope would meet an infinite x as 0 · ∞.
        const FLAT: f64 = 40.0;
        self.float_op("gelu", |given| {
            let x = given.less(-FLAT).select(-FLAT, &given);
            // 1 + erf would cancel for negative x.
            given.greater(FLAT).select(&given, (&x * -FRAC_1_SQRT_2).erfc() * (x * 0.5))
        })
    }

    /// ln(eˣ + e^`other`), with no overflow on the way.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Operand) -> Tensor {
        let other = other.into_tensor(self.element_type());
        composed(|| {
            Use("logaddexp", &[self, &other]).floats()?;
            widened([self, &other], |[x, y]| {
                // Either order gives the same smooth function, so a tie is no kink, as it would be for `maximum`.
                let leads = x.greater_equal(&y);
                let (high, low) = (leads.select(&x, &y), leads.select(&y, &x));
                let is_endless = x.equal(&y) & !x.is_finite();
                Ok((is_endless.select(0.0, low) - is_endless.select(0.0, &high)).softplus() + high)
            })
        })
    }

    /// Whether each element is NaN, or has a part that is.
    #[track_caller]
    pub fn is_nan(&self) -> Tensor {
        composed(|| Use("is_nan", &[self]).inexact().map(|()| self.not_equal(self)))
    }

    /// Whether each element is neither infinite nor NaN, in any part.
    #[track_caller]
    pub fn is_finite(&self) -> Tensor {
        let is_finite = |x: Tensor| x.abs().less(f64::INFINITY);
        composed(|| {
            let x = Use("is_finite", &[self]).inexact().map(|()| self.stop_gradient())?;
            Ok(if x.is_complex() { is_finite(x.real()) & is_finite(x.imag()) } else { is_finite(x) })
        })
    }

    /// An op on floats that takes several steps. Halves are rounded after the last.
    #[track_caller]
    fn float_op(&self, name: &'static str, body: impl FnOnce(Tensor) -> Tensor) -> Tensor {
        composed(|| Use(name, &[self]).floats().and_then(|()| widened([self], |[x]| Ok(body(x)))))
    }
}
