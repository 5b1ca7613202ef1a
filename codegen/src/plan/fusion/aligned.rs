//! Which reads between the members of a kernel stay within one turn of the reader's loops.

use super::Member;
use super::reads::{COMPUTED, Read};
use crate::plan::affine::Affine;
use crate::plan::graph::Id;

/// A read of another member of the same kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct InnerRead {
    /// The position of that member.
    pub source: usize,
    /// Whether the source's kept loops are the reader's outer ones, and no loop moves the read otherwise.
    pub is_aligned: bool,
}

impl Member {
    /// Each read that it makes of one of `members`, whose `position` there is known.
    pub fn reads_among(&self, members: &[Self], position: impl Fn(Id) -> Option<usize>) -> Vec<InnerRead> {
        let found = |read: &Read| {
            let source = position(read.source)?;
            Some(InnerRead { source, is_aligned: members[source].is_aligned(self, read) })
        };
        self.reads.iter().filter_map(found).collect()
    }

    fn is_aligned(&self, reader: &Self, read: &Read) -> bool {
        let Some(index) = &read.index else { return false };
        if self.is_flattened {
            return self.reduced.is_empty();
        }
        let (kept, reduced) = self.loops.split_at(self.first_reduced().unwrap_or(self.loops.len()));
        if kept.len() > reader.loops.len() || reduced.iter().any(|&axis| !self.reduced.contains(axis)) {
            return false;
        }
        index.iter().enumerate().all(|(axis, position)| {
            match kept.iter().position(|&own| self.kept_axis(own) == axis) {
                Some(depth) => {
                    self.extent(depth) == reader.extent(depth)
                        && *position == Affine::symbol(reader.loops[depth])
                }
                None => {
                    position.terms.iter().all(|term| term.0 != COMPUTED && !reader.loops.contains(&term.0))
                }
            }
        })
    }
}
