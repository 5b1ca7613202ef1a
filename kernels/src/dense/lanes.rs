//! Small matrices, one in each lane. Nothing branches on a number: rows are exchanged by selects.
#![expect(clippy::needless_range_loop, reason = "loops of a constant length over registers must unroll")]

use super::{Problem, moderate};
use crate::math::{self, Function};
use crate::simd::{Native, Vectorised};

/// The greatest order.
pub(crate) const LARGEST: usize = 16;

/// Some matrices and their right-hand sides, in which each entry is a row of lanes. The kernel writes 1 for each
/// ordinary matrix, and 0 for any other.
///
/// A Cholesky factor is left in `b`, row-major, as is any other result.
pub(crate) struct Group {
    pub problem: Problem,
    pub order: usize,
    /// The lanes of an entry.
    pub pitch: usize,
    pub a: *mut u8,
    /// In entries, from row to row and from column to column.
    pub strides: [usize; 2],
    pub b: *mut u8,
    /// Those of `b`, if it has right-hand sides or gets a matrix.
    pub columns: usize,
}

impl Vectorised for Group {
    type Operands = Self;

    #[inline(always)]
    unsafe fn run<L: Native>(l: &L, out: *mut L::Element, group: &Self, len: usize) {
        let &Self { problem, order: n, pitch, columns, .. } = group;
        let [down, across] = group.strides.map(|stride| (stride * pitch) as isize);
        for lane in (0..len).step_by(L::WIDTH) {
            // SAFETY: the caller vouches for both matrices, whose entries have whole vectors of lanes.
            unsafe {
                let a = Entries { l, start: group.a.cast::<L::Element>().add(lane), down, across };
                let start = group.b.cast::<L::Element>().add(lane);
                let b = Entries { l, start, down: (columns * pitch) as isize, across: pitch as isize };
                let is_ordinary = match problem {
                    Problem::Cholesky => cholesky(&a, &b, n),
                    _ => solve(problem, a, &b, [n, columns]),
                };
                l.store(out.add(lane), L::WIDTH, l.select(is_ordinary, l.float(1.0), l.float(0.0)));
            }
        }
    }
}

/// A matrix of vectors.
///
/// # Safety
/// For each method, and each function below: the positions and the sizes are those of the matrices.
struct Entries<'a, L: Native> {
    l: &'a L,
    start: *mut L::Element,
    down: isize,
    across: isize,
}

impl<L: Native> Entries<'_, L> {
    #[inline(always)]
    unsafe fn get(&self, i: usize, j: usize) -> L::Float {
        // SAFETY: the caller's promise.
        unsafe { self.l.load(self.starting_at(i, j).start, L::WIDTH) }
    }

    #[inline(always)]
    unsafe fn set(&self, i: usize, j: usize, value: L::Float) {
        // SAFETY: the caller's promise.
        unsafe { self.l.store(self.starting_at(i, j).start, L::WIDTH, value) }
    }

    /// The part from this row and column on.
    #[inline(always)]
    fn starting_at(&self, i: usize, j: usize) -> Self {
        Self { start: self.start.wrapping_offset(i as isize * self.down + j as isize * self.across), ..*self }
    }

    /// The same rows, of which there are `n`, from the last to the first.
    #[inline(always)]
    fn upside_down(&self, n: usize) -> Self {
        Self { down: -self.down, ..self.starting_at(n - 1, 0) }
    }

    #[inline(always)]
    fn transposed(&self) -> Self {
        Self { down: self.across, across: self.down, ..*self }
    }

    /// Exchanges the top of a column with the entry below it whose mask is set, if one is. Returns the new top, and
    /// what is then below it.
    #[inline(always)]
    unsafe fn exchanged<const BELOW: usize>(
        &self,
        column: usize,
        is_pivot: &[L::Mask; BELOW],
    ) -> (L::Float, [L::Float; BELOW]) {
        // SAFETY: the caller's promise.
        unsafe {
            let old = self.get(0, column);
            let (mut top, mut below) = (old, [old; BELOW]);
            for i in 0..BELOW {
                let own = self.get(1 + i, column);
                (top, below[i]) =
                    (self.l.select(is_pivot[i], own, top), self.l.select(is_pivot[i], old, own));
            }
            self.set(0, column, top);
            (top, below)
        }
    }
}

