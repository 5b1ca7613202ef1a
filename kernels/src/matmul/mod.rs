//! Matrix products on raw strided memory, for the eager kernel and for compiled code.
//!
//! | Module | Job |
//! |---|---|
//! | `floats` | Cuts a batch of products into tiles for the threads |
//! | `halves` | The same, for operands that it widens a block at a time |
//! | `deep`, `vector` | Long sums of few results, and products with a vector |
//! | `blocked`, `panels` | One tile: the choice of a method, its blocks, and their packing |
//! | `present` | Leaves out the terms that have an absent factor |
//!
//! The innermost loops are in `crate::tiles`.
//!
//! Invariant: each sum has one order, which depends on shapes and strides and not on the number of threads.

pub(crate) mod blocked;
mod deep;
pub(crate) mod floats;
mod halves;
pub(crate) mod panels;
mod present;
#[cfg(test)]
mod tests;
mod vector;

use std::any::Any;
use std::ops::Range;
use std::sync::OnceLock;

use wengert_ir::{DType, Marks, Result};
use wengert_runtime::layout::{Axis, Nest};
use wengert_runtime::pool::{self, Shared};

use self::blocked::Tile;
use crate::tiles::{Landing, Number};

/// The sizes of a product: `[m, k]` by `[k, n]`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Sizes {
    pub m: usize,
    pub k: usize,
    pub n: usize,
}

/// A matrix in memory.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The address of its first element.
    pub data: *const u8,
    /// The distance, in elements, from one row to the next.
    pub row_stride: isize,
    /// The distance, in elements, from one column to the next.
    pub column_stride: isize,
}

// SAFETY: it is only an address, and reading through it is unsafe.
unsafe impl Sync for Matrix {}

impl Matrix {
    /// With contiguous rows that are `pitch` apart.
    pub(crate) fn dense<T>(data: *const T, pitch: usize) -> Self {
        Self { data: data.cast(), row_stride: pitch as isize, column_stride: 1 }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    fn moved(self, elements: isize, dtype: DType) -> Self {
        Self { data: self.data.wrapping_offset(elements * dtype.size() as isize), ..self }
    }

    /// The part of a matrix of `T`s from this row and column on.
    pub(crate) fn starting_at<T>(self, row: usize, column: usize) -> Self {
        let elements = row as isize * self.row_stride + column as isize * self.column_stride;
        Self { data: self.data.cast::<T>().wrapping_offset(elements).cast(), ..self }
    }

    /// # Safety
    /// It is a matrix of `T`s, which has this element.
    pub(crate) unsafe fn element<T>(self, row: usize, column: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.starting_at::<T>(row, column).data.cast::<T>().read() }
    }
}

/// One leading axis of a batch of products.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// Its length.
    pub len: usize,
    /// The left operand's stride, in elements: 0 if it is broadcast.
    pub a_stride: isize,
    /// The right operand's.
    pub b_stride: isize,
}

/// A right operand in the order that the kernels read it, for products that share it: see [`Product::pack`].
pub struct Packed(Box<dyn Any + Send + Sync>);

/// A product, or the first of a batch.
///
/// # Safety
/// For each method: `dtype` is numeric, `a` and `b` are readable at every position, and `out` is writable and apart
/// from them.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// That of the arithmetic and of the result.
    pub dtype: DType,
    /// Those of the operands: the same, or halves if that is `f32`.
    pub stored: [DType; 2],
    /// Which of the three are marked.
    pub marks: Marks,
    /// Those of one product.
    pub sizes: Sizes,
    /// The left operand.
    pub a: Matrix,
    /// The right operand.
    pub b: Matrix,
    /// The same elements as `b` has, in every product of the batch.
    pub packed: Option<&'a Packed>,
    /// The results, contiguous and row-major.
    pub out: *mut u8,
    /// Whether the product is added to what `out` holds, which must be floats.
    pub adds: bool,
}

impl<'a> Product<'a> {
    /// Multiplies the whole batch, on the pool's threads.
    ///
    /// # Safety
    /// As the type says.
    pub unsafe fn batched(self, batch: &[Batch]) -> Result<()> {
        let (whole, nest) = self.merged(batch);
        // SAFETY: the caller's promise.
        unsafe { whole.run(&nest, true) }
    }

