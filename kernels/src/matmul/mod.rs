//! Matrix products on raw strided memory, for the eager kernel and for compiled code.
//!
//! Invariant: tiles depend on the shape alone, and each sum has one order whatever the number of threads.

mod deep;
mod dense;
mod packing;
mod present;
mod vector;

use wengert_ir::{DType, Marks};
use wengert_runtime::layout::{Axis, Nest};
use wengert_runtime::pool::{self, Shared};

pub(crate) use self::packing::with_faer;

/// A tile with fewer multiply-adds than this is not worth halving.
const LEAST_WORK: usize = 1 << 18;
/// A tile with more results than this is halved, since packing its operands again costs little.
const LARGEST_AREA: usize = 256 * 256;
/// A smaller one is halved only until there are this many.
const FEWEST_TILES: usize = 4;
/// The terms in a run of a long `f32` sum. A running total of many more drifts.
const LONGEST_RUN: usize = 2048;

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
    fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    fn moved(self, elements: isize, dtype: DType) -> Self {
        Self { data: self.data.wrapping_offset(elements * dtype.size() as isize), ..self }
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

/// Writes the products of a batch, contiguous and row-major, to `out`, on the pool's threads.
///
/// # Safety
/// `dtype` is numeric, `a` and `b` are readable at every position, and `out` is writable and apart from them.
pub unsafe fn batched(
    dtype: DType,
    marks: Marks,
    out: *mut u8,
    batch: &[Batch],
    sizes: Sizes,
    a: Matrix,
    b: Matrix,
) {
    let mut nest: Nest<2> =
        batch.iter().map(|x| Axis { len: x.len, strides: [x.a_stride, x.b_stride] }).collect();
    let Sizes { mut m, k, n } = sizes;
    let mut a = a;
    // Matrices that follow each other and share their right operand are one tall matrix.
    if let Some(&Axis { len, strides: [step, 0] }) = nest.axes.last()
        && (m == 1 || step == a.row_stride * m as isize)
    {
        a.row_stride = if m == 1 { step } else { a.row_stride };
        m *= len;
        nest.pop();
    }
    let count = nest.count();
    if count * m * n == 0 {
        return;
    }
    let sizes = Sizes { m, k, n };
    let is_thin = vector::Product::of(dtype, sizes, a, b).is_some();
    if count == 1 && !is_thin && deep::is_deep(dtype, sizes) {
        // SAFETY: the caller's promise.
        return unsafe {
            deep::write(dtype, out, sizes, a, b);
            present::amend(dtype, marks, out, n, sizes, [a, b]);
        };
    }
    let (height, width) = if is_thin { (m, n) } else { tile(count, sizes) };
    let (down, across) = (m.div_ceil(height), n.div_ceil(width));
    let out = Shared::new(out);
    let cost = (height * width).saturating_mul(k) / 4 + (height + width) * k + 256;
    pool::split(count * down * across, cost * dtype.size() / 4, &|tiles| {
        for tile in tiles {
            let (item, row, column) =
                (tile / across / down, tile / across % down * height, tile % across * width);
            let [a_offset, b_offset] = nest.offsets(item);
            let sizes = Sizes { m: height.min(m - row), k, n: width.min(n - column) };
            let a = a.moved(a_offset + row as isize * a.row_stride, dtype);
            let b = b.moved(b_offset + column as isize * b.column_stride, dtype);
            let corner = out.offset((((item * m + row) * n + column) * dtype.size()) as isize);
            // SAFETY: the tile is inside all three matrices, and no other task writes it.
            unsafe {
                match vector::Product::of(dtype, sizes, a, b).filter(|_| is_thin) {
                    Some(thin) => thin.write(corner, m * n, true),
                    None => product(dtype, corner, n, sizes, a, b),
                }
                present::amend(dtype, marks, corner, n, sizes, [a, b]);
            }
        }
    });
}

/// The rows and columns of a tile of the result.
fn tile(count: usize, Sizes { m, k, n }: Sizes) -> (usize, usize) {
    let (mut height, mut width, mut tiles) = (m, n, count);
    while (height * width).saturating_mul(k) >= LEAST_WORK
        && (tiles < FEWEST_TILES || height * width > LARGEST_AREA)
        && height.max(width) >= 32
    {
        let longer = if height >= width { &mut height } else { &mut width };
        *longer = longer.div_ceil(2).next_multiple_of(16);
        tiles *= 2;
    }
    (height, width)
}

/// Writes one product, contiguous and row-major, to `out`, on this thread.
///
/// # Safety
/// As for [`batched`].
pub unsafe fn single(dtype: DType, marks: Marks, out: *mut u8, sizes: Sizes, a: Matrix, b: Matrix) {
    // SAFETY: the caller's promise.
    unsafe {
        match vector::Product::of(dtype, sizes, a, b) {
            Some(thin) => thin.write(out, sizes.m * sizes.n, false),
            None => product(dtype, out, sizes.n, sizes, a, b),
        }
        present::amend(dtype, marks, out, sizes.n, sizes, [a, b]);
    }
}

/// # Safety
/// As for [`batched`], with the rows of `out` being `pitch` elements apart.
unsafe fn product(dtype: DType, out: *mut u8, pitch: usize, sizes: Sizes, a: Matrix, b: Matrix) {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F32 if sizes.k > 2 * LONGEST_RUN => long_singles(out.cast(), pitch, sizes, a, b),
            DType::F32 => floats::<f32>(out.cast(), pitch, sizes, a, b),
            DType::F64 => floats::<f64>(out.cast(), pitch, sizes, a, b),
            DType::I32 => {
                integers(out.cast(), pitch, sizes, a, b, |c, x, y: i32| y.wrapping_mul(x).wrapping_add(c))
            }
            DType::I64 => {
                integers(out.cast(), pitch, sizes, a, b, |c, x, y: i64| y.wrapping_mul(x).wrapping_add(c))
            }
            DType::Bool => unreachable!("`matmul` takes numbers"),
            DType::C64 | DType::C128 | DType::F16 | DType::BF16 | DType::U8 => {
                unreachable!("{dtype} is narrowed first")
            }
        }
    }
}

