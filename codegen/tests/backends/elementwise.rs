//! Each elementwise op gives the eager kernel's bits, in scalar code and in vectors, at every tail
//! length and misalignment.

use wengert_codegen::{Options, compile};
use wengert_ir::{Binary, Builder, DType, Function, Op, Reduction, Scalar, Type, Unary};
use wengert_runtime::Array;

use crate::random::Random;
use crate::{NoEffects, WIDTHS, disagreement};

const DTYPES: [DType; 5] = [DType::F32, DType::F64, DType::I32, DType::I64, DType::Bool];

fn awkward(random: &mut Random, dtype: DType) -> Scalar {
    let unit = (random.bits() >> 11) as f64 / (1u64 << 52) as f64 - 1.0;
    match random.below(6) {
        0 if dtype != DType::Bool => Scalar::from_bits(dtype, random.bits()),
        1 => Scalar::F64(random.pick(&[
            0.0,
            -0.0,
            1.0,
            -1.0,
            2.0,
            0.5,
            f64::INFINITY,
            f64::NEG_INFINITY,
            f64::NAN,
        ])),
        2 => Scalar::F64(unit * 1e9),
        3 => Scalar::F64(unit),
        _ => Scalar::F64(unit * 12.0),
    }
}

#[test]
fn every_op_matches_its_eager_kernel() {
    let unary = Unary::ALL.iter().map(|&op| (Op::Unary(op), 1));
    let binary = Binary::ALL.iter().map(|&op| (Op::Binary(op), 2));
    let (mut random, mut failures) = (Random(1), Vec::new());
    for (op, arity) in unary.chain(binary).chain(DTYPES.map(|to| (Op::Cast(to), 1))) {
        for (dtype, len) in DTYPES.into_iter().flat_map(|dtype| [(dtype, 7), (dtype, 203)]) {
            let mut b = Builder::new(vec![Type::new(dtype, [len]); arity]);
            let Ok(results) = b.push(op.clone(), &b.params().collect::<Vec<_>>(), None) else { continue };
            let function = b.finish("f", results.to_vec()).unwrap();
            let input = |ty| random.array(ty, |random| awkward(random, dtype));
            let inputs: Vec<_> = function.param_types().iter().map(input).collect();
            failures.extend(
                disagreement(&function, &inputs).map(|fault| format!("{op:?} of {dtype}[{len}]: {fault}")),
            );
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// A number of any size, often beside a power of two.
fn of_any_size(random: &mut Random) -> i64 {
    let size = if random.one_in(2) { 1 << 63 } else { random.bits() } >> random.below(64);
    size.cast_signed().wrapping_add(random.pick(&[-1, 0, 0, 1])).wrapping_mul(random.pick(&[-1, 1]))
}

/// Vectors do these by way of floats. Each is tried with a second operand in each lane, and with one for a row.
#[test]
fn divisions_and_truncations_are_exact_at_every_size() {
    const ROWS: usize = 400;
    let mut random = Random(2);
    for dtype in [DType::I32, DType::I64] {
        let divisors: Vec<i64> = (0..ROWS).map(|_| of_any_size(&mut random)).collect();
        let mut each = (0..).map(|k| divisors[k / 40]);
        let dividends = random.array(&Type::new(dtype, [ROWS, 40]), |random| {
            let (any, divisor) = (of_any_size(random), each.next().unwrap());
            let multiple = any.wrapping_sub(any.checked_rem(divisor).unwrap_or(0));
            Scalar::I64(random.pick(&[any, multiple, multiple.wrapping_sub(1), multiple.wrapping_add(1)]))
        });
        for (op, width) in [(Binary::FloorDiv, 40), (Binary::Rem, 40), (Binary::FloorDiv, 1)] {
            let mut each = (0..).map(|k| Scalar::I64(divisors[k / width]));
            let inputs =
                [dividends.clone(), random.array(&Type::new(dtype, [ROWS, width]), |_| each.next().unwrap())];
            assert_eq!(disagreement(&of_one_op(Op::Binary(op), &inputs), &inputs), None);
        }
        for float in [DType::F32, DType::F64] {
            let inputs = [random.array(&Type::new(float, [ROWS * 10]), |random| {
                Scalar::F64(
                    of_any_size(random) as f64 * random.pick(&[1.0, 1.0, 0.25, 1.0 - f64::EPSILON, 2.0]),
                )
            })];
            assert_eq!(disagreement(&of_one_op(Op::Cast(dtype), &inputs), &inputs), None);
        }
    }
}

fn of_one_op(op: Op, inputs: &[Array]) -> Function {
    let mut b = Builder::new(inputs.iter().map(|x| x.ty().clone()));
    let results = b.push(op, &b.params().collect::<Vec<_>>(), None).unwrap();
    b.finish("f", results.to_vec()).unwrap()
}

/// `(max(x * y, x), sum(x))`.
fn map_and_sum(dtype: DType, len: usize) -> Function {
    let mut b = Builder::new(vec![Type::new(dtype, [len]); 2]);
    let params: Vec<_> = b.params().collect();
    let product = b.push(Op::Binary(Binary::Mul), &params, None).unwrap()[0];
    let greater = b.push(Op::Binary(Binary::Max), &[product, params[0]], None).unwrap()[0];
    let sum = Op::Reduce { kind: Reduction::Sum, axes: [0].into_iter().collect() };
    let sum = b.push(sum, &params[..1], None).unwrap()[0];
    b.finish("f", vec![greater, sum]).unwrap()
}

macro_rules! tails {
    ($name:ident, $float:ty, $dtype:expr) => {
        #[test]
        fn $name() {
            const UNTOUCHED: $float = -77.0;
            let data: Vec<$float> = (0..160).map(|k| <$float>::from((k * 37 % 23 - 11) as i16)).collect();
            for (len, vector_bits) in (0..=135).flat_map(|len| WIDTHS.map(|bits| (len, bits))) {
                let compiled =
                    compile(&map_and_sum($dtype, len), &Options { vector_bits, ..Options::default() })
                        .unwrap();
                for shift in 0..8 {
                    let (x, y) = (&data[shift..][..len], &data[shift * 3..][..len]);
                    let (mut mapped, mut sum) = ([UNTOUCHED; 160], [UNTOUCHED]);
                    let outputs = &mut [(&mut mapped[8 - shift..][..len]).into(), (&mut sum[..]).into()];
                    compiled.run_into(&[x.into(), y.into()], outputs, &mut NoEffects).unwrap();

                    let mut expected = [UNTOUCHED; 160];
                    (0..len).for_each(|k| expected[8 - shift + k] = (x[k] * y[k]).max(x[k]));
                    assert_eq!(
                        (mapped, sum[0]),
                        (expected, x.iter().sum()),
                        "{len} from {shift}, {vector_bits} bits"
                    );
                }
            }
        }
    };
}

tails!(every_f32_tail_and_misalignment_stays_in_its_slices, f32, DType::F32);
tails!(every_f64_tail_and_misalignment_stays_in_its_slices, f64, DType::F64);
