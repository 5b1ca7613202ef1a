//! The form of each node. A long chain of additions is one node here, with its like terms side by side.

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::{Binary, Site, Unary};

use super::SMALLEST_PACK;
use crate::Recording;
use crate::callees::Conduct;
use crate::recording::{Kind, Node};

/// A chain this long is taken for the running total, even on the right of an addition.
const SURE_CHAIN: u32 = 4;

/// Terms of a sum that have one form and one sign.
pub(super) struct Batch {
    pub terms: SmallVec<[u32; 1]>,
    pub is_negated: bool,
}

/// In what order the terms of a sum may be added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    /// They have one sign.
    Any,
    /// In any, unless they turn out to cancel.
    Checked,
    /// Only in the closure's, since a comparison or a rounding depends on the sum.
    Kept,
}

/// A long chain of additions.
pub(super) struct Sum {
    pub batches: Vec<Batch>,
    /// The batch of each term, in the closure's order.
    pub sequence: Vec<u32>,
    pub order: Order,
}

#[derive(PartialEq, Eq, Hash)]
enum Form {
    Op(Kind, [u32; 3]),
    /// Guards of different lines are kept apart, so that a failure can name its line.
    Guard(u32, Site),
    Sum(Box<[(u32, usize, bool)]>),
    Call {
        callee: u32,
        arguments: u32,
        wave: u64,
    },
    /// The elements of one result are alike, as the inputs are.
    Returned {
        call: u32,
        result: u32,
    },
}

pub(super) struct Forms<'a> {
    pub recording: &'a Recording,
    /// For each node. A form's number is above those of its operands.
    pub numbers: Vec<u32>,
    /// The chains that are added up as vectors, by their last addition.
    pub sums: HashMap<u32, Sum>,
    /// For each call, the nodes in each of its arguments.
    arguments: HashMap<u32, Vec<Vec<u32>>>,
    /// For each node if there are calls: see [`waves`].
    pub waves: Vec<u64>,
}

impl<'a> Forms<'a> {
    pub fn of(recording: &'a Recording) -> Self {
        let mut forms = Self {
            recording,
            numbers: Vec::with_capacity(recording.nodes.len()),
            sums: HashMap::new(),
            arguments: HashMap::new(),
            waves: if recording.callees.list.is_empty() { Vec::new() } else { waves(recording) },
        };
        let (chains, mut known) = (Chains::of(recording), HashMap::new());
        let (decides, never_negative) = (recording.upstream_of(Node::jumps), never_negative(recording));
        for (position, node) in (0..).zip(&recording.nodes) {
            let form = match chains.terms(position).and_then(|terms| forms.batches(terms)) {
                Some((batches, sequence)) => {
                    let order = match () {
                        () if decides[position as usize] => Order::Kept,
                        () if have_one_sign(&batches, recording, &never_negative) => Order::Any,
                        () => Order::Checked,
                    };
                    forms.add_sum(position, Sum { batches, sequence, order })
                }
                None => forms.add_node(position, node),
            };
            let fresh = known.len() as u32;
            forms.numbers.push(*known.entry(form).or_insert(fresh));
        }
        forms
    }

    /// Notes that a long sum ends at `position`, and returns its form.
    fn add_sum(&mut self, position: u32, sum: Sum) -> Form {
        let part =
            |batch: &Batch| (self.numbers[batch.terms[0] as usize], batch.terms.len(), batch.is_negated);
        let form = Form::Sum(sum.batches.iter().map(part).collect());
        self.sums.insert(position, sum);
        form
    }

