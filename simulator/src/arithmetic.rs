//! What each instruction computes. A register is 64 bits, of which a narrower value fills the low ones.

use std::cmp::Ordering;

use crate::code::{Formula, Type};

/// The NaN that single-precision arithmetic gives, whatever its operands.
const CANONICAL_NAN: u32 = 0x7fff_ffff;

fn holds(outcomes: u8, order: Option<Ordering>) -> u64 {
    (outcomes >> order.map_or(3, |order| order as i8 + 1) & 1).into()
}

fn signed(bits: u64, ty: Type) -> i64 {
    if ty.bytes() == 4 { (bits as i32).into() } else { bits as i64 }
}

fn single(value: f32) -> u64 {
    (if value.is_nan() { CANONICAL_NAN } else { value.to_bits() }).into()
}

macro_rules! float {
    ($formula:expr, $operands:expr, $bits:expr) => {{
        let [a, b, c] = $operands;
        $bits(match $formula {
            Formula::Add => a + b,
            Formula::Subtract => a - b,
            Formula::Multiply => a * b,
            Formula::Divide => a / b,
            Formula::MultiplyAdd => a.mul_add(b, c),
            Formula::Negate => -a,
            Formula::Absolute => a.abs(),
            Formula::Root => a.sqrt(),
            Formula::Floor => a.floor(),
            Formula::Nearest => a.round_ties_even(),
            Formula::Compare(outcomes) => return Some(holds(outcomes, a.partial_cmp(&b))),
            _ => unreachable!("it was not decoded for floats"),
        })
    }};
}

/// The result, unless the ISA leaves it to the machine.
#[inline]
pub fn compute(formula: Formula, ty: Type, operands: [u64; 3]) -> Option<u64> {
    let [a, b, c] = operands;
    let narrowed = |bits: u64| if ty.bytes() == 4 { bits & 0xffff_ffff } else { bits };
    Some(match (formula, ty) {
        (Formula::Move, _) => a,
        (Formula::Select, _) => [b, a][c as usize],
        (Formula::Pack, _) => a | b << 32,
        (Formula::And, _) => a & b,
        (Formula::Or, _) => a | b,
        (Formula::Xor, _) => a ^ b,
        // A count past the width is clamped to it.
        (Formula::ShiftLeft, _) => narrowed(a.unbounded_shl(b as u32)),
        (Formula::ShiftRight, _) => a.unbounded_shr(b as u32),
        (Formula::WideMultiplyAdd, _) => c.wrapping_add_signed(signed(a, ty) * signed(b, ty)),
        (Formula::Convert(from), _) => narrowed(convert(a, from, ty)),
        (_, Type::F32) => float!(formula, operands.map(|bits| f32::from_bits(bits as u32)), single),
        (_, Type::F64) => float!(formula, operands.map(f64::from_bits), f64::to_bits),
        _ => {
            let [a, b, c] = operands.map(|bits| signed(bits, ty));
            narrowed(match formula {
                Formula::Add => a.wrapping_add(b),
                Formula::Subtract => a.wrapping_sub(b),
                Formula::Multiply => a.wrapping_mul(b),
                Formula::MultiplyAdd => a.wrapping_mul(b).wrapping_add(c),
                Formula::Divide => a.checked_div(b)?,
                Formula::Min => a.min(b),
                Formula::Max => a.max(b),
                Formula::Compare(outcomes) => return Some(holds(outcomes, Some(a.cmp(&b)))),
                _ => unreachable!("it was not decoded for integers"),
            } as u64)
        }
    })
}

fn convert(bits: u64, from: Type, to: Type) -> u64 {
    let (integer, float) = match from {
        Type::F32 => (None, f32::from_bits(bits as u32).into()),
        Type::F64 => (None, f64::from_bits(bits)),
        _ => (Some(signed(bits, from)), 0.0),
    };
    match (to, integer) {
        (Type::F32, _) => single(integer.map_or(float as f32, |integer| integer as f32)),
        (Type::F64, _) => integer.map_or(float, |integer| integer as f64).to_bits(),
        (_, Some(integer)) => integer as u64,
        // Floats saturate. NaN gives 0 only between the two 32-bit types, and otherwise the least integer.
        _ if float.is_nan() && (from == Type::F64 || to == Type::S64) => 1 << (8 * to.bytes() - 1),
        (Type::S32, None) => float as i32 as u64,
        _ => float as i64 as u64,
    }
}
