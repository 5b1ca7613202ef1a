//! Convolution and its two transposes, as one op.
//!
//! Three tensors are tied by one sum. Along each of one to three axes, with `i = p·step + k·dilation − before`:
//!
//! ```text
//! Σ images[n, g, c, i…] · kernels[g, o, c, k…] · outputs[n, g, o, p…]
//! ```
//!
//! The op takes two of them, and gives the derivative of that sum in the third. So each of its own derivatives is
//! the op again. Where `i` is outside the images they are 0, or absent if they are marked, and so any lengths are safe.

mod unfolded;

use std::fmt;

use smallvec::SmallVec;

use crate::{Marks, Shape, Type, dim};

/// One of the three tensors of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// `[batch, groups, inputs, lengths…]`.
    Images,
    /// `[groups, outputs, inputs, taps…]`.
    Kernels,
    /// `[batch, groups, outputs, positions…]`.
    Outputs,
}

/// How a kernel slides along one axis of the images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slide {
    /// The distance between its positions.
    pub step: usize,
    /// The distance between its taps.
    pub dilation: usize,
    /// How far ahead of the images its first position is.
    pub before: usize,
}

/// The attributes of [`Op::Convolve`](crate::Op::Convolve).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// The result. The operands are the [other two](Part::others).
    pub gives: Part,
    /// One for each axis after the first three.
    pub slides: SmallVec<[Slide; 3]>,
    /// The result's lengths along those axes.
    pub lengths: Shape,
    /// As for a matrix product, a term with an absent factor is left out.
    pub marks: Marks,
}

impl Part {
    /// In the order of operands.
    pub const ALL: [Self; 3] = [Self::Images, Self::Kernels, Self::Outputs];

    /// The operands of the op that gives this part.
    pub fn others(self) -> [Self; 2] {
        match self {
            Self::Images => [Self::Kernels, Self::Outputs],
            Self::Kernels => [Self::Images, Self::Outputs],
            Self::Outputs => [Self::Images, Self::Kernels],
        }
    }

    /// Its name in the text form.
    pub fn name(self) -> &'static str {
        ["images", "kernels", "outputs"][self as usize]
    }

    /// A letter for each of its first three axes, as in the module's formula. Only `g` is in all three parts.
    pub fn letters(self) -> [char; 3] {
        [['n', 'g', 'c'], ['g', 'o', 'c'], ['n', 'g', 'o']][self as usize]
    }

    /// The axis that has this letter.
    pub fn axis_of(self, letter: char) -> Option<usize> {
        self.letters().iter().position(|&own| own == letter)
    }
}

impl Convolution {
    /// The most axes that a kernel slides along.
    pub const MOST_AXES: usize = 3;

    /// Something of each of the operands and of the result, in the order of [`Part::ALL`].
    pub fn by_part<T>(&self, [first, second]: [T; 2], result: T) -> [T; 3] {
        match self.gives {
            Part::Images => [result, first, second],
            Part::Kernels => [first, result, second],
            Part::Outputs => [first, second, result],
        }
    }

    /// The number of terms in the sum, for these operands and this result. It is 0 while a size is named.
    pub fn multiply_adds(&self, operands: [&Type; 2], result: &Type) -> usize {
        let [_, kernels, outputs] = self.by_part(operands, result);
        let lengths = outputs.shape.iter().chain(&kernels.shape[2..]);
        lengths.fold(1, |count, len| count.saturating_mul(dim::number(len).unwrap_or(0) as usize))
    }

    /// Its attributes but for the marks, as the text form has them.
    pub(crate) fn attributes(&self) -> impl fmt::Display {
        let each = |field: fn(&Slide) -> usize| self.slides.iter().map(field).collect::<Vec<_>>();
        let (steps, dilations) = (each(|slide| slide.step), each(|slide| slide.dilation));
        let (gives, before) = (self.gives.name(), each(|slide| slide.before));
        format!(" gives={gives} steps={steps:?} dilations={dilations:?} before={before:?}")
    }
}
