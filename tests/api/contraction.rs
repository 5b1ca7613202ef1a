//! Which multiply-adds are fused: none that breaks a symmetry or decides a comparison, and none on request.

use wengert::passes::{Passes, Toggle};
use wengert::prelude::*;
use wengert::{Stage, Target};

use crate::common::values;
use crate::seeded::Random;

/// Of `[a, b, c, d, p]`, where `c` equals `a`, `d` equals `b`, and `p` is their product, computed eagerly.
type Formula = fn(&[Tensor; 5]) -> Tensor;

fn operands(len: usize, dtype: DType) -> [Tensor; 5] {
    let mut random = Random(len as u64);
    let [a, b] =
        [(); 2].map(|()| tensor((0..len).map(|_| random.real() + 2.0).collect::<Vec<_>>()).cast(dtype));
    [a.clone(), b.clone(), a.clone(), b.clone(), a * b]
}

const ZEROS: [Formula; 23] = [
    |[a, b, c, d, _]| scan(a * b, d.expand_dims(0), |y, d| (y - c * d, ())).0,
    |[a, _, c, ..]| (a * a - c.square()).sqrt(),
    |[a, b, c, d, _]| a * b - d * c,
    |[a, b, c, d, _]| a * b + -c * d,
    |[a, b, c, d, _]| -(a * b) + c * d,
    |[a, b, c, d, _]| a * b + (-c).minimum(0.0) * d,
    |[a, b, _, _, p]| a * b - p,
    |[a, b, _, _, p]| p - a * b,
    |[a, b, _, _, p]| a * b + -p,
    |[a, b, c, d, _]| a * b - (c * d).stop_gradient().abs(),
    |[a, b, c, d, _]| a.zeros_like() + a * b - c * d,
    |[a, _, c, ..]| 0.1 * a - 0.1 * c,
    |[a, b, c, d, _]| 2.0 * (a * b) - 2.0 * (c * d),
    |[a, b, c, d, _]| (a * a + b * b).sqrt() - (d * d + c * c).sqrt(),
    |[a, b, c, d, _]| {
        (a.exp() + b).sqrt().sin().exp() * b + (c.exp() + d).sqrt().sin().exp() * (-d).minimum(0.0)
    },
    // One of two equal products has a second use.
    |[a, b, c, d, _]| ((a * b + a).exp() - (c * d + c).exp()) * (a * b),
    |[a, b, c, d, _]| ((a * b).sum() - (c * d).sum()) * (a * b),
    |[a, b, c, d, _]| (a.square().sum() + c.square().sum() - 2.0 * (a * c).sum()) * b * d,
    |[a, b, c, d, _]| (stack([a, c], 1) * stack([b.clone(), -d], 1)).sum_over(1),
    |[a, b, c, d, _]| stack([a, c], 1).expand_dims(1).matmul(&stack([b.clone(), -d], 1).expand_dims(2)),
    |[a, b, c, d, _]| a.slice(0) * b.slice(0) - (c * d).slice(0),
    |[a, b, c, d, _]| for_loop(3, a.zeros_like(), |_, sum| sum + a * (b + sum) - c * (d + sum)),
    |[a, b, c, d, _]| cond(&a.sum().greater(0.0), || -a * b, || a.clone()) + c * d,
];

#[test]
fn equal_products_cancel_exactly() {
    for (len, dtype) in [(1, DType::F64), (7, DType::F32), (100, DType::F64), (1000, DType::F32)] {
        let all = jit(|x: &[Tensor; 5]| ZEROS.map(|formula| formula(x)));
        for (k, result) in all.call(operands(len, dtype)).unwrap().iter().enumerate() {
            assert!(
                values(result).iter().all(|&x| x == 0.0),
                "formula {k} of {len} {dtype:?}s, beside the others"
            );
        }
    }
    // Alone, their products are not shared, and so could be fused.
    for x in [operands(7, DType::F64), operands(100, DType::F32)] {
        for (k, formula) in ZEROS.into_iter().enumerate() {
            assert!(values(&jit(formula).call(&x).unwrap()).iter().all(|&x| x == 0.0), "formula {k}");
        }
    }
}

#[test]
fn a_square_cancels_against_a_constant() {
    for r in [0.1, 0.3, 0.7, 1.1] {
        let both = jit(|x: &[Tensor; 2]| [r * r - x[0].square(), x[1].square() + -(r * r)]);
        assert_eq!(both.call(&[tensor(r), tensor(r)]).unwrap().map(|gap| values(&gap)[0]), [0.0; 2]);
    }
}

#[test]
fn no_fusion_decides_a_comparison() {
    let x = operands(100, DType::F64);
    let edge = &x[0] * &x[1] + &x[2];
    type Closure<'a> = &'a (dyn Fn(&[Tensor; 5]) -> Tensor + Sync);
    let formulas: [Closure; 5] = [
        &|[a, b, c, ..]| {
            let sum = a * b + c;
            cond(&a.sum().greater(0.0), || sum.equal(&edge), || sum.less(0.0))
        },
        &|[a, b, c, ..]| {
            let step =
                |_: &Tensor, (sum, _): &(Tensor, Tensor)| (sum + a * (b + sum * 0.0), sum.equal(&edge));
            for_loop(2, &(c.clone(), c.less(0.0)), step).1
        },
        &|[a, b, c, ..]| (a * b + c).equal(&edge),
        &|[a, b, c, ..]| ((a * b + c) / &edge).floor(),
        &|[a, b, c, ..]| for_loop(1, c, |_, sum| sum + a * (b + sum * 0.0)).equal(&edge),
    ];
    for formula in formulas {
        assert_eq!(values(&jit(formula).call(&x).unwrap()), [1.0; 100]);
    }
}

const FUSED: [Formula; 6] = [
    |[a, b, ..]| {
        let deep = a.sqrt().recip().sqrt().recip() * b;
        &deep * a * b + deep
    },
    |[a, b, c, ..]| a * b + c,
    |[a, b, c, ..]| (a * b + c) * a + 0.3,
    |[a, b, c, ..]| 2.0 * a - b * c,
    |[a, b, ..]| for_loop(5, a, |_, y| y - 0.01 * (y * b)),
    |[a, b, ..]| (a.expand_dims(0) * b.expand_dims(1)).matmul(a),
];

fn unfused() -> Passes {
    Passes::new().set("fuse_multiply_add", Toggle::Off).unwrap()
}

#[test]
fn harmless_multiply_adds_are_fused_unless_that_is_turned_off() {
    for (k, formula) in FUSED.into_iter().enumerate() {
        let function = trace("f", formula, operands(100, DType::F64)).unwrap();
        for (stage, word) in [(Stage::Assembly, "vfm"), (Stage::Ptx, "fma.")] {
            let fuses = |passes| {
                let code = function.with_passes(passes).emit(stage, Target::X86_64V3).unwrap();
                code.contains(word) || code.contains("vfnm")
            };
            assert_eq!([Passes::new(), unfused()].map(fuses), [true, false], "formula {k} at {stage:?}");
        }
    }
}

#[test]
fn without_fusion_arithmetic_has_the_bits_of_eager_code() {
    for x in [operands(3, DType::F64), operands(100, DType::F32)] {
        for formula in &FUSED[..5] {
            assert_eq!(values(&jit(formula).with_passes(unfused()).call(&x).unwrap()), values(&formula(&x)));
        }
    }
}
