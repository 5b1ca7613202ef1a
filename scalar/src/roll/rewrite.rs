//! Replaces each stretch that repeats by a scan.

use indexmap::IndexSet;
use wengert_ir::{Builder, Function, Node, Op, Operands, Result, Scalar, Scan, Span, Type, Value};

use super::{Repeat, roll, setting};
use crate::writer::Writer;

/// What a value of the old function has become in the new one.
#[derive(Clone, Copy)]
enum Rewritten {
    Value(Value),
    /// In this row of what a scan has stacked.
    Row(Value, usize),
    /// Nothing after its loop uses it.
    Gone,
}

struct Rewriter<'a> {
    function: &'a Function,
    writer: Writer,
    rewritten: Vec<Rewritten>,
    /// For each value, the last node that uses it. A result is used after them all.
    last_uses: Vec<usize>,
}

/// What a scan takes and gives, in terms of the old function's first step.
#[derive(Default)]
struct Interface {
    /// The values that stand for the carries in the first step. In the next, those a stride later do.
    carries: IndexSet<usize>,
    /// The nodes whose settings differ between steps, with the setting for each step.
    settings: Vec<(usize, Vec<Scalar>)>,
    captures: IndexSet<usize>,
    /// The values that are needed after the loop from steps other than the last.
    stacked: Vec<usize>,
}

pub(super) fn with_scans(function: &Function, repeats: &[Repeat]) -> Result<Function> {
    let (nodes, builder) = (function.nodes(), Builder::like(function));
    let mut last_uses = vec![0; function.value_count()];
    for (position, operands) in
        nodes.iter().map(|node| &node.operands[..]).chain([function.results()]).enumerate()
    {
        operands.iter().for_each(|operand| last_uses[operand.index()] = position);
    }
    let rewritten = builder.params().map(Rewritten::Value).collect();
    let mut rewriter = Rewriter { function, writer: Writer { builder, site: None }, rewritten, last_uses };
    let mut done = 0;
    for &repeat in repeats {
        rewriter.copy(&nodes[done..repeat.start])?;
        rewriter.scan(repeat)?;
        done = repeat.start + repeat.period * repeat.steps;
    }
    rewriter.copy(&nodes[done..])?;
    let results = rewriter.values(function.results().iter().map(|result| result.index()))?;
    rewriter.writer.builder.finish(function.base(), results.into_vec())
}

