//! The shape rule of a convolution.

use super::Rule;
use crate::dim::failure;
use crate::error::{ErrorKind, Result};
use crate::{Convolution, DType, Dim, Part, Type};

impl Rule<'_> {
    pub(super) fn convolution(&self, op: &Convolution) -> Result<Type> {
        let operands @ [a, b] = self.exactly()?;
        self.dtype(a, DType::is_wide_float)?;
        self.same_dtype(a, b)?;
        let axes = op.slides.len();
        let is_counted = (1..=Convolution::MOST_AXES).contains(&axes) && op.lengths.len() == axes;
        self.need(is_counted, ErrorKind::Attribute, || "one to three axes to slide along")?;
        let is_positive = op.slides.iter().all(|slide| slide.step > 0 && slide.dilation > 0);
        self.need(is_positive, ErrorKind::Attribute, || "steps and dilations above 0")?;
        self.need(a.rank() == 3 + axes && b.rank() == a.rank(), ErrorKind::Shape, || {
            format!("{} axes", 3 + axes)
        })?;

        let lengths_of = |letter: char| {
            let parts = op.gives.others().into_iter().zip(operands);
            parts.filter_map(move |(part, ty)| Some(&ty.shape[part.axis_of(letter)?]))
        };
        let length = |letter: char| lengths_of(letter).next().expect("two parts have every letter");
        let agree = "ngoc".chars().all(|letter| lengths_of(letter).all(|len| len == length(letter)));
        self.need(agree, ErrorKind::Shape, || "batches, groups and channels that match")?;
        let result = Type::new(a.dtype, op.gives.letters().map(length).into_iter().chain(&op.lengths));

        // Kernels add and subtract positions, so a few times the farthest must not overflow.
        let shapes = op.by_part(operands, &result).map(|ty| &ty.shape[3..]);
        let fits = op.slides.iter().enumerate().all(|(axis, slide)| {
            let [len, taps, positions] = Part::ALL.map(|part| &shapes[part as usize][axis] + Dim::from(1));
            failure(&((positions * slide.step + taps * slide.dilation + len + slide.before) * 4)).is_none()
        });
        self.need(fits, ErrorKind::Shape, || "steps, dilations and padding that do not overflow")?;
        Ok(result)
    }
}
