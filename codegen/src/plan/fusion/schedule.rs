//! Turns the stored nodes of a region into ordered steps: the outermost level of grouping.

use hashbrown::{HashMap, HashSet};

use super::member::is_expression;
use super::nest::{Unit, arrange, group};
use super::reads::{Read, Reads};
use super::storage::Storage;
use super::{Item, Kernel, Member, Step, Work};
use crate::plan::affine::Affine;
use crate::plan::graph::{Id, Kind, Region, identity};

/// Bounds a kernel's code, in instructions, and so the time that any one step takes to compile.
const LARGEST_KERNEL: usize = 32_000;
/// A product joins a pipeline only if it has blocks of this many rows: fewer do not repay the
/// packing of its right operand.
pub(crate) const BLOCK_ROWS: usize = 64;
/// In multiply-adds.
const LARGEST_BLOCK: usize = 1 << 25;

/// A stored node and what it reads.
struct Task {
    node: Id,
    member: Option<Member>,
    /// What it reads, unless it is a member.
    reads: Vec<Read>,
}

impl Task {
    fn reads(&self) -> &[Read] {
        self.member.as_ref().map_or(&self.reads, |member| &member.reads)
    }
}

struct Scheduler<'a> {
    region: &'a Region,
    fuses_updates: bool,
    tasks: Vec<Task>,
    /// For each node, how many tasks and results need it.
    readers: Vec<u32>,
}

pub(super) fn schedule(region: &Region, storage: &Storage, fuses_updates: bool) -> Vec<Step> {
    let stored = region.ids().filter(|id| storage.stored[id.index()]);
    let tasks: Vec<Task> = stored.map(|id| task(region, storage, id)).collect();
    let mut scheduler = Scheduler { region, fuses_updates, tasks, readers: vec![0; region.nodes.len()] };
    let all: Vec<usize> = (0..scheduler.tasks.len()).collect();
    for source in
        all.iter().flat_map(|&task| scheduler.sources(task)).collect::<Vec<_>>().iter().chain(&region.results)
    {
        scheduler.readers[source.index()] += 1;
    }

    let mut steps = Vec::new();
    for chosen in scheduler.groups(&all, true) {
        let has_product = chosen.iter().any(|&task| scheduler.is_product(task));
        if chosen.len() == 1 || !has_product {
            scheduler.emit(&chosen, true, &mut steps);
            continue;
        }
        let reads = scheduler.outside_sources(&chosen);
        let mut stages = Vec::new();
        for stage in scheduler.groups(&chosen, false) {
            scheduler.emit(&stage, false, &mut stages);
        }
        steps.push(Step { work: Work::Pipeline(stages), reads });
    }
    steps
}

fn task(region: &Region, storage: &Storage, id: Id) -> Task {
    let (node, member) = (&region[id], Member::of(region, storage, id));
    let mut reads = Reads::new(region, &storage.stored);
    let every = |operand: Id| identity(&region[operand].shape);
    match &node.kind {
        _ if member.is_some() => {}
        Kind::Update(_) => node.operands[1..].iter().for_each(|&part| reads.value(part, every(part))),
        Kind::Product(_) => node.operands.iter().for_each(|&side| reads.value(side, every(side))),
        kind if is_expression(kind) => reads.definition(id, every(id)),
        _ => {}
    }
    Task { node: id, member, reads: reads.found }
}

