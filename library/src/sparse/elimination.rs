//! Sparse LU by plain elimination with row pivoting, one column at a time (Gilbert and Peierls).
//!
//! It decides the matrices that faer's factorisations leave in doubt, and serves for all in a build without faer.

use super::columns::{Columns, NoMemory, Solver, zeroed};

/// The entries of a triangular factor that are off its diagonal, column by column, each with its row.
struct Triangle {
    starts: Vec<usize>,
    entries: Vec<(usize, f64)>,
}

impl Triangle {
    fn new() -> Self {
        Self { starts: vec![0], entries: Vec::new() }
    }

    fn column(&self, step: usize) -> &[(usize, f64)] {
        &self.entries[self.starts[step]..self.starts[step + 1]]
    }

    /// Appends a column of at most `most` entries.
    fn push(&mut self, most: usize, entries: impl Iterator<Item = (usize, f64)>) -> Result<(), NoMemory> {
        self.entries.try_reserve(most)?;
        self.entries.extend(entries);
        self.starts.push(self.entries.len());
        Ok(())
    }
}

/// `a[rows[i]][columns[j]] = (L U)[i][j]`.
pub(super) struct Eliminated {
    /// Its diagonal is ones, and its rows are numbered as the matrix's are.
    lower: Triangle,
    upper: Triangle,
    pivots: Vec<f64>,
    rows: Vec<usize>,
    columns: Vec<usize>,
    /// Whether some pivot is so small beside the terms that it is the sum of that it may be their rounding error.
    pub has_lost_a_pivot: bool,
}

/// Finds the rows in which a column can be nonzero once the earlier steps have been applied to it.
struct Search {
    /// The step at which each row became a pivot's, if it has.
    steps: Vec<Option<usize>>,
    is_reached: Vec<bool>,
    /// Each comes after all the rows that its step changes.
    reached: Vec<usize>,
    /// The path from the root, with the number of each row's entries that have been followed.
    path: Vec<(usize, usize)>,
}

impl Search {
    fn reach(&mut self, root: usize, lower: &Triangle) {
        self.enter(root);
        while let Some((row, followed)) = self.path.pop() {
            match self.steps[row].and_then(|step| lower.column(step).get(followed)) {
                Some(&(next, _)) => {
                    self.path.push((row, followed + 1));
                    self.enter(next);
                }
                None => self.reached.push(row),
            }
        }
    }

    fn enter(&mut self, row: usize) {
        if !std::mem::replace(&mut self.is_reached[row], true) {
            self.path.push((row, 0));
        }
    }
}

impl Eliminated {
    /// Eliminates the columns in this `order`. `None` if a pivot is 0 or not finite.
    pub fn new(matrix: &Columns, values: &[f64], order: Vec<usize>) -> Result<Option<Self>, NoMemory> {
        let n = order.len();
        let (mut lower, mut upper, mut pivots, mut rows) =
            (Triangle::new(), Triangle::new(), Vec::new(), Vec::new());
        let mut search =
            Search { steps: zeroed(n)?, is_reached: zeroed(n)?, reached: Vec::new(), path: Vec::new() };
        // The column in hand, and what each element would be if none of its terms cancelled.
        let (mut x, mut sizes, mut has_lost_a_pivot) = (zeroed::<f64>(n)?, zeroed::<f64>(n)?, false);
        for (step, &column) in order.iter().enumerate() {
            for place in matrix.places(column) {
                let row = matrix.rows[place];
                (x[row], sizes[row]) = (values[place], values[place].abs());
                search.reach(row, &lower);
            }
            let Search { steps, is_reached, reached, .. } = &mut search;
            for &row in reached.iter().rev() {
                for &(below, multiplier) in steps[row].map_or(&[][..], |step| lower.column(step)) {
                    x[below] -= multiplier * x[row];
                    sizes[below] += multiplier.abs() * sizes[row];
                }
            }
            let candidates = || reached.iter().copied().filter(|&row| steps[row].is_none());
            let greatest = candidates().max_by(|&a, &b| x[a].abs().total_cmp(&x[b].abs()));
            let Some(chosen) = greatest.filter(|&row| x[row] != 0.0 && x[row].is_finite()) else {
                return Ok(None);
            };
            let pivot = x[chosen];
            has_lost_a_pivot |= pivot.abs() <= n as f64 * f64::EPSILON * sizes[chosen];
            // A true division makes the multiplier of an equal row exactly 1.
            lower.push(
                reached.len(),
                candidates().filter(|&row| row != chosen).map(|row| (row, x[row] / pivot)),
            )?;
            upper.push(reached.len(), reached.iter().filter_map(|&row| Some((steps[row]?, x[row]))))?;
            steps[chosen] = Some(step);
            rows.push(chosen);
            pivots.push(pivot);
            reached.drain(..).for_each(|row| (x[row], sizes[row], is_reached[row]) = (0.0, 0.0, false));
        }
        Ok(Some(Self { lower, upper, pivots, rows, columns: order, has_lost_a_pivot }))
    }

    /// `y` is a workspace, with an element for each step.
    fn substitute(&self, x: &mut [f64], y: &mut [f64]) {
        for (step, &row) in self.rows.iter().enumerate() {
            y[step] = x[row];
            self.lower.column(step).iter().for_each(|&(below, entry)| x[below] -= entry * y[step]);
        }
        for (step, &column) in self.columns.iter().enumerate().rev() {
            x[column] = y[step] / self.pivots[step];
            self.upper.column(step).iter().for_each(|&(above, entry)| y[above] -= entry * x[column]);
        }
    }

    /// As [`substitute`](Self::substitute), for the transposed matrix.
    fn substitute_transposed(&self, x: &mut [f64], y: &mut [f64]) {
        let dot =
            |entries: &[(usize, f64)], x: &[f64]| entries.iter().map(|&(k, entry)| entry * x[k]).sum::<f64>();
        for (step, &column) in self.columns.iter().enumerate() {
            y[step] = (x[column] - dot(self.upper.column(step), y)) / self.pivots[step];
        }
        for (step, &row) in self.rows.iter().enumerate().rev() {
            x[row] = y[step] - dot(self.lower.column(step), x);
        }
    }
}

impl Solver for Eliminated {
    fn solve(&self, sides: &mut [f64], is_transposed: bool) -> Result<(), NoMemory> {
        let substitute = if is_transposed { Self::substitute_transposed } else { Self::substitute };
        let mut workspace = zeroed(self.rows.len())?;
        sides.chunks_exact_mut(self.rows.len()).for_each(|side| substitute(self, side, &mut workspace));
        Ok(())
    }

    fn bytes(&self) -> usize {
        16 * (self.lower.entries.len() + self.upper.entries.len()) + 40 * self.rows.len()
    }
}
