//! Turns a table of partials into code: from each entry, what it saves, its sign and its formula.
//!
//! Invariant: a formula cannot read a value that is not saved, since only those that its entry names are in scope.

use super::arithmetic::{Factor, Values};
use crate::rules::Saves;

/// Names one partial derivative. Each method is a `match`, which folds away where the op is known.
pub(in crate::rules) trait Partial: Copy {
    /// Whether no derivative passes.
    fn is_flat(self) -> bool;

    /// What its formula reads, or `None` if it is flat.
    fn saves(self) -> Option<Saves>;

    /// Whether it has a minus sign. That is applied apart from the formula, after any sum over a broadcast.
    fn is_negated(self) -> bool;

    /// `d` times the partial, without its sign. It must not be flat.
    fn scale<V: Values, D: Factor<V::Number>>(self, values: &V, d: D) -> D;
}

/// Implements [`Partial`] from entries of the form `pattern => sign |d, saved values| formula`.
///
/// The ops that are `of_parts` have no partial that is one number. Their rules are in `rules::complex`.
macro_rules! partials {
    (
        for $key:ty;
        of_parts: $of_parts:pat,
        flat: $flat:pat,
        $($case:pat => $sign:tt |$d:ident $(, $value:ident)*| $formula:expr,)*
    ) => {
        impl Partial for $key {
            #[inline(always)]
            fn is_flat(self) -> bool {
                matches!(self, $flat)
            }

            #[inline(always)]
            fn saves(self) -> Option<Saves> {
                match self {
                    $flat | $of_parts => None,
                    $($case => Some(NOTHING $(| partials!(@saves $value))*),)*
                }
            }

            #[inline(always)]
            fn is_negated(self) -> bool {
                match self {
                    $flat | $of_parts => false,
                    $($case => partials!(@is_negated $sign),)*
                }
            }

            #[inline(always)]
            #[deny(unused_variables, reason = "an entry must not save what it does not read")]
            fn scale<V: Values, D: Factor<V::Number>>(self, values: &V, d: D) -> D {
                match self {
                    $flat | $of_parts => unreachable!("{self:?} has no partial"),
                    $($case => {
                        let $d = d;
                        $(let $value = partials!(@read $value, values);)*
                        $formula
                    })*
                }
            }
        }
    };
    (@is_negated +) => { false };
    (@is_negated -) => { true };
    (@saves x) => { X };
    (@saves y) => { Y };
    (@saves z) => { Z };
    (@read x, $values:ident) => { $values.operand(0) };
    (@read y, $values:ident) => { $values.operand(1) };
    (@read z, $values:ident) => { $values.result() };
}

pub(super) use partials;
