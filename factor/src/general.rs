//! The eigenproblem of any square matrix.

use faer::diag::DiagMut;
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{ComputeEigenvectors, evd_cplx, evd_real, evd_scratch};
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, Par, c64};

use crate::work::{scratch, zeros};

/// The passes over all rows after which balancing stops, though it could go on.
const MOST_BALANCING_PASSES: usize = 64;

/// The eigenvalues of `a`, by real and then imaginary part, and their unit vectors. It overwrites `a`.
///
/// The vectors may be NaN if `a` lacks a full set. If `a` is real, the values that are not real come in exactly conjugate pairs.
pub fn eig(a: &mut [c64], values: &mut [c64], vectors: &mut [c64]) -> Option<()> {
    let n = values.len();
    let scales = balance(a, n)?;
    let (mut found, mut columns) = (zeros::<c64>(n)?, zeros::<c64>(n * n)?);
    let solve = if a.iter().all(|entry| entry.im == 0.0) { real } else { complex };
    solve(a, &mut found, &mut columns)?;
    if !has_traces_of(a, &found) {
        return None;
    }
    let mut order: Vec<usize> = (0..n).collect();
    let key = |k: usize| (found[k].re, found[k].im);
    order.sort_by(|&i, &j| key(i).partial_cmp(&key(j)).expect("the values are finite"));
    for ((value, vector), k) in values.iter_mut().zip(vectors.chunks_exact_mut(n)).zip(order) {
        *value = found[k];
        vector.iter_mut().zip(&columns[k * n..]).zip(&scales).for_each(|((x, own), scale)| *x = own * scale);
        let length = vector.iter().fold(0.0, |length, x| x.norm().hypot(length));
        vector.iter_mut().for_each(|x| *x /= length);
    }
    Some(())
}

/// Makes `a` into `d⁻¹ a d`, in which each row is about as long as its column, and gives the diagonal of `d`.
///
/// The error of an eigenvalue grows with the norm, and this can shrink that by many orders, as for a companion matrix.
fn balance(a: &mut [c64], n: usize) -> Option<Vec<f64>> {
    let mut scales = zeros::<f64>(n)?;
    scales.fill(1.0);
    for _ in 0..MOST_BALANCING_PASSES {
        let mut is_balanced = true;
        for k in 0..n {
            let column: f64 = (0..n).map(|i| a[k * n + i].l1_norm()).sum();
            let row: f64 = (0..n).map(|j| a[j * n + k].l1_norm()).sum();
            // A power of two rounds nothing.
            let scale = ((row.log2() - column.log2()) / 2.0).round().exp2();
            if (scale * scales[k]).is_normal() && column * scale + row / scale < 0.9 * (column + row) {
                for other in (0..n).filter(|&other| other != k) {
                    a[k * n + other] *= scale;
                    a[other * n + k] /= scale;
                }
                (scales[k], is_balanced) = (scales[k] * scale, false);
            }
        }
        if is_balanced {
            break;
        }
    }
    Some(scales)
}

/// Whether `values` and their squares add up as they must. faer does not report an iteration that fails.
fn has_traces_of(a: &[c64], values: &[c64]) -> bool {
    let n = values.len();
    let trace: c64 = (0..n).map(|k| a[k * n + k] - values[k]).sum();
    let of_square: c64 = (0..n)
        .map(|j| (0..n).map(|i| a[j * n + i] * a[i * n + j]).sum::<c64>() - values[j] * values[j])
        .sum();
    trace.l1_norm() + of_square.l1_norm() <= 1e-12 * (n * n) as f64
}

fn need<T: ComplexField>(n: usize) -> StackReq {
    evd_scratch::<T>(n, ComputeEigenvectors::No, ComputeEigenvectors::Yes, Par::Seq, Default::default())
}

fn complex(a: &[c64], values: &mut [c64], vectors: &mut [c64]) -> Option<()> {
    let n = values.len();
    evd_cplx(
        MatRef::from_column_major_slice(a, n, n),
        DiagMut::from_slice_mut(values),
        None,
        Some(MatMut::from_column_major_slice_mut(vectors, n, n)),
        Par::Seq,
        MemStack::new(&mut scratch(need::<c64>(n))?),
        Default::default(),
    )
    .ok()
}

fn real(a: &[c64], values: &mut [c64], vectors: &mut [c64]) -> Option<()> {
    let n = values.len();
    let (mut entries, mut parts) = (zeros::<f64>(n * n)?, zeros::<f64>(n * n)?);
    let (mut re, mut im) = (zeros::<f64>(n)?, zeros::<f64>(n)?);
    entries.iter_mut().zip(a).for_each(|(entry, a)| *entry = a.re);
    evd_real(
        MatRef::from_column_major_slice(&entries, n, n),
        DiagMut::from_slice_mut(&mut re),
        DiagMut::from_slice_mut(&mut im),
        None,
        Some(MatMut::from_column_major_slice_mut(&mut parts, n, n)),
        Par::Seq,
        MemStack::new(&mut scratch(need::<f64>(n))?),
        Default::default(),
    )
    .ok()?;
    // A conjugate pair has two columns: the real and the imaginary part of the first one's vector.
    let mut k = 0;
    while k < n {
        let is_pair = im[k] != 0.0 && k + 1 < n;
        values[k] = c64::new(re[k], im[k]);
        for i in k * n..(k + 1) * n {
            vectors[i] = c64::new(parts[i], if is_pair { parts[i + n] } else { 0.0 });
        }
        if is_pair {
            values[k + 1] = values[k].conj();
            (k * n..(k + 1) * n).for_each(|i| vectors[i + n] = vectors[i].conj());
        }
        k += 1 + usize::from(is_pair);
    }
    Some(())
}
