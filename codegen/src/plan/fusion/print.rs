//! A plan as text. Stored nodes go by their numbers, and inlined ones are written out in place.

use std::fmt::Write;

use super::member::is_expression;
use super::{Item, Kernel, Plan, Step, Work};
use crate::plan::graph::{Id, Kind, PerNode, Region, view_text};

/// The plan of `region` and of those inside it.
pub(crate) fn describe(region: &Region) -> String {
    let mut text = String::new();
    write_region(region, 0, &mut text);
    text
}

fn write_region(region: &Region, indent: usize, text: &mut String) {
    let plan = super::plan_for_cpu(region);
    let mut stored = 0..;
    let numbers = PerNode::from_fn(region, |id| if plan.stored[id] { stored.next() } else { None });
    let mut printer = Printer { region, numbers, text };
    let Plan { steps, .. } = &plan;
    steps.iter().for_each(|step| printer.step(step, indent));
    let results = printer.list(&region.results);
    printer.line(indent, &format!("return {results}"));
}

struct Printer<'a> {
    region: &'a Region,
    numbers: PerNode<Option<usize>>,
    text: &'a mut String,
}

impl Printer<'_> {
    fn line(&mut self, indent: usize, line: &str) {
        let _ = writeln!(self.text, "{:1$}{line}", "", 2 * indent);
    }

    fn list(&self, ids: &[Id]) -> String {
        ids.iter().map(|&id| self.operand(id)).collect::<Vec<_>>().join(", ")
    }

    fn operand(&self, id: Id) -> String {
        match (&self.region[id].kind, self.numbers[id]) {
            (Kind::Scalar(value), _) => value.to_string(),
            (_, Some(number)) => format!("%{number}"),
            (Kind::View(view), None) if view.is_empty() => self.operand(self.region[id].operands[0]),
            (_, None) => self.expression(id),
        }
    }

    fn expression(&self, id: Id) -> String {
        let node = &self.region[id];
        match &node.kind {
            Kind::Param(position) => format!("param {position}"),
            Kind::Result(position) => format!("{}.{position}", self.list(&node.operands)),
            Kind::View(view) => format!("{}{}", self.list(&node.operands), view_text(view)),
            _ => format!("{}({})", node.name(), self.list(&node.operands)),
        }
    }

    fn definition(&mut self, id: Id, place: &str, indent: usize) {
        let node = &self.region[id];
        let ty = if node.is_action() { String::new() } else { format!(": {}", node.type_text()) };
        self.line(indent, &format!("{}{ty} = {}{place}", self.operand(id), self.expression(id)));
    }

    fn step(&mut self, step: &Step, indent: usize) {
        match &step.work {
            Work::Kernel(kernel) => self.nest(kernel, &kernel.nest, 0, indent),
            Work::Pipeline(phases) => {
                self.line(indent, "for each block of rows");
                phases.iter().for_each(|phase| self.step(phase, indent + 1));
            }
            &Work::Single(id) => {
                let kind = &self.region[id].kind;
                if !matches!(kind, Kind::Scalar(_)) {
                    self.definition(id, if is_expression(kind) { "  in registers" } else { "" }, indent);
                }
                for (label, region) in self.region[id].regions() {
                    self.line(indent + 1, label);
                    write_region(region, indent + 2, self.text);
                }
            }
        }
    }

    fn nest(&mut self, kernel: &Kernel, items: &[Item], depth: usize, indent: usize) {
        let mut within = Vec::new();
        Item::members(items, &mut within);
        self.line(indent, &format!("for {}", kernel.members[within[0]].extent(depth)));
        for item in items {
            match item {
                Item::Loop(inner) => self.nest(kernel, inner, depth + 1, indent + 1),
                &Item::Member(position) => {
                    let member = &kernel.members[position];
                    let place = match member.private {
                        None => "  to memory",
                        Some(shared) if shared < member.loops.len() && member.reduced.is_empty() => {
                            "  to scratch"
                        }
                        Some(_) => "",
                    };
                    self.definition(member.node, place, indent + 1);
                }
            }
        }
    }
}
