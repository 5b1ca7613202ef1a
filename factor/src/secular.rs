//! The eigenproblem of a diagonal matrix plus `z zᵀ`.
//!
//! Its values are the roots of the *secular equation* `1 + Σ zⱼ² / (poleⱼ − λ) = 0`: one after each pole. A root is
//! held as its offset from the nearer pole, so its distance from every pole is accurate however small it is. Gu and
//! Eisenstat's step then finds the `z` for which the computed roots are exact, and its vectors are orthogonal.

use crate::work::{Share, band_width, each_part, with_wide_vectors, zeros};

/// From this step on, every other one halves the bracket, so that there is a bound.
const FIRST_BISECTION: usize = 16;
const MOST_STEPS: usize = FIRST_BISECTION + 2 * 64;
/// Convergence is quadratic, so a relative step this small leaves only rounding error.
const LAST_STEP: f64 = 2e-9;

/// Distinct ascending poles: the `values`, or for singular values their squares.
#[derive(Clone, Copy)]
pub(crate) struct Poles<'a> {
    pub values: &'a [f64],
    pub are_squared: bool,
}

impl Poles<'_> {
    /// Each pole less that at `origin`.
    #[inline(always)]
    fn offsets(&self, origin: usize, out: &mut [f64]) {
        let own = self.values[origin];
        for (out, x) in out.iter_mut().zip(self.values) {
            *out = if self.are_squared { (x - own) * (x + own) } else { x - own };
        }
    }
}

/// A root, as a pole and an offset from it.
#[derive(Clone, Copy, Default)]
struct Root {
    origin: usize,
    offset: f64,
}

/// The solved problem.
pub(crate) struct Secular<'a> {
    poles: Poles<'a>,
    roots: Vec<Root>,
    z: Vec<f64>,
}

impl<'a> Secular<'a> {
    /// No entry of `z` is negligible, and no two poles are nearly equal.
    pub(crate) fn solve(poles: Poles<'a>, z: &[f64], share: Share) -> Option<Self> {
        let (n, width) = (z.len(), band_width(z.len()));
        let weights: Vec<f64> = z.iter().map(|z| z * z).collect();
        // Each band of roots has its own factor of each `zⱼ² = Π (λᵢ − poleⱼ) / Π (poleᵢ − poleⱼ)`.
        let (mut roots, mut products) = (zeros::<Root>(n)?, zeros::<f64>(n * n.div_ceil(width))?);
        each_part(
            share,
            roots.chunks_mut(width).zip(products.chunks_mut(n.max(1))),
            |number, (roots, product)| {
                let mut buffer = zeros::<f64>(2 * n)?;
                let (offsets, gaps) = buffer.split_at_mut(n);
                product.fill(1.0);
                for (root, i) in roots.iter_mut().zip(number * width..) {
                    *root = with_wide_vectors(
                        #[inline(always)]
                        || {
                            let root = find_root(poles, &weights, i, offsets);
                            poles.offsets(i, gaps);
                            gaps[i] = 1.0;
                            for ((product, offset), gap) in product.iter_mut().zip(&*offsets).zip(&*gaps) {
                                *product *= (offset - root.offset) / gap;
                            }
                            root
                        },
                    );
                }
                Some(())
            },
        )?;
        let exact = |(j, z): (usize, &f64)| {
            products[j..].iter().step_by(n).product::<f64>().abs().sqrt().copysign(*z)
        };
        let z: Vec<f64> = z.iter().enumerate().map(exact).collect();
        z.iter().all(|z| z.is_normal()).then_some(Self { poles, roots, z })
    }

    /// The eigenvalues, or the singular values.
    pub(crate) fn values(&self) -> impl Iterator<Item = f64> {
        self.roots.iter().map(|&Root { origin, offset }| {
            let pole = self.poles.values[origin];
            if self.poles.are_squared { (pole * pole + offset).sqrt() } else { pole + offset }
        })
    }

    /// A multiple of eigenvector `k`.
    pub(crate) fn vector(&self, k: usize, out: &mut [f64]) {
        let Root { origin, offset } = self.roots[k];
        with_wide_vectors(
            #[inline(always)]
            || {
                self.poles.offsets(origin, out);
                for (x, z) in out.iter_mut().zip(&self.z) {
                    *x = z / (*x - offset);
                }
            },
        );
    }
}

