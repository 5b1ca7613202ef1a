//! The ops of one run of a closure, kept so that they can become a function.

use wengert_ir::{Binary, Op, Site, Unary};
use wengert_tape::seam::is_flat;

use crate::Real;

/// What makes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Input,
    /// A known `f64`.
    Number,
    /// A known `bool`.
    Truth,
    Unary(Unary),
    Binary(Binary),
    Select,
    StopGradient,
    /// `(value, source)`: the first, with the derivative of the second.
    Redirect,
    /// `(mask, truth)`: whether the mask is what it was when the closure branched on it.
    Guard,
}

impl Kind {
    pub fn arity(self) -> usize {
        match self {
            Self::Input | Self::Number | Self::Truth => 0,
            Self::Unary(_) | Self::StopGradient => 1,
            Self::Binary(_) | Self::Redirect | Self::Guard => 2,
            Self::Select => 3,
        }
    }

    /// The primitive, unless it has no operands.
    pub fn op(self) -> Option<Op> {
        Some(match self {
            Self::Input | Self::Number | Self::Truth => return None,
            Self::Unary(op) => Op::Unary(op),
            Self::Binary(op) => Op::Binary(op),
            Self::Select => Op::Select,
            Self::StopGradient => Op::StopGradient,
            Self::Redirect => Op::Redirect,
            Self::Guard => Op::Binary(Binary::Eq),
        })
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub kind: Kind,
    operands: [u32; 3],
    /// The value of a constant. For an op, that of its first operand, which for a guard or a select is the mask.
    pub number: f64,
    pub site: Site,
    /// Whether a derivative could pass through it.
    pub is_active: bool,
}

impl Node {
    pub fn leaf(kind: Kind, number: f64, site: Site) -> Self {
        Self { kind, operands: [0; 3], number, site, is_active: kind == Kind::Input }
    }

    /// An op that no derivative passes through.
    pub fn op(kind: Kind, operands: &[u32], site: Site) -> Self {
        let mut node = Self::leaf(kind, 0.0, site);
        node.operands_mut().copy_from_slice(operands);
        node
    }

    pub fn operands(&self) -> &[u32] {
        &self.operands[..self.kind.arity()]
    }

    pub fn operands_mut(&mut self) -> &mut [u32] {
        &mut self.operands[..self.kind.arity()]
    }

    /// Whether the last bit of an operand can change its result by much.
    pub fn jumps(&self) -> bool {
        match self.kind {
            Kind::Unary(op) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Round),
            // A comparison of a value with itself is a test for NaN.
            Kind::Binary(op) if op.is_comparison() => self.operands[0] != self.operands[1],
            kind => kind == Kind::Binary(Binary::Rem),
        }
    }
}

/// The path that a closure took at one point: its ops, and a guard for each branch.
pub struct Recording {
    /// The inputs come first, and a node's operands come before it.
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: usize,
    pub(crate) outputs: Vec<u32>,
    pub(crate) is_scalar: bool,
    /// Whether the inputs' numbers are made up, so that no branch may depend on them.
    pub(crate) is_blind: bool,
}

impl Recording {
    /// How many outputs the closure gave.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// The line of each guard and select, with the way that it went.
    pub fn branches(&self) -> impl Iterator<Item = (Site, bool)> {
        let branches = self.nodes.iter().filter(|node| matches!(node.kind, Kind::Guard | Kind::Select));
        branches.map(|node| (node.site, node.number != 0.0))
    }

    /// For each node, whether one that passes `test` depends on it.
    pub(crate) fn upstream_of(&self, test: impl Fn(&Node) -> bool) -> Vec<bool> {
        let mut found = vec![false; self.nodes.len()];
        for (position, node) in self.nodes.iter().enumerate().rev() {
            if found[position] || test(node) {
                node.operands().iter().for_each(|&operand| found[operand as usize] = true);
            }
        }
        found
    }

    pub(crate) fn add(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        (self.nodes.len() - 1) as u32
    }

    /// Appends an op on constants and on values of this run, whose first has the id `first`.
    pub(crate) fn push(&mut self, kind: Kind, values: &[Real], first: u64, site: Site) -> u32 {
        let takes_truths = matches!(kind, Kind::Guard | Kind::Binary(Binary::And | Binary::Or | Binary::Xor));
        let constant = if takes_truths { Kind::Truth } else { Kind::Number };
        let mut operands = [0; 3];
        for (operand, value) in operands.iter_mut().zip(values) {
            *operand = match value.is_constant() {
                true => self.add(Node::leaf(constant, value.number, site)),
                false => (value.id - first) as u32,
            };
        }
        let is_active = kind != Kind::StopGradient
            && !kind.op().is_some_and(|op| is_flat(&op))
            && operands[..values.len()].iter().any(|&operand| self.nodes[operand as usize].is_active);
        self.add(Node { kind, operands, number: values[0].number, site, is_active })
    }
}
