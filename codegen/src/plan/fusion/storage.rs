//! Chooses the nodes that are computed once and kept; the others are inlined into their readers.
//!
//! Being stored need not cost memory traffic: a stored node whose readers share its loops stays in
//! registers or in a row of scratch. So this errs towards storing whatever is dear to recompute.
//!
//! Below, `exp` and `neg` are each read twice, and only `neg` is cheap enough to repeat.
//!
//! ```text
//! n1 = exp(n0)    n2 = neg(n0)                 %1 = exp(%0)
//! n3 = add(n1, n2)                       =>    %2 = mul(add(%1, neg(%0)), sub(%1, neg(%0)))
//! n4 = sub(n1, n2)    n5 = mul(n3, n4)
//! ```

use smallvec::SmallVec;
use wengert_ir::{AxisSet, Binary, Unary};

use crate::plan::graph::{Id, Kind, Map, Node, PerNode, Region, SHORT_AXIS, View};

/// The most copies of a loop body that unrolling short axes may make.
pub(super) const MOST_UNROLLED: usize = 16;
/// A tensor with this few elements lives in registers, whatever its shape.
const FEW_ELEMENTS: usize = 9;
/// A value that costs no more than this, in additions, is cheaper to recompute than to reload.
const CHEAP: usize = 6;
/// One that costs this much repays a trip through memory, if that lets it be vectorised.
const DEAR: usize = 16;
/// Bounds the recursion over, and the code of, one inlined expression.
const LARGEST_EXPRESSION: usize = 96;
/// Bounds the copies of an expression that cutting its loops at split points may make.
const MOST_PIECES: usize = 48;

/// For each axis, the sorted positions at which an inlined join moves to another operand. It is
/// empty if there are none on any axis.
pub(super) type SplitPoints = Vec<Vec<usize>>;

/// What computing one element of a node takes, with all that is inlined into it.
#[derive(Clone, Default)]
pub(super) struct Expression {
    pub cost: usize,
    pub size: usize,
    pub split_points: SplitPoints,
}

pub(super) struct Storage {
    pub stored: PerNode<bool>,
    expressions: PerNode<Expression>,
}

/// How often a node's readers would evaluate each of its elements.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    #[default]
    Never,
    Once,
    /// A few times, or in an outer loop, where it is not vectorised.
    Again,
    /// Once for every turn of some long loop.
    Often,
}

/// Whether a tensor of this shape is held as separate scalars.
pub(super) fn in_registers(shape: &[usize]) -> bool {
    let count = crate::plan::graph::count(shape);
    count <= FEW_ELEMENTS || (count <= MOST_UNROLLED && shape.iter().all(|&extent| extent <= SHORT_AXIS))
}

impl Node {
    /// Whether it is held as separate scalars.
    pub fn is_in_registers(&self) -> bool {
        !self.is_stack() && in_registers(&self.shape)
    }
}

/// Whether so many split points cross an axis that loops along it would be shorter than a vector.
pub(super) fn is_ragged(extent: usize, split_points: usize) -> bool {
    split_points > 0 && extent <= 32 && extent < 4 * (split_points + 1)
}

pub(super) fn choose(region: &Region) -> Storage {
    let mut storage = Storage {
        stored: PerNode::filled(region, false),
        expressions: PerNode::filled(region, Expression::default()),
    };
    storage.require_memory(region);
    let demand = demands(region, &storage.stored);
    for id in region.ids() {
        let expression = storage.bounded_expression(region, id);
        storage.prepare_scatter(region, &region[id]);
        storage.stored[id] |= storage.is_worth_storing(region, id, &expression, demand[id]);
        storage.expressions[id] = expression;
    }
    storage
}

impl Storage {
    /// What a reader of `id` takes on by reading it.
    pub fn inlined(&self, id: Id) -> &Expression {
        const LOAD: &Expression = &Expression { cost: 0, size: 1, split_points: Vec::new() };
        if self.stored[id] { LOAD } else { &self.expressions[id] }
    }

