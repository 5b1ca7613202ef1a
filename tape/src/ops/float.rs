//! The remaining methods of `f64`, with their meanings, so that a tensor has every elementwise function of `Real`.

use std::f64::consts::PI;

use super::args::Use;
use super::half::widened;
use crate::dispatch::composed;
use crate::{Operand, Tensor};

macro_rules! of_floats {
    ($($(#[$doc:meta])* $method:ident |$x:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self) -> Tensor {
            composed(|| {
                Use(stringify!($method), &[self]).floats()?;
                widened([self], |[$x]| Ok($body))
            })
        }
    )*};
}

impl Tensor {
    of_floats! {
        /// The same as [`round`](Self::round), under the name that `f64` has for it.
        round_ties_even |x| x.round();
        /// What [`trunc`](Self::trunc) leaves.
        fract |x| &x - x.trunc();
        /// 1 with the sign of x, even of a zero, and NaN for NaN.
        signum |x| x.is_nan().select(f64::NAN, x.literal(1.0).copysign(&x));
        /// Converts radians to degrees.
        #[doc(alias = "rad2deg")]
        to_degrees |x| x * (180.0 / PI);
        /// Converts degrees to radians.
        #[doc(alias = "deg2rad")]
        to_radians |x| x * (PI / 180.0);
        /// Whether each element is infinite.
        #[doc(alias = "isinf")]
        is_infinite |x| x.stop_gradient().abs().equal(f64::INFINITY);
        /// Whether each element is below 0, or is −0. A NaN is neither negative nor positive.
        #[doc(alias = "signbit")]
        is_sign_negative |x| x.signum().less(0.0);
        /// Whether each element is above 0, or is +0.
        is_sign_positive |x| x.signum().greater(0.0);
    }

    /// The sine and the cosine.
    #[track_caller]
    pub fn sin_cos(&self) -> (Tensor, Tensor) {
        (self.sin(), self.cos())
    }

    /// The logarithm to `base`. [`log2`](Self::log2) and [`log10`](Self::log10) are quicker, and more accurate.
    ///
    /// NumPy's `log` is [`ln`](Self::ln).
    #[track_caller]
    pub fn log(&self, base: impl Operand) -> Tensor {
        let base = base.into_tensor(self.element_type());
        composed(|| {
            Use("log", &[self, &base]).floats()?;
            widened([self, &base], |[x, base]| Ok(x.ln() / base.ln()))
        })
    }

    /// `self * factor + term`, which may be rounded once or twice.
    #[track_caller]
    pub fn mul_add(&self, factor: impl Operand, term: impl Operand) -> Tensor {
        self * factor + term
    }
}
