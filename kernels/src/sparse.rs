//! Compressed rows of a sparse matrix, times a vector.

use wengert_runtime::Element;

/// A float that a sparse matrix can hold.
pub trait Summand: Element + Default {
    /// Sets each of `sums` to the product of a row with `x`. `rows` is where the first row's entries begin, and where each row's stop.
    ///
    /// A row with an entry that is not among the `values` gives NaN, as does a column outside `x`.
    fn multiply_rows(values: &[Self], columns: &[i32], rows: (i32, &[i32]), x: &[Self], sums: &mut [Self]);
}

impl Summand for f32 {
    fn multiply_rows(values: &[f32], columns: &[i32], rows: (i32, &[i32]), x: &[f32], sums: &mut [f32]) {
        multiply(values, columns, rows, x, sums, |sum| sum as f32);
    }
}

impl Summand for f64 {
    fn multiply_rows(values: &[f64], columns: &[i32], rows: (i32, &[i32]), x: &[f64], sums: &mut [f64]) {
        multiply(values, columns, rows, x, sums, |sum| sum);
    }
}

/// It adds in `f64`, so that a long row does not drift.
fn multiply<T: Copy + Into<f64>>(
    values: &[T],
    columns: &[i32],
    (mut start, ends): (i32, &[i32]),
    x: &[T],
    sums: &mut [T],
    rounded: impl Fn(f64) -> T,
) {
    let columns = &columns[..values.len()];
    for (sum, &end) in sums.iter_mut().zip(ends) {
        let mut total = 0.0;
        for entry in std::mem::replace(&mut start, end) as usize..end as usize {
            let factor = columns.get(entry).and_then(|&column| x.get(column as usize));
            let Some((&value, &factor)) = values.get(entry).zip(factor) else {
                total = f64::NAN;
                break;
            };
            total += value.into() * factor.into();
        }
        *sum = rounded(total);
    }
}
