//! Lets the body of a scan read and write its rows where they lie.
//!
//! A row that is looked up at the counter becomes one more parameter, and a row that is stacked becomes the result
//! in place of its stack. Each turn begins by pointing these at their rows.
//!
//! ```text
//! %5 = lookup(%xs, %i)                  %5 = param 4        b5 points at xs[i]
//! %6 = matmul(%5, %w)           =>      %6 = matmul(%5, %w)
//! %7 = update(%ys, %6, %i)              return %6           b6 points at ys[i]
//! ```

use wengert_ir::{Binary, Combine, Scalar};

use crate::plan::affine::row_major;
use crate::plan::graph::{Id, Kind, Map, PerNode, Region, Window, flat, identity, prune};

/// A contiguous part of a parameter, at a position that another parameter counts.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub table: usize,
    pub counter: usize,
    /// The first element is at `offset + counter * pitch`.
    pub offset: i64,
    pub pitch: i64,
}

/// A loop's body, with its rows as parameters and results.
pub(super) struct ByRows {
    pub body: Region,
    /// One for each new parameter, with the node that it is.
    pub read: Vec<(Id, Row)>,
    /// Each takes the place of the carry that it is a row of.
    pub written: Vec<(Id, Row)>,
}

/// Rewrites a `body` that has so many `params`, unless it has no rows in memory.
pub(super) fn by_rows(body: &Region, params: usize) -> Option<ByRows> {
    let mut readers = PerNode::filled(body, 0u32);
    body.nodes.iter().flat_map(|node| &node.operands).chain(&body.results).for_each(|id| readers[id] += 1);
    let read: Vec<(Id, Row)> = body.ids().filter_map(|id| Some((id, row_read(body, id)?))).collect();
    let written: Vec<(Id, Row)> =
        (0..body.results.len()).filter_map(|k| row_written(body, &readers, k)).collect();
    if read.is_empty() && written.is_empty() {
        return None;
    }
    let mut body = Region { nodes: body.nodes.clone(), results: body.results.clone() };
    for (position, &(id, _)) in (params..).zip(&read) {
        body[id].kind = Kind::Param(position);
        body[id].operands.clear();
    }
    written.iter().for_each(|&(values, row)| body.results[row.table] = values);
    Some(ByRows { body: prune(body), read, written })
}

/// The row of a capture that `id` looks up, if it does.
fn row_read(body: &Region, id: Id) -> Option<Row> {
    let (Kind::Lookup(window), &[table, positions]) = (&body[id].kind, &body[id].operands[..]) else {
        return None;
    };
    // A carry may be overwritten during the turn.
    row(body, window, table, positions).filter(|row| row.table >= body.results.len())
}

/// The values that the carry `position` gets as a new row, if they can be computed there.
fn row_written(body: &Region, readers: &PerNode<u32>, position: usize) -> Option<(Id, Row)> {
    let id = body.results[position];
    let (Kind::Update(update), &[stack, values, positions]) = (&body[id].kind, &body[id].operands[..]) else {
        return None;
    };
    let (row, values) = (row(body, &update.window, stack, positions)?, body.whole(values));
    let is_private = row.table == position && readers[id] == 1 && readers[stack] == 1;
    // What has memory of its own anyway is better stored again by a loop that has it in a register.
    let has_memory = matches!(body[values].kind, Kind::Param(_)) || body.results.contains(&values);
    let is_plain = update.combine == Combine::Replace && matches!(body[stack].kind, Kind::Param(_));
    (is_private && is_plain && !has_memory && !body[values].is_in_registers()).then_some((values, row))
}

/// The part of `table` that a window reaches, if that is a row which is too large for registers.
fn row(body: &Region, window: &Window, table: Id, positions: Id) -> Option<Row> {
    let (shape, within) = (&body[positions].shape, &body[table].shape);
    let Kind::Param(position) = body[body.whole(table)].kind else { return None };
    if body[positions].is_in_registers() || flat(&window.view, within) != flat(&identity(shape), shape) {
        return None;
    }
    let ((counter, distance), pitch) = (counted(body, body.base(positions))?, row_major(within)[window.axis]);
    Some(Row { table: position, counter, offset: distance * pitch, pitch })
}

/// The scalar parameter that `id` is at a fixed distance from, and that distance.
fn counted(body: &Region, id: Id) -> Option<(usize, i64)> {
    match (&body[id].kind, &body[id].operands[..]) {
        (&Kind::Param(position), _) if body[id].shape.is_empty() => Some((position, 0)),
        (Kind::Map(Map::Binary(Binary::Sub)), &[counter, step]) => {
            let Kind::Scalar(Scalar::I64(step)) = body[step].kind else { return None };
            counted(body, counter).map(|(position, distance)| (position, distance - step))
        }
        _ => None,
    }
}