    /// The form of any other node. If that is a call, its arguments are noted.
    fn add_node(&mut self, position: u32, node: &Node) -> Form {
        let operands: [u32; 3] =
            std::array::from_fn(|k| node.operands().get(k).map_or(0, |&x| self.numbers[x as usize]));
        match node.kind {
            Kind::Guard => Form::Guard(operands[0], node.site),
            Kind::Call => {
                let mut elements = self.recording.arguments_of(node).into_iter();
                let types = self.recording.callees.list[node.callee() as usize].argument_types();
                let lens = types.iter().map(|ty| ty.count().get().expect("an argument has a fixed size"));
                self.arguments
                    .insert(position, lens.map(|len| elements.by_ref().take(len).collect()).collect());
                Form::Call {
                    callee: node.callee(),
                    arguments: operands[0],
                    wave: self.waves[position as usize],
                }
            }
            Kind::Returned { .. } => Form::Returned { call: operands[0], result: node.result_and_index().0 },
            kind => Form::Op(kind, operands),
        }
    }

    /// Sorts the terms of a chain into batches, and tells the batch of each. It is `None` if no batch is long enough
    /// to be a vector. A term that has too few like it is a batch by itself.
    fn batches(&self, terms: Vec<(u32, bool)>) -> Option<(Vec<Batch>, Vec<u32>)> {
        let form_and_sign = |&(term, is_negated): &(u32, bool)| (self.numbers[term as usize], is_negated);
        let mut counts = HashMap::<_, usize>::new();
        terms.iter().for_each(|term| *counts.entry(form_and_sign(term)).or_default() += 1);

        let (mut batches, mut long_batches, mut sequence) = (Vec::<Batch>::new(), HashMap::new(), Vec::new());
        for signed @ &(term, is_negated) in &terms {
            let index = match counts[&form_and_sign(signed)] >= SMALLEST_PACK {
                true => *long_batches.entry(form_and_sign(signed)).or_insert(batches.len()),
                false => batches.len(),
            };
            sequence.push(index as u32);
            match batches.get_mut(index) {
                Some(batch) => batch.terms.push(term),
                None => batches.push(Batch { terms: [term].into(), is_negated }),
            }
        }
        (!long_batches.is_empty()).then_some((batches, sequence))
    }

    /// How many operands a node has. Each batch of a sum is one, and so is each argument of a call.
    pub fn slots(&self, node: u32) -> usize {
        match self.recording.nodes[node as usize].kind {
            Kind::Call => self.arguments[&node].len(),
            kind => self.sums.get(&node).map_or(kind.arity(), |sum| sum.batches.len()),
        }
    }

    /// The nodes in one operand of `node`: one, the terms of a batch, or the elements of an argument.
    pub fn slot(&self, node: u32, slot: usize) -> &[u32] {
        let own = &self.recording.nodes[node as usize];
        match self.sums.get(&node) {
            Some(sum) => &sum.batches[slot].terms,
            None if own.kind == Kind::Call => &self.arguments[&node][slot],
            None => &own.operands()[slot..=slot],
        }
    }
}

/// For each node, a number that orders the calls among the guards and the effects. Nodes of one form have one wave.
///
/// A call that is not total is in a later wave than its arguments and than every guard and effect before it. An
/// effect is in a later wave than all before it, and than every guard. Any other node is in the last of its operands'.
fn waves(recording: &Recording) -> Vec<u64> {
    let mut waves = Vec::<u64>::with_capacity(recording.nodes.len());
    // No guard depends on an effect, so the waves of the guards stay below the number of nodes.
    let (mut floor, mut ceiling) = (0, recording.nodes.len() as u64);
    for node in &recording.nodes {
        let mut wave = node.operands().iter().map(|&operand| waves[operand as usize]).max().unwrap_or(0);
        match node.kind {
            Kind::Guard => floor = wave.max(floor),
            Kind::Call => match recording.callees.list[node.callee() as usize].conduct {
                Conduct::Total => {}
                Conduct::Partial => wave = wave.max(floor) + 1,
                Conduct::Effect => (wave, floor) = (ceiling + 1, ceiling + 1),
            },
            _ => {}
        }
        ceiling = wave.max(ceiling);
        waves.push(wave);
    }
    waves
}

