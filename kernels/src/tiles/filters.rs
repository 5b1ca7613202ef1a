//! Direct loops for convolutions with too few channels to fill a vector. The lanes run along the rows of an image.
#![expect(clippy::needless_range_loop, reason = "loops of a constant length over registers must unroll")]

use super::DEPTH;
use super::vector::Vector;

/// The spans that a filter takes together, to hide the latency of an addition.
const SPANS: usize = 8;
/// The terms that a correlation takes together: all those of a 3 × 3.
const TERMS: usize = 9;

/// Up to a vector's worth of adjacent positions.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    /// Where the first one's window starts in the image, which has a whole vector to read at every term.
    pub window: isize,
    /// Where it is in the map.
    pub place: isize,
    pub len: usize,
}

/// `map[place + i] = Σ weights[p] · image[window + i + terms[p]]`, for each span.
pub(crate) struct Filter<'a, T> {
    pub image: *const T,
    pub spans: &'a [Span],
    pub terms: &'a [isize],
    pub weights: *const T,
    pub map: *mut T,
}

/// `weights[p] += Σ map[place + i] · image[window + i + terms[p]]`, over all the spans.
///
/// The lanes past the end of a span multiply 0 by what the image has there, which may leave a NaN.
pub(crate) struct Correlation<'a, T> {
    pub image: *const T,
    pub spans: &'a [Span],
    pub terms: &'a [isize],
    pub weights: *mut T,
    pub map: *const T,
}

#[inline(always)]
pub(super) unsafe fn filter<V: Vector>(v: &V, job: &Filter<'_, V::Number>) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        for spans in job.spans.chunks(SPANS) {
            let (mut windows, mut totals) = ([job.image; SPANS], [v.zero(); SPANS]);
            for k in 0..SPANS {
                // A sum with no span of its own repeats the last.
                windows[k] = job.image.offset(spans[k.min(spans.len() - 1)].window);
            }
            let mut weight = job.weights;
            for terms in job.terms.chunks(DEPTH) {
                let mut sums = [v.zero(); SPANS];
                for &term in terms {
                    let factor = v.splat(weight);
                    for k in 0..SPANS {
                        sums[k] = v.mul_add(v.load(windows[k].offset(term)), factor, sums[k]);
                    }
                    weight = weight.add(1);
                }
                for k in 0..SPANS {
                    totals[k] = v.add(totals[k], sums[k]);
                }
            }
            for k in 0..SPANS {
                if let Some(span) = spans.get(k) {
                    v.store(job.map.offset(span.place), span.len, totals[k]);
                }
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn correlate<V: Vector>(v: &V, job: &Correlation<'_, V::Number>) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        for (group, terms) in job.terms.chunks(TERMS).enumerate() {
            let mut shifted = [job.image; TERMS];
            for k in 0..TERMS {
                // A sum with no term of its own repeats the last.
                shifted[k] = job.image.offset(terms[k.min(terms.len() - 1)]);
            }
            for spans in job.spans.chunks(DEPTH) {
                let mut sums = [v.zero(); TERMS];
                for span in spans {
                    let factor = v.load_prefix(job.map.offset(span.place), v.prefix(span.len));
                    for k in 0..TERMS {
                        sums[k] = v.mul_add(v.load(shifted[k].offset(span.window)), factor, sums[k]);
                    }
                }
                for k in 0..TERMS {
                    if k < terms.len() {
                        let weight = job.weights.add(group * TERMS + k);
                        weight.write(weight.read() + v.total(sums[k]));
                    }
                }
            }
        }
    }
}
