//! Each way to multiply against plain sums. The elements are small whole numbers, so every order gives the same.

use wengert_ir::{DType, Marks, Op};
use wengert_runtime::Array;

use super::{Matrix, Product, Sizes};
use crate::testing::{Random, run, values};

/// A dense matrix, or the transpose of one, and its elements row by row.
fn matrix(
    random: &mut Random,
    dtype: DType,
    [rows, columns]: [usize; 2],
    is_turned: bool,
) -> (Array, Vec<f64>) {
    let elements: Vec<f64> = (0..rows * columns).map(|_| (random.below(7) as f64) - 3.0).collect();
    let stored =
        Array::from_vec(elements, if is_turned { [columns, rows] } else { [rows, columns] }).unwrap();
    let stored = run(Op::Cast(dtype), &[&stored]);
    let x = if is_turned { run(Op::Transpose([1, 0].into_iter().collect()), &[&stored]) } else { stored };
    let elements = values(&x);
    (x, elements)
}

fn strided(x: &Array) -> Matrix {
    Matrix { data: x.as_ptr(), row_stride: x.strides()[0], column_stride: x.strides()[1] }
}

#[test]
fn every_method_writes_adds_and_reads_packed_operands() {
    let shapes = [
        // Strips: near operands, packed ones, several blocks of each kind, and a few rows that stream a wide one.
        [7, 9, 11],
        [13, 300, 70],
        [101, 270, 41],
        [14, 260, 530],
        [1, 70, 700],
        [2, 70, 700],
        [11, 37, 613],
        // Dot products, and turned products.
        [3, 1100, 29],
        [8, 300, 26],
        [50, 1100, 2],
        [1100, 20, 3],
        [700, 9, 1],
        // Sums that threads share, and sums in several runs.
        [17, 2100, 18],
        [2, 33_000, 3],
        [1, 2100, 600],
    ];
    let mut random = Random::default();
    for (case, [m, k, n]) in shapes.into_iter().flat_map(|shape| [shape; 4]).enumerate() {
        let dtype = if (case + case / 4) % 3 == 0 { DType::F64 } else { DType::F32 };
        let (a, left) = matrix(&mut random, dtype, [m, k], case & 1 == 1);
        let (b, right) = matrix(&mut random, dtype, [k, n], case & 2 == 2);
        let mut want = vec![0.0; m * n];
        for (row, factors) in want.chunks_mut(n).zip(left.chunks(k)) {
            for (factor, terms) in factors.iter().zip(right.chunks(n)) {
                row.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
            }
        }
        let (out, sizes) = (matrix(&mut random, dtype, [m, n], false).0, Sizes { m, k, n });
        let (a, b, marks) = (strided(&a), strided(&b), Marks::default());
        let product = Product {
            dtype,
            stored: [dtype; 2],
            marks,
            sizes,
            a,
            b,
            packed: None,
            out: out.data(),
            adds: false,
        };
        // SAFETY: the arrays have these sizes and strides, and nothing else holds the result.
        unsafe {
            product.batched(&[]).unwrap();
            assert!(values(&out) == want, "{sizes:?} of {a:?} and {b:?}");
            let packed = product.pack(&[]).unwrap();
            let again = Product { packed: packed.as_ref(), adds: true, ..product };
            again.single().unwrap();
            Product { marks: Marks { operands: [true, false], result: case % 3 == 0 }, ..again }
                .batched(&[])
                .unwrap();
        }
        assert!(
            values(&out).iter().zip(&want).all(|(got, want)| *got == 3.0 * want),
            "{sizes:?} of {a:?} and {b:?}"
        );
    }
}
