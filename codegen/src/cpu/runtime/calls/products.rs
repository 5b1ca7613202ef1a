//! The GEMMs of a running call, and the right operands that they share once those are packed.

use std::sync::Arc;

use smallvec::SmallVec;
use wengert_ir::{DType, Result};
use wengert_kernels::matmul::{Matrix, Packed, Product, Sizes};

use super::Frame;
use crate::cpu::program::{Partition, Phase, ThreadArenas};
use crate::plan::gemm::{Gemm, Strided};
use crate::plan::loops::Buffer;

/// The packed operand of each phase of a pipeline that has one, with the position of the phase.
type PackedPhases = SmallVec<[(usize, Arc<Packed>); 4]>;

/// The most bytes of packed operands that a call keeps for its loops.
const MOST_KEPT: usize = 64 << 20;

/// The operands that stay packed from one turn of a loop to the next.
#[derive(Default)]
pub(super) struct Packs(Vec<Kept>);

struct Kept {
    /// The number of the call, and the position of the phase in it.
    place: (usize, usize),
    /// `None` if the GEMM is better off without.
    packed: Option<Arc<Packed>>,
    bytes: usize,
}

impl Packs {
    pub fn forget_after(&mut self, call: usize) {
        self.0.retain(|kept| kept.place.0 < call);
    }

    /// The operand of the GEMM at `place`, which `pack` makes at the first turn.
    fn kept(
        &mut self,
        place: (usize, usize),
        gemm: &Gemm,
        pack: impl FnOnce() -> Result<Option<Packed>>,
    ) -> Result<Option<Arc<Packed>>> {
        let position = match self.0.binary_search_by_key(&place, |kept| kept.place) {
            Ok(position) => return Ok(self.0[position].packed.clone()),
            Err(position) => position,
        };
        let bytes = gemm.sizes.k * gemm.sizes.n * gemm.dtype.size();
        let has_room = self.0.iter().fold(bytes, |sum, kept| sum + kept.bytes) <= MOST_KEPT;
        let packed = if has_room { pack()?.map(Arc::new) } else { None };
        self.0.insert(
            position,
            Kept { place, bytes: if packed.is_some() { bytes } else { 0 }, packed: packed.clone() },
        );
        Ok(packed)
    }
}

/// # Safety
/// For each method: the arguments come from the frame's own program, and the operands are written.
impl Frame<'_> {
    /// With the left operand, the right one and the result each moved by some elements.
    unsafe fn product<'p>(self, gemm: &Gemm, distances: [isize; 3]) -> Product<'p> {
        let at = |buffer, dtype: DType, elements: isize| {
            // SAFETY: the caller's promise.
            unsafe { self.address(buffer) }.wrapping_offset(elements * dtype.size() as isize)
        };
        let [a, b] = [0, 1].map(|side| {
            let Strided { buffer, dtype, offset, row_stride, column_stride } = gemm.operands[side];
            Matrix { data: at(buffer, dtype, offset + distances[side]), row_stride, column_stride }
        });
        let (&Gemm { dtype, marks, sizes, adds, .. }, stored) =
            (gemm, gemm.operands.each_ref().map(|x| x.dtype));
        Product {
            dtype,
            stored,
            marks,
            sizes,
            a,
            b,
            packed: None,
            out: at(gemm.result, dtype, distances[2]),
            adds,
        }
    }

    /// Runs the GEMM that is the call `number`.
    pub(super) unsafe fn multiply(self, number: usize, gemm: &Gemm, packs: &mut Packs) -> Result<()> {
        // SAFETY: the caller's promise. What is kept was packed from the same elements.
        unsafe {
            let product = self.product(gemm, [0; 3]);
            let packed = if gemm.is_right_fixed {
                packs.kept((number, 0), gemm, || product.pack(&gemm.batch))?
            } else {
                None
            };
            Product { packed: packed.as_deref(), ..product }.batched(&gemm.batch)
        }
    }

    /// Packs each right operand that all the tasks of a pipeline read, and gives it with the position of its phase.
    pub(super) unsafe fn pack_for_phases(
        self,
        number: usize,
        phases: &[Phase],
        partition: Partition,
        packs: &mut Packs,
    ) -> Result<PackedPhases> {
        let mut found = SmallVec::new();
        for (position, phase) in phases.iter().enumerate() {
            let Phase::Gemm(gemm) = phase else { continue };
            let sizes = match gemm.batch[..] {
                [] => Sizes { m: partition.block.min(gemm.sizes.m), ..gemm.sizes },
                [batch] if batch.b_stride == 0 && batch.len > 1 => gemm.sizes,
                _ => continue,
            };
            // SAFETY: the caller's promise. No phase writes what every task reads.
            let pack = || unsafe { Product { sizes, ..self.product(gemm, [0; 3]) }.pack(&[]) };
            let packed = match gemm.is_right_fixed {
                true => packs.kept((number, position), gemm, pack)?,
                false if partition.tasks > 1 => pack()?.map(Arc::new),
                false => None,
            };
            found.extend(packed.map(|packed| (position, packed)));
        }
        Ok(found)
    }

    /// Runs one task of a GEMM in a pipeline: a block of its rows, or of its batch if it has one.
    pub(super) unsafe fn multiply_block(
        self,
        gemm: &Gemm,
        packed: Option<&Packed>,
        task: usize,
        block: usize,
        thread_arena: Option<(&ThreadArenas, usize)>,
    ) -> Result<()> {
        let (Sizes { m, k, n }, first) = (gemm.sizes, task * block);
        // The elements from where a buffer's rows would be to where this task has them.
        let shift = |(buffer, dtype): (Buffer, DType)| {
            let Some((thread_arenas, thread_arena)) = thread_arena else { return 0 };
            let own = thread_arenas.buffers.iter().find(|known| known.0 == buffer);
            own.map_or(0, |&(_, block)| {
                (thread_arena * thread_arenas.pitch / dtype.size()) as isize - (task * block) as isize
            })
        };
        let [a, b] = gemm.operands.each_ref().map(|operand| (operand.buffer, operand.dtype));
        let shifts = [a, b, (gemm.result, gemm.dtype)].map(shift);
        // SAFETY: the rows are inside the product, and no other task has them.
        let multiply = |row: usize, m: usize, [a, b]: [isize; 2]| unsafe {
            let product = self.product(gemm, [a + shifts[0], b + shifts[1], (row * n) as isize + shifts[2]]);
            Product { sizes: Sizes { m, k, n }, packed, ..product }.single()
        };
        match gemm.batch.first() {
            None => multiply(first, block.min(m - first), [first as isize * gemm.operands[0].row_stride, 0]),
            Some(batch) => (first..batch.len.min(first + block)).try_for_each(|item| {
                multiply(item * m, m, [batch.a_stride, batch.b_stride].map(|stride| item as isize * stride))
            }),
        }
    }
}
