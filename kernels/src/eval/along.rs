//! The ops that work along one axis, line by line. Their operands have passed the shape rule.

use std::sync::atomic::{AtomicBool, Ordering};

use wengert_ir::{DType, Op, Result, Scalar};
use wengert_runtime::Array;
use wengert_runtime::effects::integer;
use wengert_runtime::out_of_memory;
use wengert_runtime::pool::{self, Shared};

use super::scaled::Scaled;
use super::sides;

/// The most lines that are scanned side by side.
const BAND: usize = 64;

/// Writes the result of `op`, row-major, to `out`.
///
/// # Safety
/// `out` has room for it, and is apart from the operands.
pub(super) unsafe fn write(op: &Op, operands: &[&Array], out: *mut u8) -> Result<()> {
    if operands[0].count() == 0 {
        return Ok(());
    }
    let (x, out) = (operands[0].contiguous()?, Shared::new(out));
    // SAFETY: the caller's promise.
    unsafe {
        match *op {
            Op::CumSum { axis, reverse } => cumulative_sum(&x, (axis, reverse), out),
            Op::Recurrence { axis, reverse } => {
                recurrence([&x, &operands[1].contiguous()?], (axis, reverse), out)
            }
            Op::ArgSort { axis } => argsort(&x, axis, out)?,
            _ => unreachable!("`{}` works along no axis", op.name()),
        }
    }
    Ok(())
}

/// An axis, and whether to go backwards along it.
type Way = (usize, bool);

/// Scans two arrays of one type. The state starts as `begin(b)`, moves on by `step(state, a, b)`, and
/// is shown as `show(state)`.
///
/// # Safety
/// As for [`write`]. The arrays are contiguous and not empty, and `T` is the type of their elements.
unsafe fn scan<T: Copy, S: Copy + Default>(
    [a, b]: [&Array; 2],
    ((axis, reverse), out): (Way, Shared<u8>),
    begin: impl Fn(T) -> S + Sync,
    step: impl Fn(S, T, T) -> S + Sync,
    show: impl Fn(S) -> T + Sync,
) {
    let (outer, len, inner) = sides(b, axis);
    let bands = inner.div_ceil(BAND);
    pool::split(outer * bands, len * inner.min(BAND) * 4 * size_of::<T>(), &|items| {
        let (a, b, out) = (a.as_ptr().cast::<T>(), b.as_ptr().cast::<T>(), out.offset(0).cast::<T>());
        let mut states = [S::default(); BAND];
        for item in items {
            let (plane, column) = (item / bands, item % bands * BAND);
            let at = |k: usize| (plane * len + if reverse { len - 1 - k } else { k }) * inner + column;
            // SAFETY: the position is in this task's band of all three arrays.
            let advance = |state: &mut S, k: usize, at: usize| unsafe {
                *state = if k == 0 { begin(*b.add(at)) } else { step(*state, *a.add(at), *b.add(at)) };
                out.add(at).write(show(*state));
            };
            if inner == 1 {
                let mut state = S::default();
                (0..len).for_each(|k| advance(&mut state, k, at(k)));
                continue;
            }
            for k in 0..len {
                let band = states[..BAND.min(inner - column)].iter_mut().enumerate();
                band.for_each(|(line, state)| advance(state, k, at(k) + line));
            }
        }
    });
}

/// # Safety
/// As for [`scan`].
unsafe fn cumulative_sum(x: &Array, way: Way, out: Shared<u8>) {
    let way = (way, out);
    // SAFETY: each type is that of the elements.
    unsafe {
        match x.dtype() {
            // A running total in `f32` would drift.
            DType::F32 => scan([x; 2], way, f64::from, |sum, _, x: f32| sum + f64::from(x), |sum| sum as f32),
            DType::F64 => scan([x; 2], way, |x| x, |sum, _, x: f64| sum + x, |sum| sum),
            DType::I32 => scan([x; 2], way, |x| x, |sum, _, x: i32| x.wrapping_add(sum), |sum| sum),
            DType::I64 => scan([x; 2], way, |x| x, |sum, _, x: i64| x.wrapping_add(sum), |sum| sum),
            DType::Bool => unreachable!("`cumsum` takes numbers"),
        }
    }
}

/// # Safety
/// As for [`scan`].
unsafe fn recurrence(operands: [&Array; 2], way: Way, out: Shared<u8>) {
    let way = || (way, Shared::new(out.offset(0)));
    // The first try shows NaN from where a product has underflowed. If any result is not finite, the second goes
    // through the same roundings with an exponent that has no bounds.
    macro_rules! floats {
        ($t:ty, $round:expr) => {{
            let step = |(y, is_lost): ($t, bool), a: $t, b: $t| {
                (a * y + b, is_lost | ((a * y).abs() < <$t>::MIN_POSITIVE) & (a != 0.0) & (y != 0.0))
            };
            scan(operands, way(), |b| (b, false), step, |(y, is_lost)| if is_lost { <$t>::NAN } else { y });
            let results = std::slice::from_raw_parts(out.offset(0).cast::<$t>(), operands[0].count());
            if !results.iter().fold(true, |all, y| all & y.is_finite()) {
                let scaled = |x: $t| Scaled::of(x.into());
                let step = |y: Scaled, a, b| $round($round(y.times(scaled(a))).plus(scaled(b)));
                scan(operands, way(), scaled, step, |y| y.value() as $t);
            }
        }};
    }
    // SAFETY: each type is that of the elements, and a scan writes every result.
    unsafe {
        match operands[0].dtype() {
            DType::F32 => floats!(f32, Scaled::shortened),
            DType::F64 => floats!(f64, std::convert::identity),
            DType::I32 => {
                scan(operands, way(), |b| b, |y, a: i32, b| a.wrapping_mul(y).wrapping_add(b), |y| y)
            }
            DType::I64 => {
                scan(operands, way(), |b| b, |y, a: i64, b| a.wrapping_mul(y).wrapping_add(b), |y| y)
            }
            DType::Bool => unreachable!("`recurrence` takes numbers"),
        }
    }
}

/// An integer that sorts as the element does, with the two zeros equal and NaN last.
#[inline]
fn sort_key(element: Scalar) -> i64 {
    if !element.dtype().is_float() {
        return integer(element);
    }
    let value = element.to_f64();
    let magnitude = value.abs().to_bits().cast_signed();
    match value {
        _ if value.is_nan() => i64::MAX,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}

/// # Safety
/// As for [`write`]. The array is contiguous and not empty.
unsafe fn argsort(x: &Array, axis: usize, out: Shared<u8>) -> Result<()> {
    let (outer, len, inner) = sides(x, axis);
    let refused = AtomicBool::new(false);
    pool::split(outer * inner, len * 256, &|lines| {
        let mut keyed: Vec<i128> = Vec::new();
        if keyed.try_reserve_exact(len).is_err() {
            return refused.store(true, Ordering::Relaxed);
        }
        for line in lines {
            let at = |k: usize| (line / inner * len + k) * inner + line % inner;
            // The position breaks ties, which makes the sort stable.
            keyed.extend((0..len).map(|k| i128::from(sort_key(x.element(at(k)))) << 64 | k as i128));
            keyed.sort_unstable();
            for (k, key) in keyed.drain(..).enumerate() {
                // SAFETY: the position is in this task's line.
                unsafe { out.offset(0).cast::<i64>().add(at(k)).write(key as i64) };
            }
        }
    });
    if refused.into_inner() { Err(out_of_memory(&x.ty().with_dtype(DType::I64))) } else { Ok(()) }
}
