//! The product of a sparse matrix and a vector, by compressed rows. Threads share the rows, which they cannot in a scatter.
//!
//! Only the value comes from the kernel. Derivatives are composed, so they keep absent elements and patterns of sparsity.

use smallvec::smallvec;
use wengert_ir::library::{Declaration, Signature, Slot};
use wengert_ir::{DType, Float, Library, Result};
use wengert_kernels::library::{Job, Kernel, each_part};
use wengert_kernels::sparse::Summand;
use wengert_tape::seam::compose::{primitive, raise};
use wengert_tape::seam::declare::{
    ABSENT, Decomposition, Definition, Delta, Deltas, Form, Point, Rule, Saves, X, Y, each_wanted, only,
    sum_of,
};
use wengert_tape::{Tensor, tensor};

use super::product::{add_rows, rows_at};

const ROWS: usize = 2;
const COLUMNS: usize = 3;
const ENDS: usize = 4;

/// `(values, x, rows, columns, ends)`: the matrix with `values[k]` at `(rows[k], columns[k])`, times the vector `x`.
///
/// The rows rise, and `ends` says where each one stops among the entries. If they disagree the result is unspecified.
pub(super) static SPARSE_MATVEC: Declaration = Declaration {
    name: "sparse_matvec",
    signature: Signature {
        takes: DType::is_wide_float,
        operands: &[
            Slot::of("e"),
            Slot::of("n"),
            Slot::typed(DType::I32, "e"),
            Slot::typed(DType::I32, "e"),
            Slot::typed(DType::I32, "m"),
        ],
        results: &[Slot::of("m")],
        linear_in: Some(1),
        ..Signature::MATRIX
    },
    kernel: &Kernel(|job| match job.operand_type(0).dtype.float().expect("it takes floats") {
        Float::F32 => multiply::<f32>(job),
        Float::F64 => multiply::<f64>(job),
    }),
    definition: &Definition {
        rule: Some(Rule {
            saves: X
                .and(Y)
                .and(Saves::of_operand(ROWS))
                .and(Saves::of_operand(COLUMNS))
                .and(Saves::of_operand(ENDS)),
            forward,
            reverse: Some(reverse),
        }),
        decomposition: Some(Decomposition { most_unrolled: 0, write: decompose }),
    },
};

/// The entries of a pattern, row by row.
pub(super) struct ByRows {
    /// The entry that comes at each position, unless they were given in this order.
    order: Option<Tensor>,
    /// The last three operands of [`SPARSE_MATVEC`].
    places: [Tensor; 3],
}

impl ByRows {
    /// Whether the kernel can index such a matrix, and is quicker on it than code that fuses.
    pub fn suits(entries: usize, [height, width]: [usize; 2]) -> bool {
        const FEWEST_ENTRIES: usize = 2048;
        entries >= FEWEST_ENTRIES.max(height / 2) && i32::try_from(entries.max(height).max(width)).is_ok()
    }

    /// For a pattern that [suits](Self::suits).
    pub fn new(rows: &[usize], columns: &[usize], height: usize) -> Self {
        let mut next = vec![0_i32; height];
        rows.iter().for_each(|&row| next[row] += 1);
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let mut order = vec![0; rows.len()];
        for (entry, &row) in rows.iter().enumerate() {
            order[next[row] as usize] = entry as i32;
            next[row] += 1;
        }
        let in_order = |list: &[usize]| {
            tensor(order.iter().map(|&entry| list[entry as usize] as i32).collect::<Vec<_>>())
        };
        let places = [in_order(rows), in_order(columns), tensor(next)];
        Self { order: (!rows.is_sorted()).then(|| tensor(order)), places }
    }

    /// The product of `values` and `x`, which are columns with as many leading axes.
    pub fn times(&self, values: Tensor, x: &Tensor) -> Result<Tensor> {
        let rank = x.rank()? - 1;
        let values = match &self.order {
            Some(order) => rows_at(values, &raise(order.clone(), rank))?,
            None => values,
        };
        let [rows, columns, ends] = self.places.clone().map(|indices| raise(indices, rank));
        Ok(primitive(SPARSE_MATVEC.op().into(), [values.squeeze(-1), x.squeeze(-1), rows, columns, ends])
            .expand_dims(-1))
    }
}

fn multiply<T: Summand>(job: &mut Job<'_>) -> Result<()> {
    let cost = job.last_len(0).saturating_mul(32);
    let row_cost = 8 + cost / job.last_len(ENDS);
    job.each_slice(cost, |(), item, sums: &mut [T]| {
        let (values, x, columns, ends) = (item.get(0), item.get(1), item.get(COLUMNS), item.get::<i32>(ENDS));
        each_part(sums, row_cost, &|first, sums| {
            let start = first.checked_sub(1).map_or(0, |before| ends[before]);
            T::multiply_rows(values, columns, (start, &ends[first..]), x, sums);
        });
        Some(())
    })
}

/// The element of the vectors `x` that each entry's index names.
fn at_entries(x: &Tensor, indices: &Tensor) -> Result<Tensor> {
    Ok(rows_at(x.expand_dims(-1), indices)?.squeeze(-1))
}

/// Vectors that are as long as `like`'s and start as `start`, with each of the `terms` added at its index.
fn summed(terms: &Tensor, indices: &Tensor, like: &Tensor, start: f64) -> Result<Tensor> {
    Ok(add_rows(terms.expand_dims(-1), indices, like.dim(-1), start)?.squeeze(-1))
}

fn decompose(_: Library, _: Form, x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![summed(&(&x[0] * at_entries(&x[1], &x[COLUMNS])?), &x[ROWS], &x[ENDS], 0.0)?])
}

fn forward(at: &Point, tangents: Deltas) -> Result<Deltas> {
    let (values, x, columns) = (at.operand(0), at.operand(1), at.operand(COLUMNS));
    let terms = sum_of(tangents, |k, d| match k {
        0 => Ok(d.times(at_entries(x, columns)?)),
        _ => Ok(Delta::new(at_entries(&d.tensor, columns)?, d.is_marked).times(values.clone())),
    })?;
    let sums = summed(&terms.into_marked(), at.operand(ROWS), at.operand(ENDS), ABSENT)?;
    Ok(smallvec![Some(Delta::new(sums, true))])
}

fn reverse(at: &Point, cotangents: Deltas) -> Result<Deltas> {
    let (values, x, columns, d) = (at.operand(0), at.operand(1), at.operand(COLUMNS), only(cotangents));
    let of_entries = Delta::new(at_entries(&d.tensor, at.operand(ROWS))?, d.is_marked);
    each_wanted(at, &of_entries, |k, d| match k {
        0 => Ok(d.times(at_entries(x, columns)?)),
        _ => Ok(Delta::new(summed(&d.times(values.clone()).into_marked(), columns, x, ABSENT)?, true)),
    })
}
