//! The ops of one run of a closure, kept so that they can become a function.

use wengert_ir::{Binary, Op, Site, Unary};
use wengert_tape::seam::is_flat;

use crate::Real;
use crate::callees::{Callees, Conduct};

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
    /// `(value, earlier)`: one link of the list of the elements that a call is given. A constant ends the list.
    Argument,
    /// `(last argument)`: a call to a tensor function. It has no value of its own.
    Call,
    /// `(call)`: one element of one of its results, which may have been converted from an integer or a `bool`.
    Returned {
        is_float: bool,
    },
}

impl Kind {
    pub fn arity(self) -> usize {
        match self {
            Self::Input | Self::Number | Self::Truth => 0,
            Self::Unary(_) | Self::StopGradient | Self::Call | Self::Returned { .. } => 1,
            Self::Binary(_) | Self::Redirect | Self::Guard | Self::Argument => 2,
            Self::Select => 3,
        }
    }

    /// The primitive, unless it has no operands or is part of a call.
    pub fn op(self) -> Option<Op> {
        Some(match self {
            Self::Input | Self::Number | Self::Truth => return None,
            Self::Argument | Self::Call | Self::Returned { .. } => return None,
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
    /// After its operands, a call has its callee, and a returned element has its result and its index there.
    fields: [u32; 3],
    /// The value of a constant. For an op, that of its first operand, which for a guard or a select is the mask.
    pub number: f64,
    pub site: Site,
    /// Whether a derivative could pass through it.
    pub is_active: bool,
    /// Whether the number that the closure saw was the true one. If not, no branch may depend on it.
    pub is_known: bool,
}

impl Node {
    pub fn leaf(kind: Kind, number: f64, site: Site) -> Self {
        Self { kind, fields: [0; 3], number, site, is_active: kind == Kind::Input, is_known: true }
    }

    /// An op that no derivative passes through.
    pub fn op(kind: Kind, operands: &[u32], site: Site) -> Self {
        let mut node = Self::leaf(kind, 0.0, site);
        node.operands_mut().copy_from_slice(operands);
        node
    }

    pub fn operands(&self) -> &[u32] {
        &self.fields[..self.kind.arity()]
    }

    pub fn operands_mut(&mut self) -> &mut [u32] {
        &mut self.fields[..self.kind.arity()]
    }

    /// The index of a call's callee.
    pub fn callee(&self) -> u32 {
        debug_assert_eq!(self.kind, Kind::Call);
        self.fields[1]
    }

    /// Which result of its call a returned element is in, and its index there.
    pub fn result_and_index(&self) -> (u32, u32) {
        debug_assert!(matches!(self.kind, Kind::Returned { .. }));
        (self.fields[1], self.fields[2])
    }

    /// Whether the last bit of an operand can change its result by much.
    pub fn jumps(&self) -> bool {
        match self.kind {
            Kind::Unary(op) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign),
            // A comparison of a value with itself is a test for NaN.
            Kind::Binary(op) if op.is_comparison() => self.fields[0] != self.fields[1],
            kind => matches!(kind, Kind::Binary(Binary::Rem | Binary::FloorDiv)),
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
    pub(crate) callees: Callees,
    /// Whether it holds a call with an effect, which has been put off until its function runs.
    pub(crate) has_effect: bool,
}

/// A call to a tensor function, as it is handed to a recording.
pub(crate) struct Call<'a> {
    pub callee: u32,
    pub arguments: &'a [&'a [Real]],
    pub results: &'a [CallResult],
    /// Whether the numbers of the results are the true ones.
    pub is_known: bool,
    pub site: Site,
}

pub(crate) struct CallResult {
    pub numbers: Vec<f64>,
    pub is_float: bool,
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
        let mut fields = [0; 3];
        for (field, &value) in fields.iter_mut().zip(values) {
            *field = self.position_of(value, constant, first, site);
        }
        let operands = || fields[..values.len()].iter().map(|&operand| &self.nodes[operand as usize]);
        let passes_derivative = kind != Kind::StopGradient && !kind.op().is_some_and(|op| is_flat(&op));
        let is_active = passes_derivative && operands().any(|operand| operand.is_active);
        let is_known = operands().all(|operand| operand.is_known);
        self.add(Node { kind, fields, number: values[0].number, site, is_active, is_known })
    }

    /// The node of `value`. For a constant, that is a new one of the kind `constant`.
    #[inline]
    fn position_of(&mut self, value: Real, constant: Kind, first: u64, site: Site) -> u32 {
        match value.is_constant() {
            true => self.add(Node::leaf(constant, value.number, site)),
            false => (value.id - first) as u32,
        }
    }

    /// Whether running a callee on `arguments` now would give its true results, and have no effect.
    pub(crate) fn can_run(&self, callee: u32, arguments: &[&[Real]], first: u64) -> bool {
        let is_known = |x: &Real| x.is_constant() || self.nodes[(x.id - first) as usize].is_known;
        let is_in_turn = match self.callees.list[callee as usize].conduct {
            Conduct::Total => true,
            Conduct::Partial => !self.has_effect,
            Conduct::Effect => false,
        };
        is_in_turn && arguments.iter().copied().flatten().all(is_known)
    }

    /// Appends a call, and returns the elements of each of its results.
    pub(crate) fn push_call(&mut self, call: &Call, first: u64) -> Vec<Vec<Real>> {
        let &Call { callee, is_known, site, .. } = call;
        // What it captures may have a derivative too, in tensor code that calls the recorded function.
        let mut is_active = !self.callees.list[callee as usize].hidden.is_empty();
        self.has_effect |= self.callees.list[callee as usize].conduct == Conduct::Effect;

        let mut list = self.add(Node::leaf(Kind::Truth, 0.0, site));
        for &value in call.arguments.iter().copied().flatten() {
            let value = self.position_of(value, Kind::Number, first, site);
            is_active |= self.nodes[value as usize].is_active;
            list = self.add(Node::op(Kind::Argument, &[value, list], site));
        }
        let position = self.add(Node { fields: [list, callee, 0], ..Node::leaf(Kind::Call, 0.0, site) });

        let mut leaves = Vec::new();
        for (result, &CallResult { ref numbers, is_float }) in (0..).zip(call.results) {
            let (kind, is_active) = (Kind::Returned { is_float }, is_active && is_float);
            let element = |(index, &number)| {
                let node =
                    Node { kind, fields: [position, result, index], number, site, is_active, is_known };
                Real { number, id: first + u64::from(self.add(node)) }
            };
            leaves.push((0..).zip(numbers).map(element).collect());
        }
        leaves
    }

    /// The nodes of the elements that `call` is given, in order.
    pub(crate) fn arguments_of(&self, call: &Node) -> Vec<u32> {
        let (mut elements, mut link) = (Vec::new(), &self.nodes[call.operands()[0] as usize]);
        while let (Kind::Argument, &[value, earlier]) = (link.kind, link.operands()) {
            elements.push(value);
            link = &self.nodes[earlier as usize];
        }
        elements.reverse();
        elements
    }
}