/// For each node, whether its form shows that it is not below 0.
fn never_negative(recording: &Recording) -> Vec<bool> {
    let mut found = Vec::<bool>::with_capacity(recording.nodes.len());
    for node in &recording.nodes {
        let known = |operand: u32| found[operand as usize];
        // As in `100 * x * x`.
        let is_multiple = |product: u32, x: u32| {
            let product = &recording.nodes[product as usize];
            product.kind == Kind::Binary(Binary::Mul)
                && matches!(*product.operands(), [a, b] | [b, a] if a == x && known(b))
        };
        found.push(match (node.kind, node.operands()) {
            (Kind::Number, _) => node.number >= 0.0,
            (Kind::Unary(Unary::Square | Unary::Abs | Unary::Sqrt | Unary::Exp), _) => true,
            (Kind::Unary(Unary::Softplus | Unary::Sigmoid) | Kind::Binary(Binary::Hypot), _) => true,
            (Kind::Binary(Binary::Mul), &[x, y]) if x == y || is_multiple(x, y) || is_multiple(y, x) => true,
            (Kind::Binary(Binary::Add | Binary::Mul | Binary::Div), &[x, y]) => known(x) && known(y),
            _ => false,
        });
    }
    found
}

fn have_one_sign(batches: &[Batch], recording: &Recording, never_negative: &[bool]) -> bool {
    let is_zero = |&term: &u32| {
        let node = &recording.nodes[term as usize];
        node.kind == Kind::Number && node.number == 0.0
    };
    let mut signs =
        batches.iter().filter(|batch| !batch.terms.iter().all(is_zero)).map(|batch| batch.is_negated);
    let first = signs.next();
    signs.all(|sign| Some(sign) == first)
        && batches.iter().flat_map(|batch| &batch.terms).all(|&term| never_negative[term as usize])
}

/// Running totals: additions and subtractions, each of which alone uses the one before it.
struct Chains<'a> {
    recording: &'a Recording,
    additions: Vec<Addition>,
}

/// A node's part in a chain. It is the default for a node that is no addition or subtraction.
#[derive(Clone, Copy, Default)]
struct Addition {
    /// How many additions lead up to this node and include it.
    len: u32,
    /// The operand that holds the total so far.
    side: u8,
    /// Whether a later addition takes it as its total.
    is_continued: bool,
}

impl<'a> Chains<'a> {
    fn of(recording: &'a Recording) -> Self {
        let mut uses = vec![0_u8; recording.nodes.len()];
        for &node in recording.nodes.iter().flat_map(|node| node.operands()).chain(&recording.outputs) {
            uses[node as usize] = uses[node as usize].saturating_add(1);
        }
        let mut additions = vec![Addition::default(); recording.nodes.len()];
        for (position, node) in recording.nodes.iter().enumerate() {
            let Kind::Binary(op @ (Binary::Add | Binary::Sub)) = node.kind else { continue };
            let operands = [0, 1].map(|k| node.operands()[k] as usize);
            let lens = operands.map(|operand| if uses[operand] == 1 { additions[operand].len } else { 0 });
            // The total is on the left unless the right is clearly a longer chain. Otherwise the `a - b` of
            // `0 + (a - b)` would count as two terms, and differ in form from the later terms like it.
            let side = usize::from(op == Binary::Add && lens[1] >= SURE_CHAIN && lens[1] > lens[0]);
            additions[operands[side]].is_continued = lens[side] > 0;
            additions[position] = Addition { len: lens[side] + 1, side: side as u8, is_continued: false };
        }
        Self { recording, additions }
    }

    /// The terms of the long chain that ends at `last`, in order, each with whether it is subtracted.
    fn terms(&self, last: u32) -> Option<Vec<(u32, bool)>> {
        let end = self.additions[last as usize];
        if end.is_continued || (end.len as usize) + 1 < SMALLEST_PACK {
            return None;
        }
        let (mut terms, mut total) = (Vec::new(), last);
        for _ in 0..end.len {
            let (node, side) =
                (&self.recording.nodes[total as usize], usize::from(self.additions[total as usize].side));
            terms.push((node.operands()[1 - side], node.kind == Kind::Binary(Binary::Sub)));
            total = node.operands()[side];
        }
        terms.push((total, false));
        terms.reverse();
        Some(terms)
    }
}
