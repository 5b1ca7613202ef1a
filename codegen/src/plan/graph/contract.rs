//! Chooses the multiply-adds, once, so that a value rounds the same way wherever fusion recomputes it.
//!
//! A multiply-add skips the rounding of its product. That is a half ULP gained, unless the product was to
//! cancel against an equal one that has been rounded: fused, `a*a - b*b` is not 0 for equal operands.
//!
//! | Fused | Not fused |
//! |---|---|
//! | `a*b + c` | `a*b - c`, `a*b + c*d`, `(a*b + c) - d` |
//! | `a*b + c*d`, where long and unlike computations lead to the two | the same, where they are alike |
//! | `2*a - c*d`, whose first product is exact | `(a*b).sum()` |
//! | `y - h*f`, where `y` is a loop's carry and `h` is the same at each turn | anything that a comparison reads |
//!
//! Invariant: no comparison, rounding to an integer or remainder depends on a multiply-add chosen here.

use std::sync::Arc;

use wengert_ir::{Binary, DType, Reduction, Unary};

use super::build::Graph;
use super::prune::remove;
use super::{Id, Kind, Map, Node, PerNode, Region};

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
        self.region[id].rounding = Rounding::Open;
        id
    }

    /// Lets the sum over `terms` fuse them.
    pub(super) fn fuse_with_sum(&mut self, terms: Id) {
        self.region[terms].rounding = Rounding::InSum;
    }

    /// `x`. If it is a product or a matrix product, it will not be fused.
    pub(super) fn rounded(&mut self, x: Id) -> Id {
        let base = self.region.base(x);
        let product = if let Kind::Reduce(..) = self[base].kind { self[base].operands[0] } else { base };
        self.region[product].rounding = Rounding::Own;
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
enum Nesting<'a> {
    Function,
    /// A branch, or a loop's test.
    Nested,
    /// The first parameters are carries, one for each result. It holds whether each starts as a product.
    LoopBody(&'a [bool]),
}

pub(super) fn contract(region: &mut Region) {
    contract_within(region, Nesting::Function, Stake::None);
}

/// `of_results` is the stake in each of the region's results.
fn contract_within(region: &mut Region, nesting: Nesting, of_results: Stake) {
    let (stakes, mut uses) = (stakes_within(region, of_results), PerNode::filled(region, 0_u32));
    let reads = region.nodes.iter().flat_map(|node| &node.operands).chain(&region.results);
    reads.for_each(|read| uses[read] += 1);
    let products = products_within(region, nesting);
    for id in region.ids() {
        let stake = stakes[id];
        let is_product = |&start: &Id| region[region.base(start)].float_factors().is_some();
        let starts: Vec<bool> = match region[id].kind {
            Kind::Loop(_) => region[id].operands.iter().map(is_product).collect(),
            _ => Vec::new(),
        };
        match &mut region[id].kind {
            Kind::Loop(repeat) => {
                let repeat = Arc::get_mut(repeat).expect("a loop has one owner until it is planned");
                contract_within(&mut repeat.test, Nesting::Nested, stake);
                contract_within(&mut repeat.body, Nesting::LoopBody(&starts), stake);
            }
            Kind::Switch(branches) => {
                let branches = Arc::get_mut(branches).expect("a switch has one owner until it is planned");
                branches.iter_mut().for_each(|branch| contract_within(branch, Nesting::Nested, stake));
            }
            &mut Kind::Map(Map::Binary(op @ (Binary::Add | Binary::Sub))) if stake < Stake::Decides => {
                let sum = Sum { region, id, nesting, stake, products: &products };
                let is_alone = |&side: &usize| uses[region[id].operands[side]] == 1;
                // The later product is the likelier to be on the critical path.
                let sides = (0..2).filter(is_alone).filter(|&side| sum.is_harmless(side));
                if let Some(side) = sides.max_by_key(|&side| region[id].operands[side]) {
                    fuse(region, id, side, op == Binary::Sub);
                }
            }
            Kind::Reduce(Reduction::Sum, _) if stake < Stake::Decides => {
                let terms = region[id].operands[0];
                if region[terms].rounding == Rounding::Open && is_exact_product(region, terms) {
                    region[terms].rounding = Rounding::InSum;
                }
            }
            _ => {}
        }
    }
}

/// Whether `id` is a product with a power of two, which rounds nothing.
fn is_exact_product(region: &Region, id: Id) -> bool {
    let is_power_of_two = |&factor: &Id| match region[region.base(factor)].kind {
        Kind::Scalar(scalar) => scalar.to_f64().is_normal() && scalar.to_f64().to_bits() << 12 == 0,
        _ => false,
    };
    region[id].float_factors().is_some_and(|factors| factors.iter().any(is_power_of_two))
}

/// The stake in each node. For a loop or a switch, it is that in all its results.
fn stakes_within(region: &Region, of_results: Stake) -> PerNode<Stake> {
    let mut stakes = PerNode::filled(region, Stake::None);
    region.results.iter().for_each(|result| stakes[result] = of_results);
    for id in region.ids().rev() {
        let node = &region[id];
        let (own, in_operands) = match &node.kind {
            Kind::Loop(repeat) => {
                let in_operands = stakes_in_params([&repeat.test, &repeat.body], node.operands.len());
                // Any result of one turn may reach any carry of a later one.
                (in_operands[..repeat.body.results.len()].iter().copied().max(), in_operands)
            }
            Kind::Switch(branches) => (None, stakes_in_params(branches.iter(), node.operands.len())),
            &Kind::Map(map) if region[node.operands[0]].dtype.is_float() => (stake_of(map, node), Vec::new()),
            _ => (None, Vec::new()),
        };
        let stake = stakes[id].max(own.unwrap_or(Stake::None));
        stakes[id] = stake;
        for (position, operand) in node.operands.iter().enumerate() {
            let inner = in_operands.get(position).copied().unwrap_or(Stake::None);
            stakes[operand] = stakes[operand].max(stake).max(inner);
        }
    }
    stakes
}

/// The stake that some regions themselves have in each of the `count` parameters that they share.
fn stakes_in_params<'a>(regions: impl IntoIterator<Item = &'a Region>, count: usize) -> Vec<Stake> {
    let mut found = vec![Stake::None; count];
    for region in regions {
        let stakes = stakes_within(region, Stake::None);
        for id in region.ids() {
            if let Kind::Param(position) = region[id].kind {
                found[position] = found[position].max(stakes[id]);
            }
        }
    }
    found
}

