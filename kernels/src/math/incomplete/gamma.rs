//! The tails P(a, x) and Q(a, x) of the gamma distribution.

use wengert_ir::Unary::{Ln, LogNdtr};

use super::expansions::{SMALL_SHAPE, Step, fraction, is_nearly_normal, ln_power_series, normal_score};
use super::number::{Base, Mask, Number, is_below, reaches};
use super::weights::{ln_factorial, ln_poisson};
use super::{Edges, Family, Operands, Tail};

/// The gamma distributions, of the shape `a`.
pub struct Gamma;

impl Family for Gamma {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn edges<B: Base>([a, _, x]: Operands<B>) -> Edges<B> {
        let (zero, infinity) = (x.constant(0.0), x.constant(f64::INFINITY));
        let (is_first, is_last, is_endless) =
            (x.less_equal(zero), reaches(x, f64::INFINITY), reaches(a, f64::INFINITY));
        let is_ambiguous = (is_first & a.less_equal(zero)) | (is_last & is_endless);
        Edges {
            is_invalid: !(reaches(a, 0.0) & reaches(x, 0.0)) | is_ambiguous,
            is_at_edge: is_first | is_last | is_endless,
            is_full: is_last,
            shape: B::select(is_first, a, infinity),
            height: x.constant(1.0),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn ln_density<N: Number>([a, _, x]: Operands<N>) -> N {
        ln_poisson(a, x, a - x, true) + a.apply(Ln)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn tail<N: Number>([a, _, x]: Operands<N>, is_inside: Mask<N>, tolerance: f64) -> Tail<N> {
        let (shape, point, gap, one) = (a.base(), x.base(), a - x, a.constant(1.0));
        // The upper fraction is slow at a small x, so there the lower tail reaches a little past the mean.
        let is_upper = shape.less(point) & ((shape * 3.0 + 1.0).less(point) | reaches(x, 3.0));
        let by_series = is_inside & !is_upper & is_below(a, SMALL_SHAPE);
        let by_limit = is_inside & is_nearly_normal(shape, gap.base());
        let by_fraction = is_inside & !(by_series | by_limit);

        let mut ln = one;
        if N::Base::may_hold(by_fraction) {
            // The upper tail has Legendre's fraction, and the lower one the limit of the beta distribution's.
            let divisor = fraction(
                a,
                N::select(is_upper, one - gap, (gap + 1.0) / (a + 1.0)),
                by_fraction,
                tolerance,
                #[inline(always)]
                |Step { m, lead, before, after }| {
                    let (pull, odd) = ((x * before).times(m), m * 2.0 + 1.0);
                    let p = N::select(is_upper, a.plus(-m).times(m), lead * before * x * pull);
                    let lower = (a.plus(m) * after).mul_add(gap.plus(odd), pull.plus(m));
                    [p, N::select(is_upper, (-gap).plus(odd), lower)]
                },
            );
            ln = ln_poisson(a, x, gap, false) + (N::select(is_upper, a, one) / divisor).apply(Ln);
        }
        if N::Base::may_hold(by_series) {
            let series = ln_power_series(a, a.constant(0.0), x, by_series, tolerance);
            ln = N::select(by_series, a.mul_add(x.apply(Ln), series - ln_factorial(a)), ln);
        }
        if N::Base::may_hold(by_limit) {
            let score = normal_score(a, gap, one, a.constant(0.0));
            ln = N::select(by_limit, N::select(is_upper, -score, score).apply(LogNdtr), ln);
        }
        Tail { ln, is_upper }
    }
}
