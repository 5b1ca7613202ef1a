//! The entry's side of kernels and matrix products: their buffers, their tasks and their calls.

use hashbrown::HashSet;
use wengert_kernels::matmul::{Batch, Sizes};

use super::{Home, Lowerer, Scope, kernel};
use crate::cpu::program::{Action, Bays, Kernel, Partition, Product, Stage, Strided};
use crate::plan::fusion::{Member, Step, Work};
use crate::plan::graph::{Id, Kind, Node, Region, flat, identity};
use crate::plan::loops::{Buffer, Code};

/// A smaller result shares the cache with its operand at no cost.
const WORTH_REUSING: usize = 16 << 10;

impl Lowerer {
    fn kernel(&mut self, what: &str, code: Code, scratch: usize, has_vectors: bool) -> usize {
        self.kernels.push(Kernel {
            name: format!("k{}_{what}", self.kernels.len()),
            code,
            scratch,
            has_vectors,
        });
        self.kernels.len() - 1
    }

    /// Copies something of the size of `node`.
    pub(super) fn copy(&mut self, node: &Node, source: Buffer, target: Buffer) {
        let partition = Partition::of_copy(node);
        let kernel =
            self.kernel("copy", kernel::copy(source, target, node.dtype, node.count(), partition), 0, true);
        let action = Action::Run { stages: vec![Stage::Kernel(kernel)], partition, finish: Vec::new() };
        self.call(action, node.site.into_iter().collect(), node.bytes().saturating_mul(2), None, None);
        self.memory.touch(source);
        self.memory.touch(target);
    }

    /// The buffer of something that this kernel reads for the last time, if it can write `id` there.
    fn vacated(scope: &Scope<'_>, step: &Step, id: Id, taken: &[Buffer]) -> Option<Buffer> {
        let Work::Kernel(kernel) = &step.work else { return None };
        step.reads.iter().find_map(|&source| {
            let (buffer, [old, new]) =
                (scope.homes[source.index()].buffer?, [source, id].map(|x| &scope.region[x]));
            // A carry's buffer is for its next value, and that value is for no other buffer.
            let is_meant = match scope.targets.get(&id) {
                Some(&target) => target == buffer,
                None => {
                    new.bytes() >= WORTH_REUSING && !scope.targets.values().any(|&target| target == buffer)
                }
            };
            let fits =
                (old.dtype, old.fixed_count()) == (new.dtype, new.fixed_count()) && !taken.contains(&buffer);
            (is_meant && fits && Self::is_expendable(scope, source) && kernel.may_overwrite(id, source))
                .then_some(buffer)
        })
    }

    /// Gives each of the nodes that a step writes a buffer. Returns those that overwrite their operands.
    fn house(&mut self, scope: &mut Scope<'_>, step: &Step, written: &[Id]) -> Vec<Id> {
        let (mut in_place, mut taken) = (Vec::new(), Vec::new());
        // An update goes first, since its target is read for the last time and so would look vacant to the others.
        let (updates, others): (Vec<Id>, Vec<Id>) =
            written.iter().partition(|&&id| matches!(scope.region[id].kind, Kind::Update(_)));
        for id in updates {
            let buffer = self.target(scope, id);
            taken.push(buffer);
            scope.homes[id.index()] = Home::owned(buffer);
        }
        for id in others {
            let vacated = Self::vacated(scope, step, id, &taken);
            in_place.extend(vacated.map(|_| id));
            taken.extend(vacated);
            let buffer = vacated.unwrap_or_else(|| self.memory.temporary(scope.region[id].bytes()));
            scope.homes[id.index()] = Home::owned(buffer);
        }
        in_place
    }

