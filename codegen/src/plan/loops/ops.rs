//! The elementwise primitives, in instructions of the loop IR. Those on floats come from the same
//! definitions as the eager kernels.

use std::cell::RefCell;

use wengert_ir::{Binary, DType, Unary};
use wengert_kernels::math::{self, Lanes, Routine, THREEFRY_PARITY, THREEFRY_ROTATIONS};

use super::{Bin, Builder, Function, Inst, Ty, Un, Val};

pub(crate) fn unary(b: &mut Builder, op: Unary, x: Val) -> Val {
    let ty = b[x].ty;
    if op == Unary::UnsignZero
        && let Some(plain) = b.without_marks(x)
    {
        return plain;
    }
    if ty.is_float() {
        return math::unary(&Floats { builder: RefCell::new(b), ty }, op, x);
    }
    let zero = b.integer(ty, 0);
    match op {
        Unary::Not => b.not(x),
        Unary::Neg => b.bin(Bin::Sub, zero, x),
        Unary::Square => b.bin(Bin::Mul, x, x),
        Unary::Abs => {
            let negated = b.bin(Bin::Sub, zero, x);
            binary(b, Binary::Max, x, negated)
        }
        Unary::Sign => {
            let (least, most) = (b.integer(ty, -1), b.integer(ty, 1));
            let raised = binary(b, Binary::Max, x, least);
            binary(b, Binary::Min, raised, most)
        }
        _ => unreachable!("`{}` takes only floats", op.name()),
    }
}

pub(crate) fn binary(b: &mut Builder, op: Binary, x: Val, y: Val) -> Val {
    let ty = b[x].ty;
    let negated = |b: &mut Builder, op, x, y| {
        let opposite = binary(b, op, x, y);
        b.not(opposite)
    };
    match op {
        Binary::Gt => binary(b, Binary::Lt, y, x),
        Binary::Ge => binary(b, Binary::Le, y, x),
        Binary::Lt => b.bin(Bin::Lt, x, y),
        Binary::Le if ty.is_float() => b.bin(Bin::Le, x, y),
        Binary::Le => negated(b, Binary::Lt, y, x),
        Binary::Eq if ty.is_mask() => negated(b, Binary::Xor, x, y),
        Binary::Eq => b.bin(Bin::Eq, x, y),
        Binary::Ne if ty.is_float() => b.bin(Bin::Ne, x, y),
        Binary::Ne if ty.is_mask() => b.bin(Bin::Xor, x, y),
        Binary::Ne => negated(b, Binary::Eq, x, y),
        Binary::MulPresent => b.scale_present(Bin::Mul, x, y),
        Binary::DivPresent => b.scale_present(Bin::Div, x, y),
        Binary::Add if ty.is_float() => b.add_alike(x, y).unwrap_or_else(|| b.bin(Bin::Add, x, y)),
        _ if ty.is_float() => math::binary(&Floats { builder: RefCell::new(b), ty }, op, x, y),
        Binary::Add => b.bin(Bin::Add, x, y),
        Binary::Sub => b.bin(Bin::Sub, x, y),
        Binary::Mul => b.bin(Bin::Mul, x, y),
        Binary::And => b.bin(Bin::And, x, y),
        Binary::Or => b.bin(Bin::Or, x, y),
        Binary::Xor => b.bin(Bin::Xor, x, y),
        Binary::Max | Binary::Min => {
            let less = b.bin(Bin::Lt, x, y);
            if op == Binary::Max { b.select(less, y, x) } else { b.select(less, x, y) }
        }
        Binary::Shl | Binary::Shr => match b.known(y).map(|count| count as u8 % (8 * ty.bytes() as u8)) {
            Some(count) => {
                b.un(if op == Binary::Shl { Un::ShiftLeft(count) } else { Un::ShiftRight(count) }, x)
            }
            None => b.bin(if op == Binary::Shl { Bin::Shl } else { Bin::Shr }, x, y),
        },
        Binary::FloorDiv => floor_divide(b, x, y)[0],
        Binary::Rem => floor_divide(b, x, y)[1],
        Binary::Threefry => threefry(b, x, y),
        Binary::Complex => unreachable!("`{}` is narrowed first", op.name()),
        Binary::MulMasked
        | Binary::Div
        | Binary::Pow
        | Binary::Atan2
        | Binary::Hypot
        | Binary::Ldexp
        | Binary::Copysign
        | Binary::XLogY
        | Binary::XLog1pY
        | Binary::BetaLn
        | Binary::DigammaGap
        | Binary::Polygamma => {
            unreachable!("`{}` takes only floats", op.name())
        }
    }
}

