//! Computes a dear function of a small tensor on vectors, although the tensor is held as separate scalars.
//!
//! Nine exponentials in the entry are nine long runs of instructions, of which a processor overlaps only a few. A kernel
//! does them in three vectors, which repays the trip through memory. Each lane computes what the scalar code would.
//!
//! ```text
//! %1: f64[3, 3] = exp(%0)  in registers   =>   entry:    b0[0] = v0  …  b0[11] = v8;  call 0;  v9 = b1[0]  …
//!                                              kernel:   for i in 0..12:  b1[i] = exp b0[i]
//! ```

use smallvec::SmallVec;

use super::{Lowerer, kernel};
use crate::cpu::program::{Action, Partition, Phase};
use crate::plan::affine::Affine;
use crate::plan::buffers::{Registers, Scope};
use crate::plan::element::{Evaluate, apply};
use crate::plan::fusion::is_dear;
use crate::plan::graph::{Id, Kind, Map, Node};
use crate::plan::loops::{Access, Buffer};

/// Fewer elements than this overlap well enough as scalars.
const LEAST_ELEMENTS: usize = 3;
/// The last element is repeated up to a multiple of so many bytes, so that no vector is partial.
const VECTOR_BYTES: usize = 32;

/// The function of `node`, if it is better computed on vectors.
pub(super) fn worth_packing(node: &Node) -> Option<Map> {
    match node.kind {
        Kind::Map(map) if node.dtype.is_float() && is_dear(map) && node.count() >= LEAST_ELEMENTS => {
            Some(map)
        }
        _ => None,
    }
}

impl Lowerer {
    /// The elements of `id`, whose function is `map`.
    pub(super) fn packed(&mut self, scope: &mut Scope<'_>, id: Id, map: Map) -> Registers {
        let (node, dtype) = (&scope.region[id], scope.region[id].dtype);
        let len = node.count().next_multiple_of(VECTOR_BYTES / dtype.size());
        let at =
            |buffer: Buffer, position: usize| Access::new(buffer, dtype, Affine::constant(position as i64));

        let mut operands = SmallVec::<[Buffer; 2]>::new();
        for &operand in &node.operands {
            let (buffer, mut elements) = (self.memory.temporary(len * dtype.size()), Registers::new());
            self.each_element(scope, &node.shape, |e, index| elements.push(e.value(operand, index)));
            (0..len).for_each(|k| self.b.store(at(buffer, k), elements[k.min(elements.len() - 1)]));
            operands.push(buffer);
        }
        let (result, partition) =
            (self.memory.temporary(len * dtype.size()), Partition { tasks: 1, block: len });
        let code = kernel::elementwise(&operands, result, (dtype, len), partition, self.b.fuses, |b, x| {
            apply(b, map, x, [dtype; 2])
        });
        let phases = vec![Phase::Kernel(self.add_kernel(node.name(), code, 0, true))];
        let bytes = node.bytes() * (operands.len() + 1);
        self.call(
            Action::Run { phases, partition, finish: Vec::new() },
            node.site.into_iter().collect(),
            bytes,
            None,
            None,
        );
        (0..node.count()).map(|k| self.b.load(at(result, k), None)).collect()
    }
}
