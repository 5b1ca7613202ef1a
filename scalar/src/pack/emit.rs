//! Writes the packs out as a function, in the order of the recording as far as they allow.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use indexmap::IndexMap;
use smallvec::SmallVec;
use wengert_ir::{
    Assertion, Binary, Builder, DType, ErrorKind, Function, Op, Result, Scalar, Site, Type, Value,
};
use wengert_tracer::Environment;

use super::calls::{Argument, Calls};
use super::forms::Forms;
use super::group::Packs;
use super::{Guards, sums};
use crate::callees::Conduct;
use crate::recording::{Kind, Node};
use crate::writer::Writer;

struct Emitter<'a> {
    forms: &'a Forms<'a>,
    packs: &'a Packs,
    writer: Writer,
    inputs: Value,
    /// For each pack, whether it has been written.
    is_written: Vec<bool>,
    /// For each pack of ops that has been written.
    values: Vec<Option<Value>>,
    /// For each pack of calls that has been written, the elements of each result.
    results: HashMap<usize, Vec<Value>>,
    calls: Calls<'a>,
    /// Whether the calls that are not total wait for the guards.
    has_gates: bool,
    /// The single elements that have been taken from vectors, by node.
    elements: HashMap<u32, Value>,
    /// The scalars that have been made into vectors, by length.
    broadcasts: HashMap<(Value, usize), Value>,
    /// Whether all the guards of each line hold.
    guards: IndexMap<Site, Value>,
}

/// Where a node's value comes from.
enum Origin {
    Known(Scalar),
    Scalar(Value),
    Element(Value, i64),
}

/// What one source gives to a vector that is being put together.
#[derive(Default)]
struct Part {
    known: Vec<Scalar>,
    positions: Vec<i64>,
}

pub(super) fn function(
    forms: &Forms,
    packs: &Packs,
    environment: &Environment,
    name: &str,
    guards: Guards,
) -> Result<Function> {
    let recording = forms.recording;
    let mut builder = Builder::new([]);
    let inputs = builder.add_param(Type::new(DType::F64, [recording.inputs]));
    let calls = Calls::new(environment, &mut builder)?;
    let mut emitter = Emitter {
        forms,
        packs,
        writer: Writer { builder, site: None },
        inputs,
        is_written: vec![false; packs.count()],
        values: vec![None; packs.count()],
        results: HashMap::new(),
        calls,
        has_gates: guards != Guards::Trust && !recording.callees.list.is_empty(),
        elements: HashMap::new(),
        broadcasts: HashMap::new(),
        guards: IndexMap::new(),
    };
    emitter.write_packs()?;
    let outputs = emitter.fetch(&recording.outputs)?;
    let Emitter { mut writer, guards: guards_by_line, calls, .. } = emitter;
    let mut results =
        vec![if recording.is_scalar { outputs } else { writer.vector(outputs, recording.outputs.len())? }];
    match guards {
        Guards::Assert => {
            for (site, holds) in guards_by_line {
                // The line is in the message, since that is what a saved function keeps.
                let message = format!("the branch at {site} goes another way than it did when it was traced");
                let assertion = Arc::new(Assertion { kind: ErrorKind::Guard, message });
                writer.builder.push(Op::Assert(assertion), &[holds], Some(site))?;
            }
        }
        Guards::Flag | Guards::Trust => {
            let always = writer.op(Op::Scalar(Scalar::Bool(true)), &[])?;
            let both = |all, holds| writer.op(Op::Binary(Binary::And), &[all, holds]);
            results.push(guards_by_line.into_values().try_fold(always, both)?);
        }
    }
    results.extend(calls.last_values());
    writer.builder.finish(name, results)
}

impl<'a> Emitter<'a> {
    /// The first member of `pack`, which stands for them all.
    fn first_member(&self, pack: usize) -> (usize, &'a Node) {
        let position = self.packs.members(pack)[0] as usize;
        (position, &self.forms.recording.nodes[position])
    }

