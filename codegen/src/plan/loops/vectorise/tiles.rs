//! Vectorises two loops together, where the inner one would read across the rows of an operand.
//!
//! The loops go tile by tile, so that each cache line of the operand is fetched once. A square of it is loaded along
//! its own rows, and transposed in registers.
//!
//! ```text
//! for i in 0..1024                          for each square of 8 by 8 positions, at (i, j)
//!   for j in 0..1024                 =>       v0 … v7 = transpose b0[i + 1024*j; 8] … b0[i + 1024*(j + 7); 8]
//!     b1[1024*i + j] = b0[i + 1024*j]         b1[1024*i + j; 8] = v0  …  b1[1024*(i + 7) + j; 8] = v7
//! ```

use hashbrown::HashSet;

use super::{Vector, Vectoriser};
use crate::plan::affine::Affine;
use crate::plan::loops::{Access, Bin, Code, For, Inst, Share, Stmt, Ty, Un, Val};

/// The height of a tile: a cache line of narrow elements. It is up to four times as wide. Every vector's lanes divide it.
pub(crate) const TILE: usize = 16;
/// Smaller loops stay in the first-level cache, and do not repay the code.
const LEAST_AREA: i64 = 4096;
/// The body is written once for each lane. A longer one hides the cost of its loads anyway.
const LONGEST_BODY: usize = 64;

/// Two loops, of which the outer has only the values of a row besides the inner.
pub(super) struct Tiling<'a> {
    rows: &'a For,
    pub columns: &'a For,
    /// The loads that are contiguous along the outer loop.
    across: Vec<(Val, &'a Access)>,
}

impl<'a> Tiling<'a> {
    /// That of `rows`, if it gains from one and its turns can be taken in any order.
    pub fn of(code: &'a Code, rows: &'a For) -> Option<Self> {
        let (Stmt::For(columns), of_row) = rows.body.split_last()? else { return None };
        let [height, width] = [rows, columns].map(|repeat| repeat.end - repeat.start);
        let is_plain = of_row.iter().all(|stmt| matches!(stmt, Stmt::Let(_)))
            && columns.is_innermost()
            && columns.carries.is_empty()
            && of_row.len() + columns.body.len() <= LONGEST_BODY;
        let is_large = height.min(width) >= TILE as i64 && height.saturating_mul(width) >= LEAST_AREA;
        if !is_plain
            || !is_large
            || rows.shared.is_some_and(|share| rows.start != 0 || share.block % TILE as i64 != 0)
        {
            return None;
        }
        let own: HashSet<Val> = of_row.iter().chain(&columns.body).flat_map(Stmt::results).collect();
        let (mut across, mut written) = (Vec::new(), HashSet::new());
        for (stmt, access) in columns.body.iter().filter_map(|stmt| Some((stmt, stmt.access(&code.values)?)))
        {
            let [down, along] = [rows, columns].map(|repeat| access.index.coefficient(repeat.counter));
            let is_affine = !access.operands().any(|term| own.contains(&term));
            match *stmt {
                Stmt::Let(x) if is_affine && down == 1 && along.abs() > 1 => across.push((x, access)),
                Stmt::Let(_) => {}
                _ if is_affine && down.abs() >= along.abs().saturating_mul(width) => {
                    _ = written.insert(access.buffer)
                }
                _ => return None,
            }
        }
        let is_steady = across.iter().all(|(_, access)| !written.contains(&access.buffer));
        (!across.is_empty() && is_steady).then_some(Self { rows, columns, across })
    }
}

