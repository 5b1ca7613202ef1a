//! Products whose results pass through a thread arena.

use wengert_ir::{Binary, Builder, DType, Op, Reduction, Scalar, Type};

use crate::disagreement;
use crate::random::Random;

/// `max(x w, 0)`, less its rows' greatest, times `v`; and the sums of its columns if it `has_totals`.
#[test]
fn blocks_of_rows_and_of_batches_keep_their_places() {
    let mut random = Random(2);
    for (rows, has_totals) in
        [(&[1000][..], false), (&[1283], true), (&[4099], false), (&[7, 90], false), (&[37, 33], true)]
    {
        let (batch, last) = (&rows[..rows.len() - 1], rows.len());
        let shapes = [[rows, &[40]].concat(), [batch, &[40, 150]].concat(), [batch, &[150, 21]].concat()];
        let mut b = Builder::new(shapes.map(|shape| Type::new(DType::F64, shape)));
        let params: Vec<_> = b.params().collect();
        let mut push = |op, operands: &[_]| b.push(op, operands, None).unwrap()[0];
        let (hidden, zero) = (push(Op::MatMul, &params[..2]), push(Op::Scalar(Scalar::F64(0.0)), &[]));
        let active = push(Op::Binary(Binary::Max), &[hidden, zero]);
        let greatest =
            push(Op::Reduce { kind: Reduction::Max, axes: [last].into_iter().collect() }, &[active]);
        let column = push(Op::Reshape(rows.iter().chain(&[1]).map(|&len| len.into()).collect()), &[greatest]);
        let shifted = push(Op::Binary(Binary::Sub), &[active, column]);
        let mut results = vec![push(Op::MatMul, &[shifted, params[2]])];
        results.extend(
            has_totals.then(|| {
                push(Op::Reduce { kind: Reduction::Sum, axes: [0].into_iter().collect() }, &[shifted])
            }),
        );

        let function = b.finish("f", results).unwrap();
        let input = |ty| random.array(ty, |random| Scalar::I64(random.below(19) as i64 - 9));
        assert_eq!(
            disagreement(&function, &function.param_types().iter().map(input).collect::<Vec<_>>()),
            None,
            "{rows:?}"
        );
    }
}
