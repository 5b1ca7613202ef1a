//! Convolution and pooling of `[batch, channels, height, width]` images, on unfolded windows.

use wengert_ir::{Dim, ErrorKind, Op, Result, Window};

use super::args::Use;
use super::shape::permute;
use crate::Tensor;
use crate::dispatch::{composed, primitive};

/// The settings of [`Tensor::conv2d`]. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv {
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
}

impl Default for Conv {
    /// Stride 1, no padding, no dilation and one group.
    fn default() -> Self {
        Self { stride: [1; 2], padding: [0; 2], dilation: [1; 2], groups: 1 }
    }
}

impl Conv {
    /// Sets the distance between windows.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the number of zeros that go on both sides.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// Sets the distance between the elements of a window.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Splits the channels into groups that do not mix.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The windows of `images`, as `[batch, channels, rows, window rows, columns, window columns]`.
    fn windows(&self, this: &Use, images: &Tensor, size: [usize; 2], fill: f64) -> Result<Tensor> {
        let is_positive = [size, self.stride, self.dilation].as_flattened().iter().all(|&n| n > 0);
        this.need(is_positive, ErrorKind::Attribute, || "a window, stride and dilation above 0")?;
        let mut windows = images.pad([[0; 2], [0; 2], [self.padding[0]; 2], [self.padding[1]; 2]], fill);
        for k in [1, 0] {
            let window = Window { axis: 2 + k, step: self.stride[k], dilation: self.dilation[k] };
            let room = &windows.ty()?.shape[window.axis] - Dim::from(size[k] - 1) * window.dilation - 1;
            this.need_room(&room, || format!("a padded image that a window of {size:?} fits"))?;
            windows =
                primitive(Op::Unfold { window, count: room / window.step + 1, size: size[k] }, [windows]);
        }
        Ok(windows)
    }
}

/// Checks that the operands are floats with four axes.
fn images(this: &Use) -> Result<()> {
    this.floats()?;
    this.need(this.1.iter().all(|x| x.rank().is_ok_and(|rank| rank == 4)), ErrorKind::Shape, || "four axes")
}

impl Tensor {
    /// Cross-correlates images `[n, c, h, w]` with `kernels` `[o, c / groups, kh, kw]`, to `[n, o, oh, ow]`.
    #[track_caller]
    pub fn conv2d(&self, kernels: &Tensor, settings: Conv) -> Tensor {
        composed(|| {
            let (this, groups) = (Use("conv2d", &[self, kernels]), settings.groups);
            images(&this)?;
            this.need(groups > 0, ErrorKind::Attribute, || "at least one group")?;
            let [outputs, inputs, height, width] = [0, 1, 2, 3].map(|axis| kernels.dim(axis));
            let divides = &inputs * groups == self.dim(1) && &outputs / groups * groups == outputs;
            this.need(divides, ErrorKind::Shape, || format!("channels that match in {groups} groups"))?;
            let windows = settings.windows(&this, self, [height.get()?, width.get()?], 0.0)?;
            let [batch, rows, columns] = [0, 2, 4].map(|axis| windows.dim(axis));
            let taps = inputs * height * width;
            let patches =
                permute(windows, [0, 1, 3, 5, 2, 4]).reshape((&batch, groups, &taps, &rows * &columns));
            let weights = kernels.reshape((1, groups, &outputs / groups, taps));
            Ok(primitive(Op::MatMul, [weights, patches]).reshape([batch, outputs, rows, columns]))
        })
    }

    /// The greatest element of each window of images `[n, c, h, w]`, which are padded with −∞.
    #[track_caller]
    pub fn max_pool2d(&self, window: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Tensor {
        composed(|| {
            Ok(self.pools("max_pool2d", [window, stride, padding], f64::NEG_INFINITY)?.max_over([3, 5]))
        })
    }

    /// The mean of each window of images `[n, c, h, w]`, which are padded with zeros that count.
    #[track_caller]
    pub fn avg_pool2d(&self, window: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Tensor {
        composed(|| Ok(self.pools("avg_pool2d", [window, stride, padding], 0.0)?.mean_over([3, 5])))
    }

    fn pools(
        &self,
        name: &'static str,
        [window, stride, padding]: [[usize; 2]; 3],
        fill: f64,
    ) -> Result<Tensor> {
        let this = Use(name, &[self]);
        images(&this)?;
        Conv::default().stride(stride).padding(padding).windows(&this, self, window, fill)
    }
}
