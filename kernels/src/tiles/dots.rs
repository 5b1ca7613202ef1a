//! Dot products of a few lines with many others, all contiguous, as in `x wᵀ` for a small batch.
//!
//! The lanes run along the terms, so the large operand is read once where it lies, and is never packed.
#![expect(clippy::needless_range_loop, reason = "loops of a constant length over registers must unroll")]

use super::Landing;
use super::vector::Vector;

/// The most of the few lines that are taken together.
pub(crate) const DOT_LINES: usize = 4;

/// `out[i][j] = Σ few[i][p] · many[j][p]`. Each pair is for the few and then for the many.
pub(crate) struct Dots<T> {
    pub starts: [*const T; 2],
    /// The distance from line to line.
    pub pitches: [isize; 2],
    pub counts: [usize; 2],
    pub terms: usize,
    pub out: *mut T,
    pub out_strides: [isize; 2],
    pub landing: Landing,
}

#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(v: &V, dots: &Dots<V::Number>) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        match dots.counts[0] {
            1 => in_tiles::<V, 1, 4>(v, dots),
            2 => in_tiles::<V, 2, 4>(v, dots),
            3 => in_tiles::<V, 3, 3>(v, dots),
            _ => in_tiles::<V, DOT_LINES, 3>(v, dots),
        }
    }
}

#[inline(always)]
unsafe fn in_tiles<V: Vector, const FEW: usize, const MANY: usize>(v: &V, dots: &Dots<V::Number>) {
    let Dots { starts, pitches, counts: [_, count], terms, .. } = *dots;
    let whole = terms - terms % V::WIDTH;
    let rest = v.prefix(terms - whole);
    let (mut few, mut many, mut factors) = ([starts[0]; FEW], [starts[1]; MANY], [v.zero(); MANY]);
    // SAFETY: every position is inside its operand, or outside the prefix.
    unsafe {
        for i in 0..FEW {
            few[i] = starts[0].offset(i as isize * pitches[0]);
        }
        for first in (0..count).step_by(MANY) {
            for j in 0..MANY {
                // A place in the tile that has no line of its own repeats the last.
                many[j] = starts[1].offset((first + j).min(count - 1) as isize * pitches[1]);
            }
            let mut sums = [[v.zero(); MANY]; FEW];
            macro_rules! step {
                ($at:expr, $load:ident $(, $prefix:expr)?) => {
                    for j in 0..MANY {
                        factors[j] = v.$load(many[j].add($at) $(, $prefix)?);
                    }
                    for i in 0..FEW {
                        let own = v.$load(few[i].add($at) $(, $prefix)?);
                        for j in 0..MANY {
                            sums[i][j] = v.mul_add(own, factors[j], sums[i][j]);
                        }
                    }
                };
            }
            let mut at = 0;
            while at < whole {
                step!(at, load);
                at += V::WIDTH;
            }
            if whole < terms {
                step!(whole, load_prefix, rest);
            }
            for j in 0..MANY {
                for i in 0..FEW {
                    let place = i as isize * dots.out_strides[0] + (first + j) as isize * dots.out_strides[1];
                    if first + j < count {
                        dots.landing.land(dots.out.offset(place), v.total(sums[i][j]));
                    }
                }
            }
        }
    }
}
