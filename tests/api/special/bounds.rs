//! The bounds of `docs/accuracy.md`, against mpmath. `WENGERT_SPECIAL_REFERENCE` names a longer file of points.

use std::collections::BTreeMap;

use wengert::prelude::*;

use super::{FUNCTIONS, Function, partial};
use crate::common::values;

/// The operands at a point, and what is wanted there as `[high, low]` or `[high, low, scale]`.
struct Row {
    operands: Vec<f64>,
    wanted: Vec<Vec<f64>>,
}

fn rows(text: &str) -> BTreeMap<(&str, &str), Vec<Row>> {
    let numbers = |text: &str, gap| text.split(gap).map(|number| number.parse().unwrap()).collect();
    let mut rows = BTreeMap::<_, Vec<Row>>::new();
    for line in text.lines() {
        let (head, wanted) = line.split_once(" : ").unwrap();
        let [name, dtype, operands] = head.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap();
        let wanted = wanted.split(' ').map(|entry| numbers(entry, ',')).collect();
        rows.entry((name, dtype)).or_default().push(Row { operands: numbers(operands, ' '), wanted });
    }
    rows
}

/// The error in units of the last place of the scale. It is 0 for what the dtype can barely hold, or cannot.
fn ulps(dtype: DType, got: f64, wanted: &[f64]) -> f64 {
    let (epsilon, range) =
        if dtype == DType::F32 { (f32::EPSILON.into(), 1e-33..1e36) } else { (f64::EPSILON, 1e-290..1e300) };
    let scale = wanted.get(2).unwrap_or(&wanted[0]).abs();
    let error = (got - wanted[0] - wanted[1]).abs() / (scale.log2().floor().exp2() * epsilon);
    match () {
        () if !range.contains(&scale) => 0.0,
        () if error.is_nan() => f64::INFINITY,
        () => error,
    }
}

/// The greatest error of each order, and where it is.
fn worst(f: Function, dtype: DType, rows: &[Row]) -> [(f64, &[f64]); 3] {
    let count = rows[0].operands.len();
    let column = |k: usize| tensor(rows.iter().map(|row| row.operands[k]).collect::<Vec<_>>()).cast(dtype);
    let operands: Vec<Tensor> = (0..count).map(column).collect();
    let seconds = (0..count).flat_map(|i| (i..count).map(move |j| vec![i, j]));
    let derivatives = [vec![]].into_iter().chain((0..count).map(|k| vec![k])).chain(seconds);
    let mut worst = [(0.0, &[][..]); 3];
    for (place, by) in derivatives.enumerate() {
        for (row, got) in rows.iter().zip(values(&partial(f, &by, &operands))) {
            let error = ulps(dtype, got, &row.wanted[place]);
            if error > worst[by.len()].0 {
                worst[by.len()] = (error, &row.operands);
            }
        }
    }
    worst
}

/// The value, the slopes and the second derivatives, each in `f32` and then `f64`.
fn documented(name: &str) -> Vec<f64> {
    let label = match name.strip_prefix("polygamma") {
        Some(order) => format!("| `x.polygamma({order})`"),
        None if name.contains("inc") && name != "sinc" => format!("| `{name}("),
        None => format!("| `x.{name}("),
    };
    let row = include_str!("../../../docs/accuracy.md").lines().find(|line| line.starts_with(&label));
    row.unwrap_or_default().split('|').filter_map(|cell| cell.trim().parse().ok()).collect()
}

#[test]
fn functions_and_derivatives_keep_their_bounds() {
    let longer =
        std::env::var("WENGERT_SPECIAL_REFERENCE").map(|path| std::fs::read_to_string(path).unwrap());
    let (rows, mut beyond) = (rows(longer.as_deref().unwrap_or(include_str!("reference.txt"))), Vec::new());
    assert_eq!(rows.len(), 2 * FUNCTIONS.len());
    for &(name, _, f) in FUNCTIONS {
        let [single, double] = [(DType::F32, "f32"), (DType::F64, "f64")]
            .map(|(dtype, key)| worst(f, dtype, &rows[&(name, key)]));
        let found: Vec<_> = single.into_iter().zip(double).flat_map(<[_; 2]>::from).collect();
        println!("{name:14} {:.1?}", found.iter().map(|(error, _)| error).collect::<Vec<_>>());
        let bounds = documented(name);
        for (column, (error, operands)) in found.into_iter().enumerate() {
            if bounds.get(column).is_none_or(|&bound| error > bound) {
                beyond.push(format!("{name}, column {column}: {error:.1} at {operands:?}"));
            }
        }
    }
    assert!(beyond.is_empty(), "{beyond:#?}");
}
