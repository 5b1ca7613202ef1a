//! Writes the loops of one fused kernel.
//!
//! A reduction over the innermost loop is kept in registers. One over an outer loop adds into memory,
//! and if tasks share that loop, each adds into a part of its own; a second, small routine then
//! combines the parts in a fixed order.

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::{AxisSet, Combine, DType, Reduction};

use super::expression::{Evaluator, Sources};
use super::memory::Memory;
use crate::cpu::program::{Partition, Place};
use crate::plan::affine::{Affine, Index, each_position, origin, row_major};
use crate::plan::fusion::{Item, Kernel, Member};
use crate::plan::graph::{Id, Kind, Region, flat};
use crate::plan::loops::{
    Access, Bin, Buffer, Builder, Carry, Code, For, Inst, Share, Stmt, Ty, Val, ops, prune,
};

/// The most scratch that a kernel keeps on the stack of its thread.
const MOST_SCRATCH: usize = 96 * 1024;

pub(super) struct Lowered {
    pub code: Code,
    /// Runs once, after all the tasks.
    pub finish: Option<Code>,
    pub scratch: usize,
}

/// How the elements of a member lie in a buffer.
#[derive(Clone)]
struct Layout {
    buffer: Buffer,
    dtype: DType,
    /// For each axis of the node. It is 0 where the buffer is reused by each step of a shared loop.
    strides: SmallVec<[i64; 4]>,
    /// How many loops its contents last no longer than a step of.
    depth: usize,
    /// The distance between the parts of two tasks.
    part: i64,
}

struct Buffers<'a> {
    region: &'a Region,
    outside: &'a dyn Fn(Id) -> Buffer,
    members: HashMap<Id, Layout>,
}

impl Sources for Buffers<'_> {
    fn read(&mut self, b: &mut Builder, id: Id, index: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val {
        match self.members.get(&id).zip(index) {
            Some((layout, index)) => b.load(layout.access(index), Some(layout.depth)),
            None => b.load(Access::new((self.outside)(id), self.region[id].dtype, address), Some(0)),
        }
    }
}

impl Layout {
    fn access(&self, index: &[Affine<Val>]) -> Access {
        Access::new(self.buffer, self.dtype, Affine::dot(index, &self.strides))
    }

    /// Packs the loops of `member` from `depth` inwards, with the innermost contiguous. Returns the
    /// strides and the number of elements.
    fn packed(member: &Member, rank: usize, depth: usize) -> (SmallVec<[i64; 4]>, usize) {
        let (mut strides, mut count) = (SmallVec::from_elem(0, rank), 1);
        for &axis in member.unrolled.iter().chain(&member.loops[depth..]).rev() {
            if !member.reduced.contains(axis) {
                strides[member.kept_axis(axis)] = count as i64;
                count *= member.domain[axis];
            }
        }
        (strides, count)
    }
}

