//! The functions of cuBLAS that wengert calls, as its manual describes them: matrices lie by columns.

use std::ffi::c_int;
use std::sync::Arc;

use crate::driver::{current, exported, give, on_gpu};
use crate::machine::Machine;
use crate::memory::find;
use crate::{Fault, Result, refuse};

/// A batch of matrices, seen transposed if `is_turned`.
#[derive(Clone, Copy)]
struct Matrices {
    address: u64,
    is_turned: bool,
    pitch: c_int,
    stride: i64,
    size: usize,
}

impl Matrices {
    fn element(&self, [item, row, column]: [c_int; 3]) -> u64 {
        let (row, column) = if self.is_turned { (column, row) } else { (row, column) };
        let elements =
            i64::from(item) * self.stride + i64::from(column) * i64::from(self.pitch) + i64::from(row);
        self.address.wrapping_add_signed(elements * self.size as i64)
    }

    /// The elements of one matrix, row by row. An unwritten one is `None`, and so is what it goes into.
    fn read(&self, machine: &mut Machine, [item, rows, columns]: [c_int; 3]) -> Result<Vec<Option<f64>>> {
        if self.pitch < if self.is_turned { columns } else { rows } {
            return refuse("a leading dimension is too small");
        }
        let mut element = |row, column| {
            let (region, range) = find(&mut machine.global, self.element([item, row, column]), self.size)?;
            if !range.start.is_multiple_of(self.size) {
                return Err((Fault::Misaligned, "a matrix is misaligned".into()));
            }
            let bytes = &region.bytes[range.clone()];
            let single = || f32::from_le_bytes(bytes.try_into().unwrap_or_default()).into();
            Ok((!region.is_written[range].contains(&false))
                .then(|| bytes.try_into().map_or_else(|_| single(), f64::from_le_bytes)))
        };
        (0..rows * columns).map(|k| element(k / columns, k % columns)).collect()
    }
}

fn multiply(machine: &mut Machine, [a, b, c]: [Matrices; 3], [batch, m, n, k]: [c_int; 4]) -> Result<()> {
    for item in 0..batch {
        let (left, right) = (a.read(machine, [item, m, k])?, b.read(machine, [item, k, n])?);
        c.read(machine, [item, m, n])?;
        for (row, column) in (0..m * n).map(|element| (element / n, element % n)) {
            let term = |j: c_int| Some(left[(row * k + j) as usize]? * right[(j * n + column) as usize]?);
            let sum: Option<f64> = (0..k).map(term).sum();
            let (region, range) = find(&mut machine.global, c.element([item, row, column]), c.size)?;
            let value = sum.unwrap_or(0.0);
            let bits = if c.size == 4 { (value as f32).to_bits().into() } else { value.to_bits() };
            region.bytes[range.clone()].copy_from_slice(&bits.to_le_bytes()[..c.size]);
            region.is_written[range].fill(sum.is_some());
        }
    }
    Ok(())
}

macro_rules! gemm {
    ($($name:ident $float:ty),*) => {exported! {$(
        fn $name(
            session: usize, turns_a: c_int, turns_b: c_int, m: c_int, n: c_int, k: c_int,
            alpha: *const $float, a: u64, lda: c_int, stride_a: i64, b: u64, ldb: c_int, stride_b: i64,
            beta: *const $float, c: u64, ldc: c_int, stride_c: i64, batch: c_int
        ) {
            let matrices = [(a, turns_a, lda, stride_a), (b, turns_b, ldb, stride_b), (c, 0, ldc, stride_c)].map(
                |(address, turns, pitch, stride)| Matrices { address, is_turned: turns == 1, pitch, stride, size: size_of::<$float>() },
            );
            on_gpu(Some(session), |gpu| match (*alpha, *beta, turns_a | turns_b) {
                (1.0, 0.0, 0 | 1) => gpu.queue("gemm", Arc::new(move |machine| multiply(machine, matrices, [batch, m, n, k])), None),
                _ => refuse("unknown kind of product"),
            })
        }
    )*}};
}

gemm!(cublasSgemmStridedBatched f32, cublasDgemmStridedBatched f64);

exported! {
    fn cublasCreate_v2(session: *mut usize) { give(session, current()) }
    fn cublasSetStream_v2(session: usize, stream: usize) { c_int::from(session != stream) }
    fn cublasSetMathMode(_: usize, mode: c_int) { c_int::from(mode != 0 && mode != 3) }

    fn cublasSetWorkspace_v2(session: usize, address: u64, bytes: usize) {
        on_gpu(Some(session), |gpu| gpu.queue("workspace", Arc::new(move |machine| find(&mut machine.global, address, bytes).map(drop)), None))
    }
}
