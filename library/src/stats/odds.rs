//! A probability and its complement, each known to full relative accuracy, and the beta distribution's tails at them.

use wengert_tape::Tensor;

use super::family::Tail;
use crate::special::log_betainc_of_pair;

/// Below this a probability is near underflow, and a series in it has ended after its first term.
pub(super) const LN_TINY: f64 = -600.0;

/// Whether `x` is negative, and its magnitude. Unlike with `abs`, a smooth function of both stays smooth at 0.
pub(super) fn fold(x: &Tensor) -> (Tensor, Tensor) {
    let is_negative = x.less(0.0);
    let magnitude = is_negative.select(-x, x);
    (is_negative, magnitude)
}

/// ln p and ln(1 − p), where p is the sigmoid of `logit`. They share one exponential and one logarithm.
pub(super) fn ln_sigmoids(logit: &Tensor) -> [Tensor; 2] {
    let (is_negative, magnitude) = fold(logit);
    let rest = (-magnitude).exp().ln_1p();
    [is_negative.select(logit, 0.0) - &rest, is_negative.select(0.0, -logit) - rest]
}

/// `count · ln_chance`, which is 0 for an outcome that cannot happen and has not.
pub(super) fn times(count: &Tensor, ln_chance: &Tensor) -> Tensor {
    (count.equal(0.0) & ln_chance.equal(f64::NEG_INFINITY)).select(0.0, ln_chance) * count
}

/// The logarithm of a tail of the beta distribution at p. `chances` is p and 1 − p, and `ln_chances` their logarithms.
pub(super) fn ln_beta_tail(
    tail: Tail,
    [a, b]: [&Tensor; 2],
    [p, q]: &[Tensor; 2],
    [ln_p, ln_q]: &[Tensor; 2],
) -> Tensor {
    if tail == Tail::Upper {
        return ln_beta_tail(Tail::Lower, [b, a], &[q.clone(), p.clone()], &[ln_q.clone(), ln_p.clone()]);
    }
    let ln_beta = a.betaln(b);
    let first_term = |shape: &Tensor, ln_x: &Tensor| {
        let is_tiny = ln_x.less(LN_TINY) & ln_x.greater(f64::NEG_INFINITY);
        (is_tiny.select(shape * ln_x - shape.ln() - &ln_beta, -1.0), is_tiny)
    };
    let ((near_zero, is_near_zero), (near_one, is_near_one)) = (first_term(a, ln_p), first_term(b, ln_q));
    is_near_zero
        .select(near_zero, is_near_one.select((-near_one).log1mexp(), log_betainc_of_pair(a, b, p, q)))
}
