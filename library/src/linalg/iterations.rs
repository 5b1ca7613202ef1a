//! The exponential, square root and logarithm of any matrix, by products and inverses, with the precision of `f64`.
//!
//! Invariant: each item of a batch takes its own number of steps, so it does not depend on the others.
//! Invariant: the steps are chosen from constants, and are enough for the derivative too, so `jvp` gives the slope.

use wengert_ir::Unary;
use wengert_tape::seam::compose::{cast_like, unary};
use wengert_tape::{Tensor, keep};

use super::composite::iterate;
use super::matrices::{
    as_column, as_row, diagonal_of, greatest, is_diagonal, nan_where, on_diagonal, scaled, two_to,
};

/// The series of the exponential is summed in blocks of so many terms, by the method of Paterson and Stockmeyer.
const BLOCK: usize = 5;
const DEGREE: usize = 4 * BLOCK;
/// The norm up to which that degree is exact to rounding.
const EXP_RADIUS: f64 = 1.25;
/// The most squarings that small powers may save. More would hide powers that have underflowed.
const MOST_SAVED_SQUARINGS: f64 = 100.0;
/// Enough for the greatest `f64`.
const MOST_SQUARINGS: i32 = 1025;

const MOST_NEWTON_STEPS: i32 = 64;
/// After a step this small, one more leaves only rounding errors, in the slope too.
const SMALL_STEP: f64 = 1e-7;
/// Scaling speeds up the first steps, and would disturb those smaller than this.
const UNSCALED_STEP: f64 = 1e-2;
/// The square of a root may differ from the matrix by this fraction. Near a negative eigenvalue it differs by more.
const GREATEST_RESIDUAL: f64 = 1e-8;
/// At a smaller angle from the negative axis, an eigenvalue would leave the slope fewer than four digits.
const LEAST_ANGLE: f64 = 1e-6;
/// More squarings would let rounding errors pass for an angle.
const MOST_CAYLEY_SQUARINGS: i32 = 36;

/// The distance from the identity up to which so many terms of the series of the logarithm are exact to rounding.
const LOG_RADIUS: f64 = 0.25;
const LOG_TERMS: usize = 11;
const MOST_ROOTS: i32 = 64;

/// The greatest sum of magnitudes in a row, as a constant.
fn norm(x: &Tensor) -> Tensor {
    greatest(&x.stop_gradient().abs().sum_over(keep(-1)), 2)
}

fn identity_like(x: &Tensor) -> Tensor {
    cast_like(&is_diagonal(x.dim(-1)), x)
}

/// Taylor's series of `a / 2ˢ`, squared `s` times.
///
/// As Al-Mohy and Higham showed, `s` should follow the norms of powers: a matrix that is far from normal has much
/// smaller ones, and each needless squaring loses accuracy.
pub(super) fn exp(a: &Tensor) -> Tensor {
    let size = norm(a);
    let most = (unary(Unary::Exponent, size.clone()) + 1.0).maximum(0.0);
    let mut powers = vec![identity_like(a), scaled(a, &two_to(-&most))];
    for k in 2..=BLOCK {
        powers.push(powers[k / 2].matmul(&powers[k - k / 2]));
    }
    let growth = norm(&powers[4]).powf(0.25).maximum(norm(&powers[5]).powf(0.2));
    let room = unary(Unary::Exponent, growth.maximum(1e-200).recip() * EXP_RADIUS);
    let saved = room.clamp(0.0, MOST_SAVED_SQUARINGS).minimum(&most);
    for (k, power) in powers.iter_mut().enumerate().skip(1) {
        *power = scaled(power, &two_to(&saved * k as f64));
    }

    // The series leaves out its first term, the identity.
    let coefficient = |k: usize| (1..=k).fold(1.0, |c, factor| c / factor as f64);
    let block = |first: usize, rest: Tensor| {
        (usize::from(first == 0)..BLOCK).rev().fold(rest, |sum, k| sum + &powers[k] * coefficient(first + k))
    };
    let last = block(DEGREE - BLOCK, &powers[BLOCK] * coefficient(DEGREE));
    let series = (0..DEGREE - BLOCK)
        .step_by(BLOCK)
        .rev()
        .fold(last, |sum, first| block(first, sum.matmul(&powers[BLOCK])));
    nan_where(&!size.is_finite(), &square_repeatedly(series, most - saved))
}

/// `1 + excess`, squared so many `times`.
///
/// Adding a 1 would round away a slow mode beside a fast one, so the `ones` of the diagonal are kept apart. Each joins
/// the `rest` once its entry has decayed, since that would otherwise be the difference of two numbers near 1.
fn square_repeatedly(excess: Tensor, times: Tensor) -> Tensor {
    let square = |[rest, ones, left]: &[Tensor; 3]| {
        let has_decayed = (diagonal_of(&rest.stop_gradient()) + 1.0).abs().less(0.5);
        let kept = has_decayed.select(0.0, ones);
        let rest = rest + on_diagonal(&(ones - &kept), rest);
        let squared = rest.matmul(&rest) + scaled(&rest, &(as_column(&kept) + as_row(&kept)));
        [left.greater(0.0).select(squared, rest), kept, left - 1.0]
    };
    let ones = diagonal_of(&excess.stop_gradient().real()).ones_like();
    let [rest, ones, _] =
        iterate(MOST_SQUARINGS, [excess, ones, times], |[.., left]| left.greater(0.0), square);
    &rest + on_diagonal(&ones, &rest)
}

