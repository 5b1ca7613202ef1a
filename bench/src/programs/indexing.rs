//! One indexing or order op each, on a million elements.

use wengert::prelude::*;
use wengert::sparse::Pattern;
use wengert::{PadMode, Side};

use super::{Described, Input, Program, around, floats, indices};

const MILLION: usize = 1_000_000;
const SIDE: usize = 1000;

fn op(f: impl Fn(&[Tensor]) -> Tensor + Send + Sync + 'static) -> Program {
    Box::new(move |inputs| vec![f(inputs)])
}

/// Floats between −1 and 1, in order.
fn sorted(count: usize) -> Input {
    Box::new(move |stream, dtype| floats(&[count], 1.0)(stream, dtype).sort(0))
}

/// A million entries: five in each row, on the diagonals of a mesh that wraps round.
fn mesh() -> Pattern {
    const ORDER: usize = MILLION / 5;
    let row = |row: usize| [ORDER - 400, ORDER - 1, 0, 1, 400].map(|offset| (row, (row + offset) % ORDER));
    let (rows, columns): (Vec<_>, Vec<_>) = (0..ORDER).flat_map(row).unzip();
    Pattern::new(&rows, &columns, [ORDER; 2]).expect("the entries are inside")
}

#[rustfmt::skip]
pub(super) fn described(name: &str) -> Option<Described> {
    let (line, square, ids) = (|| floats(&[MILLION], 1.0), || floats(&[SIDE; 2], 1.0), || indices(MILLION, SIDE));
    let (program, inputs) = match name {
        "index" => (op(|x| x[0].index(&x[1..])), vec![square(), ids(), ids()]),
        // The update is the same for each repeat of an index, since the peers do not say which one wins.
        "index-set" => (op(|x| x[0].index_set(&x[1..], 2.0)), vec![square(), ids(), ids()]),
        "index-add-rows" => (op(|x| x[0].index_add(&x[1], &x[2])), vec![
            floats(&[SIDE, 50], 1.0), indices(20_000, SIDE), floats(&[20_000, 50], 1.0),
        ]),
        "index-max" => (op(|x| x[0].index_max(&x[1], &x[2])), vec![line(), indices(MILLION, MILLION), line()]),
        "segment-sum" => (op(|x| x[0].segment_sum(&x[1], SIDE)), vec![line(), ids()]),
        "segment-max" => (op(|x| x[0].segment_max(&x[1], SIDE)), vec![line(), ids()]),
        "one-hot" => (op(|x| x[0].one_hot(100, DType::F32)), vec![indices(10_000, 100)]),
        "nonzero" => (op(|x| stack(x[0].greater(0.9).nonzero::<2>(60_000).0, 0)), vec![square()]),
        "roll" => (op(|x| x[0].roll(3, 1)), vec![square()]),
        "tile" => (op(|x| x[0].tile([10, 10])), vec![floats(&[100; 2], 1.0)]),
        "repeat" => (op(|x| x[0].repeat(4, 0)), vec![floats(&[MILLION / 4], 1.0)]),
        "pad-reflect" => (op(|x| x[0].pad_with([[2, 2]; 2], PadMode::Reflect)), vec![square()]),
        "diff" => (op(|x| x[0].diff(1, 0)), vec![line()]),
        "shift" => (op(|x| &x[0] >> 3), vec![ids()]),
        "softmax-where" => (op(|x| x[0].softmax_where(&x[1].greater(0.0), 1)), vec![square(), square()]),
        "std" => (op(|x| x[0].std(0)), vec![line()]),
        "std-rows" => (op(|x| x[0].std_over(1, 0)), vec![square()]),
        "argsort" => (op(|x| x[0].argsort(0)), vec![line()]),
        "sort-rows" => (op(|x| x[0].sort(1)), vec![square()]),
        "top-k" => (op(|x| x[0].top_k(100, 0).0), vec![line()]),
        "top-k-rows" => (op(|x| x[0].top_k(10, 1).0), vec![square()]),
        "median" => (op(|x| x[0].median()), vec![around(1.0, &[MILLION], 1.0)]),
        "quantile-rows" => (op(|x| x[0].quantile_over(1, 0.9)), vec![square()]),
        "searchsorted" => (op(|x| x[0].searchsorted(&x[1], Side::Left)), vec![sorted(SIDE), line()]),
        "searchsorted-long" => (op(|x| x[0].searchsorted(&x[1], Side::Left)), vec![sorted(MILLION), line()]),
        "interp" => (op(|x| x[0].interp(&x[1], &x[2])), vec![line(), sorted(SIDE), floats(&[SIDE], 1.0)]),
        "map-coordinates" => (op(|x| x[0].map_coordinates(&x[1..])), vec![
            square(), around(500.0, &[MILLION], 500.0), around(500.0, &[MILLION], 500.0),
        ]),
        "cummax" => (op(|x| x[0].cummax(0)), vec![line()]),
        "cummax-columns" => (op(|x| x[0].cummax(0)), vec![square()]),
        "logcumsumexp" => (op(|x| x[0].logcumsumexp(0)), vec![line()]),
        "sparse-matmul" => {
            let pattern = mesh();
            (op(move |x| pattern.matmul(&x[0], &x[1])), vec![line(), floats(&[MILLION / 5], 1.0)])
        }
        _ => return None,
    };
    Some((program, DType::F32, inputs))
}
