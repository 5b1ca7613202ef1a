//! How generated code calls back into the runtime.
//!
//! The first word of a frame points at a table of the runtime's functions, so that code holds no
//! address and reads the same in every process.

use wengert_kernels::math::Routine;

use crate::plan::loops::Ty;

/// The offset in the table of `fn(frame, call: u64, argument: i64) -> i8`, which runs one of the
/// program's calls and is nonzero if that failed.
pub(crate) const CALL: i32 = 0;
/// The offset of `fn(frame, patch: u64, block)`, which runs one of the program's patches.
pub(crate) const PATCH: i32 = 8;
/// A patch's block holds its mask, its two operands and its result, this many bytes apart.
pub(crate) const PATCH_PITCH: usize = 64;

/// A routine to run on the lanes that a mask picks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Patch {
    pub routine: Routine,
    pub ty: Ty,
    pub lanes: usize,
}

/// The patches of one program.
#[derive(Default)]
pub(crate) struct Patches(pub Vec<Patch>);

impl Patches {
    pub fn number(&mut self, patch: Patch) -> usize {
        self.0.iter().position(|known| *known == patch).unwrap_or_else(|| {
            self.0.push(patch);
            self.0.len() - 1
        })
    }
}