    /// What computing `id` itself takes.
    pub fn definition(&self, id: Id) -> &Expression {
        &self.expressions[id]
    }

    /// The expression of `id`, after storing any operand whose split points its loops could not be cut at.
    fn bounded_expression(&mut self, region: &Region, id: Id) -> Expression {
        let expression = self.expression(region, id);
        if pieces(&expression.split_points) <= MOST_PIECES && !self.hides_split_points(region, id) {
            return expression;
        }
        for &operand in &region[id].operands {
            if !self.inlined(operand).split_points.is_empty() {
                self.keep(region, operand);
            }
        }
        self.expression(region, id)
    }

    /// A scatter runs one element at a time, and often on one thread, so what is dear is made beforehand.
    fn prepare_scatter(&mut self, region: &Region, node: &Node) {
        if matches!(&node.kind, Kind::Update(update) if !update.disjoint) {
            for &operand in &node.operands[1..] {
                if self.inlined(operand).cost >= DEAR {
                    self.keep(region, operand);
                }
            }
        }
    }

    fn is_worth_storing(&self, region: &Region, id: Id, expression: &Expression, demand: Demand) -> bool {
        match region[id].kind {
            // These cost nothing but an index.
            Kind::Scalar(_) | Kind::Iota | Kind::View(_) | Kind::Reshape | Kind::Dead => false,
            Kind::Reduce(_, axes) if !self.is_short_reduction(region, id, axes) => true,
            Kind::Map(_) | Kind::Join(_) | Kind::Lookup(_) | Kind::Reduce(..) => {
                let affordable = match demand {
                    Demand::Never | Demand::Once => usize::MAX,
                    Demand::Again => CHEAP,
                    Demand::Often => 0,
                };
                let is_dear = expression.cost > affordable || expression.size > LARGEST_EXPRESSION;
                region[id].is_in_registers() || is_dear
            }
            // The rest cannot be computed one element at a time.
            _ => true,
        }
    }

    /// Stores `id`, or what it is a view of, after all.
    fn keep(&mut self, region: &Region, id: Id) {
        self.stored[region.base(id)] = true;
        self.expressions[id] = self.expression(region, id);
    }

    /// Marks the operands that their users need in memory.
    fn require_memory(&mut self, region: &Region) {
        let mut overwritten = PerNode::filled(region, false);
        region.results.iter().for_each(|result| self.stored[result] = true);
        for node in &region.nodes {
            let (whole, viewed) = match node.kind {
                Kind::Reshape | Kind::Update(_) => (&node.operands[..1], &[][..]),
                Kind::Host(_) | Kind::Check(_) | Kind::Loop(_) | Kind::Switch(_) => {
                    (&node.operands[..], &[][..])
                }
                Kind::Gemm(_) => (&node.operands[2..], &node.operands[..2]),
                Kind::Lookup(_) => (&[][..], &node.operands[..1]),
                _ => continue,
            };
            whole.iter().for_each(|operand| self.stored[operand] = true);
            viewed.iter().for_each(|&operand| self.stored[memory(region, operand)] = true);
            if matches!(node.kind, Kind::Update(_) | Kind::Switch(_)) {
                whole.iter().for_each(|operand| overwritten[operand] = true);
            }
        }
        // Part of a tensor that is updated is read out first, so that the update can be in place.
        for id in region.ids().filter(|&id| matches!(region[id].kind, Kind::View(_) | Kind::Lookup(_))) {
            let source = region.base(region[id].operands[0]);
            let is_part =
                region[source].fixed_count().is_none_or(|all| region[id].count().saturating_mul(4) <= all);
            self.stored[id] |= overwritten[source] && is_part;
        }
    }

