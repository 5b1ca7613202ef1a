//! The reference's solves and factorisations of one matrix, by the textbook's algorithms on [`Jet`]s.
//!
//! A factorisation need only ask whether a whole matrix's delta is absent. So within one matrix, each element
//! of an operand has an optional path to each element of the result. Between matrices there is none.

use super::ball::{Ball, ROUNDING};
use super::jet::Jet;
use super::program::Linalg;
use super::total::Total;

/// A pivot that is smaller than this may be taken for 0, or loses too many digits.
const LEAST_PIVOT: f64 = 1e-3;

type Rows = Vec<Vec<Jet>>;

enum Failure {
    /// Every algorithm fails, and every element of the result is this.
    Certain(f64),
    /// The result depends on the algorithm.
    Unknown,
}

/// The result's elements, for operands with `side` rows of `side` elements.
pub fn apply(op: Linalg, side: usize, operands: &[Vec<Jet>]) -> Vec<Jet> {
    let rows = |elements: &[Jet]| Rows::from_iter(elements.chunks(side).map(<[Jet]>::to_vec));
    let mut a = rows(&operands[0]);
    if matches!(op, Linalg::SolveLower | Linalg::Cholesky) {
        a.iter_mut().enumerate().for_each(|(i, row)| row[i + 1..].fill(0.0.into()));
    }
    let read = Vec::from_iter(a.iter().flatten().chain(operands[1..].iter().flatten()).cloned());
    let identity =
        || Rows::from_iter((0..side).map(|i| (0..side).map(|j| f64::from(i == j).into()).collect()));
    let result = match op {
        Linalg::Cholesky if read.iter().any(|x| x.value.is_nan()) => Err(Failure::Certain(f64::NAN)),
        _ if read.iter().any(|x| !x.value.is_finite()) => Err(Failure::Unknown),
        Linalg::Solve => solve(a, rows(&operands[1])),
        Linalg::SolveLower => substitute(&a, rows(&operands[1])),
        Linalg::Inv => solve(a, identity()),
        Linalg::Cholesky => cholesky(a),
        Linalg::Det => Ok(vec![vec![determinant(&a)]]),
        Linalg::LnAbsDet if has_zero_line(&a) => Err(Failure::Certain(f64::NEG_INFINITY)),
        Linalg::LnAbsDet => pivot(&determinant(&a)).map(|det| vec![vec![det.abs().ln()]]),
    };
    let count = if matches!(op, Linalg::Det | Linalg::LnAbsDet) { 1 } else { side * side };
    match result {
        Ok(rows) => {
            let all = || rows.iter().flatten();
            let largest =
                |all: &mut dyn Iterator<Item = &Jet>| all.fold(1.0, |most, x| x.value.centre.abs().max(most));
            // Another algorithm rounds where this one is exact.
            let error = ROUNDING * largest(&mut all()) * largest(&mut read.iter()).powi(side as i32);
            let mixture = Jet::mixture(read.iter().map(|x| (x, 1.0.into())));
            all()
                .map(|z| z.mixed_with(&mixture, Total::OPTIONAL).with_value(z.value.blurred(error)))
                .collect()
        }
        Err(Failure::Certain(value)) => vec![Jet::open(Ball::from(value), &read); count],
        Err(Failure::Unknown) => vec![Jet::unknown(); count],
    }
}

fn has_zero_line(a: &Rows) -> bool {
    let is_zero = |x: &Jet| x.value.is_exactly(0.0);
    (0..a.len()).any(|k| a[k].iter().all(is_zero) || a.iter().all(|row| is_zero(&row[k])))
}

fn pivot(x: &Jet) -> Result<Jet, Failure> {
    if x.value.centre.abs() > LEAST_PIVOT { Ok(x.clone()) } else { Err(Failure::Unknown) }
}

/// `row − factor · other`.
fn reduced(row: &[Jet], factor: &Jet, other: &[Jet]) -> Vec<Jet> {
    row.iter().zip(other).map(|(x, y)| x - &(factor * y)).collect()
}

/// Forward substitution, for a lower triangular `a`.
fn substitute(a: &Rows, mut b: Rows) -> Result<Rows, Failure> {
    for i in 0..a.len() {
        let rest = (0..i).fold(b[i].clone(), |row, k| reduced(&row, &a[i][k], &b[k]));
        let divisor = pivot(&a[i][i])?;
        b[i] = rest.iter().map(|x| x / &divisor).collect();
    }
    Ok(b)
}

/// Clears the upper triangle from the last column on, with row pivots, and then substitutes.
fn solve(mut a: Rows, mut b: Rows) -> Result<Rows, Failure> {
    if has_zero_line(&a) {
        return Err(Failure::Certain(f64::NAN));
    }
    for k in (0..a.len()).rev() {
        let size = |i: &usize| a[*i][k].value.centre.abs();
        let best = (0..=k).max_by(|i, j| size(i).total_cmp(&size(j))).expect("there is a row");
        a.swap(k, best);
        b.swap(k, best);
        for i in 0..k {
            let factor = &a[i][k] / &pivot(&a[k][k])?;
            (a[i], b[i]) = (reduced(&a[i], &factor, &a[k]), reduced(&b[i], &factor, &b[k]));
        }
    }
    substitute(&a, b)
}

fn cholesky(mut l: Rows) -> Result<Rows, Failure> {
    for [i, j] in (0..l.len()).flat_map(|i| (0..=i).map(move |j| [i, j])) {
        let rest = (0..j).fold(l[i][j].clone(), |rest, k| &rest - &(&l[i][k] * &l[j][k]));
        l[i][j] = match rest.value {
            _ if j < i => &rest / &l[j][j],
            x if x.centre < -LEAST_PIVOT || (i == 0 && x.is_exactly(0.0)) => {
                return Err(Failure::Certain(f64::NAN));
            }
            _ => pivot(&rest)?.sqrt(),
        };
    }
    Ok(l)
}

/// Expands by the first row. It divides by nothing, so it is right at singular matrices too.
fn determinant(a: &[Vec<Jet>]) -> Jet {
    let term = |j: usize| {
        let minor = Rows::from_iter(a[1..].iter().map(|row| [&row[..j], &row[j + 1..]].concat()));
        &(&a[0][j] * &[1.0, -1.0][j % 2].into()) * &determinant(&minor)
    };
    if a.len() == 1 { a[0][0].clone() } else { Jet::sum((0..a.len()).map(term)) }
}
