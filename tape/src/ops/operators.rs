//! Rust's operators, on every mix of owned tensors, borrowed tensors and literals.
//!
//! An owned operand that nobody else holds gives its buffer to the result.

use std::iter::Sum;
use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Not, Sub, SubAssign,
};

use wengert_ir::{Binary, Complex, Unary};

use super::elementwise::{binary, unary};
use crate::{Operand, Tensor, tensor};

macro_rules! binary_operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<R: Operand> $operator<R> for Tensor {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                let other = other.into_tensor(self.element_type());
                binary(Binary::$op, self, other)
            }
        }

        impl<R: Operand> $operator<R> for &Tensor {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                self.clone().$method(other)
            }
        }
    )*};
}

binary_operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
binary_operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

// With `f32` or `i64` here as well, the type of `(2.0 * x).sum()` could not be inferred.
macro_rules! arithmetic {
    ($($operator:ident $method:ident $assigning:ident $assign:ident),*) => {$(
        arithmetic!(@left $operator $method: f64, Tensor; f64, &Tensor; i32, Tensor; i32, &Tensor);
        arithmetic!(@left $operator $method: Complex<f64>, Tensor; Complex<f64>, &Tensor);

        impl<R: Operand> $assigning<R> for Tensor {
            #[inline]
            #[track_caller]
            fn $assign(&mut self, other: R) {
                *self = self.take_out().$method(other);
            }
        }
    )*};
    (@left $operator:ident $method:ident: $($literal:ty, $tensor:ty);*) => {$(
        impl $operator<$tensor> for $literal {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self, other: $tensor) -> Tensor {
                self.into_tensor(other.element_type()).$method(other)
            }
        }
    )*};
}

arithmetic!(
    Add add AddAssign add_assign,
    Sub sub SubAssign sub_assign,
    Mul mul MulAssign mul_assign,
    Div div DivAssign div_assign
);

macro_rules! unary_operators {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Tensor {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self) -> Tensor {
                unary(Unary::$operator, self)
            }
        }

        impl $operator for &Tensor {
            type Output = Tensor;

            #[inline]
            #[track_caller]
            fn $method(self) -> Tensor {
                self.clone().$method()
            }
        }
    )*};
}

unary_operators!(Neg neg, Not not);

/// Adds the tensors up in order. Of none, it is the `f64` scalar 0.
impl Sum for Tensor {
    fn sum<I: Iterator<Item = Self>>(tensors: I) -> Self {
        tensors.reduce(Add::add).unwrap_or_else(|| tensor(0.0))
    }
}
