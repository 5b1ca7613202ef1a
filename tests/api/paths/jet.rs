//! The reference's scalar: a value, and the paths that reach it from each element of the argument.
//!
//! Invariant: nothing here or in [`reference`](super::reference) calls the library.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Add, Div, Mul, Sub};
use std::rc::Rc;

use super::ball::{Ball, ROUNDING};
use super::total::Total;

/// An element that no path reaches has no entry.
#[derive(Default)]
struct Paths {
    slopes: BTreeMap<usize, Total>,
    /// By pairs `(a, b)` with `a ≤ b`.
    curvatures: BTreeMap<(usize, usize), Total>,
    has_curvatures: bool,
}

#[derive(Clone)]
pub struct Jet {
    pub value: Ball,
    paths: Option<Rc<Paths>>,
}

thread_local! {
    static ZEROS_NARROW: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` as a sparse derivative may: without the paths through a product with a constant 0.
pub fn with_zeros_narrowing<R>(body: impl FnOnce() -> R) -> R {
    ZEROS_NARROW.set(true);
    let result = body();
    ZEROS_NARROW.set(false);
    result
}

/// A second partial of an op, by the positions of two operands. Each pair is listed once.
type Second = (usize, usize, Total);

impl<T: Into<Ball>> From<T> for Jet {
    fn from(constant: T) -> Self {
        Self { value: constant.into(), paths: None }
    }
}

fn join<K: Ord>(totals: &mut BTreeMap<K, Total>, key: K, more: Total) {
    totals.entry(key).and_modify(|total| *total = *total + more).or_insert(more);
}

impl Jet {
    /// Element `position` of the argument, with derivatives up to `order`.
    pub fn variable(value: f64, position: usize, order: usize) -> Self {
        let slopes = BTreeMap::from([(position, 1.0.into())]);
        let paths = Paths { slopes, curvatures: BTreeMap::new(), has_curvatures: order > 1 };
        Self { value: value.into(), paths: (order > 0).then(|| Rc::new(paths)) }
    }

    pub fn unknown() -> Self {
        Ball::UNKNOWN.into()
    }

    pub fn slope(&self, position: usize) -> Total {
        self.lookup(|paths| paths.slopes.get(&position))
    }

    pub fn curvature(&self, a: usize, b: usize) -> Total {
        self.lookup(|paths| paths.curvatures.get(&(a.min(b), a.max(b))))
    }

    fn lookup(&self, entry: impl FnOnce(&Paths) -> Option<&Total>) -> Total {
        match self.value.is_known() {
            true => self.paths.as_deref().and_then(entry).copied().unwrap_or(Total::ABSENT),
            false => Total::OPEN,
        }
    }

    /// The chain rule, for an op with this value, these operands and first partials, and these second partials.
    pub fn chain(value: Ball, firsts: &[(&Jet, Total)], seconds: &[Second]) -> Self {
        if !value.is_known() || firsts.iter().any(|(operand, _)| !operand.value.is_known()) {
            return Self::unknown();
        }
        let mut made = Paths::default();
        for &(operand, partial) in firsts {
            let Some(paths) = &operand.paths else { continue };
            paths.slopes.iter().for_each(|(&a, &total)| join(&mut made.slopes, a, total * partial));
            paths.curvatures.iter().for_each(|(&ab, &total)| join(&mut made.curvatures, ab, total * partial));
            made.has_curvatures |= paths.has_curvatures;
        }
        let mirrored = seconds.iter().filter(|(i, j, _)| i != j).map(|&(i, j, partial)| (j, i, partial));
        for (i, j, partial) in seconds.iter().copied().chain(mirrored).filter(|_| made.has_curvatures) {
            let (Some(left), Some(right)) = (&firsts[i].0.paths, &firsts[j].0.paths) else { continue };
            for (&a, &along_a) in &left.slopes {
                let start = along_a * partial;
                right
                    .slopes
                    .range(a..)
                    .for_each(|(&b, &along_b)| join(&mut made.curvatures, (a, b), start * along_b));
            }
        }
        Self { value, paths: (!made.slopes.is_empty()).then(|| Rc::new(made)) }
    }

    /// A function of it, with this value and these first and second derivatives.
    pub fn through(&self, value: Ball, first: impl Into<Total>, second: impl Into<Total>) -> Self {
        Self::chain(value, &[(self, first.into())], &[(0, 0, second.into())])
    }

    /// The same paths, with another value.
    pub fn with_value(&self, value: Ball) -> Self {
        if self.value.is_known() { Self { value, paths: self.paths.clone() } } else { Self::unknown() }
    }

    pub fn sum(terms: impl IntoIterator<Item = Jet>) -> Self {
        let terms: Vec<Jet> = terms.into_iter().collect();
        let value =
            terms.iter().map(|term| term.value).reduce(|sum, term| sum + term).expect("a sum has a term");
        // A sum of −0s is +0 if it starts from +0.
        let value =
            if value.centre == 0.0 && value.centre.is_sign_negative() { value.blurred(0.0) } else { value };
        Self::chain(value, &Vec::from_iter(terms.iter().map(|term| (term, 1.0.into()))), &[])
    }

    /// A zero that each operand reaches by a path with this partial, for first and second derivatives alike.
    pub fn mixture<'a>(operands: impl IntoIterator<Item = (&'a Jet, Total)>) -> Self {
        let zero = Ball::from(0.0);
        Self::chain(zero, &Vec::from_iter(operands), &[]).through(zero, 1.0, 1.0)
    }

    /// The same value, with the paths of `mixture` times `partial` as well.
    pub fn mixed_with(&self, mixture: &Jet, partial: Total) -> Self {
        Self::chain(self.value, &[(self, 1.0.into()), (mixture, partial)], &[])
    }

    /// This value, as a function of `operands` whose derivatives have no right values.
    pub fn open<'a>(value: Ball, operands: impl IntoIterator<Item = &'a Jet>) -> Self {
        Self::mixture(operands.into_iter().map(|operand| (operand, Total::OPEN))).with_value(value)
    }

    pub fn sqrt(&self) -> Self {
        let z = self.value.sqrt();
        // The root of −0 is −0, and rises as that of +0 does.
        let slope = Ball::from(0.5) / (z + 0.0);
        self.through(z, slope, slope * slope * slope * -2.0)
    }

    pub fn exp(&self) -> Self {
        let z = self.value.map(f64::exp);
        self.through(z, z, z)
    }

    pub fn ln(&self) -> Self {
        let slope = Ball::from(1.0) / self.value;
        self.through(self.value.map(f64::ln), slope, -slope * slope)
    }

    pub fn abs(&self) -> Self {
        let (x, zero) = (self.value, Ball::from(0.0));
        let sign = match (x.exceeds(zero), zero.exceeds(x)) {
            _ if x.is_nan() => x,
            (Some(is_above), Some(is_below)) => (f64::from(is_above) - f64::from(is_below)).into(),
            _ => Ball::UNKNOWN,
        };
        Self::chain(Ball { centre: x.centre.abs(), ..x }, &[(self, sign.into())], &[])
    }

    pub fn powf(&self, exponent: &Self) -> Self {
        let (x, y) = (self.value, exponent.value);
        let (z, ln) = (x.powf(y), x.map(f64::ln));
        if !x.is_finite() || !y.is_finite() {
            return Self::open(z, [self, exponent]);
        }
        // x⁰ is flat in x, and 0ʸ in y > 0, although the other factor is infinite.
        let flat_or = |factor: Ball, other: Ball| match factor.is_exactly(0.0) {
            true => Total::OPTIONAL,
            false => (factor * other).into(),
        };
        let lower = x.powf(y - 1.0);
        let mixed = match x.is_exactly(0.0) && !lower.is_exactly(0.0) {
            true => Total::OPEN,
            // A negative base has powers only at whole exponents, so this derivative does not exist.
            false if ln.is_nan() => Total::from(lower) + flat_or(lower * y, ln) + Total::OPTIONAL_NAN,
            false => Total::from(lower) + flat_or(lower * y, ln),
        };
        let firsts = [(self, flat_or(y, lower)), (exponent, flat_or(z, ln))];
        let twice_x = flat_or(y * (y - 1.0), x.powf(y - 2.0));
        let seconds = [(0, 0, twice_x), (0, 1, mixed), (1, 1, flat_or(z, ln * ln))];
        Self::chain(z, &firsts, &seconds.map(|(i, j, partial)| (i, j, partial + Total::OPTIONAL)))
    }

    /// The greatest, or for a `sign` of −1 the least. Losers are absent, and ties share evenly.
    pub fn extreme(all: &[Jet], sign: f64) -> Self {
        if all.iter().any(|x| x.value.is_nan()) {
            return Self::open(f64::NAN.into(), all);
        }
        let signed = |x: &Jet| Ball { centre: x.value.centre * sign, ..x.value };
        let best =
            all.iter().max_by(|x, y| signed(x).centre.total_cmp(&signed(y).centre)).expect("one is given");
        let mut winners = vec![best];
        for other in all.iter().filter(|&other| !std::ptr::eq(other, best)) {
            match signed(best).exceeds(signed(other)) {
                Some(true) => {}
                Some(false) => winners.push(other),
                None => return Self::unknown(),
            }
        }
        let has_both_zeros = winners.iter().any(|x| x.value.centre.to_bits() != best.value.centre.to_bits());
        let value = if has_both_zeros { best.value.blurred(0.0) } else { best.value };
        let share = Total::from(1.0 / winners.len() as f64);
        Self::chain(value, &Vec::from_iter(winners.into_iter().map(|x| (x, share))), &[])
    }

    /// The Euclidean norm. At the origin its slope is a computed 0, and it has no second derivative.
    pub fn norm(all: &[Jet]) -> Self {
        let squares = Self::sum(all.iter().map(|x| x * x));
        if squares.value.is_exactly(0.0) {
            let zero = squares.value;
            let slopes = Vec::from_iter(all.iter().map(|x| (x, Total::from(0.0))));
            let pairs = (0..all.len()).flat_map(|i| (0..=i).map(move |j| (i, j, f64::NAN.into())));
            return Self::chain(zero, &slopes, &Vec::from_iter(pairs));
        }
        if !squares.value.is_finite() {
            // C's `hypot` of ∞ and NaN is ∞, and a root of squares is NaN.
            let has_both = squares.value.is_nan() && all.iter().any(|x| x.value.centre.is_infinite());
            return Self::open(if has_both { Ball::UNKNOWN } else { squares.value }, all);
        }
        let root = squares.sqrt();
        let root = root.mixed_with(&Self::mixture(all.iter().map(|x| (x, 1.0.into()))), Total::OPTIONAL);
        root.with_value(root.value.blurred(ROUNDING * root.value.centre))
    }
}

impl Add for &Jet {
    type Output = Jet;

    fn add(self, other: Self) -> Jet {
        Jet::chain(self.value + other.value, &[(self, 1.0.into()), (other, 1.0.into())], &[])
    }
}

impl Sub for &Jet {
    type Output = Jet;

    fn sub(self, other: Self) -> Jet {
        Jet::chain(self.value - other.value, &[(self, 1.0.into()), (other, (-1.0).into())], &[])
    }
}

impl Mul for &Jet {
    type Output = Jet;

    fn mul(self, other: Self) -> Jet {
        let (x, y) = (self.value, other.value);
        let partial =
            |factor: &Jet| match ZEROS_NARROW.get() && factor.paths.is_none() && factor.value.is_exactly(0.0)
            {
                true => Total::OPTIONAL,
                false => factor.value.into(),
            };
        Jet::chain(x * y, &[(self, partial(other)), (other, partial(self))], &[(0, 1, 1.0.into())])
    }
}

impl Div for &Jet {
    type Output = Jet;

    fn div(self, other: Self) -> Jet {
        let (z, inverse) = (self.value / other.value, Ball::from(1.0) / other.value);
        let by_divisor = -z * inverse;
        let seconds = [(0, 1, (-inverse * inverse).into()), (1, 1, (by_divisor * inverse * -2.0).into())];
        Jet::chain(z, &[(self, inverse.into()), (other, by_divisor.into())], &seconds)
    }
}
