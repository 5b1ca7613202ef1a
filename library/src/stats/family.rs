//! What all distributions of one number share: dtypes, broadcasting, invalid parameters and the ends of the support.
//!
//! Invariant: a family's formulas are picked only within its support. Elsewhere they see a harmless point.

use wengert_ir::{Result, Shape};
use wengert_tape::seam::compose::{broadcast, composed};
use wengert_tape::{DType, IntoShape, Tensor};

use crate::probability::{Argument, common_dtype, common_shape};
use crate::random::draws::{self, Draws};

const INFINITY: f64 = f64::INFINITY;

/// The points at which a density may be above 0.
pub(super) enum Support {
    Reals,
    /// Above 0.
    Positive,
    /// From 0 up.
    NonNegative,
    /// From one end to the other.
    Interval(Tensor, Tensor),
    /// Whole numbers from 0, up to a last one if there is one.
    Counts(Option<Tensor>),
}

impl Support {
    /// Whether `x` lies outside, or `None` if no point does. NaN does not.
    fn excludes(&self, x: &Tensor) -> Option<Tensor> {
        Some(match self {
            Self::Reals => return None,
            Self::Positive => x.less_equal(0.0) | x.equal(INFINITY),
            Self::NonNegative => x.less(0.0) | x.equal(INFINITY),
            Self::Interval(low, high) => x.less(low) | x.greater(high),
            Self::Counts(_) => x.less(0.0) | x.greater(x.floor()) | self.lies_above(x),
        })
    }

    fn lies_above(&self, x: &Tensor) -> Tensor {
        if let Self::Counts(Some(last)) = self { x.greater(last) } else { x.equal(INFINITY) }
    }

    /// Whether the distribution function at `x` is 0, and whether it is 1.
    fn ends(&self, x: &Tensor) -> (Tensor, Tensor) {
        match self {
            Self::Reals => (x.equal(-INFINITY), x.equal(INFINITY)),
            Self::Positive | Self::NonNegative => (x.less_equal(0.0), x.equal(INFINITY)),
            Self::Interval(low, high) => (x.less_equal(low), x.greater_equal(high)),
            Self::Counts(None) => (x.less(0.0), x.equal(INFINITY)),
            Self::Counts(Some(last)) => (x.less(0.0), x.greater_equal(last)),
        }
    }

    /// `x`, but a harmless point where `is_replaced`.
    fn replacing(&self, is_replaced: &Tensor, x: &Tensor) -> Tensor {
        match self {
            Self::Counts(_) => is_replaced.select(0.0, x.floor()),
            Self::Interval(low, high) => is_replaced.select((low * 0.5 + high * 0.5).stop_gradient(), x),
            Self::Reals | Self::Positive | Self::NonNegative => is_replaced.select(1.0, x),
        }
    }
}

/// One side of a point.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tail {
    /// At or below it.
    Lower,
    /// Above it.
    Upper,
}

/// The formulas of a distribution with `N` parameters.
pub(super) trait Family<const N: usize> {
    /// Whether the formulas have large terms that cancel, and so are computed in `f64` whatever the dtype.
    const CANCELS: bool;

    /// The parameters, with NaN for those that are invalid. The other methods get these.
    fn checked(&self, parameters: [Tensor; N]) -> [Tensor; N];

    fn support(&self, parameters: &[Tensor; N]) -> Support;

    fn ln_density(&self, x: &Tensor, parameters: &[Tensor; N]) -> Tensor;

    /// The logarithm of a tail's probability, at a point that has some of the support on each side.
    fn ln_tail(&self, tail: Tail, x: &Tensor, parameters: &[Tensor; N]) -> Tensor;

    /// Samples in the shape of `draws`, from parameters in `f64`.
    fn draw(&self, draws: &Draws, parameters: &[Tensor; N]) -> Result<Tensor>;
}

/// A distribution as a user has made it.
pub(super) struct Member<'a, F, const N: usize> {
    pub name: &'static str,
    pub family: &'a F,
    pub parameters: &'a [Argument; N],
}