    fn expression(&self, region: &Region, id: Id) -> Expression {
        let node = &region[id];
        let operands = || node.operands.iter().map(|&operand| self.inlined(operand));
        let (mut cost, mut size) = operands().fold((0, 1), |(cost, size), x| (cost + x.cost, size + x.size));
        let mut split_points = SplitPoints::new();
        let mut mark = |axis: usize, position: usize| {
            split_points.resize(node.shape.len(), Vec::new());
            if let Err(at) = split_points[axis].binary_search(&position) {
                split_points[axis].insert(at, position);
            }
        };
        match &node.kind {
            Kind::Map(map) => {
                cost += map_cost(*map);
                operands().flat_map(each_split_point).for_each(|(axis, position)| mark(axis, position));
            }
            Kind::View(view) => {
                split_points_through(view, self.inlined(node.operands[0]), &node.shape, &mut mark)
            }
            Kind::Lookup(window) => {
                cost += 1;
                split_points_through(&window.view, self.inlined(node.operands[0]), &node.shape, &mut mark);
                each_split_point(self.inlined(node.operands[1]))
                    .for_each(|(axis, position)| mark(axis, position));
            }
            &Kind::Join(joined) => {
                cost = operands().map(|x| x.cost).max().unwrap_or(0);
                let mut start = 0;
                for &piece in &node.operands {
                    if start > 0 {
                        mark(joined, start);
                    }
                    each_split_point(self.inlined(piece)).for_each(|(axis, position)| {
                        mark(axis, position + if axis == joined { start } else { 0 })
                    });
                    start += region[piece].shape[joined];
                }
            }
            &Kind::Reduce(_, axes) if self.is_short_reduction(region, id, axes) => {
                let terms: usize = axes.iter().map(|axis| region[node.operands[0]].shape[axis]).product();
                (cost, size) = ((cost + 1) * terms, size * terms);
                for (axis, position) in
                    operands().flat_map(each_split_point).filter(|point| !axes.contains(point.0))
                {
                    mark((0..axis).filter(|&before| !axes.contains(before)).count(), position);
                }
            }
            _ => {}
        }
        Expression { cost, size, split_points }
    }

    /// Whether `id` views an operand so that its split points cross no single axis.
    fn hides_split_points(&self, region: &Region, id: Id) -> bool {
        let Kind::View(view) = &region[id].kind else { return false };
        each_split_point(self.inlined(region[id].operands[0])).any(|(axis, _)| view[axis].terms.len() > 1)
    }

    /// Whether a reduction is written out term by term, like any other expression.
    pub fn is_short_reduction(&self, region: &Region, id: Id, axes: AxisSet) -> bool {
        let operand = region[id].operands[0];
        let (shape, split_points) = (&region[operand].shape, &self.inlined(operand).split_points);
        let long: SmallVec<[usize; 4]> = (0..shape.len()).filter(|&axis| shape[axis] > SHORT_AXIS).collect();
        let terms: usize = axes.iter().map(|axis| shape[axis]).product();
        let keeps_vector_axis = long.last().is_none_or(|&last| !axes.contains(last));
        let ragged = |axis: usize| is_ragged(shape[axis], split_points.get(axis).map_or(0, Vec::len));
        in_registers(shape)
            || (terms <= MOST_UNROLLED && keeps_vector_axis)
            || (terms <= 32 && axes.iter().all(ragged))
    }
}

/// The node that must be in memory for `id` to be read through strides.
fn memory(region: &Region, id: Id) -> Id {
    let viewed = if matches!(region[id].kind, Kind::View(_)) { region[id].operands[0] } else { id };
    if matches!(region[viewed].kind, Kind::Reshape) { region[viewed].operands[0] } else { viewed }
}

fn each_split_point(expression: &Expression) -> impl Iterator<Item = (usize, usize)> {
    expression
        .split_points
        .iter()
        .enumerate()
        .flat_map(|(axis, split_points)| split_points.iter().map(move |&position| (axis, position)))
}

