//! Divides the members of a planned kernel among launches, and lays each launch's threads over its loops.
//!
//! The kept loops of a launch are its *rows*. A *team* of threads shares the reduced loops of a row, and
//! learns the row's totals without leaving the kernel. If there are too few rows to fill the GPU, each is
//! *split* among several teams, and another launch combines their parts.

use hashbrown::HashMap;

use super::writer::{BLOCK, FULL, WARP};
use crate::plan::fusion::Member;
use crate::plan::graph::{Id, Region, count};

/// The vectors of a row that one thread keeps in registers between passes.
pub(super) const HELD_VECTORS: usize = 4;
/// A larger team would leave each thread too few registers.
const LARGEST_TEAM: usize = 512;
/// Bounds the running totals of a thread, and with them its registers and its block's shared memory.
const MOST_TOTALS: usize = 64;
/// Bounds the copies of costly code that vectors make, in additions.
const COSTLIEST_VECTOR: usize = 2000;

/// The members of one launch.
pub(super) struct Group {
    /// The length of each loop, and whether it is reduced.
    pub loops: Vec<(usize, bool)>,
    /// Each member that it writes to memory, with the pass over the row that does.
    pub members: Vec<(usize, usize)>,
    totals: usize,
}

pub(super) struct Groups {
    pub groups: Vec<Group>,
    /// Whether a member is never in memory: each launch that needs it computes it anew.
    pub is_inlined: Vec<bool>,
    /// The members that each member reads.
    pub sources: Vec<Vec<usize>>,
}

fn loops_of(member: &Member) -> Vec<(usize, bool)> {
    let one = |(depth, &axis)| (member.extent(depth), member.reduced.contains(axis));
    member.loops.iter().enumerate().map(one).collect()
}

fn reduces(loops: &[(usize, bool)]) -> bool {
    loops.iter().any(|each| each.1)
}

/// The rows, if one team finishes each and they are the outer loops.
fn whole_rows(loops: &[(usize, bool)]) -> Option<&[(usize, bool)]> {
    let (rows, inner) = loops.split_at(loops.iter().position(|each| each.1)?);
    (inner.iter().all(|each| each.1) && !Geometry::is_split(loops)).then_some(rows)
}

pub(super) fn divide(members: &[Member]) -> Groups {
    let positions: HashMap<Id, usize> =
        members.iter().enumerate().map(|(k, member)| (member.node, k)).collect();
    let reads: Vec<_> =
        members.iter().map(|m| m.reads_among(members, |id| positions.get(&id).copied())).collect();
    let mut is_inlined: Vec<bool> =
        members.iter().map(|member| member.private.is_some() && member.first_reduced().is_none()).collect();
    reads.iter().flatten().for_each(|&(source, is_aligned)| is_inlined[source] &= is_aligned);

    // For each member, the reads of memory that it makes, itself or through what is inlined into it.
    let mut needs = Vec::<Vec<(usize, bool)>>::new();
    let (mut groups, mut homes) = (Vec::<Group>::new(), vec![(0, 0); members.len()]);
    for (this, member) in members.iter().enumerate() {
        let through =
            |read: &(usize, bool)| if is_inlined[read.0] { needs[read.0].clone() } else { vec![*read] };
        let mut own: Vec<_> = reads[this].iter().flat_map(through).collect();
        own.sort_unstable();
        own.dedup();
        if !is_inlined[this] {
            let loops = loops_of(member);
            let kept =
                member.unrolled.iter().filter(|&&axis| reduces(&loops) && !member.reduced.contains(axis));
            let totals =
                usize::from(reduces(&loops)) * kept.map(|&axis| member.domain[axis]).product::<usize>();
            // The pass of a group in which the member could run, after those that it reads there.
            let pass = |at: usize| {
                let mut within = own.iter().filter(|read| homes[read.0].0 == at);
                within.try_fold(0, |pass: usize, &(source, is_aligned)| {
                    let is_total = members[source].first_reduced().is_some();
                    let is_known = is_aligned && (!is_total || whole_rows(&groups[at].loops).is_some());
                    is_known.then(|| pass.max(homes[source].1 + usize::from(is_total)))
                })
            };
            let earliest = own.iter().map(|read| homes[read.0].0).max().unwrap_or(0);
            let fitting = (earliest..groups.len()).filter(|&at| groups[at].admits(&loops, totals));
            homes[this] =
                fitting.into_iter().find_map(|at| Some((at, pass(at)?))).unwrap_or((groups.len(), 0));
            if homes[this].0 == groups.len() {
                groups.push(Group { loops: loops.clone(), members: Vec::new(), totals: 0 });
            }
            let group = &mut groups[homes[this].0];
            if reduces(&loops) {
                group.loops = loops;
            }
            group.members.push((this, homes[this].1));
            group.totals += totals;
        }
        needs.push(own);
    }
    let sources = reads.iter().map(|reads| reads.iter().map(|read| read.0).collect()).collect();
    Groups { groups, is_inlined, sources }
}