    /// Goes through the recording, and writes each pack after those that it needs.
    fn write_packs(&mut self) -> Result<()> {
        let (forms, packs) = (self.forms, self.packs);
        let mut waiting_guards = self.guards_by_wave();
        // A pack is on the stack twice: to push the packs that it needs, and then to be written.
        let mut stack = Vec::new();
        for place in (0..forms.recording.nodes.len() as u32).filter_map(|node| packs.place(node)) {
            stack.push((place.pack, false));
            while let Some((pack, is_ready)) = stack.pop() {
                if is_ready {
                    self.write(pack)?;
                } else if !self.is_written[pack] {
                    stack.push((pack, true));
                    let slots =
                        |&member: &u32| (0..forms.slots(member)).flat_map(move |k| forms.slot(member, k));
                    let operands = packs.members(pack).iter().flat_map(slots);
                    let needs = operands.filter_map(|&operand| packs.place(operand));
                    stack.extend(needs.rev().map(|place| (place.pack, false)));
                    // A gated call also needs the guards of earlier waves. They are written first, earliest first.
                    if let Some(own) = self.wave_if_gated(pack) {
                        let later = waiting_guards.partition_point(|&(wave, _)| wave >= own);
                        stack.extend(waiting_guards.drain(later..).map(|(_, guard)| (guard, false)));
                    }
                }
            }
        }
        Ok(())
    }

    /// If there are gates, each pack of guards with its wave, latest first.
    fn guards_by_wave(&self) -> Vec<(u64, usize)> {
        if !self.has_gates {
            return Vec::new();
        }
        let guard = |pack| {
            let (position, node) = self.first_member(pack);
            (node.kind == Kind::Guard).then_some((position, pack))
        };
        let mut guards: Vec<_> = (0..self.packs.count()).filter_map(guard).collect();
        guards.sort_unstable_by_key(|&(position, _)| Reverse((self.forms.waves[position], position)));
        guards.into_iter().map(|(position, pack)| (self.forms.waves[position], pack)).collect()
    }

    fn wave_if_gated(&self, pack: usize) -> Option<u64> {
        let (position, node) = self.first_member(pack);
        let is_gated = node.kind == Kind::Call
            && self.forms.recording.callees.list[node.callee() as usize].conduct != Conduct::Total;
        is_gated.then(|| self.forms.waves[position])
    }

    fn write(&mut self, pack: usize) -> Result<()> {
        let members = self.packs.members(pack);
        self.is_written[pack] = true;
        if self.first_member(pack).1.kind == Kind::Call {
            let results = self.write_calls(members)?;
            self.results.insert(pack, results);
        } else {
            self.values[pack] = Some(self.write_ops(members)?);
        }
        Ok(())
    }

    fn write_calls(&mut self, members: &[u32]) -> Result<Vec<Value>> {
        let forms = self.forms;
        let node = &forms.recording.nodes[members[0] as usize];
        self.writer.site = Some(node.site);
        let mut arguments = Vec::new();
        for slot in 0..forms.slots(members[0]) {
            let first = forms.slot(members[0], slot);
            let is_shared = members[1..].iter().all(|&member| self.are_same(first, forms.slot(member, slot)));
            let givers = if is_shared { &members[..1] } else { members };
            let nodes: Vec<u32> =
                givers.iter().flat_map(|&member| forms.slot(member, slot)).copied().collect();
            arguments.push(Argument { elements: self.fetch(&nodes)?, is_shared });
        }
        let callee = &forms.recording.callees.list[node.callee() as usize];
        self.calls.write(&mut self.writer, callee, members.len(), &arguments)
    }

    /// Whether two lists of nodes have the same values. Each use of a constant has a node of its own.
    fn are_same(&self, first: &[u32], second: &[u32]) -> bool {
        let bits = |position: u32| {
            let node = &self.forms.recording.nodes[position as usize];
            (node.kind == Kind::Number).then(|| node.number.to_bits())
        };
        first.iter().zip(second).all(|(&a, &b)| a == b || bits(a).is_some() && bits(a) == bits(b))
    }

    fn write_ops(&mut self, members: &[u32]) -> Result<Value> {
        let forms = self.forms;
        let node = &forms.recording.nodes[members[0] as usize];
        self.writer.site = Some(node.site);
        let mut operands = SmallVec::<[Value; 3]>::new();
        for slot in 0..forms.slots(members[0]) {
            let nodes = members.iter().flat_map(|&member| forms.slot(member, slot));
            operands.push(self.fetch(&nodes.copied().collect::<SmallVec<[u32; 1]>>())?);
        }
        if forms.sums.contains_key(&members[0]) {
            let sums: Vec<_> = members.iter().map(|member| &forms.sums[member]).collect();
            return sums::write(&mut self.writer, &sums, &operands);
        }
        self.spread(members, &mut operands)?;
        let mut value = self.writer.op(node.kind.op().expect("a pack has operands"), &operands)?;
        if node.kind == Kind::Guard {
            value = self.writer.all(value)?;
            if self.has_gates {
                self.calls.add_guard(value);
            }
            if let Some(&earlier) = self.guards.get(node.site) {
                value = self.writer.op(Op::Binary(Binary::And), &[earlier, value])?;
            }
            self.guards.insert(node.site, value);
        }
        Ok(value)
    }

