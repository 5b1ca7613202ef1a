//! The incomplete gamma and beta functions, their complements and logarithms, and two orders of derivatives.
//!
//! They iterate until they converge, so they are written over [`Base`], which can loop, instead of over lanes. The
//! eager kernel implements it by computing, and the decomposition by tensor ops. A family finds the logarithm of
//! whichever tail is the smaller, roughly, and the other tail follows from that. Derivatives come from running the
//! same code on dual numbers.
//!
//! Invariant: an element's result does not depend on the elements that are computed beside it.

mod beta;
mod dual;
mod expansions;
mod gamma;
mod number;
mod weights;

use std::f64::consts::LN_2;

use wengert_ir::Unary;

pub use self::beta::Beta;
use self::dual::Dual;
pub use self::gamma::Gamma;
pub use self::number::{Base, Number, Progress};
use self::number::{Mask, is_below};

/// The operands `[a, b, x]`. The gamma functions do not read `b`.
pub type Operands<N> = [N; 3];

/// The place of `x` among the [`Operands`].
pub const POINT: usize = 2;

/// Which function of a family is wanted.
#[derive(Clone, Copy)]
pub struct Request {
    /// Whether it is the upper tail, or complement.
    pub is_upper: bool,
    /// Whether it is the logarithm.
    pub is_log: bool,
    /// Whether a negative `x` of a beta function stands for `1 + x`, whose distance from 1 it can hold exactly.
    pub wraps: bool,
    /// The operands in which it is differentiated, as far as the order goes. [`POINT`] comes first if it is one.
    pub by: [usize; 2],
    /// A series or a continued fraction stops at a step that is so small beside its sum.
    pub tolerance: f64,
}

/// The logarithm of one tail.
pub struct Tail<N: Number> {
    ln: N,
    is_upper: Mask<N>,
}

/// Where the operands are at an end of their domain, or beyond it.
pub struct Edges<B: Base> {
    is_invalid: B::Mask,
    /// Whether the lower tail is 0 or 1.
    is_at_edge: B::Mask,
    /// At an edge, whether it is 1.
    is_full: B::Mask,
    /// Towards an edge the density is a multiple of the distance to the power `shape − 1`.
    shape: B,
    /// That multiple, where `shape` is 1.
    height: B,
}

/// The gamma or the beta distributions.
pub trait Family {
    /// Where the formulas do not apply.
    fn edges<B: Base>(operands: Operands<B>) -> Edges<B>;
    /// The logarithm of the density.
    fn ln_density<N: Number>(operands: Operands<N>) -> N;
    /// The smaller tail, roughly, where `is_inside`.
    fn tail<N: Number>(operands: Operands<N>, is_inside: Mask<N>, tolerance: f64) -> Tail<N>;
}

/// The function that is requested, or its derivative of the order 1 or 2.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn evaluate<F: Family, B: Base, const ORDER: usize>(request: Request, operands: Operands<B>) -> B {
    let mut edges = F::edges(operands);
    if !request.wraps {
        edges.is_invalid = edges.is_invalid | is_below(operands[POINT], 0.0);
    }
    let result = if const { ORDER == 0 } {
        let tail = F::tail(operands, edges.is_inside(), request.tolerance);
        request.value(&tail, &edges)
    } else if const { ORDER == 1 } {
        request.slope::<F, B>(operands, &edges)
    } else {
        request.slope::<F, Dual<B>>(Dual::seeded(operands, request.by[1]), &edges).slope
    };
    B::select(edges.is_invalid, result.constant(f64::NAN), result)
}

impl<B: Base> Edges<B> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_inside(&self) -> B::Mask {
        !(self.is_invalid | self.is_at_edge)
    }
}

impl Request {
    /// Whether the requested tail is the one that `is_upper` names.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn wants<M: std::ops::Not<Output = M>>(self, is_upper: M) -> M {
        if self.is_upper { is_upper } else { !is_upper }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn value<N: Number>(self, tail: &Tail<N>, edges: &Edges<N::Base>) -> N {
        let (ln, like) = (tail.ln, tail.ln.base());
        let (is_wanted, mut own, mut other) = (self.wants(tail.is_upper), ln, ln);
        if N::Base::may_hold(!is_wanted) {
            other = -ln.apply(Unary::ExpM1);
            if self.is_log {
                let is_minor = like.less(like.constant(-LN_2));
                other =
                    N::select(is_minor, (-ln.apply(Unary::Exp)).apply(Unary::Ln1p), other.apply(Unary::Ln));
            }
        }
        if !self.is_log {
            own = ln.apply(Unary::Exp);
        }
        // A tail that is empty or whole stays so as the shapes move. The logarithm of an empty one has no slope.
        let (zero, nan) = (like.constant(0.0), like.constant(f64::NAN));
        let [empty, whole] = match self.is_log {
            true => [N::uniform(like.constant(f64::NEG_INFINITY), nan), N::uniform(zero, zero)],
            false => [N::uniform(zero, zero), N::uniform(like.constant(1.0), zero)],
        };
        let limit = N::select(self.wants(edges.is_full), empty, whole);
        N::select(edges.is_at_edge, limit, N::select(is_wanted, own, other))
    }

    /// The derivative in the operand `by[0]`. That in `x` comes from the density wherever it can, which is quicker,
    /// and whose own derivatives do not cancel.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn slope<F: Family, N: Number>(self, operands: Operands<N>, edges: &Edges<N::Base>) -> N {
        let mut density = operands[POINT];
        if self.by[0] == POINT {
            let inside = F::ln_density(operands).apply(Unary::Exp);
            density = N::select(edges.is_at_edge, self.density_at_edge(edges), inside);
            density = if self.is_upper { -density } else { density };
            if !self.is_log {
                return density;
            }
        }
        let tail = F::tail(Dual::seeded(operands, self.by[0]), edges.is_inside(), self.tolerance);
        let value = self.value(&tail, edges);
        if self.by[0] != POINT {
            return value.slope;
        }
        // The larger tail is far from underflow, and so can divide.
        let is_minor =
            (edges.is_at_edge & self.wants(edges.is_full)) | (!edges.is_at_edge & self.wants(tail.is_upper));
        N::select(is_minor, value.slope, density / value.value.apply(Unary::Exp))
    }

    /// Its slope is 0 if the density is flat enough there, and otherwise NaN.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn density_at_edge<N: Number>(self, edges: &Edges<N::Base>) -> N {
        let shape = edges.shape;
        let (zero, one) = (shape.constant(0.0), shape.constant(1.0));
        let peak = Number::select(shape.less(one), shape.constant(f64::INFINITY), edges.height);
        let is_flat = shape.constant(if self.by[1] == POINT { 2.0 } else { 1.0 }).less(shape);
        N::uniform(
            Number::select(one.less(shape), zero, peak),
            Number::select(is_flat, zero, shape.constant(f64::NAN)),
        )
    }
}