    /// Multiplies one product, on this thread.
    ///
    /// # Safety
    /// As the type says.
    pub unsafe fn single(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(&Nest::default(), false) }
    }

    /// Packs `b` for any number of batches like this one, if each would otherwise pack it. It leaves `out` alone.
    ///
    /// # Safety
    /// As the type says.
    pub unsafe fn pack(self, batch: &[Batch]) -> Result<Option<Packed>> {
        let (whole, nest) = self.merged(batch);
        // SAFETY: the caller's promise.
        unsafe {
            Ok(match self.dtype {
                _ if self.stored != [self.dtype; 2] => None,
                _ if nest.axes.iter().any(|axis| axis.strides[1] != 0) => None,
                DType::F32 => floats::packed(&whole.tile::<f32>())?.map(|all| Packed(Box::new(all))),
                DType::F64 => floats::packed(&whole.tile::<f64>())?.map(|all| Packed(Box::new(all))),
                DType::I32 | DType::I64 | DType::U8 | DType::Bool => None,
                DType::C64 | DType::C128 | DType::F16 | DType::BF16 => None,
            })
        }
    }

    /// Matrices that follow each other and share their right operand are one tall matrix.
    fn merged(mut self, batch: &[Batch]) -> (Self, Nest<2>) {
        let mut nest: Nest<2> =
            batch.iter().map(|x| Axis { len: x.len, strides: [x.a_stride, x.b_stride] }).collect();
        let (m, a) = (&mut self.sizes.m, &mut self.a);
        if let Some(&Axis { len, strides: [step, 0] }) = nest.axes.last()
            && (*m == 1 || step == a.row_stride * *m as isize)
        {
            a.row_stride = if *m == 1 { step } else { a.row_stride };
            *m *= len;
            nest.pop();
        }
        (self, nest)
    }

    fn tile<T: Number>(self) -> Tile<'a, T> {
        let Self { sizes, a, b, .. } = self;
        let packed = self.packed.and_then(|all| Some((all.0.downcast_ref()?, [0, 0])));
        let landing = if self.adds { Landing::Add } else { Landing::Replace };
        Tile { sizes, a, b, packed, out: self.out.cast(), pitch: sizes.n, landing }
    }

    unsafe fn run(self, batch: &Nest<2>, may_share: bool) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype {
                _ if batch.count() * self.sizes.m * self.sizes.n == 0 => {}
                DType::F32 if self.stored != [DType::F32; 2] => halves::multiply(self, batch, may_share)?,
                DType::F32 => floats::multiply(self.tile::<f32>(), batch, self.marks, may_share)?,
                DType::F64 => floats::multiply(self.tile::<f64>(), batch, self.marks, may_share)?,
                DType::I32 => self.integers(batch, |c, x, y: i32| y.wrapping_mul(x).wrapping_add(c)),
                DType::I64 => self.integers(batch, |c, x, y: i64| y.wrapping_mul(x).wrapping_add(c)),
                DType::Bool => unreachable!("`matmul` takes numbers"),
                DType::C64 | DType::C128 | DType::F16 | DType::BF16 | DType::U8 => {
                    unreachable!("{} is narrowed first", self.dtype)
                }
            }
        }
        Ok(())
    }

    unsafe fn integers<T: Copy>(self, batch: &Nest<2>, add_product: impl Fn(T, T, T) -> T + Sync) {
        let Self { dtype, sizes: Sizes { m, k, n }, a, b, .. } = self;
        let out = Shared::new(self.out.cast::<T>());
        pool::split(batch.count() * m, n.saturating_mul(k + 1) * size_of::<T>(), &|rows| {
            for row in rows {
                let [a_offset, b_offset] = batch.offsets(row / m);
                let (a, b, out) =
                    (a.moved(a_offset, dtype), b.moved(b_offset, dtype), out.offset((row * n) as isize));
                // SAFETY: every position is inside its matrix, and the row is zeroed before it is read.
                unsafe {
                    out.write_bytes(0, n);
                    let sums = std::slice::from_raw_parts_mut(out, n);
                    for p in 0..k {
                        let left = a.element(row % m, p);
                        sums.iter_mut()
                            .enumerate()
                            .for_each(|(j, sum)| *sum = add_product(*sum, left, b.element(p, j)));
                    }
                }
            }
        });
    }
}

/// As [`pool::run`], for tasks that can fail.
pub(crate) fn try_each(tasks: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    let failure = OnceLock::new();
    pool::run(tasks, &|number| _ = task(number).map_err(|error| failure.set(error)));
    failure.into_inner().map_or(Ok(()), Err)
}

/// As [`pool::split`], for work that can fail.
pub(crate) fn try_split(
    items: usize,
    cost: usize,
    work: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
) -> Result<()> {
    let failure = OnceLock::new();
    pool::split(items, cost, &|range| _ = work(range).map_err(|error| failure.set(error)));
    failure.into_inner().map_or(Ok(()), Err)
}
