//! Copies between any two strided layouts.

use wengert_ir::DType;

use crate::layout::{Axis, Nest, Tiling};
use crate::pool::{self, Shared};
use crate::with_word;

/// The elements in a tile of a copy that keeps the order of the axes.
const AREA: usize = 4096;
/// The side of a tile of a transposing copy, whose lines then stay in the first-level cache.
const SIDE: usize = 32;

/// As [`block`], but on several threads if that pays.
///
/// # Safety
/// As there.
#[inline]
pub unsafe fn plane(dtype: DType, target: *mut u8, source: *const u8, rows: Axis<2>, columns: Axis<2>) {
    // SAFETY: the caller's promise.
    unsafe {
        match rows.len * columns.len {
            0 => {}
            count if count <= SIDE * SIDE => block(dtype, target, source, rows, columns),
            _ => nested(dtype, target, source, [rows, columns].into_iter().collect()),
        }
    }
}

/// As [`plane`], over any number of axes.
///
/// # Safety
/// As for [`block`], and no loop is empty.
pub unsafe fn nested(dtype: DType, target: *mut u8, source: *const u8, mut nest: Nest<2>) {
    let transposes = bring_dense_axis_inward(&mut nest);
    let tiling =
        if transposes { Tiling::new(nest, SIDE * SIDE, SIDE) } else { Tiling::new(nest, AREA, AREA) };
    let (target, from, size) = (Shared::new(target), Shared::new(source), dtype.size());
    pool::split(tiling.count(), tiling.height * tiling.width * size, &|tiles| {
        tiling.visit(tiles, |[to, at], rows, columns| {
            let (rows, columns) =
                (Axis { len: rows, ..tiling.rows }, Axis { len: columns, ..tiling.columns });
            // SAFETY: the tile is inside both sides, and no other task has it.
            unsafe {
                block(
                    dtype,
                    target.offset(to * size as isize),
                    from.offset(at * size as isize),
                    rows,
                    columns,
                )
            }
        });
    });
}

/// If the source is dense along an outer loop and not the innermost, moves that loop next to the innermost.
fn bring_dense_axis_inward(nest: &mut Nest<2>) -> bool {
    let Some((innermost, outer)) = nest.axes.split_last_mut() else { return false };
    let dense = outer.iter().position(|axis| axis.strides[1].abs() == 1);
    dense.filter(|_| innermost.strides[1].abs() > 1).map(|dense| outer[dense..].rotate_left(1)).is_some()
}

/// Copies rows of elements. Each axis has the target's stride, then the source's.
///
/// # Safety
/// Both sides are valid at every position, and apart.
#[inline]
pub unsafe fn block(dtype: DType, target: *mut u8, source: *const u8, rows: Axis<2>, columns: Axis<2>) {
    // SAFETY: the caller's promise.
    with_word!(dtype, Word => unsafe { block_of::<Word>(target.cast(), source.cast(), rows, columns) })
}

/// # Safety
/// As for [`block`].
unsafe fn block_of<T: Copy>(target: *mut T, source: *const T, rows: Axis<2>, columns: Axis<2>) {
    macro_rules! each_row {
        (|$to:ident, $from:ident| $body:expr) => {
            for row in 0..rows.len as isize {
                // SAFETY: every body stays within the columns of its row.
                unsafe {
                    let ($to, $from) =
                        (target.offset(row * rows.strides[0]), source.offset(row * rows.strides[1]));
                    $body
                }
            }
        };
    }
    macro_rules! each_short_row {
        ($len:literal, $step:ident) => {
            each_row!(|to, from| for k in 0..$len {
                to.offset(k).write(from.offset(k * $step).read());
            })
        };
    }
    /// Each element of a contiguous column is repeated, which the compiler turns into shuffles.
    unsafe fn spread<T: Copy, const N: usize>(target: *mut T, source: *const T, rows: usize) {
        // SAFETY: the caller's promise, for rows that follow each other.
        (0..rows)
            .for_each(|row| unsafe { target.cast::<[T; N]>().add(row).write([source.add(row).read(); N]) });
    }
    let is_packed = rows.strides == [columns.len as isize, 1];
    match (columns.len, columns.strides) {
        // SAFETY: the caller's promise.
        (len @ 2..=4, [1, 0]) if is_packed => unsafe {
            [spread::<T, 2>, spread::<T, 3>, spread::<T, 4>][len - 2](target, source, rows.len);
        },
        (1, [_, step]) => each_short_row!(1, step),
        (2, [1, step]) => each_short_row!(2, step),
        (3, [1, step]) => each_short_row!(3, step),
        (4, [1, step]) => each_short_row!(4, step),
        (len, [1, 1]) => each_row!(|to, from| to.copy_from_nonoverlapping(from, len)),
        (len, [1, 0]) => each_row!(|to, from| {
            let value = from.read();
            (0..len).for_each(|k| to.add(k).write(value));
        }),
        // SAFETY: the caller's promise.
        (len @ 8.., [1, _]) if rows.strides[1] == 1 && rows.len >= 4 => unsafe {
            let (down, across) = (rows.len - rows.len % 4, len - len % 4);
            transpose_squares(target, source, Axis { len: down, ..rows }, Axis { len: across, ..columns });
            let rest = |[to, from]: [isize; 2], rows, columns| {
                block_of(target.wrapping_offset(to), source.wrapping_offset(from), rows, columns);
            };
            if across < len {
                rest(
                    columns.advance([0; 2], across),
                    Axis { len: down, ..rows },
                    Axis { len: len - across, ..columns },
                );
            }
            rest(rows.advance([0; 2], down), Axis { len: rows.len - down, ..rows }, columns);
        },
        (len, [to_step, step]) => each_row!(|to, from| for k in 0..len as isize {
            to.offset(k * to_step).write(from.offset(k * step).read());
        }),
    }
}

/// Copies four by four, so that the compiler can load, shuffle and store whole vectors.
///
/// # Safety
/// As for [`block`]. Both lengths are multiples of 4, and the target's rows and the source's columns are contiguous.
unsafe fn transpose_squares<T: Copy>(target: *mut T, source: *const T, rows: Axis<2>, columns: Axis<2>) {
    for row in (0..rows.len as isize).step_by(4) {
        for column in (0..columns.len as isize).step_by(4) {
            // SAFETY: the square is inside both sides.
            unsafe {
                let load =
                    |k: isize| source.offset(row + (column + k) * columns.strides[1]).cast::<[T; 4]>().read();
                let [a, b, c, d] = [load(0), load(1), load(2), load(3)];
                for k in 0..4 {
                    let to = target.offset((row + k as isize) * rows.strides[0] + column);
                    to.cast::<[T; 4]>().write([a[k], b[k], c[k], d[k]]);
                }
            }
        }
    }
}
