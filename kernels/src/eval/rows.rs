//! The inner loops of a reduction along contiguous rows.

use std::marker::PhantomData;

use wengert_ir::{DType, Reduction};

use crate::math::{self, Function};
use crate::simd::{self, Built, Instructions, Native, Vectorised};

/// Rows of `len` contiguous elements, one at least, that start `stride` elements apart.
pub(super) struct Rows {
    pub from: *const u8,
    pub stride: isize,
    pub len: usize,
}

/// The loop that folds each of some rows, of about this length, to one result.
pub(super) fn kernel(kind: Reduction, dtype: DType, len: usize) -> Built<Rows> {
    macro_rules! plain {
        ($t:ty, $combine:expr) => {{
            unsafe fn run(out: *mut u8, rows: &Rows, count: usize) {
                // SAFETY: there are so many rows of this type, and room for their results.
                unsafe { fold_plainly::<$t>(out.cast(), rows, count, $combine) }
            }
            run
        }};
    }
    macro_rules! numbers {
        ($t:ty, $sum:expr, $product:expr, $max:expr, $min:expr) => {
            match kind {
                Reduction::Sum => plain!($t, $sum),
                Reduction::Prod => plain!($t, $product),
                Reduction::Max | Reduction::Any => plain!($t, $max),
                Reduction::Min | Reduction::All => plain!($t, $min),
            }
        };
    }
    macro_rules! floats {
        ($t:ty) => {
            numbers!(
                $t,
                |a, b| a + b,
                |a, b| a * b,
                |a, b| if (b > a) | b.is_nan() { b } else { a },
                |a, b| if (b < a) | b.is_nan() { b } else { a }
            )
        };
    }
    if let Some(float) = dtype.float()
        && len >= 8
        && simd::instructions() != Instructions::Baseline
    {
        return match kind {
            Reduction::Sum => simd::build::<InLanes<math::Add>>(float),
            Reduction::Prod => unreachable!("a product of floats has a kernel of its own"),
            Reduction::Max | Reduction::Any => simd::build::<InLanes<math::Max>>(float),
            Reduction::Min | Reduction::All => simd::build::<InLanes<math::Min>>(float),
        };
    }
    match dtype {
        DType::F32 => floats!(f32),
        DType::F64 => floats!(f64),
        DType::I32 => numbers!(i32, i32::wrapping_add, i32::wrapping_mul, i32::max, i32::min),
        DType::I64 => numbers!(i64, i64::wrapping_add, i64::wrapping_mul, i64::max, i64::min),
        DType::Bool if kind == Reduction::Any => plain!(u8, |a, b| a | b),
        DType::Bool => plain!(u8, |a, b| a & b),
        DType::C64 | DType::C128 | DType::F16 | DType::BF16 | DType::U8 => {
            unreachable!("{dtype} is narrowed first")
        }
    }
}

/// # Safety
/// There are `count` rows of `T`, and room for as many results.
#[inline(always)]
unsafe fn fold_plainly<T: Copy>(out: *mut T, rows: &Rows, count: usize, combine: impl Fn(T, T) -> T + Copy) {
    // SAFETY: the caller's promise.
    let row = |k: usize, len| unsafe {
        std::slice::from_raw_parts(rows.from.cast::<T>().offset(k as isize * rows.stride), len)
    };
    let in_order = |row: &[T]| row[1..].iter().copied().fold(row[0], combine);
    // Many totals keep a sum from drifting, and let the compiler use vectors.
    let in_chunks = |row: &[T]| {
        let ([first, chunks @ ..], rest) = row.as_chunks::<32>() else { return in_order(row) };
        let mut totals = *first;
        for chunk in chunks {
            totals = std::array::from_fn(|k| combine(totals[k], chunk[k]));
        }
        rest.iter().copied().fold(in_order(&totals), combine)
    };
    // SAFETY: the caller's promise.
    let write = |k: usize, result: T| unsafe { out.add(k).write(result) };
    match rows.len {
        2 => (0..count).for_each(|k| write(k, in_order(row(k, 2)))),
        3 => (0..count).for_each(|k| write(k, in_order(row(k, 3)))),
        4 => (0..count).for_each(|k| write(k, in_order(row(k, 4)))),
        len @ ..32 => (0..count).for_each(|k| write(k, in_order(row(k, len)))),
        len => (0..count).for_each(|k| write(k, in_chunks(row(k, len)))),
    }
}

/// Folds floats by `F`, in four registers.
struct InLanes<F>(PhantomData<F>);

/// The value that changes nothing when it is combined.
trait Neutral: Function {
    const VALUE: f64;
}

macro_rules! neutral {
    ($($function:ident $value:expr),*) => {$(
        impl Neutral for math::$function {
            const VALUE: f64 = $value;
        }
    )*};
}

neutral!(Add -0.0, Max f64::NEG_INFINITY, Min f64::INFINITY);

impl<F: Neutral> Vectorised for InLanes<F> {
    type Operands = Rows;

    #[inline(always)]
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, &Rows { from, stride, len }: &Rows, count: usize) {
        if const { L::WIDTH == 1 } {
            unreachable!("the baseline folds plainly");
        }
        let (neutral, whole) = (l.float(F::VALUE), len - len % L::WIDTH);
        let tail = l.prefix(len - whole);
        for k in 0..count {
            // SAFETY: every position is inside the row, or masked.
            unsafe {
                let row = from.cast::<L::Element>().offset(k as isize * stride);
                let (mut total, mut at) = (l.select(tail, l.load_masked(row.add(whole), tail), neutral), 0);
                if whole >= 4 * L::WIDTH {
                    let mut totals = [total, neutral, neutral, neutral];
                    while whole - at >= 4 * L::WIDTH {
                        for total in &mut totals {
                            (*total, at) =
                                (F::apply(l, *total, l.load(row.add(at), L::WIDTH)), at + L::WIDTH);
                        }
                    }
                    total = F::apply(l, F::apply(l, totals[0], totals[1]), F::apply(l, totals[2], totals[3]));
                }
                while at < whole {
                    (total, at) = (F::apply(l, total, l.load(row.add(at), L::WIDTH)), at + L::WIDTH);
                }
                l.store(out.add(k), 1, simd::fold::<L, F>(l, total));
            }
        }
    }
}
