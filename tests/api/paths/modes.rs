//! The derivatives that a program is asked for: how the library computes each, and which paths make it up.

use wengert::prelude::*;
use wengert::{Result, jacobian_forward, jacobian_reverse, sparse};

use super::jet::Jet;
use super::total::Total;

/// The second derivatives are those of the sum of the results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Derivative {
    Value,
    Grad,
    Vjp,
    Jvp,
    JacobianForward,
    JacobianReverse,
    Hvp,
    Hessian,
    ReverseOverReverse,
    ForwardOverForward,
    ReverseOverForward,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Eager,
    /// With a lane for each point.
    Vmap,
    Jit,
    JitOfVmap,
    /// The derivative is taken of the compiled program.
    OfJit,
    /// By `sparse::jacobian` or `sparse::hessian`, which compile.
    Sparse,
}

/// A cotangent of the result, and a tangent of the argument. Their zeros are ordinary zeros.
pub struct Directions {
    pub cotangent: Vec<f64>,
    pub tangent: Vec<f64>,
}

type Function<'a> = &'a (dyn Fn(&Tensor) -> Tensor + Sync);

impl Derivative {
    pub const FIRST: [Self; 6] =
        [Self::Value, Self::Grad, Self::Vjp, Self::Jvp, Self::JacobianForward, Self::JacobianReverse];
    pub const SECOND: [Self; 5] = [
        Self::Hvp,
        Self::Hessian,
        Self::ReverseOverReverse,
        Self::ForwardOverForward,
        Self::ReverseOverForward,
    ];

    pub fn order(self) -> usize {
        usize::from(self != Self::Value) + usize::from(Self::SECOND.contains(&self))
    }

    /// What each of its elements may be, in row-major order, for these results of `count` variables.
    pub fn expected(self, results: &[Jet], count: usize, along: &Directions) -> Vec<Total> {
        fn sum(terms: impl Iterator<Item = Total>) -> Total {
            terms.fold(Total::ABSENT, |sum, term| sum + term)
        }
        let pushed =
            |slope: &dyn Fn(usize) -> Total| sum((0..count).map(|b| slope(b) * along.tangent[b].into()));
        let pulled = |a| sum(results.iter().zip(&along.cotangent).map(|(y, &u)| y.slope(a) * u.into()));
        let curvature = |a, b| sum(results.iter().map(|y| y.curvature(a, b)));
        match self {
            Self::Value => results.iter().map(|y| y.value.into()).collect(),
            Self::Grad => (0..count).map(|a| sum(results.iter().map(|y| y.slope(a)))).collect(),
            Self::Vjp => (0..count).map(pulled).collect(),
            Self::Jvp => results.iter().map(|y| pushed(&|b| y.slope(b))).collect(),
            Self::JacobianForward | Self::JacobianReverse => {
                results.iter().flat_map(|y| (0..count).map(|a| y.slope(a))).collect()
            }
            Self::Hvp => (0..count).map(|a| pushed(&|b| curvature(a, b))).collect(),
            _ => (0..count * count).map(|k| curvature(k / count, k % count)).collect(),
        }
    }

    fn of(self, f: Function, x: &Tensor, along: &Directions) -> Tensor {
        let shaped =
            |elements: &[f64]| Tensor::from_slice(elements, elements.len()).reshape((-1, x.dim(1), x.dim(2)));
        let total = |x: &Tensor| f(x).sum();
        match self {
            Self::Value => f(x),
            Self::Grad => grad(total)(x),
            Self::Vjp => vjp(f, x).1.call(shaped(&along.cotangent)),
            Self::Jvp => jvp(f, x, shaped(&along.tangent)).1,
            Self::JacobianForward => jacobian_forward(f)(x),
            Self::JacobianReverse => jacobian_reverse(f)(x),
            Self::Hvp => hvp(total, x, shaped(&along.tangent)),
            Self::Hessian => hessian(total)(x),
            Self::ReverseOverReverse => jacobian_reverse(grad(total))(x),
            Self::ForwardOverForward => jacobian_forward(jacobian_forward(total))(x),
            Self::ReverseOverForward => jacobian_reverse(jacobian_forward(total))(x),
        }
    }

    /// Its elements at the first point, and under `vmap` then at the second.
    pub fn compute(
        self,
        way: Way,
        f: Function,
        points: &[Tensor; 2],
        along: &Directions,
    ) -> Result<Vec<f64>> {
        let (derivative, x) = (|x: &Tensor| self.of(f, x, along), &points[0]);
        match way {
            Way::Eager => derivative(x).to_vec(),
            Way::Vmap => vmap(derivative)(&stack(points, 0)).to_vec(),
            Way::Jit => jit(derivative).call(x)?.to_vec(),
            Way::JitOfVmap => jit(vmap(derivative)).call(stack(points, 0))?.to_vec(),
            Way::OfJit => {
                let compiled = jit(f);
                self.of(&|x| compiled.call(x).unwrap(), x, along).to_vec()
            }
            Way::Sparse => {
                let mut compiled = match self.order() {
                    1 => sparse::jacobian(f, x)?,
                    _ => sparse::hessian(|x: &Tensor| f(x).sum(), x)?,
                };
                let matrix = compiled.evaluate(&x.to_vec()?)?;
                let mut dense = vec![0.0; matrix.rows() * matrix.columns()];
                matrix.write_dense(&mut dense).map(|()| dense)
            }
        }
    }
}

impl Way {
    pub fn lanes(self) -> usize {
        if matches!(self, Self::Vmap | Self::JitOfVmap) { 2 } else { 1 }
    }
}