/// `Σ weight / (offset − at)`, and its slope.
#[inline(always)]
fn sum(weights: &[f64], offsets: &[f64], at: f64) -> (f64, f64) {
    const LANES: usize = 4;
    let ((weights, last_weights), (offsets, last_offsets)) =
        (weights.as_chunks::<LANES>(), offsets.as_chunks::<LANES>());
    // The last few terms are padded with ones that add nothing.
    let (mut last, mut sums) = ([[0.0; LANES], [f64::INFINITY; LANES]], [[0.0; LANES]; 2]);
    for k in 0..LANES - 1 {
        if k < last_weights.len() {
            (last[0][k], last[1][k]) = (last_weights[k], last_offsets[k]);
        }
    }
    for (weights, offsets) in weights.iter().zip(offsets) {
        add_terms(&mut sums, weights, offsets, at);
    }
    add_terms(&mut sums, &last[0], &last[1], at);
    (sums[0].iter().sum(), sums[1].iter().sum())
}

#[inline(always)]
fn add_terms<const N: usize>(
    [values, slopes]: &mut [[f64; N]; 2],
    weights: &[f64; N],
    offsets: &[f64; N],
    at: f64,
) {
    let mut reciprocals = [0.0; N];
    for k in 0..N {
        reciprocals[k] = 1.0 / (offsets[k] - at);
    }
    for k in 0..N {
        values[k] += weights[k] * reciprocals[k];
    }
    for k in 0..N {
        slopes[k] += weights[k] * reciprocals[k] * reciprocals[k];
    }
}

/// The sums over the poles before `split`, and over the rest.
#[inline(always)]
fn sides(weights: &[f64], offsets: &[f64], split: usize, at: f64) -> [(f64, f64); 2] {
    [sum(&weights[..split], &offsets[..split], at), sum(&weights[split..], &offsets[split..], at)]
}

/// The root after pole `i`. It leaves the `offsets` of the poles from the root's origin.
///
/// Each step fits `c + s₁ / (pole₁ − λ) + s₂ / (pole₂ − λ)` to the value and the slope, with the two nearest poles.
/// There are two ways to share the slope between those, and as in Li's method it changes over when one is slow.
#[inline(always)]
fn find_root(poles: Poles<'_>, weights: &[f64], i: usize, offsets: &mut [f64]) -> Root {
    poles.offsets(i, offsets);
    if weights.len() == 1 {
        return Root { origin: 0, offset: weights[0] };
    }
    let is_last = i + 1 == weights.len();
    let second = if is_last { i } else { i + 1 };
    let (mut origin, mut at) = (i, if is_last { weights.iter().sum() } else { offsets[i + 1] / 2.0 });
    let mut found = sides(weights, offsets, second, at);
    if !is_last && 1.0 + found[0].0 + found[1].0 < 0.0 {
        (origin, at) = (i + 1, -at);
        poles.offsets(origin, offsets);
    }
    // The magnitude of the offset lies between these.
    let (mut near, mut far) = (0.0, at.abs());
    let (mut keeps_weight, mut earlier) = (true, f64::INFINITY);
    for step in 0..MOST_STEPS {
        let [(left, left_slope), (right, right_slope)] = found;
        let value = 1.0 + left + right;
        if value.abs() <= f64::EPSILON * (1.0 + left.abs() + right.abs()) {
            break;
        }
        if (value > 0.0) == (at > 0.0) {
            far = at.abs()
        } else {
            near = at.abs()
        }
        keeps_weight ^= value.abs() > 0.1 * earlier;
        earlier = value.abs();

        let two_poles = [offsets[second - 1], offsets[second]];
        let (distances, mut slopes, own) =
            (two_poles.map(|pole| pole - at), [left_slope, right_slope], origin + 1 - second);
        if keeps_weight {
            let alone = weights[origin] / (at * at);
            (slopes[1 - own], slopes[own]) = (slopes[1 - own] + (slopes[own] - alone).max(0.0), alone);
        }
        let c = value - distances[0] * slopes[0] - distances[1] * slopes[1];
        let [s1, s2] = [0, 1].map(|k| distances[k] * distances[k] * slopes[k]);
        // The model's root solves `c λ² − a λ + b = 0`. One of the poles is 0, so `b` does not cancel.
        let (a, b) = (c * (two_poles[0] + two_poles[1]) + s1 + s2, s1 * two_poles[1] + s2 * two_poles[0]);
        let radical = (a * a - 4.0 * b * c).abs().sqrt() * if is_last { 1.0 } else { -1.0 };
        let next = if a * radical >= 0.0 { (a + radical) / (2.0 * c) } else { 2.0 * b / (a - radical) };
        if (next - at).abs() <= LAST_STEP * at.abs() {
            return Root { origin, offset: next };
        }
        let is_inside = next * at > 0.0 && near < next.abs() && next.abs() < far;
        let halfway = f64::from_bits(f64::to_bits(near.max(far * 1e-3)).midpoint(far.to_bits())).copysign(at);
        at = if is_inside && (step < FIRST_BISECTION || step % 2 == 0) { next } else { halfway };
        if far - near <= 2.0 * f64::EPSILON * far {
            break;
        }
        found = sides(weights, offsets, second, at);
    }
    Root { origin, offset: at }
}
