//! Makes one loop of a kernel's two innermost, where the inner is short and both walk memory in order.
//!
//! Each pass of a loop ends with a part of a vector, and with adding up the lanes of its totals.
//!
//! ```text
//! for 64                                for 64
//!   for 28                        =>      for 784
//!     for 28                                %1: f32[64] = sum(%0)
//!       %1: f32[64] = sum(%0)
//! ```
//!
//! Addresses are linear, so running the inner axis past its end walks the outer one too.

use super::Member;
use super::reads::Read;
use crate::plan::affine::Affine;
use crate::plan::graph::{Kind, Region, identity};

/// A loop this long already spends little on its ends.
const LONG_LOOP: usize = 256;

/// Merges the inner loops of `members`, which are those of one kernel, as far as they allow. The outermost stays.
pub(super) fn merge_inner_loops(region: &Region, members: &mut [Member]) {
    while let Some([outer, inner]) = mergeable(region, members) {
        let depth = members.iter().map(|member| member.loops.len()).max().unwrap_or(0);
        for member in members.iter_mut().filter(|member| member.loops.len() == depth) {
            member.domain[inner] *= std::mem::replace(&mut member.domain[outer], 1);
            member.loops.remove(depth - 2);
            member.private = member.private.map(|shared| shared.min(depth - 1));
            for Read { index, address, .. } in &mut member.reads {
                let positions = index.iter_mut().flatten().chain([address]);
                positions
                    .for_each(|position: &mut Affine<usize>| position.terms.retain(|term| term.0 != outer));
            }
        }
    }
}

/// The axes of the two innermost loops, if every member has both or neither, and walks them as one.
fn mergeable(region: &Region, members: &[Member]) -> Option<[usize; 2]> {
    let deepest = members.iter().max_by_key(|member| member.loops.len())?;
    let &[_, .., outer, inner] = &deepest.loops[..] else { return None };
    let (domain, len) = (&deepest.domain, deepest.domain[inner] as i64);
    let is_in_order = |read: &Read| {
        let source = members.iter().find(|member| member.node == read.source);
        let has_axes = source.is_some_and(|source| {
            source.loops.len() == deepest.loops.len() && !source.reduced.contains(inner)
        });
        read.address.coefficient(outer) == read.address.coefficient(inner).wrapping_mul(len)
            && (!has_axes || read.index == Some(identity(domain)))
    };
    let suits = |member: &Member| {
        (&member.domain, &member.loops) == (domain, &deepest.loops)
            && !member.uses_positions
            && !matches!(region[member.node].kind, Kind::Update(_))
            && member.reduced.contains(outer) == member.reduced.contains(inner)
            && member.reads.iter().all(is_in_order)
    };
    let are_neighbours = domain[..inner].iter().rposition(|&len| len > 1) == Some(outer);
    let is_outside = |member: &Member| member.loops.len() + 2 <= deepest.loops.len();
    (are_neighbours
        && domain[inner] < LONG_LOOP
        && members.iter().all(|member| is_outside(member) || suits(member)))
    .then_some([outer, inner])
}
