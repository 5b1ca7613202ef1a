//! Draws a fusion plan in Graphviz's DOT language.
//!
//! A kernel is a box around its ops, of which the stored ones are filled. An op that is inlined appears in
//! each kernel that computes it. Dashed edges give the order of the effects.
//!
//! Invariant: a user's text appears only in labels, escaped.

use std::fmt::Write;

use hashbrown::HashSet;
use wengert_ir::{Function, Op, Result};

use crate::plan::fusion::{Step, Work, plan_for_cpu};
use crate::plan::graph::{Id, Kind, PerNode, Region, translate};

/// The characters of a message that a label shows.
const SHOWN: usize = 40;

/// The picture of `function`, whose parameters and first results have these names.
pub fn draw(function: &Function, params: &[String], results: &[String]) -> Result<String> {
    let mut picture = Picture::default();
    picture.region(&translate(function)?, Outside::Caller { params, results })?;
    let Picture { nodes, edges, .. } = picture;
    let style = "fontname=Helvetica, fontsize=11";
    Ok(format!(
        "digraph {} {{\ngraph [{style}, labeljust=l, ranksep=0.3]\nnode [{style}, shape=box, style=rounded, height=0.3]\n\
         edge [arrowsize=0.6]\n{nodes}{edges}}}\n",
        quoted(function.base())
    ))
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' => "\\n".to_owned(),
        ' '..='~' if !"\"\\&".contains(c) => c.to_string(),
        '"' => "\\\"".to_owned(),
        '\\' => "\\\\".to_owned(),
        '&' => "&amp;".to_owned(),
        _ if c.is_control() => " ".to_owned(),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Where a region's parameters come from, and where its results go.
#[derive(Clone, Copy)]
enum Outside<'a> {
    Caller { params: &'a [String], results: &'a [String] },
    Control { operands: &'a [Option<String>], node: &'a str },
}

/// Edges come last, since an edge within a cluster would pull both its ends into it.
#[derive(Default)]
struct Picture {
    nodes: String,
    edges: String,
    regions: usize,
    clusters: usize,
}

struct Scope<'a> {
    region: &'a Region,
    stored: &'a PerNode<bool>,
    number: usize,
    outside: Outside<'a>,
    last_effect: Option<String>,
}

impl Scope<'_> {
    /// The name of a stored node, unless it is a number, which is written where it is used.
    fn name(&self, id: Id) -> Option<String> {
        match (&self.region[id].kind, self.outside) {
            (Kind::Scalar(_), _) => None,
            (&Kind::Param(position), Outside::Control { operands, .. }) => operands[position].clone(),
            _ => Some(format!("r{}_{}", self.number, id.index())),
        }
    }

    /// The number that every element of a node is, if there is one.
    fn literal(&self, id: Id) -> Option<String> {
        if let Kind::Scalar(value) = self.region[self.region.base(id)].kind {
            Some(value.to_string())
        } else {
            None
        }
    }

    fn label(&self, id: Id) -> String {
        let node = &self.region[id];
        let literals: Vec<_> = node.operands.iter().map(|&x| self.literal(x)).collect();
        let what = match (&node.kind, self.outside) {
            (&Kind::Param(position), Outside::Caller { params, .. }) => params[position].clone(),
            (Kind::Check(check), _) => return format!("assert\n{:.SHOWN$}", check.message),
            (Kind::Host(host), _) if let Op::Print(label) = &host.op => {
                return format!("print\n{label:.SHOWN$}");
            }
            _ if node.is_action() => {
                return node.name().to_owned();
            }
            _ if literals.iter().all(Option::is_none) => node.name().to_owned(),
            _ => {
                let operands: Vec<_> = literals.iter().map(|x| x.as_deref().unwrap_or("\u{b7}")).collect();
                format!("{}({})", node.name(), operands.join(", "))
            }
        };
        match self.stored[id] {
            true => format!("{what}\n{}", node.type_text()),
            false => what,
        }
    }
}

impl Picture {
    fn node(&mut self, name: &str, label: &str, style: &str) {
        let _ = writeln!(self.nodes, "{name} [label={}{style}]", quoted(label));
    }

    fn edge(&mut self, from: Option<String>, to: &str, style: &str) {
        from.into_iter().for_each(|from| _ = writeln!(self.edges, "{from} -> {to}{style}"));
    }

    fn open(&mut self, label: &str, style: &str) {
        self.clusters += 1;
        let _ = writeln!(
            self.nodes,
            "subgraph cluster{} {{\ngraph [label={}, {style}]",
            self.clusters,
            quoted(label)
        );
    }