/// The stake that a function of floats has in its operands.
fn stake_of(map: Map, node: &Node) -> Option<Stake> {
    match map {
        // A test for NaN does not look at the last bit.
        Map::Binary(Binary::Eq | Binary::Ne) if node.operands[0] == node.operands[1] => None,
        Map::Binary(Binary::Rem | Binary::FloorDiv) => Some(Stake::Decides),
        Map::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign) => Some(Stake::Decides),
        Map::Unary(Unary::Trunc) | Map::Binary(Binary::Copysign) => Some(Stake::Decides),
        _ if !node.dtype.is_float() => Some(Stake::Decides),
        Map::Binary(Binary::Sub) => Some(Stake::Cancels),
        _ => None,
    }
}

/// A set of products, each known only by its *depth*: the longest chain of arithmetic that leads to it.
///
/// Products that cancel by symmetry are computed alike, and so have one depth. A shallow one may mirror any
/// other, since its factors may hold what was computed elsewhere.
#[derive(Clone, Copy, Default)]
struct Depths(u64);

impl Depths {
    const ANY: Self = Self(u64::MAX);
    const SHALLOW: u32 = 4;

    fn at_depth(depth: u32) -> Self {
        if depth <= Self::SHALLOW { Self::ANY } else { Self(1 << (depth % u64::BITS)) }
    }

    fn may_mirror(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// For each node, the products that its elements may be, having only been moved or added since.
fn products_within(region: &Region, nesting: Nesting) -> PerNode<Depths> {
    let (mut found, mut depths) = (PerNode::filled(region, Depths::default()), PerNode::filled(region, 0));
    for id in region.ids() {
        let node = &region[id];
        let passed_on = Depths(node.operands.iter().fold(0, |all, operand| all | found[operand].0));
        let below = node.operands.iter().map(|operand| depths[operand]).max().unwrap_or(0);
        let (products, depth) = match node.kind {
            _ if node.float_factors().is_some() => (Depths::at_depth(below + 1), below + 1),
            Kind::Map(Map::Unary(Unary::Neg | Unary::Abs) | Map::Binary(Binary::Max | Binary::Min)) => {
                (passed_on, below)
            }
            Kind::Map(Map::Binary(Binary::Add | Binary::Sub)) => (passed_on, below + 1),
            Kind::Map(Map::Unary(_) | Map::Binary(_)) => (Depths::default(), below + 1),
            Kind::Param(_) if nesting == Nesting::Function => (Depths::default(), 0),
            Kind::Result(_) if matches!(region[node.operands[0]].kind, Kind::Host(_)) => (passed_on, below),
            Kind::Param(_) | Kind::Result(_) => (Depths::ANY, below),
            _ => (passed_on, below),
        };
        (found[id], depths[id]) = (products, depth);
    }
    found
}

/// An addition or a subtraction on which no decision depends.
struct Sum<'a> {
    region: &'a Region,
    id: Id,
    nesting: Nesting<'a>,
    stake: Stake,
    products: &'a PerNode<Depths>,
}

impl Sum<'_> {
    /// Whether the operand on `side` is a product that can go unrounded.
    fn is_harmless(&self, side: usize) -> bool {
        let operands = &self.region[self.id].operands;
        let (product, addend) = (&self.region[operands[side]], operands[1 - side]);
        let Some(factors) = product.float_factors().filter(|_| product.rounding == Rounding::Open) else {
            return false;
        };
        let is_exact = is_exact_product(self.region, operands[side]);
        let is_step = self.is_carry(addend) && factors.iter().any(|&factor| self.is_invariant(factor));
        // A minus sign on any part makes it a subtraction.
        let is_plain_sum = self.stake == Stake::None
            && !self.products[addend].may_mirror(self.products[operands[side]])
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

    /// Whether `id` is a state that the loop adds to, and not a product, from the start or from its last turn.
    fn is_carry(&self, id: Id) -> bool {
        let (&Kind::Param(position), Nesting::LoopBody(starts)) = (self.kind(id), self.nesting) else {
            return false;
        };
        !starts[position]
            && self.region.results.get(position).is_some_and(|&next| {
                matches!(
                    self.kind(next),
                    Kind::Map(Map::Binary(Binary::Add | Binary::Sub) | Map::MulAdd { .. })
                )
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
    let node = &mut region[id];
    node.kind = Kind::Map(Map::MulAdd {
        negate_product: subtracts && side == 1,
        negate_addend: subtracts && side == 0,
    });
    node.operands = [a, b, addend].into();
    remove(&mut region[product]);
}
