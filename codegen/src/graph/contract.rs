//! Chooses the multiply-adds, once, so that a value rounds the same way wherever fusion recomputes it.
//!
//! A multiply-add skips the rounding of its product. That is a half ULP gained, unless the product was to
//! cancel against an equal one that has been rounded: fused, `a*a - b*b` is not 0 for equal operands.
//!
//! | Fused | Not fused |
//! |---|---|
//! | `a*b + c` | `a*b - c`, `a*b + c*d`, `(a*b + c) - d` |
//! | `2*a - c*d`, whose first product is exact | `(a*b).sum()` |
//! | `y - h*f`, where `y` is a loop's carry and `h` is the same at each step | anything that a comparison reads |
//!
//! Invariant: no comparison, rounding to an integer or remainder depends on a multiply-add chosen here.

use std::sync::Arc;

use wengert_ir::{Binary, DType, Unary};

use super::build::Graph;
use super::tidy::bury;
use super::{Id, Kind, Map, Node, Region};

/// What may become of a node that is a product.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// It is rounded by itself.
    #[default]
    Own,
    /// It may be fused with an addition, where that is harmless.
    Open,
    /// It is the terms of a matrix product, which the eager kernels fuse with their sum too.
    InSum,
}

/// How much the last bit of a value matters to what reads it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stake {
    None,
    /// It reaches a subtraction, which may leave nothing but that bit.
    Cancels,
    /// It reaches a comparison, or another op that jumps.
    Decides,
}

impl Graph {
    /// As [`map`](Self::map), for an op of the function itself. A copy of it is not fused.
    pub(super) fn fusible(&mut self, map: Map, operands: &[Id], dtype: DType, shape: &[usize]) -> Id {
        let id = self.map(map, operands, dtype, shape);
        self.region.nodes[id.index()].rounding = Rounding::Open;
        id
    }

    /// Lets the sum over `terms` fuse them.
    pub(super) fn fuse_with_sum(&mut self, terms: Id) {
        self.region.nodes[terms.index()].rounding = Rounding::InSum;
    }

    /// `x`. If it is a product or a matrix product, it will not be fused.
    pub(super) fn rounded(&mut self, x: Id) -> Id {
        let base = self.region.base(x);
        let product = if let Kind::Reduce(..) = self[base].kind { self[base].operands[0] } else { base };
        self.region.nodes[product.index()].rounding = Rounding::Own;
        x
    }
}

impl Node {
    /// The two factors, if this is a product that a sum over it should fuse.
    pub fn factors(&self) -> Option<[Id; 2]> {
        self.float_factors().filter(|_| self.rounding == Rounding::InSum)
    }

    fn float_factors(&self) -> Option<[Id; 2]> {
        match self.kind {
            _ if !self.dtype.is_float() => None,
            Kind::Map(Map::Binary(Binary::Mul)) => Some([self.operands[0], self.operands[1]]),
            Kind::Map(Map::Unary(Unary::Square)) => Some([self.operands[0]; 2]),
            _ => None,
        }
    }
}

/// Where a region's parameters come from.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Function,
    /// A branch, or a loop's test.
    Nested,
    /// The first parameters are carries, one for each result.
    LoopBody,
}

pub(super) fn contract(region: &mut Region) {
    contract_within(region, Scope::Function, Stake::None);
}

/// `of_results` is the stake in each of the region's results.
fn contract_within(region: &mut Region, scope: Scope, of_results: Stake) {
    let (mut uses, mut stakes) = (vec![0_u32; region.nodes.len()], vec![Stake::None; region.nodes.len()]);
    for result in &region.results {
        uses[result.index()] += 1;
        stakes[result.index()] = of_results;
    }
    for id in region.ids().rev() {
        // What a loop compares may have been carried from any of its operands, by way of any of its results.
        stakes[id.index()] = stakes[id.index()].max(stake_raised_by(region, id));
        for operand in &region[id].operands {
            uses[operand.index()] += 1;
            stakes[operand.index()] = stakes[operand.index()].max(stakes[id.index()]);
        }
    }
    let products = may_be_products(region, scope);
    for id in region.ids() {
        let stake = stakes[id.index()];
        match &mut region.nodes[id.index()].kind {
            Kind::Loop(repeat) => {
                let repeat = Arc::get_mut(repeat).expect("a loop has one owner until it is planned");
                contract_within(&mut repeat.test, Scope::Nested, stake);
                contract_within(&mut repeat.body, Scope::LoopBody, stake);
            }
            Kind::Switch(branches) => {
                let branches = Arc::get_mut(branches).expect("a switch has one owner until it is planned");
                branches.iter_mut().for_each(|branch| contract_within(branch, Scope::Nested, stake));
            }
            &mut Kind::Map(Map::Binary(op @ (Binary::Add | Binary::Sub))) if stake < Stake::Decides => {
                let sum = Sum { region, id, scope, stake, products: &products };
                let is_alone = |&side: &usize| uses[region[id].operands[side].index()] == 1;
                // The later product is the likelier to be on the critical path.
                let sides = (0..2).filter(is_alone).filter(|&side| sum.is_harmless(side));
                if let Some(side) = sides.max_by_key(|&side| region[id].operands[side]) {
                    fuse(region, id, side, op == Binary::Sub);
                }
            }
            _ => {}
        }
    }
}

