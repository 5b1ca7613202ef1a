//! Convolution and its two transposes, which never store their windows.
//!
//! A task copies a block of the images, with its padding, into a small *stage*. There a window is a list of offsets, so
//! the tiles of a matrix product can read it in place, with their lanes along the channels of the result. With too few
//! channels for that, as in a depthwise convolution, direct loops have their lanes along the rows.
//!
//! | Module | Job |
//! |---|---|
//! | `stage` | Blocks of positions, and their copies |
//! | `maps` | Gives the outputs, and the images, which are a convolution of the outputs for each phase of the stride |
//! | `weights` | Gives the kernels |
//! | `present` | Leaves out the terms that have an absent factor |
//!
//! Invariant: each sum has one order, which depends on the lengths and not on the number of threads.

mod maps;
mod present;
mod stage;
#[cfg(test)]
pub(crate) mod tests;
mod weights;

use wengert_ir::{Convolution, DType, Part, Result, Slide, Type};
use wengert_runtime::Array;
use wengert_runtime::layout::length;

use crate::tiles::Number;

/// The axes that a kernel slides along. An op with fewer gets leading ones of length 1.
const AXES: usize = Convolution::MOST_AXES;

/// The lengths of all three parts. Channels are those of one group.
#[derive(Clone, Copy)]
struct Lengths {
    batch: usize,
    groups: usize,
    inputs: usize,
    outputs: usize,
    images: [usize; AXES],
    taps: [usize; AXES],
    positions: [usize; AXES],
    slides: [Slide; AXES],
}

impl Lengths {
    fn of(op: &Convolution, [images, kernels, outputs]: [&Type; 3]) -> Self {
        let own = |axis: usize| (axis + op.slides.len()).checked_sub(AXES);
        let along =
            |ty: &Type| std::array::from_fn(|axis| own(axis).map_or(1, |own| length(&ty.shape[3 + own])));
        let still = Slide { step: 1, dilation: 1, before: 0 };
        Self {
            batch: length(&images.shape[0]),
            groups: length(&images.shape[1]),
            inputs: length(&images.shape[2]),
            outputs: length(&outputs.shape[2]),
            images: along(images),
            taps: along(kernels),
            positions: along(outputs),
            slides: std::array::from_fn(|axis| own(axis).map_or(still, |own| op.slides[own])),
        }
    }

    fn shape(&self, part: Part) -> [usize; 3 + AXES] {
        let ([a, b, c], [d, e, f]) = match part {
            Part::Images => ([self.batch, self.groups, self.inputs], self.images),
            Part::Kernels => ([self.groups, self.outputs, self.inputs], self.taps),
            Part::Outputs => ([self.batch, self.groups, self.outputs], self.positions),
        };
        [a, b, c, d, e, f]
    }

    fn multiply_adds(&self) -> usize {
        product(self.shape(Part::Outputs)).saturating_mul(self.inputs * product(self.taps))
    }
}

fn product<const N: usize>(lengths: [usize; N]) -> usize {
    lengths.iter().product()
}

/// Whether a result with so many channels in a group is left to the direct loops.
fn is_direct<T: Number>(channels: usize) -> bool {
    2 * channels <= T::kernels().width
}

/// One convolution, none of whose parts is empty.
#[derive(Clone, Copy)]
struct Job<'a, T> {
    lengths: &'a Lengths,
    gives: Part,
    /// Row-major, and of those lengths.
    operands: [&'a [T]; 2],
    /// The padding of images that are an operand. If they are the result: each phase that no tap reaches.
    fill: T,
}

impl<T: Number> Job<'_, T> {
    /// Writes the plain sums. Some also have terms of zeros that are no part of the op, which leave a NaN if they meet
    /// an infinity or a NaN: see [`has_idle_terms`](Self::has_idle_terms).
    ///
    /// # Safety
    /// `out` has room for the result, apart from the operands.
    unsafe fn write(self, out: *mut T) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.gives {
                Part::Images => maps::write_images(self, out),
                Part::Kernels => weights::write(self, out),
                Part::Outputs => maps::write_outputs(self, out),
            }
        }
    }

    fn has_idle_terms(&self) -> bool {
        match self.gives {
            Part::Images => true,
            Part::Kernels => is_direct::<T>(self.lengths.outputs),
            Part::Outputs => false,
        }
    }
}

/// # Safety
/// The operands are on the host, and the shape rule gives `result` for them. `out` has room for that, apart from them.
pub(crate) unsafe fn write(op: &Convolution, [a, b]: [&Array; 2], result: &Type, out: *mut u8) -> Result<()> {
    let (lengths, operands) =
        (Lengths::of(op, op.by_part([a.ty(), b.ty()], result)), [a.contiguous()?, b.contiguous()?]);
    // SAFETY: the caller's promise. The shape rule admits no other dtype.
    unsafe {
        match result.dtype == DType::F32 {
            true => write_as::<f32>(op, &lengths, &operands, out.cast()),
            false => write_as::<f64>(op, &lengths, &operands, out.cast()),
        }
    }
}

/// # Safety
/// As for [`write`], with contiguous operands of `T`s.
unsafe fn write_as<T: Number>(
    op: &Convolution,
    lengths: &Lengths,
    operands: &[Array; 2],
    out: *mut T,
) -> Result<()> {
    let count = product(lengths.shape(op.gives));
    // SAFETY: the caller's promise.
    unsafe {
        if count == 0 || operands.iter().any(|operand| operand.count() == 0) {
            (0..count).for_each(|k| out.add(k).write(if op.marks.result { T::ABSENT } else { T::ZERO }));
            return Ok(());
        }
        let operands = operands.each_ref().map(|operand| operand.as_slice().expect("it is contiguous"));
        present::write(Job { lengths, gives: op.gives, operands, fill: T::ZERO }, op.marks, out)
    }
}