    /// Makes the scalars among an op's operands into vectors, if it has any.
    ///
    /// Each is broadcast once for all its uses. Its cotangents then meet item by item, as they do eagerly, and
    /// not after each has been added up over all the items, by when they may cancel.
    fn spread(&mut self, members: &[u32], operands: &mut [Value]) -> Result<()> {
        if operands.iter().all(|&operand| self.writer.is_scalar(operand)) {
            return Ok(());
        }
        let nodes = &self.forms.recording.nodes;
        let node = &nodes[members[0] as usize];
        for (operand, &source) in operands.iter_mut().zip(node.operands()) {
            let is_needed = nodes[source as usize].is_active || node.kind == Kind::Redirect;
            if is_needed && self.writer.is_scalar(*operand) {
                *operand = match self.broadcasts.entry((*operand, members.len())) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(entry) => *entry.insert(self.writer.vector(*operand, members.len())?),
                };
            }
        }
        Ok(())
    }

    fn origin(&self, position: u32) -> Origin {
        let node = &self.forms.recording.nodes[position as usize];
        let Some(place) = self.packs.place(position) else {
            return match node.kind {
                Kind::Input => Origin::Element(self.inputs, position.into()),
                Kind::Truth => Origin::Known(Scalar::Bool(node.number != 0.0)),
                Kind::Number => Origin::Known(Scalar::F64(node.number)),
                kind => unreachable!("a {kind:?} that is needed is in a pack"),
            };
        };
        let (value, index) = match node.kind {
            Kind::Returned { .. } => {
                let (result, index) = node.result_and_index();
                let value = self.results[&place.pack][result as usize];
                let len = self.writer.builder.ty(value).count().get().expect("a result has a fixed size");
                let len_of_one = len / self.packs.members(place.pack).len();
                (value, place.index * len_of_one + index as usize)
            }
            _ => (self.values[place.pack].expect("a pack is written before it is used"), place.index),
        };
        if self.writer.is_scalar(value) {
            Origin::Scalar(value)
        } else {
            Origin::Element(value, index as i64)
        }
    }

    fn fetch_one(&mut self, node: u32) -> Result<Value> {
        match (self.origin(node), self.elements.get(&node)) {
            (Origin::Known(element), _) => self.writer.op(Op::Scalar(element), &[]),
            (Origin::Scalar(value), _) | (_, Some(&value)) => Ok(value),
            (Origin::Element(vector, position), None) => {
                self.writer.pick(vector, &[position]).inspect(|&value| _ = self.elements.insert(node, value))
            }
        }
    }

    /// The values of `nodes`: a vector, or a scalar if they are all one value.
    fn fetch(&mut self, nodes: &[u32]) -> Result<Value> {
        match nodes {
            [] => return self.writer.constants(DType::F64, &[]),
            [node, rest @ ..] if rest.iter().all(|other| other == node) => return self.fetch_one(*node),
            _ => {}
        }
        // Each source gives its elements in order. Those parts are joined, and then shuffled if they must be.
        let (mut parts, mut order) = (IndexMap::<Option<Value>, Part>::new(), Vec::new());
        for &node in nodes {
            let origin = self.origin(node);
            let entry = parts.entry(match origin {
                Origin::Known(_) => None,
                Origin::Scalar(value) | Origin::Element(value, _) => Some(value),
            });
            let (index, part) = (entry.index(), entry.or_default());
            order.push((index, part.known.len() + part.positions.len()));
            match origin {
                Origin::Known(element) => part.known.push(element),
                Origin::Element(_, position) => part.positions.push(position),
                Origin::Scalar(_) => {}
            }
        }
        let (mut pieces, mut starts) = (Vec::new(), vec![0]);
        for (&source, Part { known, positions }) in &parts {
            let piece = match source {
                None => self.writer.constants(known[0].dtype(), known)?,
                Some(scalar) if positions.is_empty() => scalar,
                Some(vector) => self.writer.pick(vector, positions)?,
            };
            if parts.len() == 1 {
                return Ok(piece);
            }
            let len = (known.len() + positions.len()).max(1);
            starts.push(starts[pieces.len()] + len);
            pieces.push(self.writer.vector(piece, len)?);
        }
        let joined = self.writer.op(Op::Concat { axis: 0 }, &pieces)?;
        let positions: Vec<i64> = order.iter().map(|&(part, index)| (starts[part] + index) as i64).collect();
        self.writer.pick(joined, &positions)
    }
}