/// The stake that a node has in its own operands.
fn stake_raised_by(region: &Region, id: Id) -> Stake {
    let node = &region[id];
    let within = |inner: &Region| inner.ids().map(|id| stake_raised_by(inner, id)).max();
    match &node.kind {
        Kind::Loop(repeat) => within(&repeat.test).max(within(&repeat.body)).unwrap_or(Stake::None),
        Kind::Switch(branches) => branches.iter().filter_map(within).max().unwrap_or(Stake::None),
        Kind::Map(map) if region[node.operands[0]].dtype.is_float() => match *map {
            // A test for NaN does not look at the last bit.
            Map::Binary(Binary::Eq | Binary::Ne) if node.operands[0] == node.operands[1] => Stake::None,
            Map::Binary(Binary::Rem | Binary::FloorDiv) => Stake::Decides,
            Map::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign) => Stake::Decides,
            _ if !node.dtype.is_float() => Stake::Decides,
            Map::Binary(Binary::Sub) => Stake::Cancels,
            _ => Stake::None,
        },
        _ => Stake::None,
    }
}

/// For each node, whether its elements may be rounded products that have only been moved or added since.
fn may_be_products(region: &Region, scope: Scope) -> Vec<bool> {
    let mut found = Vec::with_capacity(region.nodes.len());
    for node in &region.nodes {
        let passes_one_on = node.operands.iter().any(|operand| found[operand.index()]);
        found.push(match node.kind {
            _ if node.float_factors().is_some() => true,
            Kind::Map(Map::Unary(op)) => passes_one_on && matches!(op, Unary::Neg | Unary::Abs),
            Kind::Map(Map::Binary(op)) => {
                passes_one_on && matches!(op, Binary::Add | Binary::Sub | Binary::Max | Binary::Min)
            }
            Kind::Param(_) => scope != Scope::Function,
            Kind::Result(_) => true,
            _ => passes_one_on,
        });
    }
    found
}

/// An addition or a subtraction on which no decision depends.
struct Sum<'a> {
    region: &'a Region,
    id: Id,
    scope: Scope,
    stake: Stake,
    products: &'a [bool],
}

impl Sum<'_> {
    /// Whether the operand on `side` is a product that can go unrounded.
    fn is_harmless(&self, side: usize) -> bool {
        let operands = &self.region[self.id].operands;
        let (product, addend) = (&self.region[operands[side]], operands[1 - side]);
        let Some(factors) = product.float_factors().filter(|_| product.rounding == Rounding::Open) else {
            return false;
        };
        let is_power_of_two = |x: f64| x.is_normal() && x.to_bits() << 12 == 0;
        let is_exact = factors.iter().any(|&factor| self.literal(factor).is_some_and(is_power_of_two));
        let is_step = self.is_carry(addend) && factors.iter().any(|&factor| self.is_invariant(factor));
        // A minus sign on any part makes it a subtraction.
        let is_plain_sum = self.stake == Stake::None
            && !self.products[addend.index()]
            && !factors.iter().chain([&addend]).any(|&part| self.may_be_negated(part));
        is_exact || is_step || is_plain_sum
    }

    fn kind(&self, id: Id) -> &Kind {
        &self.region[self.region.base(id)].kind
    }

    fn literal(&self, id: Id) -> Option<f64> {
        if let Kind::Scalar(scalar) = self.kind(id) { Some(scalar.to_f64()) } else { None }
    }

    fn may_be_negated(&self, id: Id) -> bool {
        match self.kind(id) {
            Kind::Map(Map::Unary(Unary::Neg)) | Kind::Data(_) => true,
            _ => self.literal(id).is_some_and(|x| x < 0.0),
        }
    }

    /// Whether `id` is a state that the loop adds to, and not a product that it hands to its next step.
    fn is_carry(&self, id: Id) -> bool {
        let (&Kind::Param(position), Scope::LoopBody) = (self.kind(id), self.scope) else { return false };
        self.region.results.get(position).is_some_and(|&next| {
            matches!(self.kind(next), Kind::Map(Map::Binary(Binary::Add | Binary::Sub) | Map::MulAdd { .. }))
        })
    }

    fn is_invariant(&self, id: Id) -> bool {
        match *self.kind(id) {
            Kind::Param(position) => position >= self.region.results.len(),
            _ => self.literal(id).is_some(),
        }
    }
}

/// Merges the product on one side of a sum into it.
fn fuse(region: &mut Region, id: Id, side: usize, subtracts: bool) {
    let (product, addend) = (region[id].operands[side], region[id].operands[1 - side]);
    let [a, b] = region[product].float_factors().expect("only a product is fused");
    let node = &mut region.nodes[id.index()];
    node.kind = Kind::Map(Map::MulAdd {
        negate_product: subtracts && side == 1,
        negate_addend: subtracts && side == 0,
    });
    node.operands = [a, b, addend].into();
    bury(&mut region.nodes[product.index()]);
}
