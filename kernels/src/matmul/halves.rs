//! Products in `f32` of operands that are stored as `f16` or `bf16`.
//!
//! A block of each is widened as it is needed, so an operand crosses memory once, at its own size.

use wengert_ir::{DType, Result};
use wengert_runtime::layout::Nest;

use super::blocked::{Tile, pieces};
use super::{Matrix, Product, Sizes, floats, try_split};
use crate::math::half;
use crate::simd::{self, Single};
use crate::tiles::{DEPTH, Scratch};

/// With few results one way, an operand is read only once. Its blocks are then long the way that it is contiguous.
const FEW: usize = 16;
const LONG: usize = 512;
const SHORT: usize = 32;

/// # Safety
/// As [`Product`] says, for each product of the batch. They have some results.
pub(super) unsafe fn multiply(product: Product<'_>, batch: &Nest<2>, may_share: bool) -> Result<()> {
    let (first, Product { stored, marks, sizes: Sizes { m, k, n }, a, b, .. }) =
        (&product.tile::<f32>(), product);
    let streamed = |is_along_terms: bool| if is_along_terms { [SHORT, 2 * LONG] } else { [LONG, SHORT] };
    let ([height, depth], width) = match (m <= FEW, n <= FEW) {
        (true, true) => ([m, 2 * LONG], n),
        (true, false) => ([m, streamed(b.row_stride == 1)[1]], streamed(b.row_stride == 1)[0]),
        (false, true) => (streamed(a.column_stride == 1), n),
        (false, false) => ([LONG, DEPTH], DEPTH),
    };
    let [rows, columns] =
        [(m, height), (n, width)].map(|(len, most)| pieces(len, most, 1).collect::<Vec<_>>());
    let tiles = rows.len() * columns.len();
    let cost =
        if may_share { ((rows[0].len() + 4) * (columns[0].len() + 4)).saturating_mul(k) / 2 } else { 0 };

    try_split(batch.count() * tiles, cost, &|numbers| {
        let rooms =
            [Scratch::new(rows[0].len() * depth.min(k))?, Scratch::new(columns[0].len() * depth.min(k))?];
        for number in numbers {
            let (item, rows, columns) =
                (number / tiles, &rows[number % tiles / columns.len()], &columns[number % columns.len()]);
            let offsets = batch.offsets(item);
            for term in (0..k.max(1)).step_by(depth) {
                let sizes = Sizes { m: rows.len(), k: depth.min(k - term), n: columns.len() };
                let blocks = [
                    (a, [rows.start, term], [sizes.m, sizes.k]),
                    (b, [term, columns.start], [sizes.k, sizes.n]),
                ];
                // SAFETY: each block is inside its operand, and no other task has these results.
                unsafe {
                    let [a, b] = [0, 1].map(|side| {
                        let (x, [row, column], lens) = blocks[side];
                        let corner =
                            offsets[side] + row as isize * x.row_stride + column as isize * x.column_stride;
                        widened(x.moved(corner, stored[side]), stored[side], lens, rooms[side].start())
                    });
                    let (out, landing) = (
                        first.out.add((item * m + rows.start) * n + columns.start),
                        first.landing.at_term(term),
                    );
                    let tile = Tile { sizes, a, b, packed: None, out, pitch: n, landing };
                    floats::multiply(tile, &Nest::default(), marks, false)?;
                }
            }
        }
        Ok(())
    })
}

/// The block `x` as `f32`s, in `room` if it has halves.
///
/// # Safety
/// It has so many rows and columns of `dtype`, and there is room for them.
unsafe fn widened(x: Matrix, dtype: DType, [rows, columns]: [usize; 2], room: *mut f32) -> Matrix {
    const LANE: Single<f32, false> = Single::NEW;
    macro_rules! line {
        ($half:expr) => {
            simd::autovectorised!(fn(to: *mut f32, from: *const u16, stride: isize, len: usize) {
                let widen = |k: usize, at: isize| to.add(k).write(half::widen(&LANE, $half, from.offset(at).read().into()));
                if stride == 1 { (0..len).for_each(|k| widen(k, k as isize)) } else { (0..len).for_each(|k| widen(k, k as isize * stride)) }
            })
        };
    }
    if !dtype.is_half() {
        return x;
    }
    // SAFETY: the caller's promise.
    unsafe {
        if x.row_stride == 1 && x.column_stride != 1 {
            return widened(x.transposed(), dtype, [columns, rows], room).transposed();
        }
        let line = if dtype == DType::F16 { line!(DType::F16) } else { line!(DType::BF16) };
        (0..rows).for_each(|i| {
            line(room.add(i * columns), x.starting_at::<u16>(i, 0).data.cast(), x.column_stride, columns)
        });
    }
    Matrix::dense(room, columns)
}
