//! What a solve knows of a square pattern before it has values: the compressed columns, and their symmetry.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::columns::{Columns, NoMemory, zeroed};
#[cfg(feature = "faer")]
use super::supernodal::Symbolic;

/// An analysed pattern.
pub(super) struct Structure {
    /// The rows and the columns of the entries, as they were given.
    given: [Vec<i64>; 2],
    pub columns: Columns,
    /// The place of each entry.
    pub places: Vec<usize>,
    /// See [`Columns::mirrors`].
    #[cfg(feature = "faer")]
    pub mirrors: Option<Vec<usize>>,
    #[cfg(feature = "faer")]
    pub symbolic: Symbolic,
    factorisations: AtomicUsize,
}

impl Structure {
    /// `None` if an entry is outside the matrix, or there are too few to reach every row.
    pub fn new(order: usize, rows: &[i64], columns: &[i64]) -> Result<Option<Self>, NoMemory> {
        let is_inside = |&index: &i64| usize::try_from(index).is_ok_and(|index| index < order);
        if rows.len() < order || !rows.iter().chain(columns).all(is_inside) {
            return Ok(None);
        }
        let by_row = sorted_by(rows, order, 0..rows.len())?;
        let (mut compressed, mut places) =
            (Columns { starts: zeroed(order + 1)?, rows: Vec::new() }, zeroed(rows.len())?);
        compressed.rows.try_reserve_exact(rows.len())?;
        let mut last = None;
        for entry in sorted_by(columns, order, by_row.into_iter())? {
            let (row, column) = (rows[entry] as usize, columns[entry] as usize);
            if last.replace((row, column)) != Some((row, column)) {
                compressed.rows.push(row);
                compressed.starts[column + 1] += 1;
            }
            places[entry] = compressed.rows.len() - 1;
        }
        compressed.rows.shrink_to_fit();
        (0..order).for_each(|column| compressed.starts[column + 1] += compressed.starts[column]);
        Ok(Some(Self {
            given: [rows.to_vec(), columns.to_vec()],
            #[cfg(feature = "faer")]
            mirrors: compressed.mirrors()?,
            #[cfg(feature = "faer")]
            symbolic: Symbolic::default(),
            columns: compressed,
            places,
            factorisations: AtomicUsize::new(0),
        }))
    }

    pub fn is_of(&self, order: usize, rows: &[i64], columns: &[i64]) -> bool {
        self.columns.order() == order && self.given[0] == rows && self.given[1] == columns
    }

    /// For each place, the sum of `term` over the values of its entries.
    pub fn sums(&self, values: &[f64], term: impl Fn(f64) -> f64) -> Result<Vec<f64>, NoMemory> {
        let mut sums = zeroed(self.columns.rows.len())?;
        self.places.iter().zip(values).for_each(|(&place, &value)| sums[place] += term(value));
        Ok(sums)
    }

    pub fn count_factorisation(&self) {
        self.factorisations.fetch_add(1, Ordering::Relaxed);
    }

    pub fn factorisations(&self) -> usize {
        self.factorisations.load(Ordering::Relaxed)
    }
}

/// All the `entries`, sorted stably by their `keys`, which are less than `order`.
fn sorted_by(
    keys: &[i64],
    order: usize,
    entries: impl Iterator<Item = usize>,
) -> Result<Vec<usize>, NoMemory> {
    let (mut next, mut sorted) = (zeroed::<usize>(order + 1)?, zeroed(keys.len())?);
    keys.iter().for_each(|&key| next[key as usize + 1] += 1);
    (0..order).for_each(|key| next[key + 1] += next[key]);
    for entry in entries {
        let position = &mut next[keys[entry] as usize];
        sorted[*position] = entry;
        *position += 1;
    }
    Ok(sorted)
}