impl Scheduler<'_> {
    fn is_product(&self, task: usize) -> bool {
        matches!(self.region[self.tasks[task].node].kind, Kind::Product(_))
    }

    /// The operands that a task takes as they are, rather than element by element.
    fn wholes(&self, task: usize) -> &[Id] {
        let node = &self.region[self.tasks[task].node];
        match &node.kind {
            Kind::Update(_) => &node.operands[..1],
            Kind::Product(_) => &[],
            kind if is_expression(kind) => &[],
            _ => &node.operands,
        }
    }

    /// The stored nodes that a task needs, each once.
    fn sources(&self, task: usize) -> Vec<Id> {
        let mut sources: Vec<Id> = self.tasks[task].reads().iter().map(|read| read.source).collect();
        sources.extend(self.wholes(task));
        sources.sort_unstable();
        sources.dedup();
        sources
    }

    fn outside_sources(&self, chosen: &[usize]) -> Vec<Id> {
        if let [task] = chosen {
            return self.sources(*task);
        }
        let mut seen: HashSet<Id> = chosen.iter().map(|&task| self.tasks[task].node).collect();
        chosen.iter().flat_map(|&task| self.sources(task)).filter(|&source| seen.insert(source)).collect()
    }

    /// Groups the `chosen` tasks by their outermost loop, with products too if `pipelines`.
    fn groups(&self, chosen: &[usize], pipelines: bool) -> Vec<Vec<usize>> {
        let unit_of: HashMap<Id, usize> =
            chosen.iter().enumerate().map(|(k, &task)| (self.tasks[task].node, k)).collect();
        let mut last_effect = None;
        let mut units = Vec::with_capacity(chosen.len());
        for (this, &index) in chosen.iter().enumerate() {
            let (task, node) = (&self.tasks[index], &self.region[self.tasks[index].node]);
            let mut unit = Unit::default();
            for read in task.reads() {
                if let Some(&other) = unit_of.get(&read.source) {
                    let shares = self.fuses(chosen[other], index, read)
                        || (pipelines && self.pipes(chosen[other], index));
                    unit.needs.push((other, shares));
                }
            }
            unit.needs
                .extend(self.wholes(index).iter().filter_map(|whole| Some((*unit_of.get(whole)?, false))));
            if node.has_effects() {
                unit.needs.extend(last_effect.replace(this).map(|earlier| (earlier, false)));
            }
            if let Some(member) = self.joiner(index) {
                unit.affinities = member.affinities(0);
                unit.shrinks = !member.reduced.is_empty() || self.fusible(index).is_none();
            }
            // Letting the other readers go first makes an update the last, so that it can be in place.
            let may_overwrite = matches!(node.kind, Kind::Update(_) | Kind::Loop(_) | Kind::Switch(_));
            unit.waits =
                may_overwrite && self.wholes(index).iter().any(|whole| self.readers[whole.index()] > 1);
            units.push(unit);
        }
        group(&units).into_iter().map(|group| group.into_iter().map(|unit| chosen[unit]).collect()).collect()
    }

    fn fusible(&self, task: usize) -> Option<&Member> {
        let task = &self.tasks[task];
        task.member.as_ref().filter(|_| !matches!(self.region[task.node].kind, Kind::Update(_)))
    }

    /// A task that can join the loop of what it reads. An update can if nothing else sees its target.
    fn joiner(&self, task: usize) -> Option<&Member> {
        let Task { node, member, .. } = &self.tasks[task];
        let Kind::Update(update) = &self.region[*node].kind else { return member.as_ref() };
        let target = self.region[*node].operands[0];
        let is_alone = |member: &&Member| {
            self.readers[target.index()] == 1 && member.reads.iter().all(|read| read.source != target)
        };
        member.as_ref().filter(|_| self.fuses_updates && update.disjoint).filter(is_alone)
    }

    fn fuses(&self, source: usize, reader: usize, read: &Read) -> bool {
        self.fusible(source)
            .zip(self.joiner(reader))
            .is_some_and(|(source, reader)| source.depth_shared(reader, read) > 0)
    }

    /// The axis of a task's domain that a pipeline would cut into blocks, and its length.
    fn block_axis(&self, task: usize) -> Option<(usize, usize)> {
        if let Some(member) = self.fusible(task) {
            return Some((member.loops[0], member.extent(0)));
        }
        let node = &self.region[self.tasks[task].node];
        let blocks = match (&node.kind, node.shape.as_slice()) {
            (Kind::Product(_), [rows, _]) => rows / BLOCK_ROWS,
            (Kind::Product(_), &[batch, _, _]) => batch,
            _ => return None,
        };
        let terms = self.region[node.operands[0]].shape[node.shape.len() - 1].saturating_mul(node.count());
        // A large product of few blocks has more tasks on its own, where it is cut both ways.
        (blocks >= 32 || (blocks >= 2 && terms / blocks <= LARGEST_BLOCK)).then(|| (0, node.shape[0]))
    }

    /// Whether a block of `reader` needs only the same block of `source`, one of them being a product.
    fn pipes(&self, source: usize, reader: usize) -> bool {
        let (Some((own, rows)), Some((theirs, their_rows))) =
            (self.block_axis(source), self.block_axis(reader))
        else {
            return false;
        };
        let source_id = self.tasks[source].node;
        let is_kept =
            self.fusible(source).is_none_or(|member| !member.widened && member.first_reduced() != Some(0));
        let axis = self.fusible(source).map_or(0, |member| member.kept_axis(own));
        let in_step =
            |read: &Read| read.index.as_ref().is_some_and(|index| index[axis] == Affine::symbol(theirs));
        // The rows of a matrix product are not those of its right operand.
        let node = &self.region[self.tasks[reader].node];
        let is_right = self.is_product(reader)
            && node.shape.len() == 2
            && self.region.base(node.operands[1]) == self.region.base(source_id);
        (self.is_product(source) || self.is_product(reader))
            && rows == their_rows
            && is_kept
            && !is_right
            && self.tasks[reader].reads().iter().filter(|read| read.source == source_id).all(in_step)
    }

    /// Adds the steps of one group. A kernel that is too large is cut into several.
    fn emit(&mut self, chosen: &[usize], may_flatten: bool, steps: &mut Vec<Step>) {
        if self.tasks[chosen[0]].member.is_none() {
            let work = Work::Single(self.tasks[chosen[0]].node);
            return steps.push(Step { work, reads: self.sources(chosen[0]) });
        }
        let mut rest = chosen;
        while !rest.is_empty() {
            let (now, later) = rest.split_at(self.fitting(rest));
            let reads = self.outside_sources(now);
            steps.push(Step { work: Work::Kernel(self.kernel(now, may_flatten)), reads });
            rest = later;
        }
    }

    /// How many of the first members make a kernel of tolerable size.
    fn fitting(&self, chosen: &[usize]) -> usize {
        let (mut size, mut seams) = (0, Vec::<HashSet<usize>>::new());
        let fits = |member: &&Member| {
            seams.resize(seams.len().max(member.loops.len()), HashSet::new());
            (0..member.loops.len()).for_each(|depth| seams[depth].extend(member.seams(depth)));
            size += member.size;
            seams.iter().fold(size, |size, seams| size.saturating_mul(seams.len() + 1)) <= LARGEST_KERNEL
        };
        chosen.iter().filter_map(|&task| self.tasks[task].member.as_ref()).take_while(fits).count().max(1)
    }

    fn kernel(&mut self, chosen: &[usize], may_flatten: bool) -> Kernel {
        let mut inner_readers = HashMap::<Id, u32>::new();
        for source in chosen.iter().flat_map(|&task| self.sources(task)) {
            *inner_readers.entry(source).or_default() += 1;
        }
        let is_update = chosen.iter().any(|&task| self.fusible(task).is_none());
        let mut members: Vec<Member> =
            chosen.iter().filter_map(|&task| self.tasks[task].member.take()).collect();
        for member in &mut members {
            let is_private = inner_readers.get(&member.node) == Some(&self.readers[member.node.index()]);
            member.private = is_private.then_some(member.loops.len());
        }

        let all: Vec<usize> = (0..members.len()).collect();
        let is_member = |read: &Read| members.iter().any(|member| member.node == read.source);
        let is_flat = |member: &Member| {
            let in_place = |read: &Read| read.index == Some(identity(&member.domain));
            member.domain == members[0].domain
                && member.can_flatten()
                && member.reads.iter().all(|read| in_place(read) || !is_member(read))
        };
        if may_flatten && !is_update && members.iter().all(is_flat) {
            for member in &mut members {
                member.flatten();
                member.private = member.private.map(|_| 1);
            }
            return Kernel { members, nest: all.into_iter().map(Item::Member).collect() };
        }
        let nest = arrange(&mut members, &all, 1);
        Kernel { members, nest }
    }
}