/// The code of a function that might have been called out of line.
pub(crate) fn expand(b: &mut Builder, function: Function, [x, y]: [Val; 2]) -> Val {
    match function {
        Function::Unary(op) => unary(b, op, x),
        Function::Binary(op) => binary(b, op, x, y),
    }
}

/// As [`cast`], for any [basic](wengert_ir::narrow::is_basic) cast. A half or a byte looks like an `i32`, so it takes both dtypes.
pub(crate) fn cast_between(b: &mut Builder, x: Val, from: DType, to: DType) -> Val {
    if from.is_half() || to.is_half() {
        let singles = Floats { builder: RefCell::new(b), ty: Ty::F32 };
        return if to.is_half() {
            math::half::narrow(&singles, to, x)
        } else {
            math::half::widen(&singles, from, x)
        };
    }
    if to == DType::U8 {
        let low_bits = b.integer(Ty::I32, 0xff);
        return b.bin(Bin::And, x, low_bits);
    }
    cast(b, x, to)
}

pub(crate) fn cast(b: &mut Builder, x: Val, to: DType) -> Val {
    let (from, ty) = (b[x].ty, Ty::of(to));
    match (from.is_mask(), ty.is_mask()) {
        (true, true) => x,
        (false, false) if (from, ty) == (Ty::I32, Ty::I64) => b.extended(x),
        (false, false) => b.convert(x, ty),
        (false, true) => {
            let zero = b.bits(from, 0);
            binary(b, Binary::Ne, x, zero)
        }
        (true, false) => {
            let (one, zero) = (b.scalar(wengert_ir::Scalar::I32(1).cast(to)), b.bits(ty, 0));
            b.select(x, one, zero)
        }
    }
}

/// The quotient and the remainder. The two divisors that trap in hardware never reach it.
fn floor_divide(b: &mut Builder, x: Val, y: Val) -> [Val; 2] {
    let ty = b[x].ty;
    let [minus_one, zero, one] = [-1, 0, 1].map(|value| b.integer(ty, value));
    if let Some(divisor) = b.known(y).filter(|&divisor| divisor > 0 && divisor.count_ones() == 1) {
        // Flipping a negative number makes a logical shift round down.
        let negative = b.bin(Bin::Lt, x, zero);
        let sign = b.select(negative, minus_one, zero);
        let flipped = b.bin(Bin::Xor, x, sign);
        let shifted = b.un(Un::ShiftRight(divisor.trailing_zeros() as u8), flipped);
        let low_bits = b.integer(ty, divisor - 1);
        return [b.bin(Bin::Xor, shifted, sign), b.bin(Bin::And, x, low_bits)];
    }
    let (is_zero, is_minus_one) = (b.bin(Bin::Eq, y, zero), b.bin(Bin::Eq, y, minus_one));
    let traps = b.bin(Bin::Or, is_zero, is_minus_one);
    let divisor = b.select(traps, one, y);
    let truncated = b.bin(Bin::Div, x, divisor);
    let covered = b.bin(Bin::Mul, truncated, divisor);
    let left = b.bin(Bin::Sub, x, covered);

    let (signs, is_inexact) = (b.bin(Bin::Xor, left, divisor), binary(b, Binary::Ne, left, zero));
    let signs_differ = b.bin(Bin::Lt, signs, zero);
    let overshot = b.bin(Bin::And, is_inexact, signs_differ);
    let (lower, wrapped) = (b.bin(Bin::Sub, truncated, one), b.bin(Bin::Add, left, divisor));
    let (quotient, special) = (b.select(overshot, lower, truncated), b.bin(Bin::Mul, x, y));
    [b.select(traps, special, quotient), b.select(overshot, wrapped, left)]
}

