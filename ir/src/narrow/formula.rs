//! An elementwise op as a short list of simpler ones, and the arithmetic that such a list is written in.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use smallvec::SmallVec;

use crate::{Binary, DType, Op, Scalar, Unary};

/// Steps whose values are numbered after the operands. The last one gives the result.
pub struct Formula {
    /// The dtype of each operand, and then of each step's value.
    pub dtypes: Vec<DType>,
    /// The steps, in order.
    pub steps: Vec<Step>,
}

/// A scalar, or an elementwise op that is [basic](super::is_basic).
#[derive(PartialEq)]
pub struct Step {
    /// The op.
    pub op: Op,
    /// The numbers of earlier values.
    pub operands: SmallVec<[usize; 3]>,
}

impl Formula {
    /// Records what `write` does with operands of these dtypes.
    pub(super) fn record(operands: &[DType], write: impl for<'a> FnOnce(&[Term<'a>]) -> Term<'a>) -> Self {
        let formula = RefCell::new(Self { dtypes: operands.to_vec(), steps: Vec::new() });
        let terms: Vec<Term<'_>> =
            (0..operands.len()).map(|number| Term { formula: &formula, number }).collect();
        let result = write(&terms).number;
        let formula = formula.into_inner();
        assert_eq!(result + 1, formula.dtypes.len(), "the last step gives the result");
        formula
    }

    /// The number of its operands.
    pub fn arity(&self) -> usize {
        self.dtypes.len() - self.steps.len()
    }
}

/// A value of a formula that is being recorded.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    formula: &'a RefCell<Formula>,
    number: usize,
}

/// A term, or a literal that takes the dtype of the term beside it.
pub(super) trait Beside<'a> {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Beside<'a> for Term<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Beside<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.constant(self)
    }
}

impl<'a> Term<'a> {
    pub fn dtype(self) -> DType {
        self.formula.borrow().dtypes[self.number]
    }

    /// Appends a step, unless an equal one is there already.
    fn step(self, op: Op, operands: &[Self], dtype: DType) -> Self {
        let step = Step { op, operands: operands.iter().map(|term| term.number).collect() };
        let mut formula = self.formula.borrow_mut();
        let position = formula.steps.iter().position(|earlier| *earlier == step).unwrap_or_else(|| {
            formula.steps.push(step);
            formula.dtypes.push(dtype);
            formula.steps.len() - 1
        });
        Self { number: formula.arity() + position, ..self }
    }

    /// `value`, in its dtype.
    pub fn constant(self, value: f64) -> Self {
        self.step(Op::Scalar(Scalar::F64(value).cast(self.dtype())), &[], self.dtype())
    }

    pub fn unary(self, op: Unary) -> Self {
        self.step(Op::Unary(op), &[self], op.gives(self.dtype()))
    }

    pub fn binary(self, op: Binary, other: impl Beside<'a>) -> Self {
        self.step(Op::Binary(op), &[self, other.beside(self)], op.gives(self.dtype()))
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.step(Op::Cast(dtype), &[self], dtype) }
    }

    /// `other` where `mask` holds, and itself elsewhere.
    pub fn unless(self, mask: Self, other: impl Beside<'a>) -> Self {
        self.step(Op::Select, &[mask, other.beside(self), self], self.dtype())
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn equal(self, other: impl Beside<'a>) -> Self {
        self.binary(Binary::Eq, other)
    }

    pub fn less(self, other: impl Beside<'a>) -> Self {
        self.binary(Binary::Lt, other)
    }

    pub fn greater(self, other: impl Beside<'a>) -> Self {
        self.binary(Binary::Gt, other)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<'a, R: Beside<'a>> $operator<R> for Term<'a> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}
