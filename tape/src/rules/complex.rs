//! What complex numbers add to the rules. To derivatives, a complex number is a pair of reals.
//!
//! So a holomorphic op multiplies a tangent by its slope, and a cotangent by the conjugate of its slope. The ops that
//! are not holomorphic have their rules here.
//!
//! Invariant: each part of a marked delta is absent or present by itself. Its sign is changed only by
//! [`Delta::negated`], since `conj` would turn a computed zero into an absent one.

use wengert_ir::{Binary, Op, Result, Unary};

use super::linear::sum_to;
use super::partials::{Factor, Number, cosine};
use super::{NOTHING, Saves, X, Z};
use crate::diff::delta::{ABSENT, Delta};
use crate::diff::record::Step;
use crate::{Tensor, complex};

impl Delta {
    /// The delta with these real and imaginary parts.
    pub fn complex(re: Self, im: Self) -> Self {
        match re.is_marked || im.is_marked {
            true => Self::new(complex(re.into_marked(), im.into_marked()), true),
            false => Self::plain(complex(re.tensor, im.tensor)),
        }
    }

    /// Its real part, which is all of a real one.
    pub fn real(self) -> Self {
        self.map(|d| d.real())
    }

    /// Its imaginary part, which a real one lacks.
    pub fn imag(self) -> Self {
        if self.tensor.is_complex() {
            self.map(|d| d.imag())
        } else {
            Self::new(self.tensor.full_like(ABSENT), true)
        }
    }

    /// Its conjugate.
    pub fn conj(self) -> Self {
        if !self.is_marked || !self.tensor.is_complex() {
            return self.rearrange(|d| d.conj());
        }
        let [re, im] = self.parts();
        Self::complex(re, im.negated())
    }

    /// The conjugate transpose of each matrix.
    pub fn adjoint(self) -> Self {
        self.conj().rearrange(|d| d.t())
    }

    pub(crate) fn parts(self) -> [Self; 2] {
        [self.clone().real(), self.imag()]
    }

    /// A real delta as part `k` of a complex one, whose other part is absent.
    pub(crate) fn into_part(self, k: usize, needs_marks: bool) -> Self {
        self.with_gaps(needs_marks, |d, gap| if k == 0 { complex(d, gap) } else { complex(gap, d) })
    }

    /// [`times_marked`](Self::times_marked), where both are complex and marked.
    pub(crate) fn times_marked_parts(self, marked: &Tensor) -> Self {
        let ([a, b], [c, d]) = (self.parts(), [marked.real(), marked.imag()]);
        let re = a.clone().times_marked(c.clone()).plus(b.clone().times_marked(d.clone()).negated());
        Self::complex(re, a.times_marked(d).plus(b.times_marked(c)))
    }
}

/// A complex cotangent, which each factor meets as its conjugate.
pub(super) struct Cotangent(pub Delta);

impl Factor<Tensor> for Cotangent {
    fn times(self, slope: Tensor) -> Self {
        Self(self.0.times(slope.conj()))
    }

    fn over(self, divisor: Tensor) -> Self {
        Self(self.0.over(divisor.conj()))
    }

    fn shared(self, _: Tensor, _: Tensor) -> Self {
        unreachable!("complex numbers have no order")
    }

    fn times_mask(self, mask: Tensor) -> Self {
        Self(self.0.times_mask(mask.conj()))
    }

    fn times_marked(self, marked: Tensor) -> Self {
        Self(self.0.times_marked(Delta::new(marked, true).conj().tensor))
    }
}

/// Whether the rule of `op` is here.
#[inline(always)]
pub(crate) fn has_rule(op: &Op) -> bool {
    use Unary::{Angle, Conj, Imag, Modulus, Real, SquaredModulus};
    matches!(
        op,
        Op::Unary(Real | Imag | Conj | Modulus | SquaredModulus | Angle) | Op::Binary(Binary::Complex)
    )
}

/// Whether it only moves or negates parts.
pub(super) fn is_linear(op: &Op) -> bool {
    matches!(op, Op::Unary(Unary::Real | Unary::Imag | Unary::Conj) | Op::Binary(_))
}

pub(super) fn saves(op: &Op) -> Saves {
    match op {
        _ if is_linear(op) => NOTHING,
        Op::Unary(Unary::Modulus) => X | Z,
        _ => X,
    }
}

/// The slopes of a real function of a complex number, in its real and in its imaginary part.
fn slopes(op: &Op, step: &Step) -> [Tensor; 2] {
    let (re, im) = (step.operand(0).real(), step.operand(0).imag());
    let direction = |length: &Tensor| {
        [cosine(re.clone(), im.clone(), length.clone()), cosine(im.clone(), re.clone(), length.clone())]
    };
    match op {
        Op::Unary(Unary::SquaredModulus) => [&re * 2.0, &im * 2.0],
        Op::Unary(Unary::Modulus) => direction(step.result()),
        // The angle grows across the direction, at the rate 1 / |z|. At 0 it has the direction's convention.
        Op::Unary(Unary::Angle) => {
            let length = re.hypot(&im);
            let ([along, across], divisor) =
                (direction(&length), length.clone().replaced(length.equal(0.0), 1.0));
            [-across / &divisor, along / divisor]
        }
        _ => unreachable!("`{}` has no slopes here", op.name()),
    }
}

/// The result's tangent, which may still have to be broadcast.
pub(super) fn forward(op: &Op, step: &Step, tangents: &mut [Option<Delta>]) -> Delta {
    match (op, tangents[0].take(), tangents.get_mut(1).and_then(Option::take)) {
        (Op::Binary(_), Some(re), Some(im)) => Delta::complex(re, im),
        (Op::Binary(_), Some(re), None) => re.into_part(0, true),
        (Op::Binary(_), None, Some(im)) => im.into_part(1, true),
        (Op::Unary(Unary::Real), Some(d), _) => d.real(),
        (Op::Unary(Unary::Imag), Some(d), _) => d.imag(),
        (Op::Unary(Unary::Conj), Some(d), _) => d.conj(),
        (_, Some(d), _) => {
            let ([re, im], [by_re, by_im]) = (d.parts(), slopes(op, step));
            re.times(by_re).plus(im.times(by_im))
        }
        (_, None, _) => unreachable!("a rule is run only for a tangent"),
    }
}

/// The cotangent of operand `k`.
pub(super) fn reverse(op: &Op, step: &Step, k: usize, d: Delta) -> Result<Delta> {
    Ok(match op {
        Op::Binary(_) => {
            let part = if k == 0 { d.real() } else { d.imag() };
            let operand = step.operand_type(k, &part.tensor)?;
            sum_to(part, &operand)?
        }
        Op::Unary(Unary::Real) => d.into_part(0, step.needs_marks(0)),
        Op::Unary(Unary::Imag) => d.into_part(1, step.needs_marks(0)),
        Op::Unary(Unary::Conj) => d.conj(),
        _ => {
            let [by_re, by_im] = slopes(op, step);
            Delta::complex(d.clone().times(by_re), d.times(by_im))
        }
    })
}