fn threefry(b: &mut Builder, key: Val, counter: Val) -> Val {
    let [[k0, k1], [c0, c1]] = [key, counter].map(|word| {
        let high = b.un(Un::ShiftRight(32), word);
        [word, high].map(|half| b.convert(half, Ty::I32))
    });
    let (parity, mixed) = (b.bits(Ty::I32, THREEFRY_PARITY.into()), b.bin(Bin::Xor, k0, k1));
    let keys = [k0, k1, b.bin(Bin::Xor, mixed, parity)];
    let (mut x0, mut x1) = (b.bin(Bin::Add, c0, k0), b.bin(Bin::Add, c1, k1));
    for round in 1..=20 {
        let count = THREEFRY_ROTATIONS[(round - 1) % 8] as u8;
        x0 = b.bin(Bin::Add, x0, x1);
        let (up, down) = (b.un(Un::ShiftLeft(count), x1), b.un(Un::ShiftRight(32 - count), x1));
        let rotated = b.bin(Bin::Or, up, down);
        x1 = b.bin(Bin::Xor, rotated, x0);
        if round % 4 == 0 {
            let injection = b.integer(Ty::I32, round as i64 / 4);
            let second = b.bin(Bin::Add, keys[(round / 4 + 1) % 3], injection);
            (x0, x1) = (b.bin(Bin::Add, x0, keys[round / 4 % 3]), b.bin(Bin::Add, x1, second));
        }
    }
    b.joined(x0, x1)
}

/// The lane arithmetic of the maths functions, as code.
struct Floats<'a> {
    builder: RefCell<&'a mut Builder>,
    ty: Ty,
}

macro_rules! instructions {
    (unary: $($un:ident $un_op:ident),*; binary: $($bin:ident $bin_op:ident),*) => {
        $(fn $un(&self, a: Val) -> Val {
            self.builder.borrow_mut().un(Un::$un_op, a)
        })*
        $(fn $bin(&self, a: Val, b: Val) -> Val {
            self.builder.borrow_mut().bin(Bin::$bin_op, a, b)
        })*
    };
}

impl Lanes for Floats<'_> {
    type Float = Val;
    type Bits = Val;
    type Mask = Val;

    instructions! {
        unary: neg Neg, abs Abs, sqrt Sqrt, floor Floor, round Round;
        binary: add Add, sub Sub, mul Mul, div Div, lesser Lesser, greater Greater, eq Eq, ne Ne, lt Lt, le Le,
            both And, either Or, bits_add Add, bits_sub Sub, bits_and And, bits_or Or, bits_xor Xor, bits_eq Eq
    }

    fn is_double(&self) -> bool {
        self.ty.is_wide()
    }

    fn fuses(&self) -> bool {
        self.builder.borrow().fuses
    }

    fn float(&self, value: f64) -> Val {
        self.builder.borrow_mut().float(self.ty, value)
    }

    fn mul_add(&self, a: Val, b: Val, c: Val) -> Val {
        self.builder.borrow_mut().mul_add(a, b, c)
    }

    fn select(&self, mask: Val, yes: Val, no: Val) -> Val {
        self.builder.borrow_mut().select(mask, yes, no)
    }

    fn bits(&self, value: u64) -> Val {
        self.builder.borrow_mut().bits(self.ty.integer(), value)
    }

    fn float_to_bits(&self, a: Val) -> Val {
        self.builder.borrow_mut().bitcast(a, self.ty.integer())
    }

    fn bits_to_float(&self, a: Val) -> Val {
        self.builder.borrow_mut().bitcast(a, self.ty)
    }

    fn shift_left(&self, a: Val, count: u32) -> Val {
        self.builder.borrow_mut().un(Un::ShiftLeft(count as u8), a)
    }

    fn shift_right(&self, a: Val, count: u32) -> Val {
        self.builder.borrow_mut().un(Un::ShiftRight(count as u8), a)
    }

    fn patch(&self, mask: Val, routine: Routine, a: Val, b: Val, usual: Val) -> Val {
        self.builder.borrow_mut().pure(self.ty, Inst::SlowPath(routine, [mask, a, b, usual]))
    }
}
