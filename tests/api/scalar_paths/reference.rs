//! First and second derivatives as sums over the paths of a computation, with partials of its own.
//!
//! A derivative that no path reaches has no entry, so nothing can make it NaN. One that has paths knows
//! the signs and the total size of their products, which say what a correct program may give for it.

use std::f64::consts::LOG10_E;

use super::program::{Binary, Choice, Machine, Test, Unary};

/// The paths from one input, or one pair of inputs, to a value.
#[derive(Clone, Copy, Debug)]
pub struct Paths {
    /// The sum of their products.
    pub sum: f64,
    /// The sum of the magnitudes of their products. It is not finite if any partial is not.
    pub size: f64,
    /// Whether some product is positive, negative, and a computed zero.
    signs: [bool; 3],
}

impl Paths {
    fn of(partial: f64) -> Self {
        Self { sum: partial, size: partial.abs(), signs: [partial > 0.0, partial < 0.0, partial == 0.0] }
    }

    fn times(self, other: Self) -> Self {
        let ([plus, minus, zero], [other_plus, other_minus, other_zero]) = (self.signs, other.signs);
        let signs = [
            plus & other_plus | minus & other_minus,
            plus & other_minus | minus & other_plus,
            zero | other_zero,
        ];
        Self { sum: self.sum * other.sum, size: self.size * other.size, signs }
    }

    /// Whether it is the same infinity in whatever order the paths are added up.
    pub fn is_surely_infinite(self) -> bool {
        self.sum.is_infinite() && matches!(self.signs, [true, false, false] | [false, true, false])
    }
}

/// The entries of a gradient or of a row-major Hessian that have paths, by position.
#[derive(Default)]
pub struct Entries(Vec<(usize, Paths)>);

impl Entries {
    fn add(&mut self, position: usize, paths: Paths) {
        match self.0.binary_search_by_key(&position, |entry| entry.0) {
            Ok(found) => {
                let own = &mut self.0[found].1;
                (own.sum, own.size) = (own.sum + paths.sum, own.size + paths.size);
                own.signs = [
                    own.signs[0] | paths.signs[0],
                    own.signs[1] | paths.signs[1],
                    own.signs[2] | paths.signs[2],
                ];
            }
            Err(place) => self.0.insert(place, (position, paths)),
        }
    }

    pub fn get(&self, position: usize) -> Option<Paths> {
        self.0.binary_search_by_key(&position, |entry| entry.0).ok().map(|found| self.0[found].1)
    }
}

#[derive(Default)]
pub struct Jet {
    pub value: f64,
    pub gradient: Entries,
    pub hessian: Entries,
}

/// The first partials that exist, by operand, and the terms of the second, by pair of operands.
type Partials = (Vec<(usize, f64)>, Vec<([usize; 2], f64)>);

pub struct Reference {
    /// The inputs come first.
    pub jets: Vec<Jet>,
    inputs: usize,
    /// Each result that was rounded is moved by about this fraction, to show how much rounding matters.
    jitter: f64,
    /// Which way each choice and each kink went.
    pub decisions: Vec<i64>,
    /// Whether some number is so large or small that the order of a product could decide an overflow.
    pub is_extreme: bool,
}

impl Reference {
    pub fn new(x: &[f64], jitter: f64) -> Self {
        let input =
            |(k, &value)| Jet { value, gradient: Entries(vec![(k, Paths::of(1.0))]), ..Jet::default() };
        let jets = x.iter().enumerate().map(input).collect();
        Self { jets, inputs: x.len(), jitter, decisions: Vec::new(), is_extreme: false }
    }

    fn push(&mut self, value: f64, is_rounded: bool, operands: &[usize], (first, second): Partials) -> usize {
        // Equal magnitudes move alike, so what cancels exactly still does.
        let hash = value.abs().to_bits().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
        let shift = self.jitter * (hash as f64 / 256.0 + 0.5) * if hash & 1 == 0 { 1.0 } else { -1.0 };
        let mut jet = Jet { value: if is_rounded { value * (1.0 + shift) } else { value }, ..Jet::default() };
        for (k, partial) in first {
            let (operand, partial) = (&self.jets[operands[k]], Paths::of(partial));
            operand.gradient.0.iter().for_each(|&(i, paths)| jet.gradient.add(i, paths.times(partial)));
            operand.hessian.0.iter().for_each(|&(ij, paths)| jet.hessian.add(ij, paths.times(partial)));
        }
        for ([k, l], partial) in second {
            for &(i, left) in &self.jets[operands[k]].gradient.0 {
                for &(j, right) in &self.jets[operands[l]].gradient.0 {
                    jet.hessian.add(i * self.inputs + j, left.times(right).times(Paths::of(partial)));
                }
            }
        }
        let is_extreme = |size: f64| size.is_finite() && size != 0.0 && !(1e-60..1e60).contains(&size);
        self.is_extreme |= is_extreme(value.abs())
            || jet.gradient.0.iter().chain(&jet.hessian.0).any(|entry| is_extreme(entry.1.size));
        self.jets.push(jet);
        self.jets.len() - 1
    }
}

impl Machine for Reference {
    type Value = usize;

    fn constant(&mut self, number: f64) -> usize {
        self.push(number, false, &[], Partials::default())
    }