/// Lowers `kernel`. `outside` gives the buffer of each node that it reads, or writes for others.
/// The members that are `in_place` overwrite what it reads.
pub(super) fn lower(
    (region, stored): (&Region, &[bool]),
    (kernel, in_place): (&Kernel, &[Id]),
    partition: Partition,
    outside: &dyn Fn(Id) -> Buffer,
    memory: &mut Memory,
    fuses: bool,
) -> Lowered {
    let (mut layouts, mut parts) = (HashMap::new(), HashMap::new());
    let (mut private, mut scratch) = (Vec::new(), 0);
    for member in &kernel.members {
        let node = &region[member.node];
        let (mut strides, mut depth) = (row_major(&node.shape), 0);
        let buffer = match member.private {
            None => outside(member.node),
            Some(shared) => {
                let (packed, count) = Layout::packed(member, node.shape.len(), shared);
                let bytes = (count * node.dtype.size()).next_multiple_of(32);
                let is_small = shared == member.loops.len() || scratch + bytes <= MOST_SCRATCH;
                if is_small {
                    (strides, depth, scratch) = (packed, shared, scratch + bytes);
                }
                private.push(if is_small {
                    memory.at(Place::Scratch(scratch - bytes))
                } else {
                    memory.temporary(node.bytes())
                });
                private[private.len() - 1]
            }
        };
        layouts.insert(member.node, Layout { buffer, dtype: node.dtype, strides, depth, part: 0 });

        // Adding into a strided result is slow enough to be worth a packed copy even for one task.
        let is_strided =
            member.unrolled.iter().any(|&axis| !member.reduced.contains(axis)) && member.loops.len() > 1;
        let reduces_rows = member.first_reduced() == Some(0);
        if member.widened || (reduces_rows && (partition.tasks > 1 || is_strided)) {
            let (dtype, copies) = (
                if member.widened { DType::F64 } else { node.dtype },
                if reduces_rows { partition.tasks } else { 1 },
            );
            let (strides, count) = Layout::packed(member, node.shape.len(), 0);
            // Whole cache lines, so that tasks do not write to each other's.
            let part = count.next_multiple_of(64 / dtype.size());
            let buffer = memory.temporary(part * copies * dtype.size());
            parts.insert(
                member.node,
                Layout { buffer, dtype, strides, depth: 0, part: if copies > 1 { part as i64 } else { 0 } },
            );
        }
    }

    let mut b = Builder::new(true, fuses);
    let task = b.fresh(Ty::I64, Inst::Counter);
    let sources = Buffers { region, outside, members: layouts };
    let evaluator = Evaluator::new(region, stored, &mut b, sources);
    let mut writer = Writer {
        members: &kernel.members,
        e: evaluator,
        parts: &parts,
        task,
        partition,
        counters: Vec::new(),
        in_place,
        delayed: Vec::new(),
    };
    writer.repeat(&kernel.nest);
    let layouts = writer.e.sources.members;
    let mut code = b.finish(1);
    prune(&mut code, &private);

    let finish = (!parts.is_empty()).then(|| {
        let mut b = Builder::new(true, fuses);
        for member in kernel.members.iter().filter(|member| parts.contains_key(&member.node)) {
            combine_parts(
                &mut b,
                region,
                member,
                (&parts[&member.node], partition.tasks),
                &layouts[&member.node],
            );
        }
        b.finish(1)
    });
    Lowered { code, finish, scratch }
}

fn reduction(region: &Region, member: &Member) -> Reduction {
    match region[member.node].kind {
        Kind::Reduce(kind, _) => kind,
        _ => unreachable!("only a reduction has reduced axes"),
    }
}

/// The index of the result that a position of a member's domain belongs to.
fn kept(member: &Member, index: &[Affine<Val>]) -> Index<Val> {
    (0..index.len()).filter(|&axis| !member.reduced.contains(axis)).map(|axis| index[axis].clone()).collect()
}

fn unrolled(member: &Member, reduced: bool) -> SmallVec<[usize; 4]> {
    member.unrolled.iter().copied().filter(|&axis| member.reduced.contains(axis) == reduced).collect()
}

/// Writes loops over the results of `member` that lie inside its loop at `depth`.
fn each_result(
    b: &mut Builder,
    member: &Member,
    depth: usize,
    index: &Index<Val>,
    visit: &mut dyn FnMut(&mut Builder, &Index<Val>),
) {
    let Some(depth) =
        (depth..member.loops.len()).find(|&depth| !member.reduced.contains(member.loops[depth]))
    else {
        return each_position(&member.domain, &unrolled(member, false), index, |index| {
            visit(b, &kept(member, index))
        });
    };
    b.open();
    let (counter, mut index) = (b.fresh(Ty::I64, Inst::Counter), index.clone());
    index[member.loops[depth]] = Affine::symbol(counter);
    each_result(b, member, depth + 1, &index, visit);
    let (body, end) = (b.close(), member.extent(depth) as i64);
    b.push(Stmt::For(Box::new(For {
        counter,
        start: 0,
        end,
        step: 1,
        shared: None,
        carries: Vec::new(),
        body,
    })));
}

fn combine_parts(
    b: &mut Builder,
    region: &Region,
    member: &Member,
    (parts, tasks): (&Layout, usize),
    result: &Layout,
) {
    let op = reduction(region, member).combiner();
    each_result(b, member, 0, &origin(member.domain.len()), &mut |b, index| {
        // Adding in pairs, as a binary counter carries, keeps few values live and little error.
        let mut pending = Vec::new();
        for task in 0..if parts.part == 0 { 1 } else { tasks } {
            let mut access = parts.access(index);
            access.index.offset += task as i64 * parts.part;
            let part = b.load(access, None);
            let merged = pending.split_off(pending.len() - task.trailing_ones() as usize);
            pending.push(merged.into_iter().rfold(part, |sum, earlier| ops::binary(b, op, earlier, sum)));
        }
        let total =
            pending.into_iter().reduce(|sum, later| ops::binary(b, op, sum, later)).expect("there is a task");
        let total = ops::cast(b, total, result.dtype);
        b.store(result.access(index), total);
    });
}

