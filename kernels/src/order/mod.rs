//! Sorting, selecting and searching, in one order: ascending, with the two zeros equal and NaN last.
//!
//! Invariant: of equal elements the earlier comes first, so a result does not depend on how it was found.

mod cells;
mod greatest;
mod radix;
mod search;
mod sorter;

use wengert_runtime::Element;

pub use self::greatest::greatest;
pub use self::search::search;
pub use self::sorter::Sorter;

/// An element that has an order.
pub trait Ordered: Element + Default + PartialOrd {
    /// An integer that sorts as the element does.
    fn key(self) -> u64;

    /// The nearest `f64`.
    fn number(self) -> f64;
}

const SIGN: u64 = 1 << 63;

macro_rules! ordered {
    ($($element:ty => $key:expr),*) => {$(
        impl Ordered for $element {
            #[inline(always)]
            fn key(self) -> u64 {
                $key(self.into())
            }

            #[inline(always)]
            fn number(self) -> f64 {
                self as f64
            }
        }
    )*};
}

ordered!(f32 => float_key, f64 => float_key, i32 => integer_key, i64 => integer_key);

#[inline(always)]
fn float_key(x: f64) -> u64 {
    // Adding +0 makes −0 into +0. A negative number's bits count downwards, so all of them are flipped.
    let bits = (x + 0.0).to_bits();
    if x.is_nan() { u64::MAX } else { bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | SIGN) }
}

#[inline(always)]
fn integer_key(x: i64) -> u64 {
    x.cast_unsigned() ^ SIGN
}

/// Gives `list` the length `len`, unless memory is short. What it held may remain.
fn resize<T: Clone + Default>(list: &mut Vec<T>, len: usize) -> Option<()> {
    list.try_reserve(len.saturating_sub(list.len())).ok()?;
    list.resize(len, T::default());
    Some(())
}