impl Group {
    fn admits(&self, loops: &[(usize, bool)], totals: usize) -> bool {
        let is_as_long = self.loops.iter().map(|each| each.0).eq(loops.iter().map(|each| each.0));
        let agrees = self.loops == loops || !reduces(loops) || !reduces(&self.loops);
        ((is_as_long && agrees) || whole_rows(&self.loops) == Some(loops))
            && self.totals + totals <= MOST_TOTALS
    }
}

/// How threads lie over the loops of a group.
pub(super) struct Geometry {
    /// The lengths of the kept loops, and of the reduced ones.
    pub rows: Vec<usize>,
    pub inner: Vec<usize>,
    /// Whether the innermost loop is kept, so that vectors and neighbouring threads lie across rows.
    pub is_across: bool,
    /// The elements in a vector.
    pub width: usize,
    /// The elements of a lone loop that fill no vector.
    pub tail: usize,
    pub team: usize,
    pub splits: usize,
}

impl Geometry {
    /// Whether rows are too few and too long for a team each. It does not depend on the width of vectors.
    fn is_split(loops: &[(usize, bool)]) -> bool {
        let size = |reduced| count(&Self::lengths(loops, reduced));
        match loops.last() {
            Some((_, true)) => size(false) < FULL / LARGEST_TEAM / 4 && size(true) > 16 * LARGEST_TEAM * 4,
            _ => size(false) < FULL && size(true) >= 2 * WARP,
        }
    }

    fn lengths(loops: &[(usize, bool)], reduced: bool) -> Vec<usize> {
        loops.iter().filter(|each| each.1 == reduced).map(|each| each.0).collect()
    }

    /// For a group whose threads compute `used`.
    pub fn new<'a>(region: &Region, group: &Group, used: impl Iterator<Item = &'a Member>) -> Self {
        let [rows, inner] = [false, true].map(|reduced| Self::lengths(&group.loops, reduced));
        let (last, is_reduced) = group.loops[group.loops.len() - 1];
        let (mut bytes, mut cost) = (4, 0usize);
        for member in used {
            let copies: usize = member.unrolled.iter().map(|&axis| member.domain[axis]).product();
            (bytes, cost) = (bytes.max(region[member.node].dtype.size()), cost + member.cost * copies);
        }
        let fits = |width: &usize| {
            let tiles = last.is_multiple_of(*width) || (group.loops.len() == 1 && last >= 16);
            tiles && cost * width <= COSTLIEST_VECTOR && (is_reduced || group.totals * width <= MOST_TOTALS)
        };
        let width = [16 / bytes, 2].into_iter().find(fits).unwrap_or(1);
        let mut geometry =
            Self { rows, inner, is_across: !is_reduced, width, tail: last % width, team: 1, splits: 1 };
        let (rows, vectors, is_split) =
            (geometry.row_count(), geometry.inner_count(), Self::is_split(&group.loops));
        if is_reduced {
            let enough = vectors.div_ceil(HELD_VECTORS).max(vectors.min(WARP)).next_power_of_two();
            geometry.team = if is_split { BLOCK } else { enough.min(LARGEST_TEAM) };
        }
        if is_split {
            let least_steps = if is_reduced { HELD_VECTORS } else { WARP / 2 };
            geometry.splits = (vectors / geometry.team / least_steps).min(FULL / geometry.team / rows).max(1);
        }
        geometry
    }

    /// The rows, in vectors if those lie across them.
    pub fn row_count(&self) -> usize {
        count(&self.rows) / if self.is_across { self.width } else { 1 }
    }

    /// The positions of a row, in vectors if those lie along it.
    pub fn inner_count(&self) -> usize {
        count(&self.inner) / if self.is_across { 1 } else { self.width }
    }
}
