//! Joins a scan to an earlier one that steps through the same carries, and perhaps more.
//!
//! The reverse rule of a scan runs the loop again to stack its residuals. This pass makes that one loop
//! with the original, so the rule need not know, when the loop first runs, what will be asked of it.

use hashbrown::HashMap;
use wengert_ir::{Function, Op, Operands, Result, Scan, Value};

use super::simplify::simplify;
use super::{Passes, Rewritten};
use crate::graph::{build, rebuild};

pub(super) fn merge_scans(function: &Function, passes: Passes) -> Result<Function> {
    merge_within(function, passes, &mut Rewritten::default())
}

/// A scan that stands for several. It runs where the first of them did.
struct Group<'a> {
    scan: Scan,
    operands: &'a [Value],
    results: Option<Operands>,
}

fn merge_within(function: &Function, passes: Passes, callees: &mut Rewritten) -> Result<Function> {
    let mut groups: Vec<Group> = Vec::new();
    // For each scan in order, its group and the positions of its results among the group's.
    let mut members: Vec<(usize, Vec<usize>)> = Vec::new();
    let mut latest = HashMap::new();
    for node in function.nodes() {
        let Op::Scan(scan) = &node.op else { continue };
        let keys =
            node.operands[..scan.carries + scan.xs].iter().map(|&value| (value, &scan.len, scan.reverse));
        if let Some(&group) = keys.clone().next().and_then(|key| latest.get(&key))
            && !scan.body.has_effects()
            && let Some(positions) = Group::join(&mut groups[group], scan, &node.operands, passes)?
        {
            members.push((group, positions));
        } else {
            latest.extend(keys.map(|key| (key, groups.len())));
            members.push((groups.len(), (0..node.results().len()).collect()));
            groups.push(Group { scan: (**scan).clone(), operands: &node.operands, results: None });
        }
    }
    let mut members = members.into_iter();
    let mut within = |op: &Op| callees.callees(op, |callee, callees| merge_within(callee, passes, callees));
    rebuild(function, |graph, node, operands| {
        let Op::Scan(_) = &node.op else { return graph.push(within(&node.op)?, &operands) };
        let (group, positions) = members.next().expect("each scan is in a group");
        let Group { scan, results, .. } = &mut groups[group];
        let results = match results {
            Some(results) => results,
            None => results.insert(graph.push(within(&Op::Scan(scan.clone().into()))?, &operands)?),
        };
        Ok(positions.into_iter().map(|position| results[position]).collect())
    })
}

fn by_role(scan: &Scan, operands: usize) -> [std::ops::Range<usize>; 3] {
    let captures = scan.carries + scan.xs;
    [0..scan.carries, scan.carries..captures, captures..operands]
}

impl Group<'_> {
    /// Where each of `operands` is among the group's, in the same role and the same order.
    fn places(&self, scan: &Scan, operands: &[Value]) -> Option<Vec<usize>> {
        let mut places = Vec::new();
        for (mut own, other) in
            by_role(&self.scan, self.operands.len()).into_iter().zip(by_role(scan, operands.len()))
        {
            for value in &operands[other] {
                places.push(own.find(|&place| self.operands[place] == *value)?);
            }
        }
        Some(places)
    }

    /// Takes on the `ys` of `scan` if its carries prove equal to the group's, and says where its results are.
    fn join(&mut self, scan: &Scan, operands: &[Value], passes: Passes) -> Result<Option<Vec<usize>>> {
        let (Some(mut places), own) = (self.places(scan, operands), &self.scan.body) else { return Ok(None) };
        let both = build(own.base(), own.param_types().to_vec(), |graph, params| {
            let arguments: Vec<Value> = places.iter().map(|&place| params[place]).collect();
            Ok([graph.inline(own, params)?, graph.inline(&scan.body, &arguments)?].concat())
        })?;
        let both = simplify(&merge_scans(&simplify(&both, passes)?, passes)?, passes)?;
        let repeated = own.results().len()..own.results().len() + scan.carries;
        places.truncate(scan.carries);
        if !places.iter().map(|&place| &both.results()[place]).eq(&both.results()[repeated.clone()]) {
            return Ok(None);
        }
        self.scan.body = build(own.base(), own.param_types().to_vec(), |graph, params| {
            let mut results = graph.inline(&both, params)?;
            results.drain(repeated.clone());
            Ok(results)
        })?;
        places.extend(repeated.start..self.scan.body.results().len());
        Ok(Some(places))
    }
}
