//! Tensors, outputs and sparse matrices, as the types of other crates.

use nalgebra_0_35::{DMatrix, DVector, Matrix2, Matrix2x3, Vector2};
use nalgebra_sparse::CscMatrix;
use ndarray::{Array1, Array2, ArrayD, ArrayView1, array};
use wengert::prelude::*;
use wengert::{ErrorKind, Result, scalar, sparse};

#[test]
fn ndarray_in_any_layout() -> Result<()> {
    let array = array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    assert_eq!(Array2::<f32>::try_from(&Tensor::from(&array).t())?, array.t());
    assert_eq!(ArrayD::<f32>::try_from(&Tensor::from(&array.t()))?, array.t().into_dyn());
    assert_eq!(Array1::<f32>::try_from(&Tensor::from(&array)).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Array2::<f64>::try_from(&Tensor::from(&array)).unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}

#[test]
fn nalgebra_keeps_rows_as_rows() -> Result<()> {
    let (matrix, x) = (Matrix2x3::new(1, 2, 3, 4, 5, 6), tensor([[1, 2, 3], [4, 5, 6]]));
    assert!(Tensor::from(&matrix).equal(&x).all().item::<bool>()?);
    assert_eq!(DMatrix::<i32>::try_from(&x)?, matrix);
    assert_eq!(nalgebra_0_34::Matrix2x3::<i32>::try_from(&x)?[(0, 2)], 3);
    assert_eq!(Tensor::from(&matrix.column(1)).shape()?, [2]);
    assert_eq!(DVector::<i32>::try_from(&x.slice(1))?.as_slice(), [4, 5, 6]);
    assert_eq!(Matrix2::<i32>::try_from(&x).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn a_scalar_closure_returns_their_vectors() -> Result<()> {
    let (mut values, mut matrix) = ([0.0; 2], [0.0; 4]);
    scalar::jacobian(|x| Vector2::new(x[1], x[0]) * x[0], &[2.0, 3.0], &mut values, &mut matrix)?;
    assert_eq!((values, matrix), ([6.0, 4.0], [3.0, 2.0, 4.0, 0.0]));
    scalar::jacobian(|x| &ArrayView1::from(x) * x[0], &[2.0, 3.0], &mut values, &mut matrix)?;
    assert_eq!((values, matrix), ([4.0, 6.0], [4.0, 0.0, 3.0, 2.0]));
    Ok(())
}

#[test]
fn their_matrices_of_reals_go_to_a_tensor_function_row_by_row() -> Result<()> {
    let product = |(a, v): &(Tensor, Tensor)| a.matmul(v);
    let by_nalgebra = |x: &[scalar::Real]| {
        scalar::call_tensor_fn(
            product,
            (Matrix2::new(x[0], x[1], x[1] * 2.0, x[0]), &Vector2::new(x[0], x[1])),
        )
    };
    let by_ndarray = |x: &[scalar::Real]| {
        scalar::call_tensor_fn(product, (array![[x[0], x[1] * 2.0], [x[1], x[0]]].t(), ArrayView1::from(x)))
    };
    let (mut values, mut matrix) = ([0.0; 2], [0.0; 4]);
    scalar::jacobian(by_nalgebra, &[2.0, 3.0], &mut values, &mut matrix)?;
    assert_eq!((values, matrix), ([13.0, 18.0], [4.0, 6.0, 9.0, 6.0]));
    scalar::jacobian(by_ndarray, &[2.0, 3.0], &mut values, &mut matrix)?;
    assert_eq!((values, matrix), ([13.0, 18.0], [4.0, 6.0, 9.0, 6.0]));
    Ok(())
}

#[test]
fn faer_and_nalgebra_sparse_accept_a_sparse_matrix() -> Result<()> {
    let gaps = |x: &Tensor| (x.slice(1..) - x.slice(..-1)).square();
    let mut jacobian = sparse::jacobian(gaps, &zeros(3, DType::F64))?;
    let ours = jacobian.evaluate(&[1.0, 2.0, 4.0])?;
    let (rows, columns, starts, indices) =
        (ours.rows(), ours.columns(), ours.column_starts(), ours.row_indices());
    let want = Matrix2x3::new(-2.0, 2.0, 0.0, 0.0, -4.0, 4.0);

    let theirs =
        CscMatrix::try_from_csc_data(rows, columns, starts.into(), indices.into(), ours.values().into());
    assert_eq!(DMatrix::from(&theirs.unwrap()), want);

    let pattern = faer::sparse::SymbolicSparseColMatRef::new_checked(rows, columns, starts, None, indices);
    let theirs = faer::sparse::SparseColMatRef::new(pattern, ours.values()).to_dense();
    assert_eq!(DMatrix::from_fn(rows, columns, |i, j| theirs[(i, j)]), want);
    Ok(())
}
