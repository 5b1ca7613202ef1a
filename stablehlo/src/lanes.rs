//! The arithmetic of wengert's own maths functions as StableHLO ops, for the functions that StableHLO lacks.

use std::cell::RefCell;
use std::collections::HashMap;

use wengert_ir::{DType, Scalar};
use wengert_kernels::math::{Lanes, Routine};

use crate::writer::{Ty, Value, Writer};

/// Tensors of one shape, each known by its number.
pub(crate) struct Elements<'w> {
    writer: RefCell<&'w mut Writer>,
    floats: Ty,
    words: Ty,
    masks: Ty,
    /// The constants so far, by their dtype and bits.
    constants: RefCell<HashMap<(DType, u64), usize>>,
}

impl Writer {
    /// Writes what `function` computes on floats of the type `ty`.
    pub fn over_lanes(&mut self, ty: &Ty, function: impl FnOnce(&Elements<'_>) -> usize) -> Value {
        let words = Ty::new(ty.dtype.float().expect("the op takes floats").integers(), &ty.shape);
        let (floats, masks) = (ty.clone(), Ty::new(DType::Bool, &ty.shape));
        let elements =
            Elements { writer: RefCell::new(self), floats, words, masks, constants: RefCell::default() };
        Value::numbered(function(&elements), ty.clone())
    }
}

impl Elements<'_> {
    fn op(&self, name: &str, operands: &[usize], takes: &Ty, gives: &Ty) -> usize {
        let operands: Vec<Value> = operands.iter().map(|&x| Value::numbered(x, takes.clone())).collect();
        self.writer.borrow_mut().general(name, &operands, &[], "", std::slice::from_ref(gives))[0].number()
    }

    fn compare(&self, direction: &str, operands: [usize; 2], takes: &Ty) -> usize {
        let [a, b] = operands.map(|x| Value::numbered(x, takes.clone()));
        self.writer.borrow_mut().compare(direction, &a, &b).number()
    }

    /// ψ⁽ⁿ⁾(x). CHLO's is wrong for some negative `x`, which are reflected here as in wengert's own routine,
    /// and can be NaN at ∞.
    fn polygamma(&self, n: usize, x: usize) -> usize {
        let positive = |x| {
            let finite = self.op("chlo.polygamma", &[n, x], &self.floats, &self.floats);
            self.select(self.eq(x, self.float(f64::INFINITY)), self.float(0.0), finite)
        };
        let (one, half) = (self.float(1.0), self.mul(n, self.float(0.5)));
        let parity = self.select(self.eq(self.floor(half), half), self.float(-1.0), one);
        let (is_reflected, floor) = (self.le(x, self.float(0.0)), self.floor(x));
        let first = positive(self.select(is_reflected, self.sub(x, floor), x));
        let rest = self.sub(positive(self.sub(self.add(floor, one), x)), positive(self.sub(one, x)));
        self.select(is_reflected, self.at_poles(parity, x, self.mul_add(parity, rest, first)), first)
    }

    /// `usual`, but at a whole `x` ≤ 0 the value of a pole that is even if `parity` is 1, and odd if it is −1.
    fn at_poles(&self, parity: usize, x: usize, usual: usize) -> usize {
        let zero = self.float(0.0);
        let odd = self.select(self.eq(x, zero), self.div(parity, x), self.float(f64::NAN));
        let pole = self.select(self.lt(parity, zero), odd, self.float(f64::INFINITY));
        self.select(self.eq(self.floor(x), x), pole, usual)
    }

    fn constant(&self, value: Scalar) -> usize {
        *self.constants.borrow_mut().entry((value.dtype(), value.to_bits())).or_insert_with(|| {
            let mut writer = self.writer.borrow_mut();
            let scalar = writer.scalar(value);
            // XLA would merge two constants that are applied in turn, and so undo a rounding that is meant.
            let hidden = writer.like("optimization_barrier", &[&scalar]);
            writer.broadcast(&hidden, &self.floats.shape).number()
        })
    }
}

macro_rules! ops {
    ($($takes:ident -> $gives:ident: $($method:ident($($operand:ident),*) $name:literal),*;)*) => {$($(
        fn $method(&self, $($operand: usize),*) -> usize {
            self.op($name, &[$($operand),*], &self.$takes, &self.$gives)
        }
    )*)*};
}

macro_rules! comparisons {
    ($($method:ident $takes:ident $direction:literal),*) => {$(
        fn $method(&self, a: usize, b: usize) -> usize {
            self.compare($direction, [a, b], &self.$takes)
        }
    )*};
}

impl Lanes for Elements<'_> {
    type Float = usize;
    type Bits = usize;
    type Mask = usize;

    ops! {
        floats -> floats: add(a, b) "add", sub(a, b) "subtract", mul(a, b) "multiply", div(a, b) "divide",
            neg(a) "negate", abs(a) "abs", sqrt(a) "sqrt", floor(a) "floor", round(a) "round_nearest_even";
        masks -> masks: both(a, b) "and", either(a, b) "or";
        floats -> words: float_to_bits(a) "bitcast_convert";
        words -> floats: bits_to_float(a) "bitcast_convert";
        words -> words: bits_add(a, b) "add", bits_sub(a, b) "subtract", bits_and(a, b) "and", bits_or(a, b) "or",
            bits_xor(a, b) "xor";
    }

    comparisons!(eq floats "EQ", ne floats "NE", lt floats "LT", le floats "LE", bits_eq words "EQ");

    fn is_double(&self) -> bool {
        self.floats.dtype == DType::F64
    }

    fn fuses(&self) -> bool {
        false
    }

    fn float(&self, value: f64) -> usize {
        self.constant(Scalar::F64(value).cast(self.floats.dtype))
    }

    fn bits(&self, value: u64) -> usize {
        self.constant(Scalar::I64(value.cast_signed()).cast(self.words.dtype))
    }

    fn mul_add(&self, a: usize, b: usize, c: usize) -> usize {
        self.add(self.mul(a, b), c)
    }

    fn lesser(&self, a: usize, b: usize) -> usize {
        self.select(self.lt(a, b), a, b)
    }

    fn greater(&self, a: usize, b: usize) -> usize {
        self.select(self.lt(b, a), a, b)
    }

    fn select(&self, mask: usize, yes: usize, no: usize) -> usize {
        let [yes, no] = [yes, no].map(|x| Value::numbered(x, self.floats.clone()));
        self.writer.borrow_mut().select(&Value::numbered(mask, self.masks.clone()), &yes, &no).number()
    }

    fn shift_left(&self, a: usize, count: u32) -> usize {
        self.op("shift_left", &[a, self.bits(count.into())], &self.words, &self.words)
    }

    fn shift_right(&self, a: usize, count: u32) -> usize {
        self.op("shift_right_logical", &[a, self.bits(count.into())], &self.words, &self.words)
    }

    /// Each routine has a counterpart in StableHLO or CHLO, which runs on every element.
    fn patch(&self, mask: usize, routine: Routine, a: usize, b: usize, usual: usize) -> usize {
        let of = |name, operands: &[usize]| self.op(name, operands, &self.floats, &self.floats);
        let rare = match routine {
            Routine::Fmod => of("remainder", &[a, b]),
            Routine::Sine => self.select(self.eq(b, self.float(0.0)), of("sine", &[a]), of("cosine", &[a])),
            Routine::Polygamma if a == self.float(0.0) => {
                self.at_poles(self.float(-1.0), b, of("chlo.digamma", &[b]))
            }
            Routine::Polygamma => self.polygamma(a, b),
        };
        self.select(mask, rare, usual)
    }
}