impl<F: Family<N>, const N: usize> Member<'_, F, N> {
    /// Runs `formula` on points and checked parameters of one dtype.
    #[track_caller]
    fn at<const M: usize>(
        &self,
        points: [Argument; M],
        formula: impl FnOnce([Tensor; M], &[Tensor; N]) -> Tensor,
    ) -> Tensor {
        composed(|| {
            let arguments = || points.iter().chain(self.parameters);
            let dtype = common_dtype(self.name, arguments())?;
            let operands: Vec<_> = arguments().map(|argument| (&argument.tensor, 0)).collect();
            let shape = common_shape(self.name, Shape::new(), &operands)?;
            let working = if F::CANCELS || dtype == DType::F64 { DType::F64 } else { DType::F32 };
            let cast = |argument: &Argument| argument.tensor.cast(working);
            let parameters = self.family.checked(self.parameters.each_ref().map(cast));
            Ok(broadcast(formula(points.each_ref().map(cast), &parameters), shape).cast(dtype))
        })
    }

    #[track_caller]
    pub fn ln_density(&self, x: Argument) -> Tensor {
        self.at([x], |[x], parameters| {
            let support = self.family.support(parameters);
            let Some(is_outside) = support.excludes(&x) else {
                return self.family.ln_density(&x, parameters);
            };
            let inside = self.family.ln_density(&support.replacing(&is_outside, &x), parameters);
            (is_outside & are_valid(parameters)).select(-INFINITY, inside)
        })
    }

    #[track_caller]
    pub fn ln_tail(&self, tail: Tail, x: Argument) -> Tensor {
        self.at([x], |[x], parameters| self.ln_tail_anywhere(tail, &x, parameters))
    }

    fn ln_tail_anywhere(&self, tail: Tail, x: &Tensor, parameters: &[Tensor; N]) -> Tensor {
        let support = self.family.support(parameters);
        let (is_below, is_above) = support.ends(x);
        let inside = self.family.ln_tail(tail, &support.replacing(&(&is_below | &is_above), x), parameters);
        let (is_empty, is_whole) =
            if tail == Tail::Lower { (is_below, is_above) } else { (is_above, is_below) };
        let is_valid = are_valid(parameters);
        (is_empty & &is_valid).select(-INFINITY, (is_whole & is_valid).select(0.0, inside))
    }

    #[track_caller]
    pub fn ln_between(&self, ends: [Argument; 2]) -> Tensor {
        self.at(ends, |[low, high], parameters| {
            let tails = |x| [Tail::Lower, Tail::Upper].map(|tail| self.ln_tail_anywhere(tail, x, parameters));
            ln_difference(tails(&low), tails(&high))
        })
    }

    #[track_caller]
    pub fn sample(&self, key: &Tensor, shape: impl IntoShape) -> Tensor {
        draws::sample(self.name, key, shape, self.parameters, |draws, parameters| {
            self.family.draw(draws, &self.family.checked(parameters))
        })
    }
}

fn are_valid(parameters: &[Tensor]) -> Tensor {
    !parameters.iter().map(Tensor::is_nan).reduce(|a, b| a | b).expect("a family has a parameter")
}

/// The log-probability between two points, from each one's lower and upper tail. It subtracts the smaller tails.
fn ln_difference([below_low, above_low]: [Tensor; 2], [below_high, above_high]: [Tensor; 2]) -> Tensor {
    let is_left = below_low.less(&above_high);
    let (whole, part) = (is_left.select(&below_high, &above_low), is_left.select(below_low, above_high));
    let (is_empty, is_all) = (whole.less_equal(&part), part.equal(-INFINITY));
    let gap = (&is_empty | &is_all).select(1.0, &whole - part);
    // A part that is 0 may still move, as at a rate of 0. Its logarithm cannot show that, but its complement's does.
    let complement = is_all.select(is_left.select(above_low, below_high), 0.0);
    let most = if whole.dtype().is_ok_and(|dtype| dtype == DType::F32) { 88.0 } else { 709.0 };
    let lost = complement.exp_m1() * is_all.select(-&whole, 0.0).minimum(most).exp();
    is_empty.select(-INFINITY, whole + is_all.select(lost.ln_1p(), gap.log1mexp()))
}