/// The iteration of Denman and Beavers, in which `y` goes to the root and `z` to its inverse.
pub(super) fn sqrt(a: &Tensor) -> Tensor {
    // `change` is the relative size of the last step, and `earlier` that of the one before. NaN stops an item.
    let is_active = |[.., earlier]: &[Tensor; 4]| earlier.greater(SMALL_STEP);
    let step = |state: &[Tensor; 4]| {
        let [y, z, change, _] = state;
        let (over_y, over_z) = (y.inv(), z.inv());
        let [of_y, of_z, of_over_y, of_over_z] =
            [y, z, &over_y, &over_z].map(|x| greatest(x, 2).sqrt().sqrt());
        let scale = change.greater(UNSCALED_STEP).select(of_over_y / of_y * (of_over_z / of_z), 1.0);
        let mean = |own: &Tensor, other: &Tensor| {
            scaled(own, &(&scale * 0.5)) + scaled(other, &(scale.recip() * 0.5))
        };
        let (next_y, next_z) = (mean(y, &over_z), mean(z, &over_y));
        let moved = |next: &Tensor, last: &Tensor| greatest(&(next - last), 2) / greatest(next, 2);
        let size = moved(&next_y, y).maximum(moved(&next_z, z));
        let (next, is_active) = ([next_y, next_z, size, change.clone()], is_active(state));
        std::array::from_fn(|k| is_active.select(&next[k], &state[k]))
    };
    let far = greatest(a, 2).ones_like();
    let start = [a.clone(), a.zeros_like() + identity_like(a), far.clone(), far];
    let [y, z, _, earlier] = iterate(MOST_NEWTON_STEPS, start, is_active, step);
    // Rounding takes a negative eigenvalue off the axis, and the steps then settle on a matrix that means nothing.
    let root = y.stop_gradient();
    let is_root = greatest(&(root.matmul(&root) - a), 2).less_equal(greatest(a, 2) * GREATEST_RESIDUAL);
    nan_where(&!(earlier.less_equal(SMALL_STEP) & is_root & is_principal(&root, &z)), &y)
}

/// Whether each eigenvalue of `root` has a real part that is clearly positive.
///
/// Just then the powers of its Cayley transform vanish. They take longer, the further the eigenvalues spread.
fn is_principal(root: &Tensor, inverse: &Tensor) -> Tensor {
    let [size, inverse_size] = [root, inverse].map(|x| greatest(x, 2).sqrt());
    let shift = scaled(&identity_like(root), &(&size / &inverse_size));
    let is_active = |[power, left]: &[Tensor; 2]| norm(power).greater(0.5) & left.greater(1.0);
    let square = |state: &[Tensor; 2]| {
        let [power, left] = state;
        [is_active(state).select(power.matmul(power), power), left * 0.5]
    };
    let start = [(root + &shift).solve(&(root - &shift)), size * inverse_size * (2.0 / LEAST_ANGLE)];
    let [power, _] = iterate(MOST_CAYLEY_SQUARINGS, start, is_active, square);
    norm(&power).less_equal(0.5)
}

/// Whether [`log`] needs only its series, which keeps every digit of a small logarithm.
pub(super) fn is_near_identity(a: &Tensor) -> Tensor {
    norm(&(a - identity_like(a))).less_equal(LOG_RADIUS)
}

/// Takes roots until `x` is near the identity, where `ln x = 2 atanh((x − 1) / (x + 1))`.
pub(super) fn log(a: &Tensor) -> Tensor {
    let distance = |x: &Tensor| norm(&(x - identity_like(x)));
    let root = |[x, factor]: &[Tensor; 2]| {
        let is_far = distance(x).greater(LOG_RADIUS);
        [is_far.select(sqrt(x), x), is_far.select(factor * 2.0, factor)]
    };
    let start = [a.clone(), greatest(a, 2).full_like(2.0)];
    let [x, factor] = iterate(MOST_ROOTS, start, |[x, _]| distance(x).greater(LOG_RADIUS), root);
    let identity = identity_like(a);
    let z = (&x + &identity).solve(&(&x - &identity));
    let (square, term) = (z.matmul(&z), |k: usize| &identity / (2 * k + 1) as f64);
    let series = (0..LOG_TERMS - 1).rev().fold(term(LOG_TERMS - 1), |sum, k| square.matmul(&sum) + term(k));
    nan_where(&!is_near_identity(&x), &scaled(&z.matmul(&series), &factor))
}