impl Rewriter<'_> {
    fn values(&mut self, old: impl IntoIterator<Item = usize>) -> Result<Operands> {
        let value = |old: usize| match self.rewritten[old] {
            Rewritten::Value(value) => Ok(value),
            Rewritten::Row(stack, row) => {
                let shape = self.writer.builder.ty(stack).shape[1..].into();
                let row = Op::Slice(Span { axis: 0, start: row.into(), step: 1, len: 1.into() });
                let value = self
                    .writer
                    .op(row, &[stack])
                    .and_then(|row| self.writer.op(Op::Reshape(shape), &[row]))?;
                self.rewritten[old] = Rewritten::Value(value);
                Ok(value)
            }
            Rewritten::Gone => unreachable!("a scan gives every value that is used after it"),
        };
        old.into_iter().map(value).collect()
    }

    fn copy(&mut self, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            self.writer.site = node.site;
            let operands = self.values(node.operands.iter().map(|operand| operand.index()))?;
            let results = self.writer.builder.push(node.op.clone(), &operands, node.site)?;
            self.rewritten.extend(results.into_iter().map(Rewritten::Value));
        }
        Ok(())
    }

    fn scan(&mut self, repeat: Repeat) -> Result<()> {
        let Repeat { start, period, steps } = repeat;
        let nodes = &self.function.nodes()[start..][..period * steps];
        let (first, stride) =
            (self.rewritten.len(), nodes[..period].iter().map(|node| node.results().len()).sum());
        let interface = self.interface(repeat, nodes, first, stride);
        let Interface { carries, settings, captures, stacked } = &interface;

        self.writer.site = nodes[0].site;
        let mut operands = self.values(carries.iter().copied())?;
        for (_, each) in settings {
            operands.push(self.writer.constants(each[0].dtype(), each)?);
        }
        operands.extend(self.values(captures.iter().copied())?);
        let types = operands.iter().map(|&operand| self.writer.builder.ty(operand).clone());
        let body = roll(body(&nodes[..2 * period], &interface, types.collect(), first, stride)?)?;
        let scan =
            Scan { body, len: steps.into(), carries: carries.len(), xs: settings.len(), reverse: false };
        let results = self.writer.builder.push(Op::Scan(scan.into()), &operands, nodes[0].site)?;

        self.rewritten.resize(first + steps * stride, Rewritten::Gone);
        for (&value, &stack) in stacked.iter().zip(&results[carries.len()..]) {
            (0..steps).for_each(|step| self.rewritten[value + step * stride] = Rewritten::Row(stack, step));
        }
        for (&value, &last) in carries.iter().zip(&results) {
            self.rewritten[value + steps * stride] = Rewritten::Value(last);
        }
        Ok(())
    }

    /// `first` is the first value of the loop's `nodes`, and `stride` the number of values in a step.
    fn interface(&self, repeat: Repeat, nodes: &[Node], first: usize, stride: usize) -> Interface {
        let (mut interface, Repeat { start, period, steps }) = (Interface::default(), repeat);
        for (offset, (node, next)) in nodes.iter().zip(&nodes[period..]).take(period).enumerate() {
            for (now, next) in node.operands.iter().zip(&next.operands) {
                // An operand that stays the same is a capture. One that moves on by a stride is a carry while it
                // lies before the loop: an operand from three steps back needs three carries.
                match now == next {
                    true => drop(interface.captures.insert(now.index())),
                    false => interface.carries.extend((now.index()..first).step_by(stride)),
                }
            }
            let each = || nodes[offset..].iter().step_by(period).filter_map(|node| setting(&node.op));
            if setting(&node.op).is_some_and(|own| each().any(|other| other.to_bits() != own.to_bits())) {
                interface.settings.push((offset, each().collect()));
            }
        }
        // A value that is used after the loop must be stacked, unless it is what some carry ends with.
        for value in first..first + stride {
            let escapes = |step: usize| self.last_uses[value + step * stride] >= start + nodes.len();
            let is_carried = |step: usize| {
                let ago = value.checked_sub((steps - step) * stride);
                ago.is_some_and(|carry| interface.carries.contains(&carry))
            };
            if (0..steps).any(|step| escapes(step) && !is_carried(step)) {
                interface.stacked.push(value);
            }
        }
        interface
    }
}

/// The function of one step, from the nodes of the first two. `types` are those of the scan's operands.
fn body(
    two_steps: &[Node],
    interface: &Interface,
    mut types: Vec<Type>,
    first: usize,
    stride: usize,
) -> Result<Function> {
    let Interface { carries, settings, captures, stacked } = interface;
    let (step, next_step) = two_steps.split_at(two_steps.len() / 2);
    types[carries.len()..][..settings.len()].iter_mut().for_each(|ty| ty.shape.clear());
    let mut builder = Builder::new(types);
    let params: Vec<Value> = builder.params().collect();
    let (carried, rest) = params.split_at(carries.len());
    let (given, captured) = rest.split_at(settings.len());
    let (mut given, mut own) = (settings.iter().zip(given).peekable(), Vec::new());
    let in_this_step = |own: &[Value], old: usize| {
        carries.get_index_of(&old).map_or_else(|| own[old - first], |k| carried[k])
    };
    for (offset, (node, next)) in step.iter().zip(next_step).enumerate() {
        let value = |(now, next): (&Value, &Value)| match captures.get_index_of(&now.index()) {
            Some(k) if now == next => captured[k],
            _ => in_this_step(&own, now.index()),
        };
        let operands: Operands = node.operands.iter().zip(&next.operands).map(value).collect();
        // A setting that differs between steps comes in as a parameter: the constant itself, or a slice's start.
        let setting = given.next_if(|((at, _), _)| *at == offset).map(|(_, &setting)| setting);
        match (setting, &operands[..]) {
            (None, _) => own.extend(builder.push(node.op.clone(), &operands, node.site)?),
            (Some(constant), []) => own.push(constant),
            (Some(start), &[vector, ..]) => {
                let slice = Op::DynamicSlice { axis: 0, len: 1.into() };
                own.extend(builder.push(slice, &[vector, start], node.site)?);
            }
        }
    }
    let results = carries.iter().map(|carry| carry + stride).chain(stacked.iter().copied());
    builder.finish("step", results.map(|old| in_this_step(&own, old)).collect())
}
