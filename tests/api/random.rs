//! Random numbers. Each statistical bound is some five standard errors, and the seeds are fixed.

use std::collections::HashSet;

use wengert::ErrorKind;
use wengert::prelude::*;
use wengert_ir::{Binary, Op};
use wengert_tape::seam::apply;

use crate::common::{both_ways, failure, value, values};

const DRAWS: usize = 40_000;

#[track_caller]
fn assert_mean(x: Tensor, want: f64, deviation: f64) {
    let got = value(&x.cast(DType::F64).mean());
    assert!((got - want).abs() < 5.0 * deviation / (DRAWS as f64).sqrt(), "the mean is {got}, not {want}");
}

#[test]
fn bits_match_the_published_vector_of_threefry() {
    let block = random::bits(&random::key(0), ()).item::<i64>().unwrap();
    assert_eq!([block as u32, (block >> 32) as u32], [0x6b20_0159, 0x99ba_4efe]);
}

#[test]
fn bits_are_the_blocks_of_threefry_at_their_positions() {
    // The other two vectors of Random123, as (key, counter, block), with word 0 in the low half.
    let published: [[u64; 3]; 2] = [
        [u64::MAX, u64::MAX, 0xbb00_2be7_1cb9_96fc],
        [0x0370_7344_1319_8a2e, 0x85a3_08d3_243f_6a88, 0x483d_f7a0_c492_3a9c],
    ];
    let block = |(key, counter): &(Tensor, Tensor)| {
        apply(Op::Binary(Binary::Threefry), [key.clone(), counter.clone()])
    };
    for [key, counter, want] in published.map(|vector| vector.map(|word| tensor(word.cast_signed()))) {
        both_ways(|x| block(x).equal(&want), &(key, counter), &[1.0]);
    }
    let key = random::key(9);
    assert_eq!(value(&random::bits(&key, 50).equal(block(&(key, arange(50, DType::I64)))).all()), 1.0);
}

#[test]
fn a_key_gives_the_same_bits_eagerly_compiled_and_batched() {
    fn numbers(tree: &impl Tree) -> Vec<Vec<f64>> {
        tree.leaves().into_iter().map(values).collect()
    }
    let draws = |key: &Tensor| {
        let [first, second] = random::split(&random::fold_in(key, 3));
        let floats = [DType::F32, DType::F64]
            .map(|dtype| [random::uniform(&first, [3, 37], dtype), random::normal(&second, 1001, dtype)]);
        (floats, random::bernoulli(&first, 70, 0.3), random::integers(&second, 70, -5..1000))
    };
    let keys = random::keys(&random::key(4), 3);
    let (compiled, batches) = (jit(draws), [vmap(draws)(&keys), jit(vmap(draws)).call(&keys).unwrap()]);
    for lane in 0..3 {
        let want = numbers(&draws(&keys.slice(lane)));
        assert_eq!(numbers(&compiled.call(keys.slice(lane)).unwrap()), want);
        for batch in &batches {
            assert_eq!(numbers(&batch.map_leaves(|leaf| leaf.slice(lane))), want);
        }
    }
}

#[test]
fn the_same_key_gives_the_same_numbers() {
    let draw = |seed| values(&random::normal(&random::key(seed), [2, 3], DType::F32));
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
}

#[test]
fn splits_folds_and_draws_do_not_meet() {
    let key = random::key(5);
    let keys = random::keys(&key, 100);
    assert_eq!(
        stack(random::split::<3>(&key), 0).to_vec::<i64>().unwrap(),
        keys.slice(..3).to_vec::<i64>().unwrap()
    );
    let all = concat([keys, random::fold_in(&key, arange(100, DType::I32) - 50), random::bits(&key, 100)], 0);
    assert_eq!(all.to_vec::<i64>().unwrap().into_iter().collect::<HashSet<_>>().len(), 300);
}

#[test]
fn uniform_and_normal_have_their_moments() {
    for dtype in [DType::F32, DType::F64] {
        let [first, second] = random::split(&random::key(1));
        let uniform = random::uniform(&first, DRAWS, dtype);
        assert!(value(&uniform.min()) >= 0.0 && value(&uniform.max()) < 1.0);
        assert_mean(uniform.square(), 1.0 / 3.0, 0.3);
        assert_mean(uniform, 0.5, 0.29);

        let normal = random::normal(&second, DRAWS + 1, dtype);
        assert_mean(normal.slice(1..) * normal.slice(..-1), 0.0, 1.0);
        assert_mean(normal.square(), 1.0, 1.42);
        assert_mean(normal.powi(4), 3.0, 9.8);
        assert_mean(normal, 0.0, 1.0);
    }
}

#[test]
fn bernoulli_and_integers_have_their_frequencies() {
    let [first, second] = random::split(&random::key(2));
    assert_mean(random::bernoulli(&first, DRAWS, 0.2), 0.2, 0.4);
    assert_eq!(values(&random::bernoulli(&first, 2, tensor([0.0_f32, 1.0]))), [0.0, 1.0]);
    let dice = random::integers(&second, DRAWS, -2..3);
    assert_eq!([value(&dice.min()), value(&dice.max())], [-2.0, 2.0]);
    (-2..3).for_each(|face| assert_mean(dice.equal(face), 0.2, 0.4));
}

#[test]
fn bad_arguments_are_refused() {
    let key = random::key(0);
    assert_eq!(failure(&random::uniform(&tensor(1.0), 2, DType::F32)), ErrorKind::DType);
    assert_eq!(failure(&random::uniform(&random::keys(&key, 2), 2, DType::F32)), ErrorKind::Shape);
    assert_eq!(failure(&random::normal(&key, 2, DType::I32)), ErrorKind::DType);
    assert_eq!(failure(&random::integers(&key, 2, 3..3)), ErrorKind::Attribute);
    assert_eq!(failure(&random::bits(&key, [-2, -2])), ErrorKind::Shape);
}

#[test]
fn bernoulli_tells_probabilities_below_the_spacing_of_uniform() {
    // This key draws one `f32` that is 0, which is below any probability.
    let (key, count) = (random::key(484), 1 << 16);
    assert_eq!(value(&random::uniform(&key, count, DType::F32).min()), 0.0);
    let least = value(&random::uniform(&key, count, DType::F64).min());
    let hits = |p: f64| value(&random::bernoulli(&key, count, tensor(p as f32)).cast(DType::I32).sum());
    assert_eq!([hits(1e-12), hits(least * 0.99), hits(least * 1.01), hits(f64::NAN)], [0.0, 0.0, 1.0, 0.0]);
}
