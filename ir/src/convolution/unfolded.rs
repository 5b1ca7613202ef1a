//! A convolution as a matrix product with its windows, for whatever cannot call the CPU's kernel.

use super::{Convolution, Part, Slide};
use crate::{
    Builder, Dim, Function, Marks, Op, Reduction, Result, Scalar, Shape, Span, Type, Unary, Value, Window,
    shape,
};

/// The axes of each part that come before those that a kernel slides along.
const LEADING: usize = 3;

impl Convolution {
    /// A function of core ops with the same meaning, for operands of these types, whose sizes must be numbers.
    pub fn unfolded(&self, operands: [&Type; 2]) -> Result<Function> {
        let result = shape::infer(&Op::Convolve(self.clone().into()), &operands)?;
        let builder = Builder::new(operands.map(Type::clone));
        let params: Vec<Value> = builder.params().collect();
        let [images, kernels, outputs] = self.by_part(operands, &result).map(|ty| &ty.shape);
        let mut writer = Writer { builder, op: self, images, kernels, outputs };
        let value = if operands.iter().any(|ty| ty.count() == 0) || result.count() == 0 {
            let nothing = Scalar::F64(if self.marks.result { -0.0 } else { 0.0 }).cast(result.dtype);
            let nothing = writer.push(Op::Scalar(nothing), &[])?;
            writer.push(Op::Broadcast(result.shape.clone()), &[nothing])?
        } else {
            match self.gives {
                Part::Images => writer.images(params[0], params[1])?,
                Part::Kernels => writer.kernels(params[0], params[1])?,
                Part::Outputs => writer.outputs(params[0], params[1])?,
            }
        };
        writer.builder.finish("convolve", vec![value])
    }
}

struct Writer<'a> {
    builder: Builder,
    op: &'a Convolution,
    images: &'a Shape,
    kernels: &'a Shape,
    outputs: &'a Shape,
}

impl Writer<'_> {
    fn push(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.builder.push(op, operands, None)?[0])
    }

    fn outputs(&mut self, images: Value, kernels: Value) -> Result<Value> {
        let (weights, windows) = (self.weights(kernels)?, self.windows(images)?);
        let product = self.product(weights, windows, self.op.marks.transposed())?;
        self.push(Op::Reshape(self.outputs.clone()), &[product])
    }

    fn kernels(&mut self, images: Value, outputs: Value) -> Result<Value> {
        let (maps, windows) = (self.maps(outputs)?, self.windows(images)?);
        let windows = self.turned(windows)?;
        let each = self.product(maps, windows, self.op.marks.transposed())?;
        let sum = self.push(Op::Reduce { kind: Reduction::Sum, axes: [0].into_iter().collect() }, &[each])?;
        self.push(Op::Reshape(self.kernels.clone()), &[sum])
    }

    /// The transposes of the steps of [`windows`](Self::windows), from the last to the first.
    fn images(&mut self, kernels: Value, outputs: Value) -> Result<Value> {
        let (weights, maps) = (self.weights(kernels)?, self.maps(outputs)?);
        let weights = self.turned(weights)?;
        let windows = self.product(weights, maps, self.op.marks)?;
        let lengths = [&self.images[..LEADING], &self.kernels[LEADING..], &self.outputs[LEADING..]].concat();
        let windows = self.push(Op::Reshape(lengths.into()), &[windows])?;
        let axes = self.op.slides.len();
        let pairs = (LEADING..LEADING + axes).flat_map(|taps| [taps + axes, taps]);
        let mut images = self.push(Op::Transpose((0..LEADING).chain(pairs).collect()), &[windows])?;
        for (axis, slide) in (LEADING..).zip(&self.op.slides) {
            let fold = Op::Fold { window: window(axis, slide), len: self.padded_len(axis, slide)? };
            let span = Span { axis, start: slide.before.into(), step: 1, len: self.images[axis].clone() };
            images = self.push(fold, &[images]).and_then(|padded| self.push(Op::Slice(span), &[padded]))?;
        }
        // A fold leaves −0 where no window lies.
        if self.op.marks.result { Ok(images) } else { self.push(Op::Unary(Unary::UnsignZero), &[images]) }
    }

    /// The images as `[batch, groups, inputs · taps, positions]`.
    fn windows(&mut self, mut images: Value) -> Result<Value> {
        let fill = Scalar::F64(if self.op.marks.operands[0] { -0.0 } else { 0.0 });
        let (fill, axes) = (fill.cast(self.builder.ty(images).dtype), self.op.slides.len());
        for (axis, slide) in (LEADING..).zip(&self.op.slides) {
            let span = Span { axis, start: slide.before.into(), step: 1, len: self.padded_len(axis, slide)? };
            if span.len != self.images[axis] {
                images = self.push(Op::Pad { span, fill }, &[images])?;
            }
        }
        for (axis, slide) in (LEADING..LEADING + axes).zip(&self.op.slides).rev() {
            let (count, size) = (self.outputs[axis].clone(), self.kernels[axis].get()?);
            images = self.push(Op::Unfold { window: window(axis, slide), count, size }, &[images])?;
        }
        let positions = (0..axes).map(|k| LEADING + 2 * k);
        let order = (0..LEADING).chain(positions.clone().map(|axis| axis + 1)).chain(positions);
        let windows = self.push(Op::Transpose(order.collect()), &[images])?;
        let lengths = [&self.images[..2], &[count(&self.kernels[2..]), count(&self.outputs[LEADING..])]];
        self.push(Op::Reshape(lengths.concat().into()), &[windows])
    }

    /// The kernels as `[1, groups, outputs, inputs · taps]`.
    fn weights(&mut self, kernels: Value) -> Result<Value> {
        let lengths = [&[Dim::from(1)], &self.kernels[..2], &[count(&self.kernels[2..])]];
        self.push(Op::Reshape(lengths.concat().into()), &[kernels])
    }

    /// The outputs as `[batch, groups, outputs, positions]`.
    fn maps(&mut self, outputs: Value) -> Result<Value> {
        let lengths = [&self.outputs[..LEADING], &[count(&self.outputs[LEADING..])]];
        self.push(Op::Reshape(lengths.concat().into()), &[outputs])
    }

    fn turned(&mut self, matrices: Value) -> Result<Value> {
        self.push(Op::Transpose([0, 1, 3, 2].into()), &[matrices])
    }

    fn product(&mut self, a: Value, b: Value, marks: Marks) -> Result<Value> {
        self.push(if marks == Marks::default() { Op::MatMul } else { Op::MatMulPresent(marks) }, &[a, b])
    }

    /// A length that holds the images and every window.
    fn padded_len(&self, axis: usize, slide: &Slide) -> Result<Dim> {
        let (positions, taps) = (self.outputs[axis].get()?, self.kernels[axis].get()?);
        let reach = (positions - 1) * slide.step + (taps - 1) * slide.dilation + 1;
        Ok(reach.max(slide.before + self.images[axis].get()?).into())
    }
}

fn window(axis: usize, slide: &Slide) -> Window {
    Window { axis, step: slide.step, dilation: slide.dilation }
}

fn count(lengths: &[Dim]) -> Dim {
    lengths.iter().fold(Dim::from(1), |count, len| count * len)
}
