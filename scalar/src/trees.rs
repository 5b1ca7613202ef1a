//! How `Real`s become the argument of a tensor function, and how its result becomes `Real`s.

use wengert_tape::{Tensor, Tree};

use crate::Real;

/// What scalar code can pass to a tensor function. Each part arrives as an `f64` tensor.
///
/// | Part | Arrives as |
/// |---|---|
/// | [`Real`] | A scalar. |
/// | A slice, array or `Vec` of them | A vector, which the function may reshape. |
/// | `[[Real; N]; M]` | A matrix of `M` rows. |
/// | nalgebra's matrices and ndarray's arrays, with their features on | Their shape. A column is a vector. |
/// | A tuple of parts | A tuple. |
///
/// Any part may be borrowed.
pub trait TensorArguments {
    /// What the function is given.
    type Tensors: Tree;

    /// Makes tensors of its numbers, and appends their elements to `reals` in the same order.
    #[doc(hidden)]
    fn to_tensors(&self, reals: &mut Vec<Real>) -> Self::Tensors;
}

fn tensor_of(elements: impl IntoIterator<Item = Real>, shape: &[usize], reals: &mut Vec<Real>) -> Tensor {
    let start = reals.len();
    reals.extend(elements);
    Tensor::from_vec(reals[start..].iter().map(|real| real.number).collect(), shape)
}

macro_rules! leaves {
    ($($(#[$condition:meta])* [$($generics:tt)*] $ty:ty, |$x:ident| $elements:expr, $shape:expr;)*) => {$(
        $(#[$condition])*
        impl<$($generics)*> TensorArguments for $ty {
            type Tensors = Tensor;

            fn to_tensors(&self, reals: &mut Vec<Real>) -> Tensor {
                let $x = self;
                tensor_of($elements, $shape, reals)
            }
        }
    )*};
}

leaves! {
    [] Real, |x| [*x], &[];
    [] [Real], |x| x.iter().copied(), &[x.len()];
    [] Vec<Real>, |x| x.iter().copied(), &[x.len()];
    [const N: usize] [Real; N], |x| *x, &[N];
    [const M: usize, const N: usize] [[Real; N]; M], |x| x.as_flattened().iter().copied(), &[M, N];
    #[cfg(feature = "ndarray-0_17")]
    [S: ndarray::Data<Elem = Real>, D: ndarray::Dimension] ndarray::ArrayBase<S, D>, |x| x.iter().copied(), x.shape();
}

#[cfg(any(feature = "nalgebra-0_34", feature = "nalgebra-0_35"))]
macro_rules! matrices {
    ($nalgebra:ident) => {
        leaves! {
            [R: $nalgebra::Dim, C: $nalgebra::Dim, S: $nalgebra::RawStorage<Real, R, C>]
            $nalgebra::Matrix<Real, R, C, S>,
            |x| (0..x.len()).map(|k| x[(k / x.ncols(), k % x.ncols())]),
            &[x.nrows(), x.ncols()][..if C::try_to_usize() == Some(1) { 1 } else { 2 }];
        }
    };
}

#[cfg(feature = "nalgebra-0_34")]
matrices!(nalgebra_0_34);
#[cfg(feature = "nalgebra-0_35")]
matrices!(nalgebra_0_35);

impl<A: TensorArguments + ?Sized> TensorArguments for &A {
    type Tensors = A::Tensors;

    fn to_tensors(&self, reals: &mut Vec<Real>) -> Self::Tensors {
        A::to_tensors(self, reals)
    }
}

/// What a tensor function can return to scalar code: a tensor, or a tuple, array or `Vec` of such results.
///
/// Each tensor becomes a `Vec` of its elements in row-major order, converted to `f64`.
pub trait TensorResults: Tree {
    /// The same tree, with a `Vec<Real>` for each tensor.
    type Reals;

    /// Takes the next of `leaves` for each of its tensors.
    #[doc(hidden)]
    fn to_reals(&self, leaves: &mut dyn Iterator<Item = Vec<Real>>) -> Self::Reals;
}

impl TensorResults for Tensor {
    type Reals = Vec<Real>;

    fn to_reals(&self, leaves: &mut dyn Iterator<Item = Vec<Real>>) -> Vec<Real> {
        leaves.next().expect("each tensor has its elements")
    }
}

impl<T: TensorResults, const N: usize> TensorResults for [T; N] {
    type Reals = [T::Reals; N];

    fn to_reals(&self, leaves: &mut dyn Iterator<Item = Vec<Real>>) -> Self::Reals {
        self.each_ref().map(|part| part.to_reals(leaves))
    }
}

impl<T: TensorResults> TensorResults for Vec<T> {
    type Reals = Vec<T::Reals>;

    fn to_reals(&self, leaves: &mut dyn Iterator<Item = Vec<Real>>) -> Self::Reals {
        self.iter().map(|part| part.to_reals(leaves)).collect()
    }
}

macro_rules! tuples {
    ($(($($result:ident $argument:ident $k:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple is among them")]
        impl<$($argument: TensorArguments),*> TensorArguments for ($($argument,)*) {
            type Tensors = ($($argument::Tensors,)*);

            fn to_tensors(&self, reals: &mut Vec<Real>) -> Self::Tensors {
                ($(self.$k.to_tensors(reals),)*)
            }
        }

        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple is among them")]
        impl<$($result: TensorResults),*> TensorResults for ($($result,)*) {
            type Reals = ($($result::Reals,)*);

            fn to_reals(&self, leaves: &mut dyn Iterator<Item = Vec<Real>>) -> Self::Reals {
                ($(self.$k.to_reals(leaves),)*)
            }
        }
    )*};
}

tuples! { () }
wengert_tape::for_tuples!(tuples);
