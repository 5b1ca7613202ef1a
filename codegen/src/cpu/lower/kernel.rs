//! Writes the loops of one fused kernel.
//!
//! A reduction over the innermost loop is kept in registers. One over an outer loop adds into memory,
//! and if tasks share that loop, each adds into a partial result of its own; a second, small function then
//! combines those in a fixed order.

use hashbrown::HashMap;
use smallvec::SmallVec;
use wengert_ir::{AxisSet, Combine, DType};

use super::expression::{Evaluator, Sources};
use crate::cpu::program::Partition;
use crate::plan::affine::{Affine, Index, each_position, origin, row_major};
use crate::plan::buffers::{LINE, Memory, Place, Scope};
use crate::plan::element::Evaluate;
use crate::plan::fusion::{Item, Kernel, Member};
use crate::plan::graph::{Id, Kind, Node, Region};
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
struct Packing {
    buffer: Buffer,
    dtype: DType,
    /// For each axis of the node. It is 0 where the buffer is reused by each turn of a shared loop.
    strides: SmallVec<[i64; 4]>,
    /// How many loops its contents last no longer than a turn of.
    depth: usize,
    /// The distance between the partial results of two tasks.
    pitch: i64,
}

struct Buffers<'a> {
    region: &'a Region,
    outside: &'a dyn Fn(Id) -> Buffer,
    members: HashMap<Id, Packing>,
}

impl Sources for Buffers<'_> {
    fn read(&mut self, b: &mut Builder, id: Id, index: Option<&[Affine<Val>]>, address: Affine<Val>) -> Val {
        match self.members.get(&id).zip(index) {
            Some((packing, index)) => b.load(packing.access(index), Some(packing.depth)),
            None => b.load(Access::new((self.outside)(id), self.region[id].dtype, address), Some(0)),
        }
    }
}

impl Packing {
    fn row_major(buffer: Buffer, node: &Node) -> Self {
        Self { buffer, dtype: node.dtype, strides: row_major(&node.shape), depth: 0, pitch: 0 }
    }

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

/// Where the members of a kernel are written.
#[derive(Default)]
struct Outputs {
    packings: HashMap<Id, Packing>,
    /// Where a reduction is accumulated, if not in its result.
    partials: HashMap<Id, Packing>,
    /// The buffers that no other code reads.
    private: Vec<Buffer>,
    scratch: usize,
}

impl Outputs {
    /// Places a member that only its own kernel reads, and whose readers share so many of its loops.
    ///
    /// It needs room only for the loops inside those. If they are none, its stores are never loaded, and are pruned.
    fn add_private(&mut self, member: &Member, node: &Node, shared: usize, memory: &mut Memory) {
        let (strides, count) = Packing::packed(member, node.shape.len(), shared);
        let bytes = (count * node.dtype.size()).next_multiple_of(32);
        let packing = if shared == member.loops.len() || self.scratch + bytes <= MOST_SCRATCH {
            let buffer = memory.at(Place::Scratch(self.scratch));
            self.scratch += bytes;
            Packing { buffer, dtype: node.dtype, strides, depth: shared, pitch: 0 }
        } else {
            Packing::row_major(memory.temporary(node.bytes()), node)
        };
        self.private.push(packing.buffer);
        self.packings.insert(member.node, packing);
    }

