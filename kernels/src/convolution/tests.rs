//! The kernel against the op's decomposition into windows and products.

use std::hash::{Hash, Hasher};

use wengert_ir::{Convolution, DType, Marks, Op, Part, Slide};
use wengert_runtime::Array;

use crate::testing::{Random, run, values};

/// `[batch, groups, inputs, outputs]`, and for each axis `[length, taps, step, dilation, before, after]`.
struct Case([usize; 4], Vec<[usize; 6]>);

impl Case {
    /// The op that `gives` a part, and its operands, whose elements `draw` gives for operand 0 or 1.
    fn op(
        &self,
        gives: Part,
        marks: Marks,
        dtype: DType,
        mut draw: impl FnMut(usize) -> f64,
    ) -> (Convolution, [Array; 2]) {
        let Self([batch, groups, inputs, outputs], axes) = self;
        let positions = |&[len, taps, step, dilation, before, after]: &[usize; 6]| {
            (len + before + after).saturating_sub((taps - 1) * dilation + 1) / step + 1
        };
        let shape = |part: Part| -> Vec<usize> {
            match part {
                Part::Images => {
                    [*batch, *groups, *inputs].into_iter().chain(axes.iter().map(|x| x[0])).collect()
                }
                Part::Kernels => {
                    [*groups, *outputs, *inputs].into_iter().chain(axes.iter().map(|x| x[1])).collect()
                }
                Part::Outputs => {
                    [*batch, *groups, *outputs].into_iter().chain(axes.iter().map(positions)).collect()
                }
            }
        };
        let slides =
            axes.iter().map(|&[_, _, step, dilation, before, _]| Slide { step, dilation, before }).collect();
        let operands = [0, 1].map(|k| {
            let shape = shape(gives.others()[k]);
            let elements: Vec<f64> = (0..shape.iter().product()).map(|_| draw(k)).collect();
            run(Op::Cast(dtype), &[&Array::from_vec(elements, shape).unwrap()])
        });
        (
            Convolution {
                gives,
                slides,
                lengths: shape(gives)[3..].iter().map(|&len| len.into()).collect(),
                marks,
            },
            operands,
        )
    }

    /// With whole numbers, whose sums are exact, and with these chances in 1,000 of an absent element and of a bad one.
    fn check(&self, random: &mut Random, gives: Part, marks: Marks, [absent, bad]: [usize; 2]) {
        let dtype = random.pick(&[DType::F32, DType::F64]);
        let (op, operands) = self.op(gives, marks, dtype, |k| match random.below(1000) {
            chance if chance < bad => random.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]),
            chance if chance < absent && marks.operands[k] => -0.0,
            _ => random.below(7) as f64 - 3.0,
        });
        let function = op.unfolded(operands.each_ref().map(Array::ty)).unwrap();
        let mut known = operands.to_vec();
        for node in function.nodes() {
            let result =
                run(node.op.clone(), &node.operands.iter().map(|x| &known[x.index()]).collect::<Vec<_>>());
            known.push(result);
        }
        let want = values(&known[function.results()[0].index()]);
        let got = values(&run(Op::Convolve(op.clone().into()), &operands.each_ref()));
        let agree = |(got, want): (&f64, &f64)| {
            (got.is_nan() && want.is_nan())
                || if marks.result { got.to_bits() == want.to_bits() } else { got == want }
        };
        let fault = got.iter().zip(&want).position(|pair| !agree(pair)).map(|at| (at, got[at], want[at]));
        assert!(
            fault.is_none() && got.len() == want.len(),
            "{op:?} of {:?} {:?} in {dtype}: {fault:?}",
            self.0,
            self.1
        );
    }
}

/// Each has several blocks, bands or shares of some kind.
fn large_cases() -> [Case; 8] {
    let same = |len, taps| [len, taps, 1, 1, taps / 2, taps / 2];
    [
        Case([3, 1, 33, 18], vec![same(7, 3), same(7, 3)]),
        Case([2, 1, 9, 10], vec![[37, 3, 2, 1, 1, 1], [35, 3, 2, 1, 1, 0]]),
        Case([3, 1, 131, 133], vec![[3, 1, 2, 1, 0, 0], [4, 1, 2, 1, 0, 0]]),
        Case([2, 18, 1, 1], vec![same(9, 7), same(10, 7)]),
        Case([1, 2, 1, 2], vec![same(70, 3), same(50, 3)]),
        Case([2, 1, 2, 9], vec![[700, 3, 1, 300, 2, 0]]),
        Case([1, 1, 1, 1], vec![[400, 300, 1, 1, 5, 5]]),
        Case([1, 2, 3, 9], vec![[3, 2, 1, 1, 1, 0], same(17, 2), [37, 3, 2, 2, 0, 3]]),
    ]
}

#[test]
fn a_convolution_matches_its_windows() {
    let mut random = Random::default();
    for case in 0..600 {
        let channels = [&[0, 1, 1, 2, 2, 3, 3][..], &[1, 1, 2], &[1, 2, 3, 9], &[1, 2, 5, 17]]
            .map(|lens| random.pick(lens));
        let rank = 1 + case % 3;
        let axis = |_| {
            let len = random.below([24, 10, 4][rank - 1]) + usize::from(case % 50 > 0);
            [
                len,
                1 + random.below(3),
                random.pick(&[1, 1, 2, 3]),
                random.pick(&[1, 1, 2, 5]),
                random.below(3),
                random.below(3),
            ]
        };
        let drawn = Case(channels, (0..rank).map(axis).collect());
        let marks = Marks { operands: [(); 2].map(|()| random.below(2) == 0), result: random.below(2) == 0 };
        let (gives, chances) =
            (random.pick(&Part::ALL), [random.pick(&[300, 900, 990]), random.pick(&[0, 3, 30])]);
        drawn.check(&mut random, gives, marks, chances);
    }
}

#[test]
fn a_large_convolution_matches_its_windows() {
    let mut random = Random::default();
    for (case, gives) in large_cases().iter().flat_map(|case| Part::ALL.map(|gives| (case, gives))) {
        case.check(&mut random, gives, Marks::default(), [0, 0]);
        let operands = random.pick(&[[true, false], [false, true]]);
        case.check(&mut random, gives, Marks { operands, result: true }, [998, 0]);
    }
}

/// Adds results that depend on the order of their sums.
pub fn digest(hasher: &mut impl Hasher) {
    let mut random = Random::default();
    for (case, gives) in large_cases().iter().flat_map(|case| Part::ALL.map(|gives| (case, gives))) {
        let (op, operands) = case.op(gives, Marks::default(), DType::F32, |_| random.unit());
        run(Op::Convolve(op.into()), &operands.each_ref()).bytes().hash(hasher);
    }
}