/// Leaves a run of each sum at a time to faer, and adds the runs up in `f64`.
///
/// # Safety
/// As for [`product`].
#[inline(never)]
unsafe fn long_singles(out: *mut f32, pitch: usize, Sizes { m, k, n }: Sizes, a: Matrix, b: Matrix) {
    let mut totals = vec![-0.0_f64; m * n];
    for first in (0..k).step_by(LONGEST_RUN) {
        let (run, first) = (Sizes { m, k: LONGEST_RUN.min(k - first), n }, first as isize);
        let (a, b) =
            (a.moved(first * a.column_stride, DType::F32), b.moved(first * b.row_stride, DType::F32));
        // SAFETY: the run is inside the operands, and it writes every row that is then read.
        unsafe {
            floats(out, pitch, run, a, b);
            for i in 0..m {
                for (x, total) in
                    std::slice::from_raw_parts_mut(out.add(i * pitch), n).iter_mut().zip(&mut totals[i * n..])
                {
                    *total += f64::from(*x);
                    *x = *total as f32;
                }
            }
        }
    }
}

/// # Safety
/// As for [`product`].
unsafe fn floats<T: dense::Number>(out: *mut T, pitch: usize, sizes: Sizes, a: Matrix, b: Matrix) {
    let Sizes { m, k, n } = sizes;
    let (out, operands) = (&Shared::new(out), &[a, b]);
    // SAFETY: the caller's promise.
    with_faer((m * n).saturating_mul(k), move || unsafe {
        dense::multiply(out.offset(0), pitch, sizes, *operands)
    });
}

/// # Safety
/// As for [`product`].
unsafe fn integers<T: Copy + Default>(
    out: *mut T,
    pitch: usize,
    sizes: Sizes,
    a: Matrix,
    b: Matrix,
    add_product: impl Fn(T, T, T) -> T,
) {
    let at = |x: Matrix, row: usize, column: usize| {
        x.data.cast::<T>().wrapping_offset(row as isize * x.row_stride + column as isize * x.column_stride)
    };
    for i in 0..sizes.m {
        // SAFETY: every position is inside its matrix, and the row is zeroed before it is read.
        unsafe {
            out.add(i * pitch).write_bytes(0, sizes.n);
            let row = std::slice::from_raw_parts_mut(out.add(i * pitch), sizes.n);
            for p in 0..sizes.k {
                let left = at(a, i, p).read();
                row.iter_mut()
                    .enumerate()
                    .for_each(|(j, sum)| *sum = add_product(*sum, left, at(b, p, j).read()));
            }
        }
    }
}