    /// Gives a reduction partial results, if tasks share its terms or if its totals are wider than its result.
    fn add_partials(&mut self, member: &Member, node: &Node, tasks: usize, memory: &mut Memory) {
        let reduces_rows = member.first_reduced() == Some(0);
        // Adding into a strided result is slow enough to be worth a packed copy even for one task.
        let is_strided = !member.unrolled_kept().is_empty() && member.loops.len() > 1;
        if !(member.widened || (reduces_rows && (tasks > 1 || is_strided))) {
            return;
        }
        let dtype = if member.widened { DType::F64 } else { node.dtype };
        let copies = if reduces_rows { tasks } else { 1 };
        let (strides, count) = Packing::packed(member, node.shape.len(), 0);
        // Whole cache lines, so that tasks do not write to each other's.
        let len = count.next_multiple_of(LINE / dtype.size());
        let (buffer, pitch) =
            (memory.temporary(len * copies * dtype.size()), if copies > 1 { len as i64 } else { 0 });
        self.partials.insert(member.node, Packing { buffer, dtype, strides, depth: 0, pitch });
    }
}

/// Lowers `kernel`. What it reads, or writes for others, has its buffer in `scope`.
/// The members that are `in_place` overwrite what it reads.
pub(super) fn lower(
    scope: &Scope<'_>,
    kernel: &Kernel,
    in_place: &[Id],
    partition: Partition,
    memory: &mut Memory,
    fuses: bool,
) -> Lowered {
    let (region, stored) = (scope.region, &scope.stored);
    let outside = &|id: Id| scope.locations[id].buffer().expect("the entry has given it a buffer");
    let mut outputs = Outputs::default();
    for member in &kernel.members {
        let node = &region[member.node];
        match member.private {
            Some(shared) => outputs.add_private(member, node, shared, memory),
            None => _ = outputs.packings.insert(member.node, Packing::row_major(outside(member.node), node)),
        }
        outputs.add_partials(member, node, partition.tasks, memory);
    }
    let Outputs { packings, partials, private, scratch } = outputs;

    let mut b = Builder::new(true, fuses);
    let task = b.fresh(Ty::I64, Inst::Counter);
    let sources = Buffers { region, outside, members: packings };
    let evaluator = Evaluator::new(region, stored, &mut b, sources);
    let mut writer = Writer {
        members: &kernel.members,
        e: evaluator,
        partials: &partials,
        task,
        partition,
        counters: Vec::new(),
        in_place,
        delayed: Vec::new(),
    };
    writer.repeat(&kernel.nest);
    let packings = writer.e.sources.members;
    let mut code = b.finish(1);
    prune(&mut code, &private);

    let finish = (!partials.is_empty()).then(|| {
        let mut b = Builder::new(true, fuses);
        for member in kernel.members.iter().filter(|member| partials.contains_key(&member.node)) {
            combine_partials(
                &mut b,
                region,
                member,
                (&partials[&member.node], partition.tasks),
                &packings[&member.node],
            );
        }
        b.finish(1)
    });
    Lowered { code, finish, scratch }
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
        return each_position(&member.domain, &member.unrolled_kept(), index, |index| {
            visit(b, &member.kept_index(index))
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

fn combine_partials(
    b: &mut Builder,
    region: &Region,
    member: &Member,
    (partials, tasks): (&Packing, usize),
    result: &Packing,
) {
    let op = region[member.node].reduction().combiner();
    each_result(b, member, 0, &origin(member.domain.len()), &mut |b, index| {
        // Adding in pairs, as a binary counter carries, keeps few values live and little error.
        let mut pending = Vec::new();
        for task in 0..if partials.pitch == 0 { 1 } else { tasks } {
            let mut access = partials.access(index);
            access.index.offset += task as i64 * partials.pitch;
            let partial = b.load(access, None);
            let merged = pending.split_off(pending.len() - task.trailing_ones() as usize);
            pending.push(merged.into_iter().rfold(partial, |sum, earlier| ops::binary(b, op, earlier, sum)));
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
    partials: &'a HashMap<Id, Packing>,
    task: Val,
    partition: Partition,
    counters: Vec<Val>,
    in_place: &'a [Id],
    /// Their stores, which wait for the end of the turn.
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
        let packing =
            self.partials.get(&member.node).unwrap_or_else(|| &self.e.sources.members[&member.node]);
        let mut access = packing.access(index);
        access.index = access.index.plus_term(self.task, packing.pitch);
        access
    }

    fn identity(&mut self, member: &Member) -> Val {
        let dtype = if member.widened { DType::F64 } else { self.e.region[member.node].dtype };
        self.e.b.scalar(self.e.region[member.node].reduction().identity(dtype))
    }

    /// Writes a loop whose body is `items`.
    fn repeat(&mut self, items: &[Item]) {
        let (members, depth, mut within) = (self.members, self.counters.len(), Vec::new());
        Item::members(items, &mut within);
        let is_innermost = items.iter().all(|item| matches!(item, Item::Member(_)));

        // Each reduction that starts with this loop gets its first value: in registers if the loop is innermost,
        // and else in memory.
        let mut totals = Vec::new();
        for &position in &within {
            let (member, index) = (&members[position], self.index(&members[position]));
            let in_registers = is_innermost && member.reduced.contains(member.loops[depth]);
            if in_registers {
                let value = self.identity(member);
                let total =
                    |index: &Index<Val>| totals.push(Total { member: position, index: index.clone(), value });
                each_position(&member.domain, &member.unrolled_kept(), &index, total);
            } else if member.first_reduced() == Some(depth) {
                let (identity, first) =
                    (self.identity(member), self.target(member, &origin(member.domain.len())[..0]));
                let packing =
                    self.partials.get(&member.node).unwrap_or_else(|| &self.e.sources.members[&member.node]);
                each_result(self.e.b, member, depth, &index, &mut |b, index| {
                    let mut access = packing.access(index);
                    access.index = access.index.plus(&first.index, 1);
                    b.store(access, identity);
                });
            }
        }

        // One copy of the loop for each piece between split points, so that no join needs a branch.
        let mut cuts: Vec<usize> =
            within.iter().flat_map(|&member| members[member].split_points(depth)).copied().collect();
        cuts.extend([0, members[within[0]].extent(depth)]);
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).for_each(|piece| self.piece(items, piece[0] as i64, piece[1] as i64, &mut totals));

        // A total is finished, unless an outer loop is reduced too: then it joins those of earlier turns.
        for Total { member, index, mut value } in totals {
            let (member, index) = (&members[member], members[member].kept_index(&index));
            let target = self.target(member, &index);
            if member.first_reduced() != Some(depth) {
                let earlier = self.e.b.load(target.clone(), None);
                value =
                    ops::binary(self.e.b, self.e.region[member.node].reduction().combiner(), earlier, value);
            } else if !self.partials.contains_key(&member.node) {
                self.e.remember(member.node, index, value);
            }
            self.e.b.store(target, value);
        }
    }

    /// Writes the loop for one range of positions between split points.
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
            let kind = self.e.region[self.members[total.member].node].reduction();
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
        let (node, terms): (_, AxisSet) = (&region[member.node], member.unrolled_terms());
        let mut own = totals.iter_mut().filter(|total| total.member == position);
        each_position(&member.domain, &member.unrolled_kept(), &self.index(member), |index| {
            if let Kind::Update(_) = node.kind {
                let buffer = self.e.sources.members[&member.node].buffer;
                return update(&mut self.e, member.node, buffer, index);
            }
            if let Some(total) = own.next() {
                total.value = self.e.fold(
                    region[member.node].reduction(),
                    node.operands[0],
                    terms,
                    index,
                    Some(total.value),
                );
                return;
            }
            let (result, accumulates) = (member.kept_index(index), member.first_reduced().is_some());
            let target = self.target(member, &result);
            let value = if member.reduced.is_empty() {
                self.e.definition(member.node, index)
            } else {
                let earlier = accumulates.then(|| self.e.b.load(target.clone(), None));
                self.e.fold(region[member.node].reduction(), node.operands[0], terms, index, earlier)
            };
            if !accumulates {
                self.e.remember(member.node, result, value);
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
    let (address, mut value) = e.update_element(id, index);
    let access = Access::new(target, node.dtype, address);
    if update.combine == Combine::Add {
        let earlier = e.b.load(access.clone(), None);
        value = e.b.bin(Bin::Add, earlier, value);
    }
    e.b.store(access, value);
}

/// A kernel that copies `count` elements.
pub(super) fn copy(from: Buffer, to: Buffer, dtype: DType, count: usize, partition: Partition) -> Code {
    elementwise(&[from], to, (dtype, count), partition, false, |_, elements| elements[0])
}

/// A kernel that writes `count` elements, each a `function` of those at its position in the buffers `from`.
pub(super) fn elementwise(
    from: &[Buffer],
    to: Buffer,
    (dtype, count): (DType, usize),
    partition: Partition,
    fuses: bool,
    function: impl FnOnce(&mut Builder, &[Val]) -> Val,
) -> Code {
    let mut b = Builder::new(true, fuses);
    let task = b.fresh(Ty::I64, Inst::Counter);
    let shared = (partition.tasks > 1).then_some(Share { task, block: partition.block as i64 });
    b.open();
    let counter = b.fresh(Ty::I64, Inst::Counter);
    let load = |&buffer: &Buffer| b.load(Access::new(buffer, dtype, Affine::symbol(counter)), None);
    let operands: SmallVec<[Val; 2]> = from.iter().map(load).collect();
    let element = function(&mut b, &operands);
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