    /// Runs a kernel, a product, or a pipeline of them.
    pub(super) fn launch(&mut self, scope: &mut Scope<'_>, step: &Step) {
        let region = scope.region;
        let steps = if let Work::Pipeline(stages) = &step.work { stages } else { std::slice::from_ref(step) };
        let members = || steps.iter().flat_map(members_of);
        let written: Vec<Id> = steps.iter().flat_map(written_by).collect();
        step.reads.iter().for_each(|&source| _ = self.buffer(scope, source));
        let partition = match &step.work {
            Work::Kernel(kernel) => Partition::of_kernel(region, kernel),
            _ => {
                let products = written
                    .iter()
                    .map(|&id| &region[id])
                    .filter(|node| matches!(node.kind, Kind::Product(_)));
                Partition::of_pipeline(region, products, members())
            }
        };
        let is_passing = |id: &Id| {
            let is_by_rows = members().all(|member| member.node != *id || member.is_by_rows(region));
            steps.len() > 1 && partition.tasks > 1 && scope.readers[id.index()] == 0 && is_by_rows
        };
        let (passing, kept): (Vec<Id>, Vec<Id>) = written.iter().copied().partition(is_passing);
        let mut bays = (!passing.is_empty()).then(|| Bays::new(&mut self.memory, partition));
        if let Some(bays) = &mut bays {
            passing.iter().for_each(|id| {
                scope.homes[id.index()] = Home::lent(bays.add(&mut self.memory, &region[*id], partition))
            });
        }
        let in_place = self.house(scope, step, &kept);

        let buffer = |id: Id| scope.homes[id.index()].buffer.expect("it was given a buffer above");
        let (mut stages, mut finish) = (Vec::new(), Vec::new());
        for stage in steps {
            let Work::Kernel(fused) = &stage.work else {
                let Work::Single(id) = stage.work else { unreachable!("pipelines do not nest") };
                stages.push(Stage::Product(product((region, &scope.stored), id, &buffer)));
                continue;
            };
            let mut lowered = kernel::lower(
                (region, &scope.stored),
                (fused, &in_place),
                partition,
                &buffer,
                &mut self.memory,
                self.b.fuses,
            );
            bays.iter().for_each(|bays| bays.redirect(&mut lowered.code));
            let has_vectors = steps.len() == 1 || partition.respects_vectors(fused);
            stages.push(Stage::Kernel(self.kernel(
                &name_of(region, stage),
                lowered.code,
                lowered.scratch,
                has_vectors,
            )));
            finish.extend(lowered.finish.map(|code| self.kernel("combine", code, 0, true)));
        }

        let action = match stages.pop_if(|stage| steps.len() == 1 && matches!(stage, Stage::Product(_))) {
            Some(Stage::Product(product)) => Action::Product(product),
            _ if let Some(bays) = bays => Action::Pipeline { stages, partition, finish, bays },
            _ => Action::Run { stages, partition, finish },
        };
        let bytes = region.bytes_of(step.reads.iter().chain(&kept));
        let computed = members().map(|member| member.node).chain(written).collect();
        self.call(action, sites(region, &scope.stored, computed), bytes, None, None);
    }
}

fn members_of(step: &Step) -> &[Member] {
    if let Work::Kernel(kernel) = &step.work { &kernel.members } else { &[] }
}

/// The nodes that a kernel or a product leaves in memory.
fn written_by(step: &Step) -> impl Iterator<Item = Id> {
    let product = if let Work::Single(product) = step.work { Some(product) } else { None };
    members_of(step).iter().filter(|member| member.private.is_none()).map(|member| member.node).chain(product)
}

/// The first few kinds of node in a kernel.
fn name_of(region: &Region, step: &Step) -> String {
    let mut seen = HashSet::new();
    let names = members_of(step).iter().map(|member| region[member.node].name());
    names.filter(|&name| seen.insert(name)).take(4).collect::<Vec<_>>().join("_")
}

pub(crate) fn product(
    (region, stored): (&Region, &[bool]),
    id: Id,
    buffer: &dyn Fn(Id) -> Buffer,
) -> Product {
    let (node, rank) = (&region[id], region[id].shape.len());
    let [a, b] = [0, 1].map(|side| {
        let mut source = node.operands[side];
        let mut view = identity(&region[source].shape);
        if let (Kind::View(own), false) = (&region[source].kind, stored[source.index()]) {
            (view, source) = ((**own).clone(), region[source].operands[0]);
        }
        // What is still not stored is a reshape, which has the bytes of its operand.
        (
            flat(&view, &region[source].shape),
            if stored[source.index()] { source } else { region[source].operands[0] },
        )
    });
    let stride =
        |address: &crate::plan::affine::Affine<usize>, axis: usize| address.coefficient(axis) as isize;
    let batch = |axis: usize| Batch {
        len: node.shape[axis],
        a_stride: stride(&a.0, axis),
        b_stride: stride(&b.0, axis),
    };
    let Kind::Product(marks) = node.kind else { unreachable!("`{}` is no product", node.name()) };
    Product {
        dtype: node.dtype,
        marks,
        batch: (0..rank - 2).map(batch).collect(),
        sizes: Sizes {
            m: node.shape[rank - 2],
            k: region[node.operands[0]].shape[rank - 1],
            n: node.shape[rank - 1],
        },
        operands: [&a, &b].map(|(address, source)| Strided {
            buffer: buffer(*source),
            offset: address.offset as isize,
            row_stride: stride(address, rank - 2),
            column_stride: stride(address, rank - 1),
        }),
        result: buffer(id),
    }
}

/// The user's lines for these nodes and for those inlined into them, in order.
pub(crate) fn sites(region: &Region, stored: &[bool], mut pending: Vec<Id>) -> Vec<wengert_ir::Site> {
    let (mut seen, mut sites) = (HashSet::new(), Vec::<wengert_ir::Site>::new());
    while let Some(id) = pending.pop() {
        sites.extend(region[id].site);
        pending.extend(
            region[id].operands.iter().filter(|operand| !stored[operand.index()] && seen.insert(**operand)),
        );
    }
    sites.sort_by_key(|site| (site.file(), site.line()));
    sites.dedup_by_key(|site| (site.file(), site.line()));
    sites
}
