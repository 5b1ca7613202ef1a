//! Verifies a fusion plan against its graph, by a walk of its own. The invariants:
//!
//! - Each stored node is computed exactly once, and no other is computed by itself.
//! - The results, whole operands and all nodes that are no expressions are stored.
//! - What a step loads has been computed before, by an earlier step that it lists or earlier in the step itself.
//! - Effects keep program order.
//! - A private member is read only in its own kernel, and its readers share as many of its loops as it claims.
//! - A kernel's nest holds each member once, as deep as it has loops, and members of one loop agree on its length.
//! - Within a shared loop, a member reads only what the same turn has written, and no total that is unfinished.

use hashbrown::{HashMap, HashSet};

use super::member::is_expression;
use super::{Item, Kernel, Member, Plan, Step, Work};
use crate::plan::affine::Affine;
use crate::plan::graph::{Id, Kind, PerNode, Region};
use crate::plan::verifier::{Verdict, require};

pub(super) fn verify(region: &Region, plan: &Plan) -> Verdict {
    let stored = &plan.stored;
    let mut verifier = Verifier {
        region,
        stored,
        is_done: PerNode::filled(region, false),
        hidden: HashSet::new(),
        last_effect: None,
    };
    plan.steps.iter().try_for_each(|step| verifier.step(step))?;
    for id in region.ids() {
        let may_be_inlined = is_expression(&region[id].kind) || matches!(region[id].kind, Kind::Dead);
        require!(stored[id] || may_be_inlined, "n{} cannot be inlined", id.0);
        require!(!stored[id] || verifier.is_done[id], "n{} is stored but never computed", id.0);
    }
    region.results.iter().try_for_each(|&result| verifier.require_readable(result))
}

struct Verifier<'a> {
    region: &'a Region,
    stored: &'a PerNode<bool>,
    is_done: PerNode<bool>,
    /// The private members of the kernels that have ended.
    hidden: HashSet<Id>,
    last_effect: Option<Id>,
}

impl Verifier<'_> {
    fn require_readable(&self, id: Id) -> Verdict {
        require!(self.is_done[id], "n{} is read before it is computed", id.0);
        require!(!self.hidden.contains(&id), "n{} is read outside the kernel that keeps it private", id.0);
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Verdict {
        step.reads.iter().try_for_each(|&source| self.require_readable(source))?;
        let mut in_sight: HashSet<Id> = step.reads.iter().copied().collect();
        require!(in_sight.len() == step.reads.len(), "a step lists a read twice");
        match &step.work {
            &Work::Single(id) => self.compute(id, &mut in_sight),
            Work::Kernel(kernel) => {
                let order = verify_kernel(kernel)?;
                order
                    .into_iter()
                    .try_for_each(|member| self.compute(kernel.members[member].node, &mut in_sight))?;
                self.hidden.extend(
                    kernel.members.iter().filter(|member| member.private.is_some()).map(|member| member.node),
                );
                Ok(())
            }
            Work::Pipeline(phases) => phases.iter().try_for_each(|phase| {
                require!(
                    phase.reads.iter().all(|id| in_sight.contains(id)),
                    "a pipeline does not list what a phase reads"
                );
                match &phase.work {
                    &Work::Single(id) => _ = in_sight.insert(id),
                    Work::Kernel(kernel) => in_sight.extend(kernel.members.iter().map(|member| member.node)),
                    Work::Pipeline(_) => return Err("a pipeline holds another".into()),
                }
                self.step(phase)
            }),
        }
    }

    /// Checks that all that `id` loads is `in_sight`, which it then joins.
    fn compute(&mut self, id: Id, in_sight: &mut HashSet<Id>) -> Verdict {
        require!(self.stored[id] && !self.is_done[id], "n{} is computed twice, or is not stored", id.0);
        for source in self.sources(id) {
            require!(
                in_sight.contains(&source),
                "n{} loads n{}, which its step does not have",
                id.0,
                source.0
            );
        }
        if self.region[id].has_effects() {
            require!(self.last_effect.replace(id) < Some(id), "the effect n{} is out of order", id.0);
        }
        self.is_done[id] = true;
        in_sight.insert(id);
        Ok(())
    }

    /// The nodes that must be in memory or in registers for `id`, and for all that is inlined into it.
    fn sources(&self, id: Id) -> Vec<Id> {
        let (mut sources, mut pending, mut seen) = (Vec::new(), vec![id], HashSet::new());
        while let Some(reader) = pending.pop() {
            let node = &self.region[reader];
            for (position, &operand) in node.operands.iter().enumerate() {
                let is_whole = match node.kind {
                    Kind::Reshape | Kind::Update(_) => position == 0,
                    Kind::Gemm(_) => position == 2,
                    _ => node.is_action() || matches!(node.kind, Kind::Blank | Kind::Result(_)),
                };
                let is_literal = matches!(self.region[operand].kind, Kind::Scalar(_));
                if is_whole || (self.stored[operand] && !is_literal) {
                    sources.push(operand);
                } else if seen.insert(operand) {
                    pending.push(operand);
                }
            }
        }
        sources
    }
}

