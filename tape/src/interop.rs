//! Conversions to and from the arrays of other crates, each behind a feature. They copy the elements.

use wengert_ir::error::report;
use wengert_ir::{Error, ErrorKind, Result};

use crate::{AnyElement, Tensor, context};

#[track_caller]
fn misfit(need: &str, tensor: &Tensor) -> Error {
    let describe = |ty| report(ErrorKind::Shape, format!("{need}, but got {ty}")).at(context::site()).into();
    tensor.ty().map_or_else(std::convert::identity, describe)
}

#[cfg(feature = "ndarray-0_17")]
const _: () = {
    use ndarray::{Array, ArrayBase, Data, Dimension};

    impl<T: AnyElement, S: Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
        #[track_caller]
        fn from(array: &ArrayBase<S, D>) -> Self {
            match array.as_slice() {
                Some(elements) => Self::from_slice(elements, array.shape()),
                None => Self::from_vec(array.iter().copied().collect(), array.shape()),
            }
        }
    }

    impl<T: AnyElement, D: Dimension> TryFrom<&Tensor> for Array<T, D> {
        type Error = Error;

        #[track_caller]
        fn try_from(tensor: &Tensor) -> Result<Self> {
            let array = Array::from_shape_vec(tensor.shape()?, tensor.to_vec()?);
            let Ok(array) = array.and_then(Array::into_dimensionality) else {
                return Err(misfit(&format!("the array needs {} axes", D::NDIM.unwrap_or_default()), tensor));
            };
            Ok(array)
        }
    }
};

#[cfg(any(feature = "nalgebra-0_34", feature = "nalgebra-0_35"))]
macro_rules! matrices {
    ($nalgebra:ident) => {
        const _: () = {
            use $nalgebra::allocator::Allocator;
            use $nalgebra::{DefaultAllocator, Dim, Matrix, OMatrix, RawStorage, Scalar};

            /// A type with one column, such as `DVector`, gives a vector, and any other a matrix.
            impl<T: AnyElement, R: Dim, C: Dim, S: RawStorage<T, R, C>> From<&Matrix<T, R, C, S>> for Tensor {
                #[track_caller]
                fn from(matrix: &Matrix<T, R, C, S>) -> Self {
                    let (rows, columns) = matrix.shape();
                    let elements = (0..rows * columns).map(|k| matrix[(k / columns, k % columns)]).collect();
                    let rank = if C::try_to_usize() == Some(1) { 1 } else { 2 };
                    Self::from_vec(elements, &[rows, columns][..rank])
                }
            }

            /// A vector gives one column.
            impl<T: AnyElement + Scalar, R: Dim, C: Dim> TryFrom<&Tensor> for OMatrix<T, R, C>
            where
                DefaultAllocator: Allocator<R, C>,
            {
                type Error = Error;

                #[track_caller]
                fn try_from(tensor: &Tensor) -> Result<Self> {
                    let (rows, columns) = match tensor.shape()?[..] {
                        [rows] => (rows, 1),
                        [rows, columns] => (rows, columns),
                        _ => return Err(misfit("a matrix needs one or two axes", tensor)),
                    };
                    let need = (R::try_to_usize().unwrap_or(rows), C::try_to_usize().unwrap_or(columns));
                    if need != (rows, columns) {
                        return Err(misfit(
                            &format!("the matrix needs {} × {} elements", need.0, need.1),
                            tensor,
                        ));
                    }
                    Ok(Self::from_row_slice_generic(
                        R::from_usize(rows),
                        C::from_usize(columns),
                        &tensor.to_vec()?,
                    ))
                }
            }
        };
    };
}

#[cfg(feature = "nalgebra-0_34")]
matrices!(nalgebra_0_34);
#[cfg(feature = "nalgebra-0_35")]
matrices!(nalgebra_0_35);