struct Writer<'a, 'b> {
    members: &'a [Member],
    e: Evaluator<'b, Buffers<'a>>,
    parts: &'a HashMap<Id, Layout>,
    task: Val,
    partition: Partition,
    counters: Vec<Val>,
    in_place: &'a [Id],
    /// Their stores, which wait for the end of the step.
    delayed: Vec<(Access, Val)>,
}

/// A running total in a register.
struct Total {
    member: usize,
    /// Its position in the member's domain, which is arbitrary on the reduced axes.
    index: Index<Val>,
    value: Val,
}

impl Writer<'_, '_> {
    /// The position of the open loops in a member's domain.
    fn index(&self, member: &Member) -> Index<Val> {
        let mut index = origin(member.domain.len());
        member
            .loops
            .iter()
            .zip(&self.counters)
            .for_each(|(&axis, &counter)| index[axis] = Affine::symbol(counter));
        index
    }

    /// Where the result at `index` is written or accumulated.
    fn target(&self, member: &Member, index: &[Affine<Val>]) -> Access {
        let layout = self.parts.get(&member.node).unwrap_or_else(|| &self.e.sources.members[&member.node]);
        let mut access = layout.access(index);
        access.index = access.index.plus_term(self.task, layout.part);
        access
    }

    fn identity(&mut self, member: &Member) -> Val {
        let dtype = if member.widened { DType::F64 } else { self.e.region[member.node].dtype };
        self.e.b.scalar(reduction(self.e.region, member).identity(dtype))
    }

    /// Writes a loop whose body is `items`.
    fn repeat(&mut self, items: &[Item]) {
        let (members, depth, mut within) = (self.members, self.counters.len(), Vec::new());
        Item::members(items, &mut within);
        let is_innermost = items.iter().all(|item| matches!(item, Item::Member(_)));

        let mut totals = Vec::new();
        for &position in &within {
            let (member, index) = (&members[position], self.index(&members[position]));
            let in_registers = is_innermost && member.reduced.contains(member.loops[depth]);
            if in_registers {
                let value = self.identity(member);
                let total =
                    |index: &Index<Val>| totals.push(Total { member: position, index: index.clone(), value });
                each_position(&member.domain, &unrolled(member, false), &index, total);
            } else if member.first_reduced() == Some(depth) {
                let (identity, first) =
                    (self.identity(member), self.target(member, &origin(member.domain.len())[..0]));
                let layout =
                    self.parts.get(&member.node).unwrap_or_else(|| &self.e.sources.members[&member.node]);
                each_result(self.e.b, member, depth, &index, &mut |b, index| {
                    let mut access = layout.access(index);
                    access.index = access.index.plus(&first.index, 1);
                    b.store(access, identity);
                });
            }
        }

        let mut cuts: Vec<usize> =
            within.iter().flat_map(|&member| members[member].seams(depth)).copied().collect();
        cuts.extend([0, members[within[0]].extent(depth)]);
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).for_each(|piece| self.piece(items, piece[0] as i64, piece[1] as i64, &mut totals));

