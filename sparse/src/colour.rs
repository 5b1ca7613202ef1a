//! Groups columns that share no row, so that one product gives the entries of them all.
//!
//! A long row would need a colour for each of its entries. So the longest rows are left to reverse mode,
//! and are grouped in the same way among themselves.

use smallvec::SmallVec;

use crate::Pattern;

/// A group for each line of a matrix.
pub struct Colouring {
    /// For each line, its group, or −1 if no entry is taken from it.
    pub colours: Vec<i32>,
    /// The number of groups.
    pub count: usize,
}

/// How to get the entries of a Jacobian from its products with groups of columns and groups of rows.
pub struct Plan {
    /// The entries, column by column.
    pub columns: Pattern,
    /// Of the columns: each group takes a forward product.
    pub forward: Colouring,
    /// Of the rows: each group takes a reverse product.
    pub reverse: Colouring,
    /// For each entry, its position in the forward products and then the reverse ones, laid end to end.
    pub sources: Vec<i64>,
}

impl Plan {
    /// The plan for a matrix with these rows.
    pub fn new(rows: &Pattern) -> Self {
        let (columns, is_reverse) = (rows.transposed(), long_rows(rows));
        let forward = Colouring::greedy(&columns, |_, row| !is_reverse[row]);
        let reverse = Colouring::greedy(rows, |row, _| is_reverse[row]);
        let source = |column: usize, row: usize| match is_reverse[row] {
            false => forward.colours[column] as usize * rows.lines() + row,
            true => forward.count * rows.lines() + reverse.colours[row] as usize * rows.width + column,
        };
        let entries =
            (0..rows.width).flat_map(|column| columns.line(column).iter().map(move |&row| (column, row)));
        let sources = entries.map(|(column, row)| source(column, row) as i64).collect();
        Self { columns, forward, reverse, sources }
    }
}

/// Which rows to leave to reverse mode: as many of the longest as make the fewest colours possible.
fn long_rows(rows: &Pattern) -> Vec<bool> {
    // One row is a gradient. Taken in reverse, it has the roundings and the range of the eager one.
    if rows.lines() == 1 {
        return vec![true];
    }
    let mut order: Vec<usize> = (0..rows.lines()).collect();
    order.sort_by_key(|&row| std::cmp::Reverse(rows.line(row).len()));
    let longest_after = |taken: usize| order.get(taken).map_or(0, |&row| rows.line(row).len());
    let (mut heights, mut tallest, mut best) = (vec![0; rows.width], 0, (longest_after(0), 0));
    for (taken, &row) in (1..).zip(&order) {
        for &column in rows.line(row) {
            heights[column] += 1;
            tallest = tallest.max(heights[column]);
        }
        best = best.min((tallest + longest_after(taken), taken));
    }
    let mut is_long = vec![false; rows.lines()];
    order[..best.1].iter().for_each(|&row| is_long[row] = true);
    is_long
}

impl Colouring {
    /// Gives each line the first colour that no line has yet with which it shares a `wanted` place.
    fn greedy(pattern: &Pattern, wanted: impl Fn(usize, usize) -> bool) -> Self {
        const BITS: usize = u64::BITS as usize;
        // For each place, a bit for each colour that has an entry there.
        let mut taken = vec![SmallVec::<[u64; 1]>::new(); pattern.width];
        let mut colouring = Self { colours: vec![-1; pattern.lines()], count: 0 };
        for line in 0..pattern.lines() {
            let places = || pattern.line(line).iter().copied().filter(|&place| wanted(line, place));
            if places().next().is_none() {
                continue;
            }
            let word = |k: usize| places().fold(0, |bits, place| bits | taken[place].get(k).unwrap_or(&0));
            let free = |k: usize| {
                Some(word(k)).filter(|&bits| bits != u64::MAX).map(|bits| (k, bits.trailing_ones()))
            };
            let (word, bit) = (0..).find_map(free).expect("only so many colours are taken");
            for place in places() {
                let words = taken[place].len().max(word + 1);
                taken[place].resize(words, 0);
                taken[place][word] |= 1 << bit;
            }
            let colour = word * BITS + bit as usize;
            (colouring.colours[line], colouring.count) = (colour as i32, colouring.count.max(colour + 1));
        }
        colouring
    }
}