/// Calls a function whose last generic argument is a number of rows, so that its loops over them unroll.
macro_rules! with_rows {
    ($rows:expr, $function:ident $arguments:tt) => {
        with_rows!($rows, $function $arguments, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($rows:expr, $function:ident $arguments:tt, $($count:literal)*) => {
        match $rows {
            $($count => $function::<L, $count> $arguments,)*
            _ => unreachable!("the order is at most {LARGEST}"),
        }
    };
}

#[inline(always)]
fn is_moderate<L: Native>(l: &L, magnitude: L::Float) -> L::Mask {
    let bound = moderate(size_of::<L::Element>());
    l.both(l.lt(l.float(1.0 / bound), magnitude), l.lt(magnitude, l.float(bound)))
}

#[inline(always)]
fn always<L: Native>(l: &L) -> L::Mask {
    l.prefix(L::WIDTH)
}

#[inline(always)]
unsafe fn cholesky<L: Native>(a: &Entries<'_, L>, lower: &Entries<'_, L>, n: usize) -> L::Mask {
    let (l, mut is_ordinary) = (a.l, always(a.l));
    // SAFETY: the caller's promise.
    unsafe {
        for j in 0..n {
            let mut root = l.float(1.0);
            for i in j..n {
                let mut rest = a.get(i, j);
                for k in 0..j {
                    rest = l.mul_add(l.neg(lower.get(j, k)), lower.get(i, k), rest);
                }
                if i == j {
                    let is_clear = l.lt(l.mul(a.get(j, j), l.float(cancelled(l))), rest);
                    (is_ordinary, root) =
                        (l.both(is_ordinary, l.both(is_clear, is_moderate(l, rest))), l.sqrt(rest));
                    lower.set(j, j, root);
                } else {
                    lower.set(i, j, l.div(rest, root));
                    lower.set(j, i, l.float(0.0));
                }
            }
        }
    }
    is_ordinary
}

/// A pivot that is this small beside what was taken from it has lost most of its digits, and may be a rounded 0.
#[inline(always)]
fn cancelled<L: Native>(l: &L) -> f64 {
    if l.is_double() { 1e-10 } else { 1e-4 }
}

/// Solves the first row of `b` with the corner of the lower triangle `a`, and takes its multiples from the rows below.
#[inline(always)]
unsafe fn substitute<L: Native, const BELOW: usize>(
    a: &Entries<'_, L>,
    b: &Entries<'_, L>,
    columns: usize,
    has_diagonal: bool,
) -> L::Mask {
    let l = a.l;
    // SAFETY: the caller's promise.
    unsafe {
        let pivot = if has_diagonal { a.get(0, 0) } else { l.float(1.0) };
        let mut is_ordinary = is_moderate(l, l.abs(pivot));
        for j in 0..columns {
            let solved = l.div(b.get(0, j), pivot);
            is_ordinary = l.both(is_ordinary, l.lt(l.abs(solved), l.float(f64::INFINITY)));
            b.set(0, j, solved);
            for i in 1..BELOW + 1 {
                b.set(i, j, l.mul_add(l.neg(solved), a.get(i, 0), b.get(i, j)));
            }
        }
        is_ordinary
    }
}

/// Brings the greatest entry of the first column of `a` to its corner, and takes multiples of that row from the rows
/// below, in `b` too. Returns the lanes in which no rows were exchanged.
///
/// A multiplier is a true quotient, so two equal rows leave a pivot of exactly 0.
#[inline(always)]
unsafe fn eliminate<L: Native, const BELOW: usize>(
    a: &Entries<'_, L>,
    b: &Entries<'_, L>,
    columns: usize,
) -> L::Mask {
    let l = a.l;
    // SAFETY: the caller's promise.
    unsafe {
        let (mut size, mut row, mut is_pivot) = (l.abs(a.get(0, 0)), l.float(0.0), [always(l); BELOW]);
        for i in 1..BELOW + 1 {
            let own = l.abs(a.get(i, 0));
            (row, size) = (l.select(l.lt(size, own), l.float(i as f64), row), l.greater(own, size));
        }
        for i in 0..BELOW {
            is_pivot[i] = l.eq(row, l.float((1 + i) as f64));
        }
        let (pivot, mut factors) = a.exchanged(0, &is_pivot);
        for i in 0..BELOW {
            factors[i] = l.div(factors[i], l.neg(pivot));
        }
        for (x, columns) in [(a, 1..1 + BELOW), (b, 0..columns)] {
            for j in columns {
                let (top, below) = x.exchanged(j, &is_pivot);
                for i in 0..BELOW {
                    x.set(1 + i, j, l.mul_add(factors[i], top, below[i]));
                }
            }
        }
        l.eq(row, l.float(0.0))
    }
}

/// Leaves the result of any problem but Cholesky's in `b`. It has so many `columns`, or with none is one number.
#[inline(always)]
unsafe fn solve<L: Native>(
    problem: Problem,
    a: Entries<'_, L>,
    b: &Entries<'_, L>,
    [n, columns]: [usize; 2],
) -> L::Mask {
    let l = a.l;
    let is_turned = matches!(problem, Problem::Solve { is_transposed: true } | Problem::Cofactor);
    let a = if is_turned { a.transposed() } else { a };
    let (mut is_ordinary, mut result) = (always(l), l.float(1.0));
    // SAFETY: the caller's promise.
    unsafe {
        // The cofactors are the determinant times the inverse of the transpose.
        if problem == Problem::Cofactor {
            for i in 0..n {
                for j in 0..n {
                    b.set(i, j, if i == j { l.float(1.0) } else { l.float(0.0) });
                }
            }
        }
        let (is_lower, has_diagonal) = if let Problem::Triangular { is_lower, has_diagonal } = problem {
            (is_lower, has_diagonal)
        } else {
            for k in 0..n {
                let (corner, sides) = (a.starting_at(k, k), b.starting_at(k, 0));
                result = l.select(
                    with_rows!(n - 1 - k, eliminate(&corner, &sides, columns)),
                    result,
                    l.neg(result),
                );
                let (size, mut above) = (l.abs(a.get(k, k)), l.float(0.0));
                for i in 0..k {
                    above = l.add(above, l.abs(a.get(i, k)));
                }
                let is_clear = l.lt(l.mul(above, l.float(cancelled(l))), size);
                is_ordinary = l.both(is_ordinary, l.both(is_clear, is_moderate(l, size)));
            }
            (false, true)
        };
        // An upper triangle is a lower one from its other corner.
        let (triangle, sides) = match is_lower {
            true => (a.starting_at(0, 0), b.starting_at(0, 0)),
            false => (a.upside_down(n).transposed().upside_down(n).transposed(), b.upside_down(n)),
        };
        for k in 0..if columns > 0 { n } else { 0 } {
            let (corner, sides) = (triangle.starting_at(k, k), sides.starting_at(k, 0));
            is_ordinary = l
                .both(is_ordinary, with_rows!(n - 1 - k, substitute(&corner, &sides, columns, has_diagonal)));
        }
        if problem == Problem::LnAbsDet {
            result = l.float(0.0);
        }
        let bound = moderate(size_of::<L::Element>()).powi(2);
        for k in 0..n {
            let pivot = a.get(k, k);
            match problem {
                Problem::SignDet => result = l.select(l.lt(pivot, l.float(0.0)), l.neg(result), result),
                Problem::LnAbsDet => {
                    let size = l.select(is_ordinary, l.abs(pivot), l.float(1.0));
                    result = l.add(result, math::Ln::apply(l, size, size));
                }
                Problem::Det | Problem::Cofactor => {
                    result = l.mul(result, pivot);
                    let size = l.abs(result);
                    is_ordinary = l.both(
                        is_ordinary,
                        l.both(l.lt(l.float(1.0 / bound), size), l.lt(size, l.float(bound))),
                    );
                }
                Problem::Cholesky | Problem::Triangular { .. } | Problem::Solve { .. } => break,
            }
        }
        if columns == 0 {
            b.set(0, 0, result);
        } else if problem == Problem::Cofactor {
            for i in 0..n {
                for j in 0..n {
                    b.set(i, j, l.mul(b.get(i, j), result));
                }
            }
        }
        is_ordinary
    }
}