    fn unary(&mut self, op: Unary, operand: usize) -> usize {
        let x = self.jets[operand].value;
        let sign = if x == 0.0 { 0.0 } else { x.signum() };
        let (value, first, second) = match op {
            Unary::Neg => (-x, Some(-1.0), None),
            Unary::Abs => (x.abs(), Some(sign), None),
            Unary::Floor => (x.floor(), None, None),
            Unary::Square => (x * x, Some(2.0 * x), Some(2.0)),
            Unary::Sqrt => (x.sqrt(), Some(0.5 / x.sqrt().abs()), Some(-0.25 / (x * x.sqrt()))),
            Unary::Exp => (x.exp(), Some(x.exp()), Some(x.exp())),
            Unary::Ln => (x.ln(), Some(1.0 / x), Some(-1.0 / (x * x))),
            Unary::Log10 => (x.log10(), Some(LOG10_E / x), Some(-LOG10_E / (x * x))),
            Unary::Cos => (x.cos(), Some(-x.sin()), Some(-x.cos())),
            Unary::Tanh => (x.tanh(), Some(x.cosh().powi(-2)), Some(-2.0 * x.tanh() * x.cosh().powi(-2))),
            Unary::WholePower(n) => {
                let factor = f64::from(n);
                (x.powi(n), Some(factor * x.powi(n - 1)), Some(factor * (factor - 1.0) * x.powi(n - 2)))
            }
            Unary::Sin => (x.sin(), Some(x.cos()), Some(-x.sin())),
            Unary::Atan => (x.atan(), Some(1.0 / (1.0 + x * x)), Some(-2.0 / (x + 1.0 / x) / (1.0 + x * x))),
            Unary::Power(n) => (x.powf(n), Some(n * x.powf(n - 1.0)), Some(n * (n - 1.0) * x.powf(n - 2.0))),
        };
        let is_rounded = match op {
            Unary::Neg | Unary::Abs | Unary::Floor => false,
            Unary::Square => x.mul_add(x, -value) != 0.0,
            Unary::Sqrt => value.mul_add(value, -x) != 0.0,
            _ => x != 0.0 && x != 1.0 || value.fract() != 0.0,
        };
        self.is_extreme |= matches!(op, Unary::Exp | Unary::Tanh) && x.is_finite() && x.abs() > 100.0;
        self.decisions.push(match op {
            Unary::Abs => sign as i64,
            Unary::Floor => value as i64,
            _ => 0,
        });
        let partials =
            (first.map(|p| (0, p)).into_iter().collect(), second.map(|p| ([0, 0], p)).into_iter().collect());
        self.push(value, is_rounded, &[operand], partials)
    }

    fn binary(&mut self, op: Binary, left: usize, right: usize) -> usize {
        let (x, y) = (self.jets[left].value, self.jets[right].value);
        let mixed = |partial: f64| vec![([0, 1], partial), ([1, 0], partial)];
        let (value, is_rounded, partials) = match op {
            Binary::Add | Binary::Sub => {
                let sign = if op == Binary::Add { 1.0 } else { -1.0 };
                let z = x + sign * y;
                (z, z - x != sign * y || z - sign * y != x, (vec![(0, 1.0), (1, sign)], vec![]))
            }
            Binary::Mul => (x * y, x.mul_add(y, -(x * y)) != 0.0, (vec![(0, y), (1, x)], mixed(1.0))),
            Binary::Div => {
                let (z, mut second) = (x / y, mixed(-1.0 / (y * y)));
                second.push(([1, 1], 2.0 * z / (y * y)));
                (z, z.mul_add(y, -x) != 0.0, (vec![(0, 1.0 / y), (1, -z / y)], second))
            }
            Binary::Max | Binary::Min => {
                // A NaN loses, and a tie is shared.
                let second_wins = x.is_nan() || if op == Binary::Max { y > x } else { y < x };
                let first =
                    if x == y { vec![(0, 0.5), (1, 0.5)] } else { vec![(usize::from(second_wins), 1.0)] };
                self.decisions.push(i64::from(x == y) - i64::from(second_wins));
                (if second_wins { y } else { x }, false, (first, vec![]))
            }
            Binary::Hypot => {
                // Its slope at the origin is 0 by convention, and its curvature there is NaN.
                let z = x.hypot(y);
                // Where one side alone is infinite, its slope is the limit, which is its sign.
                let cosine = |own: f64, other: f64| {
                    if own.is_infinite() && other.is_finite() { own.signum() } else { own / z }
                };
                let unit = [cosine(x, y), cosine(y, x)];
                let mut second = vec![([0, 0], 1.0 / z), ([1, 1], 1.0 / z)];
                second
                    .extend([[0, 0], [0, 1], [1, 0], [1, 1]].map(|[k, l]| ([k, l], -unit[k] * unit[l] / z)));
                (z, true, ((0..2).map(|k| (k, if z == 0.0 { 0.0 } else { unit[k] })).collect(), second))
            }
        };
        self.push(value, is_rounded, &[left, right], partials)
    }

    fn choose(&mut self, choice: Choice, sides: [usize; 2], [yes, no]: [usize; 2]) -> usize {
        let [x, y] = sides.map(|side| self.jets[side].value);
        let holds = match choice.test {
            Test::Less => x < y,
            Test::AtMost => x <= y,
            Test::Equal => x == y,
            Test::Nan => x.is_nan(),
        };
        self.decisions.push(holds.into());
        if holds { yes } else { no }
    }
}