/// Gives a struct that has `parameters` and is a [`Family`] its public methods.
///
/// Their examples use one member of the family, and SciPy's density and distribution function at one point.
macro_rules! distribution {
    ($name:ident: continuous, $($example:tt)*) => {
        distribution!(
            $name, real, ln_pdf, "logpdf", "density", "Floats, with unbiased derivatives in the parameters",
            $($example)*
        );
    };
    ($name:ident: discrete, $($example:tt)*) => {
        distribution!($name, count, ln_pmf, "logpmf", "probability", "`i64`s", $($example)*);
    };
    (
        $name:ident, $point:ident, $ln_density:ident, $alias:literal, $what:literal, $drawn:literal,
        new $parameters:tt at $x:literal: density $density:literal, cdf $cdf:literal
    ) => {
        impl $name {
            #[doc = concat!("The logarithm of the ", $what, " at `x`.")]
            #[doc = distribution!(@example $name $parameters,
                "let ", $what, " = distribution.", stringify!($ln_density($x)), ".exp();\n",
                "assert!((", $what, ".item::<f64>()? - ", $density, ").abs() < 1e-4);"
            )]
            #[doc(alias = $alias, alias = "log_prob")]
            #[track_caller]
            pub fn $ln_density(&self, x: impl Operand) -> Tensor {
                distribution!(@member $name, self).ln_density(Argument::$point(x))
            }

            /// ln P(X ≤ `x`): the likelihood of a value that is censored on the left.
            #[doc = distribution!(@example $name $parameters,
                "let at_most = distribution.ln_cdf(", $x, ").exp();\n",
                "assert!((at_most.item::<f64>()? - ", $cdf, ").abs() < 1e-4);"
            )]
            #[doc(alias = "logcdf", alias = "lcdf")]
            #[track_caller]
            pub fn ln_cdf(&self, x: impl Operand) -> Tensor {
                distribution!(@member $name, self).ln_tail(Tail::Lower, Argument::$point(x))
            }

            /// ln P(X > `x`): the likelihood of a value that is censored on the right.
            #[doc = distribution!(@example $name $parameters,
                "let above = distribution.ln_sf(", $x, ").exp();\n",
                "assert!((above.item::<f64>()? - (1.0 - ", $cdf, ")).abs() < 1e-4);"
            )]
            #[doc(alias = "logsf", alias = "lccdf")]
            #[track_caller]
            pub fn ln_sf(&self, x: impl Operand) -> Tensor {
                distribution!(@member $name, self).ln_tail(Tail::Upper, Argument::$point(x))
            }

            /// ln P(`low` < X ≤ `high`): what a truncated density subtracts. Either end may be infinite.
            #[doc = distribution!(@example $name $parameters,
                "let within = distribution.ln_between(f64::NEG_INFINITY, ", $x, ").exp();\n",
                "assert!((within.item::<f64>()? - ", $cdf, ").abs() < 1e-4);"
            )]
            #[track_caller]
            pub fn ln_between(&self, low: impl Operand, high: impl Operand) -> Tensor {
                distribution!(@member $name, self).ln_between([Argument::$point(low), Argument::$point(high)])
            }

            #[doc = concat!($drawn, ". The parameters broadcast with `shape`, so `()` draws once for each.")]
            #[doc = distribution!(@example $name $parameters,
                "let draws = distribution.sample(&random::key(0), 10_000);\n",
                "let share = draws.less_equal(", $x, ").cast(DType::F64).mean();\n",
                "assert!((share.item::<f64>()? - ", $cdf, ").abs() < 0.02);"
            )]
            #[doc(alias = "rvs")]
            #[track_caller]
            pub fn sample(&self, key: &Tensor, shape: impl wengert_tape::IntoShape) -> Tensor {
                distribution!(@member $name, self).sample(key, shape)
            }
        }
    };
    (@example $name:ident $parameters:tt, $($code:expr),*) => {
        concat!(
            "\n```\n# use wengert::prelude::*;\nuse wengert::stats::", stringify!($name), ";\n\n",
            "let distribution = ", stringify!($name), "::new", stringify!($parameters), ";\n",
            $($code,)*
            "\n# Ok::<(), wengert::Error>(())\n```"
        )
    };
    (@member $name:ident, $self:ident) => {
        super::family::Member { name: stringify!($name), family: $self, parameters: &$self.parameters }
    };
}

pub(super) use distribution;