/// How many copies of a loop body cutting at these points makes.
pub(super) fn pieces(split_points: &SplitPoints) -> usize {
    split_points.iter().fold(1, |pieces, axis| pieces.saturating_mul(axis.len() + 1))
}

/// Marks where `view`, of this shape, crosses each split point of its operand.
fn split_points_through(
    view: &View,
    operand: &Expression,
    shape: &[usize],
    mark: &mut impl FnMut(usize, usize),
) {
    for (from, position) in each_split_point(operand) {
        let &[(axis, step)] = view[from].terms.as_slice() else { continue };
        let distance = position as i64 - view[from].offset;
        let crossing =
            if step > 0 { (distance + step - 1).div_euclid(step) } else { (-distance).div_euclid(-step) + 1 };
        if crossing > 0 && (crossing as usize) < shape[axis] {
            mark(axis, crossing as usize);
        }
    }
}

/// How often each node would be evaluated if it were inlined. A second reader makes that at least `Again`.
fn demands(region: &Region, stored: &PerNode<bool>) -> PerNode<Demand> {
    let mut demand = PerNode::filled(region, Demand::Never);
    for id in region.ids().rev() {
        let node = &region[id];
        let passed = match &node.kind {
            Kind::View(view) => {
                let own = if stored[id] { Demand::Once } else { demand[id] };
                own.max(repetition(view, node, &region[node.operands[0]]))
            }
            _ => Demand::Once,
        };
        for (position, operand) in node.operands.iter().enumerate() {
            if !node.operands[..position.min(3)].contains(operand) {
                let slot = &mut demand[operand];
                *slot = if *slot == Demand::Never { passed } else { passed.max(*slot).max(Demand::Again) };
            }
        }
    }
    demand
}

/// How often reading all of a view reads each element of its operand.
fn repetition(view: &View, node: &Node, operand: &Node) -> Demand {
    let moves = |axis: usize| view.iter().any(|position| position.coefficient(axis) != 0);
    let long = || (0..node.shape.len()).filter(|&axis| node.shape[axis] > SHORT_AXIS);
    let repeats_outside = long().skip_while(|&axis| moves(axis)).any(moves);
    let overlaps = node.count() > operand.count() && view.iter().any(|position| position.terms.len() > 1);
    let is_stretched = (0..node.shape.len()).any(|axis| node.shape[axis] > 1 && !moves(axis));
    match (repeats_outside || overlaps, is_stretched) {
        (true, _) => Demand::Often,
        (false, true) => Demand::Again,
        (false, false) => Demand::Once,
    }
}

/// Whether `map` repays a trip through memory, if that lets it be vectorised.
pub(crate) fn is_dear(map: Map) -> bool {
    map_cost(map) >= DEAR
}

/// Roughly, in additions.
fn map_cost(map: Map) -> usize {
    use {Binary as B, Unary as U};
    match map {
        Map::Select | Map::Cast | Map::Copy | Map::MulAdd { .. } => 1,
        Map::Unary(U::Neg | U::Abs | U::Square | U::Not | U::Floor | U::Ceil | U::Round | U::UnsignZero) => 1,
        Map::Unary(U::Sign | U::Presence) | Map::Binary(B::Max | B::Min | B::MulMasked | B::MulPresent) => 3,
        Map::Unary(U::Trunc) | Map::Binary(B::Copysign) => 3,
        Map::Binary(B::Div | B::DivPresent) => 5,
        Map::Unary(U::Sqrt | U::NormRoot | U::Rsqrt | U::Exponent) | Map::Binary(B::Ldexp) => 10,
        Map::Binary(B::FloorDiv | B::Rem | B::Hypot) | Map::Unary(U::Exp) => 16,
        Map::Binary(B::Pow | B::Atan2 | B::Polygamma | B::Threefry) => 80,
        Map::Binary(B::BetaLn | B::DigammaGap) => 80,
        Map::Unary(_) | Map::Binary(B::XLogY | B::XLog1pY) => 28,
        Map::Binary(_) => 1,
    }
}
