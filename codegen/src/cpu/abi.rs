//! How generated code calls back into the runtime.
//!
//! The first word of a frame points at a table of the runtime's functions, so that code holds no
//! address and reads the same in every process.

use wengert_kernels::math::Routine;

use crate::plan::loops::Ty;

/// The offset in the table of `fn(frame, call: u64, argument: i64) -> i8`, which runs one of the
/// program's calls and is nonzero if that failed.
pub(crate) const CALL: i32 = 0;
/// The offset of `fn(frame, slow_path: u64, block)`, which runs one of the program's slow paths.
pub(crate) const SLOW_PATH: i32 = 8;
/// A slow path's block holds its mask, its two operands and its result, this many bytes apart.
pub(crate) const SLOW_PATH_PITCH: usize = 64;

/// A rare case of a maths function: a routine to run on the lanes that a mask picks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SlowPath {
    pub routine: Routine,
    pub ty: Ty,
    pub lanes: usize,
}

/// The slow paths of one program.
#[derive(Default)]
pub(crate) struct SlowPaths(pub Vec<SlowPath>);

impl SlowPaths {
    pub fn number(&mut self, slow_path: SlowPath) -> usize {
        self.0.iter().position(|known| *known == slow_path).unwrap_or_else(|| {
            self.0.push(slow_path);
            self.0.len() - 1
        })
    }
}