impl Vectoriser<'_> {
    pub(super) fn tiled(&mut self, tiling: &Tiling<'_>) {
        let (&Tiling { rows, columns, .. }, tile, lanes) = (tiling, TILE as i64, self.lanes as i64);
        let widths = [4, 3, 2, 1].map(|lines| lines * tile).into_iter();
        let width =
            widths.min_by_key(|width| (columns.end - columns.start) % width).expect("there are widths");
        let [bottom, right] = [(rows, tile), (columns, width)]
            .map(|(repeat, side)| repeat.end - (repeat.end - repeat.start) % side);
        // Made here, they are shared by all the squares.
        for (x, bit) in tiling.across.iter().flat_map(|(x, _)| (0..lanes.ilog2()).map(move |bit| (*x, bit))) {
            self.lacks_bit(self.scalar[x].ty, 1 << bit);
        }
        let shared = self.share(rows);
        self.counting((rows.start, bottom, tile), shared, &mut |this, top| {
            this.counting((columns.start, right, width), None, &mut |this, left| {
                this.counting((0, tile, lanes), None, &mut |this, down| {
                    this.counting((0, width, lanes), None, &mut |this, along| {
                        let [row, column] =
                            [(top, down), (left, along)].map(|(a, b)| Affine::symbol(a).plus_term(b, 1));
                        this.square(tiling, &row, &column);
                    });
                });
            });
        });
        // What is left, at the right and at the bottom, goes row by row.
        for (start, end, first_column) in [(rows.start, bottom, right), (bottom, rows.end, columns.start)] {
            if start < end && first_column < columns.end {
                let mut edge = For { start, end, ..rows.clone() };
                edge.body.pop();
                edge.body.push(Stmt::For(Box::new(For { start: first_column, ..columns.clone() })));
                self.around(&edge);
            }
        }
    }

    /// Writes a loop with a start, an end and a step.
    fn counting(
        &mut self,
        (start, end, step): (i64, i64, i64),
        shared: Option<Share>,
        fill: &mut dyn FnMut(&mut Self, Val),
    ) {
        self.b.open();
        let counter = self.b.fresh(Ty::I64, Inst::Counter);
        fill(self, counter);
        let body = self.b.close();
        self.b.push(Stmt::For(Box::new(For {
            counter,
            start,
            end,
            step,
            shared,
            carries: Vec::new(),
            body,
        })));
    }

    /// The bodies of both loops, for as many rows and columns as there are lanes.
    fn square(&mut self, tiling: &Tiling<'_>, row: &Affine<Val>, column: &Affine<Val>) {
        let (&Tiling { rows, columns, .. }, lanes) = (tiling, self.lanes);
        let vector = |along, first: &Affine<Val>, other: &For, position: &Affine<Val>, k: usize| Vector {
            number: 0,
            within: Some((along, first.clone(), lanes)),
            beside: Some((other.counter, position.clone().shifted(k as i64))),
        };
        let mut squares = Vec::new();
        for &(x, access) in &tiling.across {
            let load = |k: usize| {
                let access = Box::new(self.access(access, &vector(rows, row, columns, column, k)));
                self.b.fresh(self.scalar[x].ty, Inst::Load(access))
            };
            let loaded: Vec<Val> = (0..lanes).map(load).collect();
            squares.push((x, self.transposed(loaded)));
        }
        for k in 0..lanes {
            let vectors = [vector(columns, column, rows, row, k)];
            for stmt in rows.body[..rows.body.len() - 1].iter().chain(&columns.body) {
                match squares.iter().find(|(x, _)| matches!(stmt, Stmt::Let(own) if own == x)) {
                    Some((x, square)) => self.copies[x.index()] = [square[k]].into_iter().collect(),
                    None => self.copy(stmt, &vectors),
                }
            }
        }
    }

    /// Transposes a square, by trading blocks of 1, 2, 4 and 8 lanes across its diagonal.
    fn transposed(&mut self, mut rows: Vec<Val>) -> Vec<Val> {
        for bit in (0..rows.len().ilog2()).map(|power| 1 << power) {
            let stays = self.lacks_bit(self.b[rows[0]].ty, bit);
            for upper in (0..self.lanes).filter(|row| row & bit == 0) {
                let pair = [rows[upper], rows[upper | bit]];
                let [from_upper, from_lower] = pair.map(|row| self.b.un(Un::Swap(bit as u8), row));
                rows[upper] = self.b.select(stays, pair[0], from_lower);
                rows[upper | bit] = self.b.select(stays, from_upper, pair[1]);
            }
        }
        rows
    }

    /// The mask of the lanes of a `ty` whose numbers do not have `bit`.
    fn lacks_bit(&mut self, ty: Ty, bit: usize) -> Val {
        let lane = self.b.pure(ty.integer(), Inst::Position(Box::new(Affine::constant(0)), 1));
        let [bit, zero] = [bit as i64, 0].map(|value| self.b.integer(ty.integer(), value));
        let own = self.b.bin(Bin::And, lane, bit);
        self.b.bin(Bin::Eq, own, zero)
    }
}