        for Total { member, index, mut value } in totals {
            let (member, index) = (&members[member], kept(&members[member], &index));
            let target = self.target(member, &index);
            if member.first_reduced() != Some(depth) {
                let earlier = self.e.b.load(target.clone(), None);
                value = ops::binary(self.e.b, reduction(self.e.region, member).combiner(), earlier, value);
            } else if !self.parts.contains_key(&member.node) {
                self.e.known.insert((member.node, index), value);
            }
            self.e.b.store(target, value);
        }
    }

    /// Writes the loop for one range of positions between seams.
    fn piece(&mut self, items: &[Item], start: i64, end: i64, totals: &mut [Total]) {
        let is_shared = self.counters.is_empty() && self.partition.tasks > 1;
        let shared = is_shared.then_some(Share { task: self.task, block: self.partition.block as i64 });
        self.e.b.open();
        let counter = self.e.b.fresh(Ty::I64, Inst::Counter);
        self.counters.push(counter);
        self.e.starts.push((counter, start));
        let mut carries = Vec::new();
        for total in totals.iter_mut() {
            let (initial, current) = (total.value, self.e.b.fresh(self.e.b[total.value].ty, Inst::Bound));
            let kind = reduction(self.e.region, &self.members[total.member]);
            carries.push((kind, Carry { initial, current, next: current, result: current }));
            total.value = current;
        }
        for item in items {
            match item {
                Item::Loop(inner) => self.repeat(inner),
                &Item::Member(position) => self.member(position, totals),
            }
        }
        self.delayed.drain(..).for_each(|(target, value)| self.e.b.store(target, value));
        self.counters.pop();
        self.e.starts.pop();
        let body = self.e.b.close();
        for (total, (_, carry)) in totals.iter_mut().zip(&mut carries) {
            carry.result = self.e.b.fresh(self.e.b[total.value].ty, Inst::Bound);
            carry.next = std::mem::replace(&mut total.value, carry.result);
        }
        self.e.b.push(Stmt::For(Box::new(For { counter, start, end, step: 1, shared, carries, body })));
    }

    /// Writes what a member does at the position of the open loops.
    fn member(&mut self, position: usize, totals: &mut [Total]) {
        let (member, region) = (&self.members[position], self.e.region);
        let (node, terms): (_, AxisSet) =
            (&region[member.node], unrolled(member, true).into_iter().collect());
        let mut own = totals.iter_mut().filter(|total| total.member == position);
        each_position(&member.domain, &unrolled(member, false), &self.index(member), |index| {
            if let Kind::Update(_) = node.kind {
                let buffer = self.e.sources.members[&member.node].buffer;
                return update(&mut self.e, member.node, buffer, index);
            }
            if let Some(total) = own.next() {
                total.value =
                    self.e.fold(reduction(region, member), node.operands[0], terms, index, Some(total.value));
                return;
            }
            let (result, accumulates) = (kept(member, index), member.first_reduced().is_some());
            let target = self.target(member, &result);
            let value = if member.reduced.is_empty() {
                self.e.definition(member.node, index)
            } else {
                let earlier = accumulates.then(|| self.e.b.load(target.clone(), None));
                self.e.fold(reduction(region, member), node.operands[0], terms, index, earlier)
            };
            if !accumulates {
                self.e.known.insert((member.node, result), value);
            }
            match self.in_place.contains(&member.node) {
                true => self.delayed.push((target, value)),
                false => self.e.b.store(target, value),
            }
        });
    }
}

/// Writes one of the values of the update `id` into `target`.
pub(super) fn update<S: Sources>(e: &mut Evaluator<'_, S>, id: Id, target: Buffer, index: &Index<Val>) {
    let node = &e.region[id];
    let Kind::Update(update) = &node.kind else { unreachable!("`{}` is no update", node.name()) };
    let place = e.through(&update.window, node.operands.get(2).copied(), index);
    let access = Access::new(target, node.dtype, flat(&place, &node.shape));
    let mut value = e.value(node.operands[1], index);
    if update.combine == Combine::Add {
        let earlier = e.b.load(access.clone(), None);
        value = e.b.bin(Bin::Add, earlier, value);
    }
    e.b.store(access, value);
}

/// A kernel that copies `count` elements.
pub(super) fn copy(from: Buffer, to: Buffer, dtype: DType, count: usize, partition: Partition) -> Code {
    let mut b = Builder::new(true, false);
    let task = b.fresh(Ty::I64, Inst::Counter);
    let shared = (partition.tasks > 1).then_some(Share { task, block: partition.block as i64 });
    b.open();
    let counter = b.fresh(Ty::I64, Inst::Counter);
    let element = b.load(Access::new(from, dtype, Affine::symbol(counter)), None);
    b.store(Access::new(to, dtype, Affine::symbol(counter)), element);
    let body = b.close();
    b.push(Stmt::For(Box::new(For {
        counter,
        start: 0,
        end: count as i64,
        step: 1,
        shared,
        carries: Vec::new(),
        body,
    })));
    b.finish(1)
}
