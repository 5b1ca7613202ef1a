//! simba's `RealField`, which nalgebra asks for, and the traits of `approx` beneath it.

use approx::{AbsDiffEq, RelativeEq, UlpsEq};

use crate::Real;

impl AbsDiffEq for Real {
    type Epsilon = Self;

    fn default_epsilon() -> Self {
        Self::new(f64::default_epsilon())
    }

    #[track_caller]
    fn abs_diff_eq(&self, other: &Self, epsilon: Self) -> bool {
        (self - other).abs() <= epsilon
    }
}

impl RelativeEq for Real {
    fn default_max_relative() -> Self {
        Self::new(f64::default_max_relative())
    }

    #[track_caller]
    fn relative_eq(&self, other: &Self, epsilon: Self, max_relative: Self) -> bool {
        let (gap, largest) = ((self - other).abs(), self.abs().max(other.abs()));
        let is_near = gap.less_equal(epsilon) | gap.less_equal(largest * max_relative);
        (self.equal(other) | is_near & largest.less(f64::INFINITY)).decide()
    }
}

impl UlpsEq for Real {
    fn default_max_ulps() -> u32 {
        f64::default_max_ulps()
    }

    #[track_caller]
    fn ulps_eq(&self, other: &Self, epsilon: Self, max_ulps: u32) -> bool {
        // Counting floats needs the numbers themselves, so it is the last resort.
        let reach = self.abs().max(other.abs()).max(f64::MIN_POSITIVE) * (f64::EPSILON * f64::from(max_ulps));
        let number = |x: &Self| x.stop_gradient().value();
        self.abs_diff_eq(other, epsilon)
            || (!(self - other).abs().greater(reach)).decide()
                && number(self).ulps_eq(&number(other), 0.0, max_ulps)
    }
}

/// `odd / x`, where `odd` is sin x for a `sign` of −1 and sinh x for 1.
#[track_caller]
fn cardinal(x: Real, odd: Real, sign: f64) -> Real {
    // The series gives the derivatives near 0, where those of the quotient cancel.
    let square = x * x * sign;
    let series = [72.0, 42.0, 20.0, 6.0].into_iter().fold(Real::new(1.0), |rest, n| 1.0 + square / n * rest);
    x.abs().less(0.05).select(series, odd / x)
}

macro_rules! formulas {
    ($($method:ident($x:pat_param $(, $y:ident)?) $body:expr;)*) => {$(
        #[inline]
        #[track_caller]
        fn $method(self $(, $y: Self)?) -> Self {
            let $x = self;
            $body
        }
    )*};
}

macro_rules! subset {
    ($($subset:ty: $from:expr;)*) => {$(
        impl SubsetOf<Real> for $subset {
            #[inline]
            fn to_superset(&self) -> Real {
                Real::new(*self as f64)
            }

            #[inline]
            #[track_caller]
            fn from_superset_unchecked(element: &Real) -> Self {
                Real::value($from(*element)) as Self
            }

            #[inline]
            fn is_in_subset(_: &Real) -> bool {
                true
            }
        }
    )*};
}

macro_rules! real_field {
    ($simba:ident) => {
        const _: () = {
            use $simba::scalar::{ComplexField, Field, RealField, SubsetOf};
            use $simba::simd::{PrimitiveSimdValue, SimdValue};

            use crate::num::{constants, inherent};

            impl SimdValue for Real {
                const LANES: usize = 1;
                type Element = Self;
                type SimdBool = bool;

                #[inline]
                fn splat(element: Self) -> Self {
                    element
                }

                #[inline]
                fn extract(&self, _: usize) -> Self {
                    *self
                }

                #[inline]
                unsafe fn extract_unchecked(&self, _: usize) -> Self {
                    *self
                }

                #[inline]
                fn replace(&mut self, _: usize, element: Self) {
                    *self = element;
                }

                #[inline]
                unsafe fn replace_unchecked(&mut self, _: usize, element: Self) {
                    *self = element;
                }

                #[inline]
                fn select(self, condition: bool, other: Self) -> Self {
                    if condition { self } else { other }
                }
            }

            impl PrimitiveSimdValue for Real {}

            impl Field for Real {}

            impl SubsetOf<Self> for Real {
                #[inline]
                fn to_superset(&self) -> Self {
                    *self
                }

                #[inline]
                fn from_superset_unchecked(element: &Self) -> Self {
                    *element
                }

                #[inline]
                fn is_in_subset(_: &Self) -> bool {
                    true
                }
            }

            subset! {
                f32: std::convert::identity;
                f64: std::convert::identity;
                i32: Real::trunc;
                i64: Real::trunc;
                u32: Real::trunc;
                u64: Real::trunc;
                usize: Real::trunc;
            }

            impl ComplexField for Real {
                type RealField = Self;

                inherent! {
                    floor ceil round trunc fract abs signum recip sqrt cbrt: () -> Self;
                    exp exp2 exp_m1 ln ln_1p log2 log10: () -> Self;
                    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh: () -> Self;
                    sin_cos: () -> (Self, Self);
                    powi: (n: i32) -> Self;
                    powf log hypot: (other: Self) -> Self;
                    mul_add: (a: Self, b: Self) -> Self;
                }

                formulas! {
                    real(x) x;
                    conjugate(x) x;
                    imaginary(_) Self::new(0.0);
                    modulus(x) x.abs();
                    norm1(x) x.abs();
                    modulus_squared(x) x.powi(2);
                    argument(x) x.greater_equal(0.0).select(0.0, std::f64::consts::PI);
                    scale(x, factor) x * factor;
                    unscale(x, factor) x / factor;
                    powc(x, n) x.powf(n);
                    sinc(x) cardinal(x, x.sin(), -1.0);
                    sinhc(x) cardinal(x, x.sinh(), 1.0);
                    cosc(x) x.equal(0.0).select(1.0, x.cos() / x);
                    coshc(x) x.equal(0.0).select(1.0, x.cosh() / x);
                }

                #[inline]
                fn from_real(real: Self) -> Self {
                    real
                }

                #[inline]
                #[track_caller]
                fn to_exp(self) -> (Self, Self) {
                    let is_negative = self.less(0.0);
                    (is_negative.select(-self, self), is_negative.select(-1.0, 1.0))
                }

                #[inline]
                #[track_caller]
                fn is_finite(&self) -> bool {
                    Real::is_finite(*self)
                }

                #[inline]
                #[track_caller]
                fn try_sqrt(self) -> Option<Self> {
                    (self >= 0.0).then(|| self.sqrt())
                }
            }

            impl RealField for Real {
                constants!(RealField: pi two_pi frac_pi_2 frac_pi_3 frac_pi_4 frac_pi_6 frac_pi_8);
                constants!(RealField: frac_1_pi frac_2_pi frac_2_sqrt_pi e log2_e log10_e ln_2 ln_10);

                inherent! {
                    copysign max min atan2: (other: Self) -> Self;
                    clamp: (low: Self, high: Self) -> Self;
                }

                #[inline]
                #[track_caller]
                fn is_sign_positive(&self) -> bool {
                    Real::is_sign_positive(*self)
                }

                #[inline]
                #[track_caller]
                fn is_sign_negative(&self) -> bool {
                    Real::is_sign_negative(*self)
                }

                fn min_value() -> Option<Self> {
                    Some(Self::new(f64::MIN))
                }

                fn max_value() -> Option<Self> {
                    Some(Self::new(f64::MAX))
                }
            }
        };
    };
}

#[cfg(feature = "simba-0_9")]
real_field!(simba_0_9);
#[cfg(feature = "simba-0_10")]
real_field!(simba_0_10);
