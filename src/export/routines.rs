//! The rare paths of the maths functions, which compiled code otherwise leaves to the library.
//!
//! They are tensor code on `f64` scalars, so that an object file can hold them. Each has the meaning of
//! [`Routine::evaluate`], and agrees with it to a few units in the last place.

use std::f64::consts::{FRAC_PI_2, LN_2};

use wengert_ir::{self as ir, Binary, Function, Op, Result, Type};
use wengert_kernels::math::{BERNOULLI, Routine, TWO_OVER_PI_BITS};
use wengert_tape::seam::{self, apply};
use wengert_tape::{DType, Tensor, tensor};
use wengert_tracer::passes::Passes;
use wengert_tracer::{Params, stage, while_loop};

pub(super) fn function(routine: Routine) -> Result<Function> {
    let body = match routine {
        Routine::Fmod => remainder,
        Routine::Sine => sine,
        Routine::Polygamma => polygamma,
    };
    let params = Params::of(vec![Type::scalar(ir::DType::F64); 2]);
    let trace = || stage("routine", params, &mut |x| Ok(vec![body(&x[0], &x[1])]));
    Passes::ALL.run(&seam::outside_traces(|| seam::ignoring_nans(trace))?.function)
}

fn binary(op: Binary, x: &Tensor, y: &Tensor) -> Tensor {
    apply(Op::Binary(op), [x.clone(), y.clone()])
}

/// Long division in binary, whose every subtraction is exact.
fn remainder(x: &Tensor, y: &Tensor) -> Tensor {
    let is_defined = x.is_finite() & y.abs().greater(0.0);
    let (a, b) = (is_defined.select(x.abs(), 0.0), is_defined.select(y.abs(), 1.0));
    let top = while_loop(&b, |part| (part * 2.0).less_equal(&a), |part| part * 2.0);
    let goes_on = |(_, part): &(Tensor, Tensor)| part.greater_equal(&b) & part.is_finite();
    let (rest, _) = while_loop((&a, &top), goes_on, |(rest, part)| {
        (rest.less(part).select(rest, rest - part), part.equal(&b).select(0.0, part * 0.5))
    });
    is_defined.select(x.less(0.0).select(-&rest, &rest), f64::NAN)
}

/// Payne and Hanek's reduction, in digits of 24 bits, whose products and sums a float holds exactly.
fn sine(x: &Tensor, quarters: &Tensor) -> Tensor {
    const BASE: f64 = 16_777_216.0;
    const COLUMNS: usize = 8;
    let bit = |k: usize| (TWO_OVER_PI_BITS[1 + k / 64] >> (63 - k % 64) & 1) as f64;
    let digit = |j: usize| (0..24).fold(0.0, |digit, k| 2.0 * digit + bit(24 * j + k));
    // Entry `j + 4` is worth `BASE^-(j + 1)`.
    let table = tensor([0.0; 4].into_iter().chain((0..50).map(digit)).collect::<Vec<_>>());
    let scales =
        tensor(std::iter::successors(Some(1.0), |scale| Some(scale / BASE)).take(43).collect::<Vec<_>>());

    let is_far = x.is_finite() & x.abs().greater_equal(1.0);
    let a = is_far.select(x.abs(), 1.0);
    let first = (a.ln() / (24.0 * LN_2)).floor().cast(DType::I64);
    let entry = |table: &Tensor, offset: usize| table.dynamic_slice(&first + offset as i64, 1, 0).sum();
    let mut rest = a * entry(&scales, 0);
    let digits = [(); 4].map(|()| {
        let digit = rest.floor();
        rest = (&rest - &digit) * BASE;
        digit
    });
    // Column 0 counts whole quarter turns, and those before it only whole turns.
    let (mut carry, mut turns) = (tensor(0.0), Vec::new());
    for column in (0..COLUMNS).rev() {
        let sum =
            digits.iter().enumerate().fold(carry, |sum, (k, x)| sum + x * entry(&table, column + 3 - k));
        carry = (&sum / BASE).floor();
        turns.push(sum - &carry * BASE);
    }
    let (whole, fraction) = (&turns[COLUMNS - 1], &turns[..COLUMNS - 1]);
    let rounds_up = fraction[COLUMNS - 2].greater_equal(BASE / 2.0).cast(DType::F64);
    let fraction =
        fraction.iter().fold(tensor(0.0), |low, digit| (low + (digit - &rounds_up * (BASE - 1.0))) / BASE);

    let (r, quadrant) = (fraction * FRAC_PI_2 * x.sign(), (whole + rounds_up) * x.sign() + quarters);
    let quadrant = quadrant.cast(DType::I64);
    let has_bit = |bit: i64| binary(Binary::And, &quadrant, &tensor(bit)).not_equal(0);
    let value = has_bit(1).select(r.cos(), r.sin());
    is_far.select(has_bit(2).select(-&value, &value), f64::NAN)
}

fn polygamma(order: &Tensor, x: &Tensor) -> Tensor {
    let is_known = order.greater_equal(-1.0) & order.less_equal(170.0) & order.equal(order.floor());
    let order = &is_known.select(order, 1.0);
    let parity = (order * 0.5).equal((order * 0.5).floor()).select(-1.0, 1.0);
    let positive = |x: Tensor| {
        // Any other argument would come back to this routine.
        let x = x.greater(0.0).select(x, 1.0);
        let low = order.less(0.0).select(x.ln_gamma(), binary(Binary::Polygamma, &tensor(0.0), &x));
        order.less(1.0).select(low, &parity * magnitude(&order.maximum(1.0), &x))
    };
    // The reflection formula's periodic term is the same at `x` and at its fractional part.
    let is_positive = x.greater(0.0);
    let own = positive(is_positive.select(x, x - x.floor()));
    let reflected = &own + &parity * (positive(x.ceil() - x) - positive(1.0 - x));
    let pole = parity.greater(0.0).select(f64::INFINITY, x.equal(0.0).select(-1.0 / x, f64::NAN));
    let value = is_positive.select(own, x.equal(x.floor()).select(pole, reflected));
    (is_known & !x.is_nan()).select(value, f64::NAN)
}

/// `n! Σ 1 / (x + k)ⁿ⁺¹` over k ≥ 0: the first terms, and Euler–Maclaurin for the rest.
fn magnitude(n: &Tensor, x: &Tensor) -> Tensor {
    type Pair = (Tensor, Tensor);
    // (n − 1)! / xⁿ.
    let integral = |x: &Tensor| {
        while_loop(
            (tensor(1.0), 1.0 / x),
            |(k, _): &Pair| k.less(n),
            |(k, product)| (k + 1.0, product * k / x),
        )
        .1
    };
    let terms = (n * 2.0 + 10.0 - x).ceil().maximum(0.0);
    let far = x + &terms;
    let series = BERNOULLI.iter().enumerate().rev().fold(tensor(0.0), |inner, (k, &bernoulli)| {
        let k = 2.0 * k as f64;
        (inner + bernoulli) * (n + k) * (n + (k + 1.0)) / ((k + 1.0) * (k + 2.0) * &far * &far)
    });
    let rest = integral(&far) * (1.0 + (n / (2.0 * &far) + series));
    let add_term = |(k, sum): &Pair| {
        let x = x + (k - 1.0);
        (k - 1.0, sum + integral(&x) * n / x)
    };
    while_loop((terms, rest), |(k, _): &Pair| k.greater(0.0), add_term).1
}
