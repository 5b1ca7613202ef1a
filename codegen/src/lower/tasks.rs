//! Cuts the outermost loop of a kernel into tasks.
//!
//! Invariant: the cut depends on shapes alone, so sums are added in the same order on any number of
//! threads.

use crate::fusion::{BLOCK_ROWS, Item, Kernel};
use crate::graph::{Kind, Node, Region, count};
use crate::loops::BLOCK_MULTIPLE;

/// The work of the smallest task that repays waking a thread, in additions times bytes: about 4 µs.
const GRAIN: usize = 600_000;
const MOST_TASKS: usize = 64;
/// A task that sums columns has a row of totals to clear and to combine, so it takes many rows.
const ROWS_FOR_TOTALS: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Partition {
    pub tasks: usize,
    /// The positions in each task but the last.
    pub block: usize,
}

impl Partition {
    /// At most `most` tasks, whose blocks are multiples of `multiple`.
    fn new(len: usize, most: usize, multiple: usize) -> Self {
        // A power of two divides evenly among the commonest numbers of threads.
        let block = len.div_ceil(1 << most.clamp(1, MOST_TASKS).ilog2()).next_multiple_of(multiple);
        Self { tasks: len.div_ceil(block), block }
    }

    pub(super) fn of_copy(node: &Node) -> Self {
        Self::new(node.count(), node.bytes().saturating_mul(3) / GRAIN, BLOCK_MULTIPLE)
    }

    pub(super) fn of_kernel(region: &Region, kernel: &Kernel) -> Self {
        let (len, mut work, mut most) = (kernel.members[0].extent(0), 0usize, usize::MAX);
        for member in &kernel.members {
            let node = &region[member.node];
            work = work
                .saturating_add(count(&member.domain).saturating_mul(member.cost * node.dtype.size().max(4)));
            if matches!(&node.kind, Kind::Update(update) if !update.disjoint) {
                most = 1;
            } else if member.first_reduced() == Some(0) && node.count() > 16 {
                most = most.min(len / ROWS_FOR_TOTALS);
            }
        }
        Self::new(len, most.min(work / GRAIN), if is_vectorised(kernel) { BLOCK_MULTIPLE } else { 1 })
    }

    /// The blocks of a pipeline that holds these products.
    pub(super) fn of_products<'a>(products: impl Iterator<Item = (&'a Node, usize)>) -> Self {
        let (mut len, mut work, mut least_rows) = (0, 0usize, 1);
        for (product, terms) in products {
            (len, work) = (product.shape[0], work.saturating_add(product.bytes().saturating_mul(terms)));
            least_rows = least_rows.max(if product.shape.len() == 2 { BLOCK_ROWS } else { 1 });
        }
        let most = (len / least_rows).min(work / GRAIN / 4);
        Self::new(
            len,
            most,
            if len / most.clamp(1, MOST_TASKS) >= BLOCK_MULTIPLE { BLOCK_MULTIPLE } else { 1 },
        )
    }

    /// Whether each vector of `kernel` lies within one block, as the stages of a pipeline need.
    pub(super) fn respects_vectors(self, kernel: &Kernel) -> bool {
        let is_aligned =
            self.block.is_multiple_of(BLOCK_MULTIPLE) && kernel.members.iter().all(|m| m.seams(0).is_empty());
        self.tasks == 1 || is_aligned || !is_vectorised(kernel)
    }
}

/// Whether the outermost loop is also the innermost.
fn is_vectorised(kernel: &Kernel) -> bool {
    kernel.nest.iter().all(|item| matches!(item, Item::Member(_)))
}