/// Adds each member within `items`, with the path of positions that leads to its loop.
fn find_members(items: &[Item], path: &mut Vec<usize>, found: &mut Vec<(usize, Vec<usize>)>) {
    for (position, item) in items.iter().enumerate() {
        match item {
            &Item::Member(member) => found.push((member, path.clone())),
            Item::Loop(inner) => {
                path.push(position);
                find_members(inner, path, found);
                path.pop();
            }
        }
    }
}

/// Checks the nest of `kernel`, and returns its members in the order that they run.
fn verify_kernel(kernel: &Kernel) -> Result<Vec<usize>, String> {
    let (members, mut found) = (&kernel.members, Vec::new());
    find_members(&kernel.nest, &mut vec![0], &mut found);
    let is_complete = found.len() == members.len() && found.iter().all(|each| each.0 < members.len());
    require!(is_complete, "a nest does not hold the members of its kernel");
    let mut earlier = HashMap::<Id, (&Member, &[usize])>::new();
    let mut lengths = HashMap::<&[usize], usize>::new();
    for (position, path) in &found {
        let member = &members[*position];
        require!(path.len() == member.loops.len(), "n{} is not as deep as it has loops", member.node.0);
        for depth in 0..path.len() {
            let length = *lengths.entry(&path[..=depth]).or_insert(member.extent(depth));
            require!(length == member.extent(depth), "n{} is in a loop of another length", member.node.0);
        }
        for read in &member.reads {
            let Some(&(source, own)) = earlier.get(&read.source) else { continue };
            let shared = path.iter().zip(own).take_while(|(a, b)| a == b).count();
            let is_in_turn = |depth: usize| {
                let axis = source.loops[depth];
                let wanted = Affine::symbol(member.loops[depth]);
                !source.reduced.contains(axis)
                    && read.index.as_ref().is_some_and(|index| index[source.kept_axis(axis)] == wanted)
            };
            let [reader, id] = [member.node.0, source.node.0];
            require!(
                (0..shared).all(is_in_turn),
                "n{reader} reads n{id} from another turn of a loop that they share"
            );
            require!(
                source.private.is_none_or(|kept| kept <= shared),
                "n{id} does not last until n{reader} reads it"
            );
        }
        earlier.insert(member.node, (member, path));
    }
    Ok(found.iter().map(|each| each.0).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fusion::plan_for_cpu;
    use crate::plan::graph::translate;
    use crate::plan::verifier::assert_rejected;

    /// Its plan is a step for the parameter, and a kernel with a loop each for `exp` and `sum`, and for `div`.
    const NORMALISE: &str = "fn f(%x: f32[100, 300]) -> f32[100, 300] {
        %0 = exp %x : f32[100, 300]
        %1 = sum %0 axes=[1] : f32[100]
        %2 = reshape %1 : f32[100, 1]
        %3 = div %0, %2 : f32[100, 300]
        return %3
    }";

    fn broken(damage: impl FnOnce(&mut Plan)) -> Verdict {
        let region = translate(&wengert_ir::parse(NORMALISE, &[]).unwrap()).unwrap();
        let mut plan = plan_for_cpu(&region);
        assert_eq!(verify(&region, &plan), Ok(()));
        damage(&mut plan);
        verify(&region, &plan)
    }

    fn broken_kernel(damage: impl FnOnce(&mut Kernel)) -> Verdict {
        broken(|plan| match &mut plan.steps[1].work {
            Work::Kernel(kernel) => damage(kernel),
            _ => panic!("the second step is the kernel"),
        })
    }

    #[test]
    fn each_stored_node_is_computed_before_it_is_read() {
        assert_rejected(broken(|plan| plan.steps.reverse()), "n0 is read before it is computed");
        assert_rejected(broken(|plan| _ = plan.steps.pop()), "never computed");
        assert_rejected(broken(|plan| plan.steps[1].reads.clear()), "n1 loads n0");
        assert_rejected(broken_kernel(|kernel| kernel.nest.reverse()), "which its step does not have");
    }

    #[test]
    fn a_private_member_lasts_for_its_readers() {
        assert_rejected(broken_kernel(|kernel| kernel.members[0].private = Some(2)), "n1 does not last");
        assert_rejected(broken_kernel(|kernel| kernel.members[2].private = Some(1)), "keeps it private");
    }

    #[test]
    fn loops_are_shared_only_where_the_reads_allow() {
        let one_loop = vec![Item::Loop((0..3).map(Item::Member).collect())];
        assert_rejected(broken_kernel(|kernel| kernel.nest = one_loop), "from another turn");
        assert_rejected(
            broken_kernel(|kernel| kernel.nest = (0..3).map(Item::Member).collect()),
            "not as deep",
        );
        assert_rejected(broken_kernel(|kernel| kernel.members[2].domain[0] = 99), "another length");
    }
}
