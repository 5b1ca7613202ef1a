//! The tails of the beta distribution.
//!
//! Its density is a quotient of Poisson weights: with `s = a + b` and `y = 1 − x`, the weights of `a` at `s x` and of
//! `b` at `s y`, over that of `s` at `s`, make `xᵃ yᵇ s / (a b B(a, b))`.

use wengert_ir::Unary::{Ln, LogNdtr};

use super::expansions::{SMALL_SHAPE, Step, fraction, is_nearly_normal, ln_power_series, normal_score};
use super::number::{Base, Mask, Number, is_below, reaches};
use super::weights::{ln_factorial, ln_poisson, ln_rising};
use super::{Edges, Family, Operands, Tail};

/// The beta distributions, of the shapes `a` and `b`.
pub struct Beta;

/// The operands, with what is computed from them before any is rounded.
#[derive(Clone, Copy)]
struct Point<N> {
    a: N,
    b: N,
    x: N,
    /// `1 − x`.
    y: N,
    /// `a − (a + b) x`.
    gap: N,
}

impl<N: Number> Point<N> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn new([a, b, x]: Operands<N>) -> Self {
        let wraps = is_below(x, 0.0);
        let (x, y) = (N::select(wraps, x + 1.0, x), N::select(wraps, -x, -x + 1.0));
        Self { a, b, x, y, gap: a.mul_add(y, -(b * x)) }
    }

    /// Where `mask` holds, the point whose lower tail is this one's upper tail.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn mirrored(self, mask: Mask<N>) -> Self {
        let Self { a, b, x, y, gap } = self;
        Self {
            a: N::select(mask, b, a),
            b: N::select(mask, a, b),
            x: N::select(mask, y, x),
            y: N::select(mask, x, y),
            gap: N::select(mask, -gap, gap),
        }
    }

    /// The logarithm of the quotient of weights.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn ln_weight(self, is_lowered: bool) -> N {
        let Self { a, b, x, y, gap } = self;
        let sum = a + b;
        ln_poisson(a, sum * x, gap, is_lowered) + ln_poisson(b, sum * y, -gap, is_lowered)
            - ln_poisson(sum, sum, sum.constant(0.0), false)
    }
}

impl Family for Beta {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn edges<B: Base>([a, b, x]: Operands<B>) -> Edges<B> {
        let (zero, infinity) = (x.constant(0.0), x.constant(f64::INFINITY));
        let (is_first, is_last) = (x.less_equal(zero) & reaches(x, 0.0), reaches(x, 1.0));
        let (is_at_one, is_at_zero) = (reaches(a, f64::INFINITY), reaches(b, f64::INFINITY));
        let is_ambiguous = (is_at_one & is_at_zero) | (a + b).less_equal(zero);
        let is_valid =
            reaches(a, 0.0) & reaches(b, 0.0) & x.constant(-1.0).less(x) & x.less_equal(x.constant(1.0));
        Edges {
            is_invalid: !is_valid | is_ambiguous,
            is_at_edge: is_first | is_last | is_at_one | is_at_zero,
            is_full: is_last | (is_at_zero & !is_first),
            shape: B::select(is_first, a, B::select(is_last, b, infinity)),
            height: B::select(is_first, b, a),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn ln_density<N: Number>(operands @ [a, b, _]: Operands<N>) -> N {
        Point::new(operands).ln_weight(true) + a.apply(Ln) + b.apply(Ln) + (a + b).apply(Ln)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn tail<N: Number>(operands: Operands<N>, is_inside: Mask<N>, tolerance: f64) -> Tail<N> {
        let given = Point::new(operands);
        // That is, x > (a + 1) / (a + b + 2), beyond which the fraction is slow.
        let is_upper = given.gap.base().less(given.x.base() - given.y.base());
        let point @ Point { a, b, x, y, gap } = given.mirrored(is_upper);
        let (share, pull) = (b / (a + b), b * x);
        let by_series = is_inside & is_below(a, SMALL_SHAPE);
        let by_limit = is_inside & is_nearly_normal(a.base() * share.base(), gap.base());
        let by_fraction = is_inside & !(by_series | by_limit);

        let mut ln = a;
        if N::Base::may_hold(by_fraction) {
            // The even part of the classical fraction, in DiDonato and Morris's form, where only `gap` can cancel.
            let divisor = fraction(
                a,
                (gap + 1.0) / (a + 1.0),
                by_fraction,
                tolerance,
                #[inline(always)]
                |Step { m, lead, before, after }| {
                    let falling = (b.plus(-m) * x * before).times(m);
                    let p = lead * before * a.plus(m + -1.0).mul_add(x, pull) * falling;
                    [p, (a.plus(m) * after).mul_add((y + 1.0).times(m) + gap + 1.0, falling.plus(m))]
                },
            );
            ln = point.ln_weight(false) + (share / divisor).apply(Ln);
        }
        if N::Base::may_hold(by_series) {
            let series = ln_power_series(a, x, pull, by_series, tolerance);
            ln = N::select(by_series, a.mul_add(x.apply(Ln), ln_rising(b, a)) + series - ln_factorial(a), ln);
        }
        if N::Base::may_hold(by_limit) {
            ln = N::select(by_limit, normal_score(a * share, gap, share, a / (a + b)).apply(LogNdtr), ln);
        }
        Tail { ln, is_upper }
    }
}
