//! Joins scans that step through the same carries and differ only in what they stack.
//!
//! The reverse rule of a scan runs the loop again to stack its residuals. This pass makes that one loop
//! with the original, so the rule need not know, when the loop first runs, what will be asked of it.

use hashbrown::HashMap;
use wengert_ir::{Function, Op, Operands, Result, Scan};

use super::simplify::simplify;
use super::{Passes, Rewritten};
use crate::graph::{build, rebuild};

pub(super) fn merge_scans(function: &Function, passes: Passes) -> Result<Function> {
    merge_within(function, passes, &mut Rewritten::default())
}

/// A scan that stands for several. It runs where the first of them did.
struct Group {
    scan: Scan,
    results: Option<Operands>,
}

fn merge_within(function: &Function, passes: Passes, callees: &mut Rewritten) -> Result<Function> {
    let mut groups: Vec<Group> = Vec::new();
    // For each scan in order, its group and the position of its first `y` among the group's results.
    let mut members = Vec::new();
    let mut latest = HashMap::new();
    for node in function.nodes() {
        let Op::Scan(scan) = &node.op else { continue };
        let key = (&node.operands, &scan.len, scan.carries, scan.xs, scan.reverse);
        if let Some(&group) = latest.get(&key).filter(|_| !scan.body.has_effects())
            && let Group { scan: joined, .. } = &mut groups[group]
            && let Some(body) = joint_body(&joined.body, &scan.body, scan.carries, passes)?
        {
            members.push((group, std::mem::replace(&mut joined.body, body).results().len()));
        } else {
            latest.insert(key, groups.len());
            members.push((groups.len(), scan.carries));
            groups.push(Group { scan: (**scan).clone(), results: None });
        }
    }
    let mut members = members.into_iter();
    let mut within = |op: &Op| callees.callees(op, |callee, callees| merge_within(callee, passes, callees));
    rebuild(function, |graph, node, operands| {
        let Op::Scan(scan) = &node.op else { return graph.push(within(&node.op)?, &operands) };
        let (group, first_y) = members.next().expect("each scan is in a group");
        let Group { scan: joined, results } = &mut groups[group];
        let results = match results {
            Some(results) => results,
            None => results.insert(graph.push(within(&Op::Scan(joined.clone().into()))?, &operands)?),
        };
        Ok(results[..scan.carries].iter().chain(&results[first_y..]).copied().collect())
    })
}

/// A body with the results of `first` and then the `ys` of `second`, if their carries prove equal.
fn joint_body(
    first: &Function,
    second: &Function,
    carries: usize,
    passes: Passes,
) -> Result<Option<Function>> {
    let both = build(first.base(), first.param_types().to_vec(), |graph, params| {
        Ok([graph.inline(first, params)?, graph.inline(second, params)?].concat())
    })?;
    let both = simplify(&merge_scans(&simplify(&both, passes)?, passes)?, passes)?;
    let repeated = first.results().len()..first.results().len() + carries;
    if both.results()[..carries] != both.results()[repeated.clone()] {
        return Ok(None);
    }
    let without_repeats = build(first.base(), first.param_types().to_vec(), |graph, params| {
        let mut results = graph.inline(&both, params)?;
        results.drain(repeated);
        Ok(results)
    });
    without_repeats.map(Some)
}