    fn region(&mut self, region: &Region, outside: Outside<'_>) -> Result<()> {
        let plan = plan_for_cpu(region);
        self.regions += 1;
        let mut scope =
            Scope { region, stored: &plan.stored, number: self.regions, outside, last_effect: None };
        plan.steps.iter().try_for_each(|step| self.step(&mut scope, step))?;
        let end = format!("r{}_end", scope.number);
        match outside {
            Outside::Control { node, .. } => {
                self.node(&end, "", ", shape=point, height=0.08");
                region
                    .results
                    .iter()
                    .for_each(|&result| self.edge(scope.name(result), &end, " [arrowhead=none]"));
                self.edge(Some(end.clone()), node, "");
            }
            Outside::Caller { results, .. } => {
                for (k, (name, &result)) in results.iter().zip(&region.results).enumerate() {
                    let label =
                        scope.literal(result).map_or(name.clone(), |number| format!("{name} = {number}"));
                    self.node(&format!("y{k}"), &label, ", shape=ellipse, peripheries=2");
                    self.edge(scope.name(result), &format!("y{k}"), "");
                }
                scope.last_effect.iter().for_each(|_| self.node(&end, "return", ", shape=plaintext"));
            }
        }
        self.edge(scope.last_effect, &end, " [style=dashed]");
        Ok(())
    }

    fn step(&mut self, scope: &mut Scope<'_>, step: &Step) -> Result<()> {
        const KERNEL: &str = "style=\"solid,filled\", color=black, fillcolor=\"#eaf2fb\"";
        const FRAME: &str = "style=rounded, color=gray50";
        match &step.work {
            Work::Pipeline(phases) => {
                self.open("for each block of rows", FRAME);
                phases.iter().try_for_each(|phase| self.step(scope, phase))?;
                self.nodes.push_str("}\n");
            }
            Work::Kernel(kernel) => {
                self.open("kernel", KERNEL);
                self.expressions(scope, kernel.members.iter().map(|member| member.node).collect());
                self.nodes.push_str("}\n");
            }
            &Work::Single(id) => {
                let (node, Some(name)) = (&scope.region[id], scope.name(id)) else { return Ok(()) };
                let inner: Vec<(String, &Region)> = match (&node.kind, scope.outside) {
                    (Kind::Param(_), Outside::Control { .. }) => return Ok(()),
                    (Kind::Loop(repeat), _) => {
                        vec![("while".into(), &repeat.test), ("do".into(), &repeat.body)]
                    }
                    (Kind::Switch(branches), _) => {
                        (0..).map(|k| format!("case {k}")).zip(&**branches).collect()
                    }
                    _ => Vec::new(),
                };
                if inner.is_empty() {
                    self.expressions(scope, vec![id]);
                } else {
                    let operands: Vec<_> = node.operands.iter().map(|&operand| scope.name(operand)).collect();
                    self.open("", FRAME);
                    self.node(&name, node.name(), ", shape=diamond, style=solid");
                    if matches!(node.kind, Kind::Switch(_)) {
                        self.edge(operands[0].clone(), &name, "");
                    }
                    for (label, region) in inner {
                        self.open(&label, FRAME);
                        self.region(region, Outside::Control { operands: &operands, node: &name })?;
                        self.nodes.push_str("}\n");
                    }
                    self.nodes.push_str("}\n");
                }
                if node.has_effects() {
                    self.edge(scope.last_effect.replace(name.clone()), &name, " [style=dashed]");
                }
            }
        }
        Ok(())
    }

    /// Draws stored nodes, and all that is inlined into them.
    fn expressions(&mut self, scope: &Scope<'_>, mut pending: Vec<Id>) {
        let (owner, mut seen) = (pending[0].index(), HashSet::new());
        let name = |id: Id| match scope.stored[id] {
            true => scope.name(id),
            false => Some(format!("r{}_{}_in{owner}", scope.number, id.index())),
        };
        while let Some(id) = pending.pop() {
            let (node, own) = (&scope.region[id], name(id).unwrap_or_default());
            let style = match node.kind {
                Kind::Param(_) => ", shape=ellipse",
                Kind::Gemm(_) | Kind::Host(_) if !node.has_effects() => {
                    ", style=filled, fillcolor=\"#eaf2fb\""
                }
                _ if node.has_effects() => ", style=\"rounded,filled\", fillcolor=\"#fde9c8\"",
                _ if scope.stored[id] => ", style=\"rounded,filled\", fillcolor=white",
                _ => ", shape=plaintext, height=0.2",
            };
            self.node(&own, &scope.label(id), style);
            for &operand in node.operands.iter().filter(|&&operand| scope.literal(operand).is_none()) {
                self.edge(name(operand), &own, "");
                pending.extend((!scope.stored[operand] && seen.insert(operand)).then_some(operand));
            }
        }
    }
}
